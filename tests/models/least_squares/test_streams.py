import numpy as np
import pytest

import fastreg
from benchmarks import baselines, datasets
from tests.helpers import assert_close, flat, problem


@pytest.mark.parametrize(
    ("model", "alpha"), [(fastreg.LinearRegression, 0.0), (fastreg.Ridge, 1.0)]
)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("first_call", ["fit", "partial_fit"])
def test_partial_fit_gives_the_batch_answer(model, alpha, fit_intercept, first_call):
    X, y, weights = problem(700, 5)
    weights[30:32] = 0
    stream = getattr(model(fit_intercept=fit_intercept), first_call)(X[:30], y[:30], weights[:30])
    for rows in np.split(np.arange(30, 700), [2, 3, 400]):
        stream.partial_fit(X[rows], y[rows], weights[rows])
    assert_close(flat(stream), baselines.least_squares(X, y, alpha, weights, fit_intercept), 1e-12)


def test_partial_fit_is_as_accurate_as_qr():
    X, _ = datasets.ill_conditioned(600, 6, 1e9)
    stream = fastreg.LinearRegression()
    for rows in np.split(X, [1, 2, 4, 300]):
        stream.partial_fit(rows, rows.sum(axis=1))
    assert_close(stream.coef_, np.ones(6), 1e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_continues_a_fit_on_dependent_columns(standardize, rng):
    X, y, _ = problem(200, 2)
    X = np.hstack([X, np.eye(3)[rng.integers(3, size=200)]])
    stream = (
        fastreg.Ridge(standardize=standardize).fit(X[:120], y[:120]).partial_fit(X[120:], y[120:])
    )
    assert_close(flat(stream), flat(fastreg.ridge(X, y, standardize=standardize)))
