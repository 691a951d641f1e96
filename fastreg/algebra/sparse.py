"""Large sparse least squares, by conjugate residuals, with the centring left implicit."""

import math

import numpy as np

from fastreg.algebra.columns import centre_targets, describe_sparse, predict, scatter_tasks
from fastreg.inputs import Data, as_design, as_scipy
from fastreg.kernels import threads
from fastreg.kernels.conjugate import ALLOWED, BASE, COEF, GAIN, MEAN, RIDGE, SPACE_ROWS, iterate
from fastreg.kernels.jit import Array

MOST_PASSES = 5000
_PRECISION = 1e-13
_MOST_COPIED = 2**21  # Entries.


def _by_length(data: Data) -> Data:
    """Small data with short rows, in order of length, so that loops over them end predictably."""
    if len(data.X.values) > min(_MOST_COPIED, 32 * len(data.y)):
        return data
    order = np.argsort(np.diff(data.X.starts).astype(np.uint16), kind="stable")
    weights = data.weights[order] if len(data.weights) else data.weights
    return Data(as_design(as_scipy(data.X, "csr")[order])[0], data.y[order], weights, data.names)


def _squares(values: Array, weights: Array) -> float:
    return float((values * (values * weights if len(weights) else values)).sum())


def _residual(data: Data, target: Array, space: Array) -> Array:
    intercept = -(space[BASE] * space[MEAN]).sum(keepdims=True)
    return target - predict(data.X, space[BASE : BASE + 1], intercept)[0]


def _descend(data: Data, target: Array, space: Array, squares: Array, passes: int) -> bool:
    """Improve the space's BASE until its gradient is at the level of rounding.

    That level is relative to the objective. So where a run leaves little of it, another follows on
    the residual, and finds any direction that is too weak to show beside the whole target.
    """
    (tasks, work), base, weights = scatter_tasks(data.X), space[BASE], data.weights
    parts, run = np.empty((tasks, len(squares) + 16)), iterate.sized(work)
    share = _PRECISION**2 * (space[GAIN] ** 2 * (squares + space[RIDGE])).sum()
    scale = whole = _squares(target, weights)
    rest = _residual(data, target, space) if base.any() else target
    while True:
        space[COEF], ledger = 0.0, np.zeros(2)
        ledger[ALLOWED] = share * scale
        calls = threads.spans(passes, work + 40 * len(squares))
        is_solved = any(
            run(data.X, (rest, weights), space, ledger, parts, c.stop - c.start) for c in calls
        )
        base += space[COEF]
        rest = _residual(data, target, space)
        objective = _squares(rest, weights) + _squares(base, space[RIDGE])
        if not (is_solved and 1e4 * share * whole < objective < 1e-3 * scale):
            return is_solved
        scale = objective


def solve_iterative(
    data: Data, centred: bool, alpha: float, metric: Array | None, passes: int = MOST_PASSES
) -> tuple[Array, Array, bool]:
    """Coefficients, intercepts, and whether they converged, for CSR data."""
    data, columns, shifts = describe_sparse(data, centred, "csr")
    data, p, live = _by_length(data), data.shape[1], columns.squares > 0
    metric, space = np.ones(p) if metric is None else metric, np.zeros((SPACE_ROWS, p))
    space[MEAN], space[RIDGE] = columns.means, alpha * metric**2

    # Equal norms converge fastest on tall data, but lead to the least norm only with a penalty.
    # Otherwise an unscaled run goes first, and the scaled one finds what that missed.
    equalising = live / np.sqrt(np.where(live, columns.squares + space[RIDGE], 1.0))
    plain = live / metric
    plain /= math.sqrt((plain**2 * columns.squares).max()) or 1.0
    y_means, y = centre_targets(data, centred)
    coefs, converged = np.zeros((y.shape[1], p)), True
    for coef, target in zip(coefs, y.T.copy(), strict=True):
        space[BASE] = 0.0
        for gains in (equalising,) if alpha and p <= len(y) else (plain, equalising):
            space[GAIN] = gains
            is_solved = _descend(data, target, space, columns.squares, passes)
            converged &= is_solved or p <= len(y)  # Wide data has a null space to stay out of.
        coef[:], converged = space[BASE], converged and is_solved
    return coefs, y_means - np.einsum("tj,j", coefs, columns.means + shifts), converged
