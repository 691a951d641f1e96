"""Mergeable moments of [X y], on which every least-squares model stands."""

import abc
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

import numpy as np

from fastreg.core.kernels import moments as kernels
from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT, SummaryPlan
from fastreg.core.kernels.normal import STORAGE_NOISE
from fastreg.core.kernels.scatter import add_outer_products, describe_rows
from fastreg.core.room import require_dense_room
from fastreg.data.arrays import Data
from fastreg.data.designs import EVERY, UNWEIGHTED, Compressed, row_range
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
    """A summary array (see `kernels.moments`) of p columns and k targets.

    Its matrix holds either `CrossProducts` or their `QRFactor`. Each type has its own name for the
    matrix, so code that expects one fails on the other. Without an intercept nothing is centred,
    and the means read as zero.

    Targets' products with each other are never needed. So with many targets the summary is not
    square: the rows after X's are a `table`, and kernels see its targets a batch at a time.
    """

    summary: Array
    p: int
    k: int
    is_factor: ClassVar[bool]  # For the kernels, which take bare arrays.

    @classmethod
    def checked(cls, summary: Array, p: int, k: int) -> Self:
        """Moments from values that a user could have changed."""
        summary, shapes = np.ascontiguousarray(summary, np.float64), [kernels.summary_shape(p + k)]
        if not _fits_one_batch(p, k):
            shapes.append(_table_shape(p, k))
        if summary.shape not in shapes:
            raise ValueError(
                f"the moments of {p} columns and {k} targets need a summary of shape "
                f"{shapes[-1]}, not {summary.shape}"
            )
        return cls(summary, p, k)

    @property
    def is_square(self) -> bool:
        """Whether kernels may read the targets from `summary`. They may always read X."""
        return self.summary.shape[1] >= self.p + self.k

    @property
    def weight(self) -> float:
        return float(self.summary[TOTALS, WEIGHT])

    @property
    def count(self) -> int:
        """The rows of positive weight."""
        return int(self.summary[TOTALS, COUNT])

    @property
    def header(self) -> Array:
        """The header rows, with every target's mean."""
        if self.is_square:
            return self.summary[:MATRIX]
        header = np.zeros((MATRIX, self.p + self.k))
        header[:, : self.p + 1] = self.summary[:MATRIX, : self.p + 1]
        header[:TOTALS, self.p :] = self.table[:, _ORIGIN:].T
        return header

    @property
    def means(self) -> Array:
        header, width = self.header, self.p + self.k
        return header[ORIGIN, :width] + header[OFFSET, :width]

    @property
    def _matrix(self) -> Array:
        width = self.p + self.k
        return self.summary[MATRIX : MATRIX + width, :width]

    @property
    def table(self) -> Array:
        """For each target: its row of the matrix against X, its own entry, and its mean in two."""
        p, k = self.p, self.k
        if not self.is_square:
            return self._matrix[p:]
        table = np.empty((k, p + 3))
        table[:, :p], table[:, _OWN] = self._matrix[p:, :p], self._own(self._matrix[p:, p:])
        table[:, _ORIGIN:] = self.summary[:TOTALS, p : p + k].T
        return table

    def with_table(self, table: Array) -> Self:
        """The same X, with these targets."""
        p, k = self.p, len(table)
        is_square = _fits_one_batch(p, k)
        summary = np.zeros(kernels.summary_shape(p + k) if is_square else _table_shape(p, k))
        summary[: MATRIX + p, :p] = self.summary[: MATRIX + p, :p]
        summary[TOTALS, :2] = self.summary[TOTALS, :2]
        rows = summary[MATRIX + p : MATRIX + p + k]
        if is_square:
            rows[:, :p], summary[:TOTALS, p : p + k] = table[:, :p], table[:, _ORIGIN:].T
            np.fill_diagonal(rows[:, p:], table[:, _OWN])
        else:
            rows[:] = table
        return type(self)(summary, p, k)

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

    def like(self, summary: Array) -> Self:
        return type(self)(summary, self.p, self.k)

    def merged(self, other: Self) -> Self:
        if type(other) is not type(self):
            raise TypeError("cross-products and a factor cannot be merged")
        if (other.p, other.k) != (self.p, self.k):
            raise ValueError("moments of different numbers of columns or targets cannot be merged")
        if not _fits_one_batch(self.p, self.k):
            return _by_batches(self.p, self.k, lambda t: self.select(t).merged(other.select(t)))
        summary = self.summary.copy()
        kernels.merge_all(summary, other.summary[None], self.p + self.k, self.is_factor)
        return self.like(summary)

    def squared_errors(self, coefs: Array, intercepts: Array, target: int | slice = 0) -> Array:
        """The weighted sum of squared errors of each row of `coefs`. The moments are centred.

        For a slice of targets, the arguments and the result have an axis of those first.
        """
        table, summary = self.table[target, None], self.summary[:, : self.p]
        at_means = coefs @ (summary[ORIGIN] + summary[OFFSET])
        biases = at_means + intercepts - table[..., _ORIGIN] - table[..., _OFFSET]
        return self._residual_squares(coefs, table) + self.weight * biases**2

    def uncentred(self) -> Self:
        """The same rows, as a model without an intercept sees them."""
        if not _fits_one_batch(self.p, self.k):
            return _by_batches(self.p, self.k, lambda t: self.select(t).uncentred())
        spread, mean = self.like(self.summary.copy()), self.like(np.zeros_like(self.summary))
        spread.summary[:TOTALS] = 0.0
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
        kernels.mirror(self.summary, matrix)
        return matrix

    def symmetric(self) -> Array:
        """The full matrix of the cross-products, for a few targets."""
        if not self.is_square:
            raise ValueError("so many targets have no full matrix: take one `target` first")
        matrix = np.empty(self.products.shape)
        kernels.mirror(self.summary, matrix)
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
        summary = np.zeros(self.summary.shape)
        kernels.unfactor(self.summary, summary, self.p + self.k)
        return CrossProducts(summary, self.p, self.k)

    @staticmethod
    def _own(among_targets: Array) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", among_targets, among_targets))

    def _residual_squares(self, coefs: Array, table: Array) -> Array:
        misses = coefs @ self.triangle[: self.p, : self.p] - table[..., :_OWN]
        return np.vecdot(misses, misses) + table[..., _OWN] ** 2

    def _set_to_row(self, row: Array) -> None:
        self.triangle[:, 0] = row


