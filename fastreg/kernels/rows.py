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
    MASS,
    PAID,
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
        length = min(p * X.itemsize, 4096)
        for offset in range(0, length, 64):
            prefetch(start + offset)
        prefetch(start + length - 1)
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
    even = odd = splat(0.0)
    for j in range(0, R.shape[1], LANES):
        even, odd = odd, fma(load(vectors, (COEF, j)), load(R, (r, j)), even)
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


L1Terms = tuple[float, float, float, float]
"""A chain's SCALE, its inverse, L1_OWED and SCALE_SUM."""


@inline
def _paying(coef: Any, j: int, vectors: Array, terms: L1Terms) -> Any:
    """A vector of coefficients from column j, truncated, with the payment recorded."""
    (scale, inverse, owed, _), paid = terms, load(vectors, (PAID, j))
    new = truncated(coef, owed * inverse, paid * inverse)
    store(vectors, (PAID, j), fma(scale, new - coef, paid))
    return new


@inline
def _replace(old: Any, new: Any, j: int, vectors: Array, past: float) -> None:
    store(vectors, (COEF, j), new)
    if past:
        store(vectors, (SUMMED, j), fma(past, old - new, load(vectors, (SUMMED, j))))


@by_storage
def pay_l1(R: Array, r: int, vectors: Array, terms: L1Terms) -> None:
    """Truncate the coefficients that the row touches."""
    for j in range(0, R.shape[1], LANES):
        old = load(vectors, (COEF, j))
        _replace(old, _paying(old, j, vectors, terms), j, vectors, terms[3])


@pay_l1.of(Compressed)
def _pay_sparse_l1(R: Compressed, r: int, vectors: Array, terms: L1Terms) -> None:
    scale, inverse, owed, past = terms
    for k in entries(R, r):
        j = R.indices[k]
        old = vectors[COEF, j]
        vectors[COEF, j] = new = truncated(old, owed * inverse, vectors[PAID, j] * inverse)
        vectors[PAID, j] += scale * (new - old)
        if past:
            vectors[SUMMED, j] += past * (old - new)


@by_storage
def plain_step(R: Array, r: int, then: int, step: float, vectors: Array, terms: L1Terms) -> Any:
    """Add step·row to COEF and pay any L1 penalty. Return `plain_dot` of row `then`."""
    even = odd = splat(0.0)
    for j in range(0, R.shape[1], LANES):
        old = load(vectors, (COEF, j))
        new = fma(step, load(R, (r, j)), old)
        if terms[2]:
            new = _paying(new, j, vectors, terms)
        _replace(old, new, j, vectors, terms[3])
        even, odd = odd, fma(new, load(R, (then, j)), even)
    return total(even + odd)


@plain_step.of(Compressed)
def _plain_sparse_step(
    R: Compressed, r: int, then: int, step: float, vectors: Array, terms: L1Terms
) -> Any:
    plain_add(R, r, step, vectors[COEF])
    if terms[3]:
        plain_add(R, r, -terms[3] * step, vectors[SUMMED])
    if terms[2]:
        pay_l1(R, r, vectors, terms)
    return plain_dot(R, then, vectors) if then >= 0 else 0.0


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
def centred_step(R: Array, r: int, then: int, step: float, overlap: float, chain: Any) -> Any:
    """`centred_add` to COEF, followed by `centred_dot` of row `then`."""
    vectors = chain[0]
    product = norm = splat(0.0)
    for j in range(0, R.shape[1], LANES):
        centre, gain = load(vectors, (CENTRE, j)), load(vectors, (GAIN, j))
        coef = fma(step, (load(R, (r, j)) - centre) * gain, load(vectors, (COEF, j)))
        store(vectors, (COEF, j), coef)
        z = load(R, (then, j)) - centre
        product, norm = fma(z, coef, product), fma(z * gain, z, norm)
    return total(product), total(norm), 0.0


@centred_step.of(Compressed)
def _centred_sparse_step(
    R: Compressed, r: int, then: int, step: float, overlap: float, chain: Any
) -> Any:
    vectors, state = chain
    state[DRIFT] += centred_add(R, r, step, vectors, vectors[COEF])
    state[CENTRE_DOT] += step * overlap
    return centred_dot(R, then, vectors, state, COEF) if then >= 0 else (0.0, 0.0, 0.0)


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
