"""Hundreds of targets at once get the fits that each would get alone."""

import numpy as np
import pytest

import fastreg
from fastreg.core.moments import cross_products_of
from fastreg.core.targets import all_cross_products
from fastreg.data.arrays import as_data
from fastreg.models.least_squares.objective import Objective, Route
from fastreg.models.least_squares.routes import solve
from tests.helpers import assert_close, flat


def targets(rng, n, p, k=301):
    X = rng.normal(size=(n, p)) * np.geomspace(1e-3, 1e3, p) + 5
    return X, X / X.std(axis=0) @ rng.normal(size=(p, k)) + rng.normal(size=(n, k)) + 1e6


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("shape", [(7, 1), (1003, 11), (4100, 35)], ids=str)
def test_one_pass_gives_the_moments_in_any_layout(shape, centred, rng):
    (X, Y), weights = targets(rng, *shape), rng.integers(3, size=shape[0]) / 2
    for held, given in ((Y, None), (np.asfortranarray(Y), weights), (Y.repeat(2, 1)[:, ::2], None)):
        data = as_data(X, held, given)
        found, expected = all_cross_products(data, centred), cross_products_of(data, centred)
        norms = np.sqrt(expected.squares[: found.p])
        assert_close(found.table[:, : found.p] / norms, expected.table[:, : found.p] / norms, 1e-12)
        np.testing.assert_allclose(found.squares, expected.squares, 1e-11)
        np.testing.assert_allclose(found.means, expected.means, 1e-13)


@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize("kind", ["plain", "collinear", "dependent"])
def test_each_target_gets_its_own_fit(kind, alpha, rng):
    (X, Y), weights = targets(rng, 200, 5), rng.integers(3, size=200)
    if kind != "plain":
        X[:, 3] = X[:, 4] + (kind == "collinear") * rng.normal(size=200) / 10
    route = solve(as_data(X, Y, weights), Objective(True, alpha)).route
    assert route is (Route.MANY_TARGETS if kind == "plain" else Route.QR)
    fit = fastreg.ridge(X, Y, alpha, sample_weight=weights)
    for t in (0, 150, 300):
        alone = fastreg.ridge(X, Y[:, t], alpha, sample_weight=weights)
        assert_close(fit.coef[t] * X.std(axis=0), alone.coef * X.std(axis=0))
        assert fit.intercept[t] == pytest.approx(alone.intercept, rel=1e-12)
    model = fastreg.Ridge(alpha).fit(X[:150], Y[:150], weights[:150])
    assert_close(flat(model.partial_fit(X[150:], Y[150:], weights[150:])), flat(fit))


def test_a_bad_value_is_named(rng):
    X, Y = targets(rng, 50, 2)
    Y[17, 290] = np.nan
    with pytest.raises(ValueError, match="y contains NaN at row 17, column 290"):
        fastreg.ols(X, Y)
