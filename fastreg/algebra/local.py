"""Local regression: index the rows, fit at queries, and discount outliers."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg.algebra.terms import monomials
from fastreg.kernels import local as kernels
from fastreg.kernels import threads
from fastreg.kernels.jit import Array
from fastreg.kernels.local import LEVERAGE, TILE, VARIANCE, Queries
from fastreg.kernels.lowess import discount_outliers, fit_sorted_windows
from fastreg.kernels.neighbourhood import Model
from fastreg.kernels.proxies import PROXIES, TARGETS, interpolate_level
from fastreg.kernels.simd import LANES
from fastreg.kernels.storage import EVERY
from fastreg.kernels.tree import Tree, split_levels
from fastreg.options import require_room

KERNELS = ("gaussian", "exponential", "tricube", "epanechnikov")
_MOST_UNARRANGED_PAIRS = 4096  # Of a query and a row.
_MOST_DIRECT_PAIRS = 3e7  # Of a row and its neighbour, in a lowess that builds no index.


def _build_tree(points: Array, gains: Array, leaf: int) -> tuple[Tree, Array]:
    """The tree, and the order in which it holds the points."""
    n, d = points.shape
    order = points[:, 0].argsort() if d == 1 else np.arange(n)
    stored = np.zeros((d, n + LANES))
    stored[:, :n] = points.take(order) if d == 1 else points.T
    nodes = 2 << ((n - 1) // leaf).bit_length()
    tree = Tree(stored, np.empty((nodes, 2, d)), np.empty((nodes, 2), np.int64), gains)
    tree.spans[1] = 0, n
    keys, moves = np.empty(n), np.empty(n, np.int64)
    for levels in threads.spans(nodes.bit_length() - 1, 200 * n * d):
        split_levels.sized(20 * n * d)(tree, (levels.start, levels.stop), order, keys, moves)
    return tree, order


@functools.lru_cache(16)
def _local_terms(columns: int, degree: int) -> tuple[Array, Array]:
    """The `parent` and `factor` of a `Model`."""
    if not (degree and columns):
        return np.zeros(1, np.int64), np.zeros(1, np.int64)
    terms = monomials(columns, degree, False)
    count = len(terms.parent)
    require_room(150 * count**2, f"degree {degree} in {columns} columns, {count:,} terms,")
    return np.append(0, (terms.parent + 1) % (count + 1)), np.append(0, terms.factor)


class Shape(NamedTuple):
    """What is fitted around each query."""

    kernel: str
    degree: int
    through_origin: bool


class Fitted(NamedTuple):
    values: Array  # Queries × targets.
    slopes: Array  # Queries × targets × columns, if asked for.
    errors: Array  # Queries × (LEVERAGE, VARIANCE), if asked for.


class Smoother:
    """Rows indexed for local fits. A radius of 1 is a distance of 1/gain along a column."""

    def __init__(
        self,
        X: Array,
        y: Array,
        weights: Array,
        gains: Array,
        shape: Shape,
    ) -> None:
        # A constant column counts towards distances, but has no slope. Those go last.
        varies = np.logical_or.reduce(X[0] != X)
        self._columns = (~varies).argsort(kind="stable")
        self._tree, self.order = _build_tree(X.take(self._columns, 1), gains[self._columns], 32)
        self.weights, self.gains = weights[self.order], gains
        # A typical y is taken out, so that a large mean costs no digits.
        sample = np.sort(y[:: len(y) // 101 + 1], axis=0)
        self._level = 0.0 if shape.through_origin else sample[len(sample) // 2]
        targets = np.ascontiguousarray((y.take(self.order, 0) - self._level).T)
        terms = _local_terms(int(np.count_nonzero(varies)), shape.degree)
        self._model = Model(
            self.weights, targets, *terms, KERNELS.index(shape.kernel), shape.through_origin
        )
        self._set_weights(self.weights)

    @functools.cached_property
    def rows(self) -> Array:
        """The training rows, in tree order and with the columns as given."""
        return self._tree.points[np.argsort(self._columns), :-LANES].T

    @functools.cached_property
    def targets(self) -> Array:
        return self._model.targets.T + self._level

    @functools.cached_property
    def _running(self) -> Array:
        return np.append(0.0, np.cumsum(self.weights))

    def discounted(self, robustness: Array) -> "Smoother":
        """A copy with the weights, in tree order, multiplied. Spans keep to the original ones."""
        other = copy.copy(self)
        other._set_weights(self.weights * robustness)
        return other

    def _set_weights(self, weights: Array) -> None:
        model = self._model = Model(weights, *self._model[1:6], weights.item(weights.argmax()))
        # Only nodes two levels above the leaves are large enough to gain from proxies.
        nodes = len(self._tree.spans) >> 2 if len(self._columns) == 1 else 0
        self._proxies = np.zeros((nodes, TARGETS + len(model.targets), PROXIES))
        for level in reversed(range(nodes.bit_length() - 1)):
            work = 2e4 * (1 << level)
            interpolate_level.sized(work)(self._tree, model, self._proxies, 1 << level)

    def span_radii(self, points: Array, span: float) -> Array:
        """The squared radius around each point that holds this share of the weight."""
        points, radii = points.take(self._columns, 1), np.empty(len(points))
        wanted = span * self._running[-1] * (1 - 1e-12)
        each = 2000 if points.shape[1] == 1 else 200 * len(self.weights)
        for run in threads.paced(len(points), each, 8):
            work = each * (run.stop - run.start)
            tasks = threads.task_count(work, run.stop - run.start)
            kernels.span_radii.sized(work)(
                self._tree, self._running, points[run], wanted, radii[run], tasks
            )
        return radii

    def fit_sorted(
        self,
        points: Array,
        radii: Array,
        *,
        is_span: bool = False,
        own_rows: Array = EVERY,
        slopes: bool = False,
        errors: bool = False,
        advance: Callable[[int], object] = bool,
    ) -> Fitted:
        """Fit at points that are already in an order that keeps neighbours together."""
        model = Model(*self._model[:7], is_span, errors)
        (count, d), k = points.shape, len(model.targets)
        points = points.take(self._columns, 1)
        fits, found = np.empty((count, k, 1 + d * slopes)), np.empty((count * errors, 2))
        each = len(self.weights) * (30 + len(model.parent) * (len(model.parent) / 2 + k))
        for run in threads.paced(count, 8 * each, TILE):
            size = run.stop - run.start
            queries = Queries(points[run], radii[run], own_rows[run], fits[run], found[run])
            tasks = min(threads.task_count(size * each, 64), -(-size // TILE))
            kernels.fit_tiles.sized(size * each)(self._tree, model, self._proxies, queries, tasks)
            advance(size)
        gradients = fits[:, :, 1:][:, :, np.argsort(self._columns)] if slopes else fits[:, :, 1:]
        return Fitted(fits[:, :, 0] + self._level, gradients, found)

    def arrange(self, points: Array) -> tuple[Array, Array]:
        """The points in an order for `fit_sorted`, and each original's place among them."""
        if points.shape[1] == 1:
            distinct, places = np.unique(points[:, 0], return_inverse=True)
            return distinct[:, None], places
        order = _build_tree(points.take(self._columns, 1), self._tree.gains, 6)[1]
        places = np.empty(len(order), np.int64)
        places[order] = np.arange(len(order))
        return points.take(order, 0), places

    def leave_one_out(self, rows: Array, radius: float) -> float:
        """The weighted mean squared error of these rows (in tree order), each left out in turn."""
        fitted = self.fit_sorted(self.rows[rows], np.full(len(rows), radius**2), own_rows=rows)
        squares = np.square(fitted.values - self.targets[rows]).mean(axis=1)
        error = float(np.average(squares, weights=self.weights[rows]))
        return math.inf if math.isnan(error) else error


