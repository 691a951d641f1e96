"""The choice of how to solve an elastic net, and of how coordinate descent holds the data."""

import enum
import math
from collections.abc import Iterator

import numpy as np

from fastreg.core.moments import Moments, cross_products_of
from fastreg.data.arrays import Data, as_compressed, as_dense
from fastreg.data.designs import Compressed, Table, Terms
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.levels import LevelProducts, product_count
from fastreg.models.elastic_net.path import Descent
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.working_set import (
    WHOLE_GRAM,
    DenseColumns,
    GramRows,
    SparseColumns,
    WorkingSet,
)


class Route(enum.Enum):
    RIDGE = "With no L1 term and no bounds, ridge's exact solver."
    SMALL = "The moments and the whole descent in one kernel call."
    GRAM = "One pass forms the Gram matrix, and X is not read again."
    SCOUTED = "A sample of the rows guesses which rows of the Gram matrix are needed."
    SCREENED = "Only the columns that may enter are copied, and passes over X check the rest."
    SWEPT = "All the columns are copied and swept."
    BY_PULL = "SCREENED if few columns pull against the penalty, and otherwise SWEPT or GRAM."
    SPARSE = "The columns are read in place."
    LEVELS = "A table's Gram matrix is sparse, since few pairs of its levels meet."
    WRITTEN_OUT = "A wide table becomes a dense or sparse matrix, and takes the route of that."


_FEW_COLUMNS = 64
_TALL = 6  # Rows for each column.
_LEAST_SCOUTED = 20_000, 160  # Rows and columns. With fewer, the whole Gram matrix costs as little.
_SCOUT_FRACTION = 16
_MOST_SWEPT = 2**20  # Elements of an X that is cheaper to sweep whole than to screen.
_CHEAP_GRAM = 400  # Up to this many columns, it costs less than a copy and a few sweeps.
_FEW_TERMS, _MOST_DENSE_TERMS = 500, 4000  # Of a table, for a dense Gram matrix.
_PRODUCTS_PER_CELL = 8  # The most entries of a sparse Gram matrix, for each cell of its table.


def table_route(X: Table) -> Route:
    p, widest = X.n_columns, np.diff(X.spans).max(initial=0)
    if p <= _FEW_TERMS:
        return Route.GRAM
    suits_dense = p <= min(max(X.n_rows, WHOLE_GRAM), _MOST_DENSE_TERMS)
    # Newton steps over sparse products are cheap only if one column has most of the terms.
    if suits_dense and widest < 0.75 * p:
        return Route.GRAM
    if widest and product_count(X) <= _PRODUCTS_PER_CELL * X.n_entries:
        return Route.LEVELS
    return Route.GRAM if suits_dense else Route.WRITTEN_OUT


def is_by_levels(data: Data) -> bool:
    return type(data.X) is Table and table_route(data.X) is Route.LEVELS


def written_out(data: Data) -> Data:
    """The same data, as a matrix if it is a table that takes the route WRITTEN_OUT."""
    if type(X := data.X) is not Table or table_route(X) is not Route.WRITTEN_OUT:
        return data
    is_full = X.n_rows * X.n_columns <= 4 * X.n_entries
    return data._replace(X=as_dense(X) if is_full else as_compressed(X, "csc"))


def choose_route(
    source: Data | Moments, penalty: Penalty, alpha: float | None, needs_descent: bool = False
) -> Route:
    """For one `alpha`, or with None for a path. `needs_descent` rules out RIDGE and SMALL."""
    has_factors, may_shortcut = penalty.factors is not None, alpha is not None and not needs_descent
    if may_shortcut and not (penalty.bounds or (alpha and not penalty.is_ridge)):
        return Route.RIDGE
    if isinstance(source, Moments) or type(source.X) is Terms:
        return Route.GRAM
    if type(source.X) is Table:
        return table_route(source.X)
    if type(source.X) is Compressed:
        return Route.SPARSE
    (n, p), is_single = source.shape, alpha is not None and source.y.shape[1] == 1
    is_plain = is_single and not (
        penalty.standardize or penalty.bounds or penalty.groups or has_factors
    )
    if (
        may_shortcut
        and is_plain
        and p <= _FEW_COLUMNS
        and n * p * (p / 2 + 8) <= threads.PARALLEL_WORK
    ):
        return Route.SMALL
    if n >= _TALL * p or p <= min(n, _FEW_COLUMNS):
        if is_single and n >= _LEAST_SCOUTED[0] and p >= _LEAST_SCOUTED[1]:
            return Route.SCOUTED
        if not is_single or p < _CHEAP_GRAM:
            return Route.GRAM
    elif alpha is not None and 200 < p < 2 * n and n * p <= _MOST_SWEPT:
        return Route.SWEPT
    if p > min(n, WHOLE_GRAM):
        return Route.SCREENED
    return Route.BY_PULL if is_single else Route.GRAM


