"""Sums over the rows of their scores: linear functions of the centred, weighted [X y].

The type of the model selects what is summed. `leverage` adds two more.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.moments import MATRIX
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
from fastreg.jit.simd import LANES, dot, fill, fma, if_less, load, splat, sqrt, store, total

ROWS = 64  # Few enough that a block's scores stay in cache.


class Contrasts(NamedTuple):
    """Sums each score times each column of X, and then times itself: scores × (columns + 1)."""

    header: Array  # Of packed moments, for its means.
    matrix: Array  # Scores × (columns + targets).


class Sandwich(NamedTuple):
    """Sums the residuals' squares, and the filling of a robust covariance.

    The sums are uncentred packed moments of the filling, with the intercept's score last. Four more
    rows follow it, from `BY_RESIDUAL` to `TALLIES`.
    """

    header: Array
    matrix: Array  # The rows that give orthonormal scores, if any, and then the residual.
    offset: float  # The fit at the means, less the mean of y.
    intercept_score: float  # Of a unit weight.
    y_origin: float  # A value of y, about which to sum it if nothing is centred.
    power: int  # Of one minus the leverage, by which each squared residual is divided.
    lone_margin: float  # A row with leverage this close to 1 is lone. Zero skips the filling.


BY_RESIDUAL, BY_ONE = -4, -3
"""Each column's weighted product with the residuals and, if nothing is centred, with ones."""
ABOUT_ORIGIN = -2
"""If nothing is centred, the weighted sum and squares of y less its origin."""
TALLIES = -1
"""The RSS, the squares of y, the weighted sum of the residuals, and the number of lone rows."""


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


@helper
def _add_residuals(
    model: Sandwich, rows: Array, residuals: Array, length: int, sums: Array
) -> None:
    p, roots = model.matrix.shape[1] - 1, rows[-1]
    for i in range(0, length, LANES):
        store(residuals, i, fma(-model.offset, load(roots, i), load(residuals, i)))
    sums[TALLIES, 0] += dot(residuals, residuals, length)
    sums[TALLIES, 1] += dot(rows[p], rows[p], length)
    sums[TALLIES, 2] += dot(residuals, roots, length)
    for j in range(p):
        sums[BY_RESIDUAL, j] += dot(rows[j], residuals, length)
    if not model.intercept_score:
        for j in range(p):
            sums[BY_ONE, j] += dot(rows[j], roots, length)
        for i in range(0, length, LANES):
            store(rows, (p, i), load(rows, (p, i)) - load(roots, i) * model.y_origin)
        sums[ABOUT_ORIGIN, 0] += dot(rows[p], roots, length)
        sums[ABOUT_ORIGIN, 1] += dot(rows[p], rows[p], length)


@helper
def _add_filling(model: Sandwich, roots: Array, scores: Array, length: int, sums: Array) -> None:
    last, lone = len(model.matrix) - 1, splat(0.0)
    for i in range(0, length, LANES):
        scale, freedom = load(scores, (last, i)), splat(1.0)
        store(scores, (last, i), load(roots, i) * model.intercept_score)
        for j in range(last + 1):
            freedom = freedom - load(scores, (j, i)) * load(scores, (j, i))
        if model.power:
            scale = scale / (freedom if model.power == 2 else sqrt(freedom))
        # A lone row has no residual to tell of.
        scale = if_less(model.lone_margin, freedom, scale, 0.0)
        lone = lone + if_less(model.lone_margin, freedom, 0.0, 1.0)
        for j in range(last + 1):
            store(scores, (j, i), load(scores, (j, i)) * scale)
    sums[TALLIES, 3] += total(lone)
    add_products(
        scores, scores, sums[MATRIX:], (0, last + 1, last + 1, length), True, NOTHING_AHEAD
    )


@sum_scores.of(Sandwich)
def _sum_filling(model: Sandwich, data: Rows, start: int, stop: int, sums: Array) -> None:
    (count, width), every = model.matrix.shape, np.empty(0, np.int64)
    rows, scores = new_block(width, ROWS + 8), new_block(count + 1, ROWS + 8)
    for first in range(start, stop, ROWS):
        length = min(ROWS, stop - first)
        load_centred(data, model.header, (first, length), every, rows)
        mix_rows(model.matrix, rows, scores, length)
        _add_residuals(model, rows, scores[count - 1], length, sums)
        if model.lone_margin:
            _add_filling(model, rows[-1], scores, length, sums)


@kernel
def add_scores(
    X: Design, responses: Responses, model: tuple[object, ...], span: tuple[int, int], parts: Array
) -> None:
    """Fill each of the zeroed `parts` with the sums over an equal share of a span of rows."""
    y, weights = responses
    for task in prange(len(parts)):
        start, stop = share(span[1] - span[0], signed(task), len(parts))
        sum_scores(model, (X, y, weights), span[0] + start, span[0] + stop, parts[task])
