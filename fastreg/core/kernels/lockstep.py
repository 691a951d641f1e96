"""Moments and least squares on vectors, with a small regression in each lane.

One is too short to vectorise, so `LANES` of them advance in step. All that they need is in one flat
array of vectors. There, moments are the weight and the count, the high and then the low part of
each mean, and the lower triangle of the cross-products by rows. A *tile* holds `STEPS` rows of each
lane for each column.
"""

import math
from typing import NamedTuple

from fastreg.core.kernels.many import LEAST_UNEXPLAINED
from fastreg.core.kernels.moments import COUNT, WEIGHT
from fastreg.core.kernels.normal import ONE_PASS, STORAGE_NOISE
from fastreg.jit.decorators import Array, helper, inline
from fastreg.jit.simd import LANES, Vector, fma, if_less, load, splat, sqrt, store

LEFT = math.inf  # The intercept of a fit that needs a more careful route.
STEPS = 32
TILE = STEPS + 1  # An odd stride keeps the columns from sharing cache sets.
MEANS = 2  # Where they start in a set of moments.
BEGIN, END, READY, FADED = range(4)
"""The first vectors. A lane has rows from step BEGIN to END, and full windows from step READY."""


class Settings(NamedTuple):
    alpha: float
    centred: bool
    least: int  # Rows of positive weight that a fit needs.


class Layout(NamedTuple):
    """Where things are in the flat array, counted in vectors."""

    width: int  # Columns of X, and the target.
    size: int  # Of one set of moments, padded to a multiple of 4.
    gaps: int  # Scratch, for each column.
    pivots: int  # The inverse of each.
    lower: int  # The factor, and then its inverse.
    prefix: int
    whole: int
    rows: int  # A tile of X, y, the weights and the fades.
    answers: int  # A tile of the fits and the statistics.
    rest: int  # The caller's own.


