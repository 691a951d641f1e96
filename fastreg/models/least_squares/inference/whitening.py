"""Orthonormal coordinates for the columns of X, in which inference keeps its digits.

Route     Data                                   A robust covariance then costs, for each row
CHOLESKY  well conditioned                       terms²
LEVELS    a large table, unless nearly singular  (numbers + categorical columns)²
QR        any                                    terms²
"""

import enum
import math
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from fastreg.core.cholesky import Cholesky, cholesky
from fastreg.core.columns import predict
from fastreg.core.kernels.moments import COUNT, OFFSET, ORIGIN, TOTALS, WEIGHT
from fastreg.core.kernels.normal import EPS, ONE_PASS
from fastreg.core.kernels.triangular import project_rows
from fastreg.core.moments import CrossProducts, QRFactor, cross_products_of, moments_of
from fastreg.core.scores import contrast_sums
from fastreg.core.targets import factor_with_all_targets, has_many_targets, with_all_targets
from fastreg.data.arrays import Data
from fastreg.data.designs import Table
from fastreg.jit.decorators import Array
from fastreg.models.least_squares import collinear
from fastreg.models.least_squares.dependence import factor_independent

NULL_MARGIN = 4.0  # How many times its rounding a dependency must move a function to alias it.
_LEAST_LEVELS_WORK = 1e8  # Rows × terms².
_MOST_LEVELS_CONDITION = 1e8  # A variance is then right to about eight digits.
_MANY_ROWS = 256
_NO_NOISE = 1e-150  # Any use of a column of zeros is past its rounding.


class Route(enum.Enum):
    CHOLESKY = enum.auto()
    LEVELS = enum.auto()
    QR = enum.auto()


class Whitening(NamedTuple):
    """[row - means, 1]·matrix has orthonormal columns under the weights.

    The last of them is the intercept's, and is zero if there is none.
    """

    route: Route
    header: Array
    means: Array  # Of the columns.
    centred: bool
    n_rows: int  # Of positive weight.
    freedom: int
    matrix: Array  # (Columns + 1) × (rank + 1).
    inverse: Array  # Columns × rank: slopes·inverse are the coordinates of their fit.
    coordinates: Array  # Targets × rank.
    squares: Array  # Of each centred column, and then of each target.
    rounding: float = EPS * ONE_PASS  # How far from orthonormal the columns may be.
    null: Array | None = None  # See `_in_units_of_noise`.

    @property
    def p(self) -> int:
        return len(self.inverse)

    @property
    def weight(self) -> float:
        return float(self.header.item(TOTALS, WEIGHT))

    @property
    def centres(self) -> Array:
        """Two rows, whose sum is the means of the columns."""
        return self.header[:TOTALS, : self.p]

    def select(self, targets: Array) -> Self:
        """For some of the targets."""
        if len(targets) == len(self.coordinates):
            return self
        columns = np.append(np.arange(self.p), self.p + targets)
        header = self.header.take(columns, axis=1)
        header[TOTALS, :2] = self.header[TOTALS, :2]
        coordinates, squares = self.coordinates[targets], self.squares[columns]
        return self._replace(header=header, coordinates=coordinates, squares=squares)


def each_times(rows: Array, matrix: Array) -> Array:
    """rows·matrix, for a row a target. For many, BLAS's threads would stall ours."""
    if len(rows) < _MANY_ROWS or not matrix.size:
        return rows.dot(matrix)
    return predict(rows, matrix.T.copy(), np.zeros(matrix.shape[1])).T


def _whitening(route: Route, header: Array, centred: bool, slopes: Array, *rest: Any) -> Whitening:
    """From the `slopes` of the orthonormal columns, and the `rest` of the fields."""
    (p, rank), count = slopes.shape, int(header.item(TOTALS, COUNT))
    matrix, means = np.zeros((p + 1, rank + 1)), header[ORIGIN, :p] + header[OFFSET, :p]
    matrix[:p, :rank], matrix[p, rank] = slopes, centred / math.sqrt(header.item(TOTALS, WEIGHT))
    return Whitening(route, header, means, centred, count, count - rank - centred, matrix, *rest)


def _in_units_of_noise(null: Array, own: Array, noise: Array) -> Array:
    """Changes to the slopes that change no prediction, each in units of its own rounding.

    There is a column for each of the terms `own`, and a last row of zeros for the fit at the means.
    """
    null = null / (NULL_MARGIN * (noise[own] + noise @ np.abs(null)))
    return np.vstack([null, np.zeros(null.shape[1])])


