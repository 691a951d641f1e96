"""Locally weighted regression, a tile of nearby queries at a time.

The tile gathers the rows in reach, and forms their products of terms once, about its own centre.
Every query's normal equations are then its kernel weights times those products. A query whose
equations lose too many digits is handed on to `fit_by_rotations`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.products import NOTHING_AHEAD, add_products
from fastreg.core.kernels.storage import new_block
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, signed
from fastreg.jit.simd import LANES, copy, exp2, fill, fma, load, padded, splat, store
from fastreg.models.local.kernels.chebyshev import PROXIES, proxies_serve
from fastreg.models.local.kernels.givens import BUCKETS, Neighbours, fit_by_rotations
from fastreg.models.local.kernels.kdtree import Tree, after, box_range, is_leaf, nearest
from fastreg.models.local.kernels.model import LEAST_PIVOT, Factor, Model, evaluate, leverage_of
from fastreg.models.local.kernels.weights import GAUSSIAN, TRICUBE, compact, decay, reach

TILE = 96  # The most queries in a tile.
_BLOCK_ROWS, _BLOCK_QUERIES = 256, 6
_CLOSE = 12.0  # A row that loses under this many bits of weight can stand for the nearest.


class Queries(NamedTuple):
    points: Array  # Queries × columns, with nearby ones together.
    radii: Array  # Squared.
    own_rows: Array  # For leave-one-out, the training row that each query is; otherwise empty.
    fits: Array  # Queries × targets × (the value, then any slopes).
    leverages: Array
    variances: Array


class Tile(NamedTuple):
    """The box around some queries, and then an entry for each query."""

    low: Array
    high: Array
    centre: Array
    offsets: Array  # From the centre, times the gains.
    floors: Array  # The bits by which the weights are raised, so that the nearest is about 1.
    sums: Array  # Of the products, each times the query's weights.
    squared_sums: Array  # The same with squared weights, for a variance.


class Block(NamedTuple):
    """Some of the training rows in a tile's reach, transposed."""

    gathered: Array  # The columns, then the weights, then the weighted targets.
    terms: Array
    products: Array  # Of each `_pair` of terms, then of each target with each term.
    weights: Array  # The kernel's, for a few queries at a time.


@inline
def _pair(a: int, b: int) -> int:
    """Where the product of terms a ≥ b is kept."""
    return (a * (a + 1) >> 1) + b


@helper
def _form_products(tree: Tree, model: Model, centre: Array, block: Block, count: int) -> int:
    """Centre the block's `count` rows and form their products. Return how many products."""
    gathered, terms, products = block.gathered, block.terms, block.products
    d, m, k = len(tree.gains), len(model.parent), len(model.targets)
    for row in range(d + 1 + k):
        fill(gathered[row, count:], centre[row] if row < d else 0.0, padded(count) - count)
    for i in range(0, count, LANES):
        for j in range(d):
            store(gathered, (j, i), (load(gathered, (j, i)) - centre[j]) * tree.gains[j])
        store(terms, (0, i), splat(1.0))
        for t in range(1, m):
            j = model.column[t]
            offset = load(gathered, (j, i)) + centre[j] * tree.gains[j] * model.through_origin
            store(terms, (t, i), load(terms, (model.parent[t], i)) * offset)
        for a in range(m):
            term = load(terms, (a, i))
            weighted = term * load(gathered, (d, i))
            for b in range(a + 1):
                store(products, (_pair(a, b), i), weighted * load(terms, (b, i)))
            for t in range(k):
                store(products, (_pair(m, 0) + t * m + a, i), term * load(gathered, (d + 1 + t, i)))
    return _pair(m, 0) + k * m


@helper
def _weigh(
    kernel: int, gathered: Array, count: int, query: Array, radius: float, floor: float, out: Array
) -> None:
    """Write the kernel's weight of each gathered row. Two vectors at a time hide the latency."""
    for i in range(0, count, 2 * LANES):
        first = second = splat(0.0)
        for j in range(len(query)):
            a, b = load(gathered, (j, i)) - query[j], load(gathered, (j, i + LANES)) - query[j]
            first, second = fma(a, a, first), fma(b, b, second)
        store(out, i, first)
        store(out, i + LANES, second)
    inverse = 1.0 / radius
    if kernel == GAUSSIAN:
        rate = -decay(GAUSSIAN, inverse)
        for i in range(0, count, 2 * LANES):
            first = exp2(fma(load(out, i), rate, floor))
            second = exp2(fma(load(out, i + LANES), rate, floor))
            store(out, i, first)
            store(out, i + LANES, second)
        return
    for i in range(0, count, LANES):
        u2 = load(out, i) * inverse
        store(out, i, compact(kernel, u2) if kernel >= TRICUBE else exp2(floor - decay(kernel, u2)))


