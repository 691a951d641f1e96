"""The arithmetic of a step on a batch. Dense rows go four at a time."""

from typing import NamedTuple

from fastreg.data.designs import Compressed, Table
from fastreg.jit import simd
from fastreg.jit.decorators import Array, by_storage, inline
from fastreg.jit.simd import LANES, Vector, address_of, fma, load, prefetch, splat, store
from fastreg.models.sgd.kernels import row_updates
from fastreg.models.sgd.kernels.row_updates import Step, load_padded
from fastreg.models.sgd.kernels.sampling import Block, prefetch_row, row_at
from fastreg.models.sgd.kernels.sparse_rows import Sparse, entry, row_entries
from fastreg.models.sgd.kernels.state import COEF, Centring, MaybeScaling


class Point(NamedTuple):
    """Where a gradient is taken: at the coefficients scale·coef."""

    coef: Array
    scale: float
    intercept: float
    centring: Centring


@inline
def _load_four(
    X: Array, rows: tuple[int, ...], j: int, scaling: MaybeScaling
) -> tuple[Vector, ...]:
    """A centred vector from each of four rows."""
    a, b = load_padded(X, rows[0], j), load_padded(X, rows[1], j)
    c, d = load_padded(X, rows[2], j), load_padded(X, rows[3], j)
    if scaling is not None:
        centre = load(scaling.centre, j)
        a, b, c, d = a - centre, b - centre, c - centre, d - centre
    return a, b, c, d


@inline
def _prefetch_two(X: Array, rows: tuple[int, int], j: int) -> None:
    prefetch(address_of(X, (rows[0], 0)) + j * X.itemsize)
    prefetch(address_of(X, (rows[1], 0)) + j * X.itemsize)


@by_storage
def block_products(X: Array, block: Block, count: int, point: Point, scaling: MaybeScaling) -> None:
    """Write each row's `Products` to the block's errors, norms and overlaps.

    Memory is kept busy by prefetching half the upcoming rows here, and half in `add_gradients`.
    """
    for quad in range((count + 3) >> 2):
        k = 4 * quad
        rows = block.rows[k], block.rows[k + 1], block.rows[k + 2], block.rows[k + 3]
        pa = pb = pc = pd = na = nb = nc = nd = splat(0.0)
        j, upcoming = 0, (block.upcoming[k], block.upcoming[k + 1])
        while j < X.shape[1]:
            _prefetch_two(X, upcoming, j)
            (a, b, c, d), w = _load_four(X, rows, j, scaling), load(point.coef, j)
            pa, pb, pc, pd = fma(a, w, pa), fma(b, w, pb), fma(c, w, pc), fma(d, w, pd)
            if scaling is not None:
                gain = load(scaling.gain, j)
                na, nb = fma(a * gain, a, na), fma(b * gain, b, nb)
                nc, nd = fma(c * gain, c, nc), fma(d * gain, d, nd)
            j = simd.onward(j)
        _prefetch_two(X, upcoming, X.shape[1] - 1)
        simd.store_totals(block.errors, k, pa, pb, pc, pd)
        if scaling is not None:
            simd.store_totals(block.norms, k, na, nb, nc, nd)


@block_products.of(Compressed)
@block_products.of(Table)
def _sparse_products(
    X: Sparse, block: Block, count: int, point: Point, scaling: MaybeScaling
) -> None:
    for k in range(count):
        prefetch_row(X, block.upcoming[k])
        products = row_updates.row_products(X, block.rows[k], point.coef, scaling, point.centring)
        block.errors[k], block.norms[k], block.overlaps[k] = products


@by_storage
def add_gradients(X: Array, block: Block, count: int, scaling: MaybeScaling, sums: Array) -> None:
    """Add to `sums` each row, centred if dense, times the slope held in the block's errors."""
    slopes = block.errors
    slopes[count] = slopes[count + 1] = slopes[count + 2] = 0.0
    for quad in range((count + 3) >> 2):
        k = 4 * quad
        rows = block.rows[k], block.rows[k + 1], block.rows[k + 2], block.rows[k + 3]
        sa, sb, sc, sd = slopes[k], slopes[k + 1], slopes[k + 2], slopes[k + 3]
        j, upcoming = 0, (block.upcoming[k + 2], block.upcoming[k + 3])
        while j < X.shape[1]:
            _prefetch_two(X, upcoming, j)
            a, b, c, d = _load_four(X, rows, j, scaling)
            store(sums, j, fma(sa, a, fma(sb, b, fma(sc, c, fma(sd, d, load(sums, j))))))
            j = simd.onward(j)
        _prefetch_two(X, upcoming, X.shape[1] - 1)


@add_gradients.of(Compressed)
@add_gradients.of(Table)
def _add_sparse(X: Sparse, block: Block, count: int, _: MaybeScaling, sums: Array) -> None:
    for r in range(count):
        slope = block.errors[r]
        for k in row_entries(X, block.rows[r]):
            j, x = entry(X, block.rows[r], k)
            if j >= 0:
                sums[j] = fma(slope, x, sums[j])


@inline
def step_all_columns(sums: Array, scaling: MaybeScaling, step: Step) -> None:
    """Step along a summed gradient, and clear it."""
    coef = step.vectors[COEF]
    for j in range(0, len(coef), LANES):
        old, change = load(coef, j), step.size * load(sums, j)
        if scaling is None:
            store(coef, j, row_updates.penalise_and_average(j, old, old + change, step))
        else:
            store(coef, j, fma(change, load(scaling.gain, j), old))
        store(sums, j, splat(0.0))


@by_storage
def step_batch(
    X: Array, order: Array, batch: range, sums: Array, scaling: MaybeScaling, step: Step
) -> None:
    """`step_all_columns`, for only the columns in which the batch's rows have entries."""
    step_all_columns(sums, scaling, step)


@step_batch.of(Compressed)
@step_batch.of(Table)
def _step_sparse_batch(
    X: Sparse, order: Array, batch: range, sums: Array, scaling: MaybeScaling, step: Step
) -> None:
    for position in range(batch.start, batch.stop):
        i = row_at(order, position)
        for k in row_entries(X, i):
            j = entry(X, i, k)[0]
            if j >= 0:
                row_updates.step_column(j, sums[j], step.vectors[COEF], scaling, step)
                sums[j] = 0.0
