"""The choice of how `lowess` fits, and its sliding route."""

import enum

import numpy as np

from fastreg.data.arrays import Data
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.local.kernels import lowess as kernels
from fastreg.models.local.kernels.lowess import ROBUSTNESS, X, Y
from fastreg.models.local.robust import reweigh, rounding_of


class Route(enum.Enum):
    SLIDING = enum.auto()  # One window moves along the sorted rows, and fits at each.
    INDEXED = enum.auto()  # `local_fit`, which serves any weights and queries.


def choose_route(data: Data, size: int, at_own_rows: bool) -> Route:
    """The route for windows of `size` rows."""
    can_slide = at_own_rows and size <= len(data.y) and not len(data.weights)
    return Route.SLIDING if can_slide else Route.INDEXED


def fit_sliding(data: Data, size: int, iterations: int, delta: float) -> Array | None:
    """The smoothed value of each row, or None to hand inaccurate fits on to `Route.INDEXED`."""
    data.require_finite()
    x, y, n = data.X[:, 0], data.y[:, 0], len(data.y)
    order, values, table = x.argsort(), np.empty(n), np.zeros((4, n + LANES))
    level = y[order[n // 2]]  # It is taken out, so that a large mean costs no digits.
    if not abs(level) < 1e130:
        return None
    table[X, :n], table[Y, :n], table[ROBUSTNESS, :n] = x.take(order), y.take(order) - level, 1.0
    x, y, anchors = table[X, :n], table[Y, :n], np.empty(n, np.int64)
    anchors = anchors[: kernels.choose_anchors(x, delta, anchors)]
    fits, work = np.empty(len(anchors)), 20 * min(len(anchors) * (size + 50), 250 * n)
    # Each task must first sum a whole window.
    tasks, rounding = threads.task_count(work, min(len(anchors), 8 * n // size)), rounding_of(y)
    for turn in range(iterations + 1):
        if kernels.slide_windows.sized(work)(table, size, anchors, fits, tasks):
            return None
        kernels.join_anchors(x, anchors, fits, values)
        if turn < iterations:
            sizes = np.abs(np.subtract(y, values, out=values), out=values)
            reweigh(sizes, None, rounding, table[ROBUSTNESS])
    fitted = np.empty(n)
    fitted[order] = np.add(values, level, out=values)
    return fitted
