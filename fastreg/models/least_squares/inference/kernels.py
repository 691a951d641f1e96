"""The passes over the rows that inference needs. Most are models for `core.scores.sum_over_rows`.

A *whitener* has a row for each orthonormal coordinate, the intercept's last. Its columns are those
of X, and then one for a column of ones.
"""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS
from fastreg.core.kernels.products import NOTHING_AHEAD, add_products, mix_rows
from fastreg.core.kernels.scores import ROWS, load_centred, sum_scores, weigh
from fastreg.core.kernels.storage import (
    Rows,
    fill_block,
    fill_dense,
    from_both_ends,
    new_block,
    number_at,
    pick,
    share,
)
from fastreg.data.designs import Design, Table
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
from fastreg.jit.simd import LANES, fill, fma, if_less, load, splat, sqrt, store, total


class RowByRow(NamedTuple):
    """Sums nothing, but fills in each row's weighted residual and leverage."""

    header: Array  # Of packed moments, for its means.
    whitener: Array  # It has no rows if the leverages are not wanted.
    coef: Array
    residuals: Array  # Times the roots of the weights.
    leverages: Array


class Independent(NamedTuple):
    """Sums the filling of HC0 to HC3, as uncentred packed moments that count the lone rows."""

    header: Array
    whitener: Array
    coef: Array
    power: int  # Of one minus the leverage, by which each squared residual is divided.
    lone_margin: float  # A row with leverage this close to 1 is lone.


class ByCluster(NamedTuple):
    """Sums y·[row - means, 1] by cluster. The data has no weights, and y's mean reads as zero."""

    header: Array
    codes: Array


class InOrder(NamedTuple):
    """Sums the products of the whitened sums of `ByCluster`, one cluster after another."""

    header: Array
    whitener: Array
    codes: Array
    order: Array  # The rows by cluster, or EVERY.
    bounds: Array  # Of each cluster in that order.


class Lagged(NamedTuple):
    """Sums the products of the whitened moving sums of y·[row - means, 1], as packed moments.

    Two rows l apart share lags + 1 - l windows, which is Newey and West's weight but for a factor.
    So the cost does not depend on the lags. The data is as for `ByCluster`.
    """

    header: Array
    whitener: Array
    lags: int


@serial
def fill_offsets(header: Array, coefs: Borrowed, intercepts: Array, offsets: Array) -> None:
    """For each target, the fit at the means less the mean of y."""
    p = coefs.shape[1]
    for t in range(len(coefs)):
        near, far = header[ORIGIN, p + t], header[OFFSET, p + t]
        for j in range(p):
            near, far = (
                near - header[ORIGIN, j] * coefs[t, j],
                far - header[OFFSET, j] * coefs[t, j],
            )
        offsets[t] = intercepts[t] - (near + far)


@helper
def _take_residuals(coef: Array, rows: Array, length: int, residuals: Array) -> None:
    """From a block of `load_centred`, whose y then gives way to the weighted ones."""
    p, roots = len(coef), rows[-1]
    for i in range(0, length, LANES):
        residual = load(rows, (p, i))
        for j in range(p):
            residual = fma(-coef[j], load(rows, (j, i)), residual)
        store(residuals, i, residual)
        store(rows, (p, i), load(roots, i))


@sum_scores.of(RowByRow)
def _fill_rows(model: RowByRow, data: Rows, start: int, stop: int, sums: Array) -> None:
    (count, width), every = model.whitener.shape, np.empty(0, np.int64)
    rows, scores = new_block(width, ROWS + 8), new_block(count + 1, ROWS + 8)
    own = new_block(2, ROWS + 8)
    for first in range(start, stop, ROWS):
        length = min(ROWS, stop - first)
        load_centred(data, model.header, (first, length), every, rows)
        _take_residuals(model.coef, rows, length, own[0])
        residuals, leverages = model.residuals[first:], model.leverages[first:]
        for i in range(length):
            residuals[i] = own[0, i]
        if count:
            mix_rows(model.whitener, rows, scores, length)
            for i in range(0, length, LANES):
                leverage = splat(0.0)
                for j in range(count):
                    leverage = fma(load(scores, (j, i)), load(scores, (j, i)), leverage)
                store(own, (1, i), leverage)
            for i in range(length):
                leverages[i] = own[1, i]


