"""The kinds of design matrix that kernels read, and how each fills a block.

A *block* is a float64 buffer with one row per column of the data, holding a few hundred
observations: it stays in cache, and every loop over it has unit stride. Most kernels work on
blocks, so each is written once for every kind of design.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike

from fastreg.core.kernels.products import NOTHING_AHEAD, Ahead
from fastreg.data.designs import Compressed, Design, Table, Terms
from fastreg.jit.decorators import BORROWED, Array, allocating, by_storage, helper, inline
from fastreg.jit.simd import LANES, address_of, copy_transposed, fill, float_at, load, store, whole

Rows = tuple[Design, Array, Array]
"""X, y and the weights, as kernels hand them to their helpers."""
Responses = Annotated[tuple[Array, Array], BORROWED]
"""y, as rows × targets, and the weights."""
BLOCK = 248
"""Observations a block. With a spare slot and padding, that makes 256."""


def aligned(
    make: Callable[..., Array], shape: Sequence[int], dtype: DTypeLike = np.float64
) -> Array:
    """`np.zeros` or `np.empty`, on a cache line. A vector stored across two is slow to load."""
    size = math.prod(shape)
    memory = make(size + 8, dtype)
    skip = (-ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) & 63) >> 3
    return memory[skip : skip + size].reshape(shape)


@allocating
def new_block(width: int, length: int) -> Array:
    """A zeroed block for `length` observations, padded for whole vectors and register tiles."""
    # An odd number of cache lines a row keeps the rows from sharing cache sets.
    stride = (((length + 8) >> 3) | 1) << 3
    size = tiled(width) * stride
    memory = np.zeros(size + 8)
    skip = (-np.int64(memory.ctypes.data) & 63) >> 3
    block: Array = memory[skip : skip + size].reshape(tiled(width), stride)
    return block


def tiled_width(width: int) -> int:
    """`width`, rounded up so that 3 × 4 tiles fit."""
    return (width + 5) & -4


tiled = inline(tiled_width)


@inline
def entries(X: Compressed, i: int) -> range:
    """Where row or column i is stored. Unsigned indices need no test for wrapping around."""
    return range(np.uint64(X.starts[i]), np.uint64(X.starts[i + 1]))


@inline
def pick(chosen: Array, position: int) -> int:
    """The row or column at a position in a list that may be `EVERY`."""
    return chosen[position] if len(chosen) else position


@helper
def fill_dense(X: Array, rows: Array, start: int, count: int, block: Array) -> None:
    """Copy `count` observations, from position `start` of `rows`, into a block."""
    width = X.shape[1]
    done = 0
    if X.strides[0] == X.itemsize and len(rows) == 0:
        done, columns = whole(count), X.T
        for j in range(width):
            for i in range(0, done, LANES):
                store(block, (j, i), load(columns, (j, start + i)))
    elif X.strides[1] == X.itemsize and width >= 4:
        done = count & -4
        for i in range(0, done, 4):
            at = start + i
            four = pick(rows, at), pick(rows, at + 1), pick(rows, at + 2), pick(rows, at + 3)
            for j in range(0, width - 4, 4):
                copy_transposed(X, four, j, block, i)
            copy_transposed(X, four, width - 4, block, i)
    for j in range(width):
        for i in range(done, count):
            block[j, np.uint64(i)] = X[np.uint64(pick(rows, start + i)), j]


@by_storage
def fill_block(X: Array, rows: Array, start: int, count: int, block: Array) -> None:
    """As `fill_dense`, for any design."""
    fill_dense(X, rows, start, count, block)


@fill_block.of(Compressed)
def _fill_sparse(X: Compressed, rows: Array, start: int, count: int, block: Array) -> None:
    for j in range(X.n_columns):
        fill(block[j], 0.0, count)
    for i in range(count):
        row = pick(rows, start + i)
        for k in range(X.starts[row], X.starts[row + 1]):
            block[X.indices[k], i] = X.values[k]


@fill_block.of(Terms)
def _fill_terms(X: Terms, rows: Array, start: int, count: int, block: Array) -> None:
    fill_dense(X.base, rows, start, count, block)
    for j in range(len(X.centre)):
        for i in range(0, count, LANES):
            store(block, (j, i), (load(block, (j, i)) - X.centre[j]) * X.scale[j])
    for j in range(len(X.centre), len(X.parent)):
        parent, factor = X.parent[j], X.factor[j]
        for i in range(0, count, LANES):
            store(block, (j, i), load(block, (parent, i)) * load(block, (factor, i)))


@inline
def number_at(X: Table, j: int, row: int) -> float:
    """A row's value in the table's numeric column j."""
    return float_at(X.numbers[j, 0] + row * X.numbers[j, 1]) - X.shifts[j]


@helper
def fill_numbers(X: Table, j: int, rows: Array, span: tuple[int, int], target: Array) -> None:
    """Copy `count` values of numeric column j, from position `start` of `rows`."""
    (start, count), address, stride, shift = span, X.numbers[j, 0], X.numbers[j, 1], X.shifts[j]
    if stride == 8 and len(rows) == 0:  # A constant stride lets the loop use vectors.
        for i in range(count):
            target[i] = float_at(address + 8 * (start + i)) - shift
    else:
        for i in range(count):
            target[i] = float_at(address + stride * pick(rows, start + i)) - shift


@fill_block.of(Table)
def _fill_table(X: Table, rows: Array, start: int, count: int, block: Array) -> None:
    for j in range(len(X.places)):
        fill_numbers(X, j, rows, (start, count), block[X.places[j]])
    for j in range(len(X.codes)):
        for term in range(X.spans[j, 0], X.spans[j, 1]):
            fill(block[term], 0.0, count)
        for i in range(count):
            term = X.codes[j, pick(rows, start + i)]
            if term >= 0:
                block[term, i] = 1.0


@by_storage
def upcoming(X: Array, row: int, count: int) -> Ahead:
    """The memory that `count` rows from `row` occupy, for `add_products` to prefetch."""
    length = count * X.itemsize
    stride = X.strides[1] if X.strides[0] == X.itemsize else length
    return address_of(X, (row, 0)), stride, length, X.shape[1]


@upcoming.of(Compressed)
@upcoming.of(Table)
@upcoming.of(Terms)
def _upcoming_other(X: Design, row: int, count: int) -> Ahead:
    return NOTHING_AHEAD


@by_storage
def width_of(X: Array) -> int:
    """The number of columns."""
    return int(X.shape[1])


@width_of.of(Compressed)
@width_of.of(Table)
def _stated_width(X: Compressed | Table) -> int:
    return X.n_columns


@width_of.of(Terms)
def _terms_width(X: Terms) -> int:
    return len(X.parent)


@inline
def share(count: int, task: int, n_tasks: int) -> tuple[int, int]:
    """The start and stop of one task's share of `count` items."""
    return count * task // n_tasks, count * (task + 1) // n_tasks


@inline
def from_both_ends(task: int, count: int) -> int:
    """An order for items of steadily changing cost, in which any run of tasks has a fair share."""
    return count - 1 - (task >> 1) if task & 1 else task >> 1
