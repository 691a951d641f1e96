"""Passes over X that treat each column on its own: sums, correlations and copies."""

import numpy as np

from fastreg.core.kernels.predict import row_dot
from fastreg.core.kernels.products import NOTHING_AHEAD, PANEL, add_products
from fastreg.core.kernels.storage import (
    BLOCK,
    entries,
    fill_block,
    from_both_ends,
    new_block,
    share,
)
from fastreg.data.designs import Compressed, Design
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
from fastreg.jit.simd import LANES, add_scaled, address_of, fma, load, prefetch, splat, store, total

STRIP = 1024  # The most columns in a task.


@helper
def _down_columns(
    X: Array, origin: Array, vectors: Array, span: tuple[int, int], sums: Array
) -> None:
    """`correlate_dense` for X with adjacent rows, over whole vectors of them."""
    columns, (start, stop) = X.T, span
    if len(origin) == 0:
        for top in range(start, stop, 1024):
            extent = 0, len(vectors) - 2, X.shape[1], min(1024, stop - top)
            add_products(vectors[:, top:], columns[:, top:], sums, extent, False, NOTHING_AHEAD)
        return
    for j in range(X.shape[1]):
        first = cross = second = splat(0.0)
        for i in range(start, stop, LANES):
            x = load(columns, (j, i)) - origin[j]
            weighted = x * load(vectors, (0, i))
            first, second = first + weighted, fma(weighted, x, second)
            cross = fma(x, load(vectors, (1, i)), cross)
        sums[0, j], sums[1, j], sums[2, j] = total(first), total(cross), total(second)


@helper
def _along_rows(
    X: Array, origin: Array, vectors: Array, span: tuple[int, int], sums: Array
) -> None:
    """`correlate_dense` for X with adjacent columns, eight rows at a time."""
    count, width = len(vectors) - 2, X.shape[1]
    for i in range(span[0], span[1], 8):
        for j in range(0, width if len(origin) else 0, LANES):
            first, cross, second = load(sums, (0, j)), load(sums, (1, j)), load(sums, (2, j))
            for k in range(8):
                x = load(X, (i + k, j)) - load(origin, j)
                weighted = x * vectors[0, np.uint64(i + k)]
                first, second = first + weighted, fma(weighted, x, second)
                cross = fma(x, vectors[1, np.uint64(i + k)], cross)
            store(sums, (0, j), first)
            store(sums, (1, j), cross)
            store(sums, (2, j), second)
        # Pieces of the rows stay in cache for every vector, while the next rows are fetched.
        for left in range(0, 0 if len(origin) else width, 256):
            for t in range(count):
                v = vectors[t, i:]
                a, b, c, d, e, f, g, h = v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]
                for j in range(left, min(left + 256, width), LANES):
                    prefetch(address_of(X, (i + 8 + t, j)))
                    low = fma(a, load(X, (i, j)), fma(b, load(X, (i + 1, j)), load(sums, (t, j))))
                    low = fma(c, load(X, (i + 2, j)), fma(d, load(X, (i + 3, j)), low))
                    high = fma(e, load(X, (i + 4, j)), f * load(X, (i + 5, j)))
                    high = fma(g, load(X, (i + 6, j)), fma(h, load(X, (i + 7, j)), high))
                    store(sums, (t, j), low + high)


@helper
def _correlate(X: Array, origin: Array, vectors: Array, span: tuple[int, int], sums: Array) -> None:
    start, stop = span
    fast_rows, fast_columns = start + ((stop - start) & -8), X.shape[1] & -8
    if X.strides[0] == X.itemsize:
        _down_columns(X[:, :fast_columns], origin, vectors, (start, fast_rows), sums)
    elif X.strides[1] == X.itemsize:
        _along_rows(X[:, :fast_columns], origin, vectors, (start, fast_rows), sums)
    else:
        fast_rows = start
    for i in range(start if fast_columns < X.shape[1] else fast_rows, stop):
        for j in range(fast_columns if i < fast_rows else 0, X.shape[1]):
            x = X[i, j] - origin[j] if len(origin) else np.float64(X[i, j])
            for t in range(len(vectors) - 2):
                sums[t, j] += x * vectors[t, i]
            if len(origin):
                sums[2, j] += x * x * vectors[0, i]


