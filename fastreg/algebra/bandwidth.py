"""The bandwidth of least leave-one-out error."""

import math

import numpy as np
import scipy

from fastreg.algebra.local import KERNELS, Shape, Smoother
from fastreg.feedback import Advance
from fastreg.inputs import Data
from fastreg.kernels.jit import Array
from fastreg.kernels.neighbourhood import TRICUBE
from fastreg.kernels.normal import STORAGE_NOISE

MOST_SCORED = 2000
"""The search scores a seeded sample of this many rows, each fitted from all the rest."""


def _spread(column: Array, weights: Array) -> float:
    """The standard deviation, leaving out any values wildly far from the middle 90%."""
    sample = np.sort(column[:: len(column) // 10_000 + 1])
    tail = min(-(-len(sample) // 20), (len(sample) - 1) // 4)
    low, high = sample[tail], sample[-1 - tail]
    if low < high:
        weights = weights * (np.abs(column - (low + high) / 2) <= 10 * (high - low))
    offsets = column - sample[len(sample) // 2]
    variance = np.average(
        np.square(offsets - np.average(offsets, weights=weights)), weights=weights
    )
    return math.sqrt(variance) if variance > (STORAGE_NOISE * low) ** 2 else 1.0


def _in_company(points: Array) -> Array:
    """Which standardised points are not isolated.

    Leaving out an isolated one tests extrapolation, whose error would outweigh all the others.
    """
    if len(points) < 10:
        return np.ones(len(points), bool)
    gaps = scipy.spatial.KDTree(points).query(points, 3)[0][:, 2]
    return gaps <= max(0.5, 5 * np.quantile(gaps, 0.8, method="lower"))


def _search_radius(smoother: Smoother, kernel: str, advance: Advance) -> dict[float, float]:
    """Leave-one-out errors by radius, in standard deviations: a coarse scan, then a fine search."""
    n, d = smoother.rows.shape
    if n == 1:
        return {1.0: math.nan}
    rows = np.arange(n)
    if n > MOST_SCORED:
        rows = np.sort(np.random.default_rng(0).choice(n, MOST_SCORED, replace=False))
    points = (smoother.rows[rows] - smoother.rows[n // 2]) * smoother.gains
    scored = _in_company(points)
    rows, errors = rows[scored], dict[float, float]()

    def score(log_radius: float) -> float:
        radius = 2.0**log_radius
        if radius not in errors:
            errors[radius] = smoother.leave_one_out(rows, radius)
            advance(1)
        return min(errors[radius], 1e300)

    # The widest radius takes in every scored row. The narrowest is below the usual gap.
    widest = math.ceil(math.log2(max(4 * np.linalg.norm(np.ptp(points[scored], axis=0)), 1.0)))
    narrowest = math.log2(n ** (-1 / d) / (1 if KERNELS.index(kernel) >= TRICUBE else 8))
    for exponent in range(widest, math.floor(narrowest) - 1, -1):
        # Past its minimum, the error only climbs. A plateau may still hide finer structure.
        if score(exponent) > 1.5 * min(errors.values()):
            break
    best = math.log2(min(errors, key=errors.__getitem__))
    if best < widest:
        with np.errstate(over="ignore", invalid="ignore"):
            scipy.optimize.minimize_scalar(
                score, bounds=(best - 1, best + 1), options={"xatol": 0.01}
            )
    return errors


def search_bandwidth(data: Data, shape: Shape, advance: Advance) -> tuple[Array, Array, int]:
    """Candidate bandwidths, a row each; their errors; and the best. Every weight is positive."""
    spread = np.array([_spread(column, data.weights) for column in data.X.T])
    smoother = Smoother(data.X, data.y, data.weights, 1 / spread, shape)
    radii, errors = np.array(sorted(_search_radius(smoother, shape.kernel, advance).items())).T
    # Below the gap between rows the error is level, and the widest such radius is the steadiest.
    tied = errors <= errors.min() * (1 + 1e-8) + 1e-26 * data.y.var(axis=0).mean()
    candidates = np.outer(radii, spread) ** (0.5 if shape.kernel == "exponential" else 1.0)
    return candidates, errors.copy(), len(errors) - 1 - int(tied[::-1].argmax())
