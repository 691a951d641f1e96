"""Mergeable moments of [X y], on which every least-squares model stands."""

import abc
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

import numpy as np

from fastreg.core.kernels import moments as kernels
from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT, MomentsPlan
from fastreg.core.kernels.normal import STORAGE_NOISE
from fastreg.core.kernels.scatter import add_outer_products, describe_rows
from fastreg.core.levels import add_level_pairs, correlate_table, level_sums
from fastreg.core.room import require_dense_room
from fastreg.data.arrays import Data, take_rows
from fastreg.data.designs import EVERY, UNWEIGHTED, Compressed, Table, row_range
from fastreg.jit import threads
from fastreg.jit.decorators import Array

FEW_TARGETS = 48
# After its p entries against X, a row of a target table holds these.
_OWN, _ORIGIN, _OFFSET = range(-3, 0)


def _fits_one_batch(p: int, k: int) -> bool:
    """Whether the targets' products with each other cost little beside the rest."""
    return k <= max(FEW_TARGETS, p)


def _table_shape(p: int, k: int) -> tuple[int, int]:
    return MATRIX + p + k, p + 3


@dataclass(slots=True)
class Moments(abc.ABC):
    """Packed moments array (see `kernels.moments`) of p columns and k targets.

    Its matrix holds either `CrossProducts` or their `QRFactor`. Each type has its own name for the
    matrix, so code that expects one fails on the other. Without an intercept nothing is centred,
    and the means read as zero.

    Targets' products with each other are never needed. So with many targets the array is not
    square: the rows after X's are a `table`, and kernels see its targets a batch at a time.
    """

    packed: Array
    p: int
    k: int
    is_factor: ClassVar[bool]  # For the kernels, which take bare arrays.

    @classmethod
    def checked(cls, packed: Array, p: int, k: int) -> Self:
        """Moments from values that a user could have changed."""
        packed, shapes = np.ascontiguousarray(packed, np.float64), [kernels.packed_shape(p + k)]
        if not _fits_one_batch(p, k):
            shapes.append(_table_shape(p, k))
        if packed.shape not in shapes:
            raise ValueError(
                f"the moments of {p} columns and {k} targets need a packed of shape "
                f"{shapes[-1]}, not {packed.shape}"
            )
        return cls(packed, p, k)

    @property
    def is_square(self) -> bool:
        """Whether kernels may read the targets from `packed`. They may always read X."""
        return self.packed.shape[1] >= self.p + self.k

    @property
    def weight(self) -> float:
        return float(self.packed[TOTALS, WEIGHT])

    @property
    def count(self) -> int:
        """The rows of positive weight."""
        return int(self.packed[TOTALS, COUNT])

    @property
    def header(self) -> Array:
        """The header rows, with every target's mean."""
        if self.is_square:
            return self.packed[:MATRIX]
        header = np.zeros((MATRIX, self.p + self.k))
        header[:, : self.p + 1] = self.packed[:MATRIX, : self.p + 1]
        header[:TOTALS, self.p :] = self.table[:, _ORIGIN:].T
        return header

    @property
    def means(self) -> Array:
        header, width = self.header, self.p + self.k
        return header[ORIGIN, :width] + header[OFFSET, :width]

    @property
    def _matrix(self) -> Array:
        width = self.p + self.k
        return self.packed[MATRIX : MATRIX + width, :width]

    @property
    def table(self) -> Array:
        """For each target: its row of the matrix against X, its own entry, and its mean in two."""
        p, k = self.p, self.k
        if not self.is_square:
            return self._matrix[p:]
        table = np.empty((k, p + 3))
        table[:, :p], table[:, _OWN] = self._matrix[p:, :p], self._own(self._matrix[p:, p:])
        table[:, _ORIGIN:] = self.packed[:TOTALS, p : p + k].T
        return table

    def with_table(self, table: Array) -> Self:
        """The same X, with these targets."""
        p, k = self.p, len(table)
        is_square = _fits_one_batch(p, k)
        packed = np.zeros(kernels.packed_shape(p + k) if is_square else _table_shape(p, k))
        packed[: MATRIX + p, :p] = self.packed[: MATRIX + p, :p]
        packed[TOTALS, :2] = self.packed[TOTALS, :2]
        rows = packed[MATRIX + p : MATRIX + p + k]
        if is_square:
            rows[:, :p], packed[:TOTALS, p : p + k] = table[:, :p], table[:, _ORIGIN:].T
            np.fill_diagonal(rows[:, p:], table[:, _OWN])
        else:
            rows[:] = table
        return type(self)(packed, p, k)

    def select(self, targets: slice | Array) -> Self:
        return self.with_table(self.table[targets])

    def target(self, index: int) -> Self:
        return self if self.k == 1 else self.select(slice(index, index + 1))

    @property
    @abc.abstractmethod
    def squares(self) -> Array:
        """Each column's centred sum of squares."""

    @abc.abstractmethod
    def cross_products(self) -> "CrossProducts": ...

    @staticmethod
    @abc.abstractmethod
    def _own(among_targets: Array) -> Array:
        """The diagonal that does the work of the targets' corner of the matrix."""

    @abc.abstractmethod
    def _residual_squares(self, coefs: Array, table: Array) -> Array:
        """The centred sums of squares of y - X·coef, for rows of coefs and of a `table`."""

    @abc.abstractmethod
    def _set_to_row(self, row: Array) -> None:
        """Make a zeroed matrix that of one row."""

    @property
    def live(self) -> Array:
        """Which columns of X vary."""
        return varying(self.squares, self.means, self.weight)[: self.p]

    def like(self, packed: Array) -> Self:
        return type(self)(packed, self.p, self.k)

    def merged(self, other: Self) -> Self:
        if type(other) is not type(self):
            raise TypeError("cross-products and a factor cannot be merged")
        if (other.p, other.k) != (self.p, self.k):
            raise ValueError("moments of different numbers of columns or targets cannot be merged")
        if not _fits_one_batch(self.p, self.k):
            return _by_batches(self.p, self.k, lambda t: self.select(t).merged(other.select(t)))
        packed = self.packed.copy()
        kernels.merge_all(packed, other.packed[None], self.p + self.k, self.is_factor)
        return self.like(packed)

    def squared_errors(self, coefs: Array, intercepts: Array, target: int | slice = 0) -> Array:
        """The weighted sum of squared errors of each row of `coefs`. The moments are centred.

        For a slice of targets, the arguments and the result have an axis of those first.
        """
        table, packed = self.table[target, None], self.packed[:, : self.p]
        at_means = coefs @ (packed[ORIGIN] + packed[OFFSET])
        biases = at_means + intercepts - table[..., _ORIGIN] - table[..., _OFFSET]
        return self._residual_squares(coefs, table) + self.weight * biases**2

    def uncentred(self) -> Self:
        """The same rows, as a model without an intercept sees them."""
        if not _fits_one_batch(self.p, self.k):
            return _by_batches(self.p, self.k, lambda t: self.select(t).uncentred())
        spread, mean = self.like(self.packed.copy()), self.like(np.zeros_like(self.packed))
        spread.packed[:TOTALS] = 0.0
        mean._set_to_row(np.sqrt(self.weight) * self.means)
        return spread.merged(mean)


