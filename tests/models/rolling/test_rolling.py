import numpy as np
import pytest

import fastreg
from benchmarks import baselines
from tests.helpers import assert_close, problem, record_calls


@pytest.mark.parametrize("window", [9, 100, 1300, None])
@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("blur", [1.0, 1e-4, 0.0])
def test_rolling_matches_each_window(window, alpha, fit_intercept, blur):
    X, y, weights = problem(3000 if blur else 1400, 3)
    X[:, 2] = X[:, 1] + blur * X[:, 2]
    fits = fastreg.fit_rolling(
        X, y, window, alpha=alpha, fit_intercept=fit_intercept, sample_weight=weights + 1
    )
    first = (window or 3 + fit_intercept) - 1
    assert np.isnan(fits.coef[:first]).all()
    for i in [first, *range(first + 1, len(y), 97), len(y) - 1]:
        rows = slice(i + 1 - (window or i + 1), i + 1)
        expected = baselines.least_squares(
            X[rows], y[rows], alpha, weights[rows] + 1, fit_intercept
        )
        assert_close(np.append(fits.coef[i], fits.intercept[i]), expected, 1e-7)


@pytest.mark.parametrize("window", [50, 1500])
def test_an_outlier_leaves_no_trace(window):
    X, y, _ = problem(5000, 3)
    clean = fastreg.fit_rolling(X, y, window)
    X[1700], y[1700] = 1e15, -1e18
    assert_close(
        fastreg.fit_rolling(X, y, window).coef[1700 + window :], clean.coef[1700 + window :], 1e-13
    )


@pytest.mark.parametrize("window", [12, None])
@pytest.mark.parametrize("min_rows", [None, 6])
def test_windows_count_only_rows_with_weight(window, min_rows, rng):
    (X, y, _), weights = problem(200, 2), 1.0 * (rng.random(200) < 0.4)
    fits = fastreg.fit_rolling(X, y, window, min_rows=min_rows, sample_weight=weights)
    for i in range(200):
        rows = np.flatnonzero(weights[: i + 1])
        rows = rows[rows > i - (window or 200)]
        if len(rows) < (min_rows or 3) or (window and not min_rows and i < window - 1):
            assert np.isnan(fits.coef[i]).all()
        else:
            assert_close(fits.coef[i], baselines.least_squares(X[rows], y[rows])[:-1], 1e-7)


@pytest.mark.parametrize(
    ("scale", "blur", "routes"),
    [
        (1.0, 1.0, ["_fit_in_kernel"]),
        (1.0, 1e-4, ["_fit_in_kernel"] * 2),
        (1.0, 0.0, [*["_fit_in_kernel"] * 3, "solve_stacked"]),
        (2.0**20, 0.0, [*["_fit_in_kernel"] * 3, "solve_stacked", "solve_moments"]),
    ],
)
def test_each_route_gives_the_fit_of_ols(scale, blur, routes, monkeypatch):
    X, y, _ = problem(30, 3)
    X[:, 1] = scale * X[:, 0] + blur * X[:, 1]
    names = "_fit_in_kernel", "solve_stacked", "solve_moments"
    ran = record_calls(monkeypatch, "fastreg.models.rolling.routes", *names)
    fits = fastreg.fit_rolling(X, y, 30)
    assert ran == routes
    assert_close(fits.coef[-1], fastreg.ols(X, y).coef)
