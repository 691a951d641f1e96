"""Pivoted QR: the rank of collinear columns and the fit of least norm, whatever their scales."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from fastreg.core.columns import centre_targets, centred_copy, describe
from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT
from fastreg.core.kernels.normal import EPS
from fastreg.core.kernels.triangular import solve_rows
from fastreg.core.moments import QRFactor, rounding_squares, varying
from fastreg.core.room import require_dense_room
from fastreg.data.arrays import Data
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.least_norm import WIDEST_SCALES, least_norm_basis, sorted_qr
from fastreg.models.least_squares.objective import Objective, Route, Solution, measured
from fastreg.models.least_squares.refinement import refine, with_intercepts

_MOST_GATHERED_NOISE = 32.0


def residual_noise(norms: Array, header: Array) -> Array:
    """For each column, the most that rounding could leave of it after its fit on the others."""
    p, (weight, count) = len(norms), header[TOTALS, [WEIGHT, COUNT]]
    stored = np.sqrt(rounding_squares((header[ORIGIN] + header[OFFSET])[:p], weight))
    return EPS * (32 + 4 * math.sqrt(max(count, p))) * norms + stored / 2


class Reduced(NamedTuple):
    """A least-squares problem in few rows: minimise ‖targets - design·w‖ over centred columns."""

    design: Array
    targets: Array
    header: Array  # The header rows of packed moments.

    @property
    def means(self) -> Array:
        return self.header[ORIGIN] + self.header[OFFSET]


def reduce_moments(moments: QRFactor) -> Reduced:
    p, upper = moments.p, moments.triangle.T
    return Reduced(upper[:p, :p], upper[:p, p:], moments.header)


def reduce_wide(data: Data, centred: bool) -> Reduced:
    """Data with fewer rows than columns is its own smallest form."""
    (n, p), k = data.shape, data.y.shape[1]
    require_dense_room(data.X, n, p, "the values of X")
    columns = describe(data, centred)
    y_means, y = centre_targets(data, centred)
    header = np.zeros((MATRIX, p + k + 1))
    header[:TOTALS, :p], header[ORIGIN, p : p + k] = columns.centres, y_means
    roots = np.sqrt(data.weights)[:, None] if len(data.weights) else np.ones((n, 1))
    header[TOTALS, [WEIGHT, COUNT]] = columns.weight, np.count_nonzero(roots)
    design = centred_copy(data.X, columns.centres)
    design *= roots
    return Reduced(design, y * roots, header)


class Independent(NamedTuple):
    """A reduced problem without its redundancy: w = basis·u, minimising ‖targets - upper·u‖.

    The basis spans the coefficients of least norm. `aliased` marks the columns that are constant
    or take part in a dependency.
    """

    upper: Array
    targets: Array
    basis: Array
    aliased: Array

    @property
    def rank(self) -> int:
        return len(self.upper)


def _prefer_large(r: Array, rank: int, sizes: Array) -> Array | None:
    """An order of a pivoted factor's columns in which none depends on a far smaller one.

    Otherwise the least norm comes from huge coefficients that cancel. None if this order will do.
    """
    if rank == len(sizes) or sizes.max() < WIDEST_SCALES * sizes.min():
        return None
    mix = scipy.linalg.solve_triangular(r[:rank, :rank], r[:rank, rank:])
    order = np.arange(len(sizes))
    for swaps in range(4 * rank):
        gains = np.abs(mix) * (np.abs(mix) > 1e-4) * sizes[order[rank:]] / sizes[order[:rank], None]
        i, j = np.unravel_index(gains.argmax(), gains.shape)
        if gains[i, j] < WIDEST_SCALES:
            return order if swaps else None
        row, column = mix[i] / mix[i, j], mix[:, j].copy()
        row[j], column[i] = 1 + 1 / column[i], column[i] - 1
        mix -= np.outer(column, row)
        order[[i, rank + j]] = order[[rank + j, i]]
    return order


def dependencies(r: Array, rank: int) -> Array:
    """How a pivoted factor's first columns make up each of the others, all in units of noise."""
    if rank == r.shape[1]:
        return np.empty((rank, 0))
    inverse = scipy.linalg.solve_triangular(r[:rank, :rank], np.eye(rank))
    mix = inverse @ r[:rank, rank:]
    # Left in, noise would tie a column to others of very different scale.
    mix[np.abs(mix) < np.minimum(np.linalg.norm(inverse, axis=1), 1e-8)[:, None]] = 0.0
    return mix


