"""Of all the coefficients that make the same predictions, those with the least ‖metric·w‖.

A `NullSpace` projects them, which is quick, and accurate if the dependent columns have like scales.
`least_norm_basis` takes pivoted QR, and is accurate for any scales.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy

from fastreg.jit.decorators import Array
from fastreg.models.least_squares.kernels.gram_schmidt import orthonormalise

WIDEST_SCALES = 1e4  # Past this ratio of dependent columns' norms, rounding blurs a projection.


class NullSpace(NamedTuple):
    """The changes to the coefficients that change no prediction, in one problem or in a stack."""

    basis: Array  # Problems × directions × columns. It is orthonormal, in units of metric·w.
    metric: Array  # A diagonal.
    condition: float  # How nearly the directions that were given depend on each other.

    @classmethod
    def spanned_by(cls, directions: Array, metric: Array) -> Self:
        basis = np.array(directions * metric, order="C", ndmin=3)
        return cls(basis, metric, orthonormalise(basis))

    def least_norm(self, coefs: Array) -> Array:
        """For rows of coefficients: one for each problem of a stack, or any number for just one."""
        shares = np.einsum("...j,...dj->...d", coefs * self.metric, self.basis)
        return coefs - np.einsum("...d,...dj->...j", shares, self.basis) / self.metric


def sorted_qr(matrix: Array) -> tuple[Array, Array, Array]:
    """QR that stays accurate in every row when rows differ in scale (Cox and Higham, 1998)."""
    order = np.argsort(-np.abs(matrix).max(axis=1), kind="stable")
    q, r, pivots = scipy.linalg.qr(matrix[order], mode="economic", pivoting=True)
    return q[np.argsort(order)], r, pivots


def _spread(basis: Array, kept: Array, rest: Array, mix: Array, metric: Array) -> None:
    """Spread each kept column's coefficient over the columns that depend on it."""
    tied = np.flatnonzero(mix.any(axis=1))
    members = np.concatenate([kept[tied], rest])
    constraints = np.hstack([np.eye(len(tied)), mix[tied]]) / metric[members]
    q, r, pivots = sorted_qr(constraints.T)
    inverse = scipy.linalg.solve_triangular(r, q.T).T
    for _ in range(2):  # With scales far apart, an error that is small in norm can spoil the fit.
        inverse += inverse @ (np.eye(len(tied)) - constraints[pivots] @ inverse)
    basis[np.ix_(members, tied[pivots])] = inverse / metric[members, None]


def _move(basis: Array, kept: Array, rest: Array, mix: Array, metric: Array, norms: Array) -> None:
    """Move the basis along the null space, for a metric that couples the columns."""
    null = np.zeros((len(basis), len(rest)))
    null[kept], null[rest] = -mix, np.eye(len(rest))
    seen = metric @ null
    if not np.isfinite(seen).all():
        return
    q, r, pivots = sorted_qr(seen)
    if r.diagonal().all():
        move = null[:, pivots] @ scipy.linalg.solve_triangular(r, q.T @ (metric @ basis))
        # A norm is not worth a move so long that its rounding would spoil the fit.
        if (np.abs(move * norms[:, None]).max(axis=0) < 1e6 * norms[kept]).all():
            basis -= move


def least_norm_basis(kept: Array, rest: Array, mix: Array, metric: Array, norms: Array) -> Array:
    """Column j has the coefficients of least norm that predict what column kept[j] of X does.

    X[:, rest] equals X[:, kept]·mix, and `norms` are those of all X's columns.
    """
    basis = np.zeros((len(norms), len(kept)))
    basis[kept, np.arange(len(kept))] = 1.0
    if len(rest) and metric.ndim == 2:
        _move(basis, kept, rest, mix, metric, norms)
    elif mix.any():
        _spread(basis, kept, rest, mix, metric)
    return basis
