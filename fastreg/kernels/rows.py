"""What gradient descent does with one row, for dense and CSR storage.

Dense rows are first staged in a buffer: float64, adjacent, and padded to whole vectors.
"""

from typing import Any

import numpy as np

from fastreg.kernels.chain import (
    CENTRE,
    CENTRE_DOT,
    CENTRE_NORM,
    COEF,
    DRIFT,
    FIRST,
    GAIN,
    L1_OWED,
    MASS,
    PAID,
    SCALE,
    SCALE_SUM,
    SQUARES,
    SUM,
    SUMMED,
    truncated,
)
from fastreg.kernels.jit import Array, by_storage, inline
from fastreg.kernels.predict import row_dot
from fastreg.kernels.simd import (
    LANES,
    address_of,
    fma,
    if_less,
    load,
    prefetch,
    splat,
    store,
    total,
    whole,
)
from fastreg.kernels.storage import Compressed, Design

Rows = Any
"""A dense run, as a 2-D array, or a whole CSR matrix."""


@inline
def entries(X: Compressed, i: int) -> range:
    return range(np.uint64(X.starts[i]), np.uint64(X.starts[i + 1]))


@by_storage
def rows_of(X: Array, buffer: Array) -> Rows:
    """Where `stage` leaves rows."""
    return buffer


@rows_of.of(Compressed)
def _sparse_rows(X: Compressed, buffer: Array) -> Rows:
    return X


@by_storage
def stage(X: Array, i: int, buffer: Array, slot: int) -> Any:
    """Make row i ready, and return its index in `rows_of`."""
    p = X.shape[1]
    if X.strides[1] == X.itemsize and p >= LANES:
        for j in range(0, whole(p), LANES):
            store(buffer, (slot, j), load(X, (i, j)))
        store(buffer, (slot, p - LANES), load(X, (i, p - LANES)))
    else:
        for j in range(p):
            buffer[np.uint64(slot), j] = X[np.uint64(i), j]
    return slot


@stage.of(Compressed)
def _stage_sparse(X: Compressed, i: int, buffer: Array, slot: int) -> int:
    return i


@by_storage
def fetch(X: Design, i: int, later: int) -> None:
    """Start loading row i, and whatever will be needed to find row `later`."""
    start, p = address_of(X, (i, 0)), X.shape[1]
    if X.strides[1] == X.itemsize:
        for line in range(start & -64, start + min(p * X.itemsize, 4096), 64):
            prefetch(line)
    else:
        for j in range(p):
            prefetch(start + j * X.strides[1])


@fetch.of(Compressed)
def _fetch_sparse(X: Compressed, i: int, later: int) -> None:
    prefetch(address_of(X.starts, later))
    start, stop = X.starts[i], X.starts[i + 1]
    for line in range(address_of(X.values, start) & -64, address_of(X.values, stop), 64):
        prefetch(line)
    for line in range(address_of(X.indices, start) & -64, address_of(X.indices, stop), 64):
        prefetch(line)


@by_storage
def plain_dot(R: Array, r: int, vectors: Array) -> Any:
    """The row times COEF."""
    width = R.shape[1]
    even, odd = load(R, (r, 0)) * load(vectors, (COEF, 0)), splat(0.0)
    for j in range(LANES, width - LANES, 2 * LANES):
        odd = fma(load(R, (r, j)), load(vectors, (COEF, j)), odd)
        even = fma(load(R, (r, j + LANES)), load(vectors, (COEF, j + LANES)), even)
    if not width & LANES:
        odd = fma(load(R, (r, width - LANES)), load(vectors, (COEF, width - LANES)), odd)
    return total(even + odd)


@plain_dot.of(Compressed)
def _plain_sparse_dot(R: Compressed, r: int, vectors: Array) -> Any:
    return row_dot(R, r, vectors[COEF])


@by_storage
def plain_add(R: Array, r: int, step: float, target: Array) -> None:
    """target += step·row."""
    for j in range(0, R.shape[1], LANES):
        store(target, j, fma(step, load(R, (r, j)), load(target, j)))


@plain_add.of(Compressed)
def _plain_sparse_add(R: Compressed, r: int, step: float, target: Array) -> None:
    for k in entries(R, r):
        target[R.indices[k]] = fma(step, R.values[k], target[R.indices[k]])


