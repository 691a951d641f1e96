"""One pass over the rows of [X y]: total weight, means and centred cross-products.

*Packed* moments are one array. Its first rows are the header named below. From row `MATRIX` it
is lower triangular: the cross-products or, where digits matter more than time, their factor from
QR. A mean is kept as a data row plus an offset, so that timestamps lose nothing and a constant
column centres to exactly zero.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.products import NOTHING_AHEAD, PANEL, Ahead, add_products
from fastreg.core.kernels.storage import (
    BLOCK,
    Rows,
    fill_block,
    fill_dense,
    new_block,
    pick,
    share,
    tiled_width,
    upcoming,
    width_of,
)
from fastreg.core.kernels.triangular import absorb
from fastreg.data.designs import Design
from fastreg.jit.decorators import (
    Array,
    Borrowed,
    allocating,
    helper,
    inline,
    kernel,
    prange,
    serial,
    signed,
)
from fastreg.jit.simd import LANES, copy, dot, fill, fma, load, padded, splat, sqrt, store, total

ORIGIN, OFFSET, TOTALS, MATRIX = range(4)
WEIGHT, COUNT = range(2)  # Within the TOTALS row. COUNT is of rows with positive weight.


class MomentsPlan(NamedTuple):
    """What to cross_products_of, and how.

    A `focus` repeats those columns between X and y, and limits the cross-products to the diagonal
    and the rows from there on. Tasks that share rows take turns at panels of the matrix: `strips`.
    """

    rows: Array
    focus: Array
    centred: bool
    factored: bool
    strips: int


def packed_shape(width: int) -> tuple[int, int]:
    side = tiled_width(width)
    return MATRIX + side, side


@helper
def _centre(packed: Array, block: Array, width: int, count: int, weighted: bool) -> None:
    """Centre a block on its own mean, and move the moments' mean.

    The spare slot after the observations takes the row that accounts for the distance between the
    two means (Chan, Golub and LeVeque, 1979). Rows `width` and up hold the weights and their roots.
    """
    weights, roots, length = block[width], block[width + 1], padded(count)
    held, added = packed[TOTALS, WEIGHT], dot(roots, roots, length) if weighted else count
    if added == 0.0:
        held, added = 0.0, math.inf  # The block only has to show any NaN that it holds.
    elif held == 0.0:
        heaviest = 0
        for i in range(count if weighted else 0):
            heaviest = i if weights[i] > weights[heaviest] else heaviest
        for j in range(width):
            packed[ORIGIN, j] = block[j, heaviest]
    pull = added / (held + added) if added < math.inf else 0.0
    bridge, inverse = math.sqrt(held * pull), 1.0 / added
    paired = length & -(2 * LANES)
    for j in range(width):
        origin = packed[ORIGIN, j]
        even = odd = splat(0.0)
        for i in range(0, paired, 2 * LANES):
            even = fma(load(block, (j, i)) - origin, load(weights, i), even)
            odd = fma(load(block, (j, i + LANES)) - origin, load(weights, i + LANES), odd)
        if paired < length:
            even = fma(load(block, (j, paired)) - origin, load(weights, paired), even)
        mean = total(even + odd) * inverse
        for i in range(0, length, LANES):
            store(block, (j, i), (load(block, (j, i)) - origin - mean) * load(roots, i))
        gap = mean - packed[OFFSET, j]
        block[j, count] = bridge * gap
        packed[OFFSET, j] += pull * gap


@helper
def load_weights(weights: Array, rows: Array, start: int, count: int, target: Array) -> None:
    """Copy a block's weights, or ones, and zero the padding after them."""
    if len(weights):
        for i in range(count):
            target[i] = weights[pick(rows, start + i)]
    else:
        fill(target, 1.0, count)
    fill(target[count:], 0.0, padded(count + 1) - count)