class CrossProducts(Moments):
    """Quick to form, but a solve from them loses twice the digits that the data would."""

    is_factor = False

    @property
    def products(self) -> Array:
        """The lower triangle of the cross-products, with junk above it and after X's columns."""
        return self._matrix

    @property
    def squares(self) -> Array:
        if self.is_square:
            return self.products.diagonal()
        return np.append(self.products.diagonal()[: self.p], self.table[:, _OWN])

    def gram(self) -> Array:
        """The full matrix of X's cross-products."""
        matrix = np.empty((self.p, self.p))
        kernels.mirror(self.packed, matrix)
        return matrix

    def symmetric(self) -> Array:
        """The full matrix of the cross-products, for a few targets."""
        if not self.is_square:
            raise ValueError("so many targets have no full matrix: take one `target` first")
        matrix = np.empty(self.products.shape)
        kernels.mirror(self.packed, matrix)
        return matrix

    def cross_products(self) -> Self:
        return self

    @staticmethod
    def _own(among_targets: Array) -> Array:
        return among_targets.diagonal()

    def _residual_squares(self, coefs: Array, table: Array) -> Array:
        pulls = coefs @ self.gram() - 2 * table[..., :_OWN]
        return np.maximum(np.vecdot(pulls, coefs) + table[..., _OWN], 0.0)

    def _set_to_row(self, row: Array) -> None:
        self.products[:] = np.outer(row, row)


