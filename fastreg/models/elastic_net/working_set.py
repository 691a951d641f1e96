"""The data as coordinate descent sees it: one class for each way to hold the working set."""

import abc
import functools
from typing import Any

import numpy as np
import scipy

from fastreg.core.cholesky import cholesky
from fastreg.core.columns import (
    Columns,
    centre_targets,
    correlate,
    describe,
    describe_sparse,
    is_far,
    scales,
)
from fastreg.core.kernels import columns as kernels
from fastreg.core.kernels.moments import TOTALS
from fastreg.core.kernels.storage import aligned
from fastreg.core.kernels.triangular import project_rows
from fastreg.core.moments import CrossProducts, Moments, cross_products_of, varying
from fastreg.core.scores import contrast_products
from fastreg.data.arrays import Data, as_scipy
from fastreg.data.designs import EVERY
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.kernels.storage import DenseSet, LevelSet, SparseSet, combine_sparse

_MOST_OPTIONAL_GRAM = 4000
_LAST_RESORT = 1e200  # The cost of a Gram matrix that is formed only if sweeps stall.
_PROJECTIONS, _CLOSE = 6, 0.02
WHOLE_GRAM = 1200  # Up to this many columns, screening the Gram matrix costs more than it saves.


def grown(array: Array, shape: tuple[int, ...], most: int = 2**62, make: Any = np.zeros) -> Array:
    """The array if it is at least this big, and otherwise a copy in a larger one from `make`."""
    if all(have >= need for have, need in zip(array.shape, shape, strict=True)):
        return array
    sides = zip(array.shape, shape, strict=True)
    # Sides are odd multiples of a cache line, so rows stay aligned and share no cache sets.
    sizes = [
        have if have >= need else min(2 * need + 8, most + 11) & -8 | 8 for have, need in sides
    ]
    bigger = aligned(make, sizes, array.dtype)
    bigger[tuple(map(slice, array.shape))] = array
    return bigger


def _gram_cost(size: int, row_cost: float) -> float:
    # Sweeps over a Gram matrix cost size² each, so the trade is good only if they are few.
    return size * row_cost + size**3 / 6 + 200 * size**2 if size <= _MOST_OPTIONAL_GRAM else np.inf


class WorkingSet(abc.ABC):
    """One target, and a working set of columns that only grows. Sums are weighted and centred."""

    means: Array
    squares: Array  # Zero for a constant column.
    cross: Array
    weight: float
    count: int  # The rows of positive weight.
    y_mean: float
    y_square: float
    growth = 1  # How eagerly the working set should grow.
    members: Array = EVERY
    held_means: Array | None = None  # The means, if the columns are held with them.
    shifts: Array | float = 0.0  # Already taken from the columns, before `means`.

    def scales(self) -> Array:
        """What `standardize` divides each column by."""
        return scales(self.squares, self.weight)

    def at_hand(self) -> Array:
        """Columns that cost less to start with than to screen."""
        return EVERY

    def admit(self, columns: Array) -> None:
        self.members = np.concatenate([self.members, columns])

    @abc.abstractmethod
    def gram(self) -> Array:
        """A C-ordered array that starts with the working set's Gram matrix."""

    def gram_cost(self) -> float:
        """How much work sweeps over the columns must take before `gram` would be the better buy."""
        return 0.0

    def working_entries(self) -> float:
        """How many numbers a sweep over the working columns reads."""
        return self.count * len(self.members)

    def overlap(self, columns: Array) -> int:
        """A bound on how many of these columns have an entry in any one row."""
        return len(columns)

    def closest_pair(self) -> float:
        """About the least distance between two unit working columns that are not copies.

        It is infinite if none are close, or if sweeps never use the columns themselves.
        """
        return np.inf

    def columns(self) -> DenseSet | SparseSet | LevelSet:
        """The working set as columns, with y as the residual. Needed if `gram` has a cost."""
        raise NotImplementedError

    @abc.abstractmethod
    def gradients(self, coefs: Array) -> Array:
        """Every column times the residual, for each row of working coefficients."""

    @abc.abstractmethod
    def gradient_from_rows(self, coef: Array) -> Array | None:
        """The working columns' gradient, free of a Gram matrix's rounding, if X is at hand."""

    def joint_gain(self, gradient: Array) -> float:
        """How far least squares would lower the RSS from this gradient, or 0 if that is dear."""
        return 0.0


