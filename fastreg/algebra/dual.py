"""Wide dense data, through the matrix of products of its rows."""

from typing import NamedTuple

import numpy as np

from fastreg.algebra.columns import Columns, centre_targets, describe
from fastreg.inputs import Data
from fastreg.kernels.columns import scale_panel
from fastreg.kernels.jit import Array
from fastreg.kernels.triangular import estimate_inflation, solve_rows

_MIXED_PRECISION_WORK = 5e8


class Wide(NamedTuple):
    """Z = diag(roots)·(X - means)·diag(gains), over the rows of positive weight."""

    data: Data
    columns: Columns
    rows: Array
    roots: Array
    gains: Array
    centred: bool

    @classmethod
    def of(cls, data: Data, centred: bool, metric: Array | None) -> "Wide":
        columns = describe(data, centred)
        weights = data.weights if len(data.weights) else np.ones(len(data.y))
        rows = np.flatnonzero(weights)
        gains = (columns.squares > 0) / (1.0 if metric is None else metric)
        return cls(data, columns, rows, np.sqrt(weights[rows]), gains, centred)

    def row_products(self, dtype: type = np.float64) -> Array:
        """Z·Zᵀ, a panel of columns at a time."""
        X, means = self.data.X, self.columns.means
        n, p = X.shape
        # In these units nothing overflows float32.
        unit = np.sqrt((self.columns.squares * self.gains**2).max() / self.columns.weight) or 1.0
        width = min(p, max(4 * n, 2**20 // n))
        buffer: Array = np.empty_like(X[:, :width], dtype)
        products = np.zeros((n, n))
        for start in range(0, p, width):
            span = slice(start, min(start + width, p))
            panel = buffer[:, : span.stop - start]
            scale_panel(X, start, means[span], self.gains[span] / unit, panel)
            products += panel @ panel.T
        if len(self.rows) < n:
            products = products[np.ix_(self.rows, self.rows)]
        products *= (unit * self.roots)[:, None]
        products *= unit * self.roots
        return products

    def slopes(self, duals: Array) -> Array:
        """The user's coefficients for Zᵀ·dual, for each row of `duals`."""
        spread = np.zeros((len(duals), len(self.data.y)))
        spread[:, self.rows] = duals * self.roots
        centring = spread.sum(axis=1, keepdims=True) * self.columns.means
        return (spread @ self.data.X - centring) * self.gains**2


def _refine_dual(wide: Wide, targets: Array, alpha: float, dtype: type) -> Array | None:
    """Solve (Z·Zᵀ + αI)·dual = targets by refinement on a factor of the given precision."""
    gram = wide.row_products(dtype)
    if wide.centred:
        # Centring leaves the roots as a null vector. The targets have no part along it.
        unit = wide.roots / np.linalg.norm(wide.roots)
        gram += np.outer(unit * gram.diagonal().mean(), unit)
    gram[np.diag_indices_from(gram)] += alpha
    try:
        factor = np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        return None
    if estimate_inflation(factor, np.sqrt(gram.diagonal())) * np.finfo(dtype).eps > 1e-3:
        return None
    coef, duals = np.zeros((len(targets), len(wide.gains))), np.zeros(targets.shape)
    step, size, previous = targets.copy(), 0.0, np.inf
    for turn in range(8):
        solve_rows(factor, step)
        duals += step
        change = wide.slopes(step)
        coef += change
        length = np.abs(change * np.sqrt(wide.columns.squares)).max(axis=1)
        if not turn:
            size = length
        elif (length**2 <= 1e-14 * size * previous).all() and (length <= 1e-8 * size).all():
            return coef
        elif (length > previous / 4).any():
            return None
        previous = length
        fitted = (coef @ wide.data.X.T)[:, wide.rows] - (coef @ wide.columns.means)[:, None]
        step = np.ascontiguousarray(targets - fitted * wide.roots - alpha * duals)
    return None


def solve_dual(
    data: Data, centred: bool, alpha: float, metric: Array | None
) -> tuple[Array, Array, int] | None:
    """Coefficients, intercepts and rank, or None if the rows are too nearly dependent.

    The product of the rows is nearly all the work, so it is tried in float32 first.
    """
    data = data._replace(X=data.X.astype(np.float64, copy=False))
    wide, (n, p) = Wide.of(data, centred, metric), data.shape
    y_means, y = centre_targets(data, centred)
    targets = np.ascontiguousarray(y[wide.rows].T * wide.roots)
    for dtype in (np.float32, np.float64)[n * n * p < _MIXED_PRECISION_WORK :]:
        if (coef := _refine_dual(wide, targets, alpha, dtype)) is not None:
            return coef, y_means - coef @ wide.columns.means, len(wide.rows) - centred
    return None
