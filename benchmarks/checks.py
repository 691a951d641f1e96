"""What counts as a right answer. Each check raises AssertionError, and uses none of our solvers."""

import numpy as np
import scipy.linalg
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg, lsqr

from . import baselines

GAP = 1e-4  # Of ‖y‖²: the duality gap at which the lasso's peers may stop.
EXACT = 1e-4  # Of the residual's spread: the most that one of our lasso's terms may be off.


def close(found, expected, tolerance=1e-8):
    """Agreement relative to the largest expected value. NaN agrees with nothing."""
    found, expected = np.ravel(found), np.ravel(expected)
    assert found.shape == expected.shape, f"{found.size} values, not {expected.size}"
    error, scale = np.abs(found - expected).max(), np.abs(expected).max()
    assert error <= tolerance * scale, f"off by {error:.2g} in {scale:.2g}"


class Problem:
    """One target's rows in float64, centred and weighted: Z and t. A sparse X stays sparse."""

    def __init__(self, X, y, weights=None, fit_intercept=True):
        y = np.asarray(y, float)
        self.weight = len(y) if weights is None else weights.sum()
        if issparse(X):
            assert weights is None
            self.X, self.x_mean = X.tocsc(), np.ravel(X.mean(axis=0)) * fit_intercept
            self.y_mean = y.mean() * fit_intercept
            self.t, self.Z = y - self.y_mean, self.columns(slice(None))
            squares = np.ravel(X.power(2).sum(axis=0)) - len(y) * self.x_mean**2
        else:
            self.X = np.asarray(X, float)
            self.Z, self.t, self.x_mean, self.y_mean = baselines.centre(
                self.X, y, weights, fit_intercept
            )
            squares = np.einsum("ij,ij->j", self.Z, self.Z)
        self.norms = np.sqrt(np.where(squares > 0, squares, 1.0))

    def columns(self, chosen):
        """Some centred columns of a sparse X, as an operator."""
        X, mean = self.X[:, chosen], self.x_mean[chosen]
        ones = aslinearoperator(np.ones((X.shape[0], 1)))
        return aslinearoperator(X) - ones @ aslinearoperator(mean[None])

    def check_intercept(self, coef, intercept, tolerance):
        error = abs(self.y_mean - self.x_mean @ coef - intercept)
        scale = np.sqrt(self.t @ self.t / self.weight) + np.abs(self.x_mean) @ np.abs(coef)
        assert error <= tolerance * scale, f"the intercept is off by {error:.2g}"


def stationary(X, y, coef, intercept, alpha=0.0):
    """The gradient of ridge vanishes. That is enough for tall, well-conditioned X."""
    residuals = y - X @ coef - intercept
    assert np.abs(residuals @ X - alpha * coef).max() < 1e-8 * np.abs(y @ X).max()
    assert abs(residuals.mean()) < 1e-8 * y.std()


def exact_ridge(problem, coef, intercept, alpha, tolerance=1e-8):
    """Ridge, or least squares of least norm, against an SVD or, for sparse X, LSQR."""
    Z, t = problem.Z, problem.t
    if issparse(problem.X):
        exact = lsqr(Z, t, np.sqrt(alpha), atol=0, btol=0, conlim=0, iter_lim=100_000)[0]
    else:
        exact = baselines.least_squares(Z, t, alpha, fit_intercept=False)[:-1]
    close(coef * problem.norms, exact * problem.norms, tolerance)
    problem.check_intercept(coef, intercept, tolerance)


def ridge_within(problem, coef, intercept, alpha, tol):
    """On sparse X, no coefficient's scaled error is over `tol`, unless it is rounding."""
    Z, t = problem.Z, problem.t
    # With no tolerance at all, LSQR would run on into the null space of dependent columns.
    exact = lsqr(Z, t, np.sqrt(alpha), atol=1e-15, btol=1e-15, conlim=0, iter_lim=100_000)[0]
    allowed = tol * np.linalg.norm(t - Z @ exact), 1e-8 * np.abs(exact * problem.norms).max()
    assert np.abs((coef - exact) * problem.norms).max() <= max(allowed)
    problem.check_intercept(coef, intercept, 1e-8)


def meets_gap(X, y, alphas, coefs, l1_ratio=1.0):
    """Whether a lasso with no intercept is as good as is asked of the peers."""
    coefs = np.reshape(coefs, (X.shape[1], -1))
    return baselines.duality_gaps(X, y, alphas, coefs, l1_ratio).max() <= GAP * (y @ y) * 1.001


