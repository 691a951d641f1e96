"""Pivoted QR: the rank of collinear columns and the fit of least norm, whatever their scales."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastreg.core.columns import centre_targets, centred_copy, describe
from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT
from fastreg.core.kernels.normal import EPS
from fastreg.core.moments import QRFactor, rounding_squares, varying
from fastreg.core.room import require_dense_room
from fastreg.data.arrays import Data
from fastreg.jit.decorators import Array

WIDEST_SCALES = 1e4  # Past this ratio of dependent columns' norms, rounding blurs the least norm.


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


def _sorted_qr(matrix: Array) -> tuple[Array, Array, Array]:
    """QR that stays accurate in every row when rows differ in scale (Cox and Higham, 1998)."""
    order = np.argsort(-np.abs(matrix).max(axis=1), kind="stable")
    q, r, pivots = scipy.linalg.qr(matrix[order], mode="economic", pivoting=True)
    return q[np.argsort(order)], r, pivots


def _least_norm_diagonal(basis: Array, kept: Array, rest: Array, mix: Array, metric: Array) -> None:
    """Spread each kept column's coefficient over the columns that depend on it."""
    tied = np.flatnonzero(mix.any(axis=1))
    members = np.concatenate([kept[tied], rest])
    constraints = np.hstack([np.eye(len(tied)), mix[tied]]) / metric[members]
    q, r, pivots = _sorted_qr(constraints.T)
    inverse = scipy.linalg.solve_triangular(r, q.T).T
    for _ in range(2):  # With scales far apart, an error that is small in norm can spoil the fit.
        inverse += inverse @ (np.eye(len(tied)) - constraints[pivots] @ inverse)
    basis[np.ix_(members, tied[pivots])] = inverse / metric[members, None]


def _least_norm_general(
    basis: Array, kept: Array, rest: Array, mix: Array, metric: Array, norms: Array
) -> None:
    null = np.zeros((len(basis), len(rest)))
    null[kept], null[rest] = -mix, np.eye(len(rest))
    seen = metric @ null
    if not np.isfinite(seen).all():
        return
    q, r, pivots = _sorted_qr(seen)
    if r.diagonal().all():
        move = null[:, pivots] @ scipy.linalg.solve_triangular(r, q.T @ (metric @ basis))
        # A norm is not worth a move so long that its rounding would spoil the fit.
        if (np.abs(move * norms[:, None]).max(axis=0) < 1e6 * norms[kept]).all():
            basis -= move


def _prefer_large(r: Array, rank: int, sizes: Array) -> Array | None:
    """An order of a pivoted factor's columns in which none depends on a far smaller one.

    Otherwise the least norm comes from huge coefficients that cancel. None if this order will do.
    """
    if rank == len(sizes) or sizes.max() < WIDEST_SCALES * sizes.min():
        return None
    mix, order = (
        scipy.linalg.solve_triangular(r[:rank, :rank], r[:rank, rank:]),
        np.arange(len(sizes)),
    )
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
    rank = max(1, min(int((np.abs(r.diagonal()) > 1.0).sum()), int(count) - centred))
    sizes = norms if metric is None else norms / metric if metric.ndim == 1 else np.ones(p)
    if (order := _prefer_large(r, rank, sizes[live[pivots]])) is not None:
        pivots = pivots[order]
        q, r = scipy.linalg.qr(design[:, live[pivots]] / noise[live[pivots]], mode="economic")
    kept, rest = live[pivots[:rank]], live[pivots[rank:]]
    basis = np.zeros((p, rank))
    basis[kept, np.arange(rank)] = 1.0
    aliased[kept] = False
    if len(rest):
        inverse = scipy.linalg.solve_triangular(r[:rank, :rank], np.eye(rank))
        mix = inverse @ r[:rank, rank:]
        # Left in, noise would tie a column to others of very different scale.
        mix[np.abs(mix) < np.minimum(np.linalg.norm(inverse, axis=1), 1e-8)[:, None]] = 0.0
        mix *= noise[rest] / noise[kept, None]
        aliased[kept] = mix.any(axis=1)
        if metric is not None and metric.ndim == 2:
            _least_norm_general(basis, kept, rest, mix, metric, norms)
        elif mix.any():
            _least_norm_diagonal(basis, kept, rest, mix, np.ones(p) if metric is None else metric)
    targets = q[:, :rank].T @ problem.targets
    return Independent(r[:rank, :rank] * noise[kept], targets, basis, aliased)


def measured(basis: Array, metric: Array | None) -> Array:
    """metric·basis."""
    if metric is None:
        return basis
    return metric @ basis if metric.ndim == 2 else metric[:, None] * basis


def penalised(system: Independent, alpha: float, metric: Array | None) -> Independent:
    """The same problem with α‖metric·w‖² folded in."""
    if not alpha or not system.rank:
        return system
    q, r, pivots = _sorted_qr(
        np.vstack([system.upper, math.sqrt(alpha) * measured(system.basis, metric)])
    )
    return Independent(
        r, q[: system.rank].T @ system.targets, system.basis[:, pivots], system.aliased
    )