@kernel
def correlate_dense(X: Borrowed, origin: Array, vectors: Array, parts: Array) -> None:
    """Fill each of the zeroed `parts` with vectors·X, from an equal share of the rows.

    Both have two spare rows of zeros. Given an `origin`, subtract it from X first; then there are
    two vectors, and a third row gets vectors[0]·X².
    """
    strips = (X.shape[1] + STRIP - 1) // STRIP
    if strips > 1:  # Round the tasks up to a multiple of 16, which most machines share evenly.
        strips = min(strips + -strips % max(16 // len(parts), 1), X.shape[1] // 256)
    width = (X.shape[1] + 8 * strips - 1) // (8 * strips) * 8
    for task in prange(len(parts) * strips):
        part, strip = divmod(signed(task), strips)
        first, last = strip * width, (strip + 1) * width
        span = share(len(X), part, len(parts))
        _correlate(X[:, first:last], origin[first:last], vectors, span, parts[part, :, first:last])


@helper
def _correlate_entries(
    X: Compressed, vectors: Array, span: tuple[int, int], sums: Array, lanes: Array
) -> None:
    for j in range(span[0], span[1]):
        if len(sums) == 1:
            sums[0, j] = row_dot(X, j, vectors[:, 0])
            continue
        for first in range(0, len(sums), 2 * LANES):
            low = high = splat(0.0)
            for k in entries(X, j):
                low = fma(X.values[k], load(vectors, (X.indices[k], first)), low)
                high = fma(X.values[k], load(vectors, (X.indices[k], first + LANES)), high)
            store(lanes, 0, low)
            store(lanes, LANES, high)
            for t in range(first, min(first + 2 * LANES, len(sums))):
                sums[t, j] = lanes[t - first]


@allocating
def _correlate_sparse_task(
    X: Compressed, vectors: Array, span: tuple[int, int], sums: Array
) -> None:
    _correlate_entries(X, vectors, span, sums, np.empty(2 * LANES))


@kernel
def correlate_sparse(X: Design, vectors: Array, sums: Array, n_tasks: int) -> None:
    """sums = vectorsᵀ·X for CSC X. Several vectors are the columns of a padded array."""
    for task in prange(n_tasks):
        _correlate_sparse_task(X, vectors, share(X.n_columns, signed(task), n_tasks), sums)


@helper
def _describe_task(
    X: Compressed, weights: Array, y: Array, span: tuple[int, int], sums: Array
) -> None:
    for j in range(span[0], span[1]):
        first = cross = second = 0.0
        for k in entries(X, j):
            i, x = X.indices[k], X.values[k]
            weighted = x * weights[i] if len(weights) else x
            first, cross, second = (
                first + weighted,
                fma(weighted, y[i], cross),
                fma(weighted, x, second),
            )
        sums[0, j], sums[1, j], sums[2, j] = first, cross, second


@kernel
def describe_sparse(X: Design, weights: Borrowed, y: Array, sums: Array, n_tasks: int) -> None:
    """The weighted sums of x, x·y and x² for each column of CSC X."""
    for task in prange(n_tasks):
        _describe_task(X, weights, y, share(X.n_columns, signed(task), n_tasks), sums)


@kernel
def copy_centred(X: Borrowed, chosen: Array, centres: Array, roots: Array, target: Array) -> None:
    """target[k] = (X[:, chosen[k]] - centres[0, k] - centres[1, k])·roots."""
    for task in prange((len(X) + 15) >> 4):
        start = 16 * signed(task)
        for k in range(len(chosen)):
            column, copied = X[start:, chosen[k]], target[k, start:]
            for i in range(min(16, len(X) - start)):
                copied[i] = (column[i] - centres[0, k] - centres[1, k]) * roots[start + i]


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
        top = first + PANEL * from_both_ends(signed(task), panels)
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


@helper
def _scale_rows(X: Array, means: Array, gains: Array, panel: Array) -> None:
    if X.strides[0] > X.strides[1]:
        for i in range(len(X)):
            for j in range(len(means)):
                panel[i, j] = (X[i, j] - means[j]) * gains[j]
    else:
        for j in range(len(means)):
            for i in range(len(X)):
                panel[i, j] = (X[i, j] - means[j]) * gains[j]


@kernel
def scale_panel(X: Borrowed, means: Array, gains: Array, panel: Array, n_tasks: int) -> None:
    """panel = (X - means)·gains, in the panel's precision and in memory order."""
    for task in prange(n_tasks):
        first, last = share(len(means), signed(task), n_tasks)
        _scale_rows(X[:, first:last], means[first:last], gains[first:last], panel[:, first:last])


@serial
def combine(columns: Array, coefs: Array, fitted: Array) -> None:
    """fitted += coefs·columns, skipping the zeros."""
    for j in range(coefs.shape[1]):
        for t in range(len(coefs)):
            if coefs[t, j]:
                add_scaled(fitted[t], coefs[t, j], columns[j], fitted.shape[1])
