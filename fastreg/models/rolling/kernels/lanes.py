"""Narrow windows from their cross-products, with an item in each lane of a vector.

A small regression is too short to vectorise, so `LANES` of them advance in step. All that they need
is in one flat array of vectors. There, moments are the weight and the count, the high and then the
low part of each mean, and the lower triangle of the cross-products by rows. A *tile* holds `STEPS`
rows of each lane for each column.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.many import LEAST_UNEXPLAINED
from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT
from fastreg.core.kernels.normal import ONE_PASS, STORAGE_NOISE
from fastreg.core.kernels.storage import pick, share
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, signed
from fastreg.jit.simd import LANES, Vector, copy_transposed, fma, if_less, load, splat, sqrt, store
from fastreg.models.rolling.kernels.chunks import (
    FADE,
    FIRST,
    LEFT,
    ORIGIN_ROW,
    STOP,
    Results,
    Series,
    Windows,
    suffix_rows,
)

STEPS = 32
_TILE = STEPS + 1  # An odd stride keeps the columns from sharing cache sets.
_MEANS = 2
# Each lane has an item and its target, the row of its step 0, and the start of its first window.
# It has rows from step `_BEGIN` to `_END`, and its windows are full from step `_READY`.
_ITEM, _TARGET, _BASE, _EARLIEST = range(4)
_BEGIN, _END, _READY, _FADED = range(4)  # The first vectors of the flat array.


class _Layout(NamedTuple):
    """Where things are in the flat array, counted in vectors."""

    width: int  # Columns of X, and the target.
    size: int  # Of one set of moments, padded to a multiple of 4.
    gaps: int  # Scratch, for each column.
    pivots: int  # The inverse of each.
    lower: int  # The factor, and then its inverse.
    prefix: int
    whole: int
    rows: int  # A tile of X, y, the weights and the fades.
    answers: int  # A tile of the fits and the statistics.
    suffixes: int


class _Space(NamedTuple):
    flat: Array
    vectors: Array  # The same memory, with a vector in each row.
    by_lane: Array  # The suffixes' memory, with one lane's moments in each row.
    lanes: Array  # Indexed by `_ITEM` and the rest, and then by lane.


def moments_size(width: int) -> int:
    return (_MEANS + 2 * width + width * (width + 1) // 2 + 3) & -4


_moments_size = inline(moments_size)


@inline
def _layout(width: int) -> _Layout:
    size, gaps = _moments_size(width), _FADED + 1
    lower = gaps + 2 * width
    prefix, rows = lower + size, lower + 3 * size
    answers = rows + (width + 2) * _TILE
    suffixes = answers + (2 * width + 3) * _TILE
    return _Layout(
        width, size, gaps, gaps + width, lower, prefix, prefix + size, rows, answers, suffixes
    )


@inline
def _get(flat: Array, place: int) -> Vector:
    return load(flat, place * LANES)


@inline
def _set(flat: Array, place: int, value: Vector) -> None:
    store(flat, place * LANES, value)


@inline
def _row_of(j: int) -> int:
    """Where row j of a lower triangle starts."""
    return (j * (j + 1)) >> 1


@inline
def _shares(held: Vector, added: Vector, centred: bool) -> tuple[Vector, Vector, Vector]:
    """For pooling two weights: which leads, the step from its mean, and the weight of the gap."""
    inverse = if_less(0.0, held + added, (1.0 * centred) / (held + added), 0.0)
    lead = added * (1.0 * centred) - held  # Positive for what is added.
    return lead, if_less(0.0, lead, 0.0 - held, added) * inverse, added * (held * inverse)


@inline
def _pool_means(
    flat: Array, at: _Layout, j: int, places: tuple[int, int], other: Vector, shares: Vector
) -> Vector:
    """Pool a column's mean with the (high, low) of an `other`, and return the gap between them.

    Stepping from the heavier, in two parts, keeps the digits of timestamps and sheds outliers.
    """
    (source, target), (lead, pull, _), j = places, shares, _MEANS + j
    high, low = _get(flat, source + j), _get(flat, source + at.width + j)
    gap = (other[0] - high) + (other[1] - low)
    high, low = if_less(0.0, lead, other[0], high), if_less(0.0, lead, other[1], low)
    step = fma(pull, gap, low)
    _set(flat, target + j, high + step)
    _set(flat, target + at.width + j, step - ((high + step) - high))
    return gap


@inline
def _add_row(
    flat: Array, at: _Layout, places: tuple[int, int], row: int, weighting: Vector, centred: bool
) -> None:
    """Target ← source + a row of the tile. `weighting` is its weight, and the two's fades."""
    (source, target), (weight, source_fade, row_fade) = places, weighting
    for j in range(at.width):
        weight = if_less(_get(flat, row + j * _TILE), math.inf, weight, 0.0)  # NaN is not less.
    _set(flat, target + COUNT, _get(flat, source + COUNT) + if_less(0.0, weight, 1.0, 0.0))
    held = _get(flat, source + WEIGHT) * source_fade
    added = if_less(0.0, weight, weight * row_fade, 0.0)
    _set(flat, target + WEIGHT, held + added)
    shares, entry = _shares(held, added, centred), _MEANS + 2 * at.width
    for j in range(at.width):
        x = if_less(0.0, weight, _get(flat, row + j * _TILE), 0.0)
        gap = _pool_means(flat, at, j, places, (x, splat(0.0)), shares)
        _set(flat, at.gaps + j, gap)
        gap = gap * (shares[2] if centred else added)
        for k in range(j + 1):
            faded = _get(flat, source + entry + k) * source_fade
            _set(flat, target + entry + k, fma(gap, _get(flat, at.gaps + k), faded))
        entry += j + 1


