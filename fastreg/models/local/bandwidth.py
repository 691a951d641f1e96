"""The bandwidth of least leave-one-out error."""

import itertools
import math

import numpy as np
import scipy

from fastreg.core.kernels.normal import STORAGE_NOISE
from fastreg.feedback import Advance
from fastreg.jit.decorators import Array
from fastreg.models.local.kernels.weights import KERNELS, TRICUBE
from fastreg.models.local.smoother import Method, Smoother

_MOST_SCORED = 2000  # Beyond this, a seeded sample is scored, each row fitted from all the rest.
_LEAST_GAIN = 1e-4  # A step that saves less of the error shows that the radius no longer matters.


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


def _survey(points: Array) -> tuple[Array, float]:
    """Which standardised points are not isolated, and the usual gap between distinct ones.

    Leaving out an isolated one tests extrapolation, whose error would outweigh all the others.
    """
    if len(points) < 10:
        return np.ones(len(points), bool), math.inf
    nearest, second = scipy.spatial.KDTree(points).query(points, (2, 3))[0].T
    in_company = second <= max(0.5, 5 * np.sort(second)[int(0.8 * (len(points) - 1))])
    gaps = np.sort(nearest[nearest > 1e-14])
    return in_company, gaps[len(gaps) // 2] if len(gaps) else math.inf


def _leave_one_out(smoother: Smoother, rows: Array, radius: float) -> float:
    """The weighted mean squared error of these rows, each fitted without itself."""
    radii = np.full(len(rows), radius**2)
    fitted = smoother.fit_arranged(smoother.rows[rows], radii, own_rows=rows)
    squares = np.square(fitted.values - smoother.targets[rows]).mean(axis=1)
    error = float(np.average(squares, weights=smoother.weights[rows]))
    return math.inf if math.isnan(error) else error


def _search_radius(smoother: Smoother, rounding: float, advance: Advance) -> dict[float, float]:
    """Leave-one-out errors by radius, in standard deviations: a coarse scan, then a fine search."""
    n, d = smoother.rows.shape
    if n == 1:
        return {1.0: math.nan}
    rows = np.arange(n)
    if n > _MOST_SCORED:
        rows = np.sort(np.random.default_rng(0).choice(n, _MOST_SCORED, replace=False))
    points = (smoother.rows[rows] - smoother.rows[n // 2]) * smoother.gains
    scored, gap = _survey(points)
    rows, errors = rows[scored], dict[float, float]()

    def score(log_radius: float) -> float:
        radius = 2.0**log_radius
        if radius not in errors:
            errors[radius] = _leave_one_out(smoother, rows, radius)
            advance(1)
        return min(errors[radius], 1e300)

    def gains_on(log_radius: float, other: float) -> bool:
        return score(log_radius) < score(other) * (1 - _LEAST_GAIN) - rounding

    # The widest radius takes in every scored row. The narrowest is below the usual gap, which in
    # clustered rows is far less than their spread suggests.
    widest = math.ceil(math.log2(max(4 * np.linalg.norm(np.ptp(points[scored], axis=0)), 1.0)))
    gap = min(n ** (-1 / d), 2 * gap * (len(points) / n) ** (1 / d))
    narrowest = math.log2(gap / (1 if KERNELS.index(smoother.method.kernel) >= TRICUBE else 8))
    for exponent in itertools.count(widest, -1):
        # Past its minimum, the error only climbs. A plateau may still hide finer structure.
        if score(exponent) > 1.5 * min(errors.values()):
            break
        if exponent <= narrowest and not gains_on(exponent, exponent + 1):
            break
    inner = widest - 1
    while score(widest) == min(errors.values()) and gains_on(widest, inner):
        inner, widest = widest, widest + 2
    best = math.log2(min(errors, key=errors.__getitem__))
    if best < widest:
        with np.errstate(over="ignore", invalid="ignore"):
            scipy.optimize.minimize_scalar(
                score, bounds=(best - 1, best + 1), options={"xatol": 0.01}
            )
    return errors


def search_bandwidth(
    X: Array, y: Array, weights: Array, method: Method, advance: Advance
) -> tuple[Array, Array, Array]:
    """The best bandwidth, all the candidates (a row each), and their errors. No weight is zero."""
    spread = np.array([_spread(column, weights) for column in X.T])
    smoother = Smoother(X, y, weights, 1 / spread, method)
    rounding = 1e-26 * y.var(axis=0).mean()
    radii, errors = np.array(sorted(_search_radius(smoother, rounding, advance).items())).T
    # Below the gap between rows the error is level, and the widest such radius is the steadiest.
    tied = errors <= errors.min() * (1 + 1e-8) + rounding
    candidates = np.outer(radii, spread) ** (0.5 if method.kernel == "exponential" else 1.0)
    return candidates[-1 - tied[::-1].argmax()].copy(), candidates, errors.copy()
