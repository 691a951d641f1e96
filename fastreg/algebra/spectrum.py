"""Ridge at many alphas: from one decomposition, or from a factor for each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastreg.algebra import factors
from fastreg.algebra.columns import centre_targets
from fastreg.algebra.dual import Wide
from fastreg.algebra.factors import Reduced
from fastreg.algebra.least_squares import Objective
from fastreg.algebra.moments import Moments, summarise, varying
from fastreg.inputs import Data
from fastreg.kernels import leverage, threads
from fastreg.kernels.jit import Array
from fastreg.kernels.leverage import Factors
from fastreg.kernels.moments import TOTALS
from fastreg.kernels.normal import ONE_PASS


class Tolerance(NamedTuple):
    """How ill-conditioned a matrix of products may be, once the least alpha is added to it."""

    tall: float
    wide: float
    least_alpha: float


_MOST_FACTORING = 1e8  # Alphas × columns³.
_PATHS = Tolerance(ONE_PASS, 1e5, 0.0)


def for_scores(alphas: Array) -> Tolerance:
    """Choosing an alpha can make do with ten digits."""
    return Tolerance(1e6, 1e6, float(alphas.min()))


class Spectrum(NamedTuple):
    """The weighted, centred design as U·S·Vᵀ, without its null space.

    With a `shift`, the design has the rows of that much ridge penalty, and alphas count from it.
    """

    singular: Array
    targets: Array  # Uᵀy, targets × rank.
    means: Array  # Of X, then of y.
    slopes: Callable[[Array], Array]  # Rows of coordinates along V, as the user's coefficients.
    scores: Array  # Either U itself, with no `centres`, or what takes a centred row to its U.
    centres: Array | None
    shift: float = 0.0

    def shrinkage(self, alphas: Array) -> Array:
        """The share of each direction's coefficient that each alpha gives up."""
        extra = alphas[:, None] - self.shift
        return extra / (self.singular**2 + extra)

    def path(self, alphas: Array) -> tuple[Array, Array]:
        """Coefficients, targets × alphas × columns, and their intercepts."""
        k, extra = len(self.targets), alphas[:, None] - self.shift
        gains = self.singular / (self.singular**2 + extra)
        coefs = np.array([self.slopes(gains * target) for target in self.targets])
        return coefs, self.means[-k:, None] - coefs @ self.means[:-k]


def _svd(matrix: Array) -> tuple[Array, Array, Array]:
    norms = np.linalg.norm(matrix, axis=0)
    if len(norms) < 2 or norms.max() < 1e3 * norms.min():
        u, singular, v = np.linalg.svd(matrix)
        return u, singular, v.T
    # Only Jacobi's method finds small singular values of badly scaled columns to full precision.
    singular, u, v, work, _, _ = scipy.linalg.lapack.dgejsv(matrix, joba=2, jobr=0)
    return u, singular * (work[0] / work[1]), v


def _of_reduced(problem: Reduced, objective: Objective) -> Spectrum:
    system = factors.independent(problem, objective.centred, objective.metric)
    # Change to coordinates in which the penalty is a plain sum of squares.
    stretch = np.linalg.qr(factors.measured(system.basis, objective.metric), mode="r")
    shrink = scipy.linalg.solve_triangular(stretch, np.eye(system.rank))
    u, singular, v = _svd(system.upper @ shrink)
    return _of_directions(
        singular, system.targets.T @ u, system.basis @ (shrink @ v), problem.header
    )


def _of_directions(singular: Array, targets: Array, directions: Array, header: Array) -> Spectrum:
    """`directions` is V in the user's coefficients."""
    means, rows = (header[0] + header[1])[: len(directions) + len(targets)], directions.T
    whitening = np.ascontiguousarray(rows / singular[:, None])
    return Spectrum(singular, targets, means, lambda c: c @ rows, whitening, header[:TOTALS])


