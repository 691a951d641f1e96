"""A k-d tree over the rows, and the searches that local regression makes in it.

The tree is implicit: node i has children 2i and 2i + 1, the root is 1, and each node owns a run of
the sorted rows. Distances are squared, and measured after multiplying each column by its `gain`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.storage import share
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, signed

_BINS = 127


class Tree(NamedTuple):
    points: Array  # Columns × rows, in tree order, padded by a vector's length.
    lows: Array  # Nodes × columns. With `highs`, the corners of the box around a node's rows.
    highs: Array
    starts: Array  # With `stops`, the run of rows that each node owns.
    stops: Array
    gains: Array


@helper
def partition(keys: Array, order: Array, start: int, stop: int, middle: int) -> None:
    """Reorder both arrays so that `middle` has its sorted key, and no larger one before it."""
    low, high = start, stop - 1
    while low < high:
        a, b, c = keys[low], keys[(low + high) >> 1], keys[high]
        pivot, i, j = max(min(a, b), min(max(a, b), c)), low, high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j], order[i], order[j] = keys[j], keys[i], order[j], order[i]
                i, j = i + 1, j - 1
        if middle <= j:
            high = j
        elif middle >= i:
            low = i
        else:
            return


@helper
def _split(tree: Tree, node: int, order: Array, keys: Array, moves: Array) -> None:
    start, stop = tree.starts[node], tree.stops[node]
    widest, reach = 0, -1.0
    for j in range(len(tree.gains)):
        low, high = math.inf, -math.inf
        for i in range(start, stop):
            low, high = min(low, tree.points[j, i]), max(high, tree.points[j, i])
        tree.lows[node, j], tree.highs[node, j] = low, high
        if (high - low) * tree.gains[j] > reach:
            widest, reach = j, (high - low) * tree.gains[j]
    if is_leaf(tree, node):
        return
    middle = (start + stop) >> 1
    tree.starts[2 * node], tree.stops[2 * node] = start, middle
    tree.starts[2 * node + 1], tree.stops[2 * node + 1] = middle, stop
    if len(tree.gains) == 1:
        return  # One column comes sorted.
    for i in range(start, stop):
        keys[i], moves[i] = tree.points[widest, i], i
    partition(keys, moves, start, stop, middle)
    for j in range(len(tree.gains)):
        for i in range(start, stop):
            keys[i] = tree.points[j, moves[i]]
        for i in range(start, stop):
            tree.points[j, i] = keys[i]
    for i in range(start, stop):
        moves[i] = order[moves[i]]
    for i in range(start, stop):
        order[i] = moves[i]


@kernel
def split_levels(
    tree: Tree, levels: tuple[int, int], order: Array, keys: Array, moves: Array
) -> None:
    """Bound and halve the nodes of a run of levels. `keys` and `moves` are scratch."""
    for level in range(levels[0], levels[1]):
        for task in prange(1 << level):
            _split(tree, (1 << level) + signed(task), order, keys, moves)


@inline
def is_leaf(tree: Tree, node: int) -> bool:
    return 2 * node >= len(tree.starts)


@inline
def after(node: int) -> int:
    """The next node to visit, depth first, when skipping this one's subtree; 0 at the end."""
    while node & 1:
        node >>= 1
    return node + 1 if node else 0


@inline
def box_range(tree: Tree, node: int, low: Array, high: Array) -> tuple[float, float]:
    """The least and greatest distances between a node's box and another."""
    least = most = 0.0
    for j in range(len(tree.gains)):
        below, above = tree.lows[node, j], tree.highs[node, j]
        least += (max(below - high[j], low[j] - above, 0.0) * tree.gains[j]) ** 2
        most += (max(high[j] - below, above - low[j]) * tree.gains[j]) ** 2
    return least, most


@inline
def _nearer_child(tree: Tree, node: int, query: Array) -> int:
    left, _ = box_range(tree, 2 * node, query, query)
    right, _ = box_range(tree, 2 * node + 1, query, query)
    return 2 * node + (right < left)


@inline
def _distance(tree: Tree, row: int, query: Array) -> float:
    result = 0.0
    for j in range(len(tree.gains)):
        result += ((tree.points[j, row] - query[j]) * tree.gains[j]) ** 2
    return result


@helper
def nearest(
    tree: Tree, weights: Array, query: Array, skip: int, enough: float
) -> tuple[int, float]:
    """The nearest row of positive weight other than `skip`, and its distance.

    The search stops early at any row within `enough`.
    """
    leaf = 1
    while not is_leaf(tree, leaf):
        leaf = _nearer_child(tree, leaf, query)
    best, least, node = -1, math.inf, leaf
    while node and least > enough:
        near = box_range(tree, node, query, query)[0] < least
        if near and not is_leaf(tree, node):
            node *= 2
            continue
        for i in range(tree.starts[node], tree.stops[node] if near else 0):
            found = _distance(tree, i, query)
            if found < least and weights[i] > 0.0 and i != skip:
                best, least = i, found
                if least <= enough:
                    break
        # The query's own leaf gives a first bound for the search from the root.
        node, leaf = 1 if leaf else after(node), 0
    return best, least


