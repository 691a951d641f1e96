"""The order in which gradient descent visits rows, and getting them into the cache in time."""

from typing import Annotated, NamedTuple

import numpy as np

from fastreg.core.kernels.storage import width_of
from fastreg.data.designs import Compressed, Design, Table
from fastreg.jit.decorators import BORROWED, Array, allocating, by_storage, helper, inline, serial
from fastreg.jit.simd import LANES, address_of, prefetch
from fastreg.models.sgd.kernels.sparse_rows import Sparse

IN_ORDER, SHUFFLED, WITH_REPLACEMENT = range(3)
BLOCK_ROWS = 32
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Sampler(NamedTuple):
    """How each epoch's order of rows is drawn."""

    sampling: int
    seed: int
    subset: Array  # The training rows; empty for all.
    order: Array  # The epoch's rows. If they are taken in order, this is the subset.
    run_length: int  # A shuffle moves the first rows in runs of this many, and the rest singly.
    n_runs: int


class Segment(NamedTuple):
    """The positions in an epoch's order that one kernel call covers."""

    epoch: int
    start: int
    stop: int
    custom_rates: Array  # What the user's schedule gives for each step; empty if there is none.
    losses: Array  # For whole epochs, room for their losses as epochs × models; or else empty.


class Target(NamedTuple):
    """What `Samples` needs beside X, which a parallel kernel must take as an argument by itself."""

    y: Array  # The first column is the target.
    weights: Array
    order: Array


BorrowedTarget = Annotated[Target, BORROWED]


class Samples(NamedTuple):
    """One target's rows, in the order that an epoch takes them."""

    X: Design
    y: Array
    weights: Array
    order: Array  # Empty for 0, 1, 2…
    is_first_epoch: bool  # If so, the rows are new to the model's statistics.


class Block(NamedTuple):
    """Working space for up to BLOCK_ROWS consecutive samples."""

    rows: Array
    upcoming: Array  # The row to prefetch during each row's turn.
    targets: Array
    weights: Array
    rates: Array
    errors: Array
    norms: Array
    overlaps: Array
    sums: Array  # For a batch's gradient and totals.
    buffer: Array  # For copies of strided rows. It has no columns if X needs none.
    lookahead: int


@inline
def row_at(order: Array, position: int) -> int:
    return np.int64(order[np.uint64(position)]) if len(order) else position  # type: ignore[return-value]


@inline
def _random_below(limit: int, key: np.uint64, i: int) -> int:
    """The i-th number of a stream, by the hash SplitMix64."""
    z = key + np.uint64(i + 1) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(z >> np.uint64(12)) * 2.0**-52 * limit)


@inline
def _shuffle_in(order: Array, key: np.uint64, i: int, value: int) -> None:
    """A step of the inside-out Fisher-Yates shuffle, which moves a random value to position i."""
    j = np.uint64(_random_below(i + 1, key, i))
    order[np.uint64(i)] = order[j]
    order[j] = value


@helper
def draw_rows(sampler: Sampler, epoch: int, start: int, stop: int) -> None:
    """Fill part of an epoch's order. After the runs, it ends with a uniform sample of the rows."""
    order, subset, length = sampler.order, sampler.subset, sampler.run_length
    key = np.uint64(sampler.seed) * np.uint64(0xD1342543DE82EF95) + np.uint64(epoch << 32) * _GOLDEN
    n_runs = sampler.n_runs * (start == 0)
    for run in range(n_runs):
        _shuffle_in(order, key, run, run)
    for run in range(n_runs - 1, -1, -1):
        first, places = np.int64(order[run]) * length, order[run * length :]
        for k in range(length):
            places[k] = row_at(subset, first + k)  # type: ignore[arg-type]
    for i in range(max(start, sampler.n_runs * length), stop * (sampler.sampling != IN_ORDER)):
        if sampler.sampling == WITH_REPLACEMENT:
            order[np.uint64(i)] = row_at(subset, _random_below(len(order), key, i))
        else:
            _shuffle_in(order, key, i, row_at(subset, i))


@serial
def draw_order(sampler: Sampler, epoch: int, start: int, stop: int) -> None:
    draw_rows(sampler, epoch, start, stop)


@by_storage
def is_dense(X: Array) -> bool:
    return True


@is_dense.of(Compressed)
@is_dense.of(Table)
def _is_not_dense(X: Sparse) -> bool:
    return False


@by_storage
def prefetch_row(X: Array, i: int) -> None:
    for j in range(0, X.shape[1], 8):
        prefetch(address_of(X, (i, j)))
    prefetch(address_of(X, (i, X.shape[1] - 1)))


