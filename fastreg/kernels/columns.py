"""Passes over X that treat each column on its own: sums, correlations and copies."""

from typing import Any

import numpy as np

from fastreg.kernels.jit import Array, Borrowed, allocating, kernel, prange, serial
from fastreg.kernels.products import NOTHING_AHEAD, PANEL, add_products
from fastreg.kernels.simd import (
    LANES,
    add_scaled,
    copy,
    fill,
    fma,
    load,
    padded,
    splat,
    store,
    total,
)
from fastreg.kernels.storage import (
    BLOCK,
    Compressed,
    Design,
    fill_block,
    fill_dense,
    new_block,
    share,
)

STRIP = 192  # Columns a task.


@allocating
def _correlate_task(
    X: Array, origin: Array, vectors: Array, span: tuple[int, int], sums: Array, first: int
) -> None:
    width, n_vectors = min(STRIP, X.shape[1] - first), len(vectors)
    strip, every = X[:, first : first + width], np.empty(0, np.int64)
    block, against = new_block(width, BLOCK), new_block(n_vectors, BLOCK)
    products = np.zeros((len(against), len(block)))
    for start in range(span[0], span[1], BLOCK):
        count = min(BLOCK, span[1] - start)
        fill_dense(strip, every, start, count, block)
        for t in range(n_vectors):
            copy(against[t], vectors[t, start:], count)
            fill(against[t, count:], 0.0, padded(count) - count)
        for j in range(width if len(origin) else 0):
            even = splat(0.0)
            for i in range(0, count, LANES):
                shifted = load(block, (j, i)) - origin[first + j]
                store(block, (j, i), shifted)
                even = fma(shifted * shifted, load(against, (0, i)), even)
            sums[n_vectors, first + j] += total(even)
        add_products(against, block, products, (0, n_vectors, width, count), False, NOTHING_AHEAD)
    for t in range(n_vectors):
        for j in range(width):
            sums[t, first + j] += products[t, j]


@kernel
def correlate_dense(X: Borrowed, origin: Array, vectors: Array, parts: Array) -> None:
    """Add vectors·X to each of `parts`, from an equal share of the rows.

    Given an `origin`, subtract it from X first, and add vectors[0]·X² in one more row.
    """
    strips = (X.shape[1] + STRIP - 1) // STRIP
    for task in prange(len(parts) * strips):
        part, strip = divmod(np.int64(task), strips)
        span = share(len(X), part, len(parts))
        _correlate_task(X, origin, vectors, span, parts[part], strip * STRIP)


@allocating
def _correlate_sparse_task(
    X: Compressed, vectors: Array, span: tuple[int, int], sums: Array
) -> None:
    lanes = np.empty(LANES)
    for j in range(span[0], span[1]):
        values = X.values[X.starts[j] : X.starts[j + 1]]
        rows = X.indices[X.starts[j] : X.starts[j + 1]]
        if len(sums) == 1:
            result = 0.0
            for k in range(len(rows)):
                result = fma(values[k], vectors[rows[k], 0], result)
            sums[0, j] = result
            continue
        for first in range(0, len(sums), LANES):
            partial = splat(0.0)
            for k in range(len(rows)):
                partial = fma(values[k], load(vectors, (rows[k], first)), partial)
            store(lanes, 0, partial)
            for t in range(first, min(first + LANES, len(sums))):
                sums[t, j] = lanes[t - first]


@kernel
def correlate_sparse(X: Design, vectors: Array, sums: Array, n_tasks: int) -> None:
    """sums = vectorsᵀ·X for CSC X. Several vectors are the columns of a padded array."""
    for task in prange(n_tasks):
        _correlate_sparse_task(X, vectors, share(X.n_columns, np.int64(task), n_tasks), sums)


@allocating
def _describe_task(
    X: Compressed, weights: Array, y: Array, span: tuple[int, int], sums: Array
) -> None:
    for j in range(span[0], span[1]):
        values = X.values[X.starts[j] : X.starts[j + 1]]
        rows = X.indices[X.starts[j] : X.starts[j + 1]]
        first = cross = second = 0.0
        for k in range(len(rows)):
            weighted = values[k] * weights[rows[k]] if len(weights) else values[k]
            first += weighted
            cross = fma(weighted, y[rows[k]], cross)
            second = fma(weighted, values[k], second)
        sums[0, j], sums[1, j], sums[2, j] = first, cross, second


