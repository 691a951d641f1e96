"""Lowess: its robustness weights, and a sliding window that needs no index."""

import numpy as np

from fastreg.core.kernels.storage import share
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, serial, signed
from fastreg.jit.simd import LANES, fill, fma, load, splat, store, total, whole
from fastreg.models.local.kernels.model import LEAST_PIVOT
from fastreg.models.local.kernels.weights import TRICUBE, compact

MOST_INFLATION = 20.0
"""Robustness weights have vanished where they raise a fit's leverage by more than this factor."""
X, Y, ROBUSTNESS, LEVERAGE = range(4)  # The rows of the table that `slide_windows` takes.

Sums = tuple[float, float, float, float, float]
"""Over a window, the weighted sums of 1, u, u², y and u·y, where u is x about the query, scaled."""

# On each side of the query the tricube is a polynomial of degree 9. So a window's sums follow from
# its sums of powers of t, which is x about a nearby centre, and those change by a row at a time.
_POWERS = 12
_BOTH_SIDES, _RIGHT_LESS_LEFT, _WEIGHTS, _LANE_SUMS = range(4)  # The rows of the working space.
_MOST_REACH = 1.7  # Of the powers' terms, in radii. It lets them cancel by two digits or so.
_LEAST_SPREAD = 1e-5  # Of the rows' robustness, below which the powers would lose too many more.
_LEAST_RUNNING_SIZE = 200


@helper
def _direct_sums(table: Array, first: int, size: int, query: float, radius: float) -> Sums:
    sum_w = sum_u = sum_uu = sum_y = sum_uy = splat(0.0)
    for k in range(first, first + size, LANES):  # Any rows past the window weigh nothing.
        u, y = (load(table, (X, k)) - query) / radius, load(table, (Y, k))
        weight = compact(TRICUBE, u * u) * load(table, (ROBUSTNESS, k))
        sum_w, sum_u, sum_y = sum_w + weight, sum_u + weight * u, fma(weight, y, sum_y)
        sum_uu, sum_uy = fma(weight * u, u, sum_uu), fma(weight * u, y, sum_uy)
    return total(sum_w), total(sum_u), total(sum_uu), total(sum_y), total(sum_uy)


@inline
def _add_powers(
    table: Array, rows: range, frame: tuple[float, float], signs: tuple[float, float], space: Array
) -> None:
    """Add the rows' robustness·tᵏ and robustness·y·tᵏ, in turn, to both running sums."""
    (centre, gain), lanes, rest = frame, space[_LANE_SUMS], rows.start + whole(len(rows))
    both, difference = space[_BOTH_SIDES], space[_RIGHT_LESS_LEFT]
    if rest > rows.start:
        fill(lanes, 0.0, len(lanes))
        for i in range(rows.start, rest, LANES):
            t, power = (load(table, (X, i)) - centre) * gain, load(table, (ROBUSTNESS, i))
            y = load(table, (Y, i))
            for k in range(0, 2 * _POWERS * LANES, 2 * LANES):
                store(lanes, k, load(lanes, k) + power)
                store(lanes, k + LANES, fma(power, y, load(lanes, k + LANES)))
                power = power * t
        for k in range(2 * _POWERS):
            added = total(load(lanes, k * LANES))
            both[k], difference[k] = both[k] + signs[0] * added, difference[k] + signs[1] * added
    for i in range(rest, rows.stop):
        at, term, target = (table[X, i] - centre) * gain, table[ROBUSTNESS, i], table[Y, i]
        for k in range(0, 2 * _POWERS, 2):
            for j, value in ((k, term), (k + 1, term * target)):
                both[j] = fma(signs[0], value, both[j])
                difference[j] = fma(signs[1], value, difference[j])
            term *= at


@inline
def _running_sums(space: Array, query: float, gain: float) -> Sums:
    """For u = (t - query)·gain. The weight is 1 + 3u⁶ ∓ (3u³ + u⁹), to the right and the left."""
    a, cube, weights = -query, gain * gain * gain, space[_WEIGHTS]
    even, odd = 3.0 * cube * cube, -cube * cube * cube
    for k, binomial in enumerate((1.0, 9.0, 36.0, 84.0, 126.0, 126.0, 84.0, 36.0, 9.0, 1.0)):
        weights[19 - k], odd = odd * binomial, odd * a
    for k, binomial in enumerate((1.0, 6.0, 15.0, 20.0, 15.0, 6.0, 1.0)):
        weights[6 - k], even = even * binomial, even * a
    odd, weights[0] = -3.0 * cube, weights[0] + 1.0
    for k, binomial in enumerate((1.0, 3.0, 3.0, 1.0)):
        weights[13 - k], odd = weights[13 - k] + odd * binomial, odd * a
    one = t = tt = y = ty = 0.0
    for row, first, count in ((_BOTH_SIDES, 0, 7), (_RIGHT_LESS_LEFT, 10, 10)):
        for k in range(count):
            w, sums = weights[first + k], space[row, 2 * k :]
            one, y, t = fma(w, sums[0], one), fma(w, sums[1], y), fma(w, sums[2], t)
            ty, tt = fma(w, sums[3], ty), fma(w, sums[4], tt)
    u = fma(a, one, t)
    return one, u * gain, fma(a, u + t, tt) * gain * gain, y, fma(a, y, ty) * gain


