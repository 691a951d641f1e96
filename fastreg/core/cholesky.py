"""Cholesky factors of cross-products, and the QR factor that a good one stands for."""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.cholesky import Gram, factor_panels
from fastreg.core.kernels.moments import MATRIX
from fastreg.core.kernels.normal import EPS, ONE_PASS, factorise_packed
from fastreg.core.kernels.products import PANEL
from fastreg.core.kernels.triangular import estimate_condition, project_rows, solve_rows
from fastreg.core.moments import CrossProducts, QRFactor, rounding_squares
from fastreg.jit import threads
from fastreg.jit.decorators import Array

FEW_COLUMNS = 64  # Up to here, a factor is formed whole.


class Cholesky(NamedTuple):
    lower: Array  # A column that is left out has an infinite pivot.
    condition: float  # See `condition_estimate`. It is infinite if the factorisation failed.
    rank: int  # How many columns are left in.

    def solve(self, rows: Array) -> Array:
        """Apply the matrix's inverse to each row, in place, and return the rows."""
        solve_rows(self.lower, rows)
        return rows


def _factor_by_panels(gram: Gram) -> Cholesky:
    p, rank = len(gram.ridge), 0
    factor = np.zeros((p, p))
    for span in threads.spans(-(-p // PANEL), PANEL * p * p / 4):
        if (found := factor_panels.sized(p**3 / 6)(gram, factor, span.start, span.stop)) < 0:
            return Cholesky(factor, math.inf, 0)
        rank += found
    squares = gram.lower.diagonal()[: len(factor)] + gram.ridge
    norms = np.sqrt(np.where(factor.diagonal() < np.inf, squares, 0.0))
    return Cholesky(factor, estimate_condition(factor, norms), rank)


def factor_matrix(matrix: Array, floors: Array | None = None) -> Cholesky:
    """Factor a symmetric matrix, of which only the lower triangle is read.

    Given `floors`, a column is left out unless its squared pivot is above its floor.
    """
    zeros = np.zeros(len(matrix))
    noise, least = (zeros, 0.0) if floors is None else (floors / 4, EPS)
    return _factor_by_panels(Gram(matrix, zeros, noise, least))


def cholesky(moments: CrossProducts, ridge: Array, least: float = 0.0) -> Cholesky:
    """Factor X's cross-products plus diag(ridge). See `Gram` for the columns left out."""
    p = moments.p
    if p <= FEW_COLUMNS:
        factor = np.zeros((p, p))
        condition, rank = factorise_packed(moments.packed, ridge, factor)
        if not least or condition * least < 1.0:  # Then no pivot is under `least`.
            return Cholesky(factor, condition, rank)
    noise = rounding_squares(moments.means[:p], moments.weight)
    return _factor_by_panels(Gram(moments.packed[MATRIX:], ridge, noise, least))


def from_factor(moments: CrossProducts, factor: Array) -> QRFactor:
    """Factored moments, from cross-products and their `cholesky` factor."""
    p, targets = moments.p, moments.products[moments.p :, : moments.p].copy()
    project_rows(factor, targets)
    left = np.sqrt((moments.squares[p:] - np.square(targets).sum(axis=1)).clip(0.0))
    result = QRFactor(moments.packed.copy(), p, moments.k)
    if result.is_square:
        result.packed[MATRIX:] = 0.0
        result.triangle[p:, p:] = np.diag(left)
    else:
        result.triangle[:p], result.triangle[p:, p] = 0.0, left
    result.triangle[:p, :p] = np.where(np.isinf(factor), 0.0, factor)
    result.triangle[p:, :p] = targets
    return result


def as_factored(
    moments: CrossProducts, most_condition: float = ONE_PASS, ridge: Array | None = None
) -> QRFactor | None:
    """The factor that QR would give, from cross-products, if they are accurate enough for it.

    Given the `ridge` that it will be solved with, they need be accurate enough only for that.
    """
    if (factor := cholesky(moments, np.zeros(moments.p))).condition <= most_condition:
        return from_factor(moments, factor.lower)
    if ridge is None or cholesky(moments, ridge).condition > most_condition:
        return None
    # A ridge as small as the products' own rounding lets a singular matrix factor.
    factor = cholesky(moments, 64 * EPS * moments.squares[: moments.p])
    return from_factor(moments, factor.lower) if factor.condition < math.inf else None
