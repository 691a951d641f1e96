"""Passes over a table that sum by level, at a cost that does not depend on the number of levels."""

import numpy as np

from fastreg.core.kernels.levels import count_pairs, sum_by_level
from fastreg.core.kernels.storage import aligned
from fastreg.data.designs import UNWEIGHTED, Table
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES

SCATTER = 20  # The cost of an addition at a place that a code chooses, in multiply-adds.


def level_sums(X: Table, y: Array, weights: Array, centres: Array) -> Array:
    """For each term, its level's weight and its weighted sums of [numbers y] - centres.

    `centres` has two rows to add, as a header does. The rows of numeric terms are zero.
    """
    width = 1 + len(X.places) + y.shape[1]
    work = X.n_rows * SCATTER * (width / 2 + len(X.codes))
    tasks = threads.task_count(work, X.n_rows // (16 * X.n_columns))
    parts = aligned(np.zeros, (tasks, X.n_columns + 1, width + -width % LANES))
    sum_by_level.sized(work)(X, (y, weights), centres, parts)
    return parts[:, 1:, :width].sum(axis=0)


def add_level_pairs(X: Table, weights: Array, totals: Array, weight: float, lower: Array) -> None:
    """Add the levels' products with each other to a lower triangle that holds their weights.

    The levels' `totals`, out of the whole `weight`, centre them. Zeros leave them uncentred.
    """
    pairs = np.argwhere(np.tri(len(X.codes), dtype=bool)).copy("C")
    for span in threads.spans(len(pairs), SCATTER * X.n_rows):
        work = SCATTER * X.n_rows * (span.stop - span.start)
        count_pairs.sized(work)(X, weights, pairs[span], totals, weight, lower)


def correlate_table(X: Table, vectors: Array) -> Array:
    """vectors·X."""
    centres = np.zeros((2, len(vectors)))
    sums = level_sums(X.only_levels(), vectors.T, UNWEIGHTED, centres)[:, 1:].T.copy()
    for place, column, shift in zip(X.places, X.numbers.columns, X.shifts, strict=True):
        sums[:, place] = np.einsum("ti,i", vectors, column - shift if shift else column)
    return sums
