"""What rows in memory add to a filling. A row's *score* is weight·residual·[row - means, 1].

The product of a row's weight and residual is its *factor*.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.columns import centred_copy
from fastreg.core.kernels.moments import COUNT, TOTALS, packed_shape
from fastreg.core.many import rows_by_group
from fastreg.core.moments import CrossProducts
from fastreg.core.scores import sum_over_rows
from fastreg.data.arrays import Data, take_rows
from fastreg.data.designs import UNWEIGHTED, Design, Terms
from fastreg.data.options import require_room
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference import kernels, tables
from fastreg.models.least_squares.inference.whitening import Route, Whitening

_LEAST_LONE_MARGIN = 1e-10
_MOST_LONE_NOISE = 1e4  # The variance of a lone row's error, over that of the others.
_MOST_CLUSTER_SUMS = 2**21  # Numbers. Past this, the rows are read in order of cluster instead.


class Line(NamedTuple):
    """The fit to one target. It goes through the means, which a rounded intercept may miss."""

    white: Whitening  # Of that target alone.
    target: int
    coef: Array
    rss: float
    misfit: float  # How far the RSS is above its least.

    @property
    def lone_margin(self) -> float:
        """A row whose leverage is within this of 1 is *lone*: it is fitted exactly."""
        return max(_LEAST_LONE_MARGIN, self.white.rounding)


class RowValues(NamedTuple):
    residuals: Array  # Times the roots of the weights.
    leverages: Array  # Empty unless they were asked for.


def take(data: Data, rows: Array) -> Data:
    """As `take_rows`, for polynomial terms too."""
    if type(data.X) is not Terms:
        return take_rows(data, rows)
    some = take_rows(data._replace(X=data.X.base), rows)
    return some._replace(X=data.X._replace(base=some.X))


def row_values(data: Data, line: Line, with_leverages: bool) -> RowValues:
    data, white, n = data.target(line.target), line.white, len(data.y)
    if white.route is Route.LEVELS:
        leverages = tables.leverages(data, white) if with_leverages else np.empty(0)
        return RowValues(tables.residuals(data, white, line.coef), leverages)
    found = RowValues(np.empty(n), np.empty(n * with_leverages))
    whitener = white.matrix.T[: None if with_leverages else 0].copy()
    model = kernels.RowByRow(white.header, whitener, line.coef, *found)
    sum_over_rows(data, model, (1, 1), (white.p + 8) * (len(whitener) + 10))
    return found


def factors_of(data: Data, residuals: Array) -> Array:
    return residuals * np.sqrt(data.weights) if len(data.weights) else residuals


def whitened(data: Data, white: Whitening, rows: Array) -> Array:
    """The orthonormal coordinates of a few rows, without their weights."""
    if not len(rows):
        return white.matrix[:0]
    return centred_copy(take(data, rows).X, white.centres) @ white.matrix[:-1] + white.matrix[-1]


def lone_moves(data: Data, line: Line, rows: Array) -> Array:
    """A column of `Limits.lone` for each of these rows."""
    scores = whitened(data, line.white, rows)
    scores *= np.sqrt(data.weights[rows, None]) if len(data.weights) else 1.0
    # A row matters to a function if it gives more than that share of its classical variance.
    return line.white.matrix @ scores.T / math.sqrt(line.lone_margin)


def quiet_rows(data: Data, line: Line, residuals: Array) -> tuple[Array, Array]:
    """The rows whose residuals are small enough for lone ones, and their leverages."""
    white = line.white
    stored = np.abs(white.header[0, : white.p + 1]) @ np.append(np.abs(line.coef), 1.0)
    rounding = white.rounding * (math.sqrt(white.squares[-1]) + stored * math.sqrt(white.weight))
    noise = line.rss * min(1.0, _MOST_LONE_NOISE / white.n_rows)
    bound = math.sqrt(line.misfit) + math.sqrt(2 * line.lone_margin * noise) + rounding
    if len(rows := np.flatnonzero(np.abs(residuals) <= bound)) < white.p / 2:
        leverages = np.square(whitened(data, white, rows)).sum(axis=1)
        return rows, leverages * data.weights[rows] if len(data.weights) else leverages
    some = take(data.target(line.target), rows)
    return rows, row_values(some, line._replace(target=0), True).leverages


def find_lone(data: Data, line: Line, residuals: Array) -> Array:
    """The `lone_moves` of all the lone rows."""
    rows, leverages = quiet_rows(data, line, residuals)
    return lone_moves(data, line, rows[leverages > 1 - 2 * line.lone_margin])


def packed(matrix: Array) -> CrossProducts:
    products = CrossProducts(np.zeros(packed_shape(len(matrix))), len(matrix), 0)
    products.products[:] = matrix
    return products


def independent_filling(data: Data, line: Line, power: int) -> tuple[CrossProducts, Array]:
    """The filling of HC0, HC2 or HC3 in one pass, and the `lone_moves`."""
    white, margin = line.white, line.lone_margin
    whitener = white.matrix.T.copy()
    model = kernels.Independent(white.header, whitener, line.coef, power, margin)
    shape, work = packed_shape(len(whitener)), (white.p + 8) * (1.5 * len(whitener) + 10)
    sums, lone = sum_over_rows(data.target(line.target), model, shape, work), white.matrix[:, :0]
    if sums[TOTALS, COUNT]:
        lone = lone_moves(
            data, line, np.flatnonzero(row_values(data, line, True)[1] > 1 - 2 * margin)
        )
    return CrossProducts(sums, len(whitener), 0), lone


def _with_factors(X: Design, white: Whitening, factors: Array) -> tuple[Data, Array]:
    """The data and the header that `ByCluster`, `InOrder` and `Lagged` take."""
    header = np.zeros((TOTALS, white.p + 1))
    header[:, :-1] = white.centres
    return Data(X, factors[:, None], UNWEIGHTED, None), header


def _products(data: Data, model: kernels.Lagged | kernels.InOrder) -> Array:
    size, width = model.whitener.shape
    sums = sum_over_rows(data, model, packed_shape(size), (width + 8) * (1.5 * size + 30))
    return CrossProducts(sums, size, 0).symmetric()


def lagged_filling(X: Design, white: Whitening, factors: Array, lags: int) -> Array:
    """Newey and West's filling. With no lags, it is that of independent rows."""
    if white.route is Route.LEVELS:
        return tables.lagged_filling(X, white, factors, lags)
    data, header = _with_factors(X, white, factors)
    return _products(data, kernels.Lagged(header, white.matrix.T.copy(), lags)) / (lags + 1)


