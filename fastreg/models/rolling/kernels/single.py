"""One window at a time, on packed moments: for wide or ill-conditioned windows, and for cores."""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels import many, moments, normal
from fastreg.core.kernels.lockstep import LEFT
from fastreg.core.kernels.many import N_ROWS, UNSOLVED
from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT, clear, merge
from fastreg.core.kernels.storage import BLOCK, new_block, pick, share, tiled
from fastreg.core.kernels.triangular import condition_estimate, solve_upper
from fastreg.jit.decorators import Array, allocating, helper, kernel, prange, serial, signed
from fastreg.jit.simd import copy, dot, fill
from fastreg.models.rolling.kernels.chunks import (
    CORE,
    FADE,
    FIRST,
    ORIGIN_ROW,
    STOP,
    Results,
    Series,
    Windows,
    fade_at,
    start_of,
    suffix_rows,
    weight_at,
)

_MOST_QR_CONDITION = 1e18


class Spill(NamedTuple):
    """Room for the factors of the windows that are still LEFT. It is empty if none are wanted."""

    factors: Array
    rows: Array  # The user's row of each.
    offsets: Array  # Of each item's windows among them.


class _Pool(NamedTuple):
    """What `_pool` needs."""

    width: int
    factored: bool
    scratch: Array  # Packed moments.
    block: Array


class _Workspace(NamedTuple):
    """The first five are packed moments."""

    suffixes: Array  # For each start of a window, from the earliest.
    prefix: Array
    single: Array  # Zero, but for what `_add_row` writes.
    whole: Array  # Of one window.
    penalty: Array  # The ridge's rows, as a factor.
    ridge: Array
    factor: Array  # With the scratch of `solve_cross_products`.


@allocating
def _new_pool(width: int, factored: bool) -> _Pool:
    side = tiled(width)
    block = new_block(side, max(BLOCK, side) + 8)
    return _Pool(width, factored, np.zeros((MATRIX + side, side)), block)


@helper
def _assign(target: Array, source: Array, pool: _Pool, fade: float) -> None:
    """Copy moments, with every weight multiplied by `fade`."""
    scale = math.sqrt(fade) if pool.factored else fade
    for row in range(MATRIX + pool.width):
        for j in range(pool.width):
            target[row, j] = source[row, j] * (scale if row >= MATRIX else 1.0)
    target[TOTALS, WEIGHT] *= fade


@helper
def _pool(packed: Array, other: Array, fades: tuple[float, float], pool: _Pool) -> None:
    """Add `other` to `packed`, after fading each."""
    if fades[0] == fades[1] == 1.0:
        merge(packed, other, pool.width, pool.factored, pool.block)
        return
    # The origin must follow the weight, or an outlier that has faded would go on costing digits.
    if packed[TOTALS, WEIGHT] * fades[0] < other[TOTALS, WEIGHT] * fades[1]:
        _assign(pool.scratch, packed, pool, fades[0])
        _assign(packed, other, pool, fades[1])
    else:
        _assign(pool.scratch, other, pool, fades[1])
        _assign(packed, packed, pool, fades[0])
    merge(packed, pool.scratch, pool.width, pool.factored, pool.block)
    for j in range(pool.width):
        mean = packed[ORIGIN, j] + packed[OFFSET, j]
        if abs(packed[OFFSET, j]) > abs(mean):
            packed[ORIGIN, j], packed[OFFSET, j] = (
                mean,
                packed[OFFSET, j] - (mean - packed[ORIGIN, j]),
            )


@helper
def _one_row(series: Series, windows: Windows, i: int, target: int, single: Array) -> Array:
    """The packed moments of row i, or of nothing if it has a gap or is before the first."""
    p, weight = series.p, weight_at(series, i, target) if i >= 0 else 0.0
    single[TOTALS, WEIGHT], single[TOTALS, COUNT] = weight, weight > 0.0
    for j in range(p + 1):
        x = series.columns[j if j < p else p + target, i] if weight else 0.0
        if windows.centred:
            single[ORIGIN, j] = x
        elif windows.factored:
            single[MATRIX + j, 0] = math.sqrt(weight) * x
        else:
            for k in range(j + 1):
                other = series.columns[k, i] if k < p and weight else x
                single[MATRIX + j, k] = weight * x * other
    return single


