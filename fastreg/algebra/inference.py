"""The covariance of a least-squares fit, classical or robust, and its sums of squares."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastreg.algebra import factors
from fastreg.algebra.moments import CrossProducts, QRFactor, summarise, summarise_as
from fastreg.algebra.scores import sum_over_rows
from fastreg.inputs import Data
from fastreg.kernels.jit import Array
from fastreg.kernels.moments import COUNT, MATRIX, TOTALS, WEIGHT
from fastreg.kernels.normal import EPS, ONE_PASS
from fastreg.kernels.scores import Sandwich
from fastreg.kernels.storage import tiled_width
from fastreg.kernels.triangular import project_rows

LEVERAGE_POWERS = {"classical": 0, "HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
_MOST_FILLING_INFLATION = 1e8


class Whitening(NamedTuple):
    """(row - means)·matrix has orthonormal columns under the weights, and y has `coordinates`."""

    header: Array
    matrix: Array  # Columns × rank.
    coordinates: Array
    aliased: Array


def whiten(data: Data, centred: bool, metric: Array | None) -> Whitening:
    """For one target. `metric` chooses among the coefficients, as in `factors.independent`."""
    n, p = data.shape
    if p > n:
        problem = factors.reduce_wide(data, centred)
    else:
        moments = summarise(data, centred)
        factor, inflation, rank = factors.cholesky(moments, np.zeros(p))
        if inflation <= ONE_PASS and rank == p:
            rows = np.zeros((p + 1, p))
            rows.flat[:: p + 1], rows[p] = 1.0, moments.summary[MATRIX + p, :p]
            project_rows(factor, rows)
            return Whitening(moments.summary, rows[:p], rows[p], np.zeros(p, bool))
        problem = factors.reduce_moments(summarise_as(QRFactor, data, centred))
    system = factors.independent(problem, centred, metric)
    matrix = scipy.linalg.solve_triangular(system.upper, system.basis.T, trans="T").T
    return Whitening(problem.header, matrix, system.targets[:, 0], system.aliased)


class Inference(NamedTuple):
    """The variance of a prediction is ‖[row - means, 1]·spread‖²."""

    n_rows: int  # Of positive weight.
    freedom: int
    rss: float
    tss: float
    centres: Array  # Two rows, whose sum is the means.
    spread: Array
    wald: float  # The statistic of all the slopes together.

    def coefficient_spread(self) -> Array:
        """A root of the covariance of the coefficients, intercept last."""
        root = self.spread.copy()
        root[-1] -= (self.centres[0] + self.centres[1]).dot(root[:-1])
        return root


def _root_and_wald(
    filling: CrossProducts, coordinates: Array, centred: bool
) -> tuple[Array, float]:
    """A root of the filling, and the Wald statistic: NaN if the slopes' covariance is singular."""
    root, inflation, rank = factors.cholesky(filling, np.zeros(filling.p))
    if inflation <= _MOST_FILLING_INFLATION and rank >= filling.p - (not centred):
        if not centred:  # The intercept's score is zero, and so was left out.
            root[-1, -1] = 0.0
        tested = coordinates[None].copy()
        project_rows(root, tested)
        return root, float(tested[0].dot(tested[0]))
    cross = filling.symmetric()
    values, vectors = np.linalg.eigh(cross)
    variances, directions = np.linalg.eigh(cross[:-1, :-1])
    is_regular = (variances > 4 * EPS * len(variances) * values[-1]).all()
    wald = (np.square(coordinates @ directions) / variances).sum() if is_regular else math.nan
    return vectors * np.sqrt(values.clip(0.0)), float(wald)


def infer(
    data: Data, white: Whitening, fit: tuple[Array, float], centred: bool, cov_type: str
) -> Inference:
    """From the data, and the coefficients and intercept that were fitted to it."""
    (coef, intercept), (p, rank), header = fit, white.matrix.shape, white.header
    weight, count = header.item(TOTALS, WEIGHT), int(header.item(TOTALS, COUNT))
    if (freedom := count - rank - centred) < 1:
        raise ValueError(
            f"summary needs more rows than coefficients: {count} rows fit {rank + centred}"
        )
    scores = 0 if cov_type == "classical" else rank
    matrix = np.zeros((scores + 1, p + 1))
    matrix[:scores, :p], matrix[scores, :p], matrix[scores, p] = white.matrix.T[:scores], -coef, 1.0
    at_origin, at_offset = header[:TOTALS, : p + 1].dot(matrix[scores]).tolist()
    unit, side = centred / math.sqrt(weight), tiled_width(scores + 1)
    model = Sandwich(
        header, matrix, intercept - at_origin - at_offset, unit, LEVERAGE_POWERS[cov_type]
    )
    sums = sum_over_rows(data, model, (MATRIX + side + 1, side), (p + 8) * (1.5 * scores + 8))

    rss, tss = sums[-1, :2].tolist()
    explained = float(white.coordinates.dot(white.coordinates))
    # Each prediction carries the rounding of an intercept that may dwarf it.
    rounding = 1e-28 * weight * intercept**2
    if not abs(tss - explained - rss) <= 1e-5 * tss + rounding + math.sqrt(rounding * rss):
        raise ValueError("summary needs the X, y and sample_weight that this model was fitted to")
    centres, spread = header[:TOTALS, :p].copy(), np.zeros((p + 1, rank + 1))
    spread[:p, :rank], spread[p, rank] = white.matrix, unit
    if cov_type == "classical":
        spread, wald = spread * math.sqrt(rss / freedom), explained * freedom / (rss or 1.0)
    else:
        filling = sums * (count / freedom) if cov_type == "HC1" else sums
        root, wald = _root_and_wald(CrossProducts(filling, rank + 1, 0), white.coordinates, centred)
        spread = spread.dot(root)
    wald = math.nan if not tss else wald if rss else math.inf
    return Inference(count, freedom, rss, tss, centres, spread, wald)