def cluster_sums(X: Design, white: Whitening, factors: Array, codes: Array, count: int) -> Array:
    """The sum of the scores in each of `count` clusters."""
    require_room(2 * count * (white.p + 1), f"the sums of {count:,} clusters")
    data, header = _with_factors(X, white, factors)
    return sum_over_rows(data, kernels.ByCluster(header, codes), (count, white.p + 1), 20 * white.p)


def sums_filling(white: Whitening, sums: Array) -> Array:
    """The filling of independent `cluster_sums`."""
    # As rows of a design, they need no BLAS, whose threads would stall the next kernel's.
    header, size = np.zeros((TOTALS, white.p + 2)), white.matrix.shape[1]
    whitener = np.zeros((size, white.p + 2))
    whitener[:, :-1] = white.matrix.T
    data = Data(sums, np.ones((len(sums), 1)), UNWEIGHTED, None)
    return _products(data, kernels.Lagged(header, whitener, 0))


def cluster_filling(X: Design, white: Whitening, factors: Array, codes: Array, count: int) -> Array:
    if count == len(codes):
        return lagged_filling(X, white, factors, 0)
    if white.route is Route.LEVELS:
        return tables.cluster_filling(X, white, factors, codes, count)
    if count * (white.p + 1) <= _MOST_CLUSTER_SUMS:
        return sums_filling(white, cluster_sums(X, white, factors, codes, count))
    data, header = _with_factors(X, white, factors)
    model = kernels.InOrder(header, white.matrix.T.copy(), codes, *rows_by_group(codes, count))
    return _products(data, model)