@inline
def _join(flat: Array, at: _Layout, suffix: int, fade: Vector, centred: bool) -> None:
    """Whole ← a faded suffix + the prefix."""
    held, added = _get(flat, suffix + WEIGHT) * fade, _get(flat, at.prefix + WEIGHT)
    _set(flat, at.whole + WEIGHT, held + added)
    _set(flat, at.whole + COUNT, _get(flat, suffix + COUNT) + _get(flat, at.prefix + COUNT))
    shares, entry = _shares(held, added, centred), _MEANS + 2 * at.width
    for j in range(at.width):
        mean = _get(flat, at.prefix + _MEANS + j), _get(flat, at.prefix + _MEANS + at.width + j)
        gap = _pool_means(flat, at, j, (suffix, at.whole), mean, shares)
        _set(flat, at.gaps + j, gap)
        gap = gap * shares[2]
        for k in range(j + 1):
            both = fma(_get(flat, suffix + entry + k), fade, _get(flat, at.prefix + entry + k))
            _set(flat, at.whole + entry + k, fma(gap, _get(flat, at.gaps + k), both))
        entry += j + 1


@inline
def _factor(flat: Array, at: _Layout, moments: int, alpha: float) -> tuple[Vector, Vector]:
    """L·D·Lᵀ of [X y], and L's inverse. Return the last pivot, and infinity if digits were lost.

    A constant column is left out, with an inverse pivot of zero.
    """
    cross, weight = moments + _MEANS + 2 * at.width, _get(flat, moments + WEIGHT)
    pivot, doubt = splat(0.0), splat(0.0)
    for j in range(at.width):
        row, square = at.lower + _row_of(j), _get(flat, cross + _row_of(j) + j)
        low, ridge = _get(flat, moments + _MEANS + at.width + j), alpha * (j < at.width - 1)
        is_varied = if_less(0.0, square, 1.0, if_less(0.0, low, 1.0, if_less(low, 0.0, 1.0, 0.0)))
        doubt = if_less(square, 1e-280, if_less(0.0, is_varied, math.inf, doubt), doubt)
        doubt = if_less(square, 1e300, doubt, math.inf)
        pivot = square + ridge
        for k in range(j):
            known = splat(0.0)
            for m in range(k):
                known = fma(_get(flat, at.gaps + m), _get(flat, at.lower + _row_of(k) + m), known)
            entry = _get(flat, cross + _row_of(j) + k) - known
            _set(flat, at.gaps + k, entry)
            _set(flat, row + k, entry * _get(flat, at.pivots + k))
            pivot = pivot - entry * _get(flat, row + k)
        if j < at.width - 1:
            noise = _get(flat, moments + _MEANS + j) * STORAGE_NOISE
            noise = noise * noise * weight
            doubt = if_less(noise, square, if_less(4.0 * noise, pivot, doubt, math.inf), doubt)
            _set(flat, at.pivots + j, if_less(noise, square, 1.0 / pivot, 0.0))
    for j in range(1, at.width):  # But for its sign and its unit diagonal. The last row is the fit.
        row = at.lower + _row_of(j)
        for k in range(j - 1):
            known = splat(0.0)
            for m in range(k + 1, j):
                known = fma(_get(flat, row + m), _get(flat, at.lower + _row_of(m) + k), known)
            _set(flat, row + k, _get(flat, row + k) - known)
    return pivot, doubt


