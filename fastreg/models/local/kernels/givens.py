"""One local fit, done carefully: the kernels, the local terms, and a solve that never squares.

Rows enter by falling weight through square-root-free Givens rotations (Gentleman, 1973), so a
weight of 1e-200 still settles a slope that the heavier rows leave open.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.jit.decorators import Array, helper, inline
from fastreg.jit.simd import copy, fill, if_less, sqrt
from fastreg.models.local.kernels.kdtree import Tree, collect, nearest

GAUSSIAN, EXPONENTIAL, TRICUBE, EPANECHNIKOV = range(4)
LOG2_E = 1.4426950408889634
LEAST_PIVOT = 1e-5  # Of a quick fit, relative to its diagonal. Its error is about 1e-16 over this.
_UNDERFLOW = 1000.0  # In bits.
_BUCKETS = 256


class Model(NamedTuple):
    """Training rows in tree order. Local term t ≥ 1 is term parent[t] times column factor[t]."""

    weights: Array
    targets: Array  # Targets × rows.
    parent: Array
    factor: Array
    kernel: int
    through_origin: bool  # Then the terms are not centred, and the constant term is zero.
    heaviest: float = 0.0  # The largest weight.
    is_span: bool = False
    with_errors: bool = False


@inline
def decay(kernel: int, u2: Any) -> Any:
    """-log2 of an unbounded kernel, at a squared distance in bandwidths."""
    return (u2 if kernel == GAUSSIAN else sqrt(u2)) * (LOG2_E / 2)


@inline
def reach(kernel: int, bits: float) -> float:
    """The inverse of `decay`."""
    return bits * (2 / LOG2_E) if kernel == GAUSSIAN else (bits * (2 / LOG2_E)) ** 2


@inline
def compact(kernel: int, u2: Any) -> Any:
    """A compact kernel's weight."""
    if kernel == EPANECHNIKOV:
        return if_less(u2, 1.0, 1.0 - u2, 0.0)
    inside = if_less(u2, 1.0, 1.0 - u2 * sqrt(u2), 0.0)
    return inside * inside * inside


@inline
def local_terms(tree: Tree, model: Model, point: Array, centre: Array, terms: Array) -> None:
    terms[0] = 1.0
    for t in range(1, len(model.parent)):
        j = model.factor[t]
        offset = point[j] if model.through_origin else point[j] - centre[j]
        terms[t] = terms[model.parent[t]] * (offset * tree.gains[j])
    terms[0] = not model.through_origin


@helper
def _weigh(
    tree: Tree, model: Model, query: Array, how: Any, rows: Array, values: Array
) -> tuple[int, float]:
    """List the rows that matter, with their weights in place of their distances.

    Returns how many, and the bits by which their weights were raised to keep them in range.
    """
    radius, skip, bits = how
    bounded, floor, limit = model.kernel >= TRICUBE or radius == 0.0, 0.0, radius
    if not bounded:
        floor = decay(model.kernel, nearest(tree, model.weights, query, skip, 0.0)[1] / radius)
        limit = radius * reach(model.kernel, floor + bits) * (1 + 1e-12)
    found, count = collect(tree, query, limit, rows, values), 0
    # A span always holds rows. If they all lie on its edge, they count equally.
    flat = model.is_span and bounded
    for k in range(found if flat else 0):
        flat &= values[k] >= radius or rows[k] == skip or model.weights[rows[k]] == 0.0
    for k in range(found):
        if flat:
            weight = 1.0
        elif bounded:
            weight = compact(model.kernel, values[k] / radius)
        else:
            weight = 2.0 ** min(floor - decay(model.kernel, values[k] / radius), 0.0)
        rows[count], values[count] = rows[k], weight * (model.weights[rows[k]] / model.heaviest)
        count += values[count] > 1e-300 and rows[count] != skip
    return count, floor


@helper
def _rank_by_weight(values: Array, count: int, ranks: Array, counts: Array) -> None:
    """Order positions by falling weight, to within a factor of 16, with the heaviest first."""
    fill(counts, 0, _BUCKETS + 1)
    for k in range(count):
        counts[((1 - math.frexp(values[k])[1]) >> 2) + 1] += 1
    for bucket in range(_BUCKETS):
        counts[bucket + 1] += counts[bucket]
    for k in range(count):
        bucket = (1 - math.frexp(values[k])[1]) >> 2
        ranks[counts[bucket]] = k
        counts[bucket] += 1
    for k in range(counts[0] if counts[0] else count):
        if values[ranks[k]] > values[ranks[0]]:
            ranks[0], ranks[k] = ranks[k], ranks[0]


@helper
def _rotate_in(upper: Array, pivots: Array, row: Array, doubt: Array, weight: float) -> None:
    """Add a row to the factor. An entry within its rounding `doubt` of zero is zero."""
    m, width = len(upper), upper.shape[1]
    for j in range(m):
        x = row[j]
        if abs(x) <= doubt[j]:
            continue
        grown = pivots[j] + weight * x * x
        if grown < 1e-305:
            continue
        keep, take = pivots[j] / grown, weight * x / grown
        pivots[j], weight = grown, weight * keep
        for k in range(j + 1, width):
            entry, part = row[k], x * upper[j, k]
            row[k], doubt[k] = entry - part, doubt[k] + 4e-15 * abs(part)
            if pivots[k] == 0.0:
                doubt[k] += doubt[j] * abs(upper[j, k])
            upper[j, k] = keep * upper[j, k] + take * entry
        if weight == 0.0:
            return


