"""A rolling fit's own copy of its rows, in order of group, from which statistics come later."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.core.columns import READ
from fastreg.core.many import refuse_infinity
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.rolling.clock import as_limit, ticks
from fastreg.models.rolling.kernels import chunks
from fastreg.models.rolling.kernels.chunks import Series

HORIZON = 500
"""The half-lives after which a row leaves its window. A little later, squares would underflow."""
_EMPTY, _NO_ROWS = np.empty(0), np.empty(0, np.int64)


def in_order(values: Array, rows: Array) -> Array:
    return values.take(rows) if len(rows) else values.copy()


def copy_columns(data: Data, rows: Array, drops: bool) -> Array:
    """The columns of X and then of y, each as a row. Values that are not finite are refused."""
    n, p = len(rows) or len(data.y), data.shape[1]
    columns = np.empty((p + data.y.shape[1], n))
    for values, part in (data.X, columns[:p]), (data.y, columns[p:]):
        work = 4 * READ * part.size
        if chunks.copy_columns.sized(work)(values, rows, drops, part, threads.task_count(work, 8)):
            refuse_infinity(data) if drops else data.require_finite()
    return columns


class Problem(NamedTuple):
    """A record stores this as a dict."""

    p: int
    columns: Array  # As in `Series`.
    weights: Array
    times: Array  # Empty for windows by rows.
    rows: Array  # Where the user has each row, or EVERY.
    n_given: int  # The user's rows, with any that have no key or no time.
    bounds: Array  # Of the groups.
    window: int | float | None  # In rows, or in the times' ticks.
    half_life: float | None
    alpha: float
    centred: bool
    least: int  # As in `Windows`.
    filled: int

    @classmethod
    def stored(cls, fields: dict[str, Any]) -> Self:
        """From a record, which may have been changed by hand. Kernels check no index."""
        problem = cls(**fields)
        columns = np.array(problem.columns, np.float64, copy=None, order="C", ndmin=2)
        weights, times = np.array(problem.weights, np.float64), np.array(problem.times)
        rows, bounds = np.array(problem.rows, np.int64), np.array(problem.bounds, np.int64)
        n, n_given = columns.shape[-1], options.integer("n_given", problem.n_given)
        is_consistent = (
            columns.ndim == 2
            and 0 < options.integer("p", problem.p) < len(columns)
            and {weights.shape, times.shape, rows.shape} <= {(0,), (n,)}
            and ticks(times).dtype in (np.int64, np.float64)
            and (0 <= rows.min() <= rows.max() < n_given if len(rows) else n == n_given)
            and np.bincount(rows).max(initial=0) <= 1
            and bounds.ndim == 1
            and (bounds[0], bounds[-1]) == (0, n)
            and (bounds[1:] >= bounds[:-1]).all()
            and all(span is None or span > 0 for span in (problem.window, problem.half_life))
        )
        if not is_consistent:
            raise ValueError("the inputs of this RollingFits do not agree with each other")
        columns = np.require(columns, requirements="W")
        return problem._replace(
            alpha=options.number("alpha", problem.alpha),
            columns=columns,
            weights=weights,
            times=times,
            rows=rows,
            bounds=bounds,
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The windows and the targets."""
        return self.columns.shape[1], len(self.columns) - self.p

    @property
    def given(self) -> Any:
        """An index into the user's rows, in this order."""
        return self.rows if len(self.rows) else slice(None)

    def given_row(self, position: Any) -> Any:
        return self.rows[position] if len(self.rows) else position

    def origins(self) -> Array:
        """The first row of each row's group."""
        return self.bounds[:-1].repeat(np.diff(self.bounds))

    def ties(self) -> Array:
        """The rows whose time is that of the next in their group. Times that fall are refused."""
        times = ticks(self.times)
        rows = np.flatnonzero(times[1:] <= times[:-1])
        rows = rows[self.bounds[self.bounds.searchsorted(rows + 1)] != rows + 1]
        if len(falling := rows[times[rows + 1] < times[rows]]):
            earlier, later = self.given_row(falling[0]), self.given_row(falling[0] + 1)
            within = " within each group" if len(self.bounds) > 2 else ""
            raise ValueError(
                f"times must be sorted{within}, but row {later} is earlier than row {earlier}: "
                "sort the rows by time first"
            )
        return rows

    def _even_step(self) -> int | None:
        """The time from each row to the next in its group, if that is one whole number."""
        times = ticks(self.times)
        if times.dtype.kind != "i" or len(times) < 2:
            return None
        step = times.item(1) - times.item(0)
        for some in times[:64], times:  # Uneven times mostly show at once.
            others = np.flatnonzero(np.diff(some) != step) + 1
            if (self.bounds[self.bounds.searchsorted(others)] != others).any():
                return None
        return step if step > 0 else None

    def _fades(self, half_life: float) -> Array:
        times, steps = ticks(self.times), np.zeros(len(self.times))
        # As unsigned, a difference cannot overflow.
        times = times.view(np.uint64) if times.dtype.kind == "i" else times
        np.subtract(times[1:], times[:-1], out=steps[1:], dtype=times.dtype)
        steps[self.bounds[self.bounds < len(times)]] = 0.0
        with np.errstate(over="ignore", under="ignore"):
            return np.exp2(np.divide(steps, -half_life, out=steps), out=steps)

    def _starts(self, span: float) -> Array:
        """Empty if no row ever leaves."""
        times, ends = ticks(self.times), self.bounds[1:][self.bounds[1:] > self.bounds[:-1]]
        if span > times[ends - 1].max().item() - times[np.append(0, ends[:-1])].min().item():
            return _NO_ROWS
        starts, work = np.empty(len(times), np.int64), 50 * len(times)
        limit, tasks = as_limit(span, times.dtype.kind == "i"), threads.task_count(work, 8)
        chunks.find_starts.sized(work)(times, self.bounds, limit, starts, tasks)
        return starts

    def series(self) -> Series:
        """Evenly spaced times are read as rows, which is quicker."""
        half_life, step = self.half_life, self._even_step() if len(self.times) else 1
        span = min(self.window or np.inf, HORIZON * (half_life or np.inf))
        if step is None:
            starts, length = self._starts(span), 0
            fades = self._fades(half_life) if half_life else _EMPTY
        else:
            slides = span < step * int((self.bounds[1:] - self.bounds[:-1]).max())
            starts, length = _NO_ROWS, int(-(-span // step)) if slides else 0
            fades = np.array([0.5 ** (step / half_life)]) if half_life else _EMPTY
        return Series(int(self.p), self.columns, self.weights, fades, starts, length)
