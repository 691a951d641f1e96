"""Iteration on sparse X stops early only where it can show that the coefficients are within tol."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.preprocessing import OneHotEncoder

import fastreg
from benchmarks import baselines
from fastreg.data.arrays import as_data
from fastreg.models.least_squares import routes
from fastreg.models.least_squares.objective import Objective, Route
from fastreg.models.least_squares.sparse import iteration
from tests.helpers import assert_close, flat
from tests.models.least_squares.test_accuracy import oracle

KINDS = "plain", "near copies", "near sums", "chain", "scales", "wide"


@pytest.fixture(autouse=True)
def outcomes(monkeypatch):
    """Small data takes the route of large, and each run's outcome is listed."""
    descend, found = iteration.Iteration.descend, []

    def spy(*arguments):
        found.append(descend(*arguments))
        return found[-1]

    monkeypatch.setattr(routes, "_DIRECT_SPARSE_WORK", 0)
    monkeypatch.setattr(iteration, "MOST_PASSES", 1000)
    monkeypatch.setattr(iteration.Iteration, "descend", spy)
    return found


def awkward(kind, seed):
    """Columns whose weakest directions hardly show in the gradient. The seed sets how weak."""
    rng, (n, p) = np.random.default_rng(seed), (110, 300) if kind == "wide" else (700, 110)
    X, gap = rng.exponential(size=(n, p)) * (rng.random((n, p)) < 0.1), 10.0 ** -(1 + seed % 6)
    if kind == "near copies":
        X[:, 0] = X[:, 1] + gap * X[:, 0]
    elif kind == "near sums":
        X[:, :3] = X[:, 3:] @ rng.standard_normal((p - 3, 3)) + gap * X[:, :3]
    elif kind == "chain":
        X[:, :60] = (X[:, :60] * gap ** np.linspace(0, 0.7, 60)).cumsum(axis=1)
    elif kind == "scales":
        X *= gap ** rng.uniform(-0.7, 0.7, p)
    signal = X @ rng.standard_normal(p)
    y = signal + signal.std() * 10.0 ** rng.integers(-4, 2) * rng.standard_normal(n)
    return X, y, rng.uniform(0.2, 5, n) if seed % 2 else np.ones(n)


def scaled_error(coef, expected, X, y, weights):
    spreads = np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))
    residual = np.sqrt(np.cov(y - X @ expected, aweights=weights, ddof=0))
    rounding = 1e-10 * max(y.std(), np.abs(expected * spreads).max())
    return ((np.abs(coef - expected) * spreads).max() - rounding) / residual


@pytest.mark.parametrize("alpha", [0.0, 1e-7, 1e-3, 1.0, 1e9])
@pytest.mark.parametrize("kind", KINDS)
def test_scaled_errors_are_within_tol(kind, alpha):
    for seed in range(6):
        X, y, weights = awkward(kind, seed)
        expected, given = oracle(X, y, alpha, weights), scipy.sparse.csr_array(X)
        # Rounding X alone moves the answer by some eps·condition², and the oracle's with it.
        values = np.linalg.svd((X - X.mean(axis=0)) / X.std(axis=0), compute_uv=False)[
            : -1 if kind == "wide" else None
        ]
        rounding = 2e-15 * values[0] ** 2 / (values[-1] ** 2 + alpha / X.var(axis=0).max())
        for settings in {}, {"tol": 1e-2}:
            fit = fastreg.ridge(given, y, alpha, sample_weight=weights, **settings)
            tol = settings.get("tol", 1e-4)
            assert scaled_error(fit.coef, expected, X, y, weights) < max(tol, rounding)
            if alpha == 1e9:  # Zeros would be within tol too.
                assert_close(fit.coef, expected, tol)