def gram_sets(moments: Moments, data: Data | None, centred: bool) -> Iterator[WorkingSet]:
    """A working set for each target, from moments that are at hand."""
    return (GramRows(moments.target(t), data and data.target(t), centred) for t in range(moments.k))


def working_sets(
    source: Data | Moments, penalty: Penalty, alpha: float | None = None
) -> Iterator[WorkingSet]:
    """A working set for each target, by the route for one `alpha`, or for a path."""
    route, centred = choose_route(source, penalty, alpha, needs_descent=True), penalty.centred
    if isinstance(source, Moments):
        return gram_sets(source, None, centred)
    if route is Route.WRITTEN_OUT:
        return working_sets(written_out(source), penalty, alpha)
    p, targets = source.shape[1], map(source.target, range(source.y.shape[1]))
    if route is Route.LEVELS:
        return (LevelProducts(target, centred) for target in targets)
    if route is Route.SPARSE:
        return (SparseColumns(target, centred) for target in targets)
    if route in (Route.SCREENED, Route.SWEPT):
        stride = math.ceil(p / len(penalty.groups.sizes)) if penalty.groups else 1
        return (DenseColumns(target, centred, route is Route.SWEPT, stride) for target in targets)
    if route is Route.SCOUTED and len(focus := _scout(source, penalty, alpha or 0.0)) < p / 3:
        moments = cross_products_of(source, centred, focus=focus)
        return iter([GramRows(moments, source, centred, focus)])
    if route is Route.BY_PULL:
        columns = DenseColumns(source, centred)
        columns.is_whole = _fills_up(columns, penalty, alpha or 0.0)
        if not columns.is_whole or p > _CHEAP_GRAM:
            return iter([columns])
    return gram_sets(cross_products_of(source, centred), source, centred)


def _fills_up(working_set: WorkingSet, penalty: Penalty, alpha: float) -> bool:
    """Whether so many columns pull against the penalty that the working set would take most."""
    scale = working_set.scales() if penalty.standardize else 1.0
    held = alpha * penalty.l1_ratio * working_set.weight * scale
    return bool((np.abs(working_set.cross) > held).mean() > 0.85)


def _scout(data: Data, penalty: Penalty, alpha: float) -> Array:
    """Guess the support from a fit to evenly spaced rows. A wrong guess costs only another pass."""
    weights, (n, p) = data.weights, data.shape
    # Runs of eight rows use whole cache lines in either layout.
    rows = (np.arange(0, n - 8, 8 * _SCOUT_FRACTION)[:, None] + np.arange(8)).ravel()
    if len(weights) and not weights[rows].any():
        return np.arange(p)
    moments = cross_products_of(data, penalty.centred, rows=rows)
    sample = GramRows(moments)
    rough = penalty._replace(tol=1e-4, max_iter=100)
    coef = Descent(sample, rough).path(np.array([alpha])).dense(p)
    gradient = sample.gradients(coef[:, sample.members])
    rss = sample.y_square - (coef * (sample.cross + gradient)).sum()
    noise = math.sqrt(max(rss, 0.0) / moments.count)
    spread = 1.0 if penalty.standardize else math.sqrt(np.median(sample.squares) / sample.weight)
    chance_pull = spread * noise * math.sqrt(moments.count / sample.weight / n)
    if alpha * penalty.l1_ratio < 2.5 * chance_pull:
        return np.arange(p)  # Noise alone will bring many columns in.
    # The sample's own noise brings in more than the full data will, but with small coefficients.
    sizes = np.abs(coef[0]) * np.sqrt(sample.squares)
    return np.sort(np.argsort(-sizes)[: np.count_nonzero(sizes > noise) + 6])