@helper
def _collect_ring(
    tree: Tree, query: Array, ring: tuple[float, float], running: Array, found: tuple[Array, Array]
) -> tuple[int, float]:
    """As `collect`, but only weigh the nodes inside the ring. Return the count and that weight."""
    (inner, limit), (rows, distances), node, count, mass = ring, found, 1, 0, 0.0
    while node:
        least, most = box_range(tree, node, query, query)
        if most < inner:
            mass += running[tree.stops[node]] - running[tree.starts[node]]
        elif least <= limit and (least < inner or limit < most) and not is_leaf(tree, node):
            node *= 2
            continue
        for i in range(tree.starts[node], tree.stops[node] * (least <= limit and inner <= most)):
            rows[count], distances[count] = i, _distance(tree, i, query)
            count += distances[count] <= limit
        node = after(node)
    return count, mass


@inline
def collect(tree: Tree, query: Array, limit: float, rows: Array, distances: Array) -> int:
    """List the rows within `limit`, and return how many."""
    return _collect_ring(tree, query, (0.0, limit), distances, (rows, distances))[0]


@helper
def _ring_of(
    tree: Tree, running: Array, query: Array, wanted: float, limit: float, bins: Array
) -> tuple[float, float]:
    """Bounds on a radius under `limit`, from histograms of the leaves' near and far sides."""
    node, gain, last = 1, _BINS / limit, _BINS + 1
    for k in range(2 * last):
        bins[k] = 0.0
    while node:
        least, most = box_range(tree, node, query, query)
        if least <= limit and not is_leaf(tree, node):
            node *= 2
            continue
        if least <= limit:
            mass = running[tree.stops[node]] - running[tree.starts[node]]
            bins[int(least * gain)] += mass
            bins[last + int(min(most, limit) * gain)] += mass
        node = after(node)
    near, far, inner = 0.0, 0.0, 0.0
    for k in range(_BINS):
        near, far = near + bins[k], far + bins[last + k]
        inner = (k + 0.999) / gain if near < wanted * (1 - 1e-9) else inner
        if far >= wanted * (1 + 1e-9):
            return inner, min(limit, (k + 1.001) / gain)
    return inner, limit


@helper
def _sorted_radius(tree: Tree, running: Array, query: Array, wanted: float) -> float:
    """In one column a neighbourhood is a run of rows, so bisect for its first row."""
    x, n = tree.points[0], len(running) - 1
    low, high, best = 0, n - 1, math.inf
    while low <= high:
        first = (low + high) >> 1
        end, top = first + 1, n + 1
        if running[n] == n and running[first] == first:  # Unit weights need no search.
            guess = min(first + math.ceil(wanted), n)
            if running[guess - 1] < first + wanted <= running[guess]:
                end = top = guess
        while end < top:
            middle = (end + top) >> 1
            if running[middle] - running[first] >= wanted:
                top = middle
            else:
                end = middle + 1
        left, right = query[0] - x[first], x[end - 1] - query[0] if end <= n else math.inf
        best = min(best, max(left, right))
        low, high = (first + 1, high) if left > right else (low, first - 1)
    return (best * tree.gains[0]) ** 2


@helper
def _span_radius(
    tree: Tree, running: Array, query: Array, wanted: float, rows: Array, distances: Array
) -> float:
    """Bound the radius by the smallest nearby node that is heavy enough, then select within it."""
    node, limit = 1, math.inf
    while running[tree.stops[node]] - running[tree.starts[node]] >= wanted:
        limit = box_range(tree, node, query, query)[1]
        if is_leaf(tree, node):
            break
        node = _nearer_child(tree, node, query)
    ring = 0.0, limit * (1 + 1e-12)
    if tree.stops[node] - tree.starts[node] > 2 * _BINS and 1e-280 < limit < 1e280:
        ring = _ring_of(tree, running, query, wanted, ring[1], distances)
    stop, inside = _collect_ring(tree, query, ring, running, (rows, distances))
    start, wanted = 0, wanted - inside
    while stop - start > 1:
        middle, mass = (start + stop) >> 1, 0.0
        partition(distances, rows, start, stop, middle)
        for i in range(start, middle):
            mass += running[rows[i] + 1] - running[rows[i]]
        if mass >= wanted:
            stop = middle
        else:
            start, wanted = middle, wanted - mass
    return distances[start]


@allocating
def _radii_task(tree: Tree, running: Array, points: Array, wanted: float, radii: Array) -> None:
    rows, distances = np.empty(len(running), np.int64), np.empty(len(running))
    for q in range(len(points)):
        if len(tree.gains) == 1:
            radii[q] = _sorted_radius(tree, running, points[q], wanted)
        else:
            radii[q] = _span_radius(tree, running, points[q], wanted, rows, distances)


@kernel
def span_radii(
    tree: Tree, running: Array, points: Array, wanted: float, radii: Array, n_tasks: int
) -> None:
    """Write the least distance that takes in `wanted` weight around each point.

    `running` is the running sum of the rows' weights, from zero.
    """
    for task in prange(n_tasks):
        start, stop = share(len(points), signed(task), n_tasks)
        _radii_task(tree, running, points[start:stop], wanted, radii[start:stop])