@sum_scores.of(Independent)
def _sum_independent(model: Independent, data: Rows, start: int, stop: int, sums: Array) -> None:
    (count, width), every = model.whitener.shape, np.empty(0, np.int64)
    rows, scores = new_block(width, ROWS + 8), new_block(count + 1, ROWS + 8)
    residuals, lone = np.zeros(ROWS + 8), splat(0.0)
    for first in range(start, stop, ROWS):
        length = min(ROWS, stop - first)
        load_centred(data, model.header, (first, length), every, rows)
        _take_residuals(model.coef, rows, length, residuals)
        mix_rows(model.whitener, rows, scores, length)
        for i in range(0, length, LANES):
            scale, freedom = load(residuals, i), splat(1.0)
            for j in range(count):
                freedom = freedom - load(scores, (j, i)) * load(scores, (j, i))
            if model.power:
                scale = scale / (freedom if model.power == 2 else sqrt(freedom))
            # A lone row has no residual to tell of.
            scale = if_less(model.lone_margin, freedom, scale, 0.0)
            lone = lone + if_less(model.lone_margin, freedom, 0.0, 1.0)
            for j in range(count):
                store(scores, (j, i), load(scores, (j, i)) * scale)
        add_products(scores, scores, sums[MATRIX:], (0, count, count, length), True, NOTHING_AHEAD)
    sums[TOTALS, COUNT] = total(lone)


@inline
def _add_score(rows: Array, i: int, own: Array) -> None:
    """Add y·[X 1], for one row of a block."""
    p = len(own) - 1
    factor = rows[p, i]
    for j in range(p):
        own[j] = fma(factor, rows[j, i], own[j])
    own[p] += factor


@sum_scores.of(ByCluster)
def _sum_by_cluster(model: ByCluster, data: Rows, start: int, stop: int, sums: Array) -> None:
    p, every = sums.shape[1] - 1, np.empty(0, np.int64)
    rows = new_block(p + 1, ROWS + 8)
    for first in range(start, stop, ROWS):
        length, codes = min(ROWS, stop - first), model.codes[first:]
        load_centred(data, model.header, (first, length), every, rows)
        for i in range(length):
            _add_score(rows, i, sums[np.uint64(codes[i])])


@helper
def _add_whitened(whitener: Array, rows: Array, length: int, scores: Array, sums: Array) -> None:
    mix_rows(whitener, rows, scores, length)
    extent = 0, len(whitener), len(whitener), length
    add_products(scores, scores, sums[MATRIX:], extent, True, NOTHING_AHEAD)


@sum_scores.of(InOrder)
def _sum_in_order(model: InOrder, data: Rows, start: int, stop: int, sums: Array) -> None:
    (X, factors, no_weights), (count, width), bounds = data, model.whitener.shape, model.bounds
    rows, scores = new_block(width, ROWS + 8), new_block(count + 1, ROWS + 8)
    closed, own, filled = new_block(width, ROWS + 8), np.zeros(width), 0
    # A task takes the whole of each cluster that begins in its share of the rows.
    cluster = model.codes[pick(model.order, start)]
    cluster += bounds[cluster] < start
    end = bounds[model.codes[pick(model.order, stop - 1)] + 1]
    for first in range(bounds[cluster], end, ROWS):
        length = min(ROWS, end - first)
        fill_block(X, model.order, first, length, rows)
        fill_dense(factors, model.order, first, length, rows[width - 1 :])
        weigh(rows, width - 1, model.header, no_weights, (first, length))
        for i in range(length):
            _add_score(rows, i, own)
            if first + i + 1 == bounds[cluster + 1]:
                for j in range(width):
                    closed[j, np.uint64(filled)], own[j] = own[j], 0.0
                cluster, filled = cluster + 1, filled + 1
                if filled == ROWS:
                    _add_whitened(model.whitener, closed, ROWS, scores, sums)
                    filled = 0
    for j in range(width):
        fill(closed[j, filled:], 0.0, ROWS - filled)
    _add_whitened(model.whitener, closed, filled, scores, sums)


@helper
def _slide(rows: Array, length: int, first: int, recent: Array, windows: Array) -> None:
    """Replace a block's [X y] by the moving sums of y·[X 1]. `recent` is a ring of their terms."""
    width, size = recent.shape
    factors = rows[width - 1]
    for j in range(width):
        row, ring, window, slot = rows[j], recent[j], windows[j], first % size
        for i in range(length):
            term = factors[i] * (row[i] if j < width - 1 else 1.0)
            window += term - ring[np.uint64(slot)]
            row[i], ring[np.uint64(slot)] = window, term
            slot = slot + 1 if slot + 1 < size else 0
        windows[j] = window


