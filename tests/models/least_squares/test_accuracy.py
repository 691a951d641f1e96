"""Default fits on raw columns, held to an oracle in units of the residual's spread."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn.preprocessing import PolynomialFeatures

import fastreg

SEEDS = range(4)


def oracle(X, y, alpha, weights):
    """Coefficients by Householder QR, arranged so that the columns' scales do no harm."""
    rows = np.flatnonzero(weights)
    X, y, roots = X[rows].astype(np.longdouble), y[rows], np.sqrt(weights[rows])
    Z, t = (
        ((v - np.average(v, 0, weights[rows])).T * roots).T.astype(float) for v in (X - X[0], y)
    )
    n, p = Z.shape
    if p < n:
        q, r = np.linalg.qr(np.vstack([Z, alpha**0.5 * np.eye(p)]))
        return scipy.linalg.solve_triangular(r, q[:n].T @ t)
    # The least norm of [Z √α·I]·u = t, without the direction that centring removed.
    free = scipy.linalg.null_space(roots[None])
    tall = np.vstack([Z.T @ free, alpha**0.5 * np.eye(n - 1)])
    order = np.argsort(-np.abs(tall).max(axis=1))
    q, r, pivots = scipy.linalg.qr(tall[order], mode="economic", pivoting=True)
    u = q @ scipy.linalg.solve_triangular(r, (t @ free)[pivots], trans="T")
    return u[np.argsort(order)][:p]


def raw_problem(seed, n, p, density=1.0):
    """Correlated columns over eight decades, with R² from 0.5 to 1 - 1e-10."""
    rng = np.random.default_rng([seed, n, p])
    X = rng.standard_normal((n, p)) + rng.uniform(0, 3) * rng.standard_normal((n, 1))
    X = (X + rng.normal(0, 3, p)) * (rng.random((n, p)) < density)
    scales = 10 ** rng.permutation(np.linspace(-4, 4, p))
    # Either every column matters alike, or the loudest dominate.
    signal = X @ (rng.standard_normal(p) * (scales if seed % 2 else 1.0))
    y = signal + signal.std() * [1e-5, 1e-5, 1e-2, 1.0][seed % 4] * rng.standard_normal(n)
    weights = rng.integers(0, 4, n).astype(float) if seed % 3 == 0 else np.ones(n)
    return X * scales, y, weights


def assert_right(coef, X, y, alpha, weights, expected=None):
    expected = oracle(X, y, alpha, weights) if expected is None else expected
    X = X.astype(float)
    spreads = np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))
    residual = np.sqrt(np.cov(y - X @ expected, aweights=weights, ddof=0))
    rounding = 1e-11 * max(y.std(), np.abs(expected * spreads).max())
    assert (np.abs(coef - expected) * spreads).max() < 1e-4 * residual + rounding


LAYOUTS = {
    "small": (60, 6, 1.0, np.asarray),
    "tall": (3000, 70, 1.0, np.asarray),
    "square": (130, 80, 1.0, np.asarray),
    "wide": (30, 200, 1.0, np.asarray),
    "float32": (3000, 12, 1.0, np.float32),
    "wide float32": (30, 200, 1.0, np.float32),
    "sparse": (3000, 120, 0.05, scipy.sparse.csr_array),
    "wide sparse": (60, 400, 0.2, scipy.sparse.csr_array),
    "iterated": (3000, 150, 0.05, scipy.sparse.csr_array),
    "wide iterated": (60, 400, 0.2, scipy.sparse.csr_array),
}


@pytest.fixture
def iterated(monkeypatch):
    """Small sparse data takes the route of large."""
    monkeypatch.setattr("fastreg.models.least_squares.routes._DIRECT_SPARSE_WORK", 0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_least_squares_ridge_and_the_path(layout, seed, request):
    if "iterated" in layout:
        request.getfixturevalue("iterated")
    *shape, store = LAYOUTS[layout]
    X, y, weights = raw_problem(seed, *shape)
    given, options = store(X), {"sample_weight": None if (weights == 1).all() else weights}
    X = given if store is np.float32 else X
    assert_right(fastreg.ols(given, y, **options).coef, X, y, 0.0, weights)
    assert_right(fastreg.ridge(given, y, **options).coef, X, y, 1.0, weights)
    for alphas in (4, [1e3, 1.0, 1e-6]):
        path = fastreg.ridge_path(given, y, alphas=alphas, **options)
        for alpha, coef in zip(path.alphas, path.coefs.T, strict=True):
            assert_right(coef, X, y, alpha, weights)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("shape", [(400, 8), (900, 70), (30, 60)])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_streams(first, shape, seed):
    X, y, weights = raw_problem(seed, *shape)
    head, *chunks = np.array_split(np.arange(len(y)), 3)
    for alpha, model in ((0.0, fastreg.LinearRegression()), (1.0, fastreg.Ridge())):
        getattr(model, first if len(head) > shape[1] else "partial_fit")(
            X[head], y[head], weights[head]
        )
        for rows in chunks:
            model.partial_fit(X[rows], y[rows], weights[rows])
        assert_right(model.coef_, X, y, alpha, weights)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("n", "p", "degree"), [(500, 3, 3), (2000, 9, 2), (20, 8, 2), (40, 25, 2)])
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_polynomials(n, p, degree, alpha, seed):
    X, y, weights = raw_problem(seed, n, p)
    terms = PolynomialFeatures(degree, include_bias=False).fit_transform(X)
    fit = fastreg.polynomial(X, y, degree, alpha=alpha, sample_weight=weights)
    assert_right(fit.coef, terms, y, alpha, weights)


@pytest.mark.usefixtures("iterated")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("alpha", [0.0, 1e-6, 1.0])
@pytest.mark.parametrize("kind", ["multiples", "sums", "indicators"])
def test_sparse_dependent_columns_get_the_least_norm(kind, alpha, seed):
    """X = base·mix. With mixᵀ = Q·R, the least norm is Q times the fit on base·Rᵀ."""
    base, y, weights = raw_problem(seed, 2500, 110, 0.05)
    rng, extra = np.random.default_rng(seed), np.zeros((110, 3))
    if kind == "multiples":
        extra[[0, 0, 1], [0, 1, 2]] = 2.0 ** np.array([10, -3, 20])
    elif kind == "sums":
        base[:, :6] = base[:, :6].astype(bool) * rng.integers(1, 99, (2500, 6))
        base[:, :6] *= 2.0 ** np.array([0, 10, -12, -10, 13, 13])
        extra[range(6), [0, 0, 1, 1, 2, 2]] = 1.0
    else:
        base[:, :30] = np.eye(31)[rng.integers(0, 31, 2500), :30]
        extra[:30, 0] = -1.0
    X = np.hstack([base, base @ extra + (kind == "indicators") * np.eye(1, 3)])
    tied = np.flatnonzero(extra.any(axis=1))
    q, r = np.linalg.qr(np.hstack([np.eye(len(tied)), extra[tied]]).T)
    base[:, tied] = base[:, tied] @ r.T
    expected = np.append(oracle(base, y, alpha, weights), np.zeros(3))
    expected[[*tied, -3, -2, -1]] = q @ expected[tied]
    fit = fastreg.ridge(scipy.sparse.csr_array(X), y, alpha, sample_weight=weights)
    assert fit.coef[-3:] == pytest.approx(expected[-3:], rel=1e-3, abs=1e-300)
    assert_right(fit.coef, X, y, alpha, weights, expected)