@helper
def _add_block(
    tree: Tree, model: Model, tile: Tile, radii: Array, block: Block, count: int
) -> None:
    """Add the block's `count` rows to the sums of each query."""
    gathered, _, products, weights = block
    width = _form_products(tree, model, tile.centre, block, count)
    for top in range(0, len(radii), _BLOCK_QUERIES):
        size = min(_BLOCK_QUERIES, len(radii) - top)
        for q in range(top, top + size):
            out = weights[q - top]
            _weigh(model.kernel, gathered, count, tile.offsets[q], radii[q], tile.floors[q], out)
        extent = (0, size, width, count)
        add_products(weights, products, tile.sums[top:], extent, False, NOTHING_AHEAD)
        if model.with_variances:
            for q in range(size):
                for i in range(0, count, LANES):
                    store(weights, (q, i), load(weights, (q, i)) * load(weights, (q, i)))
            extent = (0, size, _pair(len(model.parent), 0), count)
            add_products(weights, products, tile.squared_sums[top:], extent, False, NOTHING_AHEAD)


@helper
def _prepare(tree: Tree, model: Model, query: Array, radius: float, tile: Tile, q: int) -> float:
    """Set the tile's offsets and floor for one query, and return how far its weights reach."""
    for j in range(len(query)):
        tile.offsets[q, j] = (query[j] - tile.centre[j]) * tree.gains[j]
    tile.floors[q] = 0.0
    if model.kernel >= TRICUBE or not radius > 0.0:
        return radius
    row, away = nearest(tree, model.weights, query, -1, radius * reach(model.kernel, _CLOSE))
    tile.floors[q] = decay(model.kernel, away / radius)
    # Beyond this reach, all the rows together weigh under 2^-70 of the near one.
    spare = math.log2(len(model.weights) * model.heaviest / model.weights[row])
    return radius * reach(model.kernel, tile.floors[q] + 70.0 + spare)


@helper
def _sum_tile(
    tree: Tree, model: Model, proxies: Array, points: Array, radii: Array, tile: Tile, block: Block
) -> bool:
    """Form the tile's sums over every node in its reach. Return whether proxies were used."""
    for q in range(len(points) + 2):  # `add_products` rounds its rows up to a multiple of three.
        fill(tile.sums[q], 0.0, tile.sums.shape[1])
        fill(tile.squared_sums[q], 0.0, tile.sums.shape[1] if model.with_variances else 0)
    limit, least_radius = 0.0, math.inf
    for q in range(len(points)):
        limit = max(limit, _prepare(tree, model, points[q], radii[q], tile, q))
        least_radius = min(least_radius, radii[q])
    gathered, d = block.gathered, len(tree.gains)
    node, count, used_proxies = 1, 0, False
    while node:
        least, most = box_range(tree, node, tile.low, tile.high)
        if least > limit:
            node = after(node)
            continue
        by_proxy = proxies_serve(tree, proxies, node, model.kernel, least, most, least_radius)
        if not (by_proxy or is_leaf(tree, node)):
            node *= 2
            continue
        start = tree.starts[node]
        size = PROXIES if by_proxy else tree.stops[node] - start
        if count + size > _BLOCK_ROWS:
            _add_block(tree, model, tile, radii, block, count)
            count = 0
        for row in range(proxies.shape[1] if by_proxy else 0):
            copy(gathered[row, count:], proxies[node, row], size)
        for i in range(0, 0 if by_proxy else size, LANES):
            for j in range(d):
                store(gathered, (j, count + i), load(tree.points, (j, start + i)))
            for at in range(i, min(i + LANES, size)):
                gathered[d, count + at] = weight = model.weights[start + at]
                for t in range(len(model.targets)):
                    gathered[d + 1 + t, count + at] = weight * model.targets[t, start + at]
        node, count, used_proxies = after(node), count + size, used_proxies or by_proxy
    _add_block(tree, model, tile, radii, block, count)
    return used_proxies


@helper
def _eliminate(model: Model, sums: Array, least_spread: float, upper: Array, pivots: Array) -> bool:
    """Factor one query's equations as UᵀDU. Return whether they kept enough digits."""
    m, width = upper.shape
    fill(upper[0], 0.0, width)
    pivots[0] = 0.0
    for a in range(int(model.through_origin), m):
        for b in range(a, width):
            entry = sums[_pair(b, a) if b < m else _pair(m, 0) + (b - m) * m + a]
            for j in range(a):
                entry -= upper[j, a] * pivots[j] * upper[j, b]
            if b == a:
                pivots[a] = entry
                floor = sums[0] * least_spread ** ((a > 0) + (model.parent[a] > 0))
                if not 1e150 > entry > LEAST_PIVOT * max(sums[_pair(a, a)], floor, 1e-150):
                    return False
            upper[a, b] = entry / pivots[a]
    return True


