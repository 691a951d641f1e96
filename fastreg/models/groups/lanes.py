"""Many short groups, with one in each lane of a vector.

The rest of the flat array holds their rows: the columns of X, then y, then the weights.
"""

import math

import numpy as np

from fastreg.core.kernels.lockstep import (
    END,
    LEFT,
    MEANS,
    READY,
    TILE,
    Layout,
    Settings,
    get,
    layout_for,
    put,
    row_of,
    solve,
)
from fastreg.core.kernels.many import N_ROWS, NO_WEIGHT, RANK, status_of
from fastreg.core.kernels.moments import COUNT, WEIGHT
from fastreg.core.kernels.storage import Rows, pick, share
from fastreg.data.designs import Design
from fastreg.jit.decorators import (
    Array,
    Borrowed,
    allocating,
    helper,
    inline,
    kernel,
    prange,
    signed,
)
from fastreg.jit.simd import LANES, address_of, fma, if_less, prefetch, splat, sqrt
from fastreg.models.groups.kernels import DEFERRED, Groups

_AHEAD = 48  # Rows. The copy waits on memory, above all when groups are shuffled.
_status_of = inline(status_of)


@inline
def _load(data: Rows, groups: Groups, g: int, values: Array, at: Layout, steps: int) -> None:
    """Copy a group's rows into the first lane of `values`, and pad them with zeros."""
    (X, y, weights), start, stride = data, groups.starts[g], (at.width + 1) * LANES
    size = groups.starts[g + 1] - start
    for step in range(size):
        row, place = np.uint64(pick(groups.rows, start + step)), step * stride
        later = pick(groups.rows, min(start + step + _AHEAD, groups.starts[-1] - 1))
        prefetch(address_of(X, (later, 0)))
        prefetch(address_of(X, (later, at.width - 2)))
        prefetch(address_of(y, (later, 0)))
        j = 0
        while j < at.width - 1:
            values[np.uint64(place + j * LANES)], j = X[row, np.uint64(j)], j + 1
        values[np.uint64(place + j * LANES)] = y[row, 0]
        values[np.uint64(place + (j + 1) * LANES)] = weights[row] if len(weights) else 1.0
    for place in range(size * stride, steps * stride, LANES):
        values[np.uint64(place)] = 0.0


@helper
def _accumulate(flat: Array, at: Layout, steps: int, centred: bool, weighted: bool) -> None:
    """Fill the whole moments from the rows, whose number is even."""
    stride, stop = at.width + 1, at.rest + steps * (at.width + 1)
    weight, count = splat(0.0), splat(0.0)
    for row in range(at.rest, stop, stride):
        each = get(flat, row + at.width)
        weight, count = weight + each, count + if_less(0.0, each, 1.0, 0.0)
    put(flat, at.whole + WEIGHT, weight)
    put(flat, at.whole + COUNT, count)
    for j in range(at.width):
        origin, heaviest, offset = get(flat, at.rest + j), splat(0.0), splat(0.0)
        for row in range(at.rest, stop if weighted else 0, stride):
            each = get(flat, row + at.width)
            origin = if_less(heaviest, each, get(flat, row + j), origin)
            heaviest = if_less(heaviest, each, each, heaviest)
        for row in range(at.rest, stop if centred else 0, stride):
            offset = fma(get(flat, row + j) - origin, get(flat, row + at.width), offset)
        origin, offset = origin if centred else splat(0.0), offset / weight
        for row in range(at.rest, stop, stride):
            root = sqrt(get(flat, row + at.width)) if weighted else get(flat, row + at.width)
            put(flat, row + j, (get(flat, row + j) - origin - offset) * root)
        put(flat, at.whole + MEANS + j, origin + offset)
        put(flat, at.whole + MEANS + at.width + j, offset - ((origin + offset) - origin))
        cross = at.whole + MEANS + 2 * at.width + row_of(j)
        for k in range(j + 1):
            even = odd = splat(0.0)
            for row in range(at.rest, stop, 2 * stride):
                even = fma(get(flat, row + j), get(flat, row + k), even)
                odd = fma(get(flat, row + stride + j), get(flat, row + stride + k), odd)
            put(flat, cross + k, even + odd)
        # A column that varies, but whose squares have vanished, must not pass for a constant.
        square = get(flat, cross + j)
        vanished = if_less(0.0, offset, math.nan, if_less(offset, 0.0, math.nan, square))
        put(flat, cross + j, if_less(0.0, square, square, vanished))


@inline
def _store(groups: Groups, g: int, answers: Array, alpha: float) -> None:
    fit, statistics, p = groups.fits[g], groups.statistics[g], groups.fits.shape[1] - 1
    if groups.starts[g] == groups.starts[g + 1]:
        groups.status[g] = NO_WEIGHT
    elif answers[p * TILE * LANES] == LEFT:
        groups.status[g] = DEFERRED
    else:
        for j in range(p + 1):
            fit[j] = answers[j * TILE * LANES]
        for j in range(len(statistics)):
            statistics[j] = answers[(p + 1 + j) * TILE * LANES]
        freedom = statistics[N_ROWS] - groups.centred - p
        groups.status[g] = _status_of(statistics[RANK] == p or alpha > 0.0, freedom)


@helper
def _fit_batches(data: Rows, groups: Groups, settings: Settings, flat: Array, run: range) -> None:
    at, last = layout_for(groups.fits.shape[1]), len(groups.status) - 1
    put(flat, READY, splat(0.0))
    put(flat, END, splat(1.0))
    for batch in run:
        first, steps = batch * LANES, 2
        for g in range(first, min(first + LANES, last + 1)):
            steps = max(steps, (groups.starts[g + 1] - groups.starts[g] + 1) & -2)
        for lane in range(LANES):  # The last group also takes any spare lanes.
            _load(data, groups, min(first + lane, last), flat[at.rest * LANES + lane :], at, steps)
        _accumulate(flat, at, steps, groups.centred, len(data[2]) > 0)
        solve(flat, at, settings, at.whole, 0, True)
        for lane in range(LANES):
            _store(
                groups, min(first + lane, last), flat[at.answers * LANES + lane :], settings.alpha
            )


@allocating
def _fit_run(data: Rows, groups: Groups, settings: Settings, longest: int, run: range) -> None:
    at = layout_for(groups.fits.shape[1])
    memory = np.empty((at.rest + (longest + 2) * (at.width + 1)) * LANES + 8)
    _fit_batches(data, groups, settings, memory[(-np.int64(memory.ctypes.data) & 63) >> 3 :], run)


@kernel
def fit_groups_in_lanes(
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    groups: Groups,
    settings: Settings,
    batches: tuple[int, int, int],
    n_tasks: int,
) -> None:
    """`batches` is the first batch of `LANES` groups, their number, and the longest group."""
    first, count, longest = batches
    for task in prange(n_tasks):
        start, stop = share(count, signed(task), n_tasks)
        _fit_run((X, y, weights), groups, settings, longest, range(first + start, first + stop))
