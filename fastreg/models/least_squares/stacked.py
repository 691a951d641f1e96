"""Many small least-squares problems at once, for those that cross-products cannot solve."""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.normal import EPS, STORAGE_NOISE
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import WIDEST_SCALES

MOST_STACKED_WORK = 2e6  # Rows × columns². Past it, a problem is worth a call of its own.
_LEAST_SINGULAR = 1e-4  # Of unit-norm columns. From here down to rounding, the rank is in doubt.


class Stacked(NamedTuple):
    """An entry for each problem. Only those that are `solved` can be trusted."""

    solved: Array
    coef: Array
    rank: Array
    whitening: Array  # Times its transpose, an inverse of the cross-products.
    live: Array  # Which columns vary.
    null: Array  # Columns that span their dependencies, each in units of its rounding.


def solve_stacked(designs: Array, targets: Array, means: Array, weights: Array) -> Stacked:
    """The fits of least norm, by SVD, where the rank is beyond doubt.

    `designs` is problems × rows × columns, centred and weighted, with no fewer rows than columns.
    `means` is problems × columns, and `weights` a column of each problem's total.
    """
    norms = np.sqrt(np.einsum("gij,gij->gj", designs, designs))
    noise = STORAGE_NOISE * np.abs(means) * np.sqrt(weights)
    live = norms > noise
    in_range = ((norms < 1e140) & (~live | (norms > 1e-130))).all(axis=1)
    in_range &= (live | ~designs.any(axis=1) | (noise > 1e-130)).all(axis=1)
    in_range &= np.square(targets).sum(axis=1) < 1e280
    live &= in_range[:, None]
    gains = live / np.where(live, norms, 1.0)
    scaled = np.where(live[:, None], designs * gains[:, None], 0.0)
    u, singular, vt = np.linalg.svd(scaled, full_matrices=False)
    kept, p = singular > _LEAST_SINGULAR, norms.shape[1]
    rounding = 32 * EPS + (noise * gains).max(axis=1, keepdims=True) / 2
    is_null, rank = singular < rounding, kept.sum(axis=1)
    directions = gains[:, :, None] * vt.mT / np.where(kept, singular, rounding)[:, None]
    whitening = directions * kept[:, None]
    coef = whitening @ (u.mT @ targets[:, :, None])
    solved = in_range & (kept != is_null).all(axis=1)
    tied = rank < live.sum(axis=1)
    solved &= ~tied | (norms.max(axis=1) * gains.max(axis=1) < WIDEST_SCALES)
    if (tied := tied & solved).any():
        # A constant column is a null direction of its own, in any units.
        units = np.where(live, gains, gains.max(axis=1, keepdims=True))[tied]
        null = vt[tied] * ~kept[tied, :, None]
        null = np.where(np.abs(null) > 1e-13, null, 0.0) * units[:, None]
        system = null @ null.mT + np.eye(p) * kept[tied, None]
        coef[tied] -= null.mT @ np.linalg.solve(system, null @ coef[tied])
    return Stacked(solved, coef[:, :, 0] * live, rank, whitening, live, directions - whitening)