@helper
def _solve_factor(windows: Windows, space: _Workspace, fit: Array, statistics: Array) -> int:
    """As `solve_cross_products`, from the QR factor of the whole window."""
    packed, p = space.whole, len(fit) - 1
    factor, norms, scratch, rank = space.factor[:p], space.factor[-2], space.factor[-1], p
    tss, rss = dot(packed[MATRIX + p], packed[MATRIX + p], p + 1), packed[MATRIX + p, p] ** 2
    for j in range(p):
        copy(factor[j], packed[MATRIX + j], j + 1)
        norms[j] = math.sqrt(dot(factor[j], factor[j], j + 1))
        if norms[j] == 0.0:
            factor[j, j], rank = math.inf, rank - 1
        elif factor[j, j] ** 2 <= 16.0 * normal.storage_noise(packed, j):
            return UNSOLVED
    if condition_estimate(factor, norms, scratch, p) > _MOST_QR_CONDITION:
        return UNSOLVED
    copy(fit, packed[MATRIX + p], p)  # QR has already projected y.
    solve_upper(factor, fit, p)
    fit[p] = normal.intercept_of(packed, fit, p, 0)
    if len(statistics):
        freedom = packed[TOTALS, COUNT] - windows.centred - rank
        if windows.alpha:
            rss -= windows.alpha * dot(fit, fit, p)
        elif freedom > 0:
            many.write_errors(packed, factor, rss / freedom, space.factor[p : 2 * p], statistics)
        many.write_goodness(packed, (rss, tss, rank), statistics)
    return rank


@helper
def _solve(windows: Windows, space: _Workspace, pool: _Pool, fit: Array, statistics: Array) -> int:
    if windows.factored and windows.alpha:
        merge(space.whole, space.penalty, pool.width, True, pool.block)
    if not moments.in_range(space.whole, pool.width, windows.factored):
        return UNSOLVED
    if windows.factored:
        return _solve_factor(windows, space, fit, statistics)
    return many.solve_cross_products(
        space.whole, space.ridge, windows.centred, space.factor, fit, statistics
    )


@helper
def _fill_suffixes(
    series: Series, windows: Windows, item: int, space: _Workspace, pool: _Pool
) -> None:
    c, target = divmod(item, len(series.columns) - series.p)
    (base, stop), suffixes, fade = suffix_rows(series, windows.chunks, c), space.suffixes, 1.0
    last = len(suffixes) - 1  # Those that no window needs share it.
    clear(suffixes[min(stop - base, last)])
    if len(windows.cores):
        _assign(suffixes[min(stop - base, last)], windows.cores[item], pool, 1.0)
        fade = windows.cores[item, TOTALS, FADE]
    for i in range(stop - 1, base - 1, -1):
        suffix = suffixes[min(i - base, last)]
        _assign(suffix, suffixes[min(i + 1 - base, last)], pool, 1.0)
        if i >= windows.chunks[c, ORIGIN_ROW]:
            _pool(suffix, _one_row(series, windows, i, target, space.single), (1.0, fade), pool)
            fade *= fade_at(series, i)


@helper
def _fit_item(
    series: Series,
    windows: Windows,
    results: Results,
    item: int,
    spaces: tuple[_Workspace, _Pool, Array, Array],
) -> None:
    (c, target), (space, pool, spilled, rows) = divmod(item, results.fits.shape[1]), spaces
    first, origin, whole = windows.chunks[c, FIRST], windows.chunks[c, ORIGIN_ROW], space.whole
    _fill_suffixes(series, windows, item, space, pool)
    clear(space.prefix)
    base, fade, waiting, left = start_of(series, first, origin), 1.0, results.left[item], 0
    for i in range(first, windows.chunks[c, STOP]):
        if not waiting:
            break
        fade *= fade_at(series, i)
        single = _one_row(series, windows, i, target, space.single)
        _pool(space.prefix, single, (fade_at(series, i), 1.0), pool)
        row = pick(results.rows, i)
        fit, statistics = results.fits[row, target], results.statistics[row, target]
        if fit[-1] != LEFT:
            continue
        waiting -= 1
        _assign(whole, space.suffixes[start_of(series, i, origin) - base], pool, 1.0)
        _pool(whole, space.prefix, (fade, 1.0), pool)
        fill(statistics, math.nan, len(statistics))
        if whole[TOTALS, COUNT] < windows.least or i + 1 - origin < windows.filled:
            fill(fit, math.nan, len(fit))
            if len(statistics):
                statistics[N_ROWS] = whole[TOTALS, COUNT]
        elif _solve(windows, space, pool, fit, statistics) == UNSOLVED:
            if len(rows):
                _assign(spilled[left], whole, pool, 1.0)
                rows[left] = row
            fit[-1], left = LEFT, left + 1
    results.left[item] = left


