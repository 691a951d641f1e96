"""Exact dependencies among otherwise well-conditioned columns, such as indicators, without QR.

Cross-products suggest each dependency, and one pass over the data proves and sharpens it.
"""

from typing import NamedTuple

import numpy as np

from fastreg.core.cholesky import cholesky, factor_matrix, from_factor
from fastreg.core.kernels.columns import combine
from fastreg.core.kernels.triangular import solve_rows
from fastreg.core.moments import CrossProducts, QRFactor
from fastreg.core.scores import contrast_products
from fastreg.data.arrays import Data
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import WIDEST_SCALES, residual_noise

MOST_CONDITION = 1e6  # Of the columns that are left in.
_LEAST_PIVOT = 1e-9  # Squared, and relative to its column's square.
_MOST_ENTANGLEMENT = 1e4  # The condition of the dependencies' own products.


def _product(sparse: Array, dense: Array) -> Array:
    """sparse·dense, skipping the zeros. BLAS would wake its threads, which stall ours."""
    product = np.zeros((len(sparse), dense.shape[1]))
    combine(np.ascontiguousarray(dense), np.ascontiguousarray(sparse), product)
    return product


class Dependence(NamedTuple):
    """A factor that leaves the dependent columns out, and the null space that they span."""

    factor: Array
    condition: float
    rank: int
    null: Array  # A row for each dependent column, with a 1 there and nothing after it.
    duals: Array  # Times coefficients, how much of each null row their least norm does without.

    def least_norm(self, coefs: Array) -> Array:
        """The equivalent of least norm of each row of coefficients."""
        return coefs - _product(np.einsum("tj,rj->tr", coefs, self.duals), self.null)

    def solve(self, gradients: Array) -> Array:
        solve_rows(self.factor, gradients)
        return self.least_norm(gradients)

    def factored(self, moments: CrossProducts) -> QRFactor:
        """The moments as QR would factor them, with each dependency exact."""
        result, p = from_factor(moments, self.factor), moments.p
        dependent = np.flatnonzero(moments.live & np.isinf(self.factor.diagonal()))
        result.triangle[dependent] = 0.0
        result.triangle[dependent, :p] = -_product(self.null, result.triangle[:p, :p])
        return result


def _prove(
    data: Data, moments: CrossProducts, factor: Array, dependent: Array, condition: float
) -> Array | None:
    """The rows of the null space, unless a dependency leaves more than rounding."""
    norms = np.sqrt(moments.squares[: moments.p])
    noise, null = residual_noise(norms, moments.packed), -moments.gram()[dependent]
    solve_rows(factor, null)
    null[np.arange(len(null)), dependent] = 1.0
    contrasts = np.pad(null / noise[dependent, None], ((0, 0), (0, 1)))
    products, squares = contrast_products(data.target(0), moments.target(0), contrasts)
    corrections = products.copy()
    solve_rows(factor, corrections)
    if not (squares - (products * corrections).sum(axis=1) < 1.0).all() or squares.max() > 1e8:
        return None
    null -= corrections * noise[dependent, None]
    # Left in, noise would tie a column to others of very different scale.
    doubt = np.minimum(np.sqrt(condition) * noise, 1e-8 * norms)[dependent, None]
    null[np.abs(null) * norms < doubt] = 0.0
    return null


def find_dependence(data: Data, moments: CrossProducts, metric: Array | None) -> Dependence | None:
    """For a diagonal metric. None if the rank needs QR to settle it."""
    p = moments.p
    factor, condition, rank = cholesky(moments, np.zeros(p), _LEAST_PIVOT)
    if condition > MOST_CONDITION:
        return None
    dependent = np.flatnonzero(moments.live & np.isinf(factor.diagonal()))
    if not len(dependent):
        return Dependence(factor, condition, rank, np.empty((0, p)), np.empty((0, p)))
    null = _prove(data, moments, factor, dependent, condition)
    if null is None or null[np.arange(p) > dependent[:, None]].any():
        return None
    metric = np.ones(p) if metric is None else metric
    scales = np.where(null != 0, np.sqrt(moments.squares[:p]) / metric, np.nan)
    if not (np.nanmax(scales, axis=1) < WIDEST_SCALES * np.nanmin(scales, axis=1)).all():
        return None
    duals = (null * metric**2).T.copy()
    overlaps, entanglement, _ = factor_matrix(_product(null, duals))
    if entanglement > _MOST_ENTANGLEMENT:
        return None
    solve_rows(overlaps, duals)
    return Dependence(factor, condition, rank, null, duals.T.copy())
