"""Mergeable moments of a table, whose size follows the pairs of levels that occur in its rows."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.core.kernels.moments import TOTALS
from fastreg.core.kernels.pairs import count_partners, sort_by_level
from fastreg.core.levels import SCATTER, level_sums
from fastreg.core.moments import Moments, QRFactor, number_moments, varying
from fastreg.data.arrays import Data
from fastreg.data.designs import NO_TERM, Table
from fastreg.jit import threads
from fastreg.jit.decorators import Array

Sparse = Any
"""A SciPy CSR array."""


def by_width(spans: Array) -> Array:
    """The categorical columns, from the one with the most terms."""
    return np.argsort(spans[:, 0] - spans[:, 1], kind="stable")


def rows_by_level(X: Table, column: int) -> tuple[Array, Array]:
    """Where each level of a column starts and stops in a list of the rows, and that list."""
    starts = np.zeros(X.spans[column, 1] - X.spans[column, 0] + 2, np.int64)
    order = np.empty(X.n_rows, np.uint32)
    sort_by_level(X, column, starts, order)
    return starts[:-1], order


def _pairs_of_column(X: Table, weights: Array, column: int, partners: Array) -> list[Array]:
    """A column's rows of the sparse matrix: their values, their indices, and their lengths."""
    starts, order = rows_by_level(X, column)
    sizes, work = np.diff(starts), 2.0 * SCATTER * X.n_rows * len(partners)
    # One place is for the constant, and until then takes each term that is already listed.
    room = np.minimum(sizes * len(partners), np.diff(X.spans[partners]).sum()) + 1
    places, tasks = np.append(0, room.cumsum()), threads.task_count(min(work, 1e7), len(sizes))
    cuts = np.append(starts.searchsorted(np.arange(tasks) * starts[-1] // tasks), len(sizes))
    terms, shared = np.empty(places[-1], np.int32), np.empty(places[-1])
    counts = np.empty(len(sizes), np.int64)
    count_partners.sized(work)(
        X,
        weights,
        partners,
        (starts, order),
        np.stack([cuts, places[cuts]]),
        (terms, shared, counts),
    )
    used = np.diff(np.append(0, counts.cumsum())[cuts])
    runs = [slice(start, start + size) for start, size in zip(places[cuts], used, strict=False)]
    return [*(np.concatenate([part[run] for run in runs]) for part in (shared, terms)), counts]


def _count_pairs(X: Table, weights: Array, totals: Array) -> Sparse:
    from scipy.sparse import csr_array

    p, order, values, indices = X.n_columns, by_width(X.spans), [], []
    counts = np.zeros(p + 1, np.int64)
    for column, (start, stop) in enumerate(X.spans.tolist()):
        partners = order[order.tolist().index(column) + 1 :]
        if np.diff(X.spans[partners]).any():
            shared, terms, counts[start + 1 : stop + 1] = _pairs_of_column(
                X, weights, column, partners
            )
        else:
            counts[start + 1 : stop + 1] = 1
            shared, terms = totals[start:stop], np.full(stop - start, p, np.int32)
        values.append(shared)
        indices.append(terms)
    starts = counts.cumsum(dtype=np.int32 if counts.sum() < 2**31 else np.int64)
    return csr_array((np.concatenate(values), np.concatenate(indices), starts), (p, p + 1))


class LevelMoments(NamedTuple):
    """All that least squares and ridge need of a table's rows. It is the same with no intercept.

    The constant counts as a term after the table's own, and as the narrowest column.
    """

    numbers: Moments  # Of the numeric columns and the targets, centred.
    totals: Array  # Each level's weight, and zero for a numeric term.
    sums: Array  # Each level's weighted sums of the centred numbers and targets.
    pairs: Sparse  # The weight that two terms share, in the row of the wider column's term.
    places: Array  # As in the table.
    spans: Array

    @classmethod
    def of(cls, data: Data, kind: type[Moments] = QRFactor) -> Self:
        """A solve without the rows needs the numbers' `QRFactor`. Refuses what is not finite."""
        X = data.X
        numbers = number_moments(kind, data, True)
        sums = level_sums(X, data.y, data.weights, numbers.header)
        totals = sums[:, 0].copy()
        pairs = _count_pairs(X, data.weights, totals)
        return cls(numbers, totals, sums[:, 1:], pairs, X.places, X.spans)

    @property
    def p(self) -> int:
        return len(self.totals)

    @property
    def k(self) -> int:
        return self.numbers.k

    def squares(self, centred: bool) -> Array:
        """Each term's sum of squares, which is zero if it does not vary."""
        numbers, totals = self.numbers, self.totals
        squares = totals * (1 - totals / numbers.weight * centred)
        squares[squares < 1e-12 * totals] = 0.0
        own = numbers.squares + numbers.weight * numbers.means**2 * (not centred)
        squares[self.places] = (own * varying(own, numbers.means, numbers.weight))[: numbers.p]
        return squares

    def select(self, targets: slice | Array) -> Self:
        count = self.numbers.p
        sums = np.hstack([self.sums[:, :count], self.sums[:, count:][:, targets]])
        return self._replace(numbers=self.numbers.select(targets), sums=sums)

    def merged(self, other: Self) -> Self:
        if other.p != self.p or not np.array_equal(other.spans, self.spans):
            raise ValueError("moments of tables with different terms cannot be merged")
        numbers, sums = self.numbers.merged(other.numbers), np.zeros(self.sums.shape)
        for part in (self, other):
            moves = part.numbers.header[:TOTALS] - numbers.header[:TOTALS]
            sums += part.sums + np.outer(part.totals, moves.sum(axis=0)[: numbers.p + numbers.k])
        totals, pairs = self.totals + other.totals, self.pairs + other.pairs
        return self._replace(numbers=numbers, totals=totals, sums=sums, pairs=pairs)

    def mapped(self, terms: Array, places: Array, spans: Array) -> Self:
        """The same rows as a table with other `places` and `spans`, and the same columns.

        `terms` has the new term of each old one, or NO_TERM for a level that has none.
        """
        from scipy.sparse import csr_array

        p, is_kept = len(places) + int(np.diff(spans).sum()), terms != NO_TERM
        totals, sums = np.zeros(p), np.zeros((p, self.sums.shape[1]))
        totals[terms[is_kept]], sums[terms[is_kept]] = self.totals[is_kept], self.sums[is_kept]
        turns = np.full(p + 1, len(spans))
        for turn, (start, stop) in enumerate(spans[by_width(spans)].tolist()):
            turns[start:stop] = turn
        old = self.pairs.tocoo()
        ends = np.append(terms, p)[np.stack(old.coords)]
        is_pair = (ends != NO_TERM).all(axis=0)
        ends = np.where(turns[ends[0]] < turns[ends[1]], ends, ends[::-1])[:, is_pair]
        pairs = csr_array((old.data[is_pair], tuple(ends)), (p, p + 1))
        return type(self)(self.numbers, totals, sums, pairs, places, spans)
