"""Linear predictions, which also reveal any NaN or infinity in X."""

import numpy as np

from fastreg.core.kernels.products import mix_rows
from fastreg.core.kernels.storage import BLOCK, entries, fill_block, new_block, number_at, share
from fastreg.data.designs import Compressed, Design, Table, Terms
from fastreg.jit.decorators import (
    Array,
    allocating,
    by_storage,
    helper,
    inline,
    kernel,
    prange,
    signed,
)
from fastreg.jit.simd import LANES, fill, fma, load, splat, store, total, whole


@by_storage
def row_dot(X: Array, i: int, coef: Array) -> float:
    """X[i]·coef."""
    p, done, result = X.shape[1], 0, 0.0
    if X.strides[1] == X.itemsize and p >= LANES:
        done, paired = whole(p), p & -(2 * LANES)
        even = odd = splat(0.0)
        for j in range(0, paired, 2 * LANES):
            even = fma(load(X, (i, j)), load(coef, j), even)
            odd = fma(load(X, (i, j + LANES)), load(coef, j + LANES), odd)
        if paired < done:
            even = fma(load(X, (i, paired)), load(coef, paired), even)
        result = total(even + odd)
    for j in range(p - done):
        result = fma(X[np.uint64(i), np.uint64(done + j)], coef[np.uint64(done + j)], result)
    return result


@row_dot.of(Compressed)
def _sparse_dot(X: Compressed, i: int, coef: Array) -> float:
    even = odd = 0.0
    for k in entries(X, i):
        even, odd = odd, fma(X.values[k], coef[X.indices[k]], even)
    return even + odd


@inline
def _level_value(X: Table, j: int, i: int, coef: Array) -> float:
    """The coefficient of a row's level, without a branch that the reference level would upset."""
    term = X.codes[j, np.uint64(i)]
    value: float = coef[np.uint64(max(term, 0))] * (term >= 0)
    return value


@row_dot.of(Table)
def _table_dot(X: Table, i: int, coef: Array) -> float:
    numbers = levels = 0.0
    for j in range(len(X.places)):
        numbers = fma(number_at(X, j, i), coef[X.places[j]], numbers)
    for j in range(len(X.codes)):
        levels += _level_value(X, j, i, coef)
    return numbers + levels


@helper
def _each_row(X: Design, coef: Array, intercept: Array, span: tuple[int, int], out: Array) -> bool:
    for t in range(len(coef)):
        weights, target, constant = coef[t], out[t], intercept[t]
        for i in range(span[0], span[1]):
            target[np.uint64(i)] = row_dot(X, i, weights) + constant
    return True


@helper
def _down_columns(
    columns: Array, coef: Array, intercept: float, span: tuple[int, int], out: Array
) -> None:
    """Predict whole vectors of rows from adjacent ones, reading four columns at a time."""
    last = len(coef) - 1
    for start in range(span[0], span[1], 2048):
        stop = min(start + 2048, span[1])
        fill(out[start:], intercept, stop - start)
        for j in range(0, len(coef), 4):
            # Past the end, the last column is read again with a coefficient of zero.
            k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
            a, b, c, d = coef[j], coef[k] * (k > j), coef[m] * (m > k), coef[n] * (n > m)
            for i in range(start, stop, LANES):
                low = fma(a, load(columns, (j, i)), fma(b, load(columns, (k, i)), load(out, i)))
                store(out, i, fma(c, load(columns, (m, i)), fma(d, load(columns, (n, i)), low)))


@by_storage
def _by_rows(X: Array, coef: Array, intercept: Array, span: tuple[int, int], out: Array) -> bool:
    """Predict straight from X if its storage suits that, and say whether it did."""
    start, stop = span
    if len(X) >= 16 and len(coef) > 1:
        return False
    if len(X) >= 16 and X.strides[0] == X.itemsize:
        start += whole(stop - start)
        _down_columns(X.T, coef[0], intercept[0], (span[0], start), out[0])
    return _each_row(X, coef, intercept, (start, stop), out)


@_by_rows.of(Compressed)
def _sparse_rows(
    X: Compressed, coef: Array, intercept: Array, span: tuple[int, int], out: Array
) -> bool:
    return _each_row(X, coef, intercept, span, out)


@_by_rows.of(Table)
def _table_rows(X: Table, coef: Array, intercept: Array, span: tuple[int, int], out: Array) -> bool:
    for start in range(span[0], span[1], 1024):
        count = min(1024, span[1] - start)
        for t in range(len(coef)):
            weights, target = coef[t], out[t, start:]
            fill(target, intercept[t], count)
            for j in range(len(X.places)):
                weight = weights[X.places[j]]
                for i in range(count):
                    target[i] = fma(number_at(X, j, start + i), weight, target[i])
            for j in range(len(X.codes)):
                for i in range(count):
                    target[i] += _level_value(X, j, start + i, weights)
    return True


@_by_rows.of(Terms)
def _never(X: Terms, coef: Array, intercept: Array, span: tuple[int, int], out: Array) -> bool:
    return False


@allocating
def _predict_task(
    X: Design, coef: Array, intercept: Array, span: tuple[int, int], out: Array
) -> int:
    if not _by_rows(X, coef, intercept, span, out):
        p, every = coef.shape[1], np.empty(0, np.int64)
        length = min(BLOCK, span[1] - span[0]) + 8
        block, mixed = new_block(p, length), new_block(len(coef) + 1, length)
        for start in range(span[0], span[1], BLOCK):
            count = min(BLOCK, span[1] - start)
            fill_block(X, every, start, count, block)
            mix_rows(coef, block, mixed, count)
            for t in range(len(coef)):
                target, constant = out[t, start:], intercept[t]
                for i in range(count):
                    target[i] = mixed[t, i] + constant
    first, failures = out[0, span[0] : span[1]], 0
    for i in range(len(first)):
        failures += not abs(first[i]) < np.inf
    return failures


@kernel
def predict_rows(
    X: Design, coef: Array, intercept: Array, span: tuple[int, int], out: Array, n_tasks: int
) -> int:
    """Fill a span of out, targets × rows. Return how many rows have no finite prediction."""
    failures = 0
    for task in prange(n_tasks):
        start, stop = share(span[1] - span[0], signed(task), n_tasks)
        failures += _predict_task(X, coef, intercept, (span[0] + start, span[0] + stop), out)
    return failures