@sum_scores.of(Lagged)
def _sum_lagged(model: Lagged, data: Rows, start: int, stop: int, sums: Array) -> None:
    (count, width), n, every = model.whitener.shape, len(data[1]), np.empty(0, np.int64)
    rows, scores = new_block(width, ROWS + 8), new_block(count + 1, ROWS + 8)
    recent, windows = np.zeros((width, model.lags + 1)), np.zeros(width)
    # Earlier rows fill the first window, and the last windows run off the end.
    first, end = max(start - model.lags, 0), stop + model.lags * (stop == n)
    while first < end:
        length = min(ROWS, (start if first < start else stop if first < stop else end) - first)
        if first < stop:
            load_centred(data, model.header, (first, length), every, rows)
        else:
            for j in range(width):
                fill(rows[j], 0.0, ROWS)
        _slide(rows, length, first, recent, windows)
        if first >= start:
            _add_whitened(model.whitener, rows, length, scores, sums)
        first += length


@allocating
def _table_forms(X: Table, matrix: Array, span: tuple[int, int], out: Array) -> None:
    count = len(X.places) + 1
    terms, values = np.zeros(count + len(X.codes), np.uint64), np.ones(count + len(X.codes))
    terms[0] = X.n_columns
    for j in range(count - 1):
        terms[j + 1] = X.places[j]
    for i in range(span[0], span[1]):
        for j in range(count - 1):
            values[j + 1] = number_at(X, j, i)
        for j in range(len(X.codes)):
            terms[count + j], values[count + j] = max(X.codes[j, i], 0), X.codes[j, i] >= 0
        form = 0.0
        for a in range(len(terms)):
            row = matrix[terms[a]]
            part = 0.5 * row[terms[a]] * values[a]
            for b in range(a):
                part = fma(row[terms[b]], values[b], part)
            form = fma(part, values[a], form)
        out[i] = 2.0 * form


@kernel
def table_forms(X: Design, matrix: Array, span: tuple[int, int], out: Array, n_tasks: int) -> None:
    """Fill a span of `out` with [row 1]·matrix·[row 1]ᵀ, for a table and a symmetric matrix."""
    for task in prange(n_tasks):
        start, stop = share(span[1] - span[0], signed(task), n_tasks)
        _table_forms(X, matrix, (span[0] + start, span[0] + stop), out)


@helper
def _add_lagged_levels(
    codes: Array, column: int, factors: Array, decay: Array, span: tuple[int, int], out: Array
) -> None:
    for i in range(span[0], span[1]):
        if codes[column, i] >= 0:
            row, factor = out[codes[column, i] + 1], factors[i]
            for lag in range(min(len(decay), i + 1)):
                earlier = np.uint64(i - lag)
                product = factor * decay[lag] * factors[earlier]
                for j in range(len(codes)):
                    row[np.uint64(codes[j, earlier] + 1)] += product


@kernel
def add_lagged_levels(
    codes: Borrowed, factors: Array, decay: Array, span: tuple[int, int], out: Array
) -> None:
    """For a span of rows i: out[a + 1, b + 1] += decay[l]·factors[i]·factors[i - l].

    Row i has the term a, and row i - l the term b.
    """
    for column in prange(len(codes)):
        _add_lagged_levels(codes, signed(column), factors, decay, span, out)


@allocating
def _add_cluster_levels(
    codes: Array, column: int, factors: Array, order: Array, bounds: Array, out: Array
) -> None:
    sums, owners = np.zeros(len(out)), np.full(len(out), -1)
    terms, values = np.empty(len(out), np.uint64), np.empty(len(out))
    for cluster in range(len(bounds) - 1):
        count = own = 0
        for j in range(column + 1):
            own = count
            for at in range(bounds[cluster], bounds[cluster + 1]):
                row = np.uint64(pick(order, at))
                term = np.uint64(codes[j, row] + 1)
                if term and owners[term] != cluster:
                    owners[term], sums[term], terms[count] = cluster, 0.0, term
                    count += 1
                sums[term] += factors[row]
        for b in range(count):
            values[b] = sums[terms[b]]
        for a in range(own, count):
            products, value = out[terms[a]], values[a]
            for b in range(a):
                products[terms[b]] += value * values[b]
            products[terms[a]] += 0.5 * value * value


@kernel
def add_cluster_levels(
    codes: Borrowed, factors: Array, order: Array, bounds: Array, out: Array
) -> None:
    """Add the products of each cluster's sums of factors for terms a and b to out[a + 1, b + 1].

    Each product goes to one side of the diagonal, and half of each square goes on it.
    """
    for task in prange(len(codes)):
        column = from_both_ends(signed(task), len(codes))
        _add_cluster_levels(codes, column, factors, order, bounds, out)