class QRFactor(Moments):
    """As accurate as the rows themselves."""

    is_factor = True

    @property
    def triangle(self) -> Array:
        """Rᵀ, for the R of the rows' QR factorisation. Read only X's columns of it."""
        return self._matrix

    @property
    def residual_norms(self) -> Array:
        """For each target, the length of what X's directions leave of it."""
        return self.table[:, _OWN]

    @property
    def squares(self) -> Array:
        rows = self.triangle if self.is_square else self.triangle[:, :_ORIGIN]
        return np.einsum("ij,ij->i", rows, rows)

    def cross_products(self) -> CrossProducts:
        if not _fits_one_batch(self.p, self.k):
            return _by_batches(self.p, self.k, lambda t: self.select(t).cross_products())
        packed = np.zeros(self.packed.shape)
        kernels.unfactor(self.packed, packed, self.p + self.k)
        return CrossProducts(packed, self.p, self.k)

    @staticmethod
    def _own(among_targets: Array) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", among_targets, among_targets))

    def _residual_squares(self, coefs: Array, table: Array) -> Array:
        misses = coefs @ self.triangle[: self.p, : self.p] - table[..., :_OWN]
        return np.vecdot(misses, misses) + table[..., _OWN] ** 2

    def _set_to_row(self, row: Array) -> None:
        self.triangle[:, 0] = row


Kind = TypeVar("Kind", bound=Moments)


def _by_batches(p: int, k: int, batch_of: Callable[[slice], Kind]) -> Kind:
    """The moments of k targets, from those of a few at a time.

    The batches overlap so as to have one size. Then each rounds X alike, and QR gives the same Q.
    """
    size = math.ceil(k / math.ceil(k / max(FEW_TARGETS, p)))
    table = np.empty((k, p + 3))
    for start in [*range(0, k - size, size), k - size]:
        batch = batch_of(slice(start, start + size))
        table[start : start + size] = batch.table
    return batch.with_table(table)


def merge(parts: Iterable[Kind]) -> Kind:
    return functools.reduce(lambda merged, part: merged.merged(part), parts)


def rounding_squares(means: Array, weight: float) -> Array:
    """The sums of squares that rounding alone could give columns of these means."""
    return (STORAGE_NOISE * means) ** 2 * weight


def varying(squares: Array, means: Array, weight: float) -> Array:
    """Which columns spread further than rounding could explain."""
    return squares > rounding_squares(means, weight)


def _product_work(X: Compressed) -> float:
    return 20.0 * (np.square(np.diff(X.starts)).sum() + 10 * len(X.values))


def add_sparse_products(X: Compressed, weights: Array, lower: Array) -> None:
    """Add Xᵀ·diag(weights)·X to a lower triangle."""
    for span in threads.spans(X.n_rows, _product_work(X) / X.n_rows):
        add_outer_products(row_range(X, span), weights[span], lower)


