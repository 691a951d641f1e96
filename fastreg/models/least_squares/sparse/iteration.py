"""Large sparse least squares, by conjugate residuals, with the centring left implicit."""

import math
from typing import NamedTuple, Self

import numpy as np

from fastreg.core import columns
from fastreg.core.columns import centre_targets, predict, weighted_squares
from fastreg.core.room import has_dense_room
from fastreg.data.arrays import Data, as_design, as_scipy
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
from fastreg.models.least_squares.objective import Objective

MOST_PASSES = 5000
PRECISION = 1e-13
FEW_COLUMNS = 1000  # Few enough that a factor of them costs little.
_MOST_COPIED = 2**21  # Entries.
_WIDEST_SQUARES = 1e8  # Past this ratio between columns, rounding takes a run into the null space.
_LEAST_TELLING_RIDGE = 1e-6  # Of a column's square. Less is too weak to steer a run.


def has_direct_room(data: Data) -> bool:
    """Whether a route that factors the data would take memory in proportion to it."""
    return has_dense_room(data.X, min(data.shape), data.shape[1])


def _by_length(data: Data) -> Data:
    """Small data with short rows, in order of length, so that loops over them end predictably."""
    if len(data.X.values) > min(_MOST_COPIED, 32 * len(data.y)):
        return data
    order = np.argsort(np.diff(data.X.starts).astype(np.uint16), kind="stable")
    weights = data.weights[order] if len(data.weights) else data.weights
    return Data(as_design(as_scipy(data.X, "csr")[order])[0], data.y[order], weights, data.names)


class Iteration(NamedTuple):
    """CSR data, and the space in which the kernel works. The coefficients are its row BASE."""

    data: Data  # The rows may be in another order, and far columns shifted.
    means: Array  # Of the columns as they were given.
    squares: Array
    space: Array

    @classmethod
    def of(cls, data: Data, objective: Objective) -> Self:
        data, described, shifts = columns.describe_sparse(data, objective.centred, "csr")
        space = np.zeros((SPACE_ROWS, len(shifts)))
        space[MEAN], space[RIDGE] = described.means, objective.ridge(len(shifts))
        return cls(_by_length(data), described.means + shifts, described.squares, space)

    def equal_gains(self) -> Array:
        """The gains that give each penalised column unit norm."""
        live = self.squares > 0
        return live / np.sqrt(np.where(live, self.squares + self.space[RIDGE], 1.0))

    def residual(self, target: Array) -> Array:
        intercept = -(self.space[BASE] * self.space[MEAN]).sum(keepdims=True)
        return target - predict(self.data.X, self.space[BASE, None], intercept)[0]

    def loss(self, residual: Array) -> float:
        penalty = weighted_squares(self.space[BASE], self.space[RIDGE])
        return weighted_squares(residual, self.data.weights) + penalty

    def descend(self, target: Array, passes: int = MOST_PASSES) -> bool:
        """Improve the coefficients until their gradient is rounding. Return whether it now is.

        Rounding is relative to the loss. So where a run leaves little of that, another follows on
        the residual, and finds any direction that is too weak to show beside the whole target.
        """
        X, weights, space = self.data.X, self.data.weights, self.space
        (tasks, work), p = columns.scatter_tasks(X), len(self.squares)
        parts, run = np.empty((tasks, p + 16)), iterate.sized(work)
        share = PRECISION**2 * (space[GAIN] ** 2 * (self.squares + space[RIDGE])).sum()
        scale = whole = weighted_squares(target, weights)
        rest = self.residual(target) if space[BASE].any() else target
        while True:
            space[COEF], ledger = 0.0, np.zeros(2)
            ledger[ALLOWED] = share * scale
            calls = (span.stop - span.start for span in threads.spans(passes, work + 40 * p))
            is_solved = any(run(X, (rest, weights), space, ledger, parts, count) for count in calls)
            space[BASE] += space[COEF]
            rest = self.residual(target)
            loss = self.loss(rest)
            if not (is_solved and 1e4 * share * whole < loss < 1e-3 * scale):
                return is_solved
            scale = loss


class Iterated(NamedTuple):
    coefs: Array  # A row for each target.
    intercepts: Array
    is_solved: bool
    doubtful: Array  # Any dependency among these columns may not have been given the least norm.


def solve_iterative(
    data: Data, objective: Objective, passes: int = MOST_PASSES, start: Array | None = None
) -> Iterated:
    """Ridge on CSR data, from zero or from the coefficients of another alpha."""
    iteration, (n, p) = Iteration.of(data, objective), data.shape
    space, live, alpha = iteration.space, iteration.squares > 0, objective.alpha
    metric = 1.0 if objective.metric is None else objective.metric

    # Equal norms converge fastest on tall data, but lead to the least norm only with a penalty.
    # Otherwise an unscaled run goes first, and the scaled one finds what that missed.
    squares = iteration.squares / metric**2
    plain_gains = live / metric / (math.sqrt(squares.max()) or 1.0)
    is_even = squares.max() <= _WIDEST_SQUARES * squares.min(where=live, initial=np.inf)
    stays_least = runs_plain = bool(is_even) and not (alpha and p <= n)
    y_means, y = centre_targets(iteration.data, objective.centred)
    coefs, is_solved = np.zeros((y.shape[1], p)), True
    for t, target in enumerate(y.T.copy()):
        space[BASE] = 0.0 if start is None else start[t]
        if runs_plain:
            space[GAIN] = plain_gains
            stays_least &= iteration.descend(target, passes)
            if p > n and not stays_least and passes < MOST_PASSES:
                return Iterated(coefs, y_means, False, np.flatnonzero(live))
        space[GAIN] = iteration.equal_gains()
        is_solved &= iteration.descend(target, passes)
        coefs[t] = space[BASE]
    intercepts = y_means - np.einsum("tj,j", coefs, iteration.means)
    doubtful = (alpha < _LEAST_TELLING_RIDGE * squares) & (not stays_least)
    return Iterated(coefs, intercepts, is_solved, np.flatnonzero(doubtful))
