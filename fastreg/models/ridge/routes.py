"""The choice of route for ridge at many alphas: a path, leave-one-out, or one of k folds."""

import functools
import math
from collections.abc import Callable
from enum import Enum, auto
from typing import TypeVar

from fastreg.core.cholesky import as_factored
from fastreg.core.columns import describe, scales
from fastreg.core.kernels.normal import ONE_PASS, REUSABLE
from fastreg.core.moments import FEW_TARGETS, CrossProducts, QRFactor, moments_of
from fastreg.core.sources import Source
from fastreg.core.targets import all_cross_products
from fastreg.data.arrays import Data
from fastreg.data.designs import Compressed
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import Reduced, reduce_moments, reduce_wide
from fastreg.models.least_squares.dependence import find_dependence
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import MOST_DENSE_TERMS, suits_levels
from fastreg.models.least_squares.wide import Wide
from fastreg.models.ridge import spectrum
from fastreg.models.ridge.levels import LevelPath
from fastreg.models.ridge.spectrum import Pencil, Spectrum, Tolerance

Result = TypeVar("Result")


class Task(Enum):
    PATH = auto()
    LEAVE_ONE_OUT = auto()
    FOLD = auto()


class Route(Enum):
    SMALL = auto()  # For leave-one-out: the whole search by way of JACOBI, in one kernel.
    JACOBI = auto()  # A spectrum of a few columns, in one kernel.
    EIGENVALUES = auto()  # A spectrum of the products of columns with like scales.
    PENCIL = auto()  # A spectrum of raw or one-hot columns, with the digits that scores need.
    ROW_EIGENVALUES = auto()  # A spectrum of the products of the rows.
    SVD = auto()  # A spectrum from QR. It is the slowest, and never fails.
    SERIES = auto()  # For a path: a Cholesky factor for each hundredfold range of alphas.
    ROW_FACTORS = auto()  # For leave-one-out: a factor of the rows' products for each alpha.
    ITERATED = auto()  # A sparse solve for each alpha, each starting from the last.
    LEVELS = auto()  # For a table: a solve for each alpha that eliminates its widest column.


FEW_ALPHAS = 8
_MOST_JACOBI_COLUMNS = 16
_MOST_SMALL_CELLS = 10_000
_MOST_SERIES_TARGETS = 8  # The series solves each apart, so more repay a spectrum.
_MOST_DECOMPOSED = 4096  # Rows or columns of sparse data.
_MOST_TABLE_COLUMNS = 1000  # Past this, a table has no route to fall back on.
_LEVELS_ROW_WORK = 500  # For each alpha of leave-one-out.
_DEFAULT_COUNT = 75  # About the length of the default grid.

_FOR_PATHS = Tolerance(ONE_PASS, 1e5)
_FOR_SCORES = Tolerance(REUSABLE, REUSABLE)  # Ten digits are enough to choose an alpha.
# The default grid ends decades beyond its best alpha, where six digits are enough.
_FOR_DEFAULT_GRID = _FOR_SCORES._replace(slack=1e4)


def choose_routes(source: Source, task: Task, count: int | None) -> list[Route]:
    """The routes to try. Each hands on to the next if it turns out inaccurate.

    `count` is the number of alphas, or None if the data is to decide them.
    """
    if isinstance(source, QRFactor):
        first = Route.JACOBI if source.p <= _MOST_JACOBI_COLUMNS else Route.EIGENVALUES
        return [first, Route.SVD]
    routes = _matrix_routes(source, task, count)
    if not suits_levels(source, Objective(True)):
        return routes
    p, alphas = source.shape[1], count or _DEFAULT_COUNT
    if p > _MOST_TABLE_COLUMNS:
        return [Route.LEVELS]
    # A spectrum scores each row with p·(p + 2·alphas) multiply-adds.
    is_slow = task is Task.LEAVE_ONE_OUT and p * (p + 2 * alphas) > _LEVELS_ROW_WORK * alphas
    if is_slow or p > MOST_DENSE_TERMS:
        return [Route.LEVELS, *routes]
    return [*routes[:-1], Route.LEVELS, Route.SVD]