def _sparse_cross_products(data: Data, centred: bool) -> CrossProducts | None:
    """From products of the stored entries, unless they are too many or centring would cancel."""
    (n, p), k, (X, _, weights, _) = data.shape, data.y.shape[1], data
    if _product_work(X) + 3e6 > n * p * (p / 2 + 8):
        return None
    weight, count = (weights.sum(), np.count_nonzero(weights)) if len(weights) else (n, n)
    if not count:
        return None
    moments = CrossProducts(np.zeros(kernels.packed_shape(p + k)), p, k)
    packed, lower, sums = moments.packed, moments.products, np.zeros((k, 1, p, 3))
    packed[TOTALS, [WEIGHT, COUNT]] = weight, count
    packed[ORIGIN, p : p + k] = data.y[weights.argmax() if len(weights) else 0] * centred
    with np.errstate(invalid="ignore", over="ignore"):
        y = np.ascontiguousarray(data.y.T) - packed[ORIGIN, p : p + k, None]
        weighted = y * weights if len(weights) else y
        add_sparse_products(X, weights, packed[MATRIX:])
        for target, own in zip(y, sums, strict=True):
            describe_rows.serial(X, weights, target, own)
        lower[p:, :p], lower[p:, p:] = sums[:, 0, :, 1], np.einsum("ji,ki", weighted, y)
        totals = np.append(sums[0, 0, :, 0], weighted.sum(axis=1)) * centred
        packed[OFFSET, : p + k] = totals / weight
        if not (totals * totals / weight <= 0.99 * lower.diagonal()).all():
            return None
        lower -= np.outer(totals, totals / weight)
    return moments if kernels.is_in_range(packed, p + k, False) else None


def number_moments(kind: type[Kind], data: Data, centred: bool) -> Kind:
    """The moments of a table's numeric columns and the targets."""
    try:
        return moments_of(kind, data._replace(X=data.X.only_numbers()), centred)
    except ValueError:
        data.require_finite()  # To name the column by its place in the whole.
        raise


def _table_cross_products(data: Data, centred: bool) -> CrossProducts:
    """A level's products are counts and sums, which take a few additions for each row."""
    X, weights, p, k = data.X, data.weights, data.shape[1], data.y.shape[1]
    inner = number_moments(CrossProducts, data, centred)
    places = np.append(X.places, p + np.arange(k))
    moments = CrossProducts(np.zeros(kernels.packed_shape(p + k)), p, k)
    packed, lower, weight = moments.packed, moments.products, inner.weight
    sums = level_sums(X, data.y, weights, inner.header)
    totals = sums[:, 0].copy() if centred and weight else np.zeros(p)
    np.fill_diagonal(lower[:p], sums[:, 0])
    add_level_pairs(X, weights, totals, weight or 1.0, packed[MATRIX:])
    lower[:p, places], lower[places, :p] = sums[:, 1:], sums[:, 1:].T
    lower[np.ix_(places, X.places)] = np.vstack([inner.gram(), inner.table[:, : inner.p]])
    lower[p:, p:] = np.diag(inner.squares[inner.p :])
    packed[OFFSET, :p], packed[TOTALS, :2] = totals / (weight or 1.0), (weight, inner.count)
    packed[:TOTALS, places] = inner.header[:TOTALS, : len(places)]
    # Whole counts are exact, but the weights of a level in nearly every row would cancel.
    for term in np.flatnonzero(totals > 0.99 * weight) if len(weights) else ():
        is_other = X.codes[X.spans[:, 1].searchsorted(term, "right")] != term
        share = weights[is_other].sum() / weight
        products = correlate_table(X.only_levels(), ((share - is_other) * weights)[None])[0]
        products[X.places] = sums[term, 1 : 1 + len(X.places)]
        lower[term, :p] = lower[:p, term] = products
    return moments