Kind = TypeVar("Kind", bound=Moments)


def _by_batches(p: int, k: int, moments_of: Callable[[slice], Kind]) -> Kind:
    """The moments of k targets, from those of a few at a time.

    The batches overlap so as to have one size. Then each rounds X alike, and QR gives the same Q.
    """
    size = math.ceil(k / math.ceil(k / max(FEW_TARGETS, p)))
    table = np.empty((k, p + 3))
    for start in [*range(0, k - size, size), k - size]:
        batch = moments_of(slice(start, start + size))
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


def _summarise_sparse(data: Data, centred: bool) -> CrossProducts | None:
    """From products of the stored entries, unless they are too many or centring would cancel."""
    (n, p), k, (X, _, weights, _) = data.shape, data.y.shape[1], data
    if _product_work(X) + 3e6 > n * p * (p / 2 + 8):
        return None
    weight, count = (weights.sum(), np.count_nonzero(weights)) if len(weights) else (n, n)
    if not count:
        return None
    moments = CrossProducts(np.zeros(kernels.summary_shape(p + k)), p, k)
    summary, lower, sums = moments.summary, moments.products, np.zeros((k, 1, p, 3))
    summary[TOTALS, [WEIGHT, COUNT]] = weight, count
    summary[ORIGIN, p : p + k] = data.y[weights.argmax() if len(weights) else 0] * centred
    with np.errstate(invalid="ignore", over="ignore"):
        y = np.ascontiguousarray(data.y.T) - summary[ORIGIN, p : p + k, None]
        weighted = y * weights if len(weights) else y
        add_sparse_products(X, weights, summary[MATRIX:])
        for target, own in zip(y, sums, strict=True):
            describe_rows.serial(X, weights, target, own)
        lower[p:, :p], lower[p:, p:] = sums[:, 0, :, 1], np.einsum("ji,ki", weighted, y)
        totals = np.append(sums[0, 0, :, 0], weighted.sum(axis=1)) * centred
        summary[OFFSET, : p + k] = totals / weight
        if not (totals * totals / weight <= 0.99 * lower.diagonal()).all():
            return None
        lower -= np.outer(totals, totals / weight)
    return moments if kernels.is_in_range(summary, p + k, False) else None


