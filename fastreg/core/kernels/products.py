"""Products of blocks, in register tiles: the inner loop of every Gram matrix."""

from fastreg.jit.decorators import Array, helper
from fastreg.jit.simd import LANES, add_totals, address_of, fma, load, prefetch, splat, store

Ahead = tuple[int, int, int, int]
"""Runs of memory to prefetch: the first address, the stride and length in bytes, and how many."""
NOTHING_AHEAD = (0, 0, 0, 0)
PANEL = 24  # Rows of `left` a call; they stay in cache while `right` streams past.


@helper
def add_products(
    left: Array,
    right: Array,
    out: Array,
    extent: tuple[int, int, int, int],
    lower: bool,
    ahead: Ahead,
) -> None:
    """out[i, j] += left[i]·right[j], where `extent` is (first i, end of i, end of j, length).

    The ranges round up to 3 × 4 tiles, which fill the 16 vector registers of AVX2, and the length
    to whole vectors. `lower` skips the tiles above the diagonal. The loop leaves the memory bus
    idle, so each tile also fetches half a run of the data that the caller reads next.
    """
    first, last, width, length = extent
    address, stride, run_bytes, runs = ahead
    tile = 0
    for j in range(0, width, 4):
        for i in range(first, last, 3):
            if lower and i + 2 < j:
                continue
            fetch, pace = address + (tile >> 1) * stride + (tile & 1) * (run_bytes >> 1), 0
            if tile < 2 * runs:
                pace = 4
            else:
                fetch = address_of(left, (i, 0))
            tile += 1
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = splat(0.0)
            for k in range(0, length, LANES):
                prefetch(fetch + k * pace)
                a, b, c = load(left, (i, k)), load(left, (i + 1, k)), load(left, (i + 2, k))
                v = load(right, (j, k))
                a0, b0, c0 = fma(a, v, a0), fma(b, v, b0), fma(c, v, c0)
                v = load(right, (j + 1, k))
                a1, b1, c1 = fma(a, v, a1), fma(b, v, b1), fma(c, v, c1)
                v = load(right, (j + 2, k))
                a2, b2, c2 = fma(a, v, a2), fma(b, v, b2), fma(c, v, c2)
                v = load(right, (j + 3, k))
                a3, b3, c3 = fma(a, v, a3), fma(b, v, b3), fma(c, v, c3)
            add_totals(out, (i, j), a0, a1, a2, a3)
            add_totals(out, (i + 1, j), b0, b1, b2, b3)
            add_totals(out, (i + 2, j), c0, c1, c2, c3)


@helper
def mix_rows(matrix: Array, block: Array, out: Array, length: int) -> None:
    """out = matrix·block. The rows of `out` round up to four, and the length to two vectors."""
    last = len(matrix) - 1
    for i in range(0, len(matrix), 4):
        first, second = matrix[i], matrix[min(i + 1, last)]
        third, fourth = matrix[min(i + 2, last)], matrix[min(i + 3, last)]
        for k in range(0, length, 2 * LANES):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0.0)
            for j in range(matrix.shape[1]):
                u, v = load(block, (j, k)), load(block, (j, k + LANES))
                a0, a1 = fma(first[j], u, a0), fma(first[j], v, a1)
                b0, b1 = fma(second[j], u, b0), fma(second[j], v, b1)
                c0, c1 = fma(third[j], u, c0), fma(third[j], v, c1)
                d0, d1 = fma(fourth[j], u, d0), fma(fourth[j], v, d1)
            for row, low, high in ((i, a0, a1), (i + 1, b0, b1), (i + 2, c0, c1), (i + 3, d0, d1)):
                store(out, (row, k), low)
                store(out, (row, k + LANES), high)
