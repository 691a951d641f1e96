"""Work on X without its cross-products: column statistics, correlations and predictions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels import columns as kernels
from fastreg.core.kernels.moments import OFFSET, TOTALS
from fastreg.core.kernels.predict import predict_rows
from fastreg.core.kernels.scatter import describe_rows
from fastreg.core.levels import correlate_table, level_sums
from fastreg.core.moments import CrossProducts, cross_products_of, number_moments, varying
from fastreg.data.arrays import Data, as_design, as_scipy, require_finite
from fastreg.data.designs import Compressed, Design, Table, Terms, entry_count, shape_of
from fastreg.data.labels import Names
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES

READ = 8  # The cost of reading an element from memory, in multiply-adds.
SPARSE_READ = 20


class Columns(NamedTuple):
    """Weighted statistics of each column. Without an intercept nothing is centred."""

    centres: Array  # Two rows, whose sum is the mean.
    squares: Array  # Zero for a constant column.
    weight: float
    cross: Array  # With the first target.

    @property
    def means(self) -> Array:
        return self.centres[0] + self.centres[1]

    def far(self, spreads: float = 100.0) -> Array:
        return is_far(self.means, self.squares, self.weight, spreads)


def is_far(means: Array, squares: Array, weight: float, spreads: float = 100.0) -> Array:
    """Which columns lie so far from zero that centring their sums would cancel digits."""
    return means**2 * weight > spreads**2 * squares


def scales(squares: Array, weight: float) -> Array:
    """What `standardize` divides each column by."""
    return np.where(squares > 0, np.sqrt(squares / weight), 1.0)


def centre_targets(data: Data, centred: bool) -> tuple[Array, Array]:
    """The weighted means of y, and y less them."""
    y, weights = data.y, data.weights
    if not centred:
        return np.zeros(y.shape[1]), y
    origin = y[weights.argmax() if len(weights) else 0]
    with np.errstate(invalid="ignore", over="ignore"):
        shifted = y - origin
        offset = (
            np.einsum("i,ij", weights, shifted) / weights.sum() if len(weights) else shifted.mean(0)
        )
        shifted -= offset
    return origin + offset, shifted


def weighted_squares(values: Array, weights: Array) -> float:
    """Σ weights·values², where empty weights stand for ones."""
    return float(np.einsum("i,i", values * weights if len(weights) else values, values))


def r_squared(rss: Array, tss: Array) -> Array:
    """With scikit-learn's values for a constant y: 1 for a perfect fit, and otherwise 0."""
    return np.where(tss > 0, 1 - rss / np.where(tss > 0, tss, 1.0), rss == 0)


def mean_r_squared(data: Data) -> float:
    """Of data whose X is the predictions."""
    predicted = data.X
    sums = np.empty((2, predicted.shape[1]))
    for t, column in enumerate(predicted.T):
        errors = data.y[:, t] - column, centre_targets(data.target(t), True)[1][:, 0]
        sums[:, t] = [weighted_squares(error, data.weights) for error in errors]
    if not sums.sum() < np.inf:
        require_finite("y", data.y)
        require_finite("the prediction", predicted)
    return float(r_squared(*sums).sum()) / predicted.shape[1]


