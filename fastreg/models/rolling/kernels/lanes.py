"""Narrow windows from their cross-products, with an item in each lane of a vector.

The rest of the flat array holds the suffixes.
"""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.lockstep import (
    BEGIN,
    END,
    FADED,
    MEANS,
    READY,
    STEPS,
    TILE,
    Layout,
    Settings,
    add_row,
    get,
    join,
    layout_for,
    put,
    row_of,
    solve,
)
from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT
from fastreg.core.kernels.storage import pick, share
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, signed
from fastreg.jit.simd import LANES, Vector, copy_transposed, if_less, splat
from fastreg.models.rolling.kernels.chunks import (
    FADE,
    FIRST,
    ORIGIN_ROW,
    STOP,
    Results,
    Series,
    Windows,
    suffix_rows,
)

# Each lane has an item and its target, the row of its step 0, and the start of its first window.
_ITEM, _TARGET, _BASE, _EARLIEST = range(4)


class _Space(NamedTuple):
    flat: Array
    vectors: Array  # The same memory, with a vector in each row.
    by_lane: Array  # The suffixes' memory, with all of one lane's in each row.
    by_suffix: Array  # The same, with one in each row.
    lanes: Array  # Indexed by `_ITEM` and the rest, and then by lane.


@inline
def _steps_of(flat: Array, lane: int, start: int) -> tuple[int, int]:
    """The steps at which a lane has rows, in the tile from step `start`."""
    begin, end = int(flat[BEGIN * LANES + lane]), int(flat[END * LANES + lane])
    return max(begin, start), min(end, start + STEPS)


@helper
def _load_tile(series: Series, flat: Array, at: Layout, lanes: Array, start: int) -> None:
    for lane in range(LANES):
        begin, end = _steps_of(flat, lane, start)
        for j in range(at.width + 2):
            source = series.weights if j == at.width else series.fades
            if j < at.width:
                source = series.columns[j if j < series.p else j + lanes[_TARGET, lane]]
            elif not len(source) or (j > at.width and len(source) == 1):
                continue
            place, row = (at.rows + j * TILE - start) * LANES + lane, lanes[_BASE, lane]
            for step in range(begin, end):
                flat[np.uint64(place + step * LANES)] = source[np.uint64(row + step)]


@inline
def _weighting(flat: Array, at: Layout, step: int) -> tuple[Vector, Vector]:
    """The weight and the fade of a step's row. A lane that has none gets 0 and 1."""
    place = at.rows + at.width * TILE + step % STEPS
    has_row = if_less(step, get(flat, BEGIN), 0.0, if_less(step, get(flat, END), 1.0, 0.0))
    weight, fade = get(flat, place), get(flat, place + TILE)
    return if_less(0.0, has_row, weight, 0.0), if_less(0.0, has_row, fade, 1.0)


@inline
def _store_tile(results: Results, flat: Array, at: Layout, lanes: Array, start: int) -> None:
    fits, statistics = results.fits, results.statistics
    for lane in range(LANES):
        (begin, end), target = _steps_of(flat, lane, start), np.uint64(lanes[_TARGET, lane])
        for step in range(begin, end):
            row = np.uint64(pick(results.rows, lanes[_BASE, lane] + step))
            place = (at.answers + step - start) * LANES + lane
            for j in range(at.width):
                fits[row, target, j] = flat[np.uint64(place + j * TILE * LANES)]
            for j in range(statistics.shape[2]):
                statistics[row, target, j] = flat[np.uint64(place + (at.width + j) * TILE * LANES)]


@helper
def _start_suffixes(series: Series, windows: Windows, flat: Array, at: Layout, lanes: Array) -> int:
    """Give each lane the rows of its suffixes, and its core. Return the most steps among them."""
    k, top = len(series.columns) - series.p, 0
    for lane in range(LANES):
        c = lanes[_ITEM, lane] // k
        base, stop = suffix_rows(series, windows.chunks, c)
        lanes[_BASE, lane] = lanes[_EARLIEST, lane] = base
        flat[BEGIN * LANES + lane] = max(windows.chunks[c, ORIGIN_ROW] - base, 0)
        flat[END * LANES + lane], top = stop - base, max(top, stop - base)
    place = at.whole if len(series.starts) else at.rest + min(top, windows.n_suffixes) * at.size
    for entry in range(at.size):
        put(flat, place + entry, splat(0.0))
        put(flat, at.prefix + entry, splat(0.0))
    put(flat, FADED, splat(1.0))
    for lane in range(LANES if len(windows.cores) else 0):
        core, moments = windows.cores[lanes[_ITEM, lane]], flat[place * LANES + lane :: LANES]
        moments[WEIGHT], moments[COUNT] = core[TOTALS, WEIGHT], core[TOTALS, COUNT]
        flat[FADED * LANES + lane] = core[TOTALS, FADE]
        for j in range(at.width):
            moments[MEANS + j] = high = core[ORIGIN, j] + core[OFFSET, j]
            moments[MEANS + at.width + j] = core[OFFSET, j] - (high - core[ORIGIN, j])
            for m in range(j + 1):
                moments[MEANS + 2 * at.width + row_of(j) + m] = core[MATRIX + j, m]
    return top


