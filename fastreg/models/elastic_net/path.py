"""The elastic net along a path of alphas: grow a working set, solve on it, and check all the rest.

Checking the other columns reads all of X, so several alphas are solved and then checked at once.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastreg.feedback import warn_unconverged
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.kernels import tables as t
from fastreg.models.elastic_net.kernels.coordinate_descent import duality_gap
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.solver import Solver
from fastreg.models.elastic_net.working_set import WorkingSet, grown

_BATCH = 8  # Alphas checked in one pass.
_LEAST_GROWTH = 96
_NEAR = 0.99  # Of its penalty, the pull at which a column is admitted along a path.


class Solved(NamedTuple):
    """One target's path. Coefficients are alphas × `columns`; the other columns' are zero."""

    columns: Array
    coefs: Array
    intercepts: Array
    gaps: Array
    sweeps: Array
    converged: Array

    def then(self, later: "Solved") -> "Solved":
        """This path, and after it one at smaller alphas."""
        columns = np.union1d(self.columns, later.columns)
        coefs, count = np.zeros((len(self.coefs) + len(later.coefs), len(columns))), len(self.coefs)
        coefs[:count, columns.searchsorted(self.columns)] = self.coefs
        coefs[count:, columns.searchsorted(later.columns)] = later.coefs
        rest = (np.append(*pair) for pair in zip(self[2:], later[2:], strict=True))
        return Solved(columns, coefs, *rest)

    def trimmed(self) -> "Solved":
        """Without the columns that are zero at every alpha."""
        used = self.coefs.any(axis=0)
        return self._replace(columns=self.columns[used], coefs=self.coefs.compress(used, 1))

    def dense(self, p: int) -> Array:
        coefs = np.zeros((len(self.coefs), p))
        coefs[:, self.columns] = self.coefs
        return coefs


def _column_table(working_set: WorkingSet, penalty: Penalty, start: Array | None) -> Array:
    """The first rows of a table, for every column of X."""
    table = np.zeros((t.PREVIOUS, len(working_set.squares)))
    table[t.CROSS], table[t.SQUARE] = working_set.cross, working_set.squares
    t.fill_plain_table(table, table.shape[1], penalty.l1_ratio > 0)
    if (means := working_set.held_means) is not None:
        table[t.MEAN] = means
        table[t.STORED_NORM] = np.sqrt(working_set.squares + working_set.weight * means**2)
    if penalty.factors is not None:
        table[[t.L1, t.L2]] *= penalty.factors
    if penalty.groups:
        table[t.L1] *= np.sqrt(penalty.groups.sizes)[penalty.groups.labels]
    if penalty.standardize:
        scale = working_set.scales() if penalty.scales is None else penalty.scales
        table[[t.L1, t.L2]] *= scale, scale**2
    if start is not None:
        table[t.COEF] = start * (working_set.squares > 0)
    if penalty.bounds:
        table[t.LOWER], table[t.UPPER] = penalty.bounds
        table[t.COEF] = table[t.COEF].clip(*penalty.bounds)
    return table


class Descent:
    """One target's descent, which carries over from each alpha to the next."""

    def __init__(
        self, working_set: WorkingSet, penalty: Penalty, start: Array | None = None
    ) -> None:
        self._set, self._penalty = working_set, penalty
        self._solver = Solver(working_set, penalty)
        table = self._table = _column_table(working_set, penalty, start)
        l1, first = table[t.L1], working_set.at_hand()
        self._gains = np.divide(table[t.SQUARE] > 0, l1, out=np.zeros(len(l1)), where=l1 > 0)
        if is_screened := len(first) < len(l1):
            # Screening only suits a column that is at zero and held there by its penalty.
            first = np.union1d(first, np.flatnonzero((table[t.COEF] != 0) | (l1 == 0)))
        if groups := penalty.groups:
            first = groups.columns(np.unique(groups.labels[first]))
        self._solver.admit(first, table.take(first, 1))
        is_moved = is_screened and table[t.COEF].any()
        self._gradient = self._latest_gradient() if is_moved else working_set.cross
        self._trend: tuple[float, Array] | None = None  # Its L1 strength, and its slope in that.

    def scales(self) -> Array:
        return self._set.scales()

    def retarget(self, cross: Array, y_square: float) -> None:
        """Go on from the latest coefficients with another target, given `GramRows` alone."""
        change = cross - self._set.cross
        self._table[t.CROSS], self._set.cross, self._set.y_square = cross, cross, y_square
        self._solver.add_to_cross(change[self._set.members])
        self._gradient = self._gradient + change

    def _latest_gradient(self) -> Array:
        return self._set.gradients(self._solver.coef[None])[0]

    def _scores(self, gradients: Array) -> Array:
        """For rows of gradients, the L1 strength at which each column or group leaves zero."""
        if self._penalty.bounds:
            is_free = np.where(gradients > 0, self._table[t.UPPER] > 0, self._table[t.LOWER] < 0)
            gradients = gradients * is_free
        scores = np.abs(gradients)
        scores *= self._gains
        return self._penalty.groups.norms(scores) if self._penalty.groups else scores

    def _outside_scores(self, gradients: Array) -> Array:
        scores, members, groups = self._scores(gradients), self._set.members, self._penalty.groups
        scores[..., groups.labels[members] if groups else members] = 0.0
        return scores

    def _expected_scores(self, l1: float) -> Array:
        """Of the columns outside, at a lower L1 strength.

        Groups' norms crowd just under the penalty and fall with it, so they follow their trend.
        """
        if self._trend is None:
            return self._outside_scores(self._gradient)
        last, slopes = self._trend
        return self._outside_scores(self._gradient + (l1 - last) * slopes) / _NEAR

    def _reach(self, entering: Array) -> Array:
        """The step, times its column's norm, for each unit by which a score passes the penalty."""
        table, groups = self._table, self._penalty.groups
        if not groups:
            return table[t.L1, entering] / np.sqrt(table[t.SQUARE, entering])
        norms = np.sqrt(np.where(table[t.SQUARE] > 0, table[t.SQUARE], np.inf))
        return groups.reduce(np.maximum, table[t.L1] / norms)[entering]

    def largest_alpha(self) -> float:
        """The least alpha at which the penalty holds every coefficient that it can at zero."""
        margin = 1.0
        if not self._table[t.L1].all() or self._table[t.COEF].any():
            self._solver.solve(np.array([1e100]), min(1.0, 1e-9 / max(self._penalty.tol, 1e-14)))
            self._gradient, margin = self._latest_gradient(), 1 + 1e-9  # For that fit's rounding.
        largest = margin * self._scores(self._gradient).max()
        return float(largest / (self._set.weight * self._penalty.l1_ratio))

    def headroom(self) -> tuple[float, float]:
        """How far the latest RSS would fall without the penalty: along one column, and along all.

        The second is zero where it is not known.
        """
        coef, live = np.zeros(len(self._gains)), self._set.squares > 0
        coef[self._set.members], gradient = self._solver.coef, self._latest_gradient()
        gradient *= live & (coef != np.where(gradient > 0, *self._table[[t.UPPER, t.LOWER]]))
        single = (gradient[live] ** 2 / self._set.squares[live]).max(initial=0.0)
        return single, 0.0 if self._penalty.bounds else self._set.joint_gain(gradient)

    def _grow(self, scores: Array, threshold: float, most: int) -> None:
        """Admit the columns of the highest scores above the threshold."""
        chosen, most = np.flatnonzero(scores > threshold), most * self._set.growth
        if groups := self._penalty.groups:
            most = 1 + most * len(groups.sizes) // len(groups.labels)
        if len(chosen) > most:
            chosen = np.sort(chosen[np.argpartition(-scores[chosen], most)[:most]])
        if len(chosen):
            chosen = groups.columns(chosen) if groups else chosen
            self._solver.admit(chosen, self._table.take(chosen, 1))

    def _check_outside(self, log: Array, l1: Array, allowed_gap: float, is_alone: bool) -> int:
        """Check a batch against the other columns. Return how many alphas pass, from the first.

        It lowers the log's dual scales to suit those columns. At a failure it grows the set, and
        goes back to that alpha's coefficients.
        """
        gradients = self._set.gradients(log[:, t.LOGGED :].copy())
        self._gradient, l1 = gradients[-1].copy(), np.maximum(l1, 1e-150)
        if self._penalty.groups and len(l1) > 1 and l1[-2] > l1[-1]:
            self._trend = l1.item(-1), (gradients[-1] - gradients[-2]) / (l1[-1] - l1[-2])
        scores = self._outside_scores(gradients)
        scores /= l1[:, None]
        if not len(entering := np.flatnonzero(scores.max(axis=0) > 1)):
            return len(log)
        worst = scores[:, entering].max(axis=1)
        log[:, t.SCALE] = np.minimum(log[:, t.SCALE], 1 / np.maximum(worst, 1.0))
        reach = self._reach(entering)
        failed = ((scores[:, entering] - 1) * reach).max(axis=1) * l1 > log[:, t.ALLOWED_STEP]
        failed |= (worst > 1) & (duality_gap(*log[:, t.SCALE : t.LOGGED].T) > allowed_gap)
        if not failed.any():
            return len(log)
        passed, size = int(failed.argmax()), len(self._set.members)
        self._solver.move_to(log[passed, t.LOGGED :])
        # The more of the set that has proved useful, the safer it is to grow fast.
        support = int(np.count_nonzero(log[passed, t.LOGGED :]))
        most = max(_LEAST_GROWTH, size // 4, support * 2 // 3)
        if is_alone and self._set.growth == 1:
            most = max(64, 6 * support**3 // max(size, 1) ** 2)
        self._grow(scores[passed:].max(axis=0), 0.95 if is_alone else _NEAR, most)
        return passed

    def _follow(self, alphas: Array) -> Solved:
        working_set, count, p = self._set, len(alphas), len(self._gains)
        allowed_gap = self._penalty.rules(1.0).allowed_gap * working_set.y_square
        l1 = alphas * (working_set.weight * self._penalty.l1_ratio)
        logs, sweeps, done = np.zeros((count, t.LOGGED)), np.zeros(count, np.int64), 0
        # A set that was chosen for this alpha gets its chance before it grows.
        is_ready = count == 1 and len(working_set.at_hand()) > 0
        while done < count:
            stop = min(done + _BATCH, count) if len(working_set.members) < p else count
            if len(working_set.members) < p and not is_ready:
                support = int(np.count_nonzero(self._solver.coef))
                most = max(_LEAST_GROWTH // (stop - done), 32, support // 2)
                self._grow(self._expected_scores(l1[stop - 1]), l1[stop - 1], most)
            has_outside, passed = len(working_set.members) < p, stop - done
            # Some of the gap is left for the columns outside.
            log = self._solver.solve(alphas[done:stop], 0.9 if has_outside else 1.0)
            if has_outside:
                passed = self._check_outside(log, l1[done:stop], allowed_gap, count == 1)
            logs = grown(logs, (count, log.shape[1]))
            logs[done:stop, : log.shape[1]] = log
            sweeps[done:stop] += log[:, t.SWEEPS].astype(np.int64)
            done, is_ready = done + passed, done + passed < stop and not self._trend
        members, gaps = working_set.members, duality_gap(*logs[:, t.SCALE : t.LOGGED].T)
        coefs = logs[:, t.LOGGED : t.LOGGED + len(members)]
        means = (working_set.means + working_set.shifts)[members]
        return Solved(
            members,
            coefs,
            working_set.y_mean - (coefs * means).sum(axis=1),
            gaps.clip(0.0) / working_set.weight,
            sweeps,
            (logs[:, t.EXCESS] <= 1) & (gaps <= allowed_gap),
        )

    def path(self, alphas: Array) -> Solved:
        """Solve at each alpha in turn, which is fastest from the largest down."""
        solved = self._follow(alphas)
        # The error between two near copies can hide under steps too short to notice.
        if self._solver.trusted_sweeps and (distance := self._set.closest_pair()) < np.inf:
            self._solver.least_amplification = 2 / distance**2
            self._solver.move_to(solved.coefs[0])
            again = self._follow(alphas)
            return again._replace(sweeps=solved.sweeps + again.sweeps)
        return solved


def scale_grid(grid: Array, descents: Iterable[Descent], penalty: Penalty) -> Array:
    """Start a relative grid at the least alpha that keeps every penalised coefficient at zero."""
    if not penalty.l1_ratio:
        raise ValueError("with l1_ratio=0 no alpha zeroes the coefficients: give a list of alphas")
    if largest := max(descent.largest_alpha() for descent in descents):
        return grid * (largest * (1 + 1e-14))
    return np.full(len(grid), np.finfo(float).resolution)


def report_shortfall(paths: list[Solved]) -> None:
    """Warn once if any fit stopped above its tolerance."""
    if short := [gap for path in paths for gap in path.gaps[~path.converged].tolist()]:
        warn_unconverged(
            f"coordinate descent did not converge in {len(short)} of "
            f"{sum(len(path.gaps) for path in paths)} fits: the duality gap reached "
            f"{max(short):.3g}. Raise max_iter or tol"
        )