def _rank_of(r: Array, most: int) -> int:
    """Of a pivoted factor, in units of noise.

    A column that many others make up, as with nested levels, is left with all of their noise.
    """
    pivots = np.abs(r.diagonal())
    rank = max(1, min(int((pivots > 1.0).sum()), most))
    while rank > 1 and pivots[last := rank - 1] < _MOST_GATHERED_NOISE:
        mix = scipy.linalg.solve_triangular(r[:last, :last], r[:last, last])
        if pivots[last] > np.linalg.norm(mix):
            break
        rank = last
    return rank


def independent(problem: Reduced, centred: bool, metric: Array | None = None) -> Independent:
    """Find the rank by pivoted QR of the columns, each in units of its own rounding noise.

    `metric` defines the norm to keep least: ‖metric·w‖, with a vector standing for a diagonal.
    """
    design, p = problem.design, problem.design.shape[1]
    weight, count = problem.header[TOTALS, [WEIGHT, COUNT]]
    norms, means = np.sqrt(np.einsum("ij,ij->j", design, design)), problem.means[:p]
    live = np.flatnonzero(varying(norms**2, means, weight))
    aliased = np.ones(p, bool)
    if not len(live):
        return Independent(np.empty((0, 0)), problem.targets[:0], np.empty((p, 0)), aliased)
    noise = residual_noise(norms, problem.header)
    q, r, pivots = scipy.linalg.qr(design[:, live] / noise[live], mode="economic", pivoting=True)
    rank = _rank_of(r, int(count) - centred)
    metric = np.ones(p) if metric is None else metric
    sizes = norms / metric if metric.ndim == 1 else np.ones(p)
    if (order := _prefer_large(r, rank, sizes[live[pivots]])) is not None:
        pivots = pivots[order]
        q, r = scipy.linalg.qr(design[:, live[pivots]] / noise[live[pivots]], mode="economic")
    kept, rest = live[pivots[:rank]], live[pivots[rank:]]
    mix = dependencies(r, rank) * (noise[rest] / noise[kept, None])
    aliased[kept] = mix.any(axis=1)
    basis = least_norm_basis(kept, rest, mix, metric, norms)
    if len(rest):
        # The basis predicts what the kept columns do only as exactly as `mix` is known. If they are
        # ill-conditioned, their large coefficients would make much of that error.
        q, upper = np.linalg.qr(design @ basis)
    else:
        upper = r * noise[kept]
    return Independent(upper, q.T @ problem.targets, basis, aliased)


def _penalised(system: Independent, alpha: float, metric: Array | None) -> Independent:
    """The same problem with α‖metric·w‖² folded in."""
    if not alpha or not system.rank:
        return system
    penalty = math.sqrt(alpha) * measured(system.basis, metric)
    q, r, pivots = sorted_qr(np.vstack([system.upper, penalty]))
    targets = q[: system.rank].T @ system.targets
    return Independent(r, targets, system.basis[:, pivots], system.aliased)


def solve_by_qr(problem: Reduced, objective: Objective, data: Data | None) -> Solution:
    """Solve by pivoted QR, and refine by the semi-normal equations if the data is at hand."""
    system = independent(problem, objective.centred, objective.metric)
    system = _penalised(system, objective.alpha, objective.metric)
    coef = system.basis @ scipy.linalg.solve_triangular(system.upper, system.targets)
    pairs, lower = with_intercepts(coef.T, problem.header), np.ascontiguousarray(system.upper.T)

    def solve(gradients: Array) -> Array:
        rows = gradients @ system.basis
        solve_rows(lower, rows)
        return rows @ system.basis.T

    if data is not None and system.rank:
        norms = np.linalg.norm(problem.design, axis=0)
        with threads.beside_blas():
            refine(data, objective, pairs, problem.header, norms, solve)
    return Solution(pairs, system.rank, Route.QR)
