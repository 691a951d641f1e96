"""How windows are cut into chunks, so that nothing is ever subtracted.

A chunk is a run of consecutive windows that all reach back to its first row. Each is the sum of a
*core* of whole earlier chunks, a *suffix* of the rows before the core, and a *prefix* of the chunk.
So a row outside a window never touches its sums, and nothing drifts (the idea of van Herk's running
maximum, 1992). An *item* is one chunk for one target: chunk × targets + target.

Rows here are in order of group. With forgetting, a core and a suffix are weighted as they would be
at the row before the chunk.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.storage import BLOCK, fill_dense, share
from fastreg.jit.decorators import Array, Borrowed, helper, inline, kernel, prange, serial, signed

FIRST, STOP, ORIGIN_ROW, CORE = range(4)
"""A chunk's rows, the first row of its group, and the first chunk of its core."""
FADE = 2  # In the TOTALS row of a core: how far a weight fades from before it to its end.
_AHEAD = 6  # Rows that are tested at once for having left a window.


class Series(NamedTuple):
    p: int
    columns: Array  # (Columns of X, then targets) × rows, with NaN for a gap.
    weights: Array
    fades: Array  # How weights shrink on reaching each row. One entry serves all; none, no fading.
    starts: Array  # The first row of each window. If it is empty, windows have one `length`.
    length: int  # 0 if they expand.


class Windows(NamedTuple):
    chunks: Array
    cores: Array  # The packed moments of each item's core. Empty if all are.
    n_suffixes: int  # The most that a chunk needs.
    alpha: float
    centred: bool
    factored: bool  # Whether moments are QR factors, or cross-products.
    least: int  # Rows of positive weight that a window needs.
    filled: int  # Rows that it must span.


class Results(NamedTuple):
    rows: Array  # Where the user has each row, or EVERY.
    fits: Array  # Rows × targets × (columns + 1), the intercept last.
    statistics: Array  # Rows × targets × a row as in `core.kernels.many`, which may be empty.
    left: Array  # How many of each item's windows are LEFT.


@inline
def start_of(series: Series, i: int, origin: int) -> int:
    """The first row of the window that ends at row i. It can lie before the group's `origin`."""
    if len(series.starts):
        return series.starts[i]
    return i + 1 - series.length if series.length else origin


@inline
def fade_at(series: Series, i: int) -> float:
    return series.fades[min(i, len(series.fades) - 1)] if len(series.fades) else 1.0


@inline
def suffix_rows(series: Series, chunks: Array, c: int) -> tuple[int, int]:
    """The span of the longest suffix of a chunk. Rows before the group's origin count as gaps."""
    origin, stop = chunks[c, ORIGIN_ROW], chunks[chunks[c, CORE], FIRST]
    last_start = start_of(series, chunks[c, STOP] - 1, origin)
    return start_of(series, chunks[c, FIRST], origin), stop if stop > origin else last_start


@inline
def weight_at(series: Series, i: int, target: int) -> float:
    """0 for a row with a gap."""
    weight = series.weights[i] if len(series.weights) else 1.0
    has_gap = math.isnan(weight) or math.isnan(series.columns[series.p + target, i])
    for j in range(series.p):
        has_gap |= math.isnan(series.columns[j, i])
    return 0.0 if has_gap else weight


@serial
def cut_chunks(series: Series, bounds: Array, n_suffixes: int, longest: int, chunks: Array) -> int:
    """Return how many chunks the groups make, and fill `chunks` unless it is empty."""
    count = 0
    for g in range(len(bounds) - 1):
        origin, first, core = bounds[g], bounds[g], count
        while first < bounds[g + 1]:
            latest = min(first, start_of(series, first, origin) + n_suffixes - 1)
            stop, beyond = first + 1, min(bounds[g + 1], first + longest)
            while stop < beyond:  # Bisect for the first window that starts too late.
                middle = (stop + beyond) >> 1
                if start_of(series, middle, origin) <= latest:
                    stop = middle + 1
                else:
                    beyond = middle
            if len(chunks):
                chunks[count, FIRST], chunks[count, STOP] = first, stop
                while chunks[core, FIRST] < start_of(series, stop - 1, origin):
                    core += 1
                chunks[count, ORIGIN_ROW], chunks[count, CORE] = origin, core
            first, count = stop, count + 1
    return count


@inline
def _has_left(times: Array, j: int, i: int, window: float) -> bool:
    age = times[np.uint64(i)] - times[np.uint64(j)]
    return (age >= window) | (age < 0)  # Integers can overflow.


@helper
def _find_starts(times: Array, origin: int, rows: range, window: float, starts: Array) -> None:
    j, beyond = origin, rows.start
    while j < beyond:
        middle = (j + beyond) >> 1
        if _has_left(times, middle, rows.start, window):
            j = middle + 1
        else:
            beyond = middle
    for i in rows:
        while j + _AHEAD < i and _has_left(times, j + _AHEAD, i, window):
            j += _AHEAD
        if j + _AHEAD < i:  # Counting needs no branch, which uneven times would mispredict.
            step = 0
            for ahead in range(_AHEAD):
                step += _has_left(times, j + ahead, i, window)
            j += step
        else:
            while j < i and _has_left(times, j, i, window):
                j += 1
        starts[i] = j


@kernel
def find_starts(times: Borrowed, bounds: Array, window: float, starts: Array, n_tasks: int) -> None:
    """The first row of each window (t - window, t]. `window` is positive, and typed as times."""
    for task in prange(n_tasks):
        first, stop = share(len(times), signed(task), n_tasks)
        for g in range(len(bounds) - 1):
            if bounds[g] < stop and bounds[g + 1] > first:
                rows = range(max(first, bounds[g]), min(stop, bounds[g + 1]))
                _find_starts(times, bounds[g], rows, window, starts)


@helper
def _copy_block(X: Array, rows: Array, span: range, drops: bool, columns: Array) -> int:
    fill_dense(X, rows, span.start, len(span), columns[:, span.start :])
    refused = 0
    for j in range(len(columns)):
        for i in range(np.uint64(span.start), np.uint64(span.stop)):
            refused += (abs(columns[j, i]) == math.inf) | (math.isnan(columns[j, i]) & (not drops))
    return refused


@kernel
def copy_columns(X: Borrowed, rows: Array, drops: bool, columns: Array, n_tasks: int) -> int:
    """Copy the listed rows. Return how many values are infinite, or NaN unless the fit `drops`."""
    refused = 0
    for task in prange(n_tasks):
        first, stop = share(columns.shape[1], signed(task), n_tasks)
        for start in range(first, stop, 4 * BLOCK):
            refused += _copy_block(
                X, rows, range(start, min(start + 4 * BLOCK, stop)), drops, columns
            )
    return refused


@serial
def sum_fading(series: Series, bounds: Array, sums: Array) -> None:
    """The sum of the fading factors of a group's rows so far, and the sum of their squares.

    `sums` is 2 × rows × targets. Rows with a gap or no weight are left out.
    """
    for target in range(sums.shape[2]):
        for g in range(len(bounds) - 1):
            total = square = 0.0
            for i in range(bounds[g], bounds[g + 1]):
                fade, counts = fade_at(series, i), weight_at(series, i, target) > 0.0
                sums[0, i, target] = total = total * fade + counts
                sums[1, i, target] = square = square * fade * fade + counts
