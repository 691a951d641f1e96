"""Stand-ins for the rows of a node, in one column.

Where a kernel is a polynomial over a node, or as good as one, any sum over the node's rows equals
a sum over `PROXIES` Chebyshev points with interpolated weights. That makes a query's cost
independent of the number of rows in reach.
"""

import math

import numpy as np

from fastreg.jit.decorators import Array, allocating, inline, kernel, prange, signed
from fastreg.jit.simd import LANES, fma, load, splat, store, total
from fastreg.models.local.kernels.kdtree import Tree
from fastreg.models.local.kernels.model import Model
from fastreg.models.local.kernels.weights import EXPONENTIAL, GAUSSIAN

PROXIES = 24  # Exact for the squared tricube times a quartic, which has degree 22.
POSITION, WEIGHT, TARGETS = range(3)  # The rows of a node's proxies, in the order of a `Block`.


@inline
def _has_proxies(tree: Tree, proxies: Array, node: int) -> bool:
    """Whether the node has them: it is large, and its ends are equal or well apart."""
    if node >= len(proxies):
        return False
    low, high = tree.lows[node, 0], tree.highs[node, 0]
    return bool(high == low or high - low > 1e-12 * max(abs(low), abs(high)) + 1e-280)


@inline
def proxies_serve(
    tree: Tree, proxies: Array, node: int, kernel: int, least: float, most: float, radius: float
) -> bool:
    """Whether the node's proxies serve queries `least` to `most` away, of this radius or more."""
    if not _has_proxies(tree, proxies, node):
        return False
    width = ((tree.highs[node, 0] - tree.lows[node, 0]) * tree.gains[0]) ** 2
    if kernel == GAUSSIAN:
        return bool(width <= 2.0 * radius)
    # The other kernels have a kink at the query, and the compact ones another at the radius.
    is_smooth = width <= 64 * radius if kernel == EXPONENTIAL else most < radius
    return bool(width == 0.0 or (least > 0.0 and is_smooth))


@allocating
def _interpolate(tree: Tree, model: Model, proxies: Array, node: int) -> None:
    own, low, high = proxies[node], tree.lows[node, 0], tree.highs[node, 0]
    if not _has_proxies(tree, proxies, node):
        return
    signs, basis, width = np.empty(PROXIES), np.empty(PROXIES), high - low or 1.0
    for k in range(PROXIES):
        own[POSITION, k] = low + (high - low) * math.sin(math.pi * k / (2 * PROXIES - 2)) ** 2
    # Barycentric weights of the points as they were rounded, which makes the interpolation exact.
    for k in range(PROXIES):
        product = 1.0
        for other in range(PROXIES):
            product *= (own[POSITION, k] - own[POSITION, other]) / width if other != k else 1.0
        signs[k] = 1.0 / product
    nested = _has_proxies(tree, proxies, 2 * node) and _has_proxies(tree, proxies, 2 * node + 1)
    start, stop = tree.starts[node], tree.stops[node]
    for i in range(2 * PROXIES if nested else stop - start):
        child = proxies[2 * node + i // PROXIES if nested else node, :, i % PROXIES]
        x = child[POSITION] if nested else tree.points[0, start + i]
        lanes = splat(0.0)
        for k in range(0, PROXIES, LANES):
            part = load(signs, k) * width / (x - load(own, (POSITION, k)))
            store(basis, k, part)
            lanes += part
        norm = total(lanes)
        if not abs(norm) < math.inf:  # x is one of the points.
            norm, hit = 1.0, False
            for k in range(PROXIES):
                basis[k] = not hit and not abs(basis[k]) < math.inf
                hit |= basis[k] == 1.0
        for row in range(WEIGHT, len(own)):
            if nested:
                amount = child[row]
            else:
                amount = model.weights[start + i]
                amount *= model.targets[row - TARGETS, start + i] if row >= TARGETS else 1.0
            for k in range(0, PROXIES, LANES):
                store(own, (row, k), fma(amount / norm, load(basis, k), load(own, (row, k))))


@kernel
def interpolate_level(tree: Tree, model: Model, proxies: Array, first: int) -> None:
    """Fill a level of the zeroed proxies, nodes × (2 + targets) × PROXIES. Go bottom up."""
    for task in prange(first):
        _interpolate(tree, model, proxies, first + signed(task))
