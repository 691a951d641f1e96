"""Cleveland's reweighting of a local regression against outliers."""

import numpy as np

from fastreg.jit.decorators import Array
from fastreg.models.local.kernels.lowess import MOST_INFLATION, discount_outliers
from fastreg.models.local.smoother import LEVERAGES, Method, Smoother
from fastreg.models.local.windows import Window, fit_at


def _median(sizes: Array, weights: Array | None) -> float:
    if weights is None:  # np.median takes four times as long.
        ordered, middle = np.partition(sizes, len(sizes) // 2), len(sizes) // 2
        return float(ordered[middle] + ordered[: (len(sizes) + 1) // 2].max()) / 2
    low, high = (
        np.quantile(sign * sizes, 0.5, weights=weights, method="inverted_cdf") for sign in (1, -1)
    )
    return float(low - high) / 2


def rounding_of(targets: Array) -> float:
    """When most rows fit exactly, residuals this small must not decide which of them count."""
    return max(
        1e-10 * float(np.abs(targets - targets.sum() / len(targets)).sum()) / len(targets), 1e-300
    )


def reweigh(sizes: Array, weights: Array | None, rounding: float, robustness: Array) -> None:
    """Discount each row by the size of its residual, over six times the median size."""
    discount_outliers(sizes, max(6 * _median(sizes, weights), rounding), robustness)


def _starved_rows(plain: Smoother, window: Window, robustness: Array, leverage: Array) -> Array:
    """The discounted rows whose neighbours are discounted too, leaving too little to fit from."""
    rows = np.flatnonzero(robustness < 1 / MOST_INFLATION)
    if not len(rows):
        return rows
    # With a trace of every row left, a slope that the others cannot determine shows as leverage.
    traced = plain.discounted(robustness + 1e-4)
    inflated = fit_at(traced, window, plain.rows[rows], LEVERAGES).leverages
    return rows[inflated > MOST_INFLATION * leverage[rows]]


def _local_robustness(plain: Smoother, window: Window, sizes: Array, starved: Array) -> Array:
    """Near starved rows, the bisquare of a residual over three typical ones there. Elsewhere 0.

    A mean of square roots stands in for the local median, which no smoother gives.
    """
    is_starved = np.bincount(starved, minlength=len(sizes)) > 0
    marked = np.column_stack([np.sqrt(sizes), is_starved])
    method = Method(plain.method.kernel, degree=0, through_origin=False)
    around = Smoother(plain.rows, marked, plain.weights, plain.gains, method)
    mean_root, share_starved = fit_at(around, window, plain.rows).values.T
    limits = 3 * np.square(mean_root) + 1e-300
    bisquare = np.square(1 - np.square(np.minimum(sizes, limits) / limits))
    return bisquare * (is_starved | (share_starved > 0.05))


def resist_outliers(plain: Smoother, window: Window, iterations: int) -> Array:
    """The robustness weights of a one-target smoother's rows, in tree order.

    A whole neighbourhood cannot be outliers. Where it seems so, the curve is sharper or noisier
    than elsewhere, or one wild row has dragged it, and its rows are judged against each other.
    """
    targets, weights = plain.targets[:, 0].copy(), plain.weights
    fitted = fit_at(plain, window, plain.rows, LEVERAGES)
    leverage, robustness = fitted.leverages, np.empty(len(targets))
    for turn in range(iterations):
        if turn:
            fitted = fit_at(plain.discounted(robustness), window, plain.rows)
        sizes = np.abs(targets - fitted.values[:, 0])
        reweigh(sizes, weights if np.ptp(weights) else None, rounding_of(targets), robustness)
        if len(starved := _starved_rows(plain, window, robustness, leverage)):
            robustness = np.maximum(robustness, _local_robustness(plain, window, sizes, starved))
    return robustness
