"""Residuals and gradients in doubled precision, for iterative refinement.

A value is a pair (high, low) whose exact sum it is, as in Ogita, Rump and Oishi (2005). The
arithmetic serves floats and vectors alike.
"""

import numpy as np

from fastreg.core.kernels.moments import OFFSET, ORIGIN, load_weights
from fastreg.core.kernels.storage import (
    BLOCK,
    Rows,
    fill_block,
    fill_dense,
    fill_numbers,
    new_block,
    share,
    width_of,
)
from fastreg.data.designs import Design, Table, Terms
from fastreg.jit.decorators import (
    Array,
    Borrowed,
    allocating,
    by_storage,
    helper,
    inline,
    kernel,
    prange,
    serial,
    signed,
)
from fastreg.jit.simd import LANES, Vector, copy, exact_fma, fill, fma, load, splat, store

Pair = tuple[Vector, Vector]
HIGH, LOW = range(2)


@inline
def two_sum(a: Vector, b: Vector) -> Pair:
    high = a + b
    virtual = high - a
    return high, (a - (high - virtual)) + (b - virtual)


@inline
def multiply(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], exact_fma(a[0], b[0], 0.0 - high)))


@inline
def add(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return high, a[1] + (low + b[1])


@inline
def add_into(pairs: Array, j: int, value: Pair) -> None:
    """pairs[:, j] += value, leaving the high part correctly rounded."""
    high, low = add((pairs[HIGH, j], pairs[LOW, j]), value)
    pairs[HIGH, j], pairs[LOW, j] = two_sum(high, low)


@by_storage
def _fill_pairs(X: Design, rows: Array, span: tuple[int, int], high: Array, low: Array) -> None:
    """Fill a block and the rounding errors of its entries. Stored data has none."""
    fill_block(X, rows, span[0], span[1], high)


@_fill_pairs.of(Terms)
def _fill_terms(X: Terms, rows: Array, span: tuple[int, int], high: Array, low: Array) -> None:
    start, count = span
    fill_dense(X.base, rows, start, count, high)
    for j in range(len(X.parent)):
        parent, factor = X.parent[j], X.factor[j]
        for i in range(0, count, LANES):
            if j < len(X.centre):
                shifted, error = two_sum(load(high, (j, i)), splat(-X.centre[j]))
                term = shifted * X.scale[j], error * X.scale[j]
            else:
                left = load(high, (parent, i)), load(low, (parent, i))
                term = multiply(left, (load(high, (factor, i)), load(low, (factor, i))))
            store(high, (j, i), term[0])
            store(low, (j, i), term[1])


@_fill_pairs.of(Table)
def _fill_table(X: Table, rows: Array, span: tuple[int, int], high: Array, low: Array) -> None:
    for j in range(len(X.places)):
        fill_numbers(X, j, rows, span, high[j])


@by_storage
def _block_width(X: Design) -> int:
    """How many columns `_fill_pairs` fills. A table's levels stay out of the block."""
    width: int = width_of(X)
    return width


@_block_width.of(Table)
def _number_count(X: Table) -> int:
    return len(X.places)


@by_storage
def _term_of(X: Design, j: int) -> int:
    """The term in row j of a block, after whose columns comes the intercept."""
    return j


@_term_of.of(Table)
def _table_term(X: Table, j: int) -> int:
    return X.places[j] if j < len(X.places) else X.n_columns


@by_storage
def _subtract_levels(X: Design, span: tuple[int, int], coef: Array, rest: Array) -> None:
    """Take the coefficients of a table's levels from its rows' residuals."""


@_subtract_levels.of(Table)
def _subtract_table_levels(X: Table, span: tuple[int, int], coef: Array, rest: Array) -> None:
    for j in range(len(X.codes)):
        codes = X.codes[j, span[0] :]
        for i in range(span[1]):
            term, sign = np.uint64(max(codes[i], 0)), -1.0 * (codes[i] >= 0)
            taken = sign * coef[HIGH, term], sign * coef[LOW, term]
            rest[HIGH, i], rest[LOW, i] = add((rest[HIGH, i], rest[LOW, i]), taken)


@by_storage
def _add_to_levels(X: Design, span: tuple[int, int], rest: Array, gradient: Array) -> None:
    """Add each row's weighted residual to the gradient of its levels in a table."""


@_add_to_levels.of(Table)
def _add_to_table_levels(X: Table, span: tuple[int, int], rest: Array, gradient: Array) -> None:
    for i in range(span[1]):
        for j in range(len(X.codes)):
            code = X.codes[j, np.uint64(span[0] + i)]
            term, share = np.uint64(max(code, 0)), 1.0 * (code >= 0)
            added = share * rest[HIGH, i], share * rest[LOW, i]
            before = gradient[HIGH, term], gradient[LOW, term]
            gradient[HIGH, term], gradient[LOW, term] = add(before, added)


@helper
def _add_gradients(
    data: Rows, span: tuple[int, int], solution: Array, space: tuple[Array, Array], gradients: Array
) -> None:
    (X, y, weights), (block, rows) = data, space
    p: int = _block_width(X)
    high, low, targets = block[: p + 1], block[p + 1 :], block[2 * p + 5 :]
    weight, residuals = block[2 * p + 2], block[2 * p + 3 : 2 * p + 5]
    rest_high, rest_low = residuals[HIGH], residuals[LOW]
    for start in range(span[0], span[1], BLOCK):
        count = min(BLOCK, span[1] - start)
        _fill_pairs(X, rows, (start, count), high, low)
        fill_dense(y, rows, start, count, targets)
        load_weights(weights, rows, start, count, weight)
        load_weights(weights[:0], rows, start, count, high[p])
        for t in range(y.shape[1]):
            copy(rest_high, targets[t], count)
            fill(rest_low, 0.0, count)
            _subtract_levels(X, (start, count), solution[t], residuals)
            for i in range(0, count, LANES):
                rest = load(rest_high, i), load(rest_low, i)
                for j in range(p + 1):
                    term = _term_of(X, j)
                    coef = splat(-solution[t, HIGH, term]), splat(-solution[t, LOW, term])
                    rest = add(rest, multiply((load(high, (j, i)), load(low, (j, i))), coef))
                rest = multiply(two_sum(rest[0], rest[1]), (load(weight, i), splat(0.0)))
                store(rest_high, i, rest[0])
                store(rest_low, i, rest[1])
            _add_to_levels(X, (start, count), residuals, gradients[t])
            for j in range(p + 1):
                lanes = splat(0.0), splat(0.0)
                for i in range(0, count, LANES):
                    entry = load(high, (j, i)), load(low, (j, i))
                    lanes = add(lanes, multiply(entry, (load(rest_high, i), load(rest_low, i))))
                # This target's values are spent, so their row can spill the lanes.
                store(targets, (t, 0), lanes[0])
                store(targets, (t, LANES), lanes[1])
                both = targets[t, 0], targets[t, LANES]
                for lane in range(1, LANES):
                    both = add(both, (targets[t, lane], targets[t, LANES + lane]))
                add_into(gradients[t], _term_of(X, j), both)


@allocating
def add_gradients(data: Rows, span: tuple[int, int], solution: Array, gradients: Array) -> None:
    """Add [X 1]ᵀW(y - [X 1]·solution) over a span of the rows of (X, y, weights).

    `solution` and `gradients` are targets × 2 × (columns + 1), the intercept last.
    """
    X, y, _ = data
    block = new_block(2 * _block_width(X) + y.shape[1] + 5, min(BLOCK, len(y)) + 16)
    _add_gradients(data, span, solution, (block, np.empty(0, np.int64)), gradients)


@kernel
def exact_gradients(
    X: Design, y: Borrowed, weights: Borrowed, solution: Array, parts: Array
) -> None:
    """Add to each of `parts` the gradients of an equal share of the rows."""
    for task in prange(len(parts)):
        span = share(len(y), signed(task), len(parts))
        add_gradients((X, y, weights), span, solution, parts[task])


@helper
def centre_gradient(gradient: Array, packed: Array, centred: Array) -> None:
    """Round one target's gradient to that of the centred columns. The last entry stays the sum."""
    p = gradient.shape[1] - 1
    minus_sum = -gradient[HIGH, p], -gradient[LOW, p]
    for j in range(p):
        mean = two_sum(packed[ORIGIN, j], packed[OFFSET, j])
        high, low = add((gradient[HIGH, j], gradient[LOW, j]), multiply(mean, minus_sum))
        centred[j] = high + low
    centred[p] = gradient[HIGH, p]


@helper
def take_step(solution: Array, step: Array, packed: Array, mean_residual: float) -> None:
    """Add a step to the slopes, and move the intercept to match."""
    p = solution.shape[1] - 1
    add_into(solution, p, (mean_residual, 0.0))
    for j in range(p):
        add_into(solution, j, (step[j], 0.0))
        mean = two_sum(packed[ORIGIN, j], packed[OFFSET, j])
        add_into(solution, p, multiply(mean, (-step[j], 0.0)))


@serial
def gather_gradients(parts: Array, packed: Array, centred: Array) -> None:
    """Add up the parts from `exact_gradients`, then centre and round them."""
    for t in range(parts.shape[1]):
        for k in range(1, len(parts)):
            for j in range(parts.shape[3]):
                add_into(parts[0, t], j, (parts[k, t, HIGH, j], parts[k, t, LOW, j]))
        centre_gradient(parts[0, t], packed, centred[t])


@serial
def take_steps(solution: Array, steps: Array, packed: Array, mean_residuals: Array) -> None:
    for t in range(len(solution)):
        take_step(solution[t], steps[t], packed, mean_residuals[t])


@serial
def expand_shift(solution: Array, moves: Array, shifts: Array) -> None:
    """For each move (source, target, column), in order: target += source·shifts[column]."""
    for t in range(len(solution)):
        pairs = solution[t]
        for k in range(len(moves)):
            source = pairs[HIGH, moves[k, 0]], pairs[LOW, moves[k, 0]]
            add_into(pairs, moves[k, 1], multiply(source, (shifts[moves[k, 2]], 0.0)))