@helper
def _factor(tree: Tree, model: Model, count: int, lists: Any, upper: Array, work: Array) -> None:
    """Factor the listed rows, about the heaviest. An undetermined term has a zero pivot."""
    rows, values, ranks = lists[:3]
    (m, width), pivots, row, doubt, centre = upper.shape, work[0], work[1], work[2], work[3]
    fill(pivots, 0.0, m)
    fill(pivots[m:], 1.0, width - m)
    for j in range(m):
        fill(upper[j], 0.0, width)
    copy(centre, tree.points[:, rows[ranks[0]]], len(tree.gains))
    for k in range(count):
        i = rows[ranks[k]]
        local_terms(tree, model, tree.points[:, i], centre, row)
        fill(doubt, 0.0, width)
        for t in range(1, m):
            j, parent = model.factor[t], model.parent[t]
            step = abs(row[1 + j])
            stored = 5e-16 * abs(centre[j]) * tree.gains[j] if step else 0.0
            doubt[t] = (stored + 4e-15 * step) * (abs(row[parent]) if parent else 1.0) + doubt[
                parent
            ] * step
        for t in range(width - m):
            row[m + t] = model.targets[t, i]
        _rotate_in(upper, pivots, row, doubt, values[ranks[k]])


@helper
def back_substitute(upper: Array, x: Array) -> None:
    """x ← U⁻¹x, for U with a unit diagonal."""
    for j in range(len(upper) - 1, -1, -1):
        for k in range(j + 1, len(upper)):
            x[j] -= upper[j, k] * x[k]


@helper
def influence(upper: Array, pivots: Array, terms: Array, x: Array) -> float:
    """x = (UᵀDU)⁻¹·terms, with undetermined terms left out. Returns terms·x."""
    copy(x, terms, len(upper))
    result = 0.0
    for j in range(len(upper)):
        for k in range(j + 1, len(upper)):
            x[k] -= upper[j, k] * x[j]
        scaled = x[j] / pivots[j] if pivots[j] else 0.0
        result, x[j] = result + scaled * x[j], scaled
    back_substitute(upper, x)
    return result


@helper
def write_fit(tree: Tree, model: Model, upper: Array, terms: Array, x: Array, out: Array) -> None:
    """From a factor and the query's terms, write each target's value and any slopes wanted."""
    m, slopes = len(upper), out.shape[1] > 1
    for target in range(len(out)):
        copy(x, upper[:, m + target], m)
        back_substitute(upper, x)
        fill(out[target], 0.0, out.shape[1])
        for t in range(m):
            out[target, 0] += x[t] * terms[t]
            if slopes and t:
                j, parent = model.factor[t], model.parent[t]
                out[target, 1 + j] += x[t] * (terms[parent] if parent else 1.0) * tree.gains[j]
                if parent:  # The linear term of column j is term 1 + j.
                    out[target, parent] += x[t] * terms[1 + j] * tree.gains[parent - 1]


@helper
def fit_stably(
    tree: Tree, model: Model, query: Array, how: Any, lists: Any, scratch: Any, out: Array
) -> tuple[float, float]:
    """Fit at one query; `how` is its squared radius and a row to skip. NaN if no row is in reach.

    Returns the leverage of a unit weight at the query, and the fit's variance per unit noise.
    """
    (radius, skip), (rows, values, ranks, counts), (upper, work) = how, lists, scratch
    m, pivots, terms, x = len(upper), work[0], work[1], work[2]
    bits = 110.0  # Light rows matter only beside a lighter pivot, so try without them first.
    while True:
        count, floor = _weigh(tree, model, query, (radius, skip, bits), rows, values)
        if count == 0:
            for target in range(len(out)):
                fill(out[target], np.nan, out.shape[1])
            return np.nan, np.nan
        _rank_by_weight(values, count, ranks, counts)
        _factor(tree, model, count, lists, upper, work)
        weakest, has_slope = math.inf, m == 1
        for j in range(int(model.through_origin), m):
            weakest = min(
                weakest, pivots[j] / max(radius, 1e-150) ** ((j > 0) + (model.parent[j] > 0))
            )
            has_slope |= j > 0 and pivots[j] > 0.0
        complete = model.kernel >= TRICUBE or count >= len(model.weights) - (skip >= 0)
        if complete or weakest > 1e-10:
            break
        if bits < _UNDERFLOW:
            bits = _UNDERFLOW
        elif has_slope or not 0.0 < radius < 1e280:
            break
        else:  # The second-nearest point's weight has underflowed, but still sets the slope.
            radius *= 16.0
    local_terms(tree, model, query, work[3], terms)
    write_fit(tree, model, upper, terms, x, out)
    leverage, variance = influence(upper, pivots, terms, x) / model.heaviest * 2.0**floor, 0.0
    for k in range(count if model.with_errors else 0):
        local_terms(tree, model, tree.points[:, rows[k]], work[3], terms)
        part = 0.0
        for t in range(m):
            part += terms[t] * x[t]
        variance += (part * values[k]) ** 2 / model.weights[rows[k]]
    return leverage, variance