@by_storage
def pay_l1(R: Array, r: int, vectors: Array, state: Array, repeat: bool) -> None:
    """Truncate the coefficients that the row touches. Dense rows need no `repeat` in a batch."""
    scale, inverse, owed, past = state[SCALE], 1 / state[SCALE], state[L1_OWED], state[SCALE_SUM]
    for j in range(0, 0 if repeat else R.shape[1], LANES):
        old, paid = load(vectors, (COEF, j)), load(vectors, (PAID, j))
        new = truncated(old, owed * inverse, paid * inverse)
        store(vectors, (COEF, j), new)
        store(vectors, (PAID, j), fma(scale, new - old, paid))
        if past:
            store(vectors, (SUMMED, j), fma(past, old - new, load(vectors, (SUMMED, j))))


@pay_l1.of(Compressed)
def _pay_sparse_l1(R: Compressed, r: int, vectors: Array, state: Array, repeat: bool) -> None:
    scale, inverse, owed, past = state[SCALE], 1 / state[SCALE], state[L1_OWED], state[SCALE_SUM]
    for k in entries(R, r):
        j = R.indices[k]
        old = vectors[COEF, j]
        vectors[COEF, j] = new = truncated(old, owed * inverse, vectors[PAID, j] * inverse)
        vectors[PAID, j] += scale * (new - old)
        if past:
            vectors[SUMMED, j] += past * (old - new)


@by_storage
def centred_dot(R: Array, r: int, vectors: Array, state: Array, of: int) -> Any:
    """For z = row - CENTRE: z·vectors[of], Σ GAIN·z², and what `centred_add` adds to CENTRE_DOT."""
    product = norm = splat(0.0)
    for j in range(0, R.shape[1], LANES):
        z = load(R, (r, j)) - load(vectors, (CENTRE, j))
        product = fma(z, load(vectors, (of, j)), product)
        norm = fma(z * load(vectors, (GAIN, j)), z, norm)
    return total(product), total(norm), 0.0


@centred_dot.of(Compressed)
def _centred_sparse_dot(R: Compressed, r: int, vectors: Array, state: Array, of: int) -> Any:
    product = norm = overlap = 0.0
    coef, gain, centre = vectors[of], vectors[GAIN], vectors[CENTRE]
    for k in entries(R, r):
        j, x = R.indices[k], R.values[k]
        product = fma(x, coef[j], product)
        norm = fma(x * gain[j], x, norm)
        overlap = fma(x * gain[j], centre[j], overlap)
    product += state[DRIFT] * (overlap - state[CENTRE_NORM]) - state[CENTRE_DOT]
    return product, max(norm - 2 * overlap + state[CENTRE_NORM], 0.0), overlap


@by_storage
def centred_add(R: Array, r: int, step: float, vectors: Array, target: Array) -> Any:
    """target += step·GAIN·(row - CENTRE). Returns the multiple of GAIN·CENTRE left out."""
    for j in range(0, R.shape[1], LANES):
        z = (load(R, (r, j)) - load(vectors, (CENTRE, j))) * load(vectors, (GAIN, j))
        store(target, j, fma(step, z, load(target, j)))
    return 0.0


@centred_add.of(Compressed)
def _centred_sparse_add(R: Compressed, r: int, step: float, vectors: Array, target: Array) -> float:
    gain = vectors[GAIN]
    for k in entries(R, r):
        j = R.indices[k]
        target[j] = fma(step * R.values[k], gain[j], target[j])
    return -step


@by_storage
def observe(R: Array, r: int, weight: float, vectors: Array) -> None:
    """Add the row to the columns' statistics."""
    for j in range(0, R.shape[1], LANES):
        x, mass = load(R, (r, j)), load(vectors, (MASS, j))
        first = if_less(0.0, mass, load(vectors, (FIRST, j)), x)
        store(vectors, (FIRST, j), first)
        store(vectors, (MASS, j), mass + weight)
        weighted = weight * (x - first)
        store(vectors, (SUM, j), load(vectors, (SUM, j)) + weighted)
        store(vectors, (SQUARES, j), fma(weighted, x - first, load(vectors, (SQUARES, j))))


@observe.of(Compressed)
def _observe_sparse(R: Compressed, r: int, weight: float, vectors: Array) -> None:
    for k in entries(R, r):
        j, x = R.indices[k], R.values[k]
        vectors[FIRST, j] = first = if_less(0.0, vectors[MASS, j], vectors[FIRST, j], x)
        vectors[MASS, j] += weight
        vectors[SUM, j] += weight * (x - first)
        vectors[SQUARES, j] += weight * (x - first) ** 2


@by_storage
def is_dense(X: Design) -> Any:
    return True


@is_dense.of(Compressed)
def _is_not_dense(X: Compressed) -> bool:
    return False