@helper
def _load(
    X: Design, y: Array, weights: Array, plan: MomentsPlan, span: tuple[int, int], block: Array
) -> int:
    """Fill a block with X, the focus, y, the weights and their roots. Return the data's width."""
    start, count = span
    p = width_of(X)
    width: int = p + len(plan.focus) + y.shape[1]
    fill_block(X, plan.rows, start, count, block)
    for k in range(len(plan.focus)):
        copy(block[p + k], block[plan.focus[k]], count)
    fill_dense(y, plan.rows, start, count, block[p + len(plan.focus) :])
    load_weights(weights, plan.rows, start, count, block[width])
    for i in range(0, count + 1, LANES):
        store(block, (width + 1, i), sqrt(load(block, (width, i))))
    for j in range(width):
        store(block, (j, count), splat(0.0))
    return width


@inline
def _rest_of(ahead: Ahead, done: int) -> Ahead:
    address, stride, length, runs = ahead
    return address + done * stride, stride, length, runs - done


@helper
def _add_cross(
    cross: Array, block: Array, extent: tuple[int, int, int, int], strips: int, ahead: Ahead
) -> None:
    strip, first, width, length = extent
    for j in range(first if strip == 0 else 0):
        cross[j, j] += dot(block[j], block[j], length)
    fetched = 0
    for top in range(first, width, PANEL):
        # Lower panels are longer, so they are dealt from the last one up, back and forth.
        turn = (width - 1 - top) // PANEL % (2 * strips)
        if min(turn, 2 * strips - 1 - turn) != strip:
            continue
        bottom = min(top + PANEL, width)
        panel = (top, bottom, bottom, length)
        add_products(block, block, cross, panel, True, _rest_of(ahead, fetched))
        fetched += (bottom - top) * (top + bottom) // 48  # Half its tiles.


@helper
def add_rows(
    data: Rows,
    plan: MomentsPlan,
    task: tuple[int, int, int],
    space: tuple[Array, Array, Array],
    factored: bool | None,
) -> None:
    """Add some of the plan's rows to packed moments. The task is (start, stop, strip).

    `space` is a block, the header and the matrix. A caller that never factors passes None for
    the plan's `factored`, and so never compiles QR.
    """
    (X, y, weights), (first, stop, strip), (block, header, matrix) = data, task, space
    for start in range(first, stop, BLOCK):
        count = min(BLOCK, stop - start)
        width = _load(X, y, weights, plan, (start, count), block)
        if plan.centred:
            _centre(header, block, width, count, len(weights) > 0)
        elif len(weights):
            for j in range(width):
                for i in range(0, count, LANES):
                    store(block, (j, i), load(block, (j, i)) * load(block, (width + 1, i)))
        if len(weights):
            header[TOTALS, WEIGHT] += dot(block[width + 1], block[width + 1], count)
            for i in range(count):
                header[TOTALS, COUNT] -= block[width, i] == 0.0
        else:
            header[TOTALS, WEIGHT] += count
        header[TOTALS, COUNT] += count
        if factored is not None and factored:
            absorb(matrix, block, width, padded(count + 1))
        else:
            ahead = NOTHING_AHEAD
            if start + count < stop:
                ahead = upcoming(X, pick(plan.rows, start + count), BLOCK)
            skipped = width_of(X) if len(plan.focus) else 0
            _add_cross(matrix, block, (strip, skipped, width, count + 1), plan.strips, ahead)


@allocating
def _accumulate_task(
    X: Design,
    y: Array,
    weights: Array,
    plan: MomentsPlan,
    task: tuple[int, int, int],
    packed: Array,
) -> None:
    start, stop, strip = task
    block = new_block(packed.shape[1], min(BLOCK, stop - start) + 8)
    # Every strip tracks the means, and the first keeps them.
    header = packed if strip == 0 else np.zeros((MATRIX, packed.shape[1]))
    add_rows((X, y, weights), plan, task, (block, header, packed[MATRIX:]), plan.factored)


@kernel
def accumulate_rows(
    X: Design, y: Borrowed, weights: Borrowed, plan: MomentsPlan, partials: Array
) -> None:
    """Add a share of the rows to each of `partials`, which start at zero if there are strips."""
    n = len(plan.rows) or len(y)
    for task in prange(len(partials) * plan.strips):
        part, strip = divmod(signed(task), plan.strips)
        start, stop = share(n, part, len(partials))
        _accumulate_task(X, y, weights, plan, (start, stop, strip), partials[part])


