"""The training rows of a local regression, indexed so that the kernels can fit at any query."""

import copy
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fastreg.core.terms import monomials
from fastreg.data.designs import EVERY
from fastreg.data.options import require_room
from fastreg.feedback import Advance
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.local.kernels.chebyshev import PROXIES, TARGETS, interpolate_level
from fastreg.models.local.kernels.kdtree import Tree, span_radii, split_levels
from fastreg.models.local.kernels.model import Model
from fastreg.models.local.kernels.tiles import TILE, Queries, fit_tiles
from fastreg.models.local.kernels.weights import KERNELS

_MOST_TARGETS = 128  # In one kernel call, which takes some 500 numbers for each term of each.


def _build_tree(points: Array, gains: Array, leaf: int) -> tuple[Tree, Array]:
    """The tree, and the order in which it holds the points."""
    n, d = points.shape
    order = points[:, 0].argsort() if d == 1 else np.arange(n)
    stored = np.zeros((d, n + LANES))
    stored[:, :n] = points.take(order) if d == 1 else points.T
    nodes = 2 << ((n - 1) // leaf).bit_length()
    starts, stops = np.zeros(nodes, np.int64), np.empty(nodes, np.int64)
    tree = Tree(stored, np.empty((nodes, d)), np.empty((nodes, d)), starts, stops, gains)
    stops[1] = n
    keys, moves = np.empty(n), np.empty(n, np.int64)
    for levels in threads.spans(nodes.bit_length() - 1, 200 * n * d):
        split_levels.sized(20 * n * d)(tree, (levels.start, levels.stop), order, keys, moves)
    return tree, order


@functools.lru_cache(16)
def _local_terms(columns: tuple[int, ...], degree: int) -> tuple[Array, Array, Array]:
    """The `parent`, `linear` and `column` of a `Model` that has slopes along these columns."""
    if not (degree and columns):
        return (np.zeros(1, np.int64),) * 3
    terms = monomials(len(columns), degree, False)
    count = len(terms.parent)
    require_room(150 * count**2, f"degree {degree} in {len(columns)} columns, {count:,} terms,")
    # Monomials count the constant last, and a Model counts it first.
    parent, linear = np.append(0, (terms.parent + 1) % (count + 1)), np.append(0, terms.factor + 1)
    return parent, linear, np.append(0, columns)[linear]


def rows_in_span(span: float, rows: float) -> int:
    return max(2, int(span * rows + 1e-10))


class Method(NamedTuple):
    """What is fitted around each query."""

    kernel: str
    degree: int
    through_origin: bool

    def gains(self, X: Array, bandwidth: Array | None) -> Array:
        """What to multiply each column by, so that the bandwidth is a distance of 1."""
        if bandwidth is not None:
            return bandwidth ** (-2.0 if self.kernel == "exponential" else -1.0)
        # A span sets its own scale. This one only keeps the distances in range.
        exponent = max(math.frexp(np.ptp(X, axis=0).max())[1], -1000)
        return np.full(X.shape[1], 2.0**-exponent)


class Wanted(NamedTuple):
    """What to compute beside the values. Variances bring the leverages with them."""

    slopes: bool = False
    leverages: bool = False
    variances: bool = False


VALUES, LEVERAGES = Wanted(), Wanted(leverages=True)


class Fitted(NamedTuple):
    """Local fits. The first axis is the queries'. A field that was not `Wanted` means nothing."""

    values: Array  # Queries × targets.
    slopes: Array  # Queries × targets × columns.
    leverages: Array  # Of a row of weight 1 at the query.
    variances: Array  # Of the fit, per unit of noise.

    def overwrite(self, queries: Array, other: "Fitted") -> None:
        for whole, part in zip(self, other, strict=True):
            whole[queries] = part


class Smoother:
    """Rows indexed for local fits. They are held in tree order, and every radius is squared."""

    robustness: Array | None = None
    _undiscounted: Self | None = None

    def __init__(self, X: Array, y: Array, weights: Array, gains: Array, method: Method) -> None:
        self._tree, self.order = _build_tree(X, gains, 32)
        self.rows, self.weights = self._tree.points[:, :-LANES].T, weights[self.order]
        self.gains, self.method = gains, method
        # A typical y is taken out, so that a large mean costs no digits.
        sample = np.sort(y[:: len(y) // 101 + 1], axis=0)
        self._level = np.zeros(y.shape[1]) if method.through_origin else sample[len(sample) // 2]
        targets = np.ascontiguousarray((y.take(self.order, 0) - self._level).T)
        # A constant column counts towards distances, but has no slope.
        (varying,) = np.logical_or.reduce(X[0] != X).nonzero()
        terms = _local_terms(tuple(varying.tolist()), method.degree)
        kernel = KERNELS.index(method.kernel)
        self._model = Model(self.weights, targets, *terms, kernel, method.through_origin)
        self._set_weights(self.weights)

    @property
    def plain(self) -> Self:
        """The same rows, with no outlier discounted."""
        return self._undiscounted or self

    @functools.cached_property
    def targets(self) -> Array:
        return self._model.targets.T + self._level

    @functools.cached_property
    def _running(self) -> Array:
        return np.append(0.0, np.cumsum(self.weights))

    @functools.cached_property
    def _row_count(self) -> float:
        """Whole-number weights stand for repeated rows. Others count as a row each, on average."""
        is_whole = self._running[-1] < 2**53 and (self.weights == np.floor(self.weights)).all()
        return float(self._running[-1] if is_whole else len(self.weights))

    @functools.cached_property
    def light_weight(self) -> float:
        """The weight of a light row: the lowest decile."""
        decile = len(self.weights) // 10
        return float(np.partition(self.weights, decile)[decile])

    @np.errstate(over="ignore")
    def box_distances(self, points: Array) -> tuple[Array, Array]:
        """The least and greatest squared distances from each point to the box around the rows."""
        below = (self._tree.lows[1] - points) * self.gains
        above = (points - self._tree.highs[1]) * self.gains
        least, most = np.maximum(below, above).clip(0.0), np.minimum(below, above)
        return np.square(least).sum(axis=1), np.square(most).sum(axis=1)

    def discounted(self, robustness: Array) -> Self:
        """A copy whose fits multiply the weights by these. Spans keep to the original weights."""
        other = copy.copy(self)
        other.robustness, other._undiscounted = robustness, self
        other._set_weights(self.weights * robustness)
        return other

    def _set_weights(self, weights: Array) -> None:
        heaviest = weights.item(weights.argmax())
        model = self._model = self._model._replace(weights=weights, heaviest=heaviest)
        # Only nodes two levels above the leaves are large enough to gain from proxies.
        nodes = len(self._tree.starts) >> 2 if len(self.gains) == 1 else 0
        self._proxies = np.zeros((nodes, TARGETS + len(model.targets), PROXIES))
        for level in reversed(range(nodes.bit_length() - 1)):
            work = 2e4 * (1 << level)
            interpolate_level.sized(work)(self._tree, model, self._proxies, 1 << level)

    def _blocks_of_targets(self) -> Iterator[Self]:
        shared, own = np.split(self._proxies, [TARGETS], axis=1)
        for first in range(0, len(self._level), _MOST_TARGETS):
            block, targets = copy.copy(self), slice(first, first + _MOST_TARGETS)
            block._model = self._model._replace(targets=self._model.targets[targets])
            block._level = self._level[targets]
            block._proxies = np.hstack([shared, own[:, targets]])
            yield block

    def radii(self, points: Array, span: float | None) -> Array:
        """The radius around each point that holds this share of the rows, or else a radius of 1."""
        if span is None:
            return np.ones(len(points))
        points, radii = np.ascontiguousarray(points), np.empty(len(points))
        share = min(rows_in_span(span, self._row_count) / self._row_count, 1.0)
        wanted = share * self._running[-1] * (1 - 1e-12)
        each = 2000 if points.shape[1] == 1 else 200 * len(self.weights)
        for run in threads.paced(len(points), each, 8):
            work = each * (run.stop - run.start)
            tasks = threads.cores_for(work)
            span_radii.sized(work)(
                self._tree, self._running, points[run], wanted, radii[run], tasks
            )
        return radii

    def fit_arranged(
        self,
        points: Array,
        radii: Array,
        wanted: Wanted = VALUES,
        *,
        is_span: bool = False,
        own_rows: Array = EVERY,
        advance: Advance = bool,
    ) -> Fitted:
        """Fit at points whose order keeps neighbours together, leaving out any `own_rows`."""
        if len(self._level) > _MOST_TARGETS:
            parts = [
                block.fit_arranged(points, radii, wanted, is_span=is_span, own_rows=own_rows)
                for block in self._blocks_of_targets()
            ]
            advance(len(points))
            values, slopes = [part.values for part in parts], [part.slopes for part in parts]
            return parts[0]._replace(values=np.hstack(values), slopes=np.hstack(slopes))
        model = self._model._replace(
            is_span=is_span, with_leverages=wanted.leverages, with_variances=wanted.variances
        )
        (count, d), k, m = points.shape, len(model.targets), len(model.parent)
        points, fits = np.ascontiguousarray(points), np.empty((count, k, 1 + d * wanted.slopes))
        queries = Queries(points, radii, own_rows, fits, np.empty(count), np.empty(count))
        each = len(self.weights) * (30 + m * (m / 2 + k))
        for run in threads.paced(count, 8 * each, TILE):
            size = run.stop - run.start
            some = queries if size == count else Queries(*(field[run] for field in queries))
            tasks = min(threads.cores_for(size * each), -(-size // TILE))
            fit_tiles.sized(size * each)(self._tree, model, self._proxies, some, tasks)
            advance(size)
        return Fitted(
            fits[:, :, 0] + self._level, fits[:, :, 1:], queries.leverages, queries.variances
        )

    def arrange(self, points: Array) -> tuple[Array, Array]:
        """The points in an order for `fit_arranged`, and each original's place among them."""
        if points.shape[1] == 1:
            distinct, places = np.unique(points[:, 0], return_inverse=True)
            return distinct[:, None], places
        _, order = _build_tree(points, self.gains, 6)
        places = np.empty(len(order), np.int64)
        places[order] = np.arange(len(order))
        return points.take(order, 0), places
