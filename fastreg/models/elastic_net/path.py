"""The elastic net along a path of alphas: grow a working set, descend on it, certify on all.

Checking every column costs a pass over X, so several alphas are solved and then checked at once.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.columns import scales
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.kernels.coordinate_descent import GramSet, Leg, descend, duality_gap
from fastreg.models.elastic_net.kernels.newton import CREDIT
from fastreg.models.elastic_net.kernels.small import GRAM_AMPLIFICATION
from fastreg.models.elastic_net.kernels.tables import (
    ALLOWED_STEP,
    AMPLIFICATION,
    BLUR,
    COEF,
    CROSS,
    EXCESS,
    L1,
    L2,
    LOGGED,
    LOSS,
    LOWER,
    MEAN,
    MEMORY,
    SCALE,
    SQUARE,
    STORED_NORM,
    SWEEPS,
    TABLE_ROWS,
    UPPER,
    Problem,
)
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.working_set import WorkingSet, grown

_BATCH = 8  # Alphas certified in one pass.
# The least amplification to assume over columns: where digits are dear, and where sweeps are short.
_COLUMN_AMPLIFICATION, _CHEAP_AMPLIFICATION, _MOST_CHEAP_ENTRIES = 20.0, 1e4, 2e4
_MOST_REFINEMENTS = 8
_LEAST_GROWTH = 96


class Solved(NamedTuple):
    """One target's path. Coefficients are alphas × `columns`; the other columns' are zero."""

    columns: Array
    coefs: Array
    intercepts: Array
    gaps: Array
    sweeps: Array
    converged: Array

    def dense(self, p: int) -> Array:
        coefs = np.zeros((len(self.coefs), p))
        coefs[:, self.columns] = self.coefs
        return coefs


class Headroom(NamedTuple):
    """How far a fit's RSS would fall without the penalty: along one column, and along all."""

    single: float
    joint: float  # Zero if it is not known.
    n_columns: int
    n_rows: int
    weight: float
    y_square: float

    def is_noticeable(self, mean_square: float) -> bool:
        """Whether the penalty moves the fit by over 1e-4 of an error of this mean square."""
        return (
            max(self.single, self.joint) > 1e-8 * mean_square * self.weight + 1e-18 * self.y_square
        )

    def is_significant(self, mean_square: float) -> bool:
        """Whether the fall is far more than noise of this mean square would give."""
        noise, p = mean_square * self.weight / self.n_rows + 1e-16 * self.y_square, self.n_columns
        single, joint = 2 * math.log(p) + 16, p + 5 * math.sqrt(p) + 16  # Far in a χ²'s tail.
        return self.single > single * noise or self.joint > joint * noise


