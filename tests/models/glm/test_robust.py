"""Huber and quantile regression."""

import numpy as np
import pytest
import scipy.optimize
from sklearn import linear_model

import fastreg
from benchmarks.datasets import public
from fastreg.data.arrays import as_data
from fastreg.models.glm.robust import quantile
from tests.helpers import assert_close, flat
from tests.models.glm.oracles import huber_objective, least_pinball, pinball, problem, stored


def hard_problem(seed):
    """Heavy tails, tied counts or an exact majority; tall or wide; perhaps with dependencies."""
    generator = np.random.default_rng(seed)
    X, counts, weights, _ = problem("poisson", *[(120, 6), (25, 5), (20, 30)][seed // 3 % 3], seed)
    noise = generator.standard_t(1.5, len(X))
    y = [X[:, 1] + noise, counts, X[:, 1] + noise * (generator.random(len(X)) < 0.2)][seed % 3]
    if seed % 4 == 0:
        X[:, 3], X[:, 4] = X[:, 1], 2.0
    return X, y, weights + (seed % 2) * 1e-6


@pytest.mark.parametrize("storage", ["dense", "sparse", "table"])
@pytest.mark.parametrize("seed", range(10))
def test_a_quantile_is_as_good_as_the_simplex_method(seed, storage):
    (X, y, weights), alpha, q = hard_problem(seed), [0, 0.03][seed // 2 % 2], [0.5, 0.1][seed % 2]
    given, terms = stored(X, storage, every_level=alpha > 0)
    fit = fastreg.quantile(given, y, q, alpha=alpha, sample_weight=weights + 1e-3)
    found = pinball(terms, y, fit.coef, fit.intercept, q, alpha, weights + 1e-3)
    assert found <= least_pinball(terms, y, q, alpha, weights + 1e-3) + 1e-10


@pytest.mark.parametrize("storage", ["dense", "sparse", "table"])
@pytest.mark.parametrize("seed", range(10))
def test_no_search_improves_on_huber(seed, storage):
    (X, y, weights), alpha, epsilon = hard_problem(seed), [0, 0.03][seed // 2 % 2], 1.1 + seed / 20
    given, terms = stored(X, storage, every_level=alpha > 0)
    fit = fastreg.huber(given, y, epsilon=epsilon, alpha=alpha, sample_weight=weights)

    def objective(at):
        return huber_objective(terms, y, at[:-2], at[-2], abs(at[-1]), epsilon, alpha, weights)

    ours = np.append(flat(fit), fit.scale)
    searched = scipy.optimize.minimize(objective, ours + 1e-3, options={"maxiter": 40})
    assert objective(ours) <= searched.fun + 1e-9


def test_engel_matches_quantreg():
    engel = public("quantreg/engel")
    fit = fastreg.quantile(engel[["income"]], engel["foodexp"], [0.25, 0.5, 0.75])
    assert_close(fit.intercept, [95.48354, 81.48225, 62.39659], 1e-7)
    assert_close(fit.coef[:, 0], [0.4741032, 0.5601806, 0.6440141], 1e-7)
    misses = np.abs(fit.predict(engel[["income"]]) - engel[["foodexp"]].to_numpy())
    assert (misses < 1e-11).sum(axis=0).tolist() == [2, 2, 2]
    assert fit.to_frame()["target"].unique().tolist() == ["q=0.25", "q=0.5", "q=0.75"]


def test_the_estimators_match_their_namesakes():
    X, y, weights = hard_problem(9)
    for name, options in ("HuberRegressor", {"alpha": 3}), ("QuantileRegressor", {"alpha": 0.02}):
        ours, theirs = (
            getattr(m, name)(**options).fit(X, y, weights) for m in (fastreg, linear_model)
        )
        assert_close(flat(ours), flat(theirs), 1e-4)
        assert ((ours.coef_ == 0) == (theirs.coef_ == 0)).all()
        assert np.array_equal(getattr(ours, "outliers_", 0), getattr(theirs, "outliers_", 0))


@pytest.mark.parametrize(("q", "alpha"), [(0.7, 0.0), (0.02, 0.001)])
def test_the_band_gives_the_answer_of_all_the_rows(monkeypatch, q, alpha):
    X, _, weights, _ = problem("poisson", 12_000, 3)
    y = X[:, 1] + np.exp(X[:, 0]) * np.random.default_rng(1).standard_t(2, len(X))
    X[5:, 2], weights = 0.0, weights + 0.1  # The sample will miss this column.
    assert quantile.choose_route(as_data(X, y, None)) is quantile.Route.BANDED
    banded = fastreg.quantile(X, y, q, alpha=alpha, sample_weight=weights)
    monkeypatch.setattr(quantile, "choose_route", lambda _: quantile.Route.WHOLE)
    assert_close(flat(banded), flat(fastreg.quantile(X, y, q, alpha=alpha, sample_weight=weights)))


@pytest.mark.parametrize("function", [fastreg.huber, fastreg.quantile])
def test_raw_columns_and_gross_outliers(function):
    X, y, _ = hard_problem(9)
    X[:, 1], y[:5] = (1000 * X[:, 1]).round(), 1e3
    expected, scales = function(X, y), np.array([1e-4, 1, 1e4, 1, 1, 1])
    y[:5] = 1e13
    fit = function(X * scales + [0, 1.7e12, 0, 0, 0, 0], y * 1e-3 + 50)
    assert_close(fit.coef * scales * 1e3, expected.coef, 1e-6)
    assert_close(flat(function(X, np.full(len(y), 3))), [0, 0, 0, 0, 0, 0, 3])


def test_outliers_keep_the_places_of_dropped_rows():
    x, y = [np.nan, 1, 2, 3, 4, 5, 6], [0, 1.1, 2, 2.9, 40, 5.1, 6]
    assert fastreg.huber(x, y, missing="drop").outliers[[0, 4]].tolist() == [False, True]


@pytest.mark.parametrize("q", [0, 1, [0.5, 1.5]])
def test_a_quantile_must_be_inside_0_and_1(q):
    with pytest.raises(ValueError, match="q must be"):
        fastreg.quantile([1, 2, 3], [1, 2, 4], q)
