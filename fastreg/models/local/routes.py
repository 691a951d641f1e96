"""The choice of how `lowess` fits, and its sliding route."""

import enum

import numpy as np

from fastreg.data.arrays import Data
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.local.kernels.lowess import ROBUSTNESS, X, Y, discount_outliers, slide_windows

_WIDEST_SLIDING = 1200  # From about this many rows in a window, the index's proxies are quicker.
_MOST_SLIDING_PAIRS = 3e7  # Of a row and a neighbour. It keeps each kernel call short.


class Route(enum.Enum):
    SLIDING = enum.auto()  # One window moves along the sorted rows, and fits at each.
    INDEXED = enum.auto()  # `local_fit`, which serves any weights and queries.


def choose_route(data: Data, size: int, at_own_rows: bool) -> Route:
    """The route for windows of `size` rows."""
    n = len(data.y)
    is_small = size <= min(n, _WIDEST_SLIDING) and n * size <= _MOST_SLIDING_PAIRS
    return Route.SLIDING if at_own_rows and is_small and not len(data.weights) else Route.INDEXED


def fit_sliding(data: Data, size: int, iterations: int) -> Array | None:
    """The smoothed value of each row, or None to hand inaccurate fits on to `Route.INDEXED`."""
    data.require_finite()
    x, y, n = data.X[:, 0], data.y[:, 0], len(data.y)
    order, values, table = x.argsort(), np.empty(n), np.zeros((4, n + LANES))
    level = y[order[n // 2]]  # It is taken out, so that a large mean costs no digits.
    if not abs(level) < 1e130:
        return None
    table[X, :n], table[Y, :n], table[ROBUSTNESS, :n] = x[order], y[order] - level, 1.0
    work, targets = 20 * n * (size + 50), table[Y, :n]
    slide, tasks = slide_windows.sized(work), threads.task_count(work, n)
    for turn in range(iterations + 1):
        if slide(table, size, values, tasks):
            return None
        if turn < iterations:
            discount_outliers(targets - values, -1.0, targets, table[ROBUSTNESS])
    fitted = np.empty(n)
    fitted[order] = values + level
    return fitted
