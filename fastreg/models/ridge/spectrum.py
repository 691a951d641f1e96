"""Ridge at many alphas, from one decomposition."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastreg.core.cholesky import as_factored
from fastreg.core.kernels.moments import TOTALS
from fastreg.core.kernels.normal import ONE_PASS, REUSABLE
from fastreg.core.moments import CrossProducts, QRFactor, cross_products_of, moments_of
from fastreg.data.arrays import Data
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import Reduced, independent, reduce_moments, reduce_wide
from fastreg.models.least_squares.objective import Objective, measured
from fastreg.models.least_squares.wide import Wide


class Tolerance(NamedTuple):
    """How ill-conditioned a matrix of products may be, once the least alpha is added to it."""

    tall: float
    wide: float
    least_alpha: float


FOR_PATHS = Tolerance(ONE_PASS, 1e5, 0.0)


def for_scores(alphas: Array) -> Tolerance:
    """Choosing an alpha can make do with ten digits."""
    return Tolerance(REUSABLE, REUSABLE, float(alphas.min()))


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
        gains = self.singular / (self.singular**2 + (alphas[:, None] - self.shift))
        k, rank = self.targets.shape
        coordinates = (gains * self.targets[:, None]).reshape(k * len(alphas), rank)
        coefs = self.slopes(coordinates).reshape(k, len(alphas), -1)
        return coefs, self.intercepts(coefs)

    def intercepts(self, coefs: Array) -> Array:
        k = len(self.targets)
        return self.means[-k:, None] - coefs @ self.means[:-k]


def _svd(matrix: Array) -> tuple[Array, Array, Array]:
    norms = np.linalg.norm(matrix, axis=0)
    if len(norms) < 2 or norms.max() < 1e3 * norms.min():
        u, singular, v = np.linalg.svd(matrix)
        return u, singular, v.T
    # Only Jacobi's method finds small singular values of badly scaled columns to full precision.
    singular, u, v, work, _, failed = scipy.linalg.lapack.dgejsv(matrix, joba=2, jobr=0)
    if failed:
        raise np.linalg.LinAlgError("SVD did not converge")
    return u, singular * (work[0] / work[1]), v


def _of_reduced(problem: Reduced, objective: Objective) -> Spectrum:
    system = independent(problem, objective.centred, objective.metric)
    # Change to coordinates in which the penalty is a plain sum of squares.
    stretch = np.linalg.qr(measured(system.basis, objective.metric), mode="r")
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


def of_cross(
    moments: CrossProducts, objective: Objective, tolerance: Tolerance, nullity: int = 0
) -> Spectrum | None:
    """From the cross-products' eigenvalues, if all are accurate but `nullity` known zeros."""
    p, metric = moments.p, objective.scaled_by(moments).metric
    gains = moments.live / (1.0 if metric is None else metric)
    gram = moments.gram() * np.outer(gains, gains)
    squares, floor = gram.diagonal(), tolerance.least_alpha
    if nullity == p or not (np.sort(squares)[nullity] + floor) * tolerance.tall > squares.max():
        return None
    values, vectors = np.linalg.eigh(gram)
    values, vectors = values[nullity:], vectors[:, nullity:]
    shift = 0.0 if values[0] * ONE_PASS > values[-1] else floor
    if not (values[0] + shift) * tolerance.tall > values[-1]:
        return None
    singular, directions = np.sqrt(values + shift), vectors * gains[:, None]
    targets = moments.products[p:, :p] @ directions / singular
    return _of_directions(singular, targets, directions, moments.header)._replace(shift=shift)


def of_rows(data: Data, objective: Objective, tolerance: Tolerance) -> Spectrum | None:
    """From the products of the rows, if they are well enough conditioned."""
    wide = Wide.of(data, objective.centred, objective.metric)
    if wide is None:
        return None
    values, vectors = np.linalg.eigh(wide.row_products(-1.0))
    values, vectors = values[objective.centred :], vectors[:, objective.centred :]
    if not len(values) or not 0 < values[-1] < (values[0] + tolerance.least_alpha) * tolerance.wide:
        return None
    values = values.clip(1e-20 * values[-1])
    y_means, targets = wide.targets()
    singular, u = np.sqrt(values), np.zeros((len(data.y), len(values)))
    u[wide.rows] = vectors

    def slopes(coordinates: Array) -> Array:
        with threads.beside_blas():
            return wide.slopes((coordinates / singular) @ vectors.T)

    return Spectrum(
        singular,
        targets @ vectors,
        np.concatenate([wide.columns.means, y_means]),
        slopes,
        u,
        None,
    )


def of_wide(data: Data, objective: Objective, tolerance: Tolerance) -> Spectrum:
    with threads.beside_blas():
        objective = objective.scaled_for(data)
        found = of_rows(data, objective, tolerance)
        return found or _of_reduced(reduce_wide(data, objective.centred), objective)


def of_factor(data: Data, moments: CrossProducts, objective: Objective) -> Spectrum:
    """By way of QR, or of the cross-products' factor if that is as good."""
    factored = as_factored(moments) or moments_of(QRFactor, data, objective.centred)
    return decompose(factored, objective)


def decompose(
    source: Data | QRFactor, objective: Objective, tolerance: Tolerance = FOR_PATHS
) -> Spectrum:
    """Decompose data, or its factored moments."""
    if isinstance(source, QRFactor):
        return _of_reduced(reduce_moments(source), objective.scaled_by(source))
    if source.shape[1] > source.shape[0]:
        return of_wide(source, objective, tolerance)
    moments = cross_products_of(source, objective.centred)
    return of_cross(moments, objective, tolerance) or of_factor(source, moments, objective)
