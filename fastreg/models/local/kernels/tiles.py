"""Locally weighted regression, a tile of nearby queries at a time.

The tile gathers the rows in reach, and forms their products of terms once, about its own centre.
Every query's normal equations are then its kernel weights times those products. A query whose
equations lose too many digits goes to `fit_stably`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.kernels.products import NOTHING_AHEAD, add_products
from fastreg.core.kernels.storage import new_block, share
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, signed
from fastreg.jit.simd import LANES, copy, exp2, fill, fma, load, padded, splat, store
from fastreg.models.local.kernels.chebyshev import (
    POSITION,
    PROXIES,
    TARGETS,
    WEIGHT,
    has_proxies,
    is_smooth,
)
from fastreg.models.local.kernels.givens import (
    GAUSSIAN,
    LEAST_PIVOT,
    TRICUBE,
    Model,
    compact,
    decay,
    fit_stably,
    influence,
    local_terms,
    reach,
    write_fit,
)
from fastreg.models.local.kernels.kdtree import (
    Tree,
    after,
    box_range,
    is_leaf,
    nearest,
    span_radius,
)

TILE = 96  # The most queries in a tile.
_GATHER = 256
_CLOSE = 12.0  # In bits of weight: a row this near can stand for the nearest.
LEVERAGE, VARIANCE = range(2)


class Queries(NamedTuple):
    points: Array  # Queries × columns, nearby ones together.
    radii: Array  # Squared.
    own_rows: Array  # For leave-one-out, the training row that each query is; otherwise empty.
    fits: Array  # Queries × targets × (the value, then any slopes).
    errors: Array  # Queries × (LEVERAGE, VARIANCE), or empty. The model must ask for VARIANCE.


@inline
def _pair(a: int, b: int) -> int:
    """Where the product of terms a ≥ b is kept."""
    return (a * (a + 1) >> 1) + b


@helper
def _form_products(tree: Tree, model: Model, centre: Array, count: int, blocks: Any) -> int:
    """From gathered points, weights and weighted targets, form every product. Return how many."""
    gathered, terms, products = blocks[:3]
    d, m, k = len(tree.gains), len(model.parent), len(model.targets)
    for row in range(d + 1 + k):
        fill(gathered[row, count:], centre[row] if row < d else 0.0, padded(count) - count)
    for i in range(0, count, LANES):
        for j in range(d):
            store(gathered, (j, i), (load(gathered, (j, i)) - centre[j]) * tree.gains[j])
        store(terms, (0, i), splat(1.0))
        for t in range(1, m):
            j = model.factor[t]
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
def _weigh(kernel: int, gathered: Array, tile: Array, q: int, count: int, weights: Array) -> None:
    """Row q of `tile` has the query's offsets from the centre, 1/radius² and its least decay."""
    d = tile.shape[1] - 2
    inverse, floor = tile[q, d], tile[q, d + 1]
    for i in range(0, count, 2 * LANES):
        first = second = splat(0.0)
        for j in range(d):
            a, b = load(gathered, (j, i)) - tile[q, j], load(gathered, (j, i + LANES)) - tile[q, j]
            first, second = fma(a, a, first), fma(b, b, second)
        store(weights, i, first)
        store(weights, i + LANES, second)
    if kernel == GAUSSIAN:
        rate = -decay(GAUSSIAN, inverse)
        # The exponential is one long chain, so two go through together.
        for i in range(0, count, 2 * LANES):
            first = exp2(fma(load(weights, i), rate, floor))
            second = exp2(fma(load(weights, i + LANES), rate, floor))
            store(weights, i, first)
            store(weights, i + LANES, second)
        return
    for i in range(0, count, LANES):
        u2 = load(weights, i) * inverse
        store(
            weights,
            i,
            compact(kernel, u2) if kernel >= TRICUBE else exp2(floor - decay(kernel, u2)),
        )


@helper
def _accumulate(
    tree: Tree, model: Model, centre: Array, tile: Array, count: int, blocks: Any
) -> None:
    gathered, _, products, weights, sums, squared_sums = blocks
    width = _form_products(tree, model, centre, count, blocks)
    for top in range(0, len(tile), 6):
        size = min(6, len(tile) - top)
        for q in range(size):
            _weigh(model.kernel, gathered, tile, top + q, count, weights[q])
        add_products(weights, products, sums[top:], (0, size, width, count), False, NOTHING_AHEAD)
        if model.with_errors:
            for q in range(size):
                for i in range(0, count, LANES):
                    store(weights, (q, i), load(weights, (q, i)) * load(weights, (q, i)))
            extent = (0, size, _pair(len(model.parent), 0), count)
            add_products(weights, products, squared_sums[top:], extent, False, NOTHING_AHEAD)


