"""Lowess: its robustness weights, and a sliding window that needs no index."""

import numpy as np

from fastreg.core.kernels.storage import share
from fastreg.jit.decorators import Array, helper, kernel, prange, serial, signed
from fastreg.jit.simd import LANES, fma, load, splat, total
from fastreg.models.local.kernels.kdtree import partition
from fastreg.models.local.kernels.model import LEAST_PIVOT
from fastreg.models.local.kernels.weights import TRICUBE, compact

MOST_INFLATION = 20.0
"""Robustness weights have vanished where they raise a fit's leverage by more than this factor."""
X, Y, ROBUSTNESS, LEVERAGE = range(4)  # The rows of the table that `slide_windows` takes.


@helper
def _slide(table: Array, size: int, start: int, stop: int, values: Array) -> int:
    x, plain_leverages = table[X], table[LEVERAGE]
    first, failures = max(start - size, 0), 0
    for i in range(start, stop):
        while first + size < len(values) and x[i] - x[first] > x[first + size] - x[i]:
            first += 1
        radius = max(x[i] - x[first], x[first + size - 1] - x[i])
        sum_w = sum_u = sum_uu = sum_y = sum_uy = splat(0.0)
        for k in range(first, first + size, LANES):  # Any rows past the window weigh nothing.
            u, y = (load(x, k) - x[i]) / radius, load(table, (Y, k))
            weight = compact(TRICUBE, u * u) * load(table, (ROBUSTNESS, k))
            sum_w, sum_u, sum_y = sum_w + weight, sum_u + weight * u, fma(weight, y, sum_y)
            sum_uu, sum_uy = fma(weight * u, u, sum_uu), fma(weight * u, y, sum_uy)
        mean = total(sum_u) / total(sum_w)
        spread = total(sum_uu) - mean * total(sum_u)
        slope = (total(sum_uy) - mean * total(sum_y)) / spread
        values[i] = total(sum_y) / total(sum_w) - slope * mean
        is_sound = spread > LEAST_PIVOT * max(total(sum_uu), 1e-4 * total(sum_w), 1e-150)
        leverage = 1.0 / total(sum_w) + mean * mean / spread
        plain_leverages[i] = plain_leverages[i] or leverage
        is_sound &= leverage <= MOST_INFLATION * plain_leverages[i]
        failures += not (is_sound and radius < 1e130 and abs(values[i]) < 1e130)
    return failures


@serial
def discount_outliers(residuals: Array, median: float, targets: Array, robustness: Array) -> None:
    """Cleveland's bisquare of the residuals over six times their median size.

    A negative `median` asks for the unweighted one.
    """
    n = len(residuals)
    level = spread = 0.0
    for i in range(n):
        robustness[i], level = abs(residuals[i]), level + targets[i] / n
    if median < 0.0:
        order = np.empty(n, np.int64)
        partition(robustness, order, 0, n, n >> 1)
        partition(robustness, order, 0, n >> 1, (n - 1) >> 1)
        median = (robustness[n >> 1] + robustness[(n - 1) >> 1]) / 2
    for i in range(n):
        spread += abs(targets[i] - level) / n
    # When most rows fit exactly, rounding must not decide which of them count.
    limit = max(6 * median, 1e-10 * spread, 1e-300)
    for i in range(n):
        u = min(abs(residuals[i]), limit) / limit
        robustness[i] = (1 - u * u) * (1 - u * u)


@kernel
def slide_windows(table: Array, size: int, values: Array, n_tasks: int) -> int:
    """Fit a line at each row from its `size` nearest. Return how many fits are not accurate.

    The table is sorted by x, and padded with zeros for one more vector. Its leverages start as
    zeros, and the first round, which discounts no row, fills them in.
    """
    failures = 0
    for task in prange(n_tasks):
        start, stop = share(len(values), signed(task), n_tasks)
        failures += _slide(table, size, start, stop, values)
    return failures
