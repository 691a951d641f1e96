"""Rolling and expanding least squares."""

import math
from typing import Any

import numpy as np

from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import (
    COUNT,
    MATRIX,
    OFFSET,
    ORIGIN,
    TOTALS,
    WEIGHT,
    is_in_range,
    packed_shape,
)
from fastreg.core.moments import CrossProducts, Moments, QRFactor, moments_of
from fastreg.data import options
from fastreg.data.arrays import Data, as_data, require_one_target
from fastreg.data.designs import EVERY
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve_moments
from fastreg.models.least_squares.stacked import solve_stacked
from fastreg.models.rolling.kernels import Windows, fit_windows
from fastreg.models.rolling.records import RollingFits


def _unsolved_chunks(windows: Windows) -> Array:
    starts = np.arange(0, len(windows.unsolved), windows.chunk)
    return np.flatnonzero(np.logical_or.reduceat(windows.unsolved, starts))


def _with_totals(data: Data, windows: Windows) -> Windows:
    if windows.chunk >= windows.length:
        return windows
    X, y, weights, _ = data
    spans = (slice(i, i + windows.chunk) for i in range(0, len(y), windows.chunk))
    parts = (Data(X[span], y[span], weights[span], None) for span in spans)
    kind: type[Moments] = QRFactor if windows.factored else CrossProducts
    totals = [moments_of(kind, part, windows.centred).packed for part in parts]
    return windows._replace(totals=np.stack(totals))


def _fit(data: Data, windows: Windows, chunks: Array) -> None:
    each = windows.chunk * (data.shape[1] + 8) ** 3 * (4 if windows.factored else 1)
    for span in threads.spans(len(chunks), each):
        count = span.stop - span.start
        tasks = threads.task_count(count * each, count)
        fit_windows.sized(count * each)(*data.rows, windows, chunks[span], tasks)


def _fit_singular(data: Data, windows: Windows) -> None:
    """Give each window that is left its fit of least norm, from its factor."""
    p = data.shape[1]
    for index in _unsolved_chunks(windows):
        _fit(data, windows, np.array([index]))
        first = index * windows.chunk
        left = np.flatnonzero(windows.unsolved[first : first + windows.chunk])
        partials = windows.spill[left]
        if not all(is_in_range(packed, p + 1, True) for packed in partials):
            data.refuse_values()
        means, lower = partials[:, ORIGIN] + partials[:, OFFSET], partials[:, MATRIX:]
        weights = partials[:, TOTALS, WEIGHT, None]
        designs, targets = lower[:, :p, :p].mT, lower[:, p, :p]
        stack = solve_stacked(designs, targets, means[:, :p], weights)
        solved, coef = stack.solved, stack.coef
        windows.fits[first + left, :p] = coef
        windows.fits[first + left, p] = means[:, p] - (means[:, :p] * coef).sum(axis=1)
        for k in left[~solved]:
            moments = QRFactor(windows.spill[k], p, 1)
            if windows.alpha:
                moments.packed[TOTALS, COUNT] += p  # The penalty's rows are in the factor.
            solution = solve_moments(moments, Objective(windows.centred))
            windows.fits[first + k] = solution.pairs[0, HIGH]


def fit_rolling(
    X: Any,
    y: Any,
    window: int | None,
    *,
    alpha: float = 0.0,
    min_rows: int | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
) -> RollingFits:
    """Fit `ols`, or `ridge` at `alpha`, to the `window` rows that end at each row.

    With `window=None` the window expands from the first row. A fit is NaN unless its window has
    `min_rows` rows of positive weight. By default it needs one for each coefficient, and a window
    that does not expand must be full.
    """
    alpha, centred = options.number("alpha", alpha), options.flag("fit_intercept", fit_intercept)
    data = as_data(X, y, sample_weight, sparse=None)
    require_one_target(data.y, "fit_rolling")
    n, p = data.shape
    length = n if window is None else options.integer("window", window, 1, n)
    if min_rows is not None:
        least = filled = options.integer("min_rows", min_rows, 1, length)
    else:
        filled = p + centred if window is None else length
        least = min(p + centred, filled)
    chunk = (
        length if length <= 1024 // (1 + p // 16) else max(math.isqrt(length), 256 // (1 + p // 16))
    )
    shape = packed_shape(p + 1)
    options.require_room(
        max(chunk, n / chunk * (chunk < length)) * math.prod(shape), f"windows of {p:,} columns"
    )
    data.require_finite()
    fits, none = np.full((n, p + 1), np.nan), np.empty((0, *shape))
    unsolved = np.arange(n) >= filled - 1
    if not data.weights.all():
        counts = np.cumsum(data.weights > 0, dtype=np.int64)
        counts[length:] -= counts[:-length]
        unsolved &= counts >= least
    windows = Windows(length, chunk, alpha, centred, False, none, fits, unsolved, none, EVERY)

    # Cross-products serve most windows, and QR the ill-conditioned ones.
    for factored in (False, True):
        if unsolved.any():
            windows = _with_totals(data, windows._replace(factored=factored))
            _fit(data, windows, _unsolved_chunks(windows))
    if unsolved.any():
        _fit_singular(data, windows._replace(spill=np.zeros((chunk, *shape))))
    return RollingFits(fits[:, :p], fits[:, p], data.names)
