"""Sums over the rows of their scores: linear functions of the centred, weighted [X y].

The type of the model selects what is summed. Ridge's leave-one-out and inference add more.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.products import NOTHING_AHEAD, add_products, mix_rows
from fastreg.core.kernels.storage import (
    Responses,
    Rows,
    fill_block,
    fill_dense,
    new_block,
    share,
    width_of,
)
from fastreg.data.designs import Design
from fastreg.jit.decorators import (
    Array,
    allocating_by_storage,
    helper,
    inline,
    kernel,
    prange,
    signed,
)
from fastreg.jit.simd import LANES, dot, fill, load, store

ROWS = 64  # Few enough that a block's scores stay in cache.


class Contrasts(NamedTuple):
    """Sums each score times each column of X, and then times itself: scores × (columns + 1)."""

    header: Array  # Of packed moments, for its means.
    matrix: Array  # Scores × (columns + targets).


@inline
def weigh(rows: Array, width: int, centres: Array, weights: Array, span: tuple[int, int]) -> None:
    """Centre and weight a block's first `width` rows. Its last gets the roots of the weights."""
    (start, count), roots = span, rows[-1]
    for i in range(count):
        roots[i] = math.sqrt(weights[start + i]) if len(weights) else 1.0
    fill(roots[count:], 0.0, -count & (LANES - 1))
    for j in range(width):
        for i in range(0, count, LANES):
            centred = load(rows, (j, i)) - centres[0, j] - centres[1, j]
            store(rows, (j, i), centred * load(roots, i))


@helper
def load_centred(
    data: Rows, header: Array, span: tuple[int, int], every: Array, rows: Array
) -> None:
    """Fill a block with `count` rows of [X y] from `start`, and `weigh` them."""
    (X, y, weights), (start, count) = data, span
    fill_block(X, every, start, count, rows)
    fill_dense(y, every, start, count, rows[width_of(X) :])
    weigh(rows, width_of(X) + y.shape[1], header, weights, span)


@allocating_by_storage
def sum_scores(model: Contrasts, data: Rows, start: int, stop: int, sums: Array) -> None:
    (count, width), p, every = model.matrix.shape, width_of(data[0]), np.empty(0, np.int64)
    rows, scores = new_block(width, ROWS + 8), new_block(count + 1, ROWS + 8)
    products = new_block(count, p + 4)
    for first in range(start, stop, ROWS):
        length = min(ROWS, stop - first)
        load_centred(data, model.header, (first, length), every, rows)
        mix_rows(model.matrix, rows, scores, length)
        add_products(scores, rows, products, (0, count, p, length), False, NOTHING_AHEAD)
        for k in range(count):
            sums[k, p] += dot(scores[k], scores[k], length)
    for k in range(count):
        for j in range(p):
            sums[k, j] = products[k, j]


@kernel
def add_scores(
    X: Design, responses: Responses, model: tuple[object, ...], span: tuple[int, int], parts: Array
) -> None:
    """Fill each of the zeroed `parts` with the sums over an equal share of a span of rows."""
    y, weights = responses
    for task in prange(len(parts)):
        start, stop = share(span[1] - span[0], signed(task), len(parts))
        sum_scores(model, (X, y, weights), span[0] + start, span[0] + stop, parts[task])
