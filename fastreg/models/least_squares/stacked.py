"""Many small least-squares problems at once, for those that cross-products cannot solve."""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.moments import MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT
from fastreg.core.kernels.normal import EPS, STORAGE_NOISE
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.least_norm import WIDEST_SCALES, NullSpace

_LEAST_SINGULAR = 1e-4  # Of unit-norm columns. From here down to rounding, the rank is in doubt.


class Stacked(NamedTuple):
    """An entry for each problem. Only those that are `solved` can be trusted."""

    solved: Array
    fits: Array  # The intercept is last.
    rank: Array
    rss: Array
    whitening: Array  # Times its transpose, this is an inverse of the cross-products.
    null: Array  # Columns that span the dependencies, each in units of its rounding.


def solve_stacked(factors: Array, p: int) -> Stacked:
    """The fits of least norm, by SVD, where the rank is beyond doubt.

    `factors` is a stack of packed QR factors of p columns and one target, each of them in range.
    """
    designs, targets = factors[:, MATRIX : MATRIX + p, :p].mT, factors[:, MATRIX + p, :p]
    origins, offsets = factors[:, ORIGIN], factors[:, OFFSET]
    norms, weights = np.linalg.norm(designs, axis=1), factors[:, TOTALS, WEIGHT, None]
    noise = STORAGE_NOISE * np.abs(origins + offsets)[:, :p] * np.sqrt(weights)
    live = norms > noise
    gains = live / np.where(live, norms, 1.0)
    u, singular, vt = np.linalg.svd(designs * gains[:, None])
    rounding = 32 * EPS + (noise * gains).max(axis=1, keepdims=True) / 2
    kept, is_null = singular > _LEAST_SINGULAR, singular < rounding
    directions = gains[:, :, None] * vt.mT / np.where(kept, singular, rounding)[:, None]
    whitening, rank = directions * kept[:, None], kept.sum(axis=1)
    coordinates = np.einsum("gij,gi->gj", u, targets)
    coef = np.einsum("gij,gj->gi", whitening, coordinates)
    rss = factors[:, MATRIX + p, p] ** 2 + np.square(coordinates * ~kept).sum(axis=1)
    tied, has_like_scales = rank < live.sum(axis=1), norms.max(1) * gains.max(1) < WIDEST_SCALES
    solved = (kept != is_null).all(axis=1) & (~tied | has_like_scales)
    if (tied := tied & solved).any():
        # A constant column is a null direction of its own, in any units.
        units = np.where(live, gains, gains.max(axis=1, keepdims=True))[tied]
        null = vt[tied] * ~kept[tied, :, None]
        null = np.where(np.abs(null) > 1e-13, null, 0.0) * units[:, None]
        coef[tied] = NullSpace.spanned_by(null, np.ones(p)).least_norm(coef[tied]) * live[tied]
    intercepts = sum(part[:, p] - np.vecdot(part[:, :p], coef) for part in (origins, offsets))
    fits = np.column_stack([coef, intercepts])
    return Stacked(solved, fits, rank, rss, whitening, directions - whitening)
