"""What gradient descent does with a run of rows at once. Dense rows go four at a time."""

from typing import Any

from fastreg.core.kernels.storage import entries
from fastreg.data.designs import Compressed
from fastreg.jit.decorators import Array, by_storage, inline
from fastreg.jit.simd import (
    LANES,
    address_of,
    fma,
    if_less,
    load,
    onward,
    prefetch,
    splat,
    store,
    store_totals,
)
from fastreg.models.sgd.kernels.one_row import (
    Charges,
    Scaling,
    charged,
    fetch,
    measure,
    move_one,
    piece,
)
from fastreg.models.sgd.kernels.sampling import Run
from fastreg.models.sgd.kernels.state import COEF, FIRST, MASS, SQUARES, SUM


@inline
def _four(X: Array, rows: Any, j: int, scaling: Scaling) -> Any:
    """A centred vector from each of the first four rows."""
    a, b = piece(X, rows[0], j), piece(X, rows[1], j)
    c, d = piece(X, rows[2], j), piece(X, rows[3], j)
    if scaling is not None:
        centre = load(scaling[0], j)
        a, b, c, d = a - centre, b - centre, c - centre, d - centre
    return a, b, c, d


@inline
def _fetch_two(X: Array, coming: tuple[int, int], j: int) -> None:
    prefetch(address_of(X, (coming[0], 0)) + j * X.itemsize)
    prefetch(address_of(X, (coming[1], 0)) + j * X.itemsize)


@by_storage
def measure_run(X: Array, run: Run, count: int, coef: Array, scaling: Scaling, _: Any) -> None:
    """Write each row's `Measure` to the run's errors, norms and overlaps.

    Memory is kept busy by fetching half the coming rows here, and half in `add_run`.
    """
    for quad in range((count + 3) >> 2):
        k = 4 * quad
        rows = run.rows[k], run.rows[k + 1], run.rows[k + 2], run.rows[k + 3]
        pa = pb = pc = pd = na = nb = nc = nd = splat(0.0)
        j, coming = 0, (run.coming[k], run.coming[k + 1])
        while j < X.shape[1]:
            _fetch_two(X, coming, j)
            (a, b, c, d), w = _four(X, rows, j, scaling), load(coef, j)
            pa, pb, pc, pd = fma(a, w, pa), fma(b, w, pb), fma(c, w, pc), fma(d, w, pd)
            if scaling is not None:
                gain = load(scaling[1], j)
                na, nb = fma(a * gain, a, na), fma(b * gain, b, nb)
                nc, nd = fma(c * gain, c, nc), fma(d * gain, d, nd)
            j = onward(j)
        _fetch_two(X, coming, X.shape[1] - 1)
        store_totals(run.errors, k, pa, pb, pc, pd)
        if scaling is not None:
            store_totals(run.norms, k, na, nb, nc, nd)


@measure_run.of(Compressed)
def _measure_sparse(
    X: Compressed, run: Run, count: int, coef: Array, scaling: Scaling, implicit: Any
) -> None:
    for k in range(count):
        fetch(X, run.coming[k])
        found = measure(X, run.rows[k], coef, scaling, implicit)
        run.errors[k], run.norms[k], run.overlaps[k] = found


@by_storage
def add_run(X: Array, run: Run, count: int, scaling: Scaling, sums: Array) -> None:
    """Add each row, centred if dense, times the slope in the run's errors."""
    slopes = run.errors
    slopes[count] = slopes[count + 1] = slopes[count + 2] = 0.0
    for quad in range((count + 3) >> 2):
        k = 4 * quad
        rows = run.rows[k], run.rows[k + 1], run.rows[k + 2], run.rows[k + 3]
        sa, sb, sc, sd = slopes[k], slopes[k + 1], slopes[k + 2], slopes[k + 3]
        j, coming = 0, (run.coming[k + 2], run.coming[k + 3])
        while j < X.shape[1]:
            _fetch_two(X, coming, j)
            a, b, c, d = _four(X, rows, j, scaling)
            store(sums, j, fma(sa, a, fma(sb, b, fma(sc, c, fma(sd, d, load(sums, j))))))
            j = onward(j)
        _fetch_two(X, coming, X.shape[1] - 1)


@add_run.of(Compressed)
def _add_sparse(X: Compressed, run: Run, count: int, scaling: Scaling, sums: Array) -> None:
    for r in range(count):
        slope = run.errors[r]
        for k in entries(X, run.rows[r]):
            sums[X.indices[k]] = fma(slope, X.values[k], sums[X.indices[k]])


@inline
def step_sums(sums: Array, step: float, scaling: Scaling, charges: Charges) -> None:
    """Step along a sum of rows, and clear it."""
    coef = charges[0][COEF]
    for j in range(0, len(coef), LANES):
        old, change = load(coef, j), step * load(sums, j)
        if scaling is None:
            store(coef, j, charged(j, old, old + change, charges))
        else:
            store(coef, j, fma(change, load(scaling[1], j), old))
        store(sums, j, splat(0.0))


@by_storage
def step_touched(X: Array, i: int, sums: Array, step: float, scaling: Scaling, charges: Any) -> Any:
    """`step_sums`, for only the columns that row i has entries in."""
    step_sums(sums, step, scaling, charges)


@step_touched.of(Compressed)
def _step_entries(
    X: Compressed, i: int, sums: Array, step: float, scaling: Scaling, charges: Charges
) -> None:
    for k in entries(X, i):
        j = X.indices[k]
        move_one(j, step * sums[j], charges[0][COEF], scaling, charges)
        sums[j] = 0.0


@by_storage
def observe(X: Array, rows: Array, weights: Array, count: int, vectors: Array) -> None:
    """Add some rows, of positive weight, to the columns' statistics."""
    for j in range(0, X.shape[1], LANES):
        mass, offsets = load(vectors, (MASS, j)), load(vectors, (SUM, j))
        squares = load(vectors, (SQUARES, j))
        first = if_less(0.0, mass, load(vectors, (FIRST, j)), piece(X, rows[0], j))
        for k in range(count):
            offset = piece(X, rows[k], j) - first
            weighted = weights[k] * offset
            mass, offsets = mass + weights[k], offsets + weighted
            squares = fma(weighted, offset, squares)
        for row, sums in ((FIRST, first), (MASS, mass), (SUM, offsets), (SQUARES, squares)):
            store(vectors, (row, j), sums)


@observe.of(Compressed)
def _observe_sparse(X: Compressed, rows: Array, weights: Array, count: int, vectors: Array) -> None:
    for r in range(count):
        for k in entries(X, rows[r]):
            j, x = X.indices[k], X.values[k]
            vectors[FIRST, j] = first = if_less(0.0, vectors[MASS, j], vectors[FIRST, j], x)
            vectors[MASS, j] += weights[r]
            vectors[SUM, j] += weights[r] * (x - first)
            vectors[SQUARES, j] += weights[r] * (x - first) ** 2