@kernel
def describe_sparse(X: Design, weights: Borrowed, y: Array, sums: Array, n_tasks: int) -> None:
    """The weighted sums of x, x·y and x² for each column of CSC X."""
    for task in prange(n_tasks):
        _describe_task(X, weights, y, share(X.n_columns, np.int64(task), n_tasks), sums)


@kernel
def copy_centred(X: Borrowed, chosen: Array, centres: Array, roots: Array, target: Array) -> None:
    """target[k] = (X[:, chosen[k]] - centres[0, k] - centres[1, k])·roots."""
    for group in prange((len(chosen) + 7) >> 3):
        for i in range(len(X)):
            for k in range(8 * group, min(8 * np.int64(group) + 8, len(chosen))):
                target[k, i] = (X[i, chosen[k]] - centres[0, k] - centres[1, k]) * roots[i]


@allocating
def _extend_panel(columns: Array, length: int, top: int, bottom: int, gram: Array) -> None:
    panel, products = columns[top:], np.zeros((PANEL, bottom + 4))
    for start in range(0, length, 512):
        extent = (0, bottom - top, bottom, min(512, length - start))
        add_products(panel[:, start:], columns[:, start:], products, extent, False, NOTHING_AHEAD)
    for j in range(bottom):
        for i in range(max(top, j), bottom):
            gram[i, j] = gram[j, i] = products[i - top, j]


@kernel
def extend_gram(columns: Array, length: int, first: int, last: int, gram: Array) -> None:
    """Fill rows and columns `first` to `last` of the Gram matrix of a block."""
    panels = (last - first + PANEL - 1) // PANEL
    for task in prange(panels):
        # Later panels are longer, so each thread takes them from both ends.
        turn = np.int64(task)
        top = first + PANEL * (panels - 1 - (turn >> 1) if turn & 1 else turn >> 1)
        _extend_panel(columns, length, top, min(top + PANEL, last), gram)


@serial
def centred_rows(X: Design, span: tuple[int, int], centres: Array, target: Array) -> None:
    """target = (X[span] - centres[0] - centres[1])ᵀ, for any design."""
    block, every = new_block(len(target), BLOCK), np.empty(0, np.int64)
    for start in range(span[0], span[1], BLOCK):
        count = min(BLOCK, span[1] - start)
        fill_block(X, every, start, count, block)
        for j in range(len(target)):
            column, origin, offset = target[j, start - span[0] :], centres[0, j], centres[1, j]
            for i in range(count):
                column[i] = block[j, i] - origin - offset


@serial
def scale_panel(X: Borrowed, first: int, means: Array, gains: Array, panel: Array) -> None:
    """panel = (X[:, first:] - means)·gains, in the panel's precision and in memory order."""
    source, (n, width) = X[:, first:], panel.shape
    if X.strides[0] > X.strides[1]:
        for i in range(n):
            for j in range(width):
                panel[i, j] = (source[i, j] - means[j]) * gains[j]
    else:
        for j in range(width):
            for i in range(n):
                panel[i, j] = (source[i, j] - means[j]) * gains[j]


@serial
def combine(columns: Array, coefs: Array, fitted: Array) -> None:
    """fitted += coefs·columns, skipping the zeros."""
    for j in range(coefs.shape[1]):
        for t in range(len(coefs)):
            if coefs[t, j]:
                add_scaled(fitted[t], coefs[t, j], columns[j], fitted.shape[1])


@serial
def combine_sparse(S: Any, coefs: Array, fitted: Array) -> None:
    """As `combine`, for the columns of a `SparseSet`."""
    for t in range(len(coefs)):
        for j in range(coefs.shape[1]):
            if coefs[t, j]:
                for k in range(S.spans[j, 0], S.spans[j, 1]):
                    fitted[t, S.indices[k]] += coefs[t, j] * S.values[k]