def _by_cholesky(moments: CrossProducts, centred: bool, factor: Cholesky) -> Whitening:
    p, rounding = moments.p, EPS * (16 + factor.condition)
    slopes = np.zeros((p, p))
    slopes.flat[:: p + 1] = 1.0
    project_rows(factor.lower, slopes)
    coordinates = each_times(moments.products[p:, :p], slopes)
    rest = factor.lower, coordinates, moments.squares, rounding
    return _whitening(Route.CHOLESKY, moments.header, centred, slopes, *rest)


def _holds(data: Data, moments: CrossProducts, slopes: Array, null: Array, noise: Array) -> bool:
    """Whether the rows bear out the dependencies. One random mix of them tests them all."""
    probe = null @ (np.random.default_rng(0).standard_normal(null.shape[1]) / (noise @ abs(null)))
    (sums,) = contrast_sums(data.target(0), moments.header, np.append(probe, 0.0)[None])
    return bool(sums[-1] - np.square(sums[:-1] @ slopes).sum() <= null.shape[1])


def _by_levels(data: Data, moments: CrossProducts, centred: bool) -> Whitening | None:
    """None if the cross-products are not accurate enough."""
    factor, p, squares = factor_independent(moments), moments.p, moments.squares
    if not (factor.rank and factor.condition <= _MOST_LEVELS_CONDITION):
        return None
    is_kept, slopes = factor.lower.diagonal() < np.inf, np.zeros((p, factor.rank))
    inverse = factor.lower[:, is_kept]
    slopes[is_kept] = scipy.linalg.lapack.dtrtri(inverse[is_kept].T)[0]
    null, dependent = None, np.flatnonzero(~is_kept)
    if len(dependent):
        noise = collinear.residual_noise(np.sqrt(squares[:p]), moments.header).clip(_NO_NOISE)
        null = -(slopes @ inverse[dependent].T)
        null[dependent, np.arange(len(dependent))] = 1.0
        if not _holds(data, moments, slopes, null, noise):
            return None
        noise += 16 * EPS * np.sqrt(factor.condition * moments.count * squares[:p])
        null = _in_units_of_noise(null, dependent, noise)
    parts = slopes, inverse, moments.products[p:, :p] @ slopes, squares
    white = _whitening(Route.LEVELS, moments.header, centred, *parts)
    return white._replace(rounding=EPS * (ONE_PASS + 16 * factor.condition), null=null)


def _by_qr(problem: collinear.Reduced, centred: bool, y_squares: Array) -> Whitening:
    header, design = problem.header, problem.design
    squares = np.einsum("ij,ij->j", design, design)
    noise = collinear.residual_noise(np.sqrt(squares), header)
    noise[noise == 0.0] = _NO_NOISE
    # What can be estimated is the same for any metric, and this one is free of the columns' units.
    system = collinear.independent(problem, centred, noise)
    slopes = scipy.linalg.solve_triangular(system.upper, system.basis.T, trans="T").T
    scores = design @ slopes
    parts = slopes, design.T @ scores, system.targets.T, np.append(squares, y_squares)
    white, null = _whitening(Route.QR, header, centred, *parts), None
    if system.rank < len(slopes) and white.freedom > 0:
        null = np.eye(len(slopes))[:, system.aliased]
        for _ in range(3):  # The first pass projects, and the others refine.
            null -= slopes @ (scores.T @ (design @ null))
        null = _in_units_of_noise(null, system.aliased, noise)
    rounding = EPS * (ONE_PASS + 16 * math.sqrt(squares @ np.square(slopes).sum(axis=1)))
    return white._replace(rounding=rounding, null=null)


def whiten_factor(moments: QRFactor, centred: bool) -> Whitening:
    return _by_qr(collinear.reduce_moments(moments), centred, moments.squares[moments.p :])


def whiten(data: Data, centred: bool) -> Whitening:
    """Find orthonormal coordinates for the columns, by the fastest route that is accurate."""
    n, p = data.shape
    if p > n:
        problem = collinear.reduce_wide(data, centred)
        return _by_qr(problem, centred, np.square(problem.targets).sum(axis=0))
    if has_many_targets(data):
        first = cross_products_of(data.target(0), centred)
        if (factor := cholesky(first, np.zeros(p))).condition <= ONE_PASS and factor.rank == p:
            return _by_cholesky(with_all_targets(data, first, centred), centred, factor)
        return whiten_factor(factor_with_all_targets(data, first, centred), centred)
    moments = cross_products_of(data, centred)
    if type(data.X) is Table and n * p * p >= _LEAST_LEVELS_WORK:
        if white := _by_levels(data, moments, centred):
            return white
    elif (factor := cholesky(moments, np.zeros(p))).condition <= ONE_PASS and factor.rank == p:
        return _by_cholesky(moments, centred, factor)
    return whiten_factor(moments_of(QRFactor, data, centred), centred)