def _accumulate_large(data: Data, plan: MomentsPlan, width: int, row_work: float) -> Array:
    """Packed moments, by calls short enough to interrupt, each cut into tasks."""
    (n, p), (rows, focus, _, factored, _), packed = data.shape, plan, None
    count = len(rows) or n
    # The partial sums take at most 4 MB, or 4% of the data. Where that is one matrix, they are two.
    most_parts = max(2**19, count * p // 25) // (width + 8) ** 2
    most_parts += most_parts == 1 and count >= 25 * width and not factored
    for span in threads.spans(count, row_work, 256):
        length = span.stop - span.start
        work = length * row_work
        parts = threads.task_count(work, min(most_parts, length // max(256, 3 * width)))
        # Every strip loads whole rows, so there are only enough to fill the cores.
        strips = 1 if factored or len(focus) else -(-threads.cores_for(work) // parts)
        if factored and parts == 1:
            parts = threads.task_count(work, min(2, length // (4 * width)))
        X, y, weights = data.rows
        if length < n and not len(rows):
            X, y, weights = row_range(X, span), y[span], weights[span]
        partials = np.zeros((parts, *kernels.packed_shape(width)))
        own = plan._replace(rows=rows[span], strips=max(1, min(strips, width // 72)))
        kernels.accumulate_rows.sized(work)(X, y, weights, own, partials)
        if packed is None:
            packed, partials = partials[0].copy() if parts > 1 else partials[0], partials[1:]
        if len(partials):
            kernels.merge_all(packed, partials, width, factored)
        del partials  # Before the next are made.
    assert packed is not None
    return packed


def moments_of(
    kind: type[Kind],
    data: Data,
    centred: bool,
    *,
    rows: Array = EVERY,
    focus: Array = EVERY,
    onto: Kind | None = None,
) -> Kind:
    """The moments of the listed rows, or of all. Refuses data that is not finite.

    They also take in any rows already in `onto`, which is left as it is.
    """
    (X, y, weights, _), (n, p), k, factored = data, data.shape, data.y.shape[1], kind.is_factor
    width = p + len(focus) + k
    if len(rows) and not 0 <= rows.min() <= rows.max() < n:  # Splitters and chunk sizes can lie.
        raise ValueError(f"a fold has rows outside the {n} that X has")
    if not _fits_one_batch(width - k, k):

        def batch(targets: slice) -> Kind:
            some, seen = data._replace(y=y[:, targets]), onto and onto.select(targets)
            try:
                return moments_of(kind, some, centred, rows=rows, focus=focus, onto=seen)
            except ValueError:
                data.require_finite()  # To count the column from the first target.
                raise

        return _by_batches(width - k, k, batch)
    require_dense_room(X, p, p, "cross-products")
    if type(X) is Table and len(X.codes) and not (factored or len(focus)):
        table = _table_cross_products(take_rows(data, rows) if len(rows) else data, centred)
        return onto.merged(kind(table.packed, p, k)) if onto else kind(table.packed, p, k)
    is_plain = type(X) is Compressed and not (factored or len(rows) or len(focus) or onto)
    if is_plain and (sparse := _sparse_cross_products(data, centred)):
        return kind(sparse.packed, p, k)
    row_work = width * ((len(focus) + k if len(focus) else width * (2 if factored else 0.5)) + 8)
    plan, work = MomentsPlan(rows, focus, centred, factored, 1), (len(rows) or n) * row_work
    if work < threads.PARALLEL_WORK:
        packed = onto.packed.copy() if onto else np.zeros(kernels.packed_shape(width))
        kernels.accumulate_rows.sized(work)(X, y, weights, plan, packed[None])
    else:
        packed = _accumulate_large(data, plan, width, row_work)
        if onto:
            packed = onto.merged(onto.like(packed)).packed
    if not kernels.is_in_range(packed, width, factored):
        data.refuse_values()
    return kind(packed, width - k, k)


def cross_products_of(
    data: Data, centred: bool, *, rows: Array = EVERY, focus: Array = EVERY
) -> CrossProducts:
    return moments_of(CrossProducts, data, centred, rows=rows, focus=focus)


def products_of(X: Array) -> Array:
    """The lower triangle of XᵀX, with finite junk above it. The values are not checked."""
    (n, p), plan = X.shape, MomentsPlan(EVERY, EVERY, False, False, 1)
    data = Data(X, np.zeros((n, 1)), UNWEIGHTED, None)
    return _accumulate_large(data, plan, p + 1, p * (p / 2 + 8))[MATRIX : MATRIX + p, :p]