class Descent:
    """The state of one target's descent, which carries over from each alpha to the next."""

    def __init__(
        self, working_set: WorkingSet, penalty: Penalty, start: Array | None = None
    ) -> None:
        self._working_set, self._penalty = working_set, penalty
        p = len(working_set.squares)
        rules = self._rules = np.zeros((UPPER + 1, p))
        rules[CROSS], rules[SQUARE], rules[MEAN] = (
            working_set.cross,
            working_set.squares,
            working_set.means,
        )
        rules[STORED_NORM] = working_set.stored_norms()
        rules[L1 : L2 + 1] = 1.0 if penalty.factors is None else penalty.factors
        if penalty.standardize:
            scale = scales(working_set.squares, working_set.weight)
            rules[L1] *= scale
            rules[L2] *= scale**2
        if not penalty.l1_ratio:
            rules[L1] = 0.0
        rules[LOWER], rules[UPPER] = penalty.bounds or (-np.inf, np.inf)
        if start is not None:
            rules[COEF] = start * (working_set.squares > 0)
        self._table = np.zeros((TABLE_ROWS, 0))
        self._members, self._ledger = np.zeros((2, 0), np.int64), np.zeros(3)
        self._factor = np.empty((0, 0))
        self._swept: Any = None
        self._column_work, self._last_sweeps, self._amplification = 0.0, 0, 0.0
        self._is_unproven, self._pair_amplification = False, 0.0
        self._last_alphas = math.nan, math.nan
        self._gradient = working_set.cross

        first = working_set.at_hand()
        if len(first) < p:
            # Screening only suits a column that is at zero and held there by its penalty.
            excluded = (rules[LOWER] > 0) | (rules[UPPER] < 0) | (rules[COEF] != 0)
            first = np.union1d(first, np.flatnonzero(excluded | (rules[L1] == 0)))
        if penalty.bounds:
            rules[COEF] = rules[COEF].clip(rules[LOWER], rules[UPPER])
        self._admit(first)
        if len(first) < p and self._table[COEF].any():
            self._gradient = working_set.gradients(self._table[COEF:CROSS, : len(first)].copy())[0]

    def _admit(self, columns: Array) -> None:
        first = len(self._working_set.members)
        self._working_set.admit(columns)
        size = first + len(columns)
        self._table = grown(self._table, (TABLE_ROWS, size))
        self._table[: UPPER + 1, first:size] = self._rules.take(columns, 1)
        self._swept = None

    def _storage(self) -> Any:
        """The storage to sweep: the columns, until they have cost as much as their Gram matrix."""
        working_set, size, p = (
            self._working_set,
            len(self._working_set.members),
            len(self._working_set.means),
        )
        if self._swept is None:
            self._gram_cost = working_set.gram_cost()
            self._is_cheap = working_set.working_entries() <= _MOST_CHEAP_ENTRIES or size <= p / 20
        use_gram = self._gram_cost <= self._column_work
        if self._swept is None or use_gram != (type(self._swept) is GramSet):
            if use_gram:
                self._members = grown(self._members, (2, size))
                self._factor = grown(self._factor, (size, size), p, np.empty)
                gradient = self._table[CROSS].copy()
                self._swept = GramSet(
                    working_set.gram(), gradient, self._factor, self._members, self._ledger
                )
            else:
                self._swept = working_set.columns()
        return self._swept

    def _problem(self, alpha: float, tolerance: float, on_gram: bool) -> Problem:
        working_set, penalty, (older, last) = self._working_set, self._penalty, self._last_alphas
        momentum = (alpha - last) / (last - older) if older > last > alpha else 0.0
        most_sweeps, amplification = penalty.max_iter, GRAM_AMPLIFICATION
        if not on_gram and self._is_cheap:
            amplification = _CHEAP_AMPLIFICATION
        elif not on_gram:
            amplification, self._is_unproven = max(_COLUMN_AMPLIFICATION, self._amplification), True
        if not on_gram and self._gram_cost < np.inf:
            most_sweeps = max(1, min(200, most_sweeps // 2))
        return Problem(
            len(working_set.members),
            working_set.weight * penalty.l1_ratio,
            working_set.weight * (1 - penalty.l1_ratio),
            working_set.y_square,
            tolerance,
            penalty.rules(alpha).allowed_error,
            max(amplification, self._pair_amplification),
            momentum if momentum < 2 else 0.0,
            most_sweeps,
            # Over columns, a check costs half a sweep.
            1 if on_gram else 2 if self._last_sweeps < 2 * MEMORY else MEMORY,
        )

    def _descend(self, alphas: Array, tolerance: float) -> Array:
        """Solve on the working set at each alpha in turn, and return the log of `descend`."""
        log, done = np.zeros((len(alphas), LOGGED + len(self._working_set.members))), 0
        while done < len(alphas):
            threads.stop_if_cancelled()
            before, storage = self._swept, self._storage()
            on_gram, budget = type(storage) is GramSet, threads.CALL_WORK / 4
            problem = self._problem(alphas.item(done), tolerance, on_gram)
            if not on_gram:
                budget = min(budget, self._gram_cost - self._column_work)
            # Over columns, each alpha has its own momentum, and may tip the choice of storage.
            leg = Leg(alphas[done : None if on_gram else done + 1], budget, storage is not before)
            begun, spent = descend(storage, self._table, problem, leg, log[done:])
            done, self._column_work = done + begun - 1, self._column_work + spent * (not on_gram)
            row = log[done, :LOGGED].tolist()
            sweeps = row[SWEEPS]
            is_solved = row[EXCESS] <= 1 and duality_gap(*row[SCALE:]) <= tolerance
            if is_solved or sweeps >= self._penalty.max_iter:
                # The support changes little from one alpha to the next, and nor does this.
                self._amplification = max(row[AMPLIFICATION], self._amplification / 2)
                self._last_alphas = self._last_alphas[1], alphas.item(done)
                self._last_sweeps, done = sweeps, done + 1
            elif not on_gram and sweeps >= problem.max_sweeps:
                self._column_work = 1e300  # Sweeps are not getting there, so Newton steps must.
        return log

    def _refine(self, alpha: float, tolerance: float, row: Array) -> None:
        """Win back the digits that the Gram matrix lost from a row of the log, if X is at hand."""
        size = len(self._working_set.members)
        self._table[COEF, :size], storage = row[LOGGED:], self._storage()
        problem, leg = self._problem(alpha, tolerance, True), Leg(np.array([alpha]), np.inf, False)
        for _ in range(_MOST_REFINEMENTS):
            if (gradient := self._working_set.gradient_from_rows(row[LOGGED:])) is None:
                return
            storage.gradient[:size], storage.ledger[CREDIT] = gradient, 1e30
            before = row[LOGGED:].copy()
            descend(storage, self._table, problem, leg, row[None])
            change = np.square(row[LOGGED:] - before) * self._table[SQUARE, :size]
            if change.max() <= (problem.allowed_error / 10) ** 2 * row[LOSS]:
                return

    def _scores(self, gradients: Array, outside: bool = True) -> Array:
        """The l1 strength at which each column would enter, overwriting rows of gradients."""
        rules, working = self._rules, self._working_set.members
        if self._penalty.bounds:
            gradients *= np.where(gradients > 0, rules[UPPER] > 0, rules[LOWER] < 0)
        np.abs(gradients, out=gradients)
        gradients *= self._gains
        if outside:
            gradients[:, working] = 0.0
        return gradients

    @functools.cached_property
    def _gains(self) -> Array:
        l1 = self._rules[L1]
        return np.divide(self._rules[SQUARE] > 0, l1, out=np.zeros(len(l1)), where=l1 > 0)

    def largest_alpha(self) -> float:
        """The least alpha at which the penalty holds every coefficient that it can at zero."""
        working_set, size = self._working_set, len(self._working_set.members)
        gradient = working_set.cross[None].copy()
        if (self._table[L1, :size] == 0).any() or self._table[COEF].any():
            self._descend(np.array([1e100]), 1e-9 * working_set.y_square)
            gradient = working_set.gradients(self._table[COEF:CROSS, :size].copy())
            self._gradient = gradient[0].copy()
        largest = self._scores(gradient, outside=False).max() / working_set.weight
        return float(largest / self._penalty.l1_ratio)

    def headroom(self) -> Headroom:
        """Of the latest fit."""
        working_set, rules, size = self._working_set, self._rules, len(self._working_set.members)
        coef, live = np.zeros(len(working_set.squares)), working_set.squares > 0
        coef[working_set.members] = self._table[COEF, :size]
        gradient = working_set.gradients(self._table[COEF:CROSS, :size].copy())[0]
        gradient *= live & (coef != np.where(gradient > 0, rules[UPPER], rules[LOWER]))
        single = (gradient[live] ** 2 / working_set.squares[live]).max(initial=0.0)
        joint = 0.0 if self._penalty.bounds else working_set.joint_gain(gradient)
        return Headroom(
            single, joint, len(coef), working_set.count, working_set.weight, working_set.y_square
        )

    def _entering_steps(self, scores: Array, l1: Array) -> Array:
        """For each alpha, the longest step that a column outside the working set would take.

        The scores are relative to each alpha's `l1`.
        """
        outside = np.flatnonzero(scores.max(axis=0) > 1)
        reach = self._rules[L1, outside] / np.sqrt(self._rules[SQUARE, outside])
        return ((scores[:, outside] - 1) * reach).max(axis=1) * np.maximum(l1, 1e-150)

    def _grow(self, scores: Array, threshold: float, most: int) -> None:
        chosen, most = np.flatnonzero(scores > threshold), most * self._working_set.growth
        if len(chosen) > most:
            chosen = np.sort(chosen[np.argpartition(-scores[chosen], most)[:most]])
        if len(chosen):
            self._admit(chosen)

    def path(self, alphas: Array) -> Solved:
        """Solve at each alpha in turn, which is fastest from the largest down."""
        solved = self._follow(alphas)
        # The error between two near copies can hide under steps too short to notice.
        if self._is_unproven and (distance := self._working_set.closest_pair()) < np.inf:
            self._pair_amplification, self._swept = 2 / distance**2, None
            self._table[COEF, : len(solved.columns)] = solved.coefs[0]
            again = self._follow(alphas)
            return again._replace(sweeps=solved.sweeps + again.sweeps)
        return solved

    def _follow(self, alphas: Array) -> Solved:
        working_set, penalty = self._working_set, self._penalty
        p, count = len(working_set.squares), len(alphas)
        allowed = penalty.rules(1.0).allowed_gap * working_set.y_square
        l1 = alphas * (working_set.weight * penalty.l1_ratio)
        coefs = np.zeros((count, self._table.shape[1]))
        gaps, sweeps, is_exact = np.empty(count), np.zeros(count, np.int64), np.empty(count, bool)
        # A set that was chosen for this alpha gets its chance before it grows.
        done, retrying = 0, count == 1 and len(working_set.at_hand()) > 0
        while done < count:
            screening = len(working_set.members) < p
            batch = range(done, min(done + _BATCH, count) if screening else count)
            if screening and not retrying:
                support = int(np.count_nonzero(self._table[COEF]))
                scores = self._scores(self._gradient[None].copy())[0]
                self._grow(
                    scores, l1[batch[-1]], max(_LEAST_GROWTH // len(batch), 32, support // 2)
                )
            size = len(working_set.members)
            coefs = grown(coefs, (count, size))
            # Some of the tolerance is left for the columns outside.
            log = self._descend(alphas[done : batch.stop], 0.9 * allowed if size < p else allowed)
            for i in np.flatnonzero(log[:, BLUR] > 1).tolist():
                self._refine(alphas.item(done + i), allowed, log[i])
                self._table[COEF, :size], self._swept = log[-1, LOGGED:], None
            coefs[done : batch.stop, :size] = log[:, LOGGED:]
            scale, *terms = log[:, SCALE:LOGGED].T
            sweeps[done : batch.stop] += log[:, SWEEPS].astype(np.int64)
            is_exact[done : batch.stop] = log[:, EXCESS] <= 1
            settled = len(batch)
            if size < p:
                gradients = working_set.gradients(coefs[done : batch.stop, :size].copy())
                self._gradient = gradients[-1].copy()
                scores = self._scores(gradients) / np.maximum(l1[done : batch.stop, None], 1e-150)
                worst = scores.max(axis=1)
                scale = np.minimum(scale, 1 / np.maximum(worst, 1.0))
            gaps[done : batch.stop] = duality_gap(scale, *terms)
            retrying = False
            if size < p and (worst > 1).any():
                steps = self._entering_steps(scores, l1[done : batch.stop])
                failed = (gaps[done : batch.stop] > allowed) & (worst > 1)
                failed |= steps > log[:, ALLOWED_STEP]
                retrying = failed.any()
            if retrying:
                settled = int(failed.argmax())
                self._table[COEF, :size], self._swept = coefs[done + settled, :size], None
                support = int(np.count_nonzero(self._table[COEF]))
                # The more of the set that has proved useful, the safer it is to grow fast.
                most = max(_LEAST_GROWTH, size // 4, support * 2 // 3)
                if count == 1 and working_set.growth == 1:
                    most = max(64, 6 * support**3 // size**2)
                self._grow(scores[settled:].max(axis=0), 0.99 if count > 1 else 0.95, most)
            done += settled
        working = working_set.members
        coefs = coefs[:, : len(working)]
        means = (working_set.means + working_set.shifts)[working]
        intercepts = working_set.y_mean - (coefs * means).sum(axis=1)
        converged = is_exact & (gaps <= allowed)
        return Solved(
            working, coefs, intercepts, gaps.clip(0.0) / working_set.weight, sweeps, converged
        )
