"""The weight that the levels of a table's columns share, as the rows of a sparse matrix."""

import numpy as np

from fastreg.data.designs import Design, Table
from fastreg.jit.decorators import (
    Array,
    Borrowed,
    allocating,
    helper,
    kernel,
    prange,
    serial,
    signed,
)


@serial
def sort_by_level(X: Design, column: int, starts: Array, order: Array) -> None:
    """List the rows by their level in one column, after those with no term.

    `starts` is zeroed, with two more places than there are levels. Then the rows of level j
    are order[starts[j] : starts[j + 1]].
    """
    codes, first = X.codes[column], X.spans[column, 0]
    for i in range(X.n_rows):
        starts[np.uint64(max(codes[i] - first, -1) + 2)] += 1
    for j in range(1, len(starts)):
        starts[j] += starts[j - 1]
    for i in range(X.n_rows):
        slot = np.uint64(max(codes[i] - first, -1) + 1)
        order[np.uint64(starts[slot])] = i
        starts[slot] += 1


@helper
def _count_level(
    X: Table, weights: Array, partners: Array, rows: Array, sums: Array, found: tuple[Array, Array]
) -> int:
    """List one level's partners and the weight shared with each. `sums` is left zeroed."""
    (terms, shared), count, total = found, 0, 0.0
    for i in range(len(rows)):
        total += weights[np.uint64(rows[i])] if len(weights) else 1.0
    if not total:
        return 0
    for j in range(len(partners)):
        codes = X.codes[partners[j]]
        for i in range(len(rows)):
            row = np.uint64(rows[i])
            term, weight = codes[row], weights[row] if len(weights) else 1.0
            if term >= 0:
                terms[np.uint64(count)] = term
                count += (sums[np.uint64(term)] == 0.0) & (weight > 0.0)
                sums[np.uint64(term)] += weight
    for k in range(count):
        shared[k], sums[np.uint64(terms[k])] = sums[np.uint64(terms[k])], 0.0
    terms[count], shared[count] = X.n_columns, total
    return count + 1


@allocating
def _count_run(
    X: Table, weights: Array, partners: Array, rows: tuple[Array, Array], found: tuple[Array, ...]
) -> None:
    (starts, order), (terms, shared, counts), sums, used = rows, found, np.zeros(X.n_columns), 0
    for level in range(len(starts) - 1):
        own = order[starts[level] : starts[level + 1]]
        counts[level] = _count_level(X, weights, partners, own, sums, (terms[used:], shared[used:]))
        used += counts[level]


@kernel
def count_partners(
    X: Design,
    weights: Borrowed,
    partners: Array,
    rows: tuple[Array, Array],
    cuts: Array,
    found: tuple[Array, Array, Array],
) -> None:
    """For each level of the sorted `rows`, list the terms of the `partners` columns that it meets.

    The constant comes last, as the term after X's. A task's levels run between two of cuts[0], and
    it writes their terms and weights from cuts[1]. The last of `found` counts each level's terms.
    """
    (starts, order), (terms, shared, counts) = rows, found
    for task in prange(cuts.shape[1] - 1):
        first, stop, place = cuts[0, task], cuts[0, signed(task) + 1], cuts[1, task]
        own = terms[place:], shared[place:], counts[first:]
        _count_run(X, weights, partners, (starts[first : stop + 1], order), own)