@inline
def _variance(flat: Array, at: _Layout, j: int) -> Vector:
    """Entry j on the diagonal of the inverse cross-products."""
    variance = _get(flat, at.pivots + j)
    for m in range(j + 1, at.width - 1):
        entry = _get(flat, at.lower + _row_of(m) + j)
        variance = fma(entry * _get(flat, at.pivots + m), entry, variance)
    return variance


@helper
def _describe(
    flat: Array, at: _Layout, windows: Windows, places: tuple[int, int], rss: Vector, blank: Vector
) -> Vector:
    """Write the statistics, plus `blank`. Return infinity where the RSS has too few digits."""
    (moments, out), p = places, at.width - 1
    rank, spread = splat(0.0), 1.0 / _get(flat, moments + WEIGHT)
    for j in range(p):
        inverse, mean = _get(flat, at.pivots + j), _get(flat, moments + _MEANS + j)
        coef, entry = _get(flat, at.lower + _row_of(p) + j), mean
        for k in range(j):
            entry = entry - _get(flat, at.lower + _row_of(j) + k) * _get(flat, moments + _MEANS + k)
        # A constant column hides the intercept, unless it is zero itself.
        hidden = if_less(0.0, mean * mean, math.nan, spread)
        spread = if_less(0.0, inverse, fma(entry * inverse, entry, spread), hidden)
        rank, rss = rank + if_less(0.0, inverse, 1.0, 0.0), rss - coef * windows.alpha * coef
    count = _get(flat, moments + COUNT)
    tss = _get(flat, moments + _MEANS + 2 * at.width + _row_of(p) + p)
    freedom, rss = count - rank - 1.0 * windows.centred, if_less(rss, 0.0, 0.0, rss)
    sigma = sqrt(if_less(0.0, freedom, rss / freedom, math.nan)) + blank
    for j in range(p):
        variance = _variance(flat, at, j)
        _set(flat, out + j * _TILE, if_less(0.0, variance, sigma * sqrt(variance), math.nan))
    _set(flat, out + p * _TILE, sigma * sqrt(spread))
    _set(flat, out + (p + 1) * _TILE, 1.0 - rss / tss + blank)
    _set(flat, out + (p + 2) * _TILE, count)
    _set(flat, out + (p + 3) * _TILE, rank + blank)
    doubt = if_less(0.0, freedom, if_less(rss, tss * LEAST_UNEXPLAINED, math.inf, 0.0), 0.0)
    return splat(0.0) if windows.alpha else doubt


@inline
def _solve(
    flat: Array, at: _Layout, windows: Windows, moments: int, step: int, describes: bool
) -> Vector:
    """Write a step's answers. Return 1 in the lanes whose windows are LEFT."""
    p, out = at.width - 1, at.answers + step % STEPS
    rss, doubt = _factor(flat, at, moments, windows.alpha)
    blank = if_less(_get(flat, moments + COUNT), windows.least, math.nan, 0.0)
    blank = if_less(step, _get(flat, _READY), math.nan, blank)
    high, low = _get(flat, moments + _MEANS + p), _get(flat, moments + _MEANS + at.width + p)
    for j in range(p):
        coef, mean = _get(flat, at.lower + _row_of(p) + j), moments + _MEANS + j
        high, low = high - coef * _get(flat, mean), low - coef * _get(flat, mean + at.width)
        _set(flat, out + j * _TILE, coef + blank)
        # The sum of the variance inflation factors bounds the condition from above.
        square = _get(flat, moments + _MEANS + 2 * at.width + _row_of(j) + j) + windows.alpha
        doubt = fma(square, _variance(flat, at, j), doubt)
    if describes:
        doubt += _describe(flat, at, windows, (moments, out + at.width * _TILE), rss, blank)
    _set(flat, out + p * _TILE, if_less(doubt, ONE_PASS, high + low, LEFT) + blank)
    is_left = if_less(blank, 1.0, if_less(doubt, ONE_PASS, 0.0, 1.0), 0.0)
    return if_less(step, _get(flat, _END), is_left, 0.0)


@inline
def _steps_of(flat: Array, lane: int, start: int) -> tuple[int, int]:
    """The steps at which a lane has rows, in the tile from step `start`."""
    begin, end = int(flat[_BEGIN * LANES + lane]), int(flat[_END * LANES + lane])
    return max(begin, start), min(end, start + STEPS)


