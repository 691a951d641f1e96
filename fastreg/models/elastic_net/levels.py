"""A table with many levels, through a Gram matrix that holds only the levels that meet."""

import itertools
from typing import Any

import numpy as np
import scipy

from fastreg.core.columns import centre_targets, correlate, describe, predict
from fastreg.core.levels import level_sums
from fastreg.core.moments import CrossProducts, number_moments
from fastreg.data.arrays import Data
from fastreg.data.designs import Table
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.kernels.storage import LevelSet
from fastreg.models.elastic_net.working_set import WorkingSet

_MOST_FACTORED = 2048  # Rows of a Newton step's factor. With more in use, descent only sweeps.


def product_count(X: Table) -> int:
    """The most entries that a table's sparse Gram matrix can have."""
    widths = np.diff(X.spans)[:, 0]
    pairs = np.minimum(np.outer(widths, widths), X.n_rows)
    return int(pairs.sum() - pairs.trace()) + X.n_columns * (2 * len(X.places) + 1)


def _shared_weights(X: Table, weights: Array, a: int, b: int) -> tuple[Array, Array, Array]:
    """The pairs of terms from two categorical columns that rows have, and those rows' weights."""
    (first, height), (start, stop) = X.spans[a], X.spans[b]
    rows, columns, width = X.codes[a], X.codes[b], stop - start
    if min(rows.min(), columns.min()) < 0:
        is_term = (rows | columns) >= 0
        rows, columns = rows[is_term], columns[is_term]
        weights = weights[is_term] if len(weights) else weights
    if (height - first) * width > 4 * X.n_rows:  # SciPy will add up the repeats.
        return rows, columns, weights if len(weights) else np.ones(len(rows))
    cells = (rows - first) * width + (columns - start)
    sums = np.bincount(cells, weights if len(weights) else None)
    cells = np.flatnonzero(sums)
    return first + cells // width, start + cells % width, sums[cells]


def _sparse_products(data: Data, centred: bool) -> tuple[Any, float, float]:
    """The Gram matrix, in which only the numbers are centred, and y's mean and squares."""
    X, p = data.X, data.shape[1]
    inner, count = number_moments(CrossProducts, data, centred), len(X.places)
    sums = level_sums(X, data.y, data.weights, inner.header)
    halves = sums[:, 1 : 1 + count]  # The matrix is these entries plus their transpose.
    halves[X.places] = inner.gram() / 2
    parts = [
        (np.arange(p), np.arange(p), sums[:, 0] / 2),
        (np.repeat(np.arange(p), count), np.tile(X.places, p), halves.ravel()),
    ]
    pairs = itertools.combinations(range(len(X.codes)), 2)
    parts += [_shared_weights(X, data.weights, a, b) for a, b in pairs]
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    half = scipy.sparse.csr_array(
        (values, (rows.astype(np.int32), columns.astype(np.int32))), (p, p)
    )
    return half + half.T, inner.means.item(count), inner.squares.item(count)


class LevelProducts(WorkingSet):
    """Every term of a table. A sweep reads each pair of terms that meet, and never the rows."""

    def __init__(self, data: Data, centred: bool) -> None:
        columns, self._data, self._centred = describe(data, centred), data, centred
        self.means, self.squares, self.cross = columns.means, columns.squares, columns.cross
        self.weight, self.count = columns.weight, int(np.count_nonzero(data.weights)) or len(data.y)
        self._matrix, self.y_mean, self.y_square = _sparse_products(data, centred)
        self.held_means = self._level_means = self.means.copy()
        self._level_means[data.X.places] = 0.0

    def at_hand(self) -> Array:
        return np.arange(len(self.means))

    def gram(self) -> Array:
        return self._times(np.eye(len(self.means))[self.members]).take(self.members, 1)

    def gram_cost(self) -> float:
        return np.inf

    def overlap(self, columns: Array) -> int:
        X = self._data.X
        is_number = np.isin(columns, X.places)
        owners = X.spans[:, 1].searchsorted(columns[~is_number], "right")
        return int(is_number.sum()) + len(np.unique(owners))

    def columns(self) -> LevelSet:
        matrix, members, spans = self._matrix, self.members, self._data.X.spans
        if (np.diff(members) < 0).any():
            matrix = matrix[members][:, members]
        matrix.sort_indices()
        start, stop = spans[np.diff(spans).argmax()]
        rows = min(2 * len(members) - (stop - start) + 1, _MOST_FACTORED)
        return LevelSet(
            values=matrix.data,
            indices=matrix.indices.astype(np.int32, copy=False).view(np.uint32),
            starts=matrix.indptr.astype(np.uint64),
            gradient=self.cross[members],
            shift=np.zeros(1),
            weight=float(self.weight),
            is_eliminated=(start <= members) & (members < stop),
            factor=np.empty((rows, rows + 1)),
            members=np.zeros((4, len(members) + 2), np.int64),
            ledger=np.zeros(3),
        )

    def _times(self, coefs: Array) -> Array:
        """Rows of coefficients for every term, times the centred Gram matrix."""
        shifts = self.weight * np.einsum("aj,j", coefs, self._level_means)
        return np.asarray((self._matrix @ coefs.T).T - np.outer(shifts, self._level_means))

    def _for_every_term(self, coefs: Array) -> Array:
        every = np.zeros((len(coefs), len(self.means)))
        every[:, self.members] = coefs
        return every

    def gradients(self, coefs: Array) -> Array:
        return (self.cross - self._times(self._for_every_term(coefs))) * (self.squares > 0)

    def gradient_from_rows(self, coef: Array) -> Array:
        data, coefs = self._data, self._for_every_term(coef[None])
        X = data.X._replace(shifts=data.X.shifts + self.means[data.X.places])
        residual = centre_targets(data, self._centred)[1].T - predict(X, coefs, np.zeros(1))
        if self._centred:
            residual -= np.average(residual[0], weights=data.weights if len(data.weights) else None)
        gradient = correlate(X, residual * data.weights if len(data.weights) else residual)[0]
        return (gradient * (self.squares > 0))[self.members]

    def squared_errors(self, coefs: Array, intercepts: Array) -> Array:
        """The weighted sum of squared errors of each row of `coefs`. The products are centred."""
        biases = np.einsum("aj,j", coefs, self.means) + intercepts - self.y_mean
        spreads = np.einsum("aj,aj->a", self._times(coefs) - 2 * self.cross, coefs) + self.y_square
        return np.maximum(spreads, 0.0) + self.weight * biases**2