@helper
def _gather(tree: Tree, model: Model, proxies: Array, frame: Any, tile: Array, blocks: Any) -> bool:
    """Accumulate over every node in reach of the tile's box. Return whether proxies were used."""
    box, limit, least_radius = frame
    gathered, d = blocks[0], len(tree.gains)
    node, count, used = 1, 0, False
    while node:
        near = box_range(tree, node, box[0], box[1])
        if near[0] > limit:
            node = after(node)
            continue
        stand_in = has_proxies(tree, proxies, node)
        stand_in = stand_in and is_smooth(tree, model.kernel, node, near, least_radius)
        if not (stand_in or is_leaf(tree, node)):
            node *= 2
            continue
        start = tree.spans[node, 0]
        size = PROXIES if stand_in else tree.spans[node, 1] - start
        if count + size > _GATHER:
            _accumulate(tree, model, box[2], tile, count, blocks)
            count = 0
        if stand_in:
            for row in range(POSITION, TARGETS + len(model.targets)):
                copy(gathered[row, count:], proxies[node, row], size)
        for i in range(0, 0 if stand_in else size, LANES):
            for j in range(d):
                store(gathered, (j, count + i), load(tree.points, (j, start + i)))
            for lane in range(min(LANES, size - i)):
                gathered[d, count + i + lane] = weight = model.weights[start + i + lane]
                for t in range(len(model.targets)):
                    gathered[d + WEIGHT + t, count + i + lane] = (
                        weight * model.targets[t, start + i + lane]
                    )
        node, count, used = after(node), count + size, used or stand_in
    _accumulate(tree, model, box[2], tile, count, blocks)
    return used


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
def _tile_end(tree: Tree, model: Model, queries: Queries, start: int, stop: int, box: Array) -> int:
    """Take queries while they stay within a few radii, and fill their box: low, high, centre."""
    side = 2.0 if model.kernel >= TRICUBE else 36.0 if model.kernel == GAUSSIAN else 144.0
    d, radius = len(tree.gains), math.inf
    copy(box[0], queries.points[start], d)
    copy(box[1], queries.points[start], d)
    for q in range(start, stop):
        point, radius = queries.points[q], min(radius, queries.radii[q])
        for j in range(d):
            width = max(box[1, j], point[j]) - min(box[0, j], point[j])
            if (width * tree.gains[j]) ** 2 > side * radius:
                return q
        for j in range(d):
            box[0, j], box[1, j] = min(box[0, j], point[j]), max(box[1, j], point[j])
            box[2, j] = box[0, j] / 2 + box[1, j] / 2
    return stop


@helper
def _frame(tree: Tree, model: Model, queries: Queries, start: int, tile: Array, box: Array) -> Any:
    """Fill the tile's table. Return its box, how far it reaches, and its least radius."""
    d, limit, least_radius = len(tree.gains), 0.0, math.inf
    for q in range(len(tile)):
        query, radius, extent = queries.points[start + q], queries.radii[start + q], 1.0
        for j in range(d):
            tile[q, j] = (query[j] - box[2, j]) * tree.gains[j]
        tile[q, d], tile[q, d + 1] = 1.0 / radius, 0.0
        if model.kernel < TRICUBE and radius > 0.0:
            row, away = nearest(
                tree, model.weights, query, -1, radius * reach(model.kernel, _CLOSE)
            )
            tile[q, d + 1] = floor = decay(model.kernel, away / radius)
            # Beyond this, all the rows together weigh under 2^-70 of the near one.
            spare = math.log2(len(model.weights) * model.heaviest / model.weights[row])
            extent = reach(model.kernel, floor + 70.0 + spare)
        limit, least_radius = max(limit, radius * extent), min(least_radius, radius)
    return box, limit, least_radius