@prefetch_row.of(Compressed)
def _prefetch_sparse_row(X: Compressed, i: int) -> None:
    start, stop = X.starts[i], X.starts[i + 1]
    for line in range(address_of(X.values, start) & -64, address_of(X.values, stop), 64):
        prefetch(line)
    for line in range(address_of(X.indices, start) & -64, address_of(X.indices, stop), 64):
        prefetch(line)


@prefetch_row.of(Table)
def _prefetch_table_row(X: Table, i: int) -> None:
    for j in range(len(X.places)):
        prefetch(X.numbers[j, 0] + i * X.numbers[j, 1])
    for j in range(len(X.codes)):
        prefetch(address_of(X.codes, (j, i)))


@by_storage
def _prefetch_start(X: Array, i: int) -> None:
    """Start loading what `prefetch_row` needs to find row i."""


@_prefetch_start.of(Compressed)
def _prefetch_sparse_start(X: Compressed, i: int) -> None:
    prefetch(address_of(X.starts, i))


@by_storage
def _buffer_like(X: Array) -> tuple[Array, int]:
    """An array of the type of X's values, and the width that a block's buffer needs."""
    return X, X.shape[1] * (X.shape[1] > 1 and X.strides[1] != X.itemsize)


@_buffer_like.of(Compressed)
def _no_buffer(X: Compressed) -> tuple[Array, int]:
    return X.values, 0


@_buffer_like.of(Table)
def _no_table_buffer(X: Table) -> tuple[Array, int]:
    return X.shifts, 0


@allocating
def new_block(X: Design, sums: Array) -> Block:
    indices, numbers = np.zeros((2, BLOCK_ROWS + 4), np.int64), np.zeros((6, BLOCK_ROWS + LANES))
    rows, upcoming, targets, weights = indices[0], indices[1], numbers[0], numbers[1]
    rates, errors, norms, overlaps = numbers[2], numbers[3], numbers[4], numbers[5]
    values, width = _buffer_like(X)
    buffer = np.empty((BLOCK_ROWS, width), values.dtype)
    # Long rows need less notice, since each brings many cache lines.
    lookahead = max(4, min(32, 1024 // width_of(X))) if is_dense(X) else 12
    lookahead = BLOCK_ROWS if width else lookahead
    return Block(
        rows, upcoming, targets, weights, rates, errors, norms, overlaps, sums, buffer, lookahead
    )


@inline
def _pad(rows: Array, count: int) -> None:
    """Repeat the last row, for loops that read ahead or take four at a time."""
    rows[count] = rows[count + 1] = rows[count + 2] = rows[count - 1]


@inline
def load_block(samples: Samples, start: int, count: int, stride: int, block: Block) -> None:
    """List the rows at `count` positions, with their targets and weights. An empty y gives 0."""
    y, weights, order, lookahead = samples.y, samples.weights, samples.order, block.lookahead
    last = (len(order) or len(y) or start + 1) - 1
    for k in range(count):
        position = start + k * stride
        i = block.rows[k] = row_at(order, position)
        block.upcoming[k] = row_at(order, min(position + lookahead, last))
        block.targets[k] = y[np.uint64(i)] if len(y) else 0.0
        block.weights[k] = weights[np.uint64(i)] if len(weights) else 1.0
    for k in range(count if len(order) else 0):
        later = row_at(order, min(start + k + count + lookahead, last))
        _prefetch_start(samples.X, later)
        prefetch(address_of(y, later))
        if len(weights):
            prefetch(address_of(weights, later))
    _pad(block.rows, count)


@helper
def _copy_rows(X: Array, rows: Array, upcoming: Array, count: int, buffer: Array) -> None:
    """Go down one column at a time, since that is where the rows of a run share cache lines."""
    wanted = before = 0
    for k in range(count):  # Every eighth upcoming row, and the ends of each run, reach all lines.
        if k & 7 == 0 or k == count - 1 or upcoming[k + 1] != before + 2:
            upcoming[wanted], wanted = upcoming[k], wanted + 1
        before = upcoming[k]
    for j in range(X.shape[1]):
        for k in range(wanted):
            prefetch(address_of(X, (upcoming[k], j)))
        for k in range(count):
            buffer[k, j] = X[np.uint64(rows[k]), j]


@by_storage
def contiguous_rows(X: Array, block: Block, count: int) -> tuple[Array, Block]:
    """X and the block or, if X's rows are strided, a copy of them and the block that indexes it."""
    if block.buffer.shape[1]:
        _copy_rows(X, block.rows, block.upcoming, count, block.buffer)
        for k in range(count):
            block.rows[k] = block.upcoming[k] = k
        _pad(block.rows, count)
    return block.buffer if block.buffer.shape[1] else X, block


@contiguous_rows.of(Compressed)
@contiguous_rows.of(Table)
def _sparse_rows(X: Sparse, block: Block, count: int) -> tuple[Sparse, Block]:
    return X, block