def moments_size(width: int) -> int:
    return (MEANS + 2 * width + width * (width + 1) // 2 + 3) & -4


_moments_size = inline(moments_size)


@inline
def layout_for(width: int) -> Layout:
    size, gaps = _moments_size(width), FADED + 1
    lower = gaps + 2 * width
    prefix, rows = lower + size, lower + 3 * size
    answers = rows + (width + 2) * TILE
    rest = answers + (2 * width + 3) * TILE
    return Layout(
        width, size, gaps, gaps + width, lower, prefix, prefix + size, rows, answers, rest
    )


@inline
def get(flat: Array, place: int) -> Vector:
    return load(flat, place * LANES)


@inline
def put(flat: Array, place: int, value: Vector) -> None:
    store(flat, place * LANES, value)


@inline
def row_of(j: int) -> int:
    """Where row j of a lower triangle starts."""
    return (j * (j + 1)) >> 1


@inline
def _shares(held: Vector, added: Vector, centred: bool) -> tuple[Vector, Vector, Vector]:
    """For pooling two weights: which leads, the step from its mean, and the weight of the gap."""
    inverse = if_less(0.0, held + added, (1.0 * centred) / (held + added), 0.0)
    lead = added * (1.0 * centred) - held  # Positive for what is added.
    return lead, if_less(0.0, lead, 0.0 - held, added) * inverse, added * (held * inverse)


@inline
def _pool_means(
    flat: Array, at: Layout, j: int, places: tuple[int, int], other: Vector, shares: Vector
) -> Vector:
    """Pool a column's mean with the (high, low) of an `other`, and return the gap between them.

    Stepping from the heavier, in two parts, keeps the digits of timestamps and sheds outliers.
    """
    (source, target), (lead, pull, _), j = places, shares, MEANS + j
    high, low = get(flat, source + j), get(flat, source + at.width + j)
    gap = (other[0] - high) + (other[1] - low)
    high, low = if_less(0.0, lead, other[0], high), if_less(0.0, lead, other[1], low)
    step = fma(pull, gap, low)
    put(flat, target + j, high + step)
    put(flat, target + at.width + j, step - ((high + step) - high))
    return gap


@inline
def add_row(
    flat: Array, at: Layout, places: tuple[int, int], row: int, weighting: Vector, centred: bool
) -> None:
    """Target ← source + a row of the tile. `weighting` is its weight, and the two's fades."""
    (source, target), (weight, source_fade, row_fade) = places, weighting
    for j in range(at.width):
        weight = if_less(get(flat, row + j * TILE), math.inf, weight, 0.0)  # NaN is not less.
    put(flat, target + COUNT, get(flat, source + COUNT) + if_less(0.0, weight, 1.0, 0.0))
    held = get(flat, source + WEIGHT) * source_fade
    added = if_less(0.0, weight, weight * row_fade, 0.0)
    put(flat, target + WEIGHT, held + added)
    shares, entry = _shares(held, added, centred), MEANS + 2 * at.width
    for j in range(at.width):
        x = if_less(0.0, weight, get(flat, row + j * TILE), 0.0)
        gap = _pool_means(flat, at, j, places, (x, splat(0.0)), shares)
        put(flat, at.gaps + j, gap)
        gap = gap * (shares[2] if centred else added)
        for k in range(j + 1):
            faded = get(flat, source + entry + k) * source_fade
            put(flat, target + entry + k, fma(gap, get(flat, at.gaps + k), faded))
        entry += j + 1


@inline
def join(flat: Array, at: Layout, suffix: int, fade: Vector, centred: bool) -> None:
    """Whole ← a faded suffix + the prefix."""
    held, added = get(flat, suffix + WEIGHT) * fade, get(flat, at.prefix + WEIGHT)
    put(flat, at.whole + WEIGHT, held + added)
    put(flat, at.whole + COUNT, get(flat, suffix + COUNT) + get(flat, at.prefix + COUNT))
    shares, entry = _shares(held, added, centred), MEANS + 2 * at.width
    for j in range(at.width):
        mean = get(flat, at.prefix + MEANS + j), get(flat, at.prefix + MEANS + at.width + j)
        gap = _pool_means(flat, at, j, (suffix, at.whole), mean, shares)
        put(flat, at.gaps + j, gap)
        gap = gap * shares[2]
        for k in range(j + 1):
            both = fma(get(flat, suffix + entry + k), fade, get(flat, at.prefix + entry + k))
            put(flat, at.whole + entry + k, fma(gap, get(flat, at.gaps + k), both))
        entry += j + 1


@inline
def _factor(flat: Array, at: Layout, moments: int, alpha: float) -> tuple[Vector, Vector]:
    """L·D·Lᵀ of [X y], and L's inverse. Return the last pivot, and infinity if digits were lost.

    A constant column is left out, with an inverse pivot of zero.
    """
    cross, weight = moments + MEANS + 2 * at.width, get(flat, moments + WEIGHT)
    pivot, doubt = splat(0.0), splat(0.0)
    for j in range(at.width):
        row, square = at.lower + row_of(j), get(flat, cross + row_of(j) + j)
        low, ridge = get(flat, moments + MEANS + at.width + j), alpha * (j < at.width - 1)
        is_varied = if_less(0.0, square, 1.0, if_less(0.0, low, 1.0, if_less(low, 0.0, 1.0, 0.0)))
        doubt = if_less(square, 1e-280, if_less(0.0, is_varied, math.inf, doubt), doubt)
        doubt = if_less(square, 1e300, doubt, math.inf)
        pivot = square + ridge
        for k in range(j):
            known = splat(0.0)
            for m in range(k):
                known = fma(get(flat, at.gaps + m), get(flat, at.lower + row_of(k) + m), known)
            entry = get(flat, cross + row_of(j) + k) - known
            put(flat, at.gaps + k, entry)
            put(flat, row + k, entry * get(flat, at.pivots + k))
            pivot = pivot - entry * get(flat, row + k)
        if j < at.width - 1:
            noise = get(flat, moments + MEANS + j) * STORAGE_NOISE
            noise = noise * noise * weight
            doubt = if_less(noise, square, if_less(4.0 * noise, pivot, doubt, math.inf), doubt)
            put(flat, at.pivots + j, if_less(noise, square, 1.0 / pivot, 0.0))
    for j in range(1, at.width):  # But for its sign and its unit diagonal. The last row is the fit.
        row = at.lower + row_of(j)
        for k in range(j - 1):
            known = splat(0.0)
            for m in range(k + 1, j):
                known = fma(get(flat, row + m), get(flat, at.lower + row_of(m) + k), known)
            put(flat, row + k, get(flat, row + k) - known)
    return pivot, doubt


@inline
def _variance(flat: Array, at: Layout, j: int) -> Vector:
    """Entry j on the diagonal of the inverse cross-products."""
    variance = get(flat, at.pivots + j)
    for m in range(j + 1, at.width - 1):
        entry = get(flat, at.lower + row_of(m) + j)
        variance = fma(entry * get(flat, at.pivots + m), entry, variance)
    return variance


@helper
def _describe(
    flat: Array, at: Layout, settings: Settings, places: tuple[int, int], rss: Vector, blank: Vector
) -> Vector:
    """Write the statistics, plus `blank`. Return infinity where the RSS has too few digits."""
    (moments, out), p = places, at.width - 1
    rank, spread = splat(0.0), 1.0 / get(flat, moments + WEIGHT)
    for j in range(p):
        inverse, mean = get(flat, at.pivots + j), get(flat, moments + MEANS + j)
        coef, entry = get(flat, at.lower + row_of(p) + j), mean
        for k in range(j):
            entry = entry - get(flat, at.lower + row_of(j) + k) * get(flat, moments + MEANS + k)
        # A constant column hides the intercept, unless it is zero itself.
        hidden = if_less(0.0, mean * mean, math.nan, spread)
        spread = if_less(0.0, inverse, fma(entry * inverse, entry, spread), hidden)
        rank, rss = rank + if_less(0.0, inverse, 1.0, 0.0), rss - coef * settings.alpha * coef
    count = get(flat, moments + COUNT)
    tss = get(flat, moments + MEANS + 2 * at.width + row_of(p) + p)
    freedom, rss = count - rank - 1.0 * settings.centred, if_less(rss, 0.0, 0.0, rss)
    sigma = sqrt(if_less(0.0, freedom, rss / freedom, math.nan)) + blank
    for j in range(p):
        variance = _variance(flat, at, j)
        put(flat, out + j * TILE, if_less(0.0, variance, sigma * sqrt(variance), math.nan))
    put(flat, out + p * TILE, sigma * sqrt(spread))
    put(flat, out + (p + 1) * TILE, 1.0 - rss / tss + blank)
    put(flat, out + (p + 2) * TILE, count)
    put(flat, out + (p + 3) * TILE, rank + blank)
    doubt = if_less(0.0, freedom, if_less(rss, tss * LEAST_UNEXPLAINED, math.inf, 0.0), 0.0)
    return splat(0.0) if settings.alpha else doubt


@inline
def solve(
    flat: Array, at: Layout, settings: Settings, moments: int, step: int, describes: bool
) -> Vector:
    """Write a step's answers. Return 1 in the lanes whose fits are LEFT."""
    p, out = at.width - 1, at.answers + step % STEPS
    rss, doubt = _factor(flat, at, moments, settings.alpha)
    blank = if_less(get(flat, moments + COUNT), settings.least, math.nan, 0.0)
    blank = if_less(step, get(flat, READY), math.nan, blank)
    high, low = get(flat, moments + MEANS + p), get(flat, moments + MEANS + at.width + p)
    for j in range(p):
        coef, mean = get(flat, at.lower + row_of(p) + j), moments + MEANS + j
        high, low = high - coef * get(flat, mean), low - coef * get(flat, mean + at.width)
        put(flat, out + j * TILE, coef + blank)
        # The sum of the variance inflation factors bounds the condition from above.
        square = get(flat, moments + MEANS + 2 * at.width + row_of(j) + j) + settings.alpha
        doubt = fma(square, _variance(flat, at, j), doubt)
    if describes:
        doubt += _describe(flat, at, settings, (moments, out + at.width * TILE), rss, blank)
    put(flat, out + p * TILE, if_less(doubt, ONE_PASS, high + low, LEFT) + blank)
    is_left = if_less(blank, 1.0, if_less(doubt, ONE_PASS, 0.0, 1.0), 0.0)
    return if_less(step, get(flat, END), is_left, 0.0)
