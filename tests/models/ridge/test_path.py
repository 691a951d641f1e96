import numpy as np
import pytest
import scipy.linalg

import fastreg
from benchmarks import baselines
from tests.helpers import assert_close, flat, problem
from tests.models.least_squares.test_least_squares import indicators


@pytest.mark.parametrize("shape", [(80, 6), (20, 60)])
def test_standardize_and_the_path(shape):
    X, y, weights = problem(*shape)
    X[:, 0] *= 1e8
    scale = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
    path = fastreg.ridge_path(X, y, alphas=[0.1, 50.0], sample_weight=weights, standardize=True)
    raw = fastreg.ridge_path(X, y, alphas=[0.1, 50.0], sample_weight=weights)
    for i, alpha in enumerate([50.0, 0.1]):
        expected = baselines.least_squares(X / scale, y, alpha, weights)
        single = fastreg.ridge(X, y, alpha, sample_weight=weights, standardize=True)
        for fit in (single, path.at(i)):
            assert_close(flat(fit) * np.append(scale, 1), expected)
        assert_close(
            raw.predict(X)[:, i], fastreg.ridge(X, y, alpha, sample_weight=weights).predict(X)
        )


def test_default_ridge_path_runs_from_zero_to_least_squares():
    X, y, _ = problem(80, 6)
    coefs, exact = fastreg.ridge_path(X, y).coefs, baselines.least_squares(X, y)[:-1]
    assert np.linalg.norm(coefs[:, 0]) < 1e-3 * np.linalg.norm(exact)
    assert_close(coefs[:, -1], exact, 2e-3)


@pytest.mark.parametrize("alphas", [5, np.geomspace(1e3, 1e-3, 70)], ids=["count", "list"])
@pytest.mark.parametrize("standardize", [False, True])
def test_path_on_indicators_is_refined_without_qr(alphas, standardize, rng, monkeypatch):
    X = indicators(900, (5, 40, 70), rng)
    Y = X @ rng.standard_normal((X.shape[1], 2)) + rng.standard_normal((900, 2))
    monkeypatch.delattr(scipy.linalg, "qr")
    path = fastreg.ridge_path(X, Y, alphas=alphas, standardize=standardize)
    scale = X.std(axis=0) if standardize else 1.0
    for t, i in np.ndindex(2, 2):
        expected = baselines.least_squares(X / scale, Y[:, t], path.alphas[-i])
        assert_close(path.coefs[t, :, -i] * scale, expected[:-1], 1e-11)
        assert_close(path.intercepts[t, -i], expected[-1])


@pytest.mark.parametrize("p", [5, 30, 90])
@pytest.mark.parametrize(
    "alphas",
    [np.geomspace(1e9, 1e-6, 47), [3.0, 3.0, 3.0 + 1e-15, 0.0, 0.0], [1e300, 1e-300]],
    ids=["range", "ties", "extremes"],
)
@pytest.mark.parametrize("spread", [1.0, 1e6])
def test_each_point_of_a_path_is_the_single_fit(p, alphas, spread, rng):
    X, y, weights = problem(400, p)
    scales = spread ** rng.uniform(-1, 1, p)
    X = X * scales * (np.arange(p) != 2)
    path = fastreg.ridge_path(X, y, alphas=alphas, sample_weight=weights)
    for i, alpha in enumerate(path.alphas):
        single = fastreg.ridge(X, y, alpha, sample_weight=weights)
        assert_close(path.coefs[:, i] * scales, single.coef * scales, 1e-12)
        assert path.intercepts[i] == pytest.approx(single.intercept, rel=1e-10)


def test_path_with_a_dependency_among_large_columns(rng):
    X = indicators(900, (5, 40), rng)
    X[:, :2] = rng.integers(0, 3000, (900, 2))
    X[:, 2], y = X[:, 0] + X[:, 1], rng.standard_normal(900)
    path = fastreg.ridge_path(X, y, alphas=np.geomspace(100, 0.1, 9))
    for i in (0, 8):
        assert_close(flat(path.at(i)), baselines.least_squares(X, y, path.alphas[i]), 1e-11)
