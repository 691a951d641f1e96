"""Residuals, leverages and fillings of a table, at a cost for each row that ignores the levels.

Centring would fill in the indicators' zeros, so only the numbers are centred as they are read. The
rest of the centring is left to the bread.
"""

import numpy as np

from fastreg.core.columns import correlate, predict
from fastreg.core.levels import SCATTER
from fastreg.core.many import rows_by_group
from fastreg.core.moments import cross_products_of
from fastreg.data.arrays import Data
from fastreg.data.designs import Table
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference import kernels
from fastreg.models.least_squares.inference.whitening import Whitening


def _shifted(X: Table, white: Whitening) -> tuple[Table, Array]:
    """The table with its numbers about zero, and what is then left of each term's mean."""
    origins, offsets = white.centres
    shifts = X.shifts + (origins + offsets)[X.places]
    left = origins + offsets
    left[X.places] = (origins[X.places] - (shifts - X.shifts)) + offsets[X.places]
    return X._replace(shifts=shifts), left


def _bread(white: Whitening, left: Array) -> Array:
    """What gives the orthonormal coordinates of a shifted [row 1]."""
    bread = white.matrix.copy()
    bread[-1] -= np.einsum("j,jk", left, bread[:-1])
    return bread


def residuals(data: Data, white: Whitening, coef: Array) -> Array:
    """Times the roots of the weights."""
    (X, left), (origin, y_offset) = _shifted(data.X, white), white.header[:2, white.p]
    found = data.y[:, 0] - origin
    found -= predict(X, coef[None], np.array([y_offset - (left * coef).sum()]))[0]
    return found * np.sqrt(data.weights) if len(data.weights) else found


def leverages(data: Data, white: Whitening) -> Array:
    X, left = _shifted(data.X, white)
    bread, found = _bread(white, left), np.empty(X.n_rows)
    inverse, row_work = bread @ bread.T, 5.0 * (X.n_entries / X.n_rows + 2) ** 2
    for span in threads.spans(X.n_rows, row_work):
        work = row_work * (span.stop - span.start)
        tasks = threads.task_count(work, X.n_rows)
        kernels.table_forms.sized(work)(X, inverse, (span.start, span.stop), found, tasks)
    return found * data.weights if len(data.weights) else found


def _numeric_scores(X: Table, factors: Array) -> tuple[Array, Array]:
    """The places of the numbers and the ones in [row 1], and those columns times the factors."""
    scores = np.empty((len(X.places) + 1, X.n_rows))
    for score, column, shift in zip(scores, X.numbers.columns, X.shifts, strict=False):
        np.subtract(column, shift, out=score)
    scores[:-1] *= factors
    scores[-1] = factors
    return np.append(X.places, X.n_columns), scores


def _all_products(X: Table, halves: Array, places: Array, spread: Array) -> Array:
    """From a kernel's `halves` for the levels, and the numeric scores `spread` over the rows.

    A score is spread to each row that it may be correlated with, and times that row's factor.
    """
    products = np.zeros(halves.shape)
    np.add(halves[1:, 1:], halves[1:, 1:].T, out=products[:-1, :-1])
    products[places] = np.column_stack([correlate(X, spread), spread.sum(axis=1)])
    products[:, places] = products[places].T
    return products


def _lagged_products(X: Table, factors: Array, lags: int) -> Array:
    from scipy.ndimage import uniform_filter1d

    halves, decay = np.zeros((X.n_columns + 1,) * 2), 1 - np.arange(lags + 1) / (lags + 1)
    decay[0] = 0.5  # Each pair of rows is met in one order only.
    row_work = SCATTER * len(X.codes) ** 2 * (lags + 1)
    for span in threads.spans(X.n_rows, row_work):
        add = kernels.add_lagged_levels.sized(row_work * (span.stop - span.start))
        add(X.codes, factors, decay, (span.start, span.stop), halves)
    places, scores = _numeric_scores(X, factors)
    for score in scores:  # Bartlett's triangle is a moving sum forward, and then one backward.
        smooth = np.pad(score, lags)
        for origin in 0, -(lags % 2):
            smooth = uniform_filter1d(smooth, lags + 1, mode="constant", origin=origin)
        np.multiply(smooth[lags:-lags], (lags + 1) * factors, out=score)
    return _all_products(X, halves, places, scores)


def lagged_filling(X: Table, white: Whitening, factors: Array, lags: int) -> Array:
    X, left = _shifted(X, white)
    if lags:
        products = _lagged_products(X, factors, lags)
    else:
        data = Data(X, np.ones((X.n_rows, 1)), np.square(factors), None)
        products = cross_products_of(data, False).symmetric()
    bread = _bread(white, left)
    return bread.T @ products @ bread


def cluster_filling(X: Table, white: Whitening, factors: Array, codes: Array, count: int) -> Array:
    (X, left), width = _shifted(X, white), X.n_columns + 1
    bread, (places, scores) = _bread(white, left), _numeric_scores(X, factors)
    numbers = np.array([np.bincount(codes, score, count) for score in scores])
    if count * width <= 4 * X.n_entries:
        sums = np.zeros((count, width))
        for terms, (start, stop) in zip(X.codes, X.spans.tolist(), strict=True):
            size = stop - start + 1  # With a first place for the rows that have no term.
            cells = codes * size + (terms - (start - 1)).clip(0)
            sums[:, start:stop] = np.bincount(cells, factors, count * size).reshape(-1, size)[:, 1:]
        sums[:, places] = numbers.T
        scores = sums @ bread
        return scores.T @ scores
    halves, (order, bounds) = np.zeros((width, width)), rows_by_group(codes, count)
    work = SCATTER * min(len(X.codes) * X.n_rows / count, width) ** 2
    for span in threads.spans(count, work):
        add = kernels.add_cluster_levels.sized(work * (span.stop - span.start))
        add(X.codes, factors, order, bounds[span.start : span.stop + 1], halves)
    for score, sums in zip(scores, numbers, strict=True):
        np.multiply(sums.take(codes), factors, out=score)
    return bread.T @ _all_products(X, halves, places, scores) @ bread