def _matrix_routes(source: Data, task: Task, count: int | None) -> list[Route]:
    (n, p), k = source.shape, source.y.shape[1]
    is_large_sparse = type(source.X) is Compressed and min(n, p) * p > _MOST_DECOMPOSED**2
    if is_large_sparse and (task is Task.FOLD or (task is Task.PATH and count)):
        if n > _MOST_DECOMPOSED:
            return [Route.ITERATED]
        return [Route.ROW_EIGENVALUES, Route.ITERATED]
    if p > n:
        if task is Task.LEAVE_ONE_OUT and count and count <= FEW_ALPHAS:
            return [Route.ROW_FACTORS, Route.ROW_EIGENVALUES, Route.SVD]
        return [Route.ROW_EIGENVALUES, Route.SVD]
    routes = [Route.JACOBI] if p <= _MOST_JACOBI_COLUMNS else []
    if task is Task.LEAVE_ONE_OUT and routes and k == 1 and n * p <= _MOST_SMALL_CELLS:
        routes.insert(0, Route.SMALL)
    if task is not Task.PATH:
        return [*routes, Route.EIGENVALUES, Route.PENCIL, Route.SVD]
    if count is None or k > _MOST_SERIES_TARGETS:  # The ends of a count need eigenvalues anyway.
        routes.append(Route.EIGENVALUES)
    if k <= max(FEW_TARGETS, p):
        routes.append(Route.SERIES)
    return [*routes, Route.SVD]


class Problem:
    """Data on its way along its routes, with what they have computed so far.

    `alphas` is None if the data is to decide them.
    """

    def __init__(self, source: Source, objective: Objective, task: Task, alphas: Array | None):
        self.source, self.alphas, self.objective = source, alphas, objective
        self.routes = choose_routes(source, task, None if alphas is None else len(alphas))
        self.tolerance = _FOR_DEFAULT_GRID if alphas is None else _FOR_SCORES
        if task is Task.PATH:
            self.tolerance = _FOR_PATHS
        self.moments: CrossProducts | None = None
        self.wide: Wide | None = None
        self._spectrum: Spectrum | None = None
        self._prepare()

    def _prepare(self) -> None:
        """Make what the routes from here on share."""
        source, objective = self.source, self.objective
        if isinstance(source, QRFactor):
            self.moments = source.cross_products()
        elif self.route is Route.LEVELS:
            self.objective = self.levels.problem.objective if objective.standardize else objective
        elif Route.ROW_EIGENVALUES in self.routes:
            self.objective = objective.scaled_for(source)
            self.wide = Wide.of(source, objective.centred, self.objective.metric)
        elif self.route is Route.ITERATED:
            self.objective = objective.scaled_for(source)
        else:
            self.moments = all_cross_products(source, objective.centred)
        if self.moments:
            self.objective = objective.scaled_by(self.moments)

    @functools.cached_property
    def levels(self) -> LevelPath:
        return LevelPath(self.data, self.objective, self.tolerance.tall)

    @property
    def route(self) -> Route:
        return self.routes[0]

    @property
    def data(self) -> Data:
        """The source, which is in memory for any route that reads its rows."""
        assert isinstance(self.source, Data)
        return self.source

    def scales(self) -> Array:
        """What `standardize` would divide each column by."""
        if moments := self.moments:
            return scales(moments.squares[: moments.p] * moments.live, moments.weight)
        columns = self.wide.columns if self.wide else describe(self.data, self.objective.centred)
        return scales(columns.squares, columns.weight)

    def first_accurate(self, attempt: Callable[[], Result | None]) -> Result:
        """Repeat an attempt, which returns None to hand on to the next route."""
        while (result := attempt()) is None:
            self.routes, self._spectrum = self.routes[1:], None
            if not (self.moments or self.wide):
                self._prepare()
        return result

    def spectrum(self, least_alpha: float) -> Spectrum | None:
        """The present route's, if it is accurate down to this alpha. It is computed only once."""
        found = self._spectrum = self._spectrum or self._decompose(least_alpha)
        return found if found and found.least_scored <= least_alpha else None

    def _decompose(self, least_alpha: float) -> Spectrum | None:
        route, objective, tolerance = self.route, self.objective, self.tolerance
        if route is Route.SMALL:  # It keeps no spectrum.
            return None
        if route is Route.SVD:
            with threads.beside_blas():
                return spectrum.by_svd(self._reduced(), objective)
        if (moments := self.moments) is None:
            return self.wide and spectrum.by_row_eigenvalues(self.wide, tolerance)
        if route is Route.JACOBI:
            return spectrum.by_jacobi(moments, objective.metric, tolerance.tall)
        if route is Route.EIGENVALUES:
            return spectrum.by_eigenvalues(moments, objective, tolerance, least_alpha)
        found = find_dependence(self.data, moments, objective.metric)
        if not found or not found.rank:
            return None
        span = (0.0, math.inf) if self.alphas is None else (self.alphas.min(), self.alphas.max())
        return spectrum.by_pencil(moments, Pencil.of(moments, objective, found), tolerance, span)

    def _reduced(self) -> Reduced:
        source, centred = self.source, self.objective.centred
        if isinstance(source, QRFactor):
            return reduce_moments(source)
        if self.moments is None:
            return reduce_wide(source, centred)
        return reduce_moments(as_factored(self.moments) or moments_of(QRFactor, source, centred))
