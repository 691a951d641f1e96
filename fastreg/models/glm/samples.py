"""The rows of a fit with their loss, and the passes over them that Newton's method asks for.

A *line* is a vector of the coefficients and then the intercept.
"""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.core.columns import (
    READ,
    correlate,
    describe,
    describe_sparse,
    predict,
    scales,
    shifted,
)
from fastreg.core.sources import Source
from fastreg.data.arrays import Data, as_design, as_scipy, take_design_rows
from fastreg.data.designs import Compressed, Design, Table, entry_count
from fastreg.data.labels import Names
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.glm import kernels
from fastreg.models.glm.kernels import (
    CURVATURE,
    LOGISTIC,
    LOSS,
    PEARSON,
    PULL,
    RUN,
    SIZE,
    SUMS,
    Loss,
)

_LINK = 30  # The cost of the loss for one row, in multiply-adds.
_LEAST_LARGE, _MOST_FUSED_COLUMNS = 2**20, 400  # X is out of cache, and a block of it is not.
_FAR = 1e3  # Spreads from zero.


class Point(NamedTuple):
    """A line, and sums over the rows there. See `kernels` for their meanings."""

    line: Array
    gradient: Array  # Of minus the loss, for each entry of the line.
    loss: float
    size: float
    curvature: float
    pearson: float
    unit: float = 1.0  # A change in the linear predictor over which the loss stays near quadratic.

    @classmethod
    def of(cls, line: Array, products: Array, sums: Array) -> Self:
        gradient = np.append(products, sums[PULL])
        return cls(line, gradient, *sums[[LOSS, SIZE, CURVATURE, PEARSON]].tolist())

    @property
    def spread(self) -> float:
        """The working residuals' standard deviation, by which errors are judged."""
        return min(self.unit, math.sqrt(self.pearson / self.curvature))


class Moves(NamedTuple):
    """What a step does to the rows. The sums are of curvature times the squared move."""

    total: float
    harmful: float  # Over rows whose loss would rise, if the step went on for ever.
    longest: float

    def merged(self, other: "Moves") -> "Moves":
        longest = max(self.longest, other.longest)
        return Moves(self.total + other.total, self.harmful + other.harmful, longest)


class Rows(abc.ABC):
    """In memory, or in the chunks of a Dask collection."""

    p: int
    weight: float
    loss: Loss
    names: Names

    @abc.abstractmethod
    def evaluate(self, lines: list[Array]) -> list[Point]: ...

    @abc.abstractmethod
    def working(self, point: Point, layout: str = "csr") -> Source:
        """The weighted least-squares problem whose answer is a Newton step from the point."""

    @abc.abstractmethod
    def reduce(self, each: Callable[["Sample"], Any], merged: Callable[[Any, Any], Any]) -> Any:
        """Merge the results for each part of the rows."""

    @abc.abstractmethod
    def columns(self, centred: bool) -> tuple[Array, Array]:
        """Each column's mean, and what `standardize` divides it by, under the user's weights."""

    @abc.abstractmethod
    def null_sums(self) -> Array:
        """Two logarithms whose difference is the intercept, and the sum of the offsets."""

    def null_intercept(self) -> float:
        """The best intercept with no columns, or for a logistic fit with offsets a guess at it."""
        seen, expected, offset = self.null_sums()
        if -np.inf in (seen, expected):
            raise ValueError(
                f"y is {int(seen > -np.inf)} in every row that is fitted, so the intercept would "
                "be infinite"
            )
        return float(seen - expected - offset / self.weight * (self.loss.kind == LOGISTIC))


def merge_null_sums(first: Array, second: Array) -> Array:
    return np.append(np.logaddexp(first[:2], second[:2]), first[2] + second[2])