@helper
def _load_tile(series: Series, flat: Array, at: _Layout, lanes: Array, start: int) -> None:
    for lane in range(LANES):
        begin, end = _steps_of(flat, lane, start)
        for j in range(at.width + 2):
            source = series.weights if j == at.width else series.fades
            if j < at.width:
                source = series.columns[j if j < series.p else j + lanes[_TARGET, lane]]
            elif not len(source) or (j > at.width and len(source) == 1):
                continue
            place, row = (at.rows + j * _TILE - start) * LANES + lane, lanes[_BASE, lane]
            for step in range(begin, end):
                flat[np.uint64(place + step * LANES)] = source[np.uint64(row + step)]


@inline
def _weighting(flat: Array, at: _Layout, step: int) -> tuple[Vector, Vector]:
    """The weight and the fade of a step's row. A lane that has none gets 0 and 1."""
    place = at.rows + at.width * _TILE + step % STEPS
    has_row = if_less(step, _get(flat, _BEGIN), 0.0, if_less(step, _get(flat, _END), 1.0, 0.0))
    weight, fade = _get(flat, place), _get(flat, place + _TILE)
    return if_less(0.0, has_row, weight, 0.0), if_less(0.0, has_row, fade, 1.0)


@inline
def _store_tile(results: Results, flat: Array, at: _Layout, lanes: Array, start: int) -> None:
    fits, statistics = results.fits, results.statistics
    for lane in range(LANES):
        (begin, end), target = _steps_of(flat, lane, start), np.uint64(lanes[_TARGET, lane])
        for step in range(begin, end):
            row = np.uint64(pick(results.rows, lanes[_BASE, lane] + step))
            place = (at.answers + step - start) * LANES + lane
            for j in range(at.width):
                fits[row, target, j] = flat[np.uint64(place + j * _TILE * LANES)]
            for j in range(statistics.shape[2]):
                statistics[row, target, j] = flat[np.uint64(place + (at.width + j) * _TILE * LANES)]


@helper
def _start_suffixes(
    series: Series, windows: Windows, flat: Array, at: _Layout, lanes: Array
) -> int:
    """Give each lane the rows of its suffixes, and its core. Return the most steps among them."""
    k, top = len(series.columns) - series.p, 0
    for lane in range(LANES):
        c = lanes[_ITEM, lane] // k
        base, stop = suffix_rows(series, windows.chunks, c)
        lanes[_BASE, lane] = lanes[_EARLIEST, lane] = base
        flat[_BEGIN * LANES + lane] = max(windows.chunks[c, ORIGIN_ROW] - base, 0)
        flat[_END * LANES + lane], top = stop - base, max(top, stop - base)
    place = at.whole if len(series.starts) else at.suffixes + min(top, windows.n_suffixes) * at.size
    for entry in range(at.size):
        _set(flat, place + entry, splat(0.0))
        _set(flat, at.prefix + entry, splat(0.0))
    _set(flat, _FADED, splat(1.0))
    for lane in range(LANES if len(windows.cores) else 0):
        core, moments = windows.cores[lanes[_ITEM, lane]], flat[place * LANES + lane :: LANES]
        moments[WEIGHT], moments[COUNT] = core[TOTALS, WEIGHT], core[TOTALS, COUNT]
        flat[_FADED * LANES + lane] = core[TOTALS, FADE]
        for j in range(at.width):
            moments[_MEANS + j] = high = core[ORIGIN, j] + core[OFFSET, j]
            moments[_MEANS + at.width + j] = core[OFFSET, j] - (high - core[ORIGIN, j])
            for m in range(j + 1):
                moments[_MEANS + 2 * at.width + _row_of(j) + m] = core[MATRIX + j, m]
    return top