def of_cross(moments: Moments, objective: Objective, tolerance: Tolerance) -> Spectrum | None:
    """From the cross-products' eigenvalues, if they are all accurate."""
    p, cross, metric = moments.p, moments.cross(), objective.scaled_by(moments).metric
    live = varying(cross.diagonal(), moments.means, moments.weight)[:p]
    gains = live / (1.0 if metric is None else metric)
    gram = cross[:p, :p] * np.outer(gains, gains)
    squares, floor = gram.diagonal(), tolerance.least_alpha
    if not (squares.min() + floor) * tolerance.tall > squares.max():
        return None
    values, vectors = np.linalg.eigh(gram)
    shift = 0.0 if values[0] * ONE_PASS > values[-1] else floor
    if not (values[0] + shift) * tolerance.tall > values[-1]:
        return None
    singular, directions = np.sqrt(values + shift), vectors * gains[:, None]
    targets = cross[p:, :p] @ directions / singular
    return _of_directions(singular, targets, directions, moments.summary)._replace(shift=shift)


def _of_rows(data: Data, objective: Objective, tolerance: Tolerance) -> Spectrum | None:
    """From the products of the rows, if they are well enough conditioned."""
    wide = Wide.of(data, objective.centred, objective.metric)
    if wide is None:
        return None
    values, vectors = np.linalg.eigh(wide.row_products(np.float64, -1.0))
    values, vectors = values[objective.centred :], vectors[:, objective.centred :]
    if not len(values) or not 0 < values[-1] < (values[0] + tolerance.least_alpha) * tolerance.wide:
        return None
    values = values.clip(1e-20 * values[-1])
    y_means, y = centre_targets(data, objective.centred)
    singular, u = np.sqrt(values), np.zeros((len(y), len(values)))
    u[wide.rows] = vectors
    return Spectrum(
        singular,
        (y[wide.rows].T * wide.roots) @ vectors,
        np.concatenate([wide.columns.means, y_means]),
        lambda c: wide.slopes((c / singular) @ vectors.T),
        u,
        None,
    )


def of_wide(data: Data, objective: Objective, tolerance: Tolerance) -> Spectrum:
    with threads.beside_blas():
        objective = objective.scaled_for(data)
        found = _of_rows(data, objective, tolerance)
        return found or _of_reduced(factors.reduce_wide(data, objective.centred), objective)


def of_factor(data: Data, moments: Moments, objective: Objective) -> Spectrum:
    """By way of QR, or of the cross-products' factor if that is as good."""
    factored = factors.as_factored(moments) or summarise(data, objective.centred, factored=True)
    return decompose(factored, objective)


def decompose(
    source: Data | Moments, objective: Objective, tolerance: Tolerance = _PATHS
) -> Spectrum:
    """Decompose data, or its factored moments."""
    if isinstance(source, Moments):
        return _of_reduced(factors.reduce_moments(source), objective.scaled_by(source))
    if source.shape[1] > source.shape[0]:
        return of_wide(source, objective, tolerance)
    moments = summarise(source, objective.centred)
    return of_cross(moments, objective, tolerance) or of_factor(source, moments, objective)


def factor_each(
    moments: Moments, objective: Objective, alphas: Array, most_inflation: float
) -> tuple[Factors, Array] | None:
    """Factors and fits, targets × alphas × (columns + 1), unless any would lose too many digits."""
    (p, k), count = moments[1:3], len(alphas)
    metric = objective.scaled_by(moments).metric
    ridges = np.multiply.outer(alphas, np.ones(p) if metric is None else metric**2)
    model = Factors(
        moments.summary, np.zeros((count, p, p)), np.empty((count, k, p)), objective.centred
    )
    fits, inflations = np.empty((k, count, p + 1)), np.empty(count)
    if p < factors.LAPACK_COLUMNS:
        leverage.factorise_each.sized(count * p**3 / 2)(model, ridges, inflations)
    else:
        for a, ridge in enumerate(ridges):
            model.factors[a], inflations[a], _ = factors.cholesky(moments, ridge)
    if max(inflations.tolist()) > most_inflation:
        return None
    leverage.solve_each(model, fits)
    return model, fits


def fit_path(source: Data | Moments, objective: Objective, alphas: Array) -> tuple[Array, Array]:
    """As `Spectrum.path`. With few columns, a factor for each alpha is the quicker way."""
    if isinstance(source, Moments):
        return decompose(source, objective).path(alphas)
    n, p = source.shape
    if p > n or len(alphas) * (p + 8) ** 3 > _MOST_FACTORING:
        return decompose(source, objective).path(alphas)
    moments = summarise(source, objective.centred)
    if found := factor_each(moments, objective, alphas, ONE_PASS):
        return found[1][:, :, :p], found[1][:, :, p]
    return of_factor(source, moments, objective).path(alphas)
