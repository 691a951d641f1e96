"""The elastic net on the working set alone, over its columns or its Gram matrix."""

import math

import numpy as np

from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.blocks import Blocks
from fastreg.models.elastic_net.kernels import tables as t
from fastreg.models.elastic_net.kernels.coordinate_descent import (
    Leg,
    descend,
    duality_gap,
    momentum_at,
)
from fastreg.models.elastic_net.kernels.newton import CREDIT
from fastreg.models.elastic_net.kernels.storage import Held, LevelSet, Storage
from fastreg.models.elastic_net.kernels.tables import GramSet
from fastreg.models.elastic_net.levels import LevelProducts
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.working_set import WorkingSet, grown

# The least amplification to assume over columns: where digits are dear, and where sweeps are short.
_COLUMN_AMPLIFICATION, _CHEAP_AMPLIFICATION = 20.0, 1e4
_GROUP_AMPLIFICATION = 50.0  # More columns are in use than there are rows.
_MOST_CHEAP_ENTRIES = 2e4
_MOST_REFINEMENTS = 8


class Solver:
    """The working columns' table, and what carries over from each alpha to the next."""

    def __init__(self, working_set: WorkingSet, penalty: Penalty) -> None:
        self._set, self._rules = working_set, penalty.rules(1.0)
        self._table = np.zeros((t.TABLE_ROWS, 0))
        self._storage: Held | None = None  # None until it has taken in the coefficients.
        self._factor, self._factor_members = np.empty((0, 0)), np.zeros((2, 0), np.int64)
        self._ledger = np.zeros(3)
        self._column_work, self._last_sweeps, self._last_alphas = 0.0, 0.0, (math.nan, math.nan)
        self._seen_amplification = self.least_amplification = 0.0
        self.trusted_sweeps = False  # Whether any answer rests on few digits from plain sweeps.
        self._blocks = None
        if penalty.groups:
            self._blocks = Blocks(working_set, penalty.groups.labels)
        elif isinstance(working_set, LevelProducts):  # Its Newton steps are those of groups.
            self._blocks = Blocks(working_set, np.arange(len(working_set.means)))

    @property
    def coef(self) -> Array:
        """A copy of the working columns' coefficients."""
        return self._table[t.COEF, : len(self._set.members)].copy()

    def move_to(self, coef: Array) -> None:
        self._table[t.COEF, : len(coef)], self._storage = coef, None

    def add_to_cross(self, change: Array) -> None:
        """Follow a change of target. A Gram matrix keeps its factor."""
        self._table[t.CROSS, : len(change)] += change
        if type(self._storage) is GramSet:
            self._storage.gradient[: len(change)] += change

    def admit(self, columns: Array, entries: Array) -> None:
        """Add columns to the working set, with the first rows of the table for each."""
        first = len(self._set.members)
        self._set.admit(columns)
        self._table = grown(self._table, (t.TABLE_ROWS, first + len(columns)))
        self._table[: len(entries), first : first + len(columns)] = entries
        self._storage = None

    def _choose_storage(self) -> Held:
        """The columns, until sweeping them has cost as much as their Gram matrix would."""
        size, p = len(self._set.members), len(self._set.means)
        if self._storage is None:
            self._gram_cost = self._set.gram_cost()
            self._is_cheap = size <= p / 20 or self._set.working_entries() <= _MOST_CHEAP_ENTRIES
        if self._gram_cost > self._column_work:
            self._storage = self._storage or self._set.columns()
        elif type(self._storage) is not GramSet:
            self._factor_members = grown(self._factor_members, (2, size))
            self._factor = grown(self._factor, (size, size), p, np.empty)
            newton = self._factor, self._factor_members, self._ledger
            self._storage = GramSet(self._set.gram(), self._table[t.CROSS].copy(), *newton)
        return self._storage

    def _with_groups(self, held: Held) -> Storage:
        return self._blocks.around(held, self._table) if self._blocks else held

    def _problem(self, alpha: float, gap_share: float, on_gram: bool) -> t.Problem:
        """For an alpha of 1, which the kernel scales. `alpha` sets only the momentum."""
        rules = self._rules._replace(allowed_gap=gap_share * self._rules.allowed_gap)
        problem = t.gram_problem(
            rules, len(self._set.members), self._set.weight, self._set.y_square
        )
        momentum = momentum_at(*self._last_alphas, alpha)
        if on_gram:
            # With groups, an answer may come from sweeps alone.
            floor = _CHEAP_AMPLIFICATION if self._blocks else problem.amplification
            floor = max(floor, self.least_amplification)
            return problem._replace(amplification=floor, momentum=momentum)
        self.trusted_sweeps |= not self._is_cheap
        floor = _CHEAP_AMPLIFICATION if self._is_cheap else _COLUMN_AMPLIFICATION
        if self._blocks:
            floor = max(floor, _GROUP_AMPLIFICATION)
        before_gram = max(1, min(500 if self._blocks else 200, rules.max_sweeps // 2))
        return problem._replace(
            amplification=max(floor, self._seen_amplification, self.least_amplification),
            momentum=momentum,
            max_sweeps=before_gram if self._gram_cost < np.inf else rules.max_sweeps,
            check_every=2
            if self._last_sweeps < 2 * t.MEMORY
            else t.MEMORY,  # It costs half a sweep.
        )

    def solve(self, alphas: Array, gap_share: float) -> Array:
        """Solve at each alpha in turn, to this share of the allowed gap. Return their log."""
        log, done = np.zeros((len(alphas), t.LOGGED + len(self._set.members))), 0
        while done < len(alphas):
            threads.stop_if_cancelled()
            before, storage = self._storage, self._choose_storage()
            on_gram, budget = type(storage) in (GramSet, LevelSet), threads.CALL_WORK / 4
            problem = self._problem(alphas.item(done), gap_share, on_gram)
            if not on_gram:
                budget = min(budget, self._gram_cost - self._column_work)
            # Over columns, each alpha has its own momentum, and may tip the choice of storage.
            leg = Leg(alphas[done : None if on_gram else done + 1], budget, storage is not before)
            begun, spent = descend(
                self._with_groups(storage), self._table, problem, leg, log[done:]
            )
            done, self._column_work = done + begun - 1, self._column_work + spent * (not on_gram)
            row = log[done, : t.LOGGED].tolist()
            is_solved = row[t.EXCESS] <= 1 and duality_gap(*row[t.SCALE :]) <= problem.allowed_gap
            if is_solved or row[t.SWEEPS] >= self._rules.max_sweeps:
                # The support changes little from one alpha to the next, and nor does this.
                self._seen_amplification = max(row[t.AMPLIFICATION], self._seen_amplification / 2)
                self._last_alphas = self._last_alphas[1], alphas.item(done)
                self._last_sweeps, done = row[t.SWEEPS], done + 1
            elif not on_gram and row[t.SWEEPS] >= problem.max_sweeps:
                self._column_work = 1e300  # Sweeps are not getting there, so Newton steps must.
        for blurred in np.flatnonzero(log[:, t.BLUR] > 1).tolist():
            self._refine(alphas.item(blurred), gap_share, log[blurred])
            self.move_to(log[-1, t.LOGGED :])
        return log

    def _refine(self, alpha: float, gap_share: float, row: Array) -> None:
        """Win back the digits that the Gram matrix lost from a row of the log, if X is at hand."""
        coef = row[t.LOGGED :]
        self.move_to(coef)
        storage = self._choose_storage()
        problem = self._problem(alpha, gap_share, True)._replace(momentum=0.0)
        if isinstance(storage, LevelSet):
            storage.shift[0] = np.einsum("j,j", coef, self._table[t.MEAN, : len(coef)])
        for _ in range(_MOST_REFINEMENTS):
            gradient, before = self._set.gradient_from_rows(coef), coef.copy()
            if gradient is None or not isinstance(storage, GramSet | LevelSet):
                return
            storage.gradient[: len(coef)], storage.ledger[CREDIT] = gradient, 1e30
            if isinstance(storage, LevelSet):
                storage.gradient[:] -= (
                    storage.shift * storage.weight * self._table[t.MEAN, : len(coef)]
                )
            descend(
                self._with_groups(storage),
                self._table,
                problem,
                Leg(np.array([alpha]), np.inf, False),
                row[None],
            )
            change = np.square(coef - before) * self._table[t.SQUARE, : len(coef)]
            if change.max() <= (problem.allowed_error / 10) ** 2 * row[t.LOSS]:
                return
