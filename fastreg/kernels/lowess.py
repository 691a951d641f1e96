"""Local lines over sliding windows of sorted rows, for a lowess too small to repay an index."""

from fastreg.kernels.jit import Array, helper, kernel, prange, signed
from fastreg.kernels.neighbourhood import LEAST_PIVOT, TRICUBE, compact
from fastreg.kernels.simd import LANES, fma, load, splat, total
from fastreg.kernels.storage import share


@helper
def _fit_span(table: Array, size: int, span: tuple[int, int], values: Array) -> int:
    x, y, weights = table[0], table[1], table[2]
    first, failures = max(span[0] - size, 0), 0
    for i in range(span[0], span[1]):
        while first + size < len(values) and x[i] - x[first] > x[first + size] - x[i]:
            first += 1
        radius = max(x[i] - x[first], x[first + size - 1] - x[i])
        mass = moment = square = level = tilt = splat(0.0)
        for k in range(first, first + size, LANES):  # Any rows past the window weigh nothing.
            u = (load(x, k) - x[i]) / radius
            weight, target = compact(TRICUBE, u * u) * load(weights, k), load(y, k)
            mass, level, weighted = mass + weight, fma(weight, target, level), weight * u
            moment, square, tilt = (
                moment + weighted,
                fma(weighted, u, square),
                fma(weighted, target, tilt),
            )
        mean = total(moment) / total(mass)
        spread = total(square) - mean * total(moment)
        slope = (total(tilt) - mean * total(level)) / spread
        values[i] = total(level) / total(mass) - slope * mean
        is_sound = spread > LEAST_PIVOT * max(total(square), 1e-4 * total(mass), 1e-150)
        failures += not (is_sound and radius < 1e130 and abs(values[i]) < 1e130)
    return failures


@kernel
def fit_sorted_windows(table: Array, size: int, values: Array, n_tasks: int) -> int:
    """Fit at each row from its `size` nearest. Return how many fits would need more care.

    The table's rows are x, y and the weights, padded with zeros for one more vector.
    """
    failures = 0
    for task in prange(n_tasks):
        failures += _fit_span(table, size, share(len(values), signed(task), n_tasks), values)
    return failures
