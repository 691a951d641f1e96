"""Stagewise and gradient descent are judged against the residual, however loud a column is."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import fastreg

SEEDS = range(30)


def scaled_problem(seed, n=300):
    """Correlated columns whose scales span eight decades, with R² from 0.5 to 1 - 1e-10."""
    rng = np.random.default_rng(seed)
    p = rng.integers(2, 13)
    scales = rng.permutation(np.geomspace(1e-4, 1e4, p))
    X = (rng.normal(rng.normal(0, 3, p), 1, (n, p)) + seed % 3 * rng.normal(size=(n, 1))) * scales
    signal = X @ (rng.standard_normal(p) / (scales if seed % 2 else 1))
    return X, signal + signal.std() * rng.normal(3, 10.0 ** -(seed // 5), n)


def ridge_by_svd(X, y, alpha):
    """The minimiser of half the mean squared error plus alpha·‖w‖²/2."""
    stacked = np.vstack([X - X.mean(axis=0), np.sqrt(alpha * len(y)) * np.eye(X.shape[1])])
    norms, target = np.linalg.norm(stacked, axis=0), np.append(y - y.mean(), 0 * X[0])
    return np.linalg.lstsq(stacked / norms, target)[0] / norms


def miss(X, y, coef, exact):
    """The worst error of a coefficient times its column's spread, over the residual's spread."""
    return (np.abs(coef - exact) * X.std(axis=0)).max() / (y - X @ exact).std()


@pytest.mark.parametrize("seed", SEEDS)
def test_default_stagewise_is_least_squares(seed):
    X, y = scaled_problem(seed)
    assert miss(X, y, fastreg.stagewise(X, y).coef, ridge_by_svd(X, y, 0)) < 1e-4


@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "settings",
    [{}, {"penalty": None}, {"batch_size": 32}, {"batch_size": "full"}, {"average": True}],
    ids=str,
)
def test_automatic_descent_minimises_its_objective(storage, settings):
    for seed in SEEDS:
        X, y = scaled_problem(seed)
        fit = fastreg.sgd(storage(X), y, random_state=seed, **settings)
        assert miss(X, y, fit.coef, ridge_by_svd(X, y, 0 if "penalty" in settings else 1e-4)) < 0.01


@pytest.mark.parametrize("batch_size", [1, "full"])
@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
def test_capped_losses_reach_their_minimum_on_a_large_target(loss, batch_size):
    """Errors of 1000 dwarf epsilon, so both losses are the absolute error: a linear program."""
    for seed in SEEDS[::3]:
        X, y = scaled_problem(seed)
        residual = y - X @ ridge_by_svd(X, y, 0)
        y, residual = 1e3 * y / residual.std(), 1e3 * (residual - residual.mean()) / residual.std()
        basis = np.linalg.qr(np.column_stack([X, np.ones(len(y))]))[0].T
        dual = scipy.optimize.linprog(residual, A_eq=basis, b_eq=0 * basis[:, 0], bounds=(-1, 1))
        fit = fastreg.sgd(X, y, loss=loss, penalty=None, batch_size=batch_size, random_state=seed)
        assert np.abs(y - fit.predict(X)).sum() < -1.002 * dual.fun


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
@pytest.mark.parametrize("size", [1e6, 1e8])
def test_huge_outliers_do_not_loosen_a_robust_fit(loss, size, rng):
    X = rng.standard_normal((2000, 3))
    y = X @ [1, 2, 3] + rng.standard_normal(2000) + size * (np.arange(2000) < 20)
    assert fastreg.sgd(X, y, loss=loss, random_state=0).coef == pytest.approx([1, 2, 3], abs=0.1)


def test_an_l1_penalty_meets_its_optimality_conditions():
    for seed in SEEDS:
        X, y = scaled_problem(seed)
        fit = fastreg.sgd(X, y, penalty="l1", random_state=seed)
        residual = y - fit.predict(X)
        pull = residual @ (X - X.mean(axis=0)) / len(y)
        unmet = np.where(fit.coef, np.abs(pull - 1e-4 * np.sign(fit.coef)), np.abs(pull) - 1e-4)
        assert (unmet / X.std(axis=0)).max() < 1e-3 * residual.std()


def test_early_stopping_waits_for_the_quiet_columns(rng):
    X = rng.standard_normal((400, 4)) * [1e5, 1, 1, 1]
    y = X @ [1, 2, -1, 3] + rng.standard_normal(400)
    for batch_size in (1, 32, "full"):
        fit = fastreg.sgd(X, y, early_stopping=True, batch_size=batch_size, random_state=0)
        assert miss(X, y, fit.coef, ridge_by_svd(X, y, 1e-4)) < 0.2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(50, 3), (500, 8), (20, 60)])
def test_exact_fits_end_without_a_warning(shape, rng):
    X = rng.standard_normal(shape) * np.geomspace(1e-4, 1e4, shape[1])
    y = X @ rng.standard_normal(shape[1]) + 5
    fits = [fastreg.stagewise(X, y), fastreg.sgd(X, y, penalty=None, random_state=0)]
    if shape[0] > shape[1]:
        fits.append(fastreg.sgd(X, y, penalty=None, early_stopping=True, random_state=0))
    for fit in fits:
        assert np.abs(fit.predict(X) - y).max() < 1e-7 * y.std()


def test_a_loud_column_does_not_hide_a_stalled_stagewise(rng):
    loud, x, change = rng.standard_normal((3, 200))
    with pytest.warns(fastreg.ConvergenceWarning, match="short of least squares"):
        fastreg.stagewise(np.column_stack([loud, x, x + 1e-7 * change]), 1e4 * loud + x + change)
