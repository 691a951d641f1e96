"""Mergeable moments of [X y], on which every least-squares model stands."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastreg.inputs import Data
from fastreg.kernels import moments as kernels
from fastreg.kernels import threads
from fastreg.kernels.jit import Array
from fastreg.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT, SummaryPlan
from fastreg.kernels.normal import STORAGE_NOISE
from fastreg.kernels.scatter import add_outer_products, describe_rows
from fastreg.kernels.storage import EVERY, UNWEIGHTED, Compressed, row_range
from fastreg.options import require_room


class Moments(NamedTuple):
    """A summary array (see `kernels.moments`) of p columns and k targets.

    Without an intercept nothing is centred, and the means read as zero.
    """

    summary: Array
    p: int
    k: int
    factored: bool

    @property
    def weight(self) -> float:
        return float(self.summary[TOTALS, WEIGHT])

    @property
    def count(self) -> int:  # type: ignore[override]
        """The rows of positive weight."""
        return int(self.summary[TOTALS, COUNT])

    @property
    def means(self) -> Array:
        width = self.p + self.k
        return self.summary[ORIGIN, :width] + self.summary[OFFSET, :width]

    @property
    def lower(self) -> Array:
        """The stored matrix. Above the diagonal it is zero if factored, and otherwise junk."""
        width = self.p + self.k
        return self.summary[MATRIX : MATRIX + width, :width]

    @property
    def squares(self) -> Array:
        """Each column's centred sum of squares."""
        lower = self.lower
        return np.einsum("ij,ij->i", lower, lower) if self.factored else lower.diagonal()

    @property
    def live(self) -> Array:
        """Which columns of X vary."""
        return varying(self.squares, self.means, self.weight)[: self.p]

    def cross(self) -> Array:
        """The full, symmetric matrix of centred cross-products."""
        cross = np.empty(self.lower.shape)
        kernels.mirror(self.unfactored().summary, cross)
        return cross

    def unfactored(self) -> "Moments":
        if not self.factored:
            return self
        summary = np.zeros(self.summary.shape)
        kernels.unfactor(self.summary, summary, self.p + self.k)
        return Moments(summary, self.p, self.k, False)

    def merged(self, other: "Moments") -> "Moments":
        summary = self.summary.copy()
        kernels.merge_all(summary, other.summary[None], self.p + self.k, self.factored)
        return self._replace(summary=summary)

    def squared_errors(self, coefs: Array, intercepts: Array, target: int = 0) -> Array:
        """The weighted sum of squared errors of each row of `coefs`. The moments are centred."""
        contrast = np.zeros((len(coefs), self.p + self.k))
        contrast[:, : self.p], contrast[:, self.p + target] = coefs, -1.0
        if self.factored:
            spread = np.square(contrast @ self.lower).sum(axis=1)
        else:
            spread = np.einsum("ij,ij->i", contrast @ self.cross(), contrast).clip(0.0)
        return spread + self.weight * (contrast @ self.means + intercepts) ** 2

    def uncentred(self) -> "Moments":
        """The same rows, as a model without an intercept sees them."""
        summary, mean = self.summary.copy(), np.zeros_like(self.summary)
        summary[:TOTALS] = 0.0
        row = np.sqrt(self.weight) * self.means
        if self.factored:
            mean[MATRIX : MATRIX + len(row), 0] = row
        else:
            mean[MATRIX : MATRIX + len(row), : len(row)] = np.outer(row, row)
        return self._replace(summary=summary).merged(self._replace(summary=mean))


def merge(parts: Iterable[Moments]) -> Moments:
    return functools.reduce(Moments.merged, parts)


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


def _summarise_sparse(data: Data, centred: bool) -> Moments | None:
    """From products of the stored entries, unless they are too many or centring would cancel."""
    (n, p), k, (X, _, weights, _) = data.shape, data.y.shape[1], data
    if _product_work(X) + 3e6 > n * p * (p / 2 + 8):
        return None
    weight, count = (weights.sum(), np.count_nonzero(weights)) if len(weights) else (n, n)
    if not count:
        return None
    moments = Moments(np.zeros(kernels.summary_shape(p + k)), p, k, False)
    summary, lower, sums = moments.summary, moments.lower, np.zeros((k, 1, p, 3))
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


def summarise(
    data: Data,
    centred: bool,
    *,
    factored: bool = False,
    rows: Array = EVERY,
    focus: Array = EVERY,
    onto: Moments | None = None,
) -> Moments:
    """The moments of the listed rows, or of all. Refuses data that is not finite.

    They also take in any rows already in `onto`, which is factored, and is left as it is.
    """
    (X, y, weights, _), (n, p), k = data, data.shape, data.y.shape[1]
    width = p + len(focus) + k
    require_room(width * width, f"the cross-products of {p:,} columns")
    is_plain = type(X) is Compressed and not (factored or len(rows) or len(focus))
    if is_plain and (sparse := _summarise_sparse(data, centred)):
        return sparse
    row_work = width * ((len(focus) + k if len(focus) else width * (2 if factored else 0.5)) + 8)
    plan, work = SummaryPlan(rows, focus, centred, factored, 1), (len(rows) or n) * row_work
    if work < threads.PARALLEL_WORK:
        summary = onto.summary.copy() if onto else np.zeros(kernels.summary_shape(width))
        kernels.summarise_rows.sized(work)(X, y, weights, plan, summary[None])
    else:
        summary = _summarise_large(data, plan, width, row_work)
        if onto:
            summary = onto.merged(onto._replace(summary=summary)).summary
    if not kernels.is_in_range(summary, width, factored):
        data.refuse_values()
    return Moments(summary, width - k, k, factored)


def products_of(X: Array) -> Array:
    """The lower triangle of XᵀX, with finite junk above it. The values are not checked."""
    (n, p), plan = X.shape, SummaryPlan(EVERY, EVERY, False, False, 1)
    data = Data(X, np.zeros((n, 1)), UNWEIGHTED, None)
    return _summarise_large(data, plan, p + 1, p * (p / 2 + 8))[MATRIX : MATRIX + p, :p]
