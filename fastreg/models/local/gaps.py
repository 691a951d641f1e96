"""Straight bridges over the wide gaps of one column.

Inside such a gap a window sees only the nearer side, and would carry that side's trend far beyond
anything in the data.
"""

from collections.abc import Callable

import numpy as np

from fastreg.jit.decorators import Array
from fastreg.models.local.kernels.tiles import VARIANCE
from fastreg.models.local.smoother import Fitted, Smoother, Wanted, Window, fit_at

_RUN = 10  # Of spacings between distinct rows. By chance, 1 gap in 60,000 is twice such a run.


def wide_gaps(smoother: Smoother, window: Window) -> Array:
    """Gaps × (left, right) ends, for those that dwarf the rows' spacing and the window."""
    shape = smoother.shape
    if len(smoother.gains) > 1 or not (window.adapts and shape.degree) or shape.through_origin:
        return np.empty((0, 2))
    x = smoother.rows[:, 0]
    x = x[np.append(True, x[1:] > x[:-1])]
    gaps, runs = x[1:] - x[:-1], x[_RUN:] - x[:-_RUN]
    is_wide = np.zeros(len(gaps), bool)
    is_wide[_RUN:] = gaps[_RUN:] > 2 * runs[:-1]
    is_wide[:-_RUN] |= gaps[:-_RUN] > 2 * runs[1:]
    ends = x[np.flatnonzero(is_wide)[:, None] + (0, 1)]
    if not len(ends):
        return ends
    radii = np.sqrt(window.radii(smoother, ends.reshape(-1, 1))).reshape(-1, 2).min(axis=1)
    return ends[gaps[is_wide] * smoother.gains[0] > 3 * radii]


def fit_with_bridges(
    smoothers: tuple[Smoother, Smoother],
    window: Window,
    gaps: Array,
    points: Array,
    wanted: Wanted,
    advance: Callable[[int], object],
) -> Fitted:
    """As `fit_at`, but a point inside a gap is interpolated between the fits at its ends."""
    if not len(gaps):
        return fit_at(smoothers, window, points, wanted, advance)
    left, right = gaps[np.searchsorted(gaps[:, 1], points[:, 0]).clip(max=len(gaps) - 1)].T
    inside = (left < points[:, 0]) & (points[:, 0] < right)
    fitted = fit_at(smoothers, window, np.where(inside, left, points.T).T, wanted, advance)
    if inside.any():
        far = fit_at(smoothers, window, right[inside, None], wanted)
        width, rise = (right - left)[inside, None], far.values - fitted.values[inside]
        along = (points[inside] - left[inside, None]) / width
        fitted.values[inside] += along * rise
        if wanted.slopes:
            fitted.slopes[inside, :, 0] = rise / width
        if wanted.variance:  # This bounds the variance, however the two fits are correlated.
            near = fitted.errors[inside, VARIANCE]
            fitted.errors[inside, VARIANCE] += along[:, 0] * (far.errors[:, VARIANCE] - near)
    return fitted