def correlate(X: Design, vectors: Array, origin: Array | None = None) -> Array:
    """vectors·X, for dense X, CSC X or a table. See `correlate_dense` for `origin`."""
    n, p = shape_of(X)
    if type(X) is Table:
        return correlate_table(X, vectors)
    if type(X) is Compressed:
        across = np.zeros(
            (n, len(vectors) + -len(vectors) % (2 * LANES) if len(vectors) > 1 else 1)
        )
        across[:, : len(vectors)] = vectors.T
        sums, work = np.empty((len(vectors), p)), len(X.values) * SPARSE_READ
        kernels.correlate_sparse.sized(work)(X, across, sums, threads.task_count(work, p))
        return sums
    count = len(vectors)
    work = n * p * (READ + count)
    n_parts = threads.task_count(work, min(n // 256, 16 * kernels.STRIP // p))
    padded, parts = np.zeros((count + 2, n)), np.zeros((n_parts, count + 2, p))
    padded[:count] = vectors
    kernels.correlate_dense.sized(work)(X, np.empty(0) if origin is None else origin, padded, parts)
    parts = parts[:, : count + (origin is not None)]
    return parts.sum(axis=0) if n_parts > 1 else parts[0]


def scatter_tasks(X: Compressed) -> tuple[int, float]:
    """How many tasks a `scatter` kernel should have, and its work."""
    work = 4.0 * SPARSE_READ * (len(X.values) + 8 * X.n_rows)  # Regions in a row start fast.
    return threads.task_count(min(work, 3e7), len(X.values) // (8 * X.n_columns)), work


def _describe_table(data: Data, centred: bool) -> Columns:
    X, first = data.X, data.target(0)
    inner, count = number_moments(CrossProducts, first, centred), len(X.places)
    y_centres = inner.header[:, count:]
    totals, cross = level_sums(X.only_levels(), first.y, data.weights, y_centres).T.copy()
    centres = np.zeros((2, X.n_columns))
    centres[OFFSET] = totals / inner.weight * centred
    squares = totals * (1 - centres[OFFSET])
    squares[squares < 1e-12 * totals] = 0.0  # The level has every row of any weight.
    centres[:, X.places] = inner.header[:TOTALS, :count]
    squares[X.places] = inner.squares[:count] * inner.live
    cross[X.places] = inner.products[count, :count]
    return Columns(centres, squares, inner.weight, cross * (squares > 0))


def _describe_once(data: Data, centred: bool, layout: str = "csr") -> Columns:
    X, (n, p) = data.X, data.shape
    if type(X) is Table:
        return _describe_table(data, centred)
    if type(X) is Terms or (type(X) is not Compressed and p <= 16):  # Moments need no vector of n.
        moments = cross_products_of(data, centred)
        squares = moments.squares[:p] * moments.live
        return Columns(
            moments.packed[:TOTALS, :p], squares, moments.weight, moments.products[p, :p]
        )
    y = np.ascontiguousarray(centre_targets(data.target(0), centred)[1][:, 0])
    weights = data.weights if len(data.weights) else np.ones(n)
    weight, centres = float(weights.sum()), np.zeros((2, p))
    with np.errstate(invalid="ignore", over="ignore"):
        if type(X) is Compressed and layout == "csr":
            tasks, work = scatter_tasks(X)
            parts = np.zeros((tasks, p, 3))
            describe_rows.sized(work)(X, data.weights, y, parts)
            sums = parts.sum(axis=0).T
        elif type(X) is Compressed:
            sums, work = np.empty((3, p)), len(X.values) * SPARSE_READ
            tasks = threads.task_count(work, p)
            kernels.describe_sparse.sized(work)(X, data.weights, y, sums, tasks)
        else:
            centres[0] = X[weights.argmax()] if centred else 0.0
            sums = correlate(X, np.stack([weights, weights * y]), centres[0])
        if not (sums[2].max() < 1e300 and np.square(data.y).sum() < 1e300):
            require_finite("X", X, data.names, layout)
            data.refuse_values()
    if ((sums[2] < 1e-280) & (sums[0] != 0)).any():
        data.refuse_values()
    centres[1] = sums[0] / weight if centred else 0.0
    squares = sums[2] - sums[0] * centres[1]
    squares[~varying(squares, centres[0] + centres[1], weight)] = 0.0
    return Columns(centres, squares, weight, sums[1] * (squares > 0))


def shifted(X: Design, shifts: Array, layout: str) -> Design:
    """X - shifts, which stays sparse wherever the shift is zero, as it must be for any level."""
    if type(X) is Table:
        return X._replace(shifts=X.shifts + shifts[X.places])
    if type(X) is not Compressed:
        return X - shifts
    from scipy.sparse import csr_array

    change = csr_array(np.ones((X.n_rows, 1))) @ csr_array(shifts[None])
    return as_design(as_scipy(X, layout) - change, layout)[0]


def describe_sparse(data: Data, centred: bool, layout: str) -> tuple[Data, Columns, Array]:
    """Describe sparse data, first shifting any column too far from zero to centre implicitly.

    Such a column has an entry in nearly every row already. Returns the shifts too.
    """
    columns = _describe_once(data, centred, layout)
    far = np.flatnonzero(columns.far())
    shifts = np.zeros(data.shape[1])
    if not len(far):
        return data, columns, shifts
    heaviest = data.weights.argmax() if len(data.weights) else 0
    shifts[far] = as_scipy(data.X, layout)[:, far][[heaviest]].toarray()
    data = data._replace(X=shifted(data.X, shifts, layout))
    return data, _describe_once(data, centred, layout), shifts


def describe(data: Data, centred: bool) -> Columns:
    """Describe the columns of any design but CSC, and refuse any that is not finite."""
    if type(data.X) is not Compressed:
        return _describe_once(data, centred)
    _, columns, shifts = describe_sparse(data, centred, "csr")
    columns.centres[0] = shifts
    return columns


def centred_copy(X: Design, centres: Array, span: slice | None = None) -> Array:
    """A run of rows of any design but CSC, centred, as float64."""
    n, p = shape_of(X)
    start, stop = (span.start, span.stop) if span else (0, n)
    target = np.empty((p, stop - start))
    kernels.centred_rows(X, (start, stop), np.ascontiguousarray(centres[:, :p]), target)
    return target.T


def centred_chunks(X: Design, centres: Array) -> Iterator[tuple[slice, Array]]:
    """`centred_copy` of all the rows, a megabyte or so at a time."""
    n, p = shape_of(X)
    step = max(256, 2**17 // p)
    for start in range(0, n, step):
        span = slice(start, min(start + step, n))
        yield span, centred_copy(X, centres, span)


def predict(X: Design, coef: Array, intercept: Array, names: Names = None) -> Array:
    """Predictions, targets × rows, from C-ordered float64 coefficients. Refuses NaN in X."""
    n, cost = shape_of(X)[0], SPARSE_READ if type(X) is Compressed else READ
    work = entry_count(X) * cost * len(coef)
    out = np.empty((len(coef), n))
    for span in threads.spans(n, work / n):
        part = work * (span.stop - span.start) / n
        rows, tasks = (span.start, span.stop), threads.task_count(part, n)
        if predict_rows.sized(part)(X, coef, intercept, rows, out, tasks):
            require_finite("X", X, names)
    return out
