"""Cholesky factors of a matrix of products: whole, or a panel of columns at a time."""

import math
from typing import NamedTuple

from fastreg.core.kernels.products import NOTHING_AHEAD, PANEL, add_products
from fastreg.core.kernels.storage import new_block
from fastreg.jit.decorators import Array, allocating, helper, kernel, prange, signed
from fastreg.jit.simd import LANES, fill, fma, load, short_dot, store

_ROWS = 64  # Below a panel, for each task.


class Gram(NamedTuple):
    """The matrix lower + diag(ridge). A column that is left out gets an infinite pivot.

    That zeroes it in every solve. A column is left out if its square is within its `noise`, or if
    its squared pivot is under the fraction `least` of its square. With `least` zero, a vanishing
    pivot is a failure.
    """

    lower: Array
    ridge: Array
    noise: Array
    least: float


@helper
def factor_rows(gram: Gram, factor: Array, first: int, stop: int) -> int:
    """Finish some rows, done up to column `first`. Return how many are left in, or -1."""
    rank = 0
    for j in range(first, stop):
        square, pivot = gram.lower[j, j], math.inf
        if square > gram.noise[j]:
            pivot = square + gram.ridge[j] - short_dot(factor[j], factor[j], j)
            if not pivot > max(4.0 * gram.noise[j], gram.least * square):
                if not gram.least:
                    return -1
                pivot = math.inf
        else:
            fill(factor[j], 0.0, j)
        factor[j, j] = pivot = math.sqrt(pivot)
        rank += pivot < math.inf
        for i in range(j + 1, stop):  # Down a column, no entry waits for another.
            factor[i, j] = (gram.lower[i, j] - short_dot(factor[i], factor[j], j)) / pivot
    return rank


@allocating
def _finish_below(lower: Array, factor: Array, left: int, first: int) -> None:
    """Fill the panel from column `left` in the rows from `first`, working on their transpose."""
    count = min(_ROWS, len(factor) - first)
    spare = -count & 3  # Rows above stand in for padding.
    sums = new_block(PANEL, _ROWS)
    for start in range(0, left, 256):
        panel, rows = factor[left:, start:], factor[first - spare :, start:]
        extent = 0, PANEL, count + spare, min(256, left - start)
        add_products(panel, rows, sums, extent, False, NOTHING_AHEAD)
    for i in range(count):
        for j in range(PANEL):
            sums[j, spare + i] -= lower[first + i, left + j]
    for j in range(PANEL):
        row, scale = factor[left + j, left:], -1.0 / factor[left + j, left + j]
        for i in range(0, count + spare, 2 * LANES):
            low, high = load(sums, (j, i)), load(sums, (j, i + LANES))
            for k in range(j):
                low = fma(row[k], load(sums, (k, i)), low)
                high = fma(row[k], load(sums, (k, i + LANES)), high)
            store(sums, (j, i), low * scale)
            store(sums, (j, i + LANES), high * scale)
    for i in range(count):
        for j in range(PANEL):
            factor[first + i, left + j] = sums[j, spare + i]


@kernel
def factor_panels(gram: Gram, factor: Array, first: int, stop: int) -> int:
    """Fill a run of the factor's panels. Return how many of their columns are left in, or -1."""
    rank, lower = 0, gram.lower
    for left in range(first * PANEL, stop * PANEL, PANEL):
        right = min(left + PANEL, len(factor))
        found = factor_rows(gram, factor, left, right)
        if found < 0:
            return -1
        rank += found
        for task in prange((len(factor) - right + _ROWS - 1) // _ROWS):
            _finish_below(lower, factor, left, right + _ROWS * signed(task))
    return rank
