"""Lowess: its robustness weights, and sliding windows for data too small to repay an index."""

import numpy as np

from fastreg.core.kernels.storage import share
from fastreg.jit.decorators import Array, helper, kernel, prange, serial, signed
from fastreg.jit.simd import LANES, fma, load, splat, total
from fastreg.models.local.kernels.givens import LEAST_PIVOT, TRICUBE, compact
from fastreg.models.local.kernels.kdtree import partition

MOST_CONDITION = 20.0
"""Robustness weights have vanished where they raise a fit's leverage by more than this factor."""


@helper
def _fit_span(table: Array, size: int, span: tuple[int, int], values: Array) -> int:
    x, y, weights, plain_leverage = table[0], table[1], table[2], table[3]
    first, failures = max(span[0] - size, 0), 0
    for i in range(span[0], span[1]):
        while first + size < len(values) and x[i] - x[first] > x[first + size] - x[i]:
            first += 1
        radius = max(x[i] - x[first], x[first + size - 1] - x[i])
        mass = moment = square = level = tilt = splat(0.0)
        for k in range(first, first + size, LANES):  # Any rows past the window weigh nothing.
            u = (load(x, k) - x[i]) / radius
            weight, target = compact(TRICUBE, u * u) * load(weights, k), load(y, k)
            mass, level, weighted = mass + weight, fma(weight, target, level), weight * u
            moment, square, tilt = (
                moment + weighted,
                fma(weighted, u, square),
                fma(weighted, target, tilt),
            )
        mean = total(moment) / total(mass)
        spread = total(square) - mean * total(moment)
        slope = (total(tilt) - mean * total(level)) / spread
        values[i] = total(level) / total(mass) - slope * mean
        is_sound = spread > LEAST_PIVOT * max(total(square), 1e-4 * total(mass), 1e-150)
        leverage = 1.0 / total(mass) + mean * mean / spread
        plain_leverage[i] = plain_leverage[i] or leverage
        is_sound &= leverage <= MOST_CONDITION * plain_leverage[i]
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
def fit_sorted_windows(table: Array, size: int, values: Array, n_tasks: int) -> int:
    """Fit at each row from its `size` nearest. Return how many fits would need more care.

    The table's rows are x, y, the weights and the leverages, padded with zeros for one more vector.
    The first call fills in the leverages.
    """
    failures = 0
    for task in prange(n_tasks):
        failures += _fit_span(table, size, share(len(values), signed(task), n_tasks), values)
    return failures
