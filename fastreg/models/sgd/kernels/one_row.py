"""What gradient descent does with one row, for CSR storage and for dense rows of adjacent values.

`scaling` is None for the textbook update, and (CENTRE, GAIN) for the automatic one. Numba then
compiles only the lines that apply.
"""

from typing import Any

from fastreg.core.kernels.storage import entries
from fastreg.data.designs import Compressed, Design
from fastreg.jit.decorators import Array, by_storage, inline
from fastreg.jit.simd import (
    LANES,
    Vector,
    address_of,
    fma,
    load,
    load_first,
    onward,
    prefetch,
    splat,
    store,
    total,
)
from fastreg.models.sgd.kernels.state import PAID, SUMMED, truncated

Scaling = tuple[Array, Array] | None
Implicit = tuple[float, float, float]
"""A chain's DRIFT, CENTRE_DOT and CENTRE_NORM, which stand for the centring of sparse rows."""
Charges = tuple[Array, float, float, float, float]
"""A textbook chain's vectors, SCALE, its inverse, L1_OWED and SCALE_SUM."""
Measure = tuple[float, float, float]
"""For z = row - CENTRE: z·coef, Σ GAIN·z², and for a sparse row Σ row·GAIN·CENTRE."""


@by_storage
def is_dense(X: Design) -> Any:
    return True


@is_dense.of(Compressed)
def _is_not_dense(X: Compressed) -> bool:
    return False


@inline
def piece(X: Array, i: int, j: int) -> Vector:
    """A vector of row i, padded with zeros."""
    if j + LANES <= X.shape[1]:
        return load(X, (i, j))
    return load_first(X, (i, j), X.shape[1] & (LANES - 1))


@by_storage
def fetch(X: Design, i: int) -> None:
    """Start loading row i."""
    for j in range(0, X.shape[1], 8):
        prefetch(address_of(X, (i, j)))
    prefetch(address_of(X, (i, X.shape[1] - 1)))


@fetch.of(Compressed)
def _fetch_sparse(X: Compressed, i: int) -> None:
    start, stop = X.starts[i], X.starts[i + 1]
    for line in range(address_of(X.values, start) & -64, address_of(X.values, stop), 64):
        prefetch(line)
    for line in range(address_of(X.indices, start) & -64, address_of(X.indices, stop), 64):
        prefetch(line)


@by_storage
def locate(X: Design, i: int) -> None:
    """Start loading what `fetch` needs to find row i."""


@locate.of(Compressed)
def _locate_sparse(X: Compressed, i: int) -> None:
    prefetch(address_of(X.starts, i))


@by_storage
def measure(X: Array, i: int, coef: Array, scaling: Scaling, implicit: Implicit) -> Measure:
    even = odd = norm = splat(0.0)
    j = 0
    while j < X.shape[1]:
        z = piece(X, i, j)
        if scaling is not None:
            z = z - load(scaling[0], j)
            norm = fma(z * load(scaling[1], j), z, norm)
        even, odd, j = odd, fma(load(coef, j), z, even), onward(j)
    return total(even + odd), total(norm), 0.0


@measure.of(Compressed)
def _measure_sparse(
    X: Compressed, i: int, coef: Array, scaling: Scaling, implicit: Implicit
) -> Measure:
    product = norm = overlap = 0.0
    for k in entries(X, i):
        j, x = X.indices[k], X.values[k]
        product = fma(x, coef[j], product)
        if scaling is not None:
            norm = fma(x * scaling[1][j], x, norm)
            overlap = fma(x * scaling[1][j], scaling[0][j], overlap)
    if scaling is not None:
        drift, centre_dot, centre_norm = implicit
        product += drift * (overlap - centre_norm) - centre_dot
        norm = max(norm - 2 * overlap + centre_norm, 0.0)
    return product, norm, overlap


@inline
def charged(j: int, old: Vector, new: Vector, charges: Charges) -> Vector:
    """Coefficients after their L1 penalty. Records that payment, and keeps the sum of iterates."""
    vectors, scale, inverse, owed, past = charges
    if owed:
        paid, unpaid = load(vectors, (PAID, j)), new
        new = truncated(unpaid, owed * inverse, paid * inverse)
        store(vectors, (PAID, j), fma(scale, new - unpaid, paid))
    if past:
        store(vectors, (SUMMED, j), fma(past, old - new, load(vectors, (SUMMED, j))))
    return new


@inline
def _charged_one(j: int, old: float, new: float, charges: Charges) -> float:
    vectors, scale, inverse, owed, past = charges
    if owed:
        unpaid, new = new, truncated(new, owed * inverse, vectors[PAID, j] * inverse)
        vectors[PAID, j] += scale * (new - unpaid)
    if past:
        vectors[SUMMED, j] += past * (old - new)
    return new


@by_storage
def step_row(
    X: Array, rows: tuple[int, int, int], step: float, coef: Array, scaling: Scaling, terms: Any
) -> Measure:
    """Step along the first of `rows`, `measure` the second and fetch the third.

    `terms` is the `Charges` and the `Implicit` centring, both as they stand after this step.
    """
    (i, following, coming), p = rows, X.shape[1]
    even = odd = norm = splat(0.0)
    j, ahead = 0, address_of(X, (coming, 0))
    while j < p:
        prefetch(ahead + j * X.itemsize)
        x, z, old = piece(X, i, j), piece(X, following, j), load(coef, j)
        if scaling is None:
            new = charged(j, old, fma(step, x, old), terms[0])
        else:
            centre, gain = load(scaling[0], j), load(scaling[1], j)
            new, z = fma(step, (x - centre) * gain, old), z - centre
            norm = fma(z * gain, z, norm)
        store(coef, j, new)
        even, odd, j = odd, fma(new, z, even), onward(j)
    prefetch(ahead + (p - 1) * X.itemsize)
    return total(even + odd), total(norm), 0.0


@inline
def move_one(j: int, change: float, coef: Array, scaling: Scaling, charges: Charges) -> None:
    if scaling is None:
        coef[j] = _charged_one(j, coef[j], coef[j] + change, charges)
    else:
        coef[j] = fma(change, scaling[1][j], coef[j])


@step_row.of(Compressed)
def _step_sparse(
    X: Compressed, rows: Any, step: float, coef: Array, scaling: Scaling, terms: Any
) -> Any:
    for k in entries(X, rows[0]):
        move_one(X.indices[k], step * X.values[k], coef, scaling, terms[0])
    fetch(X, rows[2])
    return measure(X, rows[1], coef, scaling, terms[1])
