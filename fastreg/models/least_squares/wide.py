"""Wide data, through the matrix of products of its rows."""

from typing import NamedTuple

import numpy as np

from fastreg.core.cholesky import factor_matrix
from fastreg.core.columns import Columns, centre_targets, correlate, describe, predict
from fastreg.core.kernels.columns import scale_panel
from fastreg.core.kernels.normal import ONE_PASS
from fastreg.core.kernels.triangular import solve_rows
from fastreg.core.moments import add_sparse_products, products_of
from fastreg.core.room import require_dense_room
from fastreg.data.arrays import Data, as_design, as_scipy
from fastreg.data.designs import Compressed, Design, Terms
from fastreg.jit import threads
from fastreg.jit.decorators import Array

_MIXED_PRECISION_WORK = 5e8


class Wide(NamedTuple):
    """Z = diag(roots)·(X - means)·diag(gains), over the rows of positive weight."""

    data: Data
    by_columns: Design  # X, as CSC if it is sparse.
    columns: Columns
    rows: Array
    roots: Array
    gains: Array
    centred: bool
    uses_blas: bool = False  # Once BLAS's threads are awake, they would stall ours.

    @classmethod
    def of(cls, data: Data, centred: bool, metric: Array | None) -> "Wide | None":
        """None for a polynomial, or for columns too far from zero to centre implicitly."""
        require_dense_room(data.X, len(data.y), len(data.y), "the rows' products")
        columns = describe(data, centred)
        far = columns.far(100.0 if type(data.X) is Compressed else 1e5) & (columns.squares > 0)
        if type(data.X) is Terms or far.any():
            return None
        X = data.X
        by_columns = as_design(as_scipy(X, "csr"), "csc")[0] if type(X) is Compressed else X
        weights = data.weights if len(data.weights) else np.ones(len(data.y))
        rows = np.flatnonzero(weights)
        gains = (columns.squares > 0) / (1.0 if metric is None else metric)
        return cls(data, by_columns, columns, rows, np.sqrt(weights[rows]), gains, centred)

    def _sparse_products(self) -> Array:
        X, scaled = self.data.X, self.columns.means * self.gains**2
        level = np.array([-(scaled * self.columns.means).sum() / 2])
        overlaps = -predict(X, scaled[None], level)[0]
        products = np.add.outer(overlaps, overlaps)
        transposed = self.by_columns._replace(n_rows=X.n_columns, n_columns=X.n_rows)
        add_sparse_products(transposed, self.gains**2, products)
        return products

    def _dense_products(self, dtype: type) -> Array:
        """A panel of columns at a time."""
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
            tasks = threads.task_count(40.0 * panel.size, width // 256)
            scale_panel.sized(40.0 * panel.size)(
                X[:, span], means[span], self.gains[span] / unit, panel, tasks
            )
            if dtype is np.float32:
                products += panel @ panel.T
            else:
                products += products_of(panel.T)
        products *= unit * unit
        return products

    def row_products(self, dtype: type, null_value: float) -> Array:
        """Z·Zᵀ, valid only on and below its diagonal.

        The null vector that centring makes gets `null_value` times the mean eigenvalue.
        """
        is_dense, n = type(self.data.X) is np.ndarray, len(self.data.y)
        products = self._dense_products(dtype) if is_dense else self._sparse_products()
        if len(self.rows) < n:
            products = products[np.ix_(self.rows, self.rows)]
        lift = null_value * self.centred * np.average(products.diagonal(), weights=self.roots**2)
        products += lift / len(self.rows)
        if len(self.data.weights):
            products *= np.outer(self.roots, self.roots)
        return products

    def targets(self) -> tuple[Array, Array]:
        """The means of y, and a centred, weighted row for each target."""
        y_means, y = centre_targets(self.data, self.centred)
        return y_means, np.ascontiguousarray(y[self.rows].T * self.roots)

    def slopes(self, duals: Array) -> Array:
        """The user's coefficients for Zᵀ·dual, for each row of `duals`."""
        spread = np.zeros((len(duals), len(self.data.y)))
        spread[:, self.rows] = duals * self.roots
        slopes = spread @ self.data.X if self.uses_blas else correlate(self.by_columns, spread)
        slopes -= spread.sum(axis=1, keepdims=True) * self.columns.means
        return np.ascontiguousarray(slopes * self.gains**2)

    def fitted(self, coefs: Array) -> Array:
        """(X - means)·coefs, for each row of them."""
        X, levels = self.data.X, self.at_means(coefs)
        values = coefs @ X.T - levels[:, None] if self.uses_blas else predict(X, coefs, -levels)
        return values[:, self.rows]

    def at_means(self, coefs: Array) -> Array:
        """coefs·means. BLAS would wake its threads, which stall ours."""
        return np.einsum("...j,j", coefs, self.columns.means)


def _refine_dual(wide: Wide, targets: Array, alpha: float, dtype: type) -> Array | None:
    """Solve (Z·Zᵀ + αI)·dual = targets by refinement on a factor of the given precision."""
    gram = wide.row_products(dtype, 1.0)  # The targets have no part along the null vector.
    gram[np.diag_indices_from(gram)] += alpha
    factor, condition, rank = factor_matrix(gram)
    if rank < len(gram) or condition * np.finfo(dtype).eps > 1e-3:
        return None
    coef, duals = np.zeros((len(targets), len(wide.gains))), np.zeros(targets.shape)
    step, size, previous = targets.copy(), 0.0, np.inf
    is_exact = dtype is np.float64 and condition <= ONE_PASS and type(wide.data.X) is np.ndarray
    for turn in range(8):
        solve_rows(factor, step)
        duals += step
        change = wide.slopes(step)
        coef += change
        if is_exact and not wide.columns.far().any():
            return coef
        length = np.abs(change * np.sqrt(wide.columns.squares)).max(axis=1)
        if not turn:
            size = length
        elif (length**2 <= 1e-14 * size * previous).all() and (length <= 1e-8 * size).all():
            return coef
        elif (length > previous / 4).any():
            return None
        previous = length
        step = np.ascontiguousarray(targets - wide.fitted(coef) * wide.roots - alpha * duals)
    return None


def solve_dual(
    data: Data, centred: bool, alpha: float, metric: Array | None
) -> tuple[Array, Array, int] | None:
    """Coefficients, intercepts and rank, or None if the rows are too nearly dependent.

    The product of the rows is nearly all the work, so a large one is tried in float32 first.
    """
    is_dense, (n, p) = type(data.X) is np.ndarray, data.shape
    if (wide := Wide.of(data, centred, metric)) is None:
        return None
    y_means, targets = wide.targets()
    coef = None
    if is_dense and n * n * p >= _MIXED_PRECISION_WORK:
        with threads.beside_blas():
            own = wide._replace(uses_blas=data.X.dtype == np.float64)
            coef = _refine_dual(own, targets, alpha, np.float32)
    if coef is None and (coef := _refine_dual(wide, targets, alpha, np.float64)) is None:
        return None
    return coef, y_means - wide.at_means(coef), len(wide.rows) - centred
