import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import fastreg
from benchmarks import baselines, datasets
from tests.helpers import assert_close, flat, peak_bytes, problem

SHAPES = [(1, 1), (2, 3), (9, 1), (40, 7), (249, 4), (3000, 13), (30, 80), (300, 61), (500, 410)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("alpha", [0.0, 2.5])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_matches_svd(shape, alpha, weighted, fit_intercept):
    X, y, weights = problem(*shape)
    weights = weights if weighted else None
    if fit_intercept and np.count_nonzero(weights if weighted else y) == 1:
        expected = np.append(np.zeros(shape[1]), y[-1])
    else:
        expected = baselines.least_squares(X, y, alpha, weights, fit_intercept)
    for design in (X, scipy.sparse.csr_array(X))[: 1 + (shape[1] < 100)]:
        fit = fastreg.ridge(design, y, alpha, sample_weight=weights, fit_intercept=fit_intercept)
        assert_close(flat(fit), expected)


@pytest.mark.parametrize("shape", [(60, 5), (20, 50), (6000, 5)])
def test_targets_are_fitted_apart(shape):
    X, y, _ = problem(*shape)
    Y, alphas = np.column_stack([y, X[:, 0] ** 2]), [1.0, 30.0]
    fit = fastreg.ridge(X, Y, alphas)
    for t, alpha in enumerate(alphas):
        expected = baselines.least_squares(X, Y[:, t], alpha)
        assert_close(fit.predict(X)[:, t], X @ expected[:-1] + expected[-1])


@pytest.mark.parametrize("n", [12, 200, 20_000])
def test_dependent_columns_get_the_least_norm(n):
    X, y, weights = problem(n, 4)
    X = np.column_stack([X, 3 * X[:, 0], X[:, 1] - X[:, 2], np.full(n, 0.1), np.zeros(n)])
    fit = fastreg.ols(X, y, sample_weight=weights + 1)
    assert fit.rank == 4
    assert not fit.coef[-2:].any()
    assert_close(flat(fit), baselines.least_squares(X, y, 0.0, weights + 1))


@pytest.mark.parametrize("shape", [(100, 6), (9000, 6)])
def test_scaling_a_column_only_scales_its_coefficient(shape):
    X, y, _ = problem(*shape)
    X[:, 5] = X[:, 4]
    scales = np.array([1e-12, 1e7, 1.0, 1e30, 1e9, 1e9])
    fit = fastreg.ols(X * scales, y)
    assert fit.rank == 5
    assert_close(fit.coef * scales, baselines.least_squares(X, y)[:-1])


def test_wide_data_with_wild_scales_still_interpolates():
    X, y, _ = problem(15, 40)
    X[:, :3] *= [1e14, 1e9, 1e-9]
    fit = fastreg.ols(X, y)
    assert fit.rank == 14
    assert_close(fit.predict(X), y)


def test_wide_ridge_is_refined_from_single_precision():
    X, y, weights = problem(450, 3000)
    X = np.random.default_rng(1).standard_normal(X.shape) + 5
    assert_close(
        flat(fastreg.ridge(X, y, 3.0, sample_weight=weights)),
        baselines.least_squares(X, y, 3.0, weights),
        1e-12,
    )


@pytest.mark.parametrize("condition", [1e3, 1e6, 1e11])
def test_ill_conditioned_fit_is_exact(condition):
    X, y = datasets.ill_conditioned(150, 6, condition)
    with mpmath.workdps(60):
        design = mpmath.matrix(np.column_stack([X, np.ones(len(X))]).tolist())
        exact = mpmath.lu_solve(design.T * design, design.T * mpmath.matrix(y.tolist()))
    assert_allclose(
        flat(fastreg.ols(np.tile(X, (40, 1)), np.tile(y, 40))),
        np.array(exact.tolist(), float).ravel(),
        1e-12,
    )


def test_float32_with_millions_of_rows(rng):
    X = (rng.standard_normal((2_000_000, 2)) + 100).astype(np.float32)
    y = (X @ [1.0, -3.0] + 2).astype(np.float32)
    assert_close(
        flat(fastreg.ols(X, y)), baselines.least_squares(X.astype(float), y.astype(float)), 1e-8
    )


@pytest.mark.parametrize("alpha", [0.0, 40.0])
def test_positive(alpha):
    X, y = datasets.gaussian(80, 8, 0.5)
    Z, t, _, _ = baselines.centre(X, y)
    expected = lsq_linear(
        np.vstack([Z, alpha**0.5 * np.eye(8)]), np.append(t, np.zeros(8)), (0, np.inf), "bvls"
    ).x
    assert 0 < np.count_nonzero(expected) < 8
    assert_close(fastreg.ridge(X, y, alpha, positive=True).coef, expected)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_large_sparse(alpha, rng):
    X, y = datasets.sparse(4000, 800, 0.01)
    X = scipy.sparse.hstack([X, X[:, :2], 1e9 + rng.standard_normal((4000, 1))])
    weights = rng.uniform(0, 2, 4000)
    fit = fastreg.ridge(X, y, alpha, sample_weight=weights, tol=0)
    assert_close(
        fit.coef,
        baselines.least_squares(X.toarray() - np.eye(803)[-1] * 1e9, y, alpha, weights)[:-1],
        1e-8,
    )


@pytest.mark.parametrize(
    "fit",
    [
        fastreg.ols,
        lambda X, y: fastreg.lasso(X, y, 0.01),
        lambda X, y: fastreg.polynomial(X[:, :4], y, 3),
    ],
)
def test_tall_fits_do_not_copy(fit):
    X, y = datasets.gaussian(200_000, 50)
    assert peak_bytes(lambda: fit(X, y)) < X.nbytes / 10


@pytest.mark.parametrize("shape", [(3000, 200), (60, 900)])
@pytest.mark.parametrize("alpha", [0.0, 0.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("level", [0.0, 1e6])
def test_thin_sparse_equals_dense(shape, alpha, fit_intercept, level, rng):
    X, y = datasets.sparse(*shape, 0.02)
    X = scipy.sparse.hstack([X, level * fit_intercept + rng.standard_normal((shape[0], 1))])
    Y, weights = np.column_stack([y + 1e7 * fit_intercept, y**2]), rng.integers(0, 3, shape[0])
    fit = fastreg.ridge(X, Y, alpha, sample_weight=weights, fit_intercept=fit_intercept)
    for t in range(2):
        near = X.toarray() - np.eye(X.shape[1])[-1] * level * fit_intercept
        expected = baselines.least_squares(near, Y[:, t], alpha, weights, fit_intercept)
        assert_close(fit.coef[t], expected[:-1], 1e-7)


@pytest.mark.parametrize("p", [11, 12, 13, 14, 30, 75])
def test_the_streamed_factor_is_as_accurate_as_qr(p):
    X, y = datasets.ill_conditioned(700, p, 1e7)
    model = fastreg.LinearRegression()
    for rows in np.array_split(np.arange(700), 3):
        model.partial_fit(X[rows], y[rows])
    assert_close(flat(model), baselines.least_squares(X, y), 1e-6)


@pytest.mark.parametrize("step", [100, 1000, 1340])
@pytest.mark.parametrize("standardize", [False, True])
def test_wide_sparse_timestamps(step, standardize):
    X, y = datasets.sparse(20, 50, 0.2)[0].toarray(), np.arange(20.0)
    X[:, 0] = 1.7e12 + step * y
    expected = fastreg.ridge(X, y, standardize=standardize).coef
    X = scipy.sparse.csr_array(X)
    assert_close(fastreg.ridge(X, y, standardize=standardize).coef, expected)
    assert_close(
        fastreg.ridge_path(X, y, alphas=[1.0], standardize=standardize).coefs[:, 0], expected
    )


def indicators(n, levels, rng):
    """Numeric columns of differing scales, then a full set of indicators for each factor."""
    numeric = rng.standard_normal((n, 3)) * [1, 30, 0.1] + [0, 2000, 5]
    return np.hstack([numeric, *(np.eye(k)[rng.permutation(n) % k] for k in levels)])


@pytest.mark.parametrize("levels", [(2, 3), (5, 40, 70)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
def test_indicators_need_no_qr(levels, fit_intercept, storage, rng, monkeypatch):
    X, weights = indicators(900, levels, rng), rng.integers(1, 4, 900)
    y = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(900)
    with monkeypatch.context() as patch:
        patch.delattr(scipy.linalg, "qr")
        model = fastreg.LinearRegression(fit_intercept=fit_intercept)
        model.fit(storage(X[:600]), y[:600], weights[:600])
    assert model.rank_ == X.shape[1] - len(levels) + (not fit_intercept)
    expected = baselines.least_squares(X[:600], y[:600], 0.0, weights[:600], fit_intercept)
    assert_close(flat(model), expected, 1e-10)
    model.partial_fit(X[600:], y[600:], weights[600:])
    assert_close(flat(model), baselines.least_squares(X, y, 0.0, weights, fit_intercept), 1e-7)


@pytest.mark.parametrize("gap", [1e-5, 1e-8, 1e-11])
def test_a_near_copy_is_not_taken_for_a_dependency(gap, rng):
    X, change = rng.standard_normal((9000, 4)), rng.standard_normal(9000)
    X = np.column_stack([X, X[:, 0], X[:, 1] + gap * change])
    fit = fastreg.ols(X, change)
    assert fit.rank == 5
    assert fit.coef[-1] == pytest.approx(1 / gap, rel=1e-4)


@pytest.mark.parametrize("alpha", [0.0, 1e-9, 1.0])
@pytest.mark.parametrize("spread", [1.0, 1e3])
def test_wide_sparse_ridge_on_either_route(alpha, spread, rng):
    X, y = datasets.sparse(220, 5000, 0.01)
    X = X.multiply(spread ** rng.uniform(0, 1, (220, 1))).tocsr()
    fit = fastreg.ridge(X, y, alpha, tol=0)
    assert_close(flat(fit), baselines.least_squares(X.toarray(), y, alpha))


@pytest.mark.parametrize("gap", [1e-4, 1e-6, 1e-8])
def test_large_sparse_with_near_copies_and_no_noise(gap, rng):
    X, change = (datasets.sparse(4000, p, 0.01, seed=p)[0] for p in (700, 40))
    X, coef = scipy.sparse.hstack([X, X[:, :40] + gap * change]), rng.standard_normal(740)
    assert_close(fastreg.ols(X, X @ coef).coef, coef, 1e-11 / gap)


@pytest.mark.parametrize("decades", [10, 20, 40])
def test_wide_data_at_any_scales(decades, rng):
    for _ in range(60):
        X, y = (
            rng.standard_normal((5, 7)) * 10.0 ** rng.integers(-decades, decades, 7),
            rng.random(5),
        )
        assert_close(fastreg.ols(X, y).predict(X), y, 1e-8)
        with mpmath.workdps(400):
            products = mpmath.matrix(X.tolist()) * mpmath.matrix(X.T.tolist())
            fitted = products * mpmath.lu_solve(products + mpmath.eye(5), y.tolist())
        found = fastreg.ridge(X, y, fit_intercept=False).predict(X)
        assert_close(found, np.array(fitted.tolist(), float).ravel(), 1e-8)
