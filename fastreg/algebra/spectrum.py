"""Ridge at every alpha from one decomposition, and its exact leave-one-out residuals."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastreg.algebra import factors
from fastreg.algebra.columns import centre_targets, centred_chunks
from fastreg.algebra.dual import Wide
from fastreg.algebra.factors import Reduced
from fastreg.algebra.least_squares import Objective
from fastreg.algebra.moments import Moments
from fastreg.inputs import Data
from fastreg.kernels.jit import Array
from fastreg.kernels.moments import TOTALS


class Spectrum(NamedTuple):
    """The weighted, centred design as U·S·Vᵀ, without its null space."""

    singular: Array
    targets: Array  # Uᵀy, targets × rank.
    means: Array  # Of X, then of y.
    slopes: Callable[[Array], Array]  # Rows of coordinates along V, as the user's coefficients.
    scores: Callable[[Data], Iterable[tuple[slice, Array]]]  # U, in runs of rows.

    def path(self, alphas: Array) -> tuple[Array, Array]:
        """Coefficients, targets × alphas × columns, and their intercepts."""
        k, gains = len(self.targets), self.singular / (self.singular**2 + alphas[:, None])
        coefs = np.stack([self.slopes(gains * target) for target in self.targets])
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
    p, k = problem.design.shape[1], problem.targets.shape[1]
    system = factors.independent(problem, objective.centred, objective.metric)
    # Change to coordinates in which the penalty is a plain sum of squares.
    stretch = np.linalg.qr(factors.measured(system.basis, objective.metric), mode="r")
    shrink = scipy.linalg.solve_triangular(stretch, np.eye(system.rank))
    u, singular, v = _svd(system.upper @ shrink)
    directions = system.basis @ (shrink @ v)

    def scores(data: Data) -> Iterator[tuple[slice, Array]]:
        whitening = np.ascontiguousarray((directions / singular).T)
        for span, rows in centred_chunks(data.X, problem.header[:TOTALS]):
            found = whitening @ rows.T
            if len(data.weights):
                found *= np.sqrt(data.weights[span])
            yield span, found.T

    means = problem.means[: p + k]
    return Spectrum(singular, system.targets.T @ u, means, lambda c: c @ directions.T, scores)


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
        lambda _: [(slice(0, len(u)), u)],
    )


def decompose(source: Data | Moments, objective: Objective) -> Spectrum:
    """Decompose data, or its factored moments."""
    if isinstance(source, Data):
        n, p = source.shape
        if p > n:
            objective = objective.scaled_for(source)
            found = _of_rows(source, objective) if type(source.X) is np.ndarray else None
            return found or _of_reduced(factors.reduce_wide(source, objective.centred), objective)
        source = factors.factor_data(source, objective.centred)
    return _of_reduced(factors.reduce_moments(source), objective.scaled_by(source))


def leave_one_out(
    data: Data, spectrum: Spectrum, alphas: Array, centred: bool
) -> Iterator[tuple[slice, Array]]:
    """Runs of rows with their residuals when left out, times √weight: targets × alphas × rows."""
    weights = data.weights if len(data.weights) else np.broadcast_to(1.0, len(data.y))
    intercept_leverage = centred / weights.sum()
    y_means = spectrum.means[-data.y.shape[1] :]
    # Written as least squares plus what the penalty gives up, so that a small alpha cancels nothing.
    given_up = alphas[:, None] / (spectrum.singular**2 + alphas[:, None])
    shortfalls = given_up * spectrum.targets[:, None, :]
    interpolates = len(spectrum.singular) + centred == np.count_nonzero(weights)
    for span, u in spectrum.scores(data):
        squares, residuals = np.square(u.T), shortfalls @ u.T
        freedom = given_up @ squares
        if interpolates:
            freedom += weights[span] == 0
        else:
            freedom += (1 - intercept_leverage * weights[span] - squares.sum(axis=0)).clip(0.0)
            y = (data.y[span] - y_means).T * np.sqrt(weights[span])
            residuals += (y - spectrum.targets @ u.T)[:, None, :]
        residuals /= freedom
        yield span, residuals
