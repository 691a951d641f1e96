"""A local fit that never squares its terms, for the queries that normal equations would spoil.

Rows enter by falling weight through square-root-free Givens rotations (Gentleman, 1973), so a
weight of 1e-200 still settles a slope that the heavier rows leave open.
"""

import math
from typing import NamedTuple

from fastreg.jit.decorators import Array, helper
from fastreg.jit.simd import copy, fill
from fastreg.models.local.kernels.kdtree import Tree, collect, nearest
from fastreg.models.local.kernels.model import Factor, Model, evaluate, leverage_of, local_terms
from fastreg.models.local.kernels.weights import TRICUBE, compact, decay, reach

BUCKETS = 256  # Each holds the weights within a factor of 16.
_UNDERFLOW = 1000.0  # A weight that has lost this many bits counts as zero.


class Neighbours(NamedTuple):
    """Scratch for the rows around one query."""

    rows: Array
    weights: Array
    ranks: Array  # Positions in `rows`, by falling weight.
    buckets: Array  # BUCKETS + 1 counters, for sorting.
    centre: Array  # The heaviest row's point.


@helper
def _weigh(
    tree: Tree, model: Model, query: Array, radius: float, skip: int, bits: float, near: Neighbours
) -> tuple[int, float]:
    """List and weigh the rows that lose at most `bits` of weight beside the nearest.

    Returns how many, and the bits by which their weights were raised to keep them in range.
    """
    rows, distances = near.rows, near.weights  # Each weight overwrites a distance already used.
    bounded, floor, limit = model.kernel >= TRICUBE or radius == 0.0, 0.0, radius
    if not bounded:
        floor = decay(model.kernel, nearest(tree, model.weights, query, skip, 0.0)[1] / radius)
        limit = radius * reach(model.kernel, floor + bits) * (1 + 1e-12)
    found, count = collect(tree, query, limit, rows, distances), 0
    # A span always holds rows. If they all lie on its edge, they count equally.
    flat = model.is_span and bounded
    for k in range(found if flat else 0):
        flat &= distances[k] >= radius or rows[k] == skip or model.weights[rows[k]] == 0.0
    for k in range(found):
        if flat:
            weight = 1.0
        elif bounded:
            weight = compact(model.kernel, distances[k] / radius)
        else:
            weight = 2.0 ** min(floor - decay(model.kernel, distances[k] / radius), 0.0)
        weight *= model.weights[rows[k]] / model.heaviest
        rows[count], near.weights[count] = rows[k], weight
        count += weight > 1e-300 and rows[count] != skip
    return count, floor


@helper
def _rank_by_weight(weights: Array, ranks: Array, buckets: Array) -> None:
    """Order positions by falling weight, to within a factor of 16, with the heaviest first."""
    fill(buckets, 0, BUCKETS + 1)
    for k in range(len(weights)):
        buckets[((1 - math.frexp(weights[k])[1]) >> 2) + 1] += 1
    for bucket in range(BUCKETS):
        buckets[bucket + 1] += buckets[bucket]
    for k in range(len(weights)):
        bucket = (1 - math.frexp(weights[k])[1]) >> 2
        ranks[buckets[bucket]] = k
        buckets[bucket] += 1
    for k in range(buckets[0] if buckets[0] else len(weights)):
        if weights[ranks[k]] > weights[ranks[0]]:
            ranks[0], ranks[k] = ranks[k], ranks[0]


@helper
def _rotate_in(upper: Array, pivots: Array, row: Array, rounding: Array, weight: float) -> None:
    """Add a row to the factor. An entry no larger than its possible `rounding` counts as zero."""
    m, width = upper.shape
    for j in range(m):
        x = row[j]
        grown = pivots[j] + weight * x * x
        if abs(x) <= rounding[j] or grown < 1e-305:
            continue
        keep, take = pivots[j] / grown, weight * x / grown
        pivots[j], weight = grown, weight * keep
        for k in range(j + 1, width):
            entry, part = row[k], x * upper[j, k]
            row[k], rounding[k] = entry - part, rounding[k] + 4e-15 * abs(part)
            if k < m and pivots[k] == 0.0:
                rounding[k] += rounding[j] * abs(upper[j, k])
            upper[j, k] = keep * upper[j, k] + take * entry
        if weight == 0.0:
            return


@helper
def _factor(tree: Tree, model: Model, near: Neighbours, count: int, factor: Factor) -> None:
    """Factor the listed rows, with their terms taken about the heaviest."""
    upper, pivots, row, rounding = factor
    m, width = upper.shape
    fill(pivots, 0.0, m)
    for j in range(m):
        fill(upper[j], 0.0, width)
    _rank_by_weight(near.weights[:count], near.ranks, near.buckets)
    copy(near.centre, tree.points[:, near.rows[near.ranks[0]]], len(tree.gains))
    for k in near.ranks[:count]:
        local_terms(tree, model, tree.points[:, near.rows[k]], near.centre, row)
        fill(rounding, 0.0, width)
        for t in range(1, m):
            j, parent, step = model.column[t], model.parent[t], abs(row[model.linear[t]])
            stored = 5e-16 * abs(near.centre[j]) * tree.gains[j] if step else 0.0
            size = abs(row[parent]) if parent else 1.0
            rounding[t] = (stored + 4e-15 * step) * size + rounding[parent] * step
        copy(row[m:], model.targets[:, near.rows[k]], width - m)
        _rotate_in(upper, pivots, row, rounding, near.weights[k])


@helper
def fit_by_rotations(
    tree: Tree,
    model: Model,
    query: Array,
    radius: float,
    skip: int,
    near: Neighbours,
    factor: Factor,
    out: Array,
) -> tuple[float, float]:
    """Fit at one query, with a squared `radius`, from every row but `skip`.

    Returns the leverage of a unit weight at the query, and the fit's variance per unit noise.
    Everything is NaN if no row is in reach.
    """
    m = len(factor.upper)
    bits = 110.0  # Light rows matter only beside a lighter pivot, so try without them first.
    while True:
        count, floor = _weigh(tree, model, query, radius, skip, bits, near)
        if count == 0:
            for target in range(len(out)):
                fill(out[target], math.nan, out.shape[1])
            return math.nan, math.nan
        _factor(tree, model, near, count, factor)
        weakest, has_slope = math.inf, m == 1
        for j in range(int(model.through_origin), m):
            degree = (j > 0) + (model.parent[j] > 0)
            weakest = min(weakest, factor.pivots[j] / max(radius, 1e-150) ** degree)
            has_slope |= j > 0 and factor.pivots[j] > 0.0
        complete = model.kernel >= TRICUBE or count >= len(model.weights) - (skip >= 0)
        if complete or weakest > 1e-10:
            break
        if bits < _UNDERFLOW:
            bits = _UNDERFLOW
        elif has_slope or not 0.0 < radius < 1e280:
            break
        else:  # The second-nearest point's weight has underflowed, but still sets the slope.
            radius *= 16.0
    evaluate(tree, model, factor, query, near.centre, out)
    leverage, variance = leverage_of(factor) / model.heaviest * 2.0**floor, 0.0
    for k in range(count if model.with_variances else 0):
        local_terms(tree, model, tree.points[:, near.rows[k]], near.centre, factor.terms)
        influence = 0.0
        for t in range(m):
            influence += factor.terms[t] * factor.solution[t]
        variance += (influence * near.weights[k]) ** 2 / model.weights[near.rows[k]]
    return leverage, variance