@pytest.mark.parametrize("alpha", [0.0, 1e-3, 1.0])
@pytest.mark.parametrize("scale", [1e-3, 1.0, 64.0])
def test_exact_copies_share_by_least_norm(alpha, scale, outcomes):
    base, y, weights = awkward("plain", 1)
    X, length = np.column_stack([base, scale * base[:, 0]]), np.hypot(1, scale)
    base[:, 0] *= length
    expected = np.append(oracle(base, y, alpha, weights), 0.0)
    expected[[0, -1]] = expected[0] * np.array([1, scale]) / length
    fit = fastreg.ridge(scipy.sparse.csr_array(X), y, alpha, sample_weight=weights)
    assert scaled_error(fit.coef, expected, X, y, weights) < 1e-4
    assert outcomes == [iteration.Outcome.PROVEN]


@pytest.mark.parametrize(("name", "alpha"), [("Ridge", 1.0), ("LinearRegression", 0.0)])
def test_an_explicit_tol_is_honoured(name, alpha, outcomes):
    X, y, weights = awkward("plain", 2)
    expected, errors = oracle(X, y, alpha, weights), []
    for tol in 1e-2, 1e-8, 0:
        model = getattr(fastreg, name)(tol=tol).fit(scipy.sparse.csr_array(X), y)
        errors.append(scaled_error(model.coef_, expected, X, y, weights))
    assert errors[0] > errors[1] < 1e-8
    assert errors[2] < 0
    assert outcomes[0] is iteration.Outcome.PROVEN
    assert outcomes[-1] is iteration.Outcome.AT_ROUNDING
    with pytest.raises(ValueError, match="tol"):
        getattr(fastreg, name)(tol=-1).fit(X, y)


@pytest.mark.parametrize("copies", [0, 2])
@pytest.mark.parametrize("tol", [1e-4, 0.1])
def test_a_fit_that_stopped_early_has_a_summary(tol, copies, outcomes):
    X, y, _ = awkward("plain", 0)
    X = np.hstack([X, 3 * X[:, :copies]])
    given = scipy.sparse.csr_array(X)
    summary = fastreg.ols(given, y, tol=tol).summary(given, y)
    assert outcomes == [iteration.Outcome.PROVEN]
    expected = fastreg.ols(X, y).summary(X, y).t_values
    assert summary.t_values == pytest.approx(expected, abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(
    ("change", "route"),
    [
        (lambda X, x: X, Route.LEVELS),
        (lambda X, x: np.hstack([x, X[:, :4], x**2, X[:, 4:], 0 * x]), Route.LEVELS),
        (lambda X, x: np.hstack([0 * x, x, X]), Route.ITERATED),
        (lambda X, x: X * x, Route.ITERATED),
        (lambda X, x: X[:, 1:], Route.ITERATED),
        (lambda X, x: np.roll(X, 2, axis=1), Route.ITERATED),
    ],
)
def test_a_one_hot_matrix_is_solved_as_a_table(change, route, centred, monkeypatch, rng):
    monkeypatch.setattr(routes, "_MOST_TABLE_QR_WORK", 0)
    codes, (y, weights) = rng.integers([4, 15, 100], size=(900, 3)), rng.uniform(1, 2, (2, 900))
    X = change(OneHotEncoder().fit_transform(codes).toarray(), rng.uniform(1, 2, (900, 1)))
    given = scipy.sparse.csr_array(X)
    assert routes.solve(as_data(given, y, weights), Objective(centred)).route is route
    fit = fastreg.ols(given, y, sample_weight=weights, fit_intercept=centred, tol=0)
    assert_close(flat(fit), baselines.least_squares(X, y, 0.0, weights, centred), 1e-7)
    assert_close(fit.summary(given, y, weights).coef[centred:], fit.coef)


@pytest.mark.parametrize("has_copy", [False, True])
def test_many_full_sets_of_indicators_get_the_least_norm(has_copy, outcomes, rng):
    codes, (y, weights) = rng.integers(12, size=(900, 10)), rng.uniform(1, 2, (2, 900))
    X = OneHotEncoder().fit_transform(np.hstack([codes, codes[:, :has_copy]]))
    fit = fastreg.ols(X, y, sample_weight=weights)
    expected = baselines.least_squares(X.toarray(), y, 0.0, weights)[:-1]
    assert scaled_error(fit.coef, expected, X.toarray(), y, weights) < 1e-4
    assert (outcomes == [iteration.Outcome.PROVEN]) != has_copy
