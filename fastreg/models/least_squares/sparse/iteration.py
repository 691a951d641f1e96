"""Large sparse least squares, by conjugate residuals, with the centring left implicit."""

import enum
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fastreg.core import columns
from fastreg.core.columns import centre_targets, predict, weighted_squares
from fastreg.core.room import has_dense_room
from fastreg.data.arrays import Data, as_design, as_scipy
from fastreg.data.designs import UNWEIGHTED
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.kernels.conjugate_residuals import (
    BASE,
    BOUND,
    CLOSE,
    COEF,
    GAIN,
    IS_PROVEN,
    LEDGER_SIZE,
    MEAN,
    REACH,
    RESIDUAL,
    RIDGE,
    ROUNDING,
    SPACE_ROWS,
    iterate,
)
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.sparse.null_space import null_space

MOST_PASSES = 5000
PRECISION = 1e-13
FEW_COLUMNS = 1000  # Few enough that a factor of them costs little.
_MOST_PROBE_PASSES = 600
_GONE = 1e-5  # The norm at which a probe has gone, and so the chance that it missed a direction.
_MOST_MISFIT = (
    2.5e-4  # In standard errors. `summary` takes a fit that is further off for another's.
)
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


class Outcome(enum.IntEnum):
    UNSOLVED = 0
    AT_ROUNDING = 1  # The gradient is. Directions too weak to show in it may not be.
    PROVEN = 2  # Within `tol`, in every direction.


