"""Cleveland's reweighting of a local regression against outliers."""

import numpy as np

from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.local.kernels.lowess import (
    MOST_CONDITION,
    discount_outliers,
    fit_sorted_windows,
)
from fastreg.models.local.kernels.tiles import LEVERAGE
from fastreg.models.local.smoother import LEVERAGES, Shape, Smoother, Window, fit_at

_MOST_DIRECT_PAIRS = 3e7  # Of a row and its neighbour, in a lowess that builds no index.


def _weighted_median(sizes: Array, weights: Array) -> float:
    low, high = (
        np.quantile(sign * sizes, 0.5, weights=weights, method="inverted_cdf") for sign in (1, -1)
    )
    return float(low - high) / 2


def _starved_rows(plain: Smoother, window: Window, robustness: Array, leverage: Array) -> Array:
    """The discounted rows whose neighbours are discounted too, leaving too little to fit from."""
    rows = np.flatnonzero(robustness < 1 / MOST_CONDITION)
    if not len(rows):
        return rows
    # With a trace of every row left, a slope that the others cannot determine shows as leverage.
    traced = plain.discounted(robustness + 1e-4)
    inflated = fit_at((traced, traced), window, plain.rows[rows], LEVERAGES).errors[:, LEVERAGE]
    return rows[inflated > MOST_CONDITION * leverage[rows]]


def _local_robustness(plain: Smoother, window: Window, sizes: Array, starved: Array) -> Array:
    """Near starved rows, the bisquare of a residual over three typical ones there. Elsewhere 0.

    A mean of square roots stands in for the local median, which no smoother gives.
    """
    is_starved = np.bincount(starved, minlength=len(sizes)) > 0
    marked = np.column_stack([np.sqrt(sizes), is_starved])
    shape = Shape(plain.shape.kernel, degree=0, through_origin=False)
    around = Smoother(plain.rows, marked, plain.weights, plain.gains, shape)
    mean_root, share_starved = fit_at((around, around), window, plain.rows).values.T
    limits = 3 * np.square(mean_root) + 1e-300
    bisquare = np.square(1 - np.square(np.minimum(sizes, limits) / limits))
    return bisquare * (is_starved | (share_starved > 0.05))


def resist_outliers(plain: Smoother, window: Window, iterations: int) -> Array:
    """The robustness weights of a one-target smoother's rows, in tree order.

    A whole neighbourhood cannot be outliers. Where it seems so, the curve is sharper or noisier
    than elsewhere, or one wild row has dragged it, and its rows are judged against each other.
    """
    targets, weights = plain.targets[:, 0].copy(), plain.weights
    fitted = fit_at((plain, plain), window, plain.rows, LEVERAGES)
    leverage, robustness = fitted.errors[:, LEVERAGE], np.empty(len(targets))
    for turn in range(iterations):
        if turn:
            fitted = fit_at((plain.discounted(robustness), plain), window, plain.rows)
        sizes = np.abs(targets - fitted.values[:, 0])
        median = _weighted_median(sizes, weights) if np.ptp(weights) else -1.0
        discount_outliers(sizes, median, targets, robustness)
        if len(starved := _starved_rows(plain, window, robustness, leverage)):
            robustness = np.maximum(robustness, _local_robustness(plain, window, sizes, starved))
    return robustness


def direct_lowess(x: Array, y: Array, size: int, iterations: int) -> Array | None:
    """Unweighted lowess at every row, from its `size` nearest. None if it needs a `Smoother`."""
    n = len(x)
    if n * size > _MOST_DIRECT_PAIRS or size > n:
        return None
    order, table, values = x.argsort(), np.zeros((4, n + LANES)), np.empty(n)
    level = y[order[n // 2]]  # Taken out, so that a large mean costs no digits.
    if not abs(level) < 1e130:
        return None
    table[0, :n], table[1, :n], table[2, :n] = x[order], y[order] - level, 1.0
    work, targets = 20 * n * (size + 50), table[1, :n]
    fit, tasks = fit_sorted_windows.sized(work), threads.task_count(work, n)
    for turn in range(iterations + 1):
        if fit(table, size, values, tasks):
            return None
        if turn < iterations:
            discount_outliers(targets - values, -1.0, targets, table[2])
    fitted = np.empty(n)
    fitted[order] = values + level
    return fitted
