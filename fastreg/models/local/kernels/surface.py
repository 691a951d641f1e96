"""Choosing the knots of a surface, and evaluating its polyharmonic spline."""

import numpy as np

from fastreg.core.kernels.storage import share
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, serial, signed
from fastreg.jit.simd import LANES, add_scaled, fill, fma, if_less, load, splat, sqrt, store

_POINTS = 256


@inline
def _squared_distance(points: Array, i: int, other: Array) -> float:
    square = 0.0
    for j in range(len(other)):
        square += (points[i, j] - other[j]) ** 2
    return square


@serial
def add_knots(points: Array, knots: Array, radii: Array, spacing: float, chosen: Array) -> int:
    """Choose points until each is within `spacing` radii of a knot, the farthest first.

    Radii are squared. A new knot takes that of the knot nearest to it. Return how many there are.
    """
    farness, nearby = np.full(len(points), np.inf), np.empty(len(points))
    for turn in range(len(knots) + len(chosen)):
        knot, radius = knots[min(turn, len(knots) - 1)], radii[min(turn, len(knots) - 1)]
        if turn >= len(knots):
            farthest = 0
            for i in range(len(points)):
                farthest = i if farness[i] > farness[farthest] else farthest
            if farness[farthest] <= spacing**2:
                return turn - len(knots)
            chosen[turn - len(knots)], knot, radius = farthest, points[farthest], nearby[farthest]
        for i in range(len(points)):
            found = _squared_distance(points, i, knot) / radius
            if found < farness[i]:
                farness[i], nearby[i] = found, radius
    return len(chosen)


@helper
def _evaluate(knots: Array, radii: Array, weights: Array, block: Array, count: int) -> None:
    """The block's rows are the points' columns, a spare, their farness, and then the sums."""
    d = knots.shape[1]
    for k in range(len(knots)):
        closeness = 1.0 / radii[k]
        for i in range(0, count, LANES):
            square = splat(0.0)
            for j in range(d):
                offset = load(block, (j, i)) - knots[k, j]
                square = fma(offset, offset, square)
            found, least = square * closeness, load(block, (d + 1, i))
            store(block, (d + 1, i), if_less(found, least, found, least))
            if weights.shape[1]:
                store(block, (d, i), square * square * sqrt(square))
        for t in range(weights.shape[1]):
            add_scaled(block[d + 2 + t], weights[k, t], block[d], count)


@allocating
def _evaluate_task(points: Array, knots: Array, radii: Array, weights: Array, out: Array) -> None:
    d = knots.shape[1]
    block = np.zeros((d + 2 + weights.shape[1], _POINTS + LANES))
    for start in range(0, len(points), _POINTS):
        count = min(_POINTS, len(points) - start)
        for j in range(len(block)):
            fill(block[j], np.inf if j == d + 1 else 0.0, count)
        for i in range(count):
            for j in range(d):
                block[j, i] = points[start + i, j]
        _evaluate(knots, radii, weights, block, count)
        for i in range(count):
            for t in range(out.shape[1]):
                out[start + i, t] = block[d + 1 + t, i]


@kernel
def evaluate(
    points: Array, knots: Array, radii: Array, weights: Array, out: Array, n_tasks: int
) -> None:
    """For each point: its least squared distance to a knot, in radii, then Σ weights·distance⁵."""
    for task in prange(n_tasks):
        start, stop = share(len(points), signed(task), n_tasks)
        _evaluate_task(points[start:stop], knots, radii, weights, out[start:stop])