@helper
def _tile_size(tree: Tree, model: Model, points: Array, radii: Array, tile: Tile) -> int:
    """Take queries while they stay within a few radii of each other, and set the tile's box."""
    side = 2.0 if model.kernel >= TRICUBE else 36.0 if model.kernel == GAUSSIAN else 144.0
    d, radius, low, high = len(tree.gains), math.inf, tile.low, tile.high
    copy(low, points[0], d)
    copy(high, points[0], d)
    for q in range(len(points)):
        point, radius = points[q], min(radius, radii[q])
        for j in range(d):
            width = max(high[j], point[j]) - min(low[j], point[j])
            if (width * tree.gains[j]) ** 2 > side * radius:
                return q
        for j in range(d):
            low[j], high[j] = min(low[j], point[j]), max(high[j], point[j])
            tile.centre[j] = low[j] / 2 + high[j] / 2
    return len(points)


@helper
def _solve_tile(
    tree: Tree,
    model: Model,
    queries: Queries,
    run: tuple[int, int],
    tile: Tile,
    used_proxies: bool,
    near: Neighbours,
    factor: Factor,
) -> None:
    """Fit at a run of queries from their sums, or by rotations where those are not accurate."""
    start, stop = run
    for q in range(stop - start):
        at, floor, x = start + q, tile.floors[q], factor.solution
        query, radius, out = queries.points[at], queries.radii[at], queries.fits[at]
        own = queries.own_rows[at] if len(queries.own_rows) else -1
        # Proxies err relative to a node's whole weight, so they suit only a well-filled window.
        sound = radius > 0.0 and not (used_proxies and floor > _CLOSE)
        spread = 1e-2 * radius if used_proxies else 1e-4 * radius
        sound = sound and _eliminate(model, tile.sums[q], spread, factor.upper, factor.pivots)
        leverage = variance = 0.0
        if sound:
            evaluate(tree, model, factor, query, tile.centre, out)
        if sound and (own >= 0 or model.with_leverages or model.with_variances):
            leverage = leverage_of(factor) * 2.0**floor
            for a in range(len(model.parent) if model.with_variances else 0):
                for b in range(len(model.parent)):
                    variance += x[a] * x[b] * tile.squared_sums[q, _pair(max(a, b), min(a, b))]
        if sound and own >= 0:  # Leaving a row out divides its residual by 1 - its leverage.
            rest = 1.0 - leverage * model.weights[own]
            sound = rest > 1e-4
            for t in range(len(out)):
                out[t, 0] = model.targets[t, own] + (out[t, 0] - model.targets[t, own]) / rest
        if not sound:
            leverage, variance = fit_by_rotations(
                tree, model, query, radius, own, near, factor, out
            )
        queries.leverages[at], queries.variances[at] = leverage, variance


@allocating
def _fit_task(
    tree: Tree, model: Model, proxies: Array, queries: Queries, task: int, n_tasks: int
) -> None:
    d, m, k, n = len(tree.gains), len(model.parent), len(model.targets), len(model.weights)
    width, length = _pair(m, 0) + k * m, _BLOCK_ROWS + 2 * LANES
    box, sums = np.empty((3, d)), np.empty((2, TILE + 3, width + 4))
    tile = Tile(box[0], box[1], box[2], np.empty((TILE, d)), np.empty(TILE), sums[0], sums[1])
    gathered, weights = new_block(d + 1 + k, length), new_block(_BLOCK_QUERIES, length)
    block = Block(gathered, new_block(m, length), new_block(width, length), weights)
    # Only a fit by rotations touches these lists, and then only as far as its neighbourhood.
    rows, ranks = np.empty(n + 1, np.int64), np.empty(n, np.int64)
    near = Neighbours(rows, np.empty(n + 1), ranks, np.empty(BUCKETS + 1, np.int64), np.empty(d))
    factor = Factor(np.empty((m, m + k)), np.empty(m), np.empty(m + k), np.empty(m + k))
    for first in range(task * TILE, len(queries.points), n_tasks * TILE):
        start, last = first, min(first + TILE, len(queries.points))
        while start < last:
            points, radii = queries.points[start:last], queries.radii[start:last]
            size = _tile_size(tree, model, points, radii, tile)
            used_proxies = _sum_tile(tree, model, proxies, points[:size], radii[:size], tile, block)
            run = start, start + size
            _solve_tile(tree, model, queries, run, tile, used_proxies, near, factor)
            start += size


@kernel
def fit_tiles(tree: Tree, model: Model, proxies: Array, queries: Queries, n_tasks: int) -> None:
    """Fit at every query. Tasks take alternate tiles, since neighbouring tiles cost alike."""
    for task in prange(n_tasks):
        _fit_task(tree, model, proxies, queries, signed(task), n_tasks)