def _weighted_median(sizes: Array, weights: Array) -> float:
    low, high = (
        np.quantile(sign * sizes, 0.5, weights=weights, method="inverted_cdf") for sign in (1, -1)
    )
    return float(low - high) / 2


def noise_variance(fitted: Fitted, targets: Array, weights: Array) -> Array:
    """The variance of a unit-weight row, from fits at the training rows, for each target."""
    used = weights > 0
    leverage, variance = fitted.errors[used, LEVERAGE], fitted.errors[used, VARIANCE]
    freedom = (1 - weights[used] * (2 * leverage - variance)).sum()
    squares = weights[used] @ np.square(fitted.values - targets)[used]
    return squares / freedom if freedom > 1e-9 else np.full(len(squares), np.nan)


class Window(NamedTuple):
    """How wide a neighbourhood is: a squared radius, or else a share of the weight."""

    radius: float
    span: float | None

    def radii(self, smoother: Smoother, points: Array) -> Array:
        if self.span is None:
            return np.full(len(points), self.radius)
        return smoother.span_radii(points, self.span)


def fit_at(
    smoothers: tuple[Smoother, Smoother], window: Window, points: Array, **wanted: Any
) -> Fitted:
    """Fit with the first smoother. Where it has discounted every row, use the second."""
    robust, plain = smoothers
    is_tiny = len(points) * len(robust.weights) <= _MOST_UNARRANGED_PAIRS
    arranged, places = (points, EVERY) if is_tiny else robust.arrange(points)
    radii, is_span = window.radii(robust, arranged), window.span is not None
    fitted = robust.fit_sorted(arranged, radii, is_span=is_span, **wanted)
    if robust is not plain and (empty := np.isnan(fitted.values[:, 0])).any():
        again = plain.fit_sorted(arranged[empty], radii[empty], is_span=is_span, **wanted)
        for whole, part in zip(fitted, again, strict=True):
            if len(whole):
                whole[empty] = part
    return (
        fitted
        if is_tiny
        else Fitted(*(part.take(places, 0) if len(part) else part for part in fitted))
    )


def resist_outliers(plain: Smoother, window: Window, iterations: int) -> Array:
    """The robustness weights of a one-target smoother's rows, in tree order."""
    smoother, rows, targets = plain, plain.rows, plain.targets[:, 0].copy()
    weights, robustness = plain.weights, np.empty(len(targets))
    for _ in range(iterations):
        residuals = targets - fit_at((smoother, plain), window, rows).values[:, 0]
        median = _weighted_median(np.abs(residuals), weights) if np.ptp(weights) else -1.0
        discount_outliers(residuals, median, targets, robustness)
        smoother = plain.discounted(robustness)
    return robustness


def direct_lowess(x: Array, y: Array, size: int, iterations: int) -> Array | None:
    """Unweighted lowess at every row, from its `size` nearest. None if it needs a `Smoother`."""
    n = len(x)
    if n * size > _MOST_DIRECT_PAIRS or size > n:
        return None
    order, table, values = x.argsort(), np.zeros((3, n + LANES)), np.empty(n)
    level = y[order[n // 2]]  # Taken out, so that a large mean costs no digits.
    if not abs(level) < 1e130:
        return None
    table[0, :n], table[1, :n], table[2, :n] = x[order], y[order] - level, 1.0
    work, targets = 20 * n * (size + 50), table[1, :n]
    fit, tasks = fit_sorted_windows.sized(work), threads.task_count(work, n)
    for turn in range(iterations + 1):
        if fit(table, size, values, tasks):
            return None
        if turn < iterations:
            discount_outliers(targets - values, -1.0, targets, table[2])
    fitted = np.empty(n)
    fitted[order] = values + level
    return fitted