class Bound(NamedTuple):
    """If Σ weights·gradient² is under the RSS, no scaled error exceeds `tol`."""

    tol: float
    weights: Array
    # Dependent columns must first get the least norm, by coef[tied] -= coef[tied]·shares·null.
    tied: Array = np.empty(0, np.int64)
    shares: Array = np.empty((0, 0))
    null: Array = np.empty((0, 0))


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

    def _runner(self, target: Array, ledger: Array) -> tuple[Callable[[int], bool], float]:
        """The kernel as a function of the number of passes, and the work of each."""
        X, responses = self.data.X, (target, self.data.weights)
        (tasks, work), p = columns.scatter_tasks(X), len(self.squares)
        parts, run = np.empty((tasks, p + 16)), iterate.sized(work)
        return lambda passes: run(X, responses, self.space, ledger, parts, passes), work + 40 * p

    def bound_by_penalty(self, tol: float) -> Bound | None:
        """None if the penalty is too weak, or `tol` too tight.

        The Hessian is at least RIDGE, so a gradient g leaves an error in coefficient j whose square
        is at most Σ(g²/RIDGE) / RIDGE[j], however collinear the columns are.
        """
        live, ridge = self.squares > 0, self.space[RIDGE]
        with np.errstate(all="ignore"):
            worst = (self.squares / ridge).max(where=live, initial=1.0) / np.square(tol)
            return Bound(tol, np.where(live, worst / ridge, 0.0)) if worst < PRECISION**-2 else None

    def bound_by_probe(self, tol: float, metric: Array) -> Bound | None:
        """None if columns are nearly dependent, or if many are exactly so.

        The fit to y = 0 starts from random coefficients. A step removes from each eigenvector at
        most its eigenvalue times the reach, so those that are gone have none under 1 / reach.
        """
        space, gains, ledger = self.space, self.equal_gains(), np.zeros(LEDGER_SIZE)
        space[BASE], space[GAIN] = 0.0, gains
        space[COEF] = gains * np.random.default_rng(0).standard_normal(len(gains))
        run, _ = self._runner(np.zeros(len(self.data.y)), ledger)
        for _ in range(0, _MOST_PROBE_PASSES, 4):
            run(4)
            left = weighted_squares(space[COEF], self.squares + space[RIDGE])
            if left < _GONE**2 or weighted_squares(space[RESIDUAL], UNWEIGHTED) < 1e-17 * left:
                break
        reach, n = 1.01 * ledger[REACH], len(self.data.y)
        bound = Bound(tol, gains**2 * reach * max(reach / tol**2, n / _MOST_MISFIT**2))
        return bound if left < _GONE**2 else self._with_ties(bound, metric)

    def _with_ties(self, bound: Bound, metric: Array) -> Bound | None:
        """The bound, if exact dependencies account for what is left of the probe."""
        left = self.space[COEF] * np.sqrt(self.squares)
        tied = np.flatnonzero(np.abs(left) > _GONE / 10)
        gains = self.space[GAIN, tied]
        costs = gains * metric[tied]
        if self.space[RIDGE].any() or not len(tied) or costs.max() > 1e4 * costs.min():
            return None
        if (null := null_space(self.data, tied, self.space[MEAN, tied], gains)) is None:
            return None
        left[tied] -= null @ left[tied] @ null
        if weighted_squares(left, UNWEIGHTED) > _GONE**2:
            return None
        shares = costs[:, None] * np.linalg.pinv(null * costs)
        weights = bound.weights * max(np.linalg.norm(shares, 2) ** 2, 1.0)
        return Bound(bound.tol, weights, tied, shares / gains[:, None], null * gains)

    def descend(
        self, target: Array, passes: int = MOST_PASSES, bound: Bound | None = None
    ) -> Outcome:
        """Improve the coefficients until they meet any bound, or their gradient is rounding.

        Rounding is relative to the loss. So where a run leaves little of that, another follows on
        the residual, and finds any direction that is too weak to show beside the whole target.
        """
        space = self.space
        share = PRECISION**2 * (space[GAIN] ** 2 * (self.squares + space[RIDGE])).sum()
        scale = whole = weighted_squares(target, self.data.weights)
        rest = self.residual(target) if space[BASE].any() else target
        if bound is not None:
            np.divide(bound.weights, space[GAIN] ** 2, out=space[BOUND], where=self.squares > 0)
        while True:
            # Without the second limit, zeros would pass for the coefficients of a vast penalty.
            ledger = self._run(rest, passes, share * scale, -(bound.tol**2) if bound else 0.0)
            space[BASE] += space[COEF]
            if ledger is None or ledger[IS_PROVEN]:
                return Outcome.UNSOLVED if ledger is None else Outcome.PROVEN
            rest = self.residual(target)
            loss = self.loss(rest)
            if not 1e4 * share * whole < loss < 1e-3 * scale:
                break
            scale = loss
        # Very weak directions turn even that gradient into errors, so try for two more digits.
        is_rough = ledger[REACH] ** 2 * share * scale > 1e-8 * loss > 1e-4 * share * whole
        if is_rough and self._run(rest, passes, 1e-4 * share * loss, 0.0) is not None:
            space[BASE] += space[COEF]
        return Outcome.AT_ROUNDING

    def _run(self, target: Array, passes: int, rounding: float, close: float) -> Array | None:
        """Find the change COEF. Return the ledger, or None if the passes run out."""
        self.space[COEF], ledger = 0.0, np.zeros(LEDGER_SIZE)
        ledger[ROUNDING], ledger[CLOSE] = rounding, close
        run, work = self._runner(target, ledger)
        is_solved = any(run(span.stop - span.start) for span in threads.spans(passes, work))
        return ledger if is_solved else None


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
    metric = np.ones(p) if objective.metric is None else objective.metric

    squares, tol = iteration.squares / metric**2, objective.tol
    least, bound = squares.min(where=live, initial=np.inf), None
    if tol > PRECISION and p <= n and alpha < _LEAST_TELLING_RIDGE * least:
        bound = iteration.bound_by_probe(tol, metric)
    is_firm = bound is not None or bool(alpha and (p <= n or alpha >= squares.mean()))
    bound = bound or iteration.bound_by_penalty(tol)

    # Equal norms converge fastest, but lead to the least norm only if the rows or the penalty leave
    # no choice. Otherwise an unscaled run goes first, and the scaled one finds what that missed.
    plain_gains = live / metric / (math.sqrt(squares.max()) or 1.0)
    is_even = squares.max() <= _WIDEST_SQUARES * least
    stays_least = runs_plain = bool(is_even) and not is_firm
    y_means, y = centre_targets(iteration.data, objective.centred)
    coefs, worst = np.zeros((y.shape[1], p)), Outcome.PROVEN
    for t, target in enumerate(y.T.copy()):
        space[BASE], outcome = 0.0 if start is None else start[t], Outcome.UNSOLVED
        if runs_plain:
            space[GAIN] = plain_gains
            stays_least &= bool(outcome := iteration.descend(target, passes, bound))
            if p > n and not stays_least and passes < MOST_PASSES:
                return Iterated(coefs, y_means, False, np.flatnonzero(live))
        if outcome is not Outcome.PROVEN:
            space[GAIN] = iteration.equal_gains()
            outcome = iteration.descend(target, passes, bound)
        coefs[t], worst = space[BASE], min(worst, outcome)
    if bound and len(bound.tied):
        coefs[:, bound.tied] -= coefs[:, bound.tied] @ bound.shares @ bound.null
    intercepts = y_means - np.einsum("tj,j", coefs, iteration.means)
    doubtful = (alpha < _LEAST_TELLING_RIDGE * squares) & (
        not stays_least and worst < Outcome.PROVEN
    )
    return Iterated(coefs, intercepts, bool(worst), np.flatnonzero(doubtful))
