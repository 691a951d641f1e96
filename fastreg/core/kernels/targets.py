"""One pass over very many targets, with a vector of adjacent targets in each register."""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.storage import fill_dense, new_block, share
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
from fastreg.jit.simd import LANES, address_of, fill, fma, load, prefetch, store

ROWS = 6  # Two vectors from each of six rows leave AVX2 four registers to work with.
_COPIED_ROWS, _COPIED_TARGETS = 80 * ROWS, 32


class Projection(NamedTuple):
    """What a run of rows adds to a table of targets (see `Moments.table`)."""

    basis: Array  # Rows, padded with zeros to a multiple of ROWS, × (columns and then the weight).
    origins: Array  # Taken from each target first, so that its mean cancels no digits.
    centring: float  # One over the total weight, on the last run of centred moments. Otherwise 0.


@inline
def _fetch(Y: Array, top: int, left: int) -> None:
    """Start to load the tile that comes next in the order in which Y is read."""
    if Y.strides[1] == Y.itemsize:
        for row in range(top + ROWS, top + 2 * ROWS):
            prefetch(address_of(Y, (row, left)))
            prefetch(address_of(Y, (row, left + LANES)))
    else:
        for column in range(left, left + 2 * LANES):
            prefetch(address_of(Y, (top, _COPIED_TARGETS + column)))


@helper
def _add_rows(
    Y: Array, source: Array, basis: Array, origins: Array, extent: tuple[int, int], sums: Array
) -> None:
    """Add basisᵀ·(Y - origins), and then the weighted squares, for whole pairs of vectors.

    Y is the `source`, or a copy of it whose targets are adjacent.
    """
    (count, width), last = extent, basis.shape[1] - 1
    for top in range(0, count, ROWS):
        # Past the end, the last row is read again with a basis of zero.
        i, j, k = min(top + 1, count - 1), min(top + 2, count - 1), min(top + 3, count - 1)
        m, n = min(top + 4, count - 1), min(top + 5, count - 1)
        for left in range(0, width, 2 * LANES):
            right = left + LANES
            _fetch(source, top, left)
            u, v = load(origins, left), load(origins, right)
            a0, a1 = load(Y, (top, left)) - u, load(Y, (top, right)) - v
            b0, b1 = load(Y, (i, left)) - u, load(Y, (i, right)) - v
            c0, c1 = load(Y, (j, left)) - u, load(Y, (j, right)) - v
            d0, d1 = load(Y, (k, left)) - u, load(Y, (k, right)) - v
            e0, e1 = load(Y, (m, left)) - u, load(Y, (m, right)) - v
            f0, f1 = load(Y, (n, left)) - u, load(Y, (n, right)) - v
            rows = (a0, a1), (b0, b1), (c0, c1), (d0, d1), (e0, e1), (f0, f1)
            for column in range(last + 1):
                u, v = load(sums, (column, left)), load(sums, (column, right))
                for r in range(ROWS):
                    x = basis[np.uint64(top + r), np.uint64(column)]
                    u, v = fma(x, rows[r][0], u), fma(x, rows[r][1], v)
                store(sums, (column, left), u)
                store(sums, (column, right), v)
            u, v = load(sums, (last + 1, left)), load(sums, (last + 1, right))
            for r in range(ROWS):
                (x, z), w = rows[r], basis[np.uint64(top + r), np.uint64(last)]
                u, v = fma(x * w, x, u), fma(z * w, z, v)
            store(sums, (last + 1, left), u)
            store(sums, (last + 1, right), v)


@helper
def _add_to_table(sums: Array, projection: Projection, first: int, count: int, table: Array) -> int:
    """Return how many of the targets are out of range."""
    p, failures = table.shape[1] - 3, 0
    for t in range(count):
        row = table[first + t]
        for j in range(p):
            row[j] += sums[j, t]
        square, total = row[p] + sums[p + 1, t], row[p + 2] + sums[p, t]
        failures += not square < 1e300 or (square < 1e-280 and (square or total) != 0.0)
        mean = total * projection.centring
        row[p], row[p + 1] = max(square - total * mean, 0.0), projection.origins[first + t]
        row[p + 2] = mean if projection.centring else total
    return failures


@allocating
def _project_task(Y: Array, projection: Projection, span: tuple[int, int], table: Array) -> int:
    (basis, origins, _), every, failures = projection, np.empty(0, np.int64), 0
    is_in_place, height = Y.strides[1] == Y.itemsize, basis.shape[1] + 1
    strip = max(32, min(512, (4096 // height) & -32)) if is_in_place else _COPIED_TARGETS
    sums = new_block(height + 1, strip)  # Its last row holds the origins.
    copied = new_block(min(len(Y), _COPIED_ROWS), _COPIED_TARGETS)
    first = span[0]
    while first < span[1]:
        count = min(strip, span[1] - first)
        is_whole = is_in_place and count >= _COPIED_TARGETS
        count = count & -_COPIED_TARGETS if is_whole else count
        for j in range(height):
            fill(sums[j], 0.0, strip)
        for t in range(count):
            sums[height, t] = origins[first + t]
        if is_whole:
            _add_rows(Y[:, first:], Y[:, first:], basis, sums[height], (len(Y), count), sums)
        for top in range(0, 0 if is_whole else len(Y), _COPIED_ROWS):
            rows = Y[top : top + _COPIED_ROWS]
            fill_dense(rows.T, every, first, count, copied)
            extent = len(rows), _COPIED_TARGETS
            _add_rows(copied, rows[:, first:], basis[top:], sums[height], extent, sums)
        failures += _add_to_table(sums, projection, first, count, table)
        first += count
    return failures


@kernel
def project_targets(Y: Borrowed, projection: Projection, table: Array, n_tasks: int) -> int:
    """Add a run of rows to the table. Return how many targets are not finite, or out of range."""
    failures, strips = 0, -(-Y.shape[1] // _COPIED_TARGETS)
    for task in prange(n_tasks):
        first, last = share(strips, signed(task), n_tasks)
        span = first * _COPIED_TARGETS, min(last * _COPIED_TARGETS, Y.shape[1])
        failures += _project_task(Y, projection, span, table)
    return failures


@allocating
def _solve_task(table: Array, inverse: Array, span: tuple[int, int], fits: Array) -> None:
    p = table.shape[1] - 3
    fit = np.empty(inverse.shape[1])
    for t in range(span[0], span[1]):
        row, target = table[t], fits[t]
        for left in range(0, len(fit), LANES):
            total = load(inverse, (0, left)) * row[0]
            for j in range(1, p):
                total = fma(row[np.uint64(j)], load(inverse, (j, left)), total)
            store(fit, left, total)
        near = far = 0.0
        for j in range(p):
            target[j] = fit[j]
            near, far = fma(inverse[p, j], fit[j], near), fma(inverse[p + 1, j], fit[j], far)
        target[p] = (row[p + 1] - near) + (row[p + 2] - far)


@kernel
def solve_table(table: Array, inverse: Array, fits: Array, n_tasks: int) -> None:
    """Fill in each target's fit. The padded `inverse` ends with the two rows of X's means."""
    for task in prange(n_tasks):
        _solve_task(table, inverse, share(len(table), signed(task), n_tasks), fits)