def _newton_step(problem, active, slope, l2):
    """A trace of damping picks the shortest step where columns repeat."""
    norms = problem.norms[active]
    ridge = l2 / norms**2 + 1e-11
    if issparse(problem.X):
        Z = problem.columns(active)
        hessian = LinearOperator(
            (len(active),) * 2, lambda v: Z.T @ (Z @ (v / norms)) / norms + ridge * v, dtype=float
        )
        step, unfinished = cg(
            hessian, slope / norms, rtol=1e-8, atol=1e-13 * np.linalg.norm(problem.t)
        )
        assert not unfinished, "the oracle did not converge"
        return step / norms
    Z = problem.Z[:, active] / norms
    factor = scipy.linalg.cho_factor(Z.T @ Z + np.diag(ridge))
    return scipy.linalg.cho_solve(factor, slope / norms) / norms


def nearest_minimum(problem, start, alpha, l1_ratio):
    """The elastic net by an active set. It ends only where the optimality conditions hold."""
    Z, t = problem.Z, problem.t
    l1, l2 = problem.weight * alpha * l1_ratio, problem.weight * alpha * (1 - l1_ratio)
    coef, signs = np.array(start, float), np.sign(start).astype(float)
    slack, is_stepped = 1e-10 * np.linalg.norm(t) * problem.norms, False
    for _ in range(200):
        slope = Z.T @ (t - Z @ coef) - l2 * coef
        if is_stepped:
            entering = (signs == 0) & (np.abs(slope) > l1 + slack)
            if not entering.any() and (np.abs(slope - l1 * signs) <= slack)[signs != 0].all():
                return coef
            signs[entering] = np.sign(slope[entering])
        step = np.zeros(len(coef))
        if len(active := np.flatnonzero(signs)):
            step[active] = _newton_step(problem, active, (slope - l1 * signs)[active], l2)
        crossing = np.flatnonzero((coef + step) * signs < 0)
        shares = -coef[crossing] / step[crossing]
        coef += shares.min(initial=1.0) * step
        leaving = crossing[shares == shares.min(initial=1.0)]
        coef[leaving] = signs[leaving] = 0.0
        is_stepped = not len(leaving)
    raise AssertionError("the coefficients are far from the minimum")


def exact_net(problem, coef, alpha, l1_ratio=1.0):
    """No coefficient's error, times its column's spread, is over EXACT of the residual's spread."""
    assert np.isfinite(coef).all()
    exact = nearest_minimum(problem, coef, alpha, l1_ratio)
    error = np.abs((coef - exact) * problem.norms).max()
    error /= np.linalg.norm(problem.t - problem.Z @ exact)
    assert error < EXACT, f"a term is off by {error:.2g} of the residual, at alpha={alpha:.3g}"


def exact_net_path(problem, alphas, coefs, l1_ratio=1.0):
    """Every ninth alpha, from the least, since each costs a factorisation."""
    coefs = np.reshape(coefs, (-1, len(alphas)))
    for index in range(len(alphas) - 1, -1, -9):
        exact_net(problem, coefs[:, index], alphas[index], l1_ratio)


def r_squared(y, predicted, weights=None):
    """The mean over the targets."""
    y, predicted = np.asarray(y, float), np.asarray(predicted, float)
    errors, spread = (
        np.average(np.square(y - guess), axis=0, weights=weights)
        for guess in (predicted, np.average(y, axis=0, weights=weights))
    )
    return np.mean(1 - errors / spread)


def keeps_up(X, y, coef, intercept, peer, margin=0.05, weights=None):
    """Whether a few epochs of descent come within `margin` of the R² of a fitted peer's.

    They must beat a constant too, since the peer may have diverged.
    """
    ours, theirs = (
        r_squared(y, X @ w + b, weights)
        for w, b in ((coef, intercept), (peer.coef_, peer.intercept_))
    )
    return ours > max(theirs - margin, 0.0)


def near_minimum(X, y, coef, intercept, alpha):
    """The objective of gradient descent with an L2 penalty is within 1% of its least."""

    def objective(coef, intercept):
        return np.square(y - X @ coef - intercept).mean() + alpha * coef @ coef

    best = baselines.least_squares(X, y, alpha * len(y))
    excess = objective(coef, intercept) / objective(best[:-1], best[-1]) - 1
    assert excess <= 0.01, f"the objective is {excess:.1%} above its least"
