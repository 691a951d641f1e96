"""Large sparse least squares, by conjugate residuals, with the centring left implicit."""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.columns import centre_targets, describe_sparse, predict, scatter_tasks
from fastreg.data.arrays import Data, as_design, as_scipy
from fastreg.data.designs import EVERY
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.kernels.conjugate_residuals import (
    ALLOWED,
    BASE,
    COEF,
    GAIN,
    MEAN,
    RIDGE,
    SPACE_ROWS,
    iterate,
)

MOST_PASSES = 5000
_PRECISION = 1e-13
_MOST_NEWTON_STEPS = 100
_MOST_COPIED = 2**21  # Entries.
_WIDEST_SQUARES = 1e8  # Past this ratio between columns, rounding takes a run into the null space.
_LEAST_TELLING_RIDGE = 1e-6  # Of a column's square. Less is too weak to steer a run.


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


class Iterated(NamedTuple):
    fits: Array  # Targets × (columns + 1), the intercept last.
    is_solved: bool
    doubtful: Array  # Any dependency among these columns may not have been given the least norm.


def _equalising(squares: Array, ridge: Array) -> Array:
    return (squares > 0) / np.sqrt(np.where(squares > 0, squares + ridge, 1.0))


def solve_iterative(
    data: Data,
    centred: bool,
    alpha: float,
    metric: Array | None,
    passes: int = MOST_PASSES,
    start: Array | None = None,
) -> Iterated:
    """Ridge on CSR data, from zero or from the coefficients of another alpha."""
    data, columns, shifts = describe_sparse(data, centred, "csr")
    data, (n, p), live = _by_length(data), data.shape, columns.squares > 0
    metric, space = np.ones(p) if metric is None else metric, np.zeros((SPACE_ROWS, p))
    space[MEAN], space[RIDGE] = columns.means, alpha * metric**2

    # Equal norms converge fastest on tall data, but lead to the least norm only with a penalty.
    # Otherwise an unscaled run goes first, and the scaled one finds what that missed.
    squares = columns.squares / metric**2
    plain = live / metric / (math.sqrt(squares.max()) or 1.0)
    is_even = squares.max() <= _WIDEST_SQUARES * squares.min(where=live, initial=np.inf)
    stays_least = runs_plain = bool(is_even) and not (alpha and p <= n)
    y_means, y = centre_targets(data, centred)
    fits, is_solved = np.zeros((y.shape[1], p + 1)), True
    for t, target in enumerate(y.T.copy()):
        space[BASE] = 0.0 if start is None else start[t]
        if runs_plain:
            space[GAIN] = plain
            stays_least &= _descend(data, target, space, columns.squares, passes)
            if p > n and not stays_least and passes < MOST_PASSES:
                return Iterated(fits, False, np.flatnonzero(live))
        space[GAIN] = _equalising(columns.squares, space[RIDGE])
        is_solved &= _descend(data, target, space, columns.squares, passes)
        fits[t, :p] = space[BASE]
    fits[:, p] = y_means - np.einsum("tj,j", fits[:, :p], columns.means + shifts)
    doubtful = (alpha < _LEAST_TELLING_RIDGE * squares) & (not stays_least)
    return Iterated(fits, is_solved, np.flatnonzero(doubtful))


def dependent_columns(data: Data, centred: bool) -> Array:
    """Which columns of CSR data may take part in a dependency.

    A fit to X·probe recovers random coefficients, except in those.
    """
    data, columns, _ = describe_sparse(_by_length(data.target(0)), centred, "csr")
    space = np.zeros((SPACE_ROWS, data.shape[1]))
    space[MEAN], space[GAIN] = columns.means, _equalising(columns.squares, space[RIDGE])
    space[BASE] = space[GAIN] * np.random.default_rng(0).standard_normal(data.shape[1])
    probe, target = space[BASE].copy(), -_residual(data, np.zeros(len(data.y)), space)
    space[BASE] = 0.0
    is_solved = _descend(data, target, space, columns.squares, MOST_PASSES)
    return (np.abs(space[BASE] - probe) > 1e-9 * space[GAIN]) | (not is_solved)


def take_columns(data: Data, columns: Array) -> Data:
    return data._replace(X=as_design(as_scipy(data.X, "csr")[:, columns])[0], names=None)


def squared_error(data: Data, fits: Array) -> float:
    """Of fits, targets × (columns + 1), weighted and summed over the targets."""
    fitted = predict(data.X, np.ascontiguousarray(fits[:, :-1]), fits[:, -1].copy())
    return _squares(data.y.T - fitted, data.weights)


def _descend_above_zero(data: Data, target: Array, space: Array, squares: Array) -> bool:
    """Projected Newton steps (Bertsekas, 1982): solve for the columns off their bound, and clip."""
    coef, ridge, gains = space[BASE], space[RIDGE], _equalising(squares, space[RIDGE])
    X, weights = as_scipy(data.X, "csr"), data.weights if len(data.weights) else 1.0
    residual, is_best_inside = target, True
    rounding = 100 * _PRECISION * math.sqrt(_squares(target, data.weights))
    for _ in range(_MOST_NEWTON_STEPS):
        weighted = residual * weights
        pulls = gains * (weighted @ X - weighted.sum() * space[MEAN] - ridge * coef)
        entering = (coef == 0) & (pulls > rounding)
        if is_best_inside and not entering.any():
            return True
        before, least = coef.copy(), _squares(residual, data.weights) + _squares(coef, ridge)
        # A column that its own pull would take past zero goes straight there.
        leaving = coef + gains * pulls <= 0
        coef[leaving], space[GAIN] = 0.0, gains * (~leaving & (coef > 0) | entering)
        if not _descend(data, target, space, squares, MOST_PASSES):
            return False
        step, is_best_inside = coef - before, bool((coef >= 0).all())
        for length in 0.5 ** np.arange(30):
            coef[:] = np.maximum(before + length * step, 0.0)
            residual = _residual(data, target, space)
            if _squares(residual, data.weights) + _squares(coef, ridge) <= least * (1 + _PRECISION):
                break
            is_best_inside = False
    return False


def solve_positive(data: Data, centred: bool, alpha: float, metric: Array | None) -> Iterated:
    """As `solve_iterative`, with no coefficient below zero."""
    data, columns, shifts = describe_sparse(data, centred, "csr")
    data, space = _by_length(data), np.zeros((SPACE_ROWS, data.shape[1]))
    space[MEAN], space[RIDGE] = columns.means, alpha * (1.0 if metric is None else metric**2)
    y_means, y = centre_targets(data, centred)
    coefs, is_solved = np.zeros((y.shape[1], data.shape[1])), True
    for coef, target in zip(coefs, y.T.copy(), strict=True):
        space[BASE] = 0.0
        is_solved &= _descend_above_zero(data, target, space, columns.squares)
        coef[:] = space[BASE].clip(0.0)
    intercepts = y_means - np.einsum("tj,j", coefs, columns.means + shifts)
    return Iterated(np.column_stack([coefs, intercepts]), is_solved, EVERY)