@inline
def _line_at_query(table: Array, i: int, sums: Sums) -> float:
    """The fitted value, or NaN if it would not be accurate."""
    sum_w, sum_u, sum_uu, sum_y, sum_uy = sums
    mean = sum_u / sum_w
    spread = sum_uu - mean * sum_u
    value = sum_y / sum_w - (sum_uy - mean * sum_y) / spread * mean
    is_sound = spread > LEAST_PIVOT * max(sum_uu, 1e-4 * sum_w, 1e-150)
    leverage = 1.0 / sum_w + mean * mean / spread
    table[LEVERAGE, i] = table[LEVERAGE, i] or leverage
    is_sound &= leverage <= MOST_INFLATION * table[LEVERAGE, i]
    return value if is_sound and abs(value) < 1e130 else np.nan


@helper
def _slide(table: Array, size: int, anchors: Array, values: Array, space: Array) -> int:
    """Return 1 at the first fit that is not accurate."""
    x, n = table[X], table.shape[1] - LANES
    first, frame, lowest = max(anchors[0] - size, 0), (np.inf, 1.0), 0.0
    held = 0, 0, 0  # The first row, the query and the end of the window that `space` holds.
    is_running = size >= _LEAST_RUNNING_SIZE and len(anchors) * size > 8 * (
        anchors[-1] - anchors[0]
    )
    direct_work = 64 * size + 2000 * (anchors[-1] - anchors[0])  # All that it may take.
    for place in range(len(anchors)):
        i = anchors[place]
        while first + size < n and x[i] - x[first] > x[first + size] - x[i]:
            first += 1
        stop, is_done = first + size, False
        radius = max(x[i] - x[first], x[stop - 1] - x[i])
        if is_running and first <= i < stop and radius > 1e-130:
            reach = max(frame[0] - lowest, x[stop - 1] - frame[0]) + abs(x[i] - frame[0])
            if not (reach <= _MOST_REACH * radius and first <= held[1] and i <= held[2]):
                frame, lowest, held = (x[i] + 0.15 * radius, 1.0 / radius), x[first], (i, i, i)
                fill(space[_BOTH_SIDES], 0.0, 2 * _POWERS)
                fill(space[_RIGHT_LESS_LEFT], 0.0, 2 * _POWERS)
            sign = 1.0 if first < held[0] else -1.0
            left = range(min(first, held[0]), max(first, held[0]))
            _add_powers(table, left, frame, (sign, -sign), space)
            _add_powers(table, range(held[1], i), frame, (0.0, -2.0), space)
            _add_powers(table, range(held[2], stop), frame, (1.0, 1.0), space)
            held = first, i, stop
            sums = _running_sums(space, (x[i] - frame[0]) * frame[1], 1.0 / (radius * frame[1]))
            is_done = (sums[2] - _LEAST_SPREAD * size) * sums[0] > sums[1] * sums[1] and sums[0] > 0
        if not is_done:
            sums, direct_work = _direct_sums(table, first, size, x[i], radius), direct_work - size
        values[place] = _line_at_query(table, i, sums)
        if not (abs(values[place]) < np.inf and radius < 1e130 and direct_work >= 0):
            return 1
    return 0


@allocating
def _slide_task(table: Array, size: int, anchors: Array, values: Array) -> int:
    return _slide(table, size, anchors, values, np.zeros((4, 2 * _POWERS * LANES)))


@serial
def choose_anchors(x: Array, delta: float, anchors: Array) -> int:
    """List the sorted rows to fit at, as Cleveland does, and return their number.

    The next is the last within `delta` of the one before, or else the first beyond it. As in
    statsmodels, no step goes straight to the last row.
    """
    count, i = 1, 1
    anchors[0] = 0
    while i < len(x):
        last = x[anchors[count - 1]]
        while i + 2 < len(x) and x[i + 1] <= last + delta:
            i += 1
        anchors[count] = i
        count, i = count + (x[i] > last), i + 1
    return count


@serial
def join_anchors(x: Array, anchors: Array, fits: Array, values: Array) -> None:
    """Fill in every row's value, by straight lines between the anchors' fits."""
    for place in range(len(anchors)):
        start, is_last = anchors[place], place + 1 == len(anchors)
        stop = len(values) if is_last else anchors[place + 1]
        slope = 0.0 if is_last else (fits[place + 1] - fits[place]) / (x[stop] - x[start])
        between, target, origin, level = x[start:stop], values[start:stop], x[start], fits[place]
        for i in range(stop - start):
            target[i] = fma(slope, between[i] - origin, level)


@serial
def discount_outliers(sizes: Array, limit: float, robustness: Array) -> None:
    """Cleveland's bisquare of the residuals' sizes over a limit."""
    for i in range(len(sizes)):
        u = min(sizes[i], limit) / limit
        robustness[i] = (1 - u * u) * (1 - u * u)


@kernel
def slide_windows(table: Array, size: int, anchors: Array, values: Array, n_tasks: int) -> int:
    """Fit a line at each anchor from its `size` nearest rows. Return 0 if all are accurate.

    The table is sorted by x, and padded with zeros for one more vector. Its leverages start as
    zeros, and the first round, which discounts no row, fills them in.
    """
    failures = 0
    for task in prange(n_tasks):
        start, stop = share(len(anchors), signed(task), n_tasks)
        failures += _slide_task(table, size, anchors[start:stop], values[start:stop])
    return failures
