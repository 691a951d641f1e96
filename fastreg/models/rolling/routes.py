"""A fit for each window. A route leaves `unsolved` the windows that it cannot fit, for the next.

1. The kernel takes well-conditioned windows, from their cross-products.
2. It then takes the other windows of full rank, from their QR factors.
3. `solve_stacked` takes singular windows whose rank is beyond doubt, by SVD.
4. `solve_moments` takes any window, by pivoted QR.
"""

import math

import numpy as np

from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import COUNT, TOTALS, is_in_range, packed_shape
from fastreg.core.moments import CrossProducts, Moments, QRFactor, moments_of
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.data.designs import EVERY
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve_moments
from fastreg.models.least_squares.stacked import solve_stacked
from fastreg.models.rolling.kernels import Windows, fit_windows


def _unsolved_chunks(windows: Windows) -> Array:
    starts = np.arange(0, len(windows.unsolved), windows.chunk)
    return np.flatnonzero(np.logical_or.reduceat(windows.unsolved, starts))


def _with_totals(data: Data, windows: Windows) -> Windows:
    """Add the moments of each chunk, if a window can span whole ones."""
    if windows.chunk >= windows.length:
        return windows
    X, y, weights = data.rows
    spans = (slice(i, i + windows.chunk) for i in range(0, len(y), windows.chunk))
    parts = (Data(X[span], y[span], weights[span], None) for span in spans)
    kind: type[Moments] = QRFactor if windows.factored else CrossProducts
    totals = [moments_of(kind, part, windows.centred).packed for part in parts]
    return windows._replace(totals=np.stack(totals))


def _fit_in_kernel(data: Data, windows: Windows, chunks: Array) -> None:
    each = windows.chunk * (data.shape[1] + 8) ** 3 * (4 if windows.factored else 1)
    for span in threads.spans(len(chunks), each):
        count = span.stop - span.start
        tasks = threads.task_count(count * each, count)
        fit_windows.sized(count * each)(*data.rows, windows, chunks[span], tasks)


def _fit_singular(data: Data, windows: Windows) -> None:
    """Give each window that is left its fit of least norm, from its factor."""
    p = data.shape[1]
    for index in _unsolved_chunks(windows):
        _fit_in_kernel(data, windows, np.array([index]))
        first = index * windows.chunk
        left = np.flatnonzero(windows.unsolved[first : first + windows.chunk])
        factors = windows.spill[left]
        if not all(is_in_range(packed, p + 1, True) for packed in factors):
            data.refuse_values()
        stack = solve_stacked(factors, p)
        windows.fits[first + left] = stack.fits
        for k in left[~stack.solved]:
            moments = QRFactor(windows.spill[k], p, 1)
            if windows.alpha:
                moments.packed[TOTALS, COUNT] += p  # The penalty's rows are in the factor.
            solution = solve_moments(moments, Objective(windows.centred))
            windows.fits[first + k] = solution.pairs[0, HIGH]


def solve_windows(data: Data, length: int, alpha: float, centred: bool, wanted: Array) -> Array:
    """Fits, rows × (columns + 1), to the windows that end at the `wanted` rows, or else NaN."""
    n, p = data.shape
    shape, bulk = packed_shape(p + 1), 1 + p // 16
    # A short window is its own chunk. Longer ones keep the chunk's suffixes within the cache.
    chunk = length if length <= 1024 // bulk else max(math.isqrt(length), 256 // bulk)
    most_held = max(chunk, n / chunk * (chunk < length))
    options.require_room(most_held * math.prod(shape), f"windows of {p:,} columns")
    data.require_finite()
    fits, none = np.full((n, p + 1), np.nan), np.empty((0, *shape))
    windows = Windows(length, chunk, alpha, centred, False, none, fits, wanted, none, EVERY)
    for factored in (False, True):
        if windows.unsolved.any():
            windows = _with_totals(data, windows._replace(factored=factored))
            _fit_in_kernel(data, windows, _unsolved_chunks(windows))
    if windows.unsolved.any():
        _fit_singular(data, windows._replace(spill=np.zeros((chunk, *shape))))
    return fits
