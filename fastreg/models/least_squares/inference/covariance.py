"""The covariance of a least-squares fit, classical or robust, and its sums of squares.

A *function* of the fit is a row: a factor for each slope, and then one for the fit at the means.
So a prediction is [row - means, 1], and the intercept is [-means, 1].
"""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from fastreg.core.cholesky import cholesky
from fastreg.core.columns import centred_chunks, predict, weighted_squares
from fastreg.core.kernels.moments import COUNT, MATRIX, TOTALS, WEIGHT
from fastreg.core.kernels.normal import EPS, ONE_PASS
from fastreg.core.kernels.scores import ABOUT_ORIGIN, BY_ONE, BY_RESIDUAL, TALLIES, Sandwich
from fastreg.core.kernels.storage import tiled_width
from fastreg.core.kernels.triangular import project_rows
from fastreg.core.moments import CrossProducts, QRFactor, cross_products_of, moments_of
from fastreg.core.scores import sum_over_rows
from fastreg.data.arrays import Data
from fastreg.jit.decorators import Array
from fastreg.models.least_squares import collinear
from fastreg.models.least_squares.inference.kernels import fill_sandwich

LEVERAGE_POWERS = {"classical": 0, "HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
NULL_MARGIN = 4.0  # How many times its rounding a dependency must move a function to alias it.
_MOST_FILLING_CONDITION = 1e8
_LEAST_LONE_MARGIN = 1e-10
_MOST_MISFIT = 1e-3  # In standard errors, between a fit and the fit to the data given for it.
# The error of the solvers' predictions, relative to the terms that they sum.
_DIRECT_ERROR, _ITERATED_ERROR = 1e-12, 1e-9


class Whitening(NamedTuple):
    """(row - means)·matrix has orthonormal columns under the weights, and y has `coordinates`."""

    header: Array
    centred: bool
    n_rows: int  # Of positive weight.
    freedom: int
    matrix: Array  # Columns × rank.
    coordinates: Array
    squares: Array  # Of each centred column.
    rounding: float = EPS * ONE_PASS  # How far from orthonormal the columns may be.
    null: Array | None = None  # See `_null_space`.


def _null_space(design: Array, matrix: Array, aliased: Array, noise: Array) -> Array:
    """Changes to the slopes that change no prediction, each in units of its own rounding.

    There is a column for each aliased column, and a last row of zeros for the fit at the means.
    """
    null, scores = np.eye(len(matrix))[:, aliased], design @ matrix
    for _ in range(3):  # The first pass projects, and the others refine.
        null -= matrix @ (scores.T @ (design @ null))
    null /= NULL_MARGIN * (noise[aliased] + noise @ np.abs(null))
    return np.vstack([null, np.zeros(null.shape[1])])


def whiten(data: Data, centred: bool) -> Whitening:
    """Find orthonormal coordinates for the columns of data with one target."""
    n, p = data.shape
    if p > n:
        problem = collinear.reduce_wide(data, centred)
    else:
        moments = cross_products_of(data, centred)
        factor, condition, rank = cholesky(moments, np.zeros(p))
        if condition <= ONE_PASS and rank == p:
            header, rows = moments.packed, np.zeros((p + 1, p))
            rows.flat[:: p + 1], rows[p] = 1.0, header[MATRIX + p, :p]
            project_rows(factor, rows)
            count, squares = int(header.item(TOTALS, COUNT)), header.diagonal(-MATRIX)[:p]
            freedom = count - p - centred
            return Whitening(header, centred, count, freedom, rows[:p], rows[p], squares)
        problem = collinear.reduce_moments(moments_of(QRFactor, data, centred))
    header, squares = problem.header, np.einsum("ij,ij->j", problem.design, problem.design)
    noise = collinear.residual_noise(np.sqrt(squares), header)
    noise[noise == 0.0] = 1e-150  # Any use of a column of zeros is past its rounding.
    # What can be estimated is the same for any metric, and this one is free of the columns' units.
    system = collinear.independent(problem, centred, noise)
    matrix = scipy.linalg.solve_triangular(system.upper, system.basis.T, trans="T").T
    rounding = EPS * (ONE_PASS + 16 * math.sqrt(squares @ np.square(matrix).sum(axis=1)))
    count = int(header.item(TOTALS, COUNT))
    freedom, null = count - system.rank - centred, None
    if system.rank < p and freedom > 0:
        null = _null_space(problem.design, matrix, system.aliased, noise)
    coordinates = system.targets[:, 0]
    return Whitening(header, centred, count, freedom, matrix, coordinates, squares, rounding, null)


class Limits(NamedTuple):
    """What decides whether a function's error can be estimated."""

    whitening: Array  # The classical spread, for noise of variance 1.
    null: Array  # See `_null_space`.
    lone: Array  # How each row that is fitted exactly moves the fit, in units of what matters.
    floor: float  # A robust variance under this, for noise of variance 1, is rounding.

    def causes(self, functions: Array, variances: Array, means: Array) -> tuple[Array, Array]:
        """Which functions are aliased, and which rest on rows that have no residual.

        A direction is known only up to a change that the data can barely see. That moves a
        function in proportion to its standard error, whatever the units of the columns.
        """
        sizes = np.abs(functions)
        sizes[:, :-1] += sizes[:, -1:] * np.abs(means)
        errors = np.sqrt(np.square(functions @ self.whitening).sum(axis=1, keepdims=True))
        is_aliased, is_lone = (
            (np.abs(functions @ moves) > errors + 4 * EPS * (sizes @ np.abs(moves))).any(axis=1)
            for moves in (self.null, self.lone)
        )
        return is_aliased, is_lone | (variances < self.floor * errors[:, 0] ** 2)


class Coefficients(NamedTuple):
    covariance: Array
    is_unknown: Array  # These have NaN in their rows and columns.
    lacks_residuals: Array  # These are unknown for that reason alone.


class Filling(NamedTuple):
    """The robust covariance of the orthonormal coordinates, with the intercept's last."""

    products: CrossProducts
    root: Array
    floor: float | None  # As in `Limits`. None if `root` is Cholesky's, and far from singular.

    @classmethod
    def of(cls, products: CrossProducts, centred: bool) -> Self:
        root, condition, _ = cholesky(products, np.zeros(products.p))
        # Without an intercept its score is zero, and so is left out.
        squares = products.packed.diagonal(-MATRIX).tolist()[: products.p - (not centred)]
        floor = 64 * EPS * sum(squares)
        if condition <= _MOST_FILLING_CONDITION and min(squares, default=0.0) > floor * condition:
            if not centred:
                root[-1, -1] = 0.0
            return cls(products, root, None)
        values, vectors = np.linalg.eigh(products.symmetric())
        return cls(products, vectors * np.sqrt(values.clip(0.0)), floor)

    def wald(self, coordinates: Array, free: Array | None) -> float:
        """Tests that the coordinates are zero, but for the unit direction `free`.

        NaN if their covariance is singular.
        """
        if free is not None:
            coordinates = coordinates - coordinates.dot(free) * free
        if self.floor is None:
            rows = np.array([coordinates] if free is None else [coordinates, free])
            project_rows(self.root, rows)
            tested, other = rows[0], rows[-1]
            if free is not None:
                tested -= tested.dot(other) / other.dot(other) * other
            return float(tested.dot(tested))
        cross = self.products.symmetric()[:-1, :-1]
        if free is not None:
            across = scipy.linalg.null_space(free[None])
            cross, coordinates = across.T @ cross @ across, coordinates @ across
        variances, directions = np.linalg.eigh(cross)
        if not (variances > self.floor).all():
            return math.nan
        return float((np.square(coordinates @ directions) / variances).sum())


class Inference(NamedTuple):
    """Within the `limits`, the variance of a function is ‖function·spread‖²."""

    rss: float
    tss: float
    misfit: float  # How far the RSS is above its least.
    sums: Array  # Of the `Sandwich`.
    filling: Filling | None  # Of a robust covariance.
    centres: Array  # Two rows, whose sum is the means.
    spread: Array
    limits: Limits | None
    lone_rows: int

    def coefficients(self, expansion: Array | None, order: Array) -> Coefficients:
        """Those listed in `order`, where the intercept is last, after any `expansion`."""
        means, root = self.centres[0] + self.centres[1], self.spread.copy()
        root[-1] -= means.dot(root[:-1])
        root = (root if expansion is None else expansion @ root).take(order, axis=0)
        covariance = root.dot(root.T)
        if self.limits is None:
            return Coefficients(covariance, np.zeros(len(root), bool), np.zeros(len(root), bool))
        functions = (np.eye(len(means) + 1) if expansion is None else expansion)[order]
        functions[:, :-1] -= functions[:, -1:] * means
        is_aliased, lacks_residuals = self.limits.causes(functions, covariance.diagonal(), means)
        is_unknown = is_aliased | lacks_residuals
        covariance[is_unknown] = covariance[:, is_unknown] = np.nan
        return Coefficients(covariance, is_unknown, lacks_residuals & ~is_aliased)


def _lone_moves(data: Data, centres: Array, whitening: Array, margin: float) -> Array:
    """A column of `Limits.lone` for each row whose leverage is within about `margin` of 1."""
    found = []
    for span, rows in centred_chunks(data.X, centres):
        scores = rows @ whitening[:-1] + whitening[-1]
        scores *= np.sqrt(data.weights[span, None]) if len(data.weights) else 1.0
        found.append(scores[np.square(scores).sum(axis=1) > 1 - 2 * margin])
    # A row matters to a function if it gives more than that share of its classical variance.
    return whitening @ np.concatenate(found).T / math.sqrt(margin)


def infer(data: Data, white: Whitening, coef: Array, intercept: float, cov_type: str) -> Inference:
    """Sum the residuals and scores of a fit, over its data. That must have some freedom left."""
    (p, rank), header, is_robust = white.matrix.shape, white.header, cov_type != "classical"
    scores, unit = rank * is_robust, white.centred / math.sqrt(header.item(TOTALS, WEIGHT))
    matrix = np.zeros((scores + 1, p + 1))
    if coef.shape != (p,):
        raise ValueError(f"X has {p} columns, but the fit's coefficients have shape {coef.shape}")
    offset = intercept - fill_sandwich(header, white.matrix, coef, matrix)
    margin = max(_LEAST_LONE_MARGIN, white.rounding) if is_robust else 0.0
    origin = data.y.item(data.weights.argmax() if len(data.weights) else 0)
    model = Sandwich(header, matrix, offset, unit, origin, LEVERAGE_POWERS[cov_type], margin)
    shape = MATRIX + tiled_width(scores + 1) - BY_RESIDUAL, tiled_width(p + 1)
    sums = sum_over_rows(data, model, shape, (p + 8) * (1.5 * scores + 10))

    rss, tss, residual_sum, lone_rows = sums[TALLIES, :4].tolist()
    gradient = sums[BY_RESIDUAL, :p].dot(white.matrix)
    misfit = float(gradient.dot(gradient)) + (unit * residual_sum) ** 2
    centres, whitening = header[:TOTALS, :p].copy(), np.zeros((p + 1, rank + 1))
    whitening[:p, :rank], whitening[p, rank] = white.matrix, unit
    filling, floor, limits = None, 0.0, None
    if is_robust:
        products = sums * (white.n_rows / white.freedom) if cov_type == "HC1" else sums
        filling = Filling.of(CrossProducts(products, rank + 1, 0), white.centred)
        spread, floor = whitening.dot(filling.root), filling.floor or 0.0
    else:
        spread = whitening * math.sqrt(rss / white.freedom)
    if lone_rows or floor or white.null is not None:
        none = whitening[:, :0]
        lone = _lone_moves(data, centres, whitening, margin) if lone_rows else none
        limits = Limits(whitening, none if white.null is None else white.null, lone, floor)
    return Inference(rss, tss, misfit, sums, filling, centres, spread, limits, int(lone_rows))


def require_fitted(white: Whitening, found: Inference, coef: Array, is_iterated: bool) -> None:
    """Refuse data whose own fit is not this one, judged by the noise and not by y's spread."""
    allowed = _MOST_MISFIT * math.sqrt(found.rss / white.freedom)
    if found.misfit <= allowed**2 < math.inf:
        return
    sizes, header = np.abs(coef), white.header
    spreads = sizes @ np.sqrt(white.squares) + math.sqrt(found.tss)
    means = np.abs(header[:TOTALS, : len(coef) + 1].sum(axis=0)) @ np.append(sizes, 1.0)
    # The rounding in a dependency moves the whole fit, as a coarser solver would.
    error = math.inf if is_iterated else 0.0 if white.null is None else white.rounding
    allowed += min(max(error, _DIRECT_ERROR), _ITERATED_ERROR) * spreads
    allowed += 4 * EPS * means * math.sqrt(header[TOTALS, WEIGHT])
    allowed += white.rounding * math.sqrt(found.rss)
    if not math.sqrt(found.misfit) <= allowed < math.inf:
        raise ValueError("summary needs the X, y and sample_weight that this model was fitted to")


def _constant_direction(data: Data, white: Whitening, found: Inference) -> Array | None:
    """The unit coordinates of a column of ones, if the uncentred columns combine into one."""
    weight = white.header.item(TOTALS, WEIGHT)
    ones = found.sums[BY_ONE, : len(white.matrix)].dot(white.matrix)
    if not (length := float(ones.dot(ones))) > weight * (1 - 1e3 * min(white.rounding, 1e-4)):
        return None
    # The length loses half the digits of the distance, so the rows have the last word.
    misses = predict(data.X, white.matrix.dot(ones)[None], np.array([-1.0]))[0]
    is_plain = weighted_squares(misses, data.weights) < weight * (EPS * ONE_PASS) ** 2
    # If rounding leaves a doubt: a constant is among the columns just if centring costs a rank.
    if is_plain or len(whiten(data, True).coordinates) < len(ones):
        return ones / math.sqrt(length)
    return None


class OverallTest(NamedTuple):
    """The model against a constant, or against zero if it cannot fit a constant."""

    tss: float
    df_model: int
    f_statistic: float


def overall_test(data: Data, white: Whitening, found: Inference) -> OverallTest:
    constant = None if white.centred else _constant_direction(data, white, found)
    tss, rss, df_model = found.tss, found.rss, len(white.coordinates) - (constant is not None)
    if constant is None:
        explained = float(white.coordinates.dot(white.coordinates))
    else:
        total, squares = found.sums[ABOUT_ORIGIN, :2].tolist()
        tss = squares - total * (total / white.header.item(TOTALS, WEIGHT))
        explained = max(tss - rss, 0.0)
        tss = rss + explained if tss else 0.0  # Rounding must not take R² below zero.
    if not tss or not df_model or found.lone_rows:
        wald = math.nan
    elif not rss:
        wald = math.inf
    elif found.filling is None:
        wald = explained * white.freedom / rss
    else:
        wald = found.filling.wald(white.coordinates, constant)
    return OverallTest(tss, df_model, wald / max(df_model, 1))