@allocating
def accumulate_small(data: Rows, centred: bool, packed: Array) -> bool:
    """Fill zeroed packed moments from all the rows. Return whether they are `in_range`."""
    (X, y, _), every = data, np.empty(0, np.int64)
    block = new_block(packed.shape[1], min(BLOCK, len(y)) + 8)
    plan = MomentsPlan(every, every, centred, False, 1)
    add_rows(data, plan, (0, len(y), 0), (block, packed, packed[MATRIX:]), None)
    return in_range(packed, width_of(X) + y.shape[1], False)


@helper
def merge(packed: Array, other: Array, width: int, factored: bool, block: Array) -> None:
    """Add `other` to `packed`. The block is scratch, for `width` + 1 (padded) if factored."""
    held, added = packed[TOTALS, WEIGHT], other[TOTALS, WEIGHT]
    if held == 0.0:
        copy(packed[ORIGIN], other[ORIGIN], width)
    pull = added / (held + added) if added > 0.0 else 0.0
    bridge, slot = math.sqrt(held * pull), width if factored else 0
    for j in range(width):
        gap = (other[ORIGIN, j] - packed[ORIGIN, j]) + (other[OFFSET, j] - packed[OFFSET, j])
        packed[OFFSET, j] += pull * gap
        block[j, slot] = bridge * gap
    packed[TOTALS, WEIGHT] += added
    packed[TOTALS, COUNT] += other[TOTALS, COUNT]
    if factored:
        for j in range(width):
            copy(block[j], other[MATRIX + j], width)
            fill(block[j, width + 1 :], 0.0, padded(width + 1) - width - 1)
        absorb(packed[MATRIX:], block, width, padded(width + 1))
    else:
        for j in range(width):
            for k in range(j + 1):
                packed[MATRIX + j, k] += other[MATRIX + j, k] + block[j, 0] * block[k, 0]


@serial
def merge_all(packed: Array, others: Array, width: int, factored: bool) -> None:
    block = np.empty((width, padded(width + 1) if factored else 1))
    for k in range(len(others)):
        merge(packed, others[k], width, factored, block)


@helper
def in_range(packed: Array, width: int, factored: bool) -> bool:
    """Whether every column was finite, with squares that neither overflowed nor vanished."""
    for j in range(width):
        row = packed[MATRIX + j]
        square = dot(row, row, j + 1) if factored else row[j]
        if not square < 1e300 or (square < 1e-280 and (square or packed[OFFSET, j]) != 0.0):
            return False
    return True


@serial
def is_in_range(packed: Array, width: int, factored: bool) -> bool:
    return in_range(packed, width, factored)


@serial
def mirror(packed: Array, cross: Array) -> None:
    """Copy packed cross-products into a full, symmetric matrix."""
    for corner in range(0, len(cross), 16):
        for j in range(min(corner + 16, len(cross))):
            for i in range(max(corner, j), min(corner + 16, len(cross))):
                cross[i, j] = cross[j, i] = packed[MATRIX + i, j]


@helper
def multiply_out(factored: Array, packed: Array, width: int) -> None:
    """Write the packed cross-products that a packed factor stands for."""
    for row in range(MATRIX):
        copy(packed[row], factored[row], factored.shape[1])
    for j in range(width):
        for k in range(j + 1):
            packed[MATRIX + j, k] = dot(factored[MATRIX + j], factored[MATRIX + k], k + 1)


@serial
def unfactor(factored: Array, packed: Array, width: int) -> None:
    multiply_out(factored, packed, width)


@inline
def clear(packed: Array) -> None:
    for row in range(len(packed)):
        for j in range(0, packed.shape[1], 4):
            packed[row, j] = packed[row, j + 1] = packed[row, j + 2] = packed[row, j + 3] = 0.0
