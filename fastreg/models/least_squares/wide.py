"""Wide data, through the matrix of products of its rows."""

from typing import NamedTuple, Self

import numpy as np

from fastreg.core.cholesky import factor_matrix
from fastreg.core.columns import Columns, centre_targets, correlate, describe, predict
from fastreg.core.kernels.columns import scale_panel
from fastreg.core.kernels.normal import EPS, ONE_PASS
from fastreg.core.moments import add_sparse_products, products_of
from fastreg.core.room import require_dense_room
from fastreg.data.arrays import Data, as_design, as_scipy
from fastreg.data.designs import Compressed, Design, Table, Terms
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective, Route, Solution

_MOST_CONDITION = 1e-3 / EPS  # Up to here, a step of refinement gains three digits.
_MOST_STEPS = 7


class Wide(NamedTuple):
    """Z = diag(roots)·(X - means)·diag(gains), over the rows of positive weight."""

    data: Data
    by_columns: Design  # X, as CSC if it is sparse.
    columns: Columns
    rows: Array
    roots: Array
    gains: Array
    centred: bool

    @classmethod
    def of(cls, data: Data, centred: bool, metric: Array | None) -> Self | None:
        """None for a polynomial, or for columns too far from zero to centre implicitly."""
        require_dense_room(data.X, len(data.y), len(data.y), "the rows' products")
        columns = describe(data, centred)
        far = columns.far(100.0 if type(data.X) is Compressed else 1e5) & (columns.squares > 0)
        if type(data.X) in (Terms, Table) or far.any():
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

    def _dense_products(self) -> Array:
        """The columns are centred and scaled a panel at a time, so that X is never copied whole."""
        X, means, (n, p) = self.data.X, self.columns.means, self.data.shape
        width = min(p, max(4 * n, 2**20 // n))
        buffer, products = np.empty_like(X[:, :width], np.float64), np.zeros((n, n))
        for start in range(0, p, width):
            span = slice(start, min(start + width, p))
            panel = buffer[:, : span.stop - start]
            work = 40.0 * panel.size
            tasks = threads.task_count(work, width // 256)
            scale_panel.sized(work)(X[:, span], means[span], self.gains[span], panel, tasks)
            products += products_of(panel.T)
        return products

    def row_products(self, null_value: float) -> Array:
        """Z·Zᵀ, valid only on and below its diagonal.

        The null vector that centring makes gets `null_value` times the mean eigenvalue.
        """
        is_dense, n = type(self.data.X) is np.ndarray, len(self.data.y)
        products = self._dense_products() if is_dense else self._sparse_products()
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
        slopes = correlate(self.by_columns, spread)
        slopes -= spread.sum(axis=1, keepdims=True) * self.columns.means
        return np.ascontiguousarray(slopes * self.gains**2)

    def fitted(self, coefs: Array) -> Array:
        """(X - means)·coefs, for each row of them."""
        return predict(self.data.X, coefs, -self.at_means(coefs))[:, self.rows]

    def at_means(self, coefs: Array) -> Array:
        """coefs·means. BLAS would wake its threads, which stall ours."""
        return np.einsum("...j,j", coefs, self.columns.means)


def _refined_slopes(wide: Wide, targets: Array, alpha: float) -> Array | None:
    """Solve (Z·Zᵀ + αI)·dual = targets, refining on the data if the factor has lost digits."""
    gram = wide.row_products(1.0)  # The targets have no part along the null vector.
    gram[np.diag_indices_from(gram)] += alpha
    factor = factor_matrix(gram)
    if factor.rank < len(gram) or factor.condition > _MOST_CONDITION:
        return None
    duals = factor.solve(targets.copy())
    coef, is_dense = wide.slopes(duals), type(wide.data.X) is np.ndarray
    if factor.condition <= ONE_PASS and is_dense and not wide.columns.far().any():
        return coef
    norms = np.sqrt(wide.columns.squares)
    size = previous = np.abs(coef * norms).max(axis=1)
    for _ in range(_MOST_STEPS):
        misses = targets - wide.fitted(coef) * wide.roots - alpha * duals
        step = factor.solve(np.ascontiguousarray(misses))
        change = wide.slopes(step)
        duals += step
        coef += change
        length = np.abs(change * norms).max(axis=1)
        if (length**2 <= 1e-14 * size * previous).all() and (length <= 1e-8 * size).all():
            return coef
        if (length > previous / 4).any():
            break
        previous = length
    return None


def solve_dual(data: Data, objective: Objective) -> Solution | None:
    """None if the rows are too nearly dependent."""
    if (wide := Wide.of(data, objective.centred, objective.metric)) is None:
        return None
    y_means, targets = wide.targets()
    if (coef := _refined_slopes(wide, targets, objective.alpha)) is None:
        return None
    rank = len(wide.rows) - objective.centred
    return Solution.of(coef, y_means - wide.at_means(coef), rank, Route.DUAL)
