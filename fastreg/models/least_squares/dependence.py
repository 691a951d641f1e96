"""Exact dependencies among otherwise well-conditioned columns, such as indicators, without QR.

Cross-products suggest each dependency, and one pass over the data proves and sharpens it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg.core.cholesky import Cholesky, cholesky, from_factor
from fastreg.core.columns import predict
from fastreg.core.kernels.columns import combine
from fastreg.core.kernels.normal import REUSABLE
from fastreg.core.moments import CrossProducts, QRFactor
from fastreg.core.scores import contrast_products
from fastreg.data.arrays import Data
from fastreg.data.designs import Table
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import residual_noise
from fastreg.models.least_squares.least_norm import WIDEST_SCALES, NullSpace
from fastreg.models.least_squares.objective import Objective, Route, Solution
from fastreg.models.least_squares.refinement import refine, with_intercepts

_LEAST_PIVOT = 1e-9  # Squared, and relative to its column's square.
_MOST_NULL_CONDITION = 1e4


class Dependence(NamedTuple):
    """Proven dependencies, with the condition and the number of the columns that are left in."""

    condition: float
    rank: int
    dependent: Array  # The columns that are left out.
    null: Array  # A row for each of them, with a 1 there and nothing after it.
    least_norm: Callable[[Array], Array]  # Gives each row of coefficients the least norm.


def factor_independent(moments: CrossProducts) -> Cholesky:
    """The factor without the columns that seem to depend on earlier ones."""
    return cholesky(moments, np.zeros(moments.p), _LEAST_PIVOT)


def _among_levels(data: Data, moments: CrossProducts, null: Array) -> Array:
    """Which rows, once rounded to whole numbers, are dependencies of a table's levels alone.

    One exact pass proves them all, by a random sum of them.
    """
    X, whole = data.X, null.round()
    is_whole = (np.abs(null - whole).max(axis=1) < 1e-6) & (np.abs(whole).max(axis=1) < 100)
    if type(X) is Table and (is_whole := is_whole & ~whole[:, X.places].any(axis=1)).any():
        mix = np.random.default_rng(0).integers(1, 2**20, len(null)) * is_whole
        line = np.einsum("d,dj", mix, whole)
        sums = predict(
            X.only_levels(), line[None], -np.vecdot(line, moments.means[: moments.p])[None]
        )
        if np.abs(sums[0, data.weights > 0] if len(data.weights) else sums).max() < 0.25:
            return np.asarray(is_whole)
    return np.zeros(len(null), bool)


def _prove(data: Data, moments: CrossProducts, factor: Cholesky, dependent: Array) -> Array | None:
    """The rows of the null space, unless a dependency leaves more than rounding."""
    p, lower = moments.p, moments.products
    norms = np.sqrt(moments.squares[:p])
    noise = residual_noise(norms, moments.packed)
    is_before = np.arange(p) < dependent[:, None]
    null = -factor.solve(np.where(is_before, lower[dependent, :p], lower[:p, dependent].T).copy())
    null[np.arange(len(null)), dependent] = 1.0
    whole, is_proven = null.round(), _among_levels(data, moments, null)
    if is_proven.all():
        return whole
    null, dependent = null[~is_proven], dependent[~is_proven]
    contrasts = np.pad(null / noise[dependent, None], ((0, 0), (0, 1)))
    products, squares = contrast_products(data.target(0), moments.target(0), contrasts)
    corrections = factor.solve(products.copy())
    if not (squares - (products * corrections).sum(axis=1) < 1.0).all() or squares.max() > 1e8:
        return None
    null -= corrections * noise[dependent, None]
    # Left in, noise would tie a column to others of very different scale.
    doubt = np.minimum(np.sqrt(factor.condition) * noise, 1e-8 * norms)[dependent, None]
    null[np.abs(null) * norms < doubt] = 0.0
    whole[~is_proven] = null
    return None if null[np.arange(p) > dependent[:, None]].any() else whole


def find_dependence(
    data: Data, moments: CrossProducts, metric: Array | None, factor: Cholesky | None = None
) -> Dependence | None:
    """None if the rank needs QR to settle it. The metric must be diagonal."""
    p, factor = moments.p, factor or factor_independent(moments)
    if factor.condition > REUSABLE:
        return None
    dependent = np.flatnonzero(moments.live & np.isinf(factor.lower.diagonal()))
    null = _prove(data, moments, factor, dependent) if len(dependent) else np.empty((0, p))
    if null is None:
        return None
    metric = np.ones(p) if metric is None else metric
    scales = np.where(null != 0, np.sqrt(moments.squares[:p]) / metric, np.nan)
    if not (np.nanmax(scales, axis=1) < WIDEST_SCALES * np.nanmin(scales, axis=1)).all():
        return None
    if (space := NullSpace.spanned_by(null, metric)).condition > _MOST_NULL_CONDITION:
        return None
    return Dependence(factor.condition, factor.rank, dependent, null, space.least_norm)


def _factored(moments: CrossProducts, factor: Cholesky, found: Dependence) -> QRFactor:
    """The moments as QR would factor them, with each dependency exact."""
    result, p, rows = from_factor(moments, factor.lower), moments.p, np.zeros(found.null.shape)
    result.triangle[found.dependent] = 0.0
    # This is -null·triangle. BLAS would wake its threads, which stall ours.
    combine(np.ascontiguousarray(result.triangle[:p, :p]), -found.null, rows)
    result.triangle[found.dependent, :p] = rows
    return result


def factored_by_dependence(data: Data, moments: CrossProducts) -> QRFactor | None:
    """The factor that QR would give, unless only QR can settle the rank."""
    found = find_dependence(data, moments, None, factor := factor_independent(moments))
    return found and _factored(moments, factor, found)


def solve_dependent(
    data: Data, moments: CrossProducts, objective: Objective, factor: Cholesky
) -> Solution | None:
    """Refined least squares, from `factor_independent`. None if a dependency cannot be proven."""
    if (found := find_dependence(data, moments, objective.metric, factor)) is None:
        return None

    def solve(gradients: Array) -> Array:
        return found.least_norm(factor.solve(gradients))

    p, header = moments.p, moments.header
    pairs = with_intercepts(solve(moments.products[p:, :p].copy()), header)
    refine(data, objective, pairs, header, np.sqrt(moments.squares[:p]), solve)
    return Solution(pairs, factor.rank, Route.DEPENDENT, _factored(moments, factor, found))