@allocating
def _fit_items(
    series: Series, windows: Windows, results: Results, items: Array, spill: Spill, run: range
) -> None:
    p, pool = series.p, _new_pool(series.p + 1, windows.factored)
    packed = np.zeros((windows.n_suffixes + 5, *pool.scratch.shape))
    for j in range(p):
        packed[3, MATRIX + j, j] = math.sqrt(windows.alpha)
    ridge, factor = np.full(p, windows.alpha), np.zeros((2 * p + 2, p))
    space = _Workspace(packed[4:], packed[0], packed[1], packed[2], packed[3], ridge, factor)
    for m in run:
        offset = spill.offsets[m] if len(spill.offsets) else 0
        spaces = space, pool, spill.factors[offset:], spill.rows[offset:]
        _fit_item(series, windows, results, items[m], spaces)


@kernel
def fit_singly(
    series: Series, windows: Windows, results: Results, items: Array, spill: Spill, n_tasks: int
) -> None:
    """Fit the windows that are LEFT in the listed items."""
    for task in prange(n_tasks):
        start, stop = share(len(items), signed(task), n_tasks)
        _fit_items(series, windows, results, items, spill, range(start, stop))


@allocating
def _total_items(series: Series, windows: Windows, run: range) -> None:
    p, pool, every = series.p, _new_pool(series.p + 1, windows.factored), np.empty(0, np.int64)
    plan = moments.MomentsPlan(every, every, windows.centred, windows.factored, 1)
    values, weights = np.empty((p + 1, BLOCK)), np.empty(BLOCK)
    for item in run:
        (c, target), packed, fade = divmod(item, len(series.columns) - p), windows.cores[item], 1.0
        # The latest rows go first, so that the origin is among the heaviest.
        for stop in range(windows.chunks[c, STOP], windows.chunks[c, FIRST], -BLOCK):
            count = min(BLOCK, stop - windows.chunks[c, FIRST])
            for m in range(count):
                i = stop - 1 - m
                weights[m], fade = weight_at(series, i, target) * fade, fade * fade_at(series, i)
                for j in range(p + 1):
                    values[j, m] = (
                        series.columns[j if j < p else p + target, i] if weights[m] else 0.0
                    )
            data, space = (
                (values[:p].T, values[p:].T, weights),
                (pool.block, packed, packed[MATRIX:]),
            )
            moments.add_rows(data, plan, (0, count, 0), space, windows.factored)
        packed[TOTALS, FADE] = fade


@kernel
def total_items(series: Series, windows: Windows, first: int, count: int, n_tasks: int) -> None:
    """Fill some zeroed `windows.cores` with the moments of each item's own rows."""
    for task in prange(n_tasks):
        start, stop = share(count, signed(task), n_tasks)
        _total_items(series, windows, range(first + start, first + stop))


@helper
def _prepend(packed: Array, earlier: Array, pool: _Pool) -> None:
    fade = packed[TOTALS, FADE]
    _pool(packed, earlier, (1.0, fade), pool)
    packed[TOTALS, FADE] = fade * earlier[TOTALS, FADE]


@helper
def _core_of(tree: Array, start: int, stop: int, core: Array, pool: _Pool) -> None:
    """Pool a range of chunks. The `size` of them that stop at e are at tree[2e - size - 1]."""
    clear(core)
    core[TOTALS, FADE] = 1.0
    while stop > start:
        size = stop & -stop
        while size > stop - start:
            size >>= 1
        _prepend(core, tree[2 * stop - size - 1], pool)
        stop -= size


@serial
def totals_to_cores(windows: Windows, width: int) -> None:
    """Replace each item's own moments by those of its core, in a few merges through a tree."""
    chunks, cores, pool = windows.chunks, windows.cores, _new_pool(width, windows.factored)
    tree, k = np.zeros((2 * len(chunks), *pool.scratch.shape)), len(cores) // len(chunks)
    for target in range(k):
        for c in range(len(chunks)):
            size, stop, total = 1, c + 1, cores[c * k + target]
            while True:
                _assign(tree[2 * stop - size - 1], total, pool, 1.0)
                tree[2 * stop - size - 1, TOTALS, FADE] = total[TOTALS, FADE]
                if stop & size:
                    break
                _prepend(total, tree[2 * (stop - size) - size - 1], pool)
                size *= 2
            _core_of(tree, chunks[c, CORE], c, total, pool)
