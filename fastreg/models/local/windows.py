"""The neighbourhood of each query: how wide it is, and what happens where the rows leave a gap."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastreg.feedback import Advance
from fastreg.jit.decorators import Array
from fastreg.models.local.smoother import LEVERAGES, VALUES, Fitted, Smoother, Wanted
from fastreg.models.local.surface import interpolated

_MOST_UNARRANGED_PAIRS = 4096  # With so few pairs of a query and a row, order saves nothing.
_RUN = 10  # By chance, only 1 gap in 60,000 is twice as wide as this many spacings beside it.


class Window(NamedTuple):
    """How wide a neighbourhood is: a span, or else a radius of 1.

    It widens wherever a light row at the query would have more than `most_leverage`. That marks a
    gap in the rows, across which a slope from a few of them would be carried far.
    """

    span: float | None
    most_leverage: float = math.inf
    interpolates: bool = False

    @property
    def adapts(self) -> bool:
        return self.most_leverage < math.inf


def _widened_radii(smoother: Smoother, points: Array, low: Array, limit: float) -> Array:
    """The least radii above `low` that bring the leverage down to `limit`, or take in all rows.

    They grow until they are enough, and are then bisected so that the curve has no visible steps.
    """
    _, farthest = smoother.box_distances(points)
    high = np.maximum(farthest.clip(max=1e300) * 4, low)
    while len(open_ := np.flatnonzero(high > 1.1 * low)):
        trial = np.minimum(4 * low[open_], np.sqrt(low[open_]) * np.sqrt(high[open_]))
        enough = smoother.fit_arranged(points[open_], trial, LEVERAGES).leverages <= limit
        high[open_[enough]], low[open_[~enough]] = trial[enough], trial[~enough]
    return high


def _fit_arranged(
    smoother: Smoother,
    window: Window,
    points: Array,
    wanted: Wanted,
    advance: Advance = bool,
    radii: Array | None = None,
) -> Fitted:
    is_span = window.span is not None
    radii = smoother.radii(points, window.span) if radii is None else radii.copy()
    wanted = wanted._replace(leverages=True) if window.adapts else wanted
    fitted = smoother.fit_arranged(points, radii, wanted, is_span=is_span, advance=advance)
    if window.adapts:
        limit = window.most_leverage / smoother.light_weight
        thin = np.flatnonzero(~(fitted.leverages <= limit))
        if len(thin) and is_span:  # Beyond the rows, a span extends its last line, as is customary.
            outside, _ = smoother.box_distances(points[thin])
            thin = thin[(outside == 0) & (radii[thin] > 1e-300)]
        if len(thin):
            radii[thin] = _widened_radii(smoother, points[thin], radii[thin], limit)
            fitted.overwrite(thin, smoother.fit_arranged(points[thin], radii[thin], wanted))
    if smoother.robustness is not None and (empty := np.isnan(fitted.values[:, 0])).any():
        plain = smoother.plain.fit_arranged(points[empty], radii[empty], wanted, is_span=is_span)
        fitted.overwrite(empty, plain)
    return fitted


def fit_at(
    smoother: Smoother,
    window: Window,
    points: Array,
    wanted: Wanted = VALUES,
    advance: Advance = bool,
) -> Fitted:
    """Fit at points in any order. Where every row in reach was discounted, they all count again."""
    if window.interpolates:
        exact = window._replace(interpolates=False)
        fitted, far = interpolated(
            smoother, window.span, functools.partial(_fit_arranged, smoother, exact), points, wanted
        )
        if len(far):
            fitted.overwrite(far, fit_at(smoother, exact, points[far], wanted))
        advance(len(points))
        return fitted
    if len(points) * len(smoother.weights) <= _MOST_UNARRANGED_PAIRS:
        return _fit_arranged(smoother, window, points, wanted, advance)
    arranged, places = smoother.arrange(points)
    fitted = _fit_arranged(smoother, window, arranged, wanted, advance)
    return Fitted(*(field.take(places, 0) for field in fitted))


def wide_gaps(smoother: Smoother, window: Window) -> Array:
    """The gaps of one column that dwarf the rows' spacing and the window, as (left, right) rows.

    Inside such a gap a window sees only the nearer side, and would carry that side's trend far
    beyond anything in the data.
    """
    method = smoother.method
    if len(smoother.gains) > 1 or not (window.adapts and method.degree) or method.through_origin:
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
    radii = np.sqrt(smoother.radii(ends.reshape(-1, 1), window.span)).reshape(-1, 2).min(axis=1)
    return ends[gaps[is_wide] * smoother.gains[0] > 3 * radii]


def fit_with_bridges(
    smoother: Smoother, window: Window, gaps: Array, points: Array, wanted: Wanted, advance: Advance
) -> Fitted:
    """As `fit_at`, but a point inside a gap is interpolated between the fits at its ends."""
    if not len(gaps):
        return fit_at(smoother, window, points, wanted, advance)
    left, right = gaps[np.searchsorted(gaps[:, 1], points[:, 0]).clip(max=len(gaps) - 1)].T
    inside = (left < points[:, 0]) & (points[:, 0] < right)
    fitted = fit_at(smoother, window, np.where(inside, left, points.T).T, wanted, advance)
    if inside.any():
        far = fit_at(smoother, window, right[inside, None], wanted)
        width, rise = (right - left)[inside, None], far.values - fitted.values[inside]
        along = (points[inside] - left[inside, None]) / width
        fitted.values[inside] += along * rise
        fitted.slopes[inside] = (rise / width)[:, :, None]
        # Interpolating the variances bounds the true one, however the two fits are correlated.
        fitted.variances[inside] += along[:, 0] * (far.variances - fitted.variances[inside])
    return fitted