def _summarise_large(data: Data, plan: SummaryPlan, width: int, row_work: float) -> Array:
    """A summary, by calls short enough to interrupt, each cut into tasks."""
    (n, p), (rows, focus, _, factored, _), summary = data.shape, plan, None
    count = len(rows) or n
    # The partial sums take at most 4 MB, or 4% of the data.
    most_parts = max(2**19, count * p // 25) // (width + 8) ** 2
    for span in threads.spans(count, row_work, 256):
        length = span.stop - span.start
        work = length * row_work
        parts = threads.task_count(work, min(most_parts, length // max(256, 3 * width)))
        if factored and parts == 1:
            parts = threads.task_count(work, min(2, length // (4 * width)))
        strips = 1 if factored or len(focus) else threads.task_count(work / parts, width // 150)
        X, y, weights = data[:3]
        if length < n and not len(rows):
            X, y, weights = row_range(X, span), y[span], weights[span]
        summaries = np.zeros((parts, *kernels.summary_shape(width)))
        own = plan._replace(rows=rows[span], strips=max(1, min(strips, 16 // parts)))
        kernels.summarise_rows.sized(work)(X, y, weights, own, summaries)
        if summary is None:
            summary, summaries = summaries[0].copy() if parts > 1 else summaries[0], summaries[1:]
        if len(summaries):
            kernels.merge_all(summary, summaries, width, factored)
    assert summary is not None
    return summary


def summarise_as(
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
                return summarise_as(kind, some, centred, rows=rows, focus=focus, onto=seen)
            except ValueError:
                data.require_finite()  # To count the column from the first target.
                raise

        return _by_batches(width - k, k, batch)
    require_dense_room(X, p, p, "cross-products")
    is_plain = type(X) is Compressed and not (factored or len(rows) or len(focus) or onto)
    if is_plain and (sparse := _summarise_sparse(data, centred)):
        return kind(sparse.summary, p, k)
    row_work = width * ((len(focus) + k if len(focus) else width * (2 if factored else 0.5)) + 8)
    plan, work = SummaryPlan(rows, focus, centred, factored, 1), (len(rows) or n) * row_work
    if work < threads.PARALLEL_WORK:
        summary = onto.summary.copy() if onto else np.zeros(kernels.summary_shape(width))
        kernels.summarise_rows.sized(work)(X, y, weights, plan, summary[None])
    else:
        summary = _summarise_large(data, plan, width, row_work)
        if onto:
            summary = onto.merged(onto.like(summary)).summary
    if not kernels.is_in_range(summary, width, factored):
        data.refuse_values()
    return kind(summary, width - k, k)


def summarise(
    data: Data, centred: bool, *, rows: Array = EVERY, focus: Array = EVERY
) -> CrossProducts:
    return summarise_as(CrossProducts, data, centred, rows=rows, focus=focus)


def products_of(X: Array) -> Array:
    """The lower triangle of XᵀX, with finite junk above it. The values are not checked."""
    (n, p), plan = X.shape, SummaryPlan(EVERY, EVERY, False, False, 1)
    data = Data(X, np.zeros((n, 1)), UNWEIGHTED, None)
    return _summarise_large(data, plan, p + 1, p * (p / 2 + 8))[MATRIX : MATRIX + p, :p]
