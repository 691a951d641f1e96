"""The order in which gradient descent visits rows, and getting those rows ready in time."""

from typing import Any, NamedTuple

import numpy as np

from fastreg.kernels.jit import Array, allocating, helper, inline, serial
from fastreg.kernels.rows import (
    fetch,
    is_dense,
    stage,
)
from fastreg.kernels.simd import LANES, address_of, prefetch
from fastreg.kernels.storage import Design

IN_ORDER, SHUFFLED, REPLACED = range(3)
LEAD = 4  # Rows to fetch ahead, beyond the next run.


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


@allocating
def new_run(X: Design, count: int, width: int) -> Any:
    """A buffer for `count` dense rows, and their indices, targets, weights and scratch."""
    numbers = np.ones((4, count + LANES))
    run = np.empty(count, np.int64), numbers[0], numbers[1], numbers[2], numbers[3]
    return np.zeros((count if is_dense(X) else 0, width)), run


@inline
def fetch_ahead(data: Any, order: Array, position: int, stop: int) -> None:
    X, y, weights = data
    i = row_at(order, min(position, stop - 1))
    fetch(X, i, row_at(order, min(position + 8, stop - 1)))
    prefetch(address_of(y, i))
    if len(weights):
        prefetch(address_of(weights, i))


@inline
def stage_run(
    data: Any, order: Array, positions: tuple[int, int, int], buffer: Array, run: Any
) -> None:
    """Stage the rows at some positions, given as (start, count, stride)."""
    (X, y, weights), (start, count, stride) = data, positions
    for slot in range(count):
        i = row_at(order, start + slot * stride)
        run[0][slot], run[1][slot] = stage(X, i, buffer, slot), y[np.uint64(i)]
        if len(weights):
            run[2][slot] = weights[np.uint64(i)]
        if slot & 1 and len(order) and is_dense(X):
            fetch_ahead(data, order, start + LEAD + count + slot, len(order))


@inline
def fetch_rest(data: Any, order: Array, position: int, k: int, count: int) -> None:
    """At step k of a staged run, fetch a coming row that `stage_run` left.

    Shuffled rows wait on memory, which is kept busy by sharing the fetches between the two loops.
    """
    if not is_dense(data[0]):
        fetch_ahead(data, order, position + k + LEAD, len(order) or len(data[1]))
    elif len(order) and not k & 1:
        fetch_ahead(data, order, position + LEAD + count + k, len(order))