class GramRows(WorkingSet):
    """Tall data, through those rows of its Gram matrix that the working set needs.

    Each batch of rows costs a pass over X, so past a point it takes them all.
    """

    rows_per_pass = 512
    _rows: Array
    _slots: Array  # Where each column's row is, or -1.

    def __init__(
        self,
        moments: Moments,
        data: Data | None = None,
        centred: bool = True,
        focus: Array = EVERY,
    ) -> None:
        """Of one target. Its `data` is needed only if the moments have a `focus`."""
        p = moments.p - len(focus)
        self._data, self._centred = data, centred
        self._rows, self._slots = np.empty((0, p)), np.full(p, -1)
        self._read(moments, focus)

    def _read(self, moments: Moments, focus: Array) -> None:
        p, y = moments.p - len(focus), moments.p
        cross, means = moments.cross_products().symmetric(), moments.means
        self.weight, self.count = moments.weight, moments.count
        squares = cross.diagonal()
        live = varying(squares, means, self.weight)
        if not live[:p].all():
            cross[:, :p] *= live[:p]
        self.means, self.squares, self.cross = means[:p], squares[:p], cross[y, :p]
        self.y_mean, self.y_square = float(means[y]), float(squares[y])
        self._moments, self._is_partial = moments, bool(len(focus))
        if len(focus):
            self._slots[focus] = len(self._rows) + np.arange(len(focus))
            self._rows = np.vstack([self._rows, cross[p : moments.p, :p]])
        else:
            self._rows, self._slots = cross, np.arange(p)

    def at_hand(self) -> Array:
        held = np.flatnonzero(self._slots >= 0)
        return held if self._is_partial or len(held) <= WHOLE_GRAM else EVERY

    def admit(self, columns: Array) -> None:
        super().admit(columns)
        if self._data is not None and len(missing := columns[self._slots[columns] < 0]):
            focus = missing if len(self.members) < len(self.means) / 3 else EVERY
            self._read(cross_products_of(self._data, self._centred, focus=focus), focus)

    def gram(self) -> Array:
        return self._rows.take(self._slots[self.members], 0).take(self.members, 1)

    def gram_rows(self, columns: Array) -> Array:
        return self._rows[self._slots[columns], : len(self.means)]

    def gradients(self, coefs: Array) -> Array:
        return self.cross - np.einsum("aj,jk", coefs, self.gram_rows(self.members))

    def gradient_from_rows(self, coef: Array) -> Array | None:
        if self._data is None:
            return None
        p, residual = len(self.means), np.zeros((1, len(self.means) + 1))
        residual[0, self.members], residual[0, p] = -coef, 1.0
        header = self._moments.packed[:TOTALS].take(np.append(np.arange(p), self._moments.p), 1)
        products, _ = contrast_products(self._data, CrossProducts(header, p, 1), residual)
        return (products[0] * (self.squares > 0))[self.members]

    def joint_gain(self, gradient: Array) -> float:
        factor, _, rank = cholesky(self._moments.cross_products(), 1e-10 * self.squares)
        if not rank:
            return 0.0
        projected = gradient[None].copy()
        project_rows(factor, projected)
        return float(np.square(projected).sum())


class _Residuals(WorkingSet):
    """Data whose gradients come from a pass over X."""

    def __init__(self, data: Data, columns: Columns, centred: bool) -> None:
        self._X, self._centres = data.X, columns.centres
        self.means, self.squares, self.cross = columns.means, columns.squares, columns.cross
        self.weight, self.count = columns.weight, int(np.count_nonzero(data.weights)) or len(data.y)
        self._roots = np.sqrt(data.weights) if len(data.weights) else np.ones(len(data.y))
        y_means, y = centre_targets(data, centred)
        self._y = y[:, 0] * self._roots
        self.y_mean, self.y_square = float(y_means[0]), float(np.square(self._y).sum())
        self._gram, self._in_gram = np.empty((0, 0)), 0

    def gram(self) -> Array:
        size = len(self.members)
        if self._in_gram < size:
            self._gram = grown(self._gram, (size, size), len(self.means), np.empty)
            self._extend_gram(self._in_gram, size)
            self._in_gram = size
        return self._gram

    def gradients(self, coefs: Array) -> Array:
        return self._correlate(self._y - self._fitted(coefs))

    def gradient_from_rows(self, coef: Array) -> Array:
        return self._project((self._y - self._fitted(coef[None])).T)[:, 0]

    def _correlate(self, vectors: Array) -> Array:
        weighted = vectors * self._roots
        found = correlate(self._X, weighted)
        if self._is_far:
            found -= np.outer(weighted.sum(axis=1), self.means)
        return found

    @functools.cached_property
    def _is_far(self) -> bool:
        """Whether a mean is so large that the rounding in the residuals' sum would matter."""
        return bool(is_far(self.means, self.squares, self.weight, 1e4).any())

    def closest_pair(self) -> float:
        # A few random projections roughly keep distances (Johnson and Lindenstrauss, 1984).
        norms = np.sqrt(self.squares[self.members])
        vectors = np.random.default_rng(0).standard_normal((len(self._y), _PROJECTIONS))
        points = self._project(vectors)[norms > 0] / (norms[norms > 0, None] * _PROJECTIONS**0.5)
        points *= np.sign(points[:, :1])
        tree = scipy.spatial.KDTree(points, balanced_tree=False)
        distances = tree.query(points, [2], distance_upper_bound=_CLOSE)[0]
        return float(distances[distances > 1e-7].min(initial=np.inf))

    @abc.abstractmethod
    def _project(self, vectors: Array) -> Array:
        """The working columns, centred and weighted, times each column of `vectors`."""

    @abc.abstractmethod
    def _extend_gram(self, first: int, last: int) -> None: ...

    @abc.abstractmethod
    def _fitted(self, coefs: Array) -> Array: ...


