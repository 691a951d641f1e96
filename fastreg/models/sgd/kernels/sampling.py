"""The order in which gradient descent visits rows, and getting those rows ready in time."""

from typing import Any, NamedTuple

import numpy as np

from fastreg.core.kernels.storage import share
from fastreg.data.designs import Compressed, Design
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
from fastreg.jit.simd import LANES, address_of, prefetch
from fastreg.models.sgd.kernels.one_row import locate

IN_ORDER, SHUFFLED, REPLACED = range(3)
RUN = 32  # Rows that are listed, and given their rates, at a time.


class Lap(NamedTuple):
    """The part of an epoch that one call covers. Chain i follows target i modulo their number."""

    start: int
    stop: int
    length: int  # Of the whole epoch.
    epoch: int
    repeats: int  # Whole epochs can run several to a call.
    learning: bool  # Whether the first epoch's rows are new to the statistics.
    reviewing: bool
    sampling: int
    seed: int
    is_gathered: bool  # Whether X holds just this lap's rows, in its order.


class Visit(NamedTuple):
    """One target's rows, in the order that an epoch takes them."""

    X: Design
    y: Array
    weights: Array
    order: Array  # Empty for 0, 1, 2…
    gathered_from: int  # The position of the first row of a gathered X, or -1.
    lead: int  # How many rows ahead to fetch.


class Run(NamedTuple):
    """A few consecutive rows of a visit, with room for what is found of each."""

    rows: Array
    coming: Array
    targets: Array
    weights: Array
    rates: Array
    errors: Array
    norms: Array
    overlaps: Array
    buffer: Array


@inline
def row_at(order: Array, position: int) -> int:
    return np.int64(order[np.uint64(position)]) if len(order) else position  # type: ignore[return-value]


@helper
def draw_rows(pool: Array, order: Array, lap: Lap, epoch: int) -> None:
    """Fill the lap's part of an epoch's order, from a hash (SplitMix64) of seed and position."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    key = np.uint64(lap.seed) * np.uint64(0xD1342543DE82EF95) + np.uint64(epoch << 32) * golden
    for i in range(lap.start, lap.stop):
        z = key + np.uint64(i + 1) * golden
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniform = np.int64(z >> np.uint64(12)) * 2.0**-52
        if lap.sampling == REPLACED:
            order[np.uint64(i)] = row_at(pool, int(uniform * lap.length))
        else:
            j = np.uint64(int(uniform * (i + 1)))
            order[np.uint64(i)] = order[j]
            order[j] = row_at(pool, i)


@serial
def draw_order(pool: Array, order: Array, lap: Lap) -> None:
    draw_rows(pool, order, lap, lap.epoch)


@by_storage
def _spread_rows(X: Array) -> Any:
    """An array of X's type, and the width of any rows whose values are not adjacent."""
    return X, X.shape[1] * (X.shape[1] > 1 and X.strides[1] != X.itemsize)


@_spread_rows.of(Compressed)
def _no_spread_rows(X: Compressed) -> Any:
    return X.values, 0


@allocating
def new_run(X: Design) -> Run:
    indices, numbers = np.zeros((2, RUN + 4), np.int64), np.zeros((6, RUN + LANES))
    values, width = _spread_rows(X)
    buffer = np.empty((RUN, width), values.dtype)
    targets, weights, rates, errors = numbers[0], numbers[1], numbers[2], numbers[3]
    return Run(
        indices[0], indices[1], targets, weights, rates, errors, numbers[4], numbers[5], buffer
    )


@inline
def _pad(rows: Array, count: int) -> None:
    """Repeat the last row, for loops that read ahead or take four at a time."""
    rows[count] = rows[count + 1] = rows[count + 2] = rows[count - 1]


@helper
def list_run(visit: Visit, start: int, count: int, stride: int, run: Run) -> None:
    """List the rows at `count` positions, with their targets and weights. An empty y gives 0."""
    X, y, weights, order, gathered_from, lead = visit
    last = (len(order) or len(y) or start + 1) - 1
    for k in range(count):
        position = start + k * stride
        i = run.rows[k] = row_at(order, position)
        run.coming[k] = row_at(order, min(position + lead, last))
        run.targets[k] = y[np.uint64(i)] if len(y) else 0.0
        run.weights[k] = weights[np.uint64(i)] if len(weights) else 1.0
    for k in range(count if len(order) else 0):
        later = row_at(order, min(start + k + count + lead, last))
        locate(X, later)
        prefetch(address_of(y, later))
        if len(weights):
            prefetch(address_of(weights, later))
    for k in range(count if gathered_from >= 0 else 0):
        run.rows[k] = start + k * stride - gathered_from
        run.coming[k] = run.rows[k] + lead
    _pad(run.rows, count)


@helper
def _copy_row(X: Array, i: int, target: Array) -> None:
    for j in range(X.shape[1]):
        target[j] = X[np.uint64(i), j]


@by_storage
def adjacent(X: Array, run: Run, count: int) -> Any:
    """X and the run, if each row's values are adjacent. If not, they become a copy of its rows."""
    for k in range(count if run.buffer.shape[1] else 0):
        _copy_row(X, run.rows[k], run.buffer[k])
        run.rows[k] = run.coming[k] = k
    _pad(run.rows, count)
    return run.buffer if run.buffer.shape[1] else X, run


@adjacent.of(Compressed)
def _sparse_rows(X: Compressed, run: Run, count: int) -> Any:
    return X, run


@kernel
def gather_rows(X: Borrowed, order: Array, start: int, target: Array, n_tasks: int) -> None:
    """Fill `target` with the rows from a position in an order."""
    for task in prange(n_tasks):
        first, last = share(len(target), signed(task), n_tasks)
        for k in range(first, last):
            _copy_row(X, row_at(order, start + k), target[k])
