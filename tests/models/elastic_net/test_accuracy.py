"""Default fits against an active-set oracle, on raw scales and with almost no noise."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import fastreg
from benchmarks import baselines


def exact_elastic_net(Z, t, l1, l2, start):
    """The minimum of ½‖t - Zw‖² + l1‖w‖₁ + ½·l2‖w‖², by QR on an active set.

    It ends only when the optimality conditions hold, so `start` merely saves it some steps.
    """
    norms = np.linalg.norm(Z, axis=0)
    A, costs, ridge, w = Z / norms, l1 / norms, np.sqrt(l2) / norms, start * norms
    signs = np.sign(w)
    for _ in range(20 * len(w)):
        on = np.flatnonzero(signs)
        q, r = np.linalg.qr(np.vstack([A[:, on], np.diag(ridge[on])]))
        pull = scipy.linalg.solve_triangular(r, costs[on] * signs[on], trans="T")
        goal = np.zeros(len(w))
        goal[on] = scipy.linalg.solve_triangular(r, q[: len(t)].T @ t - pull)
        if len(crossing := np.flatnonzero(goal * signs < 0)):
            shares = w[crossing] / (w - goal)[crossing]
            w += shares.min() * (goal - w)
            w[crossing[shares.argmin()]] = signs[crossing[shares.argmin()]] = 0.0
            continue
        w, gradient = goal, (t - A @ goal) @ A
        excess = np.where(signs == 0, np.abs(gradient) - costs, -np.inf)
        if excess.max() < 1e-14 * np.linalg.norm(t):
            return w / norms
        signs[excess.argmax()] = np.sign(gradient[excess.argmax()])
    raise AssertionError("the oracle did not converge")


def raw_problem(n, p, density, seed):
    """Correlated columns with scales over eight decades, some of them near copies."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.choice([0.0, 0.5, 4.0]) * rng.standard_normal((n, 1))
    X *= (rng.random((n, p)) < density) | (np.arange(n)[:, None] == np.arange(p) % n)
    for j in range(0, min(p - 1, 6), 2):
        X[:, j + 1] = X[:, j] * (1 + 10 ** rng.uniform(-3, -1) * rng.standard_normal(n))
    scales = 10 ** rng.uniform(-4, 4, p) if seed % 4 else np.ones(p)
    X = (X + (density == 1) * rng.normal(0, 3, p)) * scales
    used = min(p, 12)
    signal = X[:, :used] @ (rng.standard_normal(used) * scales[:used] ** -rng.random())
    noise = signal.std() * 10 ** rng.uniform(-5, 0)
    alpha = noise * np.median(scales) * 10 ** rng.uniform(-0.5, 0.5) / np.sqrt(n)
    return X, signal + noise * rng.standard_normal(n), alpha, rng.choice([1.0, 1.0, 0.5])


def scaled_error(X, y, coef, alpha, l1_ratio, weights=None):
    """The worst coefficient's error times its column's spread, over the residual's spread.

    What rounding alone leaves open, in the oracle too, does not count.
    """
    Z, t, _, _ = baselines.centre(X, y, weights)
    strength = alpha * (len(y) if weights is None else weights.sum())
    exact = exact_elastic_net(Z, t, strength * l1_ratio, strength * (1 - l1_ratio), coef)
    errors = np.abs(coef - exact) * np.linalg.norm(Z, axis=0)
    support = Z[:, exact != 0] / np.linalg.norm(Z, axis=0)[exact != 0]
    ridge = strength * (1 - l1_ratio) / np.square(Z).sum(axis=0)[exact != 0]
    curvature = np.linalg.eigvalsh(support.T @ support + np.diag(ridge)).min(initial=1.0)
    return errors.max() / np.linalg.norm(t - Z @ exact) - 1e-15 / max(curvature, 1e-13)


SHAPES = {
    "small": (80, 8, 1),
    "tall": (900, 90, 1),
    "squarish": (330, 260, 1),
    "wide": (120, 400, 1),
    "small sparse": (150, 30, 0.2),
    "sparse": (1500, 260, 0.04),
    "wide sparse": (300, 700, 0.04),
}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shape", SHAPES)
def test_default_fits_and_paths_are_exact(shape, seed):
    X, y, alpha, l1_ratio = raw_problem(*SHAPES[shape], seed)
    given = scipy.sparse.csr_array(X) if "sparse" in shape else X
    weights = np.random.default_rng(seed).uniform(0.2, 2, len(y)) if seed % 3 == 0 else None
    options = {"l1_ratio": l1_ratio, "sample_weight": weights}
    fit = fastreg.elastic_net(given, y, alpha, **options)
    assert scaled_error(X, y, fit.coef, alpha, l1_ratio, weights) < 1e-4
    path = fastreg.elastic_net_path(given, y, alphas=alpha * np.geomspace(100, 1, 12), **options)
    for index in (5, 11):
        coef, alpha = path.coefs[:, index], path.alphas[index]
        assert scaled_error(X, y, coef, alpha, l1_ratio, weights) < 1e-4


@pytest.mark.parametrize("seed", [59, 88])
def test_near_copies_do_not_hide_from_plain_sweeps(seed, monkeypatch):
    monkeypatch.setattr("fastreg.models.elastic_net.solver._MOST_CHEAP_ENTRIES", 0)
    X, y, alpha, l1_ratio = raw_problem(*SHAPES["sparse"], seed)
    alphas = alpha * np.geomspace(100, 1, 12)
    path = fastreg.elastic_net_path(scipy.sparse.csr_array(X), y, alphas=alphas, l1_ratio=l1_ratio)
    assert scaled_error(X, y, path.coefs[:, 5], alphas[5], l1_ratio) < 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_a_tall_fit_from_a_few_gram_rows_is_exact(seed):
    X, y, alpha, _ = raw_problem(20_000, 160, 1, 4 * seed)
    assert scaled_error(X, y, fastreg.lasso(X, y, 30 * alpha).coef, 30 * alpha, 1.0) < 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_groups_and_polynomials_are_exact(seed):
    X, y, alpha, _ = raw_problem(200, 4, 1, seed)
    fits = fastreg.fit_groups(X, y, np.arange(200) % 2, penalty="l1", alpha=alpha)
    assert scaled_error(X[1::2], y[1::2], fits.coef[1], alpha, 1.0) < 1e-4
    a, b = X[:, [0, 2]].T
    terms = np.column_stack([a, b, a * a, a * b, b * b])
    fit = fastreg.polynomial(X[:, [0, 2]], y, 2, penalty="l1", alpha=alpha)
    assert scaled_error(terms, y, fit.coef, alpha, 1.0) < 1e-4
