"""Sums and counts by the levels of a table's categorical columns."""

import numpy as np

from fastreg.core.kernels.storage import Responses, number_at, share
from fastreg.data.designs import Design, Table
from fastreg.jit.decorators import Array, Borrowed, allocating, helper, kernel, prange, signed
from fastreg.jit.simd import LANES, fill, fma, load, store

_ROWS = 128


@helper
def _load_rows(
    X: Table, responses: Responses, centres: Array, span: tuple[int, int], rows: Array
) -> None:
    """Fill a row of [1, numbers - centres, y - centres] for each of `count` from `start`."""
    (y, _), (start, count), width = responses, span, len(X.places)
    for j in range(width):
        origin, offset = centres[0, j], centres[1, j]
        for i in range(count):
            rows[i, 1 + j] = number_at(X, j, start + i) - origin - offset
    for t in range(y.shape[1]):
        origin, offset = centres[0, width + t], centres[1, width + t]
        for i in range(count):
            rows[i, 1 + width + t] = y[np.uint64(start + i), t] - origin - offset


@helper
def _add_by_level(
    X: Table, weights: Array, span: tuple[int, int], rows: Array, sums: Array
) -> None:
    start, count = span
    for i in range(count):
        row = np.uint64(start + i)
        weight = weights[row] if len(weights) else 1.0
        for k in range(0, rows.shape[1], LANES):
            values = load(rows, (i, k))
            for j in range(len(X.codes)):
                slot = X.codes[j, row] + 1
                store(sums, (slot, k), fma(weight, values, load(sums, (slot, k))))


@allocating
def _sum_task(
    X: Table, responses: Responses, centres: Array, span: tuple[int, int], sums: Array
) -> None:
    rows = np.zeros((_ROWS, sums.shape[1]))
    fill(rows[:, 0], 1.0, _ROWS)
    for start in range(span[0], span[1], _ROWS):
        block = start, min(_ROWS, span[1] - start)
        _load_rows(X, responses, centres, block, rows)
        _add_by_level(X, responses[1], block, rows, sums)


@kernel
def sum_by_level(X: Design, responses: Responses, centres: Borrowed, parts: Array) -> None:
    """Add the weighted [1, numbers, y] of a share of the rows, centred, to each of `parts`.

    Term j has row j + 1 of a part, so that NO_TERM needs no test. Rows are whole vectors.
    """
    y, weights = responses
    for task in prange(len(parts)):
        span = share(X.n_rows, signed(task), len(parts))
        _sum_task(X, (y, weights), centres, span, parts[task])


@helper
def _count_pair(
    X: Table, pair: tuple[int, int], weights: Array, totals: Array, weight: float, lower: Array
) -> None:
    first, second = pair
    ours, theirs = X.codes[first], X.codes[second]
    for i in range(X.n_rows if first != second else 0):
        if (ours[i] | theirs[i]) >= 0:
            lower[np.uint64(ours[i]), np.uint64(theirs[i])] += weights[i] if len(weights) else 1.0
    for a in range(X.spans[first, 0], X.spans[first, 1]):
        row, total = lower[a], totals[a]
        for b in range(X.spans[second, 0], min(X.spans[second, 1], a + 1)):
            row[b] = (row[b] * weight - total * totals[b]) / weight  # Exact for whole counts.


@kernel
def count_pairs(
    X: Design, weights: Borrowed, pairs: Array, totals: Array, weight: float, lower: Array
) -> None:
    """For pairs of categorical columns, add the weight that each two levels share to `lower`.

    Then centre that block by the levels' `totals`. A column paired with itself is only centred.
    """
    for task in prange(len(pairs)):
        _count_pair(X, (pairs[task, 0], pairs[task, 1]), weights, totals, weight, lower)