@helper
def _start_windows(series: Series, windows: Windows, flat: Array, lanes: Array) -> int:
    """Give each lane the rows of its chunk. Return the most steps among them."""
    k, top = len(series.columns) - series.p, 0
    for lane in range(LANES):
        chunk = windows.chunks[lanes[_ITEM, lane] // k]
        lanes[_BASE, lane], count = chunk[FIRST], chunk[STOP] - chunk[FIRST]
        flat[_BEGIN * LANES + lane], flat[_END * LANES + lane], top = 0, count, max(top, count)
        flat[_READY * LANES + lane] = chunk[ORIGIN_ROW] + windows.filled - 1 - chunk[FIRST]
    return top


@helper
def _keep_by_lane(space: _Space, at: _Layout, slot: int) -> None:
    """By time, lanes need different suffixes at one step, so each lane's is kept together."""
    for lane in range(0, LANES, 4):
        kept = space.by_lane[slot * LANES :]
        for entry in range(0, at.size, 4):
            row = at.whole + entry
            copy_transposed(space.vectors, (row, row + 1, row + 2, row + 3), lane, kept, entry)


@inline
def _kept_row(series: Series, space: _Space, lane: int, step: int) -> int:
    row = space.lanes[_BASE, lane] + min(step, int(space.flat[_END * LANES + lane]) - 1)
    return int(series.starts[np.uint64(row)] - space.lanes[_EARLIEST, lane]) * LANES + lane


@helper
def _gather_suffix(series: Series, space: _Space, at: _Layout, step: int) -> int:
    """Return where the suffixes of a step's windows by time now are."""
    for lane in range(0, LANES, 4):
        a, b = _kept_row(series, space, lane, step), _kept_row(series, space, lane + 1, step)
        c, d = _kept_row(series, space, lane + 2, step), _kept_row(series, space, lane + 3, step)
        for entry in range(0, at.size, 4):
            copy_transposed(space.by_lane, (a, b, c, d), entry, space.vectors[at.lower :], lane)
    return at.lower


@inline
def _fit_batch(
    series: Series, windows: Windows, results: Results, space: _Space, width: int
) -> Vector:
    """Return how many windows are LEFT in each lane."""
    at, centred, last = _layout(width), windows.centred, windows.n_suffixes
    flat, lanes, by_time = space.flat, space.lanes, len(series.starts) > 0
    top = _start_suffixes(series, windows, flat, at, lanes)
    faded, one = _get(flat, _FADED), splat(1.0)
    if by_time and top < last:
        _keep_by_lane(space, at, top)
    for step in range(top - 1, -1, -1):
        if step == top - 1 or step % STEPS == STEPS - 1:
            _load_tile(series, flat, at, lanes, step - step % STEPS)
        weight, fade = _weighting(flat, at, step)
        source = at.whole if by_time else at.suffixes + min(step + 1, last) * at.size
        target = at.whole if by_time else at.suffixes + min(step, last) * at.size
        _add_row(flat, at, (source, target), at.rows + step % STEPS, (weight, one, faded), centred)
        faded = faded * fade
        if by_time and step < last:
            _keep_by_lane(space, at, step)
    slides, describes = by_time or series.length > 0, results.statistics.shape[2] > 0
    # A window that expands has one suffix, its core, to which the rows can be added.
    prefix, whole = (at.prefix, at.whole) if slides else (at.suffixes, at.suffixes)
    top, faded, left = _start_windows(series, windows, flat, lanes), one, splat(0.0)
    for start in range(0, top, STEPS):
        _load_tile(series, flat, at, lanes, start)
        for step in range(start, min(start + STEPS, top)):
            weight, fade = _weighting(flat, at, step)
            _add_row(
                flat, at, (prefix, prefix), at.rows + step - start, (weight, fade, one), centred
            )
            if slides:
                faded = faded * fade
                suffix = at.suffixes + step * at.size
                suffix = _gather_suffix(series, space, at, step) if by_time else suffix
                _join(flat, at, suffix, faded, centred)
            left += _solve(flat, at, windows, whole, step, describes)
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
        _set(flat, _FADED, left)
        for lane in range(LANES):
            results.left[lanes[_ITEM, lane]] = flat[_FADED * LANES + lane]


@allocating
def _fit_run(series: Series, windows: Windows, results: Results, run: range) -> None:
    at = _layout(series.p + 1)
    size = (at.suffixes + (windows.n_suffixes + 1) * at.size) * LANES
    memory = np.empty(size + 8)
    flat = memory[(-np.int64(memory.ctypes.data) & 63) >> 3 :][:size]
    by_lane = flat[at.suffixes * LANES :].reshape(-1, at.size)
    space = _Space(flat, flat.reshape(-1, LANES), by_lane, np.empty((4, LANES), np.int64))
    for place in range(at.suffixes):
        _set(flat, place, splat(1.0))  # This stays as the weights, if there are none.
    for step in range(STEPS if len(series.fades) == 1 else 0):
        _set(flat, at.rows + (at.width + 1) * _TILE + step, splat(series.fades[0]))
    _fit_batches(series, windows, results, space, run)


@kernel
def fit_in_lanes(
    series: Series, windows: Windows, results: Results, first: int, count: int, n_tasks: int
) -> None:
    """Fit every window of `count` batches of `LANES` items, or mark it as LEFT."""
    for task in prange(n_tasks):
        start, stop = share(count, signed(task), n_tasks)
        _fit_run(series, windows, results, range(first + start, first + stop))
