"""The arithmetic of a step on one row, which is sparse or is contiguous and dense."""

from typing import NamedTuple

from fastreg.data.designs import Compressed, Table
from fastreg.jit import simd
from fastreg.jit.decorators import Array, by_storage, inline
from fastreg.jit.simd import LANES, Vector, address_of, fma, load, prefetch, splat, store, total
from fastreg.models.sgd.kernels.objective import truncate_l1
from fastreg.models.sgd.kernels.sampling import prefetch_row
from fastreg.models.sgd.kernels.sparse_rows import Sparse, entry, row_entries
from fastreg.models.sgd.kernels.state import COEF_SUM, L1_PAID, Centring, MaybeScaling

Products = tuple[float, float, float]
"""For z = row - CENTRE: z·coef, the norm Σ GAIN·z², and the sparse overlap Σ row·GAIN·CENTRE."""
Trio = tuple[int, int, int]
"""The row to step on, the one after it, and one to prefetch."""


class Step(NamedTuple):
    """A step's multiple of a row, and the model's scalars as they stand after the step."""

    size: float
    vectors: Array
    scale: float
    inverse_scale: float
    l1_owed: float
    scale_sum: float


@inline
def load_padded(X: Array, i: int, j: int) -> Vector:
    """A vector of row i, padded with zeros."""
    if j + LANES <= X.shape[1]:
        return load(X, (i, j))
    return simd.load_first(X, (i, j), X.shape[1] & (LANES - 1))


@by_storage
def row_products(X: Array, i: int, coef: Array, scaling: MaybeScaling, _: Centring) -> Products:
    even = odd = norm = splat(0.0)
    j = 0
    while j < X.shape[1]:
        z = load_padded(X, i, j)
        if scaling is not None:
            z = z - load(scaling.centre, j)
            norm = fma(z * load(scaling.gain, j), z, norm)
        even, odd, j = odd, fma(load(coef, j), z, even), simd.onward(j)
    return total(even + odd), total(norm), 0.0


@row_products.of(Compressed)
@row_products.of(Table)
def _sparse_products(
    X: Sparse, i: int, coef: Array, scaling: MaybeScaling, centring: Centring
) -> Products:
    product = norm = overlap = 0.0
    for k in row_entries(X, i):
        j, x = entry(X, i, k)
        if j < 0:
            continue
        product = fma(x, coef[j], product)
        if scaling is not None:
            norm = fma(x * scaling.gain[j], x, norm)
            overlap = fma(x * scaling.gain[j], scaling.centre[j], overlap)
    if scaling is not None:
        product += centring.drift * (overlap - centring.norm) - centring.dot
        norm = max(norm - 2 * overlap + centring.norm, 0.0)
    return product, norm, overlap


@inline
def penalise_and_average(j: int, old: Vector, new: Vector, step: Step) -> Vector:
    """Textbook coefficients after their L1 penalty. Record that, and keep the sum of iterates."""
    vectors, inverse = step.vectors, step.inverse_scale
    if step.l1_owed:
        paid, unpaid = load(vectors, (L1_PAID, j)), new
        new = truncate_l1(unpaid, step.l1_owed * inverse, paid * inverse)
        store(vectors, (L1_PAID, j), fma(step.scale, new - unpaid, paid))
    if step.scale_sum:
        store(vectors, (COEF_SUM, j), fma(step.scale_sum, old - new, load(vectors, (COEF_SUM, j))))
    return new


@inline
def step_column(j: int, value: float, coef: Array, scaling: MaybeScaling, step: Step) -> None:
    """Step one coefficient along one entry of a sparse row or gradient."""
    if scaling is not None:
        coef[j] = fma(step.size * value, scaling.gain[j], coef[j])
        return
    old, vectors, inverse = coef[j], step.vectors, step.inverse_scale
    new = old + step.size * value
    if step.l1_owed:
        unpaid, new = new, truncate_l1(new, step.l1_owed * inverse, vectors[L1_PAID, j] * inverse)
        vectors[L1_PAID, j] += step.scale * (new - unpaid)
    if step.scale_sum:
        vectors[COEF_SUM, j] += step.scale_sum * (old - new)
    coef[j] = new


@by_storage
def step_row(
    X: Array, rows: Trio, coef: Array, scaling: MaybeScaling, step: Step, _: Centring
) -> Products:
    """Step along one row, and return the products of the next in the same pass."""
    (i, following, upcoming), p = rows, X.shape[1]
    even = odd = norm = splat(0.0)
    j, ahead = 0, address_of(X, (upcoming, 0))
    while j < p:
        prefetch(ahead + j * X.itemsize)
        x, z, old = load_padded(X, i, j), load_padded(X, following, j), load(coef, j)
        if scaling is None:
            new = penalise_and_average(j, old, fma(step.size, x, old), step)
        else:
            centre, gain = load(scaling.centre, j), load(scaling.gain, j)
            new, z = fma(step.size, (x - centre) * gain, old), z - centre
            norm = fma(z * gain, z, norm)
        store(coef, j, new)
        even, odd, j = odd, fma(new, z, even), simd.onward(j)
    prefetch(ahead + (p - 1) * X.itemsize)
    return total(even + odd), total(norm), 0.0


@step_row.of(Compressed)
@step_row.of(Table)
def _step_sparse_row(
    X: Sparse, rows: Trio, coef: Array, scaling: MaybeScaling, step: Step, centring: Centring
) -> Products:
    i, following, upcoming = rows
    for k in row_entries(X, i):
        j, x = entry(X, i, k)
        if j >= 0:
            step_column(j, x, coef, scaling, step)
    prefetch_row(X, upcoming)
    return row_products(X, following, coef, scaling, centring)
