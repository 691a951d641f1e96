"""Many small least-squares problems at once, for those that cross-products cannot solve."""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.many import stacked_errors
from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT
from fastreg.core.kernels.normal import EPS, STORAGE_NOISE
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.whitening import NULL_MARGIN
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

    def statistics(self, factors: Array, centred: bool, alpha: float = 0.0) -> Array:
        """A row for each problem, as in `core.kernels.many`. The factors may hold a penalty."""
        p, counts = self.whitening.shape[1], factors[:, TOTALS, COUNT]
        freedom = counts - centred - self.rank
        noises = self.rss / np.where(freedom > 0, freedom, np.nan)
        errors = stacked_errors(factors, self.whitening, self.null / NULL_MARGIN, noises)
        rss = self.rss - alpha * np.square(self.fits[:, :p]).sum(axis=1) if alpha else self.rss
        tss = np.square(factors[:, MATRIX + p, : p + 1]).sum(axis=1)
        r_squared = 1 - rss.clip(0.0) / np.where(tss > 0.0, tss, np.nan)
        return np.column_stack([errors, r_squared, counts, self.rank])


def solve_stacked(factors: Array, p: int, ranks: Array | None = None) -> Stacked:
    """The fits of least norm, by SVD, where the rank is beyond doubt.

    `factors` is a stack of packed QR factors of p columns and one target, each of them in range.
    If their `ranks` are known, all have statistics that can be trusted.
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
    if ranks is not None:
        kept = (np.arange(p) < ranks[:, None]) & (singular > 0.0)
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
