"""The decompositions that each give ridge at every alpha. `routes.py` chooses among them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from fastreg.core.cholesky import cholesky
from fastreg.core.kernels.moments import OFFSET, ORIGIN, TOTALS
from fastreg.core.kernels.normal import ONE_PASS, REUSABLE
from fastreg.core.moments import CrossProducts
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import Reduced, independent
from fastreg.models.least_squares.dependence import Dependence
from fastreg.models.least_squares.objective import Objective, measured
from fastreg.models.least_squares.wide import Wide
from fastreg.models.ridge.kernels.jacobi import decompose_small


class Tolerance(NamedTuple):
    """The greatest condition of the columns' products (tall) or of the rows' (wide)."""

    tall: float
    wide: float
    slack: float = 1.0  # The factor by which the ends of a grid may exceed that.


class Fits(NamedTuple):
    coefs: Array  # Targets × alphas × columns.
    intercepts: Array

    @classmethod
    def of(cls, coefs: Array, means: Array) -> "Fits":
        """With the intercepts that the means of X, and then of y, give."""
        p = coefs.shape[2]
        return cls(coefs, means[p:, None] - coefs @ means[:p])


class Spectrum(NamedTuple):
    """The weighted, centred design as U·S·Vᵀ. The rows of U are called scores.

    With a `shift`, the design includes the rows of that much ridge penalty.
    """

    values: Array  # S², the eigenvalues of the products.
    targets: Array  # Uᵀy, targets × rank.
    means: Array  # Of X, then of y.
    slopes: Callable[[Array], Array]  # The coefficients that fit rows of coordinates along U.
    scores: Array  # Either U itself, with no `centres`, or what takes a centred row to its scores.
    centres: Array | None
    shift: float = 0.0
    least_scored: float = 0.0  # Below this alpha, rounding exceeds the tolerance.
    least_fitted: float = 0.0  # Below this alpha, the coefficients have under ten digits.

    def fits(self, alphas: Array) -> Fits:
        """At a list of alphas, or at a row of them for each target."""
        shares = self.values / (self.values + (alphas[..., None] - self.shift))
        coordinates = shares * self.targets[:, None]
        k, count, rank = coordinates.shape
        coefs = self.slopes(coordinates.reshape(k * count, rank))
        return Fits.of(coefs.reshape(k, count, -1), self.means)


def _of_whitening(values: Array, targets: Array, whitening: Array, header: Array) -> Spectrum:
    means = (header[ORIGIN] + header[OFFSET])[: whitening.shape[1] + len(targets)]
    whitening, targets = np.ascontiguousarray(whitening), np.ascontiguousarray(targets)
    return Spectrum(
        values, targets, means, lambda rows: rows @ whitening, whitening, header[:TOTALS]
    )


def _of_products(moments: CrossProducts, values: Array, whitening: Array) -> Spectrum:
    targets = moments.products[moments.p :, : moments.p] @ whitening.T
    return _of_whitening(values, targets, whitening, moments.header)


def by_jacobi(moments: CrossProducts, metric: Array | None, most: float) -> Spectrum | None:
    """None if the condition of the columns, their scales aside, is over `most`."""
    p, metric = moments.p, np.empty(0) if metric is None else metric
    values, whitening, targets = np.zeros(p), np.zeros((p, p)), np.zeros((moments.k, p))
    condition, rank = decompose_small(moments.packed, metric, values, whitening, targets)
    if condition > most:
        return None
    return _of_whitening(values[:rank], targets[:, :rank], whitening[:rank], moments.header)


def by_eigenvalues(
    moments: CrossProducts, objective: Objective, tolerance: Tolerance, least_alpha: float
) -> Spectrum | None:
    """Every eigenvalue has the rounding error of the largest, so the columns need like scales."""
    live, units = moments.live, objective._replace(alpha=1.0).ridge(moments.p)
    if not live.any():
        return None
    gains = units[live] ** -0.5
    gram = moments.gram()[live][:, live] * np.outer(gains, gains)
    # A factor tells, for little, whether the least eigenvalue is sure to be too small. The greatest
    # is at least this.
    greatest = np.einsum("ij,ij", gram / gram.trace(), gram)
    margin = least_alpha * tolerance.slack - greatest / tolerance.tall
    if margin < 0 and cholesky(moments, margin * units).condition == math.inf:
        return None
    values, vectors = np.linalg.eigh(gram)
    shift = 0.0 if values[0] * ONE_PASS > values[-1] else values[-1] / REUSABLE
    whitening = np.zeros((len(values), moments.p))
    whitening[:, live] = vectors.T * gains / np.sqrt(values + shift)[:, None]
    lacking = values[-1] / tolerance.tall - values[0]
    return _of_products(moments, values + shift, whitening)._replace(
        shift=shift, least_scored=lacking / tolerance.slack, least_fitted=lacking
    )


class Pencil(NamedTuple):
    """The matrices of the squared error and of the penalty, over the independent columns."""

    gram: Array
    penalty: Array
    basis: Array  # For each of those columns, the coefficients of least norm that stand for it.
    condition: float  # Of those columns, their scales aside.

    @classmethod
    def of(cls, moments: CrossProducts, objective: Objective, found: Dependence) -> "Pencil":
        kept = moments.live
        kept[found.dependent] = False
        basis = found.least_norm(np.eye(moments.p)[kept])
        weighed = measured(basis.T, objective.metric)
        return cls(moments.gram()[kept][:, kept], weighed.T @ weighed, basis, found.condition)


def by_pencil(
    moments: CrossProducts, pencil: Pencil, tolerance: Tolerance, span: tuple[float, float]
) -> Spectrum | None:
    """Diagonalise the penalty against the products plus a shift, which is blind to scale.

    An alpha then loses digits by its ratio to the shift, so that lies amid the `span` of alphas.
    No alpha acts as if it were beyond the eigenvalues, whose range is estimated.
    """
    squares = pencil.gram.diagonal() / pencil.penalty.diagonal()
    low, high = span[0] + squares.min() / pencil.condition, min(span[1], squares.sum())
    shift = low * min(math.sqrt(max(high / low, 1.0)), tolerance.tall)
    if high > shift * tolerance.tall * tolerance.slack:
        return None
    penalty = shift * pencil.penalty
    shares, vectors = scipy.linalg.eigh(penalty, pencil.gram + penalty, check_finite=False)
    spectrum = _of_products(moments, shift / shares.clip(1e-18), vectors.T @ pencil.basis)
    return spectrum._replace(shift=shift, least_fitted=math.inf)


def by_row_eigenvalues(wide: Wide, tolerance: Tolerance) -> Spectrum | None:
    """From the products of the rows."""
    values, vectors = np.linalg.eigh(wide.row_products(-1.0))
    values, vectors = values[wide.centred :], vectors[:, wide.centred :]
    if not len(values) or values[-1] <= 0:
        return None
    values, (y_means, targets) = values.clip(1e-20 * values[-1]), wide.targets()
    scores = np.zeros((len(wide.data.y), len(values)))
    scores[wide.rows] = vectors

    def slopes(coordinates: Array) -> Array:
        with threads.beside_blas():
            return wide.slopes((coordinates / values) @ vectors.T)

    means, floor = np.concatenate([wide.columns.means, y_means]), values[-1] / tolerance.wide
    return Spectrum(values, targets @ vectors, means, slopes, scores, None)._replace(
        least_scored=floor / tolerance.slack - values[0], least_fitted=floor - values[0]
    )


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


def by_svd(problem: Reduced, objective: Objective) -> Spectrum:
    """By pivoted QR and then singular values, which is accurate for any data."""
    system = independent(problem, objective.centred, objective.metric)
    # Change to coordinates in which the penalty is a plain sum of squares.
    stretch = np.linalg.qr(measured(system.basis, objective.metric), mode="r")
    shrink = scipy.linalg.solve_triangular(stretch, np.eye(system.rank))
    u, singular, v = _svd(system.upper @ shrink)
    whitening = (system.basis @ (shrink @ v) / singular).T
    return _of_whitening(singular**2, system.targets.T @ u, whitening, problem.header)