class Sample(Rows):
    """Rows in memory. Sparse X is CSR."""

    def __init__(self, data: Data, offsets: Array, loss: Loss) -> None:
        self.data, self.offsets, self.loss, self.names = data, offsets, loss, data.names
        self.y, self.p, self.weight = np.ascontiguousarray(data.y[:, 0]), data.shape[1], data.weight
        self.targets = self.y, data.weights, offsets
        self.is_large = entry_count(data.X) >= _LEAST_LARGE
        self.is_fused = (
            self.is_large and type(data.X) is np.ndarray and self.p <= _MOST_FUSED_COLUMNS
        )
        self._latest: tuple[Array, Array, Array] | None = None

    def with_design(self, X: Design, names: Names = None) -> "Sample":
        return Sample(self.data._replace(X=X, names=names), self.offsets, self.loss)

    def take(self, rows: Array) -> "Sample":
        weights, offsets = (v[rows] if len(v) else v for v in (self.data.weights, self.offsets))
        data = Data(take_design_rows(self.data.X, rows), self.data.y[rows], weights, self.names)
        return Sample(data, offsets, self.loss)

    def reduce(self, each: Callable[["Sample"], Any], merged: Callable[[Any, Any], Any]) -> Any:
        return each(self)

    def columns(self, centred: bool) -> tuple[Array, Array]:
        found = describe(self.data, centred)
        return found.means, scales(found.squares, found.weight)

    @functools.cached_property
    def by_columns(self) -> Design:
        """X, as CSC if it is sparse."""
        X = self.data.X
        return as_design(as_scipy(X, "csr"), "csc")[0] if type(X) is Compressed else X

    def etas(self, line: Array) -> Array:
        """The linear predictors, without the offsets."""
        return linear(self.data.X, line, self.names)

    def link(self, etas: Array) -> tuple[Array, Array]:
        """A row of weighted pulls over one of weighted curvatures, and the sums."""
        n = len(etas)
        out = np.empty((2, n + -n % LANES))
        sums = np.zeros((threads.task_count(n * _LINK, n // 1024), SUMS))
        kernels.link_rows.sized(n * _LINK)(self.loss, self.targets, etas, out, sums)
        return out[:, :n], sums.sum(axis=0)

    def linked(self, line: Array) -> tuple[Array, Array]:
        """The linear predictors, and the rows of `link`."""
        if self._latest is not None and self._latest[0] is line:
            return self._latest[1:]
        return (etas := self.etas(line)), self.link(etas)[0]

    def evaluate(self, lines: list[Array]) -> list[Point]:
        points = self._fused(lines) if self.is_fused else list(map(self._point, lines))
        if not np.isfinite(points[0].gradient).all():
            self.data.refuse_values()
        return points

    def _point(self, line: Array) -> Point:
        rows, sums = self.link(etas := self.etas(line))
        self._latest = line, etas, rows
        return Point.of(line, products(self.data.X, rows[:1])[0], sums)

    def _fused(self, lines: list[Array]) -> list[Point]:
        (n, p), k = self.data.shape, len(lines)
        row_work, sums = p * (READ + 2 * k) + k * _LINK, np.zeros((k + 2, p + LANES + SUMS))
        for span in threads.spans(n, row_work):
            work = row_work * (span.stop - span.start)
            parts = np.zeros((threads.task_count(work, n // 4096), *sums.shape))
            targets = self.y[span], self.data.weights[span], self.offsets[span]
            X, stacked = self.data.X[span], np.array(lines)
            kernels.sum_gradients.sized(work)(X, self.loss, targets, stacked, parts)
            sums += parts.sum(axis=0)
        return [Point.of(line, sums[t, :p], sums[t, -SUMS:]) for t, line in enumerate(lines)]

    def working(self, point: Point, layout: str = "csr") -> Data:
        X = self.by_columns if layout == "csc" else self.data.X
        return self.reweighted(*self.linked(point.line), X)

    def reweighted(self, etas: Array, rows: Array, X: Design) -> Data:
        pulls, curvatures = rows
        y = np.divide(pulls, curvatures, out=np.zeros(len(etas)), where=curvatures > 0)
        y += etas
        return Data(X, y[:, None], curvatures, self.names)

    def null_sums(self) -> Array:
        y, weights, offsets = self.targets

        def log_sum(values: Array | float, rate: float) -> float:
            values, top = values * weights if len(weights) else values, 0.0
            if rate and len(offsets):
                exponents = np.where(np.asarray(values) > 0, rate * offsets, -1e300)
                values = values * np.exp(exponents - (top := exponents.max()))
            total = np.broadcast_to(values, y.shape).sum()
            return math.log(total) + top if total else -math.inf

        if self.loss.kind != LOGISTIC:
            return np.array([log_sum(y, 1 - self.loss.shape), log_sum(1.0, 2 - self.loss.shape), 0])
        offset = (offsets * weights if len(weights) and len(offsets) else offsets).sum()
        return np.array([log_sum(y, 0.0), log_sum(1 - y, 0.0), offset])

    def moves(self, line: Array, step: Array) -> Moves:
        curvatures, moves = self.linked(line)[1][1], self.etas(step)
        may_rise = (self.y == 1) & (self.loss.kind == LOGISTIC)
        is_harmed, squares = np.where(moves > 0, ~may_rise, self.y > 0), curvatures * moves**2
        longest = np.abs(moves[curvatures > 0]).max(initial=0.0)
        return Moves(squares.sum(), squares[is_harmed].sum(), longest)


def products(X: Design, vectors: Array) -> Array:
    """vectors·X, where sparse X is CSR."""
    if type(X) is Compressed:
        return np.asarray(as_scipy(X, "csr").T @ vectors.T).T
    if type(X) is Table or X.strides[1] != X.itemsize or X.shape[1] > _MOST_FUSED_COLUMNS:
        return correlate(X, vectors)
    (n, p), work = X.shape, X.size * READ
    whole, sums = n - n % RUN, np.empty((len(vectors), p))
    for own, vector in zip(sums, vectors, strict=True):
        parts = np.zeros((threads.task_count(work, n // 1024), p + LANES))
        kernels.correlate_runs.sized(work)(X[:whole], vector, parts)
        own[:] = parts.sum(axis=0)[:p] + np.einsum("i,ij", vector[whole:], X[whole:])
    return sums


def far_origins(data: Data) -> Array:
    """For a column so far from zero that X·coef would cancel digits, a value of it. Otherwise 0."""
    X, (n, p) = data.X, data.shape
    if type(X) is Compressed:
        return describe_sparse(data, True, "csr")[2]
    rows = np.flatnonzero(data.weights) if len(data.weights) else range(n)
    chosen, origins = np.array(rows[:: len(rows) // 15 + 1]), np.zeros(p)
    if type(X) is Table:
        places, few = X.places, np.array([c[chosen] for c in X.numbers.columns]).T - X.shifts
    else:
        places, few = np.arange(p), X[chosen].astype(np.float64)
    if len(places):
        with np.errstate(invalid="ignore"):
            # Indicators that are 1 in every chosen row are not far, and need no copy of X.
            is_far = np.abs(few[0]) > np.maximum(_FAR * np.ptp(few, axis=0), few[0] == 1)
        origins[places] = np.where(is_far, few[0], 0.0)
    return origins


def recentred(X: Design, origins: Array) -> Design:
    """X - origins. Dense and sparse X are copied, if any is not zero."""
    if not origins.any():
        return X
    if type(X) is Table:
        return X._replace(shifts=X.shifts + origins[X.places])
    return shifted(X, origins, "csr") if type(X) is Compressed else X - origins


def linear(X: Design, line: Array, names: Names = None) -> Array:
    return predict(X, line[None, :-1].copy(), line[-1:].copy(), names)[0]


def restored(line: Array, origins: Array, level: float = 0.0) -> Array:
    """The line for X and y, from that for X - origins and y - level."""
    return np.append(line[:-1], line[-1] - (line[:-1] * origins).sum() + level)
