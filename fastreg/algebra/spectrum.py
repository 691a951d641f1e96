"""Ridge at every alpha from one decomposition, and its exact leave-one-out residuals."""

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
from fastreg.kernels import threads
from fastreg.kernels.jit import Array
from fastreg.kernels.leverage import Shrinkage, add_left_out
from fastreg.kernels.moments import TOTALS
from fastreg.kernels.normal import ONE_PASS


class Spectrum(NamedTuple):
    """The weighted, centred design as U·S·Vᵀ, without its null space."""

    singular: Array
    targets: Array  # Uᵀy, targets × rank.
    means: Array  # Of X, then of y.
    slopes: Callable[[Array], Array]  # Rows of coordinates along V, as the user's coefficients.
    scores: Array  # Either U itself, with no `centres`, or what takes a centred row to its U.
    centres: Array | None

    def path(self, alphas: Array) -> tuple[Array, Array]:
        """Coefficients, targets × alphas × columns, and their intercepts."""
        k, gains = len(self.targets), self.singular / (self.singular**2 + alphas[:, None])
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


def _of_cross(moments: Moments, objective: Objective) -> Spectrum | None:
    """From the cross-products' eigenvalues, if they are all accurate."""
    p, cross, metric = moments.p, moments.cross(), objective.scaled_by(moments).metric
    gram = cross[:p, :p] if metric is None else cross[:p, :p] / np.outer(metric, metric)
    values, vectors = np.linalg.eigh(gram)
    if not (
        values[0] * ONE_PASS > values[-1]
        and varying(cross.diagonal(), moments.means, moments.weight).all()
    ):
        return None
    singular, directions = np.sqrt(values), vectors if metric is None else vectors / metric[:, None]
    return _of_directions(
        singular, cross[p:, :p] @ directions / singular, directions, moments.summary
    )


def _of_rows(data: Data, objective: Objective) -> Spectrum | None:
    """From the products of the rows, if they are well enough conditioned."""
    wide = Wide.of(data, objective.centred, objective.metric)
    values, vectors = np.linalg.eigh(wide.row_products())
    values, vectors = values[objective.centred :], vectors[:, objective.centred :]
    if not len(values) or values[0] <= 1e-5 * values[-1]:
        return None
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


def decompose(source: Data | Moments, objective: Objective) -> Spectrum:
    """Decompose data, or its factored moments."""
    if isinstance(source, Data):
        n, p = source.shape
        if p > n:
            objective = objective.scaled_for(source)
            found = _of_rows(source, objective) if type(source.X) is np.ndarray else None
            return found or _of_reduced(factors.reduce_wide(source, objective.centred), objective)
        moments = summarise(source, objective.centred)
        if found := _of_cross(moments, objective):
            return found
        source = factors.as_factored(moments) or summarise(source, objective.centred, factored=True)
    return _of_reduced(factors.reduce_moments(source), objective.scaled_by(source))


def leave_one_out(
    data: Data,
    spectrum: Spectrum,
    alphas: Array,
    centred: bool,
    keep: bool,
    advance: Callable[[int], object] = bool,
) -> tuple[Array, Array]:
    """The weighted sums of squared residuals of rows left out, targets × alphas.

    With `keep`, also the residuals times √weight, along a last axis of rows.
    """
    (X, y, weights, _), rank = data, len(spectrum.singular)
    n, k = y.shape
    weight, count = (float(weights.sum()), np.count_nonzero(weights)) if len(weights) else (n, n)
    given_up = np.ones((len(alphas) + 1, rank))
    given_up[:-1] = alphas[:, None] / (spectrum.singular**2 + alphas[:, None])
    shortfalls = np.ascontiguousarray(given_up * spectrum.targets[:, None])
    centres, whitening = spectrum.centres, spectrum.scores
    if centres is None:
        X, centres, whitening = whitening, np.empty((0, 0)), np.empty((0, 0))
    saturated = bool(rank + centred == count)
    S = Shrinkage(
        centres, spectrum.means[-k:], whitening, given_up, shortfalls, centred / weight, saturated
    )
    sums, kept = np.zeros((k, len(alphas))), np.empty((k, len(alphas), n * keep))
    each = (rank + 8) * (data.shape[1] + (k + 1) * (len(alphas) + 8))
    for span in threads.spans(n, each):
        work = each * (span.stop - span.start)
        parts = np.zeros((threads.task_count(work, n // 64), k, len(alphas)))
        add_left_out.sized(work)(X, y, weights, S, (span.start, span.stop), parts, kept)
        sums += parts.sum(axis=0) if len(parts) > 1 else parts[0]
        advance(span.stop - span.start)
    return sums, kept