@helper
def _fit_tile(
    tree: Tree, model: Model, proxies: Array, queries: Queries, span: Any, space: Any
) -> None:
    (start, stop), (blocks, table, box, lists, (upper, work)) = span, space
    sums, squared_sums, tile = blocks[4], blocks[5], table[: stop - start]
    d, m, pivots, terms, x = len(tree.gains), len(upper), work[0], work[1], work[2]
    for q in range(len(tile) + 2):
        fill(sums[q], 0.0, sums.shape[1])
        fill(squared_sums[q], 0.0, sums.shape[1] if model.with_errors else 0)
    frame = _frame(tree, model, queries, start, tile, box)
    used_proxies = _gather(tree, model, proxies, frame, tile, blocks)
    for q in range(len(tile)):
        at = start + q
        query, radius, out = queries.points[at], queries.radii[at], queries.fits[at]
        own = queries.own_rows[at] if len(queries.own_rows) else -1
        floor = tile[q, d + 1]
        # Proxies err relative to a node's whole weight, so they suit only a well-filled window.
        sound = radius > 0.0 and not (used_proxies and floor > _CLOSE)
        spread = 1e-2 * radius if used_proxies else 1e-4 * radius
        sound = sound and _eliminate(model, sums[q], spread, upper, pivots)
        leverage = variance = 0.0
        if sound:
            local_terms(tree, model, query, box[2], terms)
            write_fit(tree, model, upper, terms, x, out)
        if sound and (own >= 0 or len(queries.errors) > 0):
            leverage = influence(upper, pivots, terms, x) * 2.0**floor
            for a in range(m if model.with_errors else 0):
                for b in range(m):
                    variance += x[a] * x[b] * squared_sums[q, _pair(max(a, b), min(a, b))]
        if sound and own >= 0:
            rest = 1.0 - leverage * model.weights[own]
            sound = rest > 1e-4
            for t in range(len(out)):
                out[t, 0] = model.targets[t, own] + (out[t, 0] - model.targets[t, own]) / rest
        if not sound:
            how = radius, own
            leverage, variance = fit_stably(tree, model, query, how, lists, (upper, work), out)
        if len(queries.errors):
            queries.errors[at, LEVERAGE], queries.errors[at, VARIANCE] = leverage, variance


@allocating
def _fit_tiles(
    tree: Tree, model: Model, proxies: Array, queries: Queries, task: int, n_tasks: int
) -> None:
    d, m, k, n = len(tree.gains), len(model.parent), len(model.targets), len(model.weights)
    width, length = _pair(m, 0) + k * m, _GATHER + 2 * LANES
    sums = np.empty((2, TILE + 3, width + 4))
    gathered, products = new_block(d + 1 + k, length), new_block(width, length)
    blocks = gathered, new_block(m, length), products, new_block(6, length), sums[0], sums[1]
    # Only a stable fit touches these lists, and then only as far as its neighbourhood.
    lists = (
        np.empty(n + 1, np.int64),
        np.empty(n + 1),
        np.empty(n, np.int64),
        np.empty(260, np.int64),
    )
    scratch = np.empty((m, m + k)), np.empty((4, m + k + d))
    box = np.empty((3, d))
    space = blocks, np.empty((TILE, d + 2)), box, lists, scratch
    for first in range(task * TILE, len(queries.points), n_tasks * TILE):
        start, last = first, min(first + TILE, len(queries.points))
        while start < last:
            stop = _tile_end(tree, model, queries, start, last, box)
            _fit_tile(tree, model, proxies, queries, (start, stop), space)
            start = stop


@kernel
def fit_tiles(tree: Tree, model: Model, proxies: Array, queries: Queries, n_tasks: int) -> None:
    """Fit at every query. Tasks take alternate tiles, since neighbours cost alike."""
    for task in prange(n_tasks):
        _fit_tiles(tree, model, proxies, queries, signed(task), n_tasks)


@allocating
def _radii_task(tree: Tree, running: Array, points: Array, wanted: float, radii: Array) -> None:
    rows, distances = np.empty(len(running), np.int64), np.empty(len(running))
    for q in range(len(points)):
        radii[q] = span_radius(tree, running, points[q], wanted, rows, distances)


@kernel
def span_radii(
    tree: Tree, running: Array, points: Array, wanted: float, radii: Array, n_tasks: int
) -> None:
    """The squared radius that takes in `wanted` weight around each query."""
    for task in prange(n_tasks):
        start, stop = share(len(points), signed(task), n_tasks)
        _radii_task(tree, running, points[start:stop], wanted, radii[start:stop])
