"""A fit for each window. A route marks as LEFT the windows that it cannot fit, for the next one.

1. Cross-products take well-conditioned windows: by LANES if they are narrow, and else by CROSS.
2. QR takes the other windows of full rank.
3. `solve_stacked` takes singular windows whose rank is beyond doubt, by SVD.
4. `solve_moments` takes any window, by pivoted QR.
"""

import math
from enum import Enum, auto

import numpy as np

from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.lockstep import LEFT, moments_size
from fastreg.core.kernels.moments import COUNT, TOTALS, is_in_range, packed_shape
from fastreg.core.moments import QRFactor
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.data.designs import EVERY, UNWEIGHTED
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve_moments
from fastreg.models.least_squares.stacked import solve_stacked
from fastreg.models.rolling.kernels import chunks, lanes, single
from fastreg.models.rolling.kernels.chunks import CORE, FIRST, STOP, Results, Series, Windows
from fastreg.models.rolling.problem import Problem

_MOST_LANE_COLUMNS = 40  # Past this, one window fills the vectors, and several overflow the cache.
_SUFFIX_VALUES = 2**15  # In each lane.
_MOST_TASKS = 16  # Each has its own suffixes.
_STACK_SIZE = 2**18  # Values.
_NO_FACTORS = np.empty((0, 0, 0))
_NO_SPILL = single.Spill(_NO_FACTORS, EVERY.copy(), EVERY.copy())


class Route(Enum):
    LANES = auto()
    CROSS = auto()
    QR = auto()


def first_route(p: int) -> Route:
    return Route.LANES if p <= _MOST_LANE_COLUMNS else Route.CROSS


def _cut(problem: Problem, series: Series) -> Windows:
    """A short window is its own chunk. Longer ones keep their chunks' suffixes within the cache."""
    (n, k), p = problem.shape, problem.p
    if first_route(p) is Route.LANES:
        longest = n_suffixes = min(max(_SUFFIX_VALUES // moments_size(p + 1), 64), 1024)
    else:
        longest = n_suffixes = max(math.isqrt(n), 16)
    if not len(series.starts):
        n_suffixes = min(n_suffixes, max(series.length, 1))
        if not series.length:  # Whole groups need no cores, but there must be enough to share out.
            longest *= min(max(n * k // (32 * longest), 1), 4)
    count = chunks.cut_chunks(
        series, problem.bounds, n_suffixes, longest, np.empty((0, 4), np.int64)
    )
    table = np.empty((count, 4), np.int64)
    chunks.cut_chunks(series, problem.bounds, n_suffixes, longest, table)
    options.require_room(
        min(longest, n) * math.prod(packed_shape(p + 1)), f"windows of {p:,} columns"
    )
    alpha, centred, least, filled = problem.alpha, problem.centred, problem.least, problem.filled
    return Windows(table, _NO_FACTORS, min(n_suffixes, n + 1), alpha, centred, False, least, filled)


def _with_cores(series: Series, windows: Windows, results: Results) -> Windows:
    """Add the cores, if any window that is left spans whole chunks."""
    table, count, width = windows.chunks, len(results.left), series.p + 1
    has_core = table[:, CORE] < np.arange(len(table))
    if not has_core.any() or not results.left.reshape(len(table), -1)[has_core].any():
        return windows._replace(cores=_NO_FACTORS)
    shape = packed_shape(width)
    options.require_room(2 * count * math.prod(shape), f"windows of {series.p:,} columns")
    windows = windows._replace(cores=np.zeros((count, *shape)))
    each = len(series.columns[0]) / len(table) * (width + 8) ** 2 * (4 if windows.factored else 1)
    for span in threads.spans(count, each):
        size = span.stop - span.start
        tasks = threads.task_count(size * each, size)
        single.total_items.sized(size * each)(series, windows, span.start, size, tasks)
    single.totals_to_cores(windows, width)
    return windows


def _fit_in_kernel(
    series: Series,
    windows: Windows,
    results: Results,
    route: Route,
    items: Array = EVERY,
    spill: single.Spill = _NO_SPILL,
) -> None:
    """LANES takes every item, and the other routes those listed."""
    each = len(series.columns[0]) / len(windows.chunks) * (series.p + 8) ** 3
    count = len(items)
    if route is Route.LANES:
        count = -(-len(results.left) // LANES)
    each *= 4 if route is Route.QR else 1
    for span in threads.spans(count, each):
        size = span.stop - span.start
        tasks = threads.task_count(size * each, min(size, _MOST_TASKS))
        if route is Route.LANES:
            lanes.fit_in_lanes.sized(size * each)(series, windows, results, span.start, size, tasks)
        else:
            part = spill._replace(offsets=spill.offsets[span])
            single.fit_singly.sized(size * each)(series, windows, results, items[span], part, tasks)


def _fit_singular(series: Series, windows: Windows, results: Results, items: Array) -> None:
    """Give each window that is left in these items its fit of least norm, from its factor."""
    p, counts = series.p, results.left[items]
    factors, rows = np.zeros((counts.sum(), *packed_shape(p + 1))), np.empty(counts.sum(), np.int64)
    spill = single.Spill(factors, rows, counts.cumsum() - counts)
    _fit_in_kernel(series, windows, results, Route.QR, items, spill)
    if not all(is_in_range(packed, p + 1, True) for packed in factors):
        # Values that are not finite have been refused, so this blames their size.
        Data(np.empty((0, p)), np.empty((0, 1)), UNWEIGHTED, None).refuse_values()
    stack, places = solve_stacked(factors, p), (rows, items.repeat(counts) % results.fits.shape[1])
    fits, ranks = stack.fits, stack.rank
    for m in np.flatnonzero(~stack.solved):
        moments = QRFactor(factors[m].copy(), p, 1)
        if windows.alpha:
            moments.packed[TOTALS, COUNT] += p  # The penalty's rows are in the factor.
        solution = solve_moments(moments, Objective(windows.centred))
        fits[m], ranks[m] = solution.pairs[0, HIGH], solution.rank
    results.fits[places] = fits
    if results.statistics.size:
        if not stack.solved.all():
            stack = solve_stacked(factors, p, ranks)._replace(fits=fits)
        results.statistics[places] = stack.statistics(factors, windows.centred, windows.alpha)


def solve_windows(problem: Problem, series: Series, describes: bool) -> Results:
    """The fit to the window that ends at each row, and if it `describes` them, their statistics."""
    p, (n, k), windows = problem.p, problem.shape, _cut(problem, series)
    options.require_room(problem.n_given * k * (p + 4), f"{k:,} targets in {n:,} windows")
    fits, statistics = (np.empty((problem.n_given, k, w)) for w in (p + 1, (p + 4) * describes))
    if n < problem.n_given:  # A row with no key or no time has no window.
        fits[:] = statistics[:] = np.nan
    left = (windows.chunks[:, STOP] - windows.chunks[:, FIRST]).repeat(k)
    results = Results(problem.rows, fits, statistics, left)
    if first_route(p) is Route.CROSS:
        fits[problem.given, :, p] = LEFT
    for route in first_route(p), Route.QR:
        windows = _with_cores(series, windows._replace(factored=route is Route.QR), results)
        _fit_in_kernel(series, windows, results, route, np.flatnonzero(left))
        if not np.count_nonzero(left):
            return results
    items = np.flatnonzero(left)
    stacks = left[items].cumsum() * math.prod(packed_shape(p + 1)) // _STACK_SIZE
    for some in np.split(items, np.flatnonzero(np.diff(stacks)) + 1):
        _fit_singular(series, windows, results, some)
    return results