class DenseColumns(_Residuals):
    """Dense data that is not tall, through centred copies of the working columns."""

    rows_per_pass = 9

    def __init__(self, data: Data, centred: bool, is_whole: bool = False, stride: int = 1) -> None:
        """With `is_whole`, sweep all the columns, and form their Gram matrix only if that drags.

        `stride` is the usual size of a group of columns.
        """
        super().__init__(data, describe(data, centred), centred)
        self.is_whole, self._stride = is_whole, stride
        self._copies = np.zeros((0, (len(data.y) + 7) // 8 * 8 | 8))

    def at_hand(self) -> Array:
        return np.arange(len(self.means)) if self.is_whole else EVERY

    def admit(self, columns: Array) -> None:
        first, n = len(self.members), len(self._y)
        super().admit(columns)
        size = len(self.members)
        self._copies = grown(self._copies, (size + 4, n), len(self.means), np.empty)
        self._copies[first:size, n:] = self._copies[size : size + 4] = 0.0  # Padding for tiles.
        centres = np.ascontiguousarray(self._centres[:, columns])
        copy = kernels.copy_centred.sized(40 * n * len(columns))
        copy(self._X, columns, centres, self._roots, self._copies[first:])
        self._copies[first + np.flatnonzero(self.squares[columns] == 0)] = 0.0

    def gram_rows(self, columns: Array) -> Array:
        first = len(self.members)
        self.admit(columns)
        return self._correlate(self._copies[first : len(self.members), : len(self._y)])

    def gram_cost(self) -> float:
        size, (n, p) = len(self.members), self._X.shape
        if self.is_whole:
            # About sixty sweeps, or for tall data, which needs few, little over the matrix's cost.
            return (90.0 if n < 4 * p else max(30.0, size / 16)) * n * size
        if self._stride > 1 and size > max(n, 512):
            # Groups fill a set far past n columns, and each Newton step needs a whole factor.
            return _LAST_RESORT if size <= _MOST_OPTIONAL_GRAM else np.inf
        if size <= max(min(4 * n, p // 2), n, 512):
            return 0.0
        return _gram_cost(size, n * size / 8)

    def _project(self, vectors: Array) -> Array:
        columns = self._copies[: len(self.members), : len(vectors)]
        return correlate(columns.T, vectors.T).T

    def columns(self) -> DenseSet:
        return DenseSet(self._copies, self._y.copy(), self._stride)

    def _extend_gram(self, first: int, last: int) -> None:
        n = len(self._y)
        for span in threads.spans(last - first, n * last, 96):
            extend = kernels.extend_gram.sized((span.stop - span.start) * last * n)
            extend(self._copies, n, first + span.start, first + span.stop, self._gram)

    def _fitted(self, coefs: Array) -> Array:
        fitted = np.zeros((len(coefs), len(self._y)))
        kernels.combine(self._copies, coefs, fitted)
        return fitted


class SparseColumns(_Residuals):
    """CSC data, read in place. Centring is a single shift of the residual."""

    growth = 4  # A column costs only its entries, and a pass over X far more.

    def __init__(self, data: Data, centred: bool) -> None:
        data, columns, shifts = describe_sparse(data, centred, "csc")
        super().__init__(data, columns, centred)
        X = data.X
        self.shifts, self.held_means = shifts, self.means
        self._values = X.values * self._roots[X.indices] if len(data.weights) else X.values
        self._spans = np.empty((0, 2), np.uint64)

    def admit(self, columns: Array) -> None:
        super().admit(columns)
        spans = self._X.starts[columns[:, None] + [0, 1]].astype(np.uint64)
        self._spans = np.concatenate([self._spans, spans])

    def gram_cost(self) -> float:
        return _gram_cost(len(self.members), 4 * self.working_entries())

    def overlap(self, columns: Array) -> int:
        return int(np.bincount(as_scipy(self._X, "csc")[:, columns].indices).max(initial=1))

    def _sliced(self) -> Any:
        """The weighted working columns, as a SciPy matrix."""
        return as_scipy(self._X._replace(values=self._values), "csc")[:, self.members]

    def working_entries(self) -> float:
        return float((self._spans[:, 1] - self._spans[:, 0]).sum())

    def _project(self, vectors: Array) -> Array:
        return self._sliced().T @ vectors - np.outer(
            self.means[self.members], self._roots @ vectors
        )

    def columns(self) -> SparseSet:
        values, indices = self._values.view(), self._X.indices.view()
        values.flags.writeable = indices.flags.writeable = False
        return SparseSet(values, indices, self._spans, self._y.copy(), np.zeros(1), self.weight)

    def _extend_gram(self, first: int, last: int) -> None:
        part, means = self._sliced(), self.means[self.members]
        rows = (part[:, first:].T @ part).toarray() - self.weight * np.outer(means[first:], means)
        self._gram[first:last, :last], self._gram[:last, first:last] = rows, rows.T

    def _fitted(self, coefs: Array) -> Array:
        fitted = np.zeros((len(coefs), len(self._y)))
        combine_sparse(self.columns(), coefs, fitted)
        return fitted - np.outer((coefs * self.means[self.members]).sum(axis=1), self._roots)
