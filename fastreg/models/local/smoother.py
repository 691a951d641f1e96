"""Local regression: index the rows, and fit at queries."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastreg.core.terms import monomials
from fastreg.data.designs import EVERY
from fastreg.data.options import require_room
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.local.kernels import tiles as kernels
from fastreg.models.local.kernels.chebyshev import PROXIES, TARGETS, interpolate_level
from fastreg.models.local.kernels.givens import Model
from fastreg.models.local.kernels.kdtree import HIGH, LOW, Tree, split_levels
from fastreg.models.local.kernels.tiles import LEVERAGE, TILE, VARIANCE, Queries

KERNELS = ("gaussian", "exponential", "tricube", "epanechnikov")
_MOST_UNARRANGED_PAIRS = 4096  # Of a query and a row.
_MOST_TARGETS = 128  # In one kernel call, which takes some 500 numbers of scratch a term for each.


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


def rows_in_span(span: float, rows: float) -> int:
    return max(2, int(span * rows + 1e-10))


class Shape(NamedTuple):
    """What is fitted around each query."""

    kernel: str
    degree: int
    through_origin: bool


class Fitted(NamedTuple):
    values: Array  # Queries × targets.
    slopes: Array  # Queries × targets × columns, if asked for.
    errors: Array  # Queries × (LEVERAGE, VARIANCE), if asked for.

    def overwrite(self, queries: Array, other: "Fitted") -> None:
        for whole, part in zip(self, other, strict=True):
            if len(whole):
                whole[queries] = part


class Wanted(NamedTuple):
    """What to compute beside the values. A variance brings the leverage with it."""

    slopes: bool = False
    leverage: bool = False
    variance: bool = False


VALUES, LEVERAGES = Wanted(), Wanted(leverage=True)


class Smoother:
    """Rows indexed for local fits. A radius of 1 is a distance of 1/gain along a column."""

    robustness: Array | None = None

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
        self.weights, self.gains, self.shape = weights[self.order], gains, shape
        # A typical y is taken out, so that a large mean costs no digits.
        sample = np.sort(y[:: len(y) // 101 + 1], axis=0)
        self._level = np.zeros(y.shape[1]) if shape.through_origin else sample[len(sample) // 2]
        targets = np.ascontiguousarray((y.take(self.order, 0) - self._level).T)
        parent, factor = _local_terms(int(np.count_nonzero(varies)), shape.degree)
        self._model = Model(
            weights=self.weights,
            targets=targets,
            parent=parent,
            factor=factor,
            kernel=KERNELS.index(shape.kernel),
            through_origin=shape.through_origin,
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
        offsets = (points.take(self._columns, 1)[:, None] - self._tree.boxes[1]) * self._tree.gains
        least = np.maximum(-offsets[:, LOW], offsets[:, HIGH]).clip(0.0)
        return np.square(least).sum(axis=1), np.square(offsets).max(axis=1).sum(axis=1)

    def discounted(self, robustness: Array) -> "Smoother":
        """A copy with the weights, in tree order, multiplied. Spans keep to the original ones."""
        other = copy.copy(self)
        other.robustness = robustness
        other._set_weights(self.weights * robustness)
        return other

    def _set_weights(self, weights: Array) -> None:
        heaviest = weights.item(weights.argmax())
        model = self._model = self._model._replace(weights=weights, heaviest=heaviest)
        # Only nodes two levels above the leaves are large enough to gain from proxies.
        nodes = len(self._tree.spans) >> 2 if len(self._columns) == 1 else 0
        self._proxies = np.zeros((nodes, TARGETS + len(model.targets), PROXIES))
        for level in reversed(range(nodes.bit_length() - 1)):
            work = 2e4 * (1 << level)
            interpolate_level.sized(work)(self._tree, model, self._proxies, 1 << level)

    def _blocks_of_targets(self) -> Iterator["Smoother"]:
        for first in range(0, len(self._model.targets), _MOST_TARGETS):
            block, targets = copy.copy(self), slice(first, first + _MOST_TARGETS)
            block._model = self._model._replace(targets=self._model.targets[targets])
            block._level = self._level[targets]
            shared, own = np.split(self._proxies, [TARGETS], axis=1)
            block._proxies = np.concatenate([shared, own[:, targets]], axis=1)
            yield block

    def span_radii(self, points: Array, span: float) -> Array:
        """The squared radius around each point that holds this share of the rows, rounded down."""
        points, radii = points.take(self._columns, 1), np.empty(len(points))
        share = min(rows_in_span(span, self._row_count) / self._row_count, 1.0)
        wanted = share * self._running[-1] * (1 - 1e-12)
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
        wanted: Wanted = VALUES,
        *,
        is_span: bool = False,
        own_rows: Array = EVERY,
        advance: Callable[[int], object] = bool,
    ) -> Fitted:
        """Fit at points that are already in an order that keeps neighbours together."""
        if len(self._model.targets) > _MOST_TARGETS:
            parts = [
                block.fit_sorted(points, radii, wanted, is_span=is_span, own_rows=own_rows)
                for block in self._blocks_of_targets()
            ]
            advance(len(points))
            values = np.hstack([part.values for part in parts])
            return Fitted(values, np.hstack([part.slopes for part in parts]), parts[0].errors)
        model = self._model._replace(is_span=is_span, with_errors=wanted.variance)
        slopes, errors = wanted.slopes, wanted.leverage or wanted.variance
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


class Window(NamedTuple):
    """How wide a neighbourhood is: a span, or else a radius of 1.

    It widens wherever a light row at the query would have more than `most_leverage`. That marks a
    gap in the rows, across which a slope from a few of them would be carried far.
    """

    span: float | None
    most_leverage: float = math.inf

    @property
    def adapts(self) -> bool:
        return self.most_leverage < math.inf

    def radii(self, smoother: Smoother, points: Array) -> Array:
        if self.span is None:
            return np.ones(len(points))
        return smoother.span_radii(points, self.span)


def _least_radii(smoother: Smoother, points: Array, low: Array, limit: float) -> Array:
    """The squared radii above `low` that bring the leverage down to `limit`, or take in all rows.

    They grow until they are enough, and are then bisected so that the curve has no visible steps.
    """
    high = np.maximum(smoother.box_distances(points)[1].clip(max=1e300) * 4, low)
    while len(open_ := np.flatnonzero(high > 1.1 * low)):
        trial = np.minimum(4 * low[open_], np.sqrt(low[open_]) * np.sqrt(high[open_]))
        enough = smoother.fit_sorted(points[open_], trial, LEVERAGES).errors[:, LEVERAGE] <= limit
        high[open_[enough]], low[open_[~enough]] = trial[enough], trial[~enough]
    return high


def fit_at(
    smoothers: tuple[Smoother, Smoother],
    window: Window,
    points: Array,
    wanted: Wanted = VALUES,
    advance: Callable[[int], object] = bool,
) -> Fitted:
    """Fit with the first smoother. Where it has discounted every row, use the second."""
    robust, plain = smoothers
    is_tiny = len(points) * len(robust.weights) <= _MOST_UNARRANGED_PAIRS
    arranged, places = (points, EVERY) if is_tiny else robust.arrange(points)
    radii, is_span = window.radii(robust, arranged), window.span is not None
    if window.adapts:
        wanted = wanted._replace(leverage=True)
    fitted = robust.fit_sorted(arranged, radii, wanted, is_span=is_span, advance=advance)
    if window.adapts:
        limit = window.most_leverage / plain.light_weight
        thin = np.flatnonzero(~(fitted.errors[:, LEVERAGE] <= limit))
        if len(thin) and is_span:  # Beyond the rows, a span extends its last line, as is customary.
            thin = thin[(plain.box_distances(arranged[thin])[0] == 0) & (radii[thin] > 1e-300)]
        if len(thin):
            radii[thin] = _least_radii(robust, arranged[thin], radii[thin], limit)
            fitted.overwrite(thin, robust.fit_sorted(arranged[thin], radii[thin], wanted))
    if robust is not plain and (empty := np.isnan(fitted.values[:, 0])).any():
        again = plain.fit_sorted(arranged[empty], radii[empty], wanted, is_span=is_span)
        fitted.overwrite(empty, again)
    return (
        fitted
        if is_tiny
        else Fitted(*(part.take(places, 0) if len(part) else part for part in fitted))
    )


def noise_variance(smoothers: tuple[Smoother, Smoother], window: Window) -> Array:
    """What turns a fit's VARIANCE into its squared standard error, for each target.

    For a plain fit, that is the variance of a unit-weight row. A robust fit's weights depend on the
    noise, so there it is Huber's E[ψ²]/E[ψ′]² for the bisquare ψ.
    """
    robustness, plain = smoothers[0].robustness, smoothers[1]
    fitted = fit_at(smoothers, window, plain.rows, Wanted(variance=True))
    weights, squares = plain.weights, np.square(fitted.values - plain.targets)
    kept = weights if robustness is None else weights * robustness
    leverage, variance = np.where(kept > 0, fitted.errors.T, 0.0)[[LEVERAGE, VARIANCE]]
    freedom = 1 - kept * (2 * leverage - variance)
    if not freedom.sum() > 1e-9:
        return np.full(squares.shape[1], np.nan)
    if robustness is None:
        return weights @ squares / freedom.sum()
    # Heavy rows set the fit's variance, but a few of them must not decide the estimate alone.
    shares = weights.clip(max=np.quantile(weights, 0.9))
    shares /= shares.sum()
    spread = (shares * weights * np.square(robustness)) @ squares / (shares @ freedom)
    slope = max(shares @ (5 * robustness - 4 * np.sqrt(robustness)), 0.25)
    # VARIANCE has already grown by the share of the weight that was discounted.
    return spread * (shares @ robustness) / slope**2