@helper
def _start_windows(series: Series, windows: Windows, flat: Array, lanes: Array) -> int:
    """Give each lane the rows of its chunk. Return the most steps among them."""
    k, top = len(series.columns) - series.p, 0
    for lane in range(LANES):
        chunk = windows.chunks[lanes[_ITEM, lane] // k]
        lanes[_BASE, lane], count = chunk[FIRST], chunk[STOP] - chunk[FIRST]
        flat[BEGIN * LANES + lane], flat[END * LANES + lane], top = 0, count, max(top, count)
        flat[READY * LANES + lane] = chunk[ORIGIN_ROW] + windows.filled - 1 - chunk[FIRST]
    return top


@inline
def _keep_by_lane(space: _Space, at: Layout, slot: int) -> None:
    """By time, lanes need different suffixes at one step, so each lane's is kept together."""
    for lane in range(0, LANES, 4):
        for entry in range(0, at.size, 4):
            row, place = at.whole + entry, slot * at.size + entry
            copy_transposed(
                space.vectors, (row, row + 1, row + 2, row + 3), lane, space.by_lane, place
            )


@inline
def _kept_row(series: Series, space: _Space, lane: int, step: int) -> int:
    row = space.lanes[_BASE, lane] + min(step, int(space.flat[END * LANES + lane]) - 1)
    slot = series.starts[np.uint64(row)] - space.lanes[_EARLIEST, lane]
    return int(lane * (len(space.by_suffix) // LANES) + slot)


@inline
def _gather_suffix(series: Series, space: _Space, at: Layout, step: int) -> int:
    """Return where the suffixes of a step's windows by time now are."""
    gathered = space.vectors[at.lower :]
    for lane in range(0, LANES, 4):
        a, b = _kept_row(series, space, lane, step), _kept_row(series, space, lane + 1, step)
        c, d = _kept_row(series, space, lane + 2, step), _kept_row(series, space, lane + 3, step)
        for entry in range(0, at.size, 4):
            copy_transposed(space.by_suffix, (a, b, c, d), entry, gathered, lane)
    return at.lower


@inline
def _fit_batch(
    series: Series, windows: Windows, results: Results, space: _Space, width: int
) -> Vector:
    """Return how many windows are LEFT in each lane."""
    at, centred, last = layout_for(width), windows.centred, windows.n_suffixes
    flat, lanes, by_time = space.flat, space.lanes, len(series.starts) > 0
    top = _start_suffixes(series, windows, flat, at, lanes)
    faded, one = get(flat, FADED), splat(1.0)
    if by_time and top < last:
        _keep_by_lane(space, at, top)
    for step in range(top - 1, -1, -1):
        if step == top - 1 or step % STEPS == STEPS - 1:
            _load_tile(series, flat, at, lanes, step - step % STEPS)
        weight, fade = _weighting(flat, at, step)
        source = at.whole if by_time else at.rest + min(step + 1, last) * at.size
        target = at.whole if by_time else at.rest + min(step, last) * at.size
        add_row(flat, at, (source, target), at.rows + step % STEPS, (weight, one, faded), centred)
        faded = faded * fade
        if by_time and step < last:
            _keep_by_lane(space, at, step)
    slides, describes = by_time or series.length > 0, results.statistics.shape[2] > 0
    # A window that expands has one suffix, its core, to which the rows can be added.
    prefix, whole = (at.prefix, at.whole) if slides else (at.rest, at.rest)
    settings = Settings(windows.alpha, centred, windows.least)
    top, faded, left = _start_windows(series, windows, flat, lanes), one, splat(0.0)
    for start in range(0, top, STEPS):
        _load_tile(series, flat, at, lanes, start)
        for step in range(start, min(start + STEPS, top)):
            suffix = at.rest + step * at.size
            suffix = _gather_suffix(series, space, at, step) if by_time else suffix
            weight, fade = _weighting(flat, at, step)
            add_row(
                flat, at, (prefix, prefix), at.rows + step - start, (weight, fade, one), centred
            )
            if slides:
                faded = faded * fade
                join(flat, at, suffix, faded, centred)
            left += solve(flat, at, settings, whole, step, describes)
        _store_tile(results, flat, at, lanes, start)
    return left


@helper
def _fit_batches(
    series: Series, windows: Windows, results: Results, space: _Space, run: range
) -> None:
    flat, lanes = space.flat, space.lanes
    for batch in run:
        for lane in range(LANES):  # The last item also takes any spare lanes.
            lanes[_ITEM, lane] = min(batch * LANES + lane, len(results.left) - 1)
            lanes[_TARGET, lane] = lanes[_ITEM, lane] % results.fits.shape[1]
        if series.p == 1:  # A constant width unrolls every loop.
            left = _fit_batch(series, windows, results, space, 2)
        else:
            left = _fit_batch(series, windows, results, space, series.p + 1)
        put(flat, FADED, left)
        for lane in range(LANES):
            results.left[lanes[_ITEM, lane]] = flat[FADED * LANES + lane]


@allocating
def _fit_run(series: Series, windows: Windows, results: Results, run: range) -> None:
    at = layout_for(series.p + 1)
    size = (at.rest + (windows.n_suffixes + 1) * at.size) * LANES
    memory = np.empty(size + 8)
    flat = memory[(-np.int64(memory.ctypes.data) & 63) >> 3 :][:size]
    kept, lanes = flat[at.rest * LANES :], np.empty((4, LANES), np.int64)
    space = _Space(
        flat, flat.reshape(-1, LANES), kept.reshape(LANES, -1), kept.reshape(-1, at.size), lanes
    )
    for place in range(at.rest):
        put(flat, place, splat(1.0))  # This stays as the weights, if there are none.
    for step in range(STEPS if len(series.fades) == 1 else 0):
        put(flat, at.rows + (at.width + 1) * TILE + step, splat(series.fades[0]))
    _fit_batches(series, windows, results, space, run)


@kernel
def fit_in_lanes(
    series: Series, windows: Windows, results: Results, first: int, count: int, n_tasks: int
) -> None:
    """Fit every window of `count` batches of `LANES` items, or mark it as LEFT."""
    for task in prange(n_tasks):
        start, stop = share(count, signed(task), n_tasks)
        _fit_run(series, windows, results, range(first + start, first + stop))
