"""Least squares and ridge at one alpha: the choice of route, and the normal equations.

Route      Data                                    If it is not accurate  Where
SMALL      few elements                            NORMAL                 core/kernels/normal.py
NORMAL     tall, with a condition up to ONE_PASS   REFINED                here
REFINED    tall, with a condition up to REFINABLE  QR                     refinement.py
DEPENDENT  tall and unpenalised, with a column     REFINED                dependence.py
           that others seem to make up exactly
MANY_TARGETS  as NORMAL, with hundreds of targets  QR                     many_targets.py
DUAL       wide                                    QR                     wide.py
ITERATED   large and sparse                        NORMAL, DUAL or        sparse.py, positive.py
                                                   POSITIVE
LEVELS     a table with many levels, or one that   ITERATED               levels/
           would otherwise be slow by QR
QR         any                                                            collinear.py
POSITIVE   any, with positive=True                                        positive.py

`choose_route` sees only the shape and the objective. For tall data, the Cholesky factor then
decides between NORMAL, REFINED and DEPENDENT.
"""

import contextlib

import numpy as np

from fastreg.core.cholesky import FEW_COLUMNS, Cholesky, as_factored, cholesky
from fastreg.core.kernels.moments import packed_shape
from fastreg.core.kernels.normal import ONE_PASS, REFINABLE, fit_small, solve_factored, solve_packed
from fastreg.core.level_moments import LevelMoments
from fastreg.core.moments import FEW_TARGETS, CrossProducts, QRFactor, cross_products_of, moments_of
from fastreg.core.targets import factor_with_all_targets, has_many_targets
from fastreg.data.arrays import Data, as_compressed, as_design
from fastreg.data.designs import Compressed, Table, Terms
from fastreg.feedback import warn_unconverged
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import Reduced, reduce_moments, reduce_wide, solve_by_qr
from fastreg.models.least_squares.dependence import (
    factor_independent,
    factored_by_dependence,
    solve_dependent,
)
from fastreg.models.least_squares.levels.iterated import Entangled
from fastreg.models.least_squares.levels.problem import LevelProblem
from fastreg.models.least_squares.many_targets import solve_many
from fastreg.models.least_squares.objective import Objective, Route, Solution
from fastreg.models.least_squares.positive import iterate_positive, solve_positive
from fastreg.models.least_squares.refinement import refine, with_intercepts
from fastreg.models.least_squares.sparse import iteration as sparse
from fastreg.models.least_squares.sparse.dependence import share_out
from fastreg.models.least_squares.sparse.indicators import as_table
from fastreg.models.least_squares.wide import solve_dual

_FEW_ELEMENTS = 20_000  # Up to here, refinement is too cheap to skip.
_DIRECT_SPARSE_WORK = 2e9  # Up to this many multiply-adds, sparse data is factored.
_DIRECT_SPARSE_COLUMNS = 100  # And so it is up to this many columns.
_TRIAL_ROWS, _TRIAL_SIZE = 200, 2**20  # From here, wide sparse data is iterated first.
MOST_DENSE_TERMS = 512  # Of a table. Up to here, its cross-products are formed in full.
_MOST_TABLE_QR_WORK = 1e8  # Past so many multiply-adds, LEVELS takes the place of QR.
_SMALL = Route.SMALL  # Looking up a member takes 0.1 µs, which shows in a small fit.


def choose_route(data: Data, objective: Objective) -> Route:
    """The route to try first."""
    n, p = data.shape
    if n * p <= _FEW_ELEMENTS and p < n and data.y.shape[1] <= FEW_TARGETS and objective.is_plain:
        return _SMALL
    if p > MOST_DENSE_TERMS and suits_levels(data, objective):
        return Route.LEVELS
    if _is_for_iteration(data, objective):
        return Route.ITERATED
    return _direct_route(data, objective)


def suits_levels(data: Data, objective: Objective) -> bool:
    """Whether X is a table that is mostly levels, and too large for QR to be quick."""
    X, (n, p) = data.X, data.shape
    if type(X) is not Table or objective.positive or 2 * len(X.places) > min(n, p):
        return False
    others = p - np.diff(X.spans).max()
    return n * p * min(n, p) > _MOST_TABLE_QR_WORK and (p <= n or 2 * others <= n)


def _solve_levels(data: Data, objective: Objective) -> Solution | None:
    with contextlib.suppress(Entangled):
        return LevelProblem(data, objective).solve(objective.alpha, solve)
    return None


def _direct_route(data: Data, objective: Objective) -> Route:
    if objective.positive:
        return Route.POSITIVE
    if data.shape[1] > len(data.y):
        return Route.DUAL
    return Route.MANY_TARGETS if has_many_targets(data) else Route.NORMAL


def _is_for_iteration(data: Data, objective: Objective) -> bool:
    (n, p), is_sparse = data.shape, type(data.X) is Compressed
    if not objective.positive:
        is_large = n * p * min(n, p) > _DIRECT_SPARSE_WORK
        return is_sparse and p > _DIRECT_SPARSE_COLUMNS and (is_large or _is_worth_a_trial(data))
    if p <= sparse.FEW_COLUMNS or type(data.X) is Terms:
        return False
    if p <= n:
        return is_sparse
    # Solved directly, a penalty would take a row for each column, even of dense data.
    return bool(objective.alpha) or not sparse.has_direct_room(data)


def _is_worth_a_trial(data: Data) -> bool:
    """Whether wide sparse data could be factored, but may well be quicker to iterate."""
    n, p = data.shape
    return _TRIAL_ROWS <= n < p and n * p >= _TRIAL_SIZE and sparse.has_direct_room(data)


def solve(data: Data, objective: Objective, start: Array | None = None) -> Solution:
    """Take the fastest route that is accurate. An iteration begins at the coefficients `start`."""
    route = choose_route(data, objective)
    if route is _SMALL:
        return _solve_small(data, objective) or _solve_directly(data, objective)
    if route is Route.LEVELS and (solution := _solve_levels(data, objective)):
        return solution
    if type(data.X) is Table and data.shape[1] > sparse.FEW_COLUMNS:
        return solve_as_sparse(data, objective)
    if route is Route.ITERATED:
        table = None if objective.alpha else as_table(data)
        if (
            table
            and suits_levels(table, objective)
            and (solution := _solve_levels(table, objective))
        ):
            return solution
        return _solve_iterated(data, objective, start) or _solve_directly(data, objective)
    return _solve_directly(data, objective)


def solve_as_sparse(data: Data, objective: Objective) -> Solution:
    """For a table with many terms that LEVELS cannot take."""
    return solve(data._replace(X=as_compressed(data.X)), objective)


def _solve_small(data: Data, objective: Objective) -> Solution | None:
    p, k = data.shape[1], data.y.shape[1]
    pairs, packed = np.zeros((k, 2, p + 1)), np.zeros(packed_shape(p + k))
    alpha, centred = objective.alpha, objective.centred
    rank = fit_small(data.X, data.y, data.weights, alpha, centred, packed, pairs)
    return Solution(pairs, rank, _SMALL, CrossProducts(packed, p, k)) if rank >= 0 else None


def _solve_iterated(data: Data, objective: Objective, start: Array | None) -> Solution | None:
    """None if the iteration falls short, unless there is no room for another route."""
    if type(data.X) is np.ndarray:
        from scipy.sparse import csr_array

        data = data._replace(X=as_design(csr_array(data.X))[0])
    objective, (n, p), passes = objective.scaled_for(data), data.shape, sparse.MOST_PASSES
    if _is_worth_a_trial(data):  # Give up once the passes have cost as much as the factor would.
        passes = min(passes, 60 + n**3 // (100 * (len(data.X.values) + p)))
    if objective.positive:
        found = iterate_positive(data, objective)
    else:
        found = sparse.solve_iterative(data, objective, passes, start)
    if not (found.is_solved and share_out(data, objective, found, _solve_directly)):
        if sparse.has_direct_room(data):
            return None
        warn_unconverged(
            "the sparse solver stopped short on ill-conditioned X: rescale its columns, or raise "
            "alpha"
        )
    return Solution.of(found.coefs, found.intercepts, None, Route.ITERATED)


def _solve_many(data: Data, objective: Objective) -> Solution:
    """Refining each target would take many passes, so an ill-conditioned X goes straight to QR."""
    first = cross_products_of(data.target(0), objective.centred)
    objective = objective.scaled_by(first)
    if solution := solve_many(data, first, objective):
        return solution
    factor = factor_with_all_targets(data, first, objective.centred)
    return _solve_reduced(reduce_moments(factor), objective)._replace(moments=factor)


def _solve_directly(data: Data, objective: Objective) -> Solution:
    if _direct_route(data, objective) is Route.MANY_TARGETS:
        return _solve_many(data, objective)
    if data.shape[1] <= len(data.y):
        return solve_tall(data, cross_products_of(data, objective.centred), objective)
    objective = objective.scaled_for(data)
    if _direct_route(data, objective) is Route.DUAL and (solution := solve_dual(data, objective)):
        return solution
    return _solve_reduced(reduce_wide(data, objective.centred), objective, data)


def _solve_reduced(problem: Reduced, objective: Objective, data: Data | None = None) -> Solution:
    if objective.positive:
        return solve_positive(problem, objective)
    return solve_by_qr(problem, objective, data)


def solve_tall(data: Data, moments: CrossProducts, objective: Objective) -> Solution:
    """Solve from the data's cross-products, going back to its rows only for digits they lack."""
    objective, factor = objective.scaled_by(moments), None
    if not (objective.alpha or objective.positive or objective.couples_columns):
        factor = factor_independent(moments)
        if factor.rank < moments.p and factor.rank < np.count_nonzero(moments.live):
            if solution := solve_dependent(data, moments, objective, factor):
                return solution
            factor = None  # The columns that it leaves out are needed after all.
    if solution := solve_normal(moments, objective, data, factor):
        return solution
    if suits_levels(data, objective) and (solution := _solve_levels(data, objective)):
        return solution._replace(moments=moments)
    # If it is the objective that ruled out Cholesky, the cross-products may still be accurate.
    factored = None if factor else as_factored(moments)
    if not factored and objective.positive and suits_levels(data, Objective(True)):
        factored = factored_by_dependence(data, moments)
    factored = factored or moments_of(QRFactor, data, objective.centred)
    return _solve_reduced(reduce_moments(factored), objective, data)._replace(moments=factored)


def solve_normal(
    moments: CrossProducts,
    objective: Objective,
    data: Data | None = None,
    factor: Cholesky | None = None,
) -> Solution | None:
    """Solve by Cholesky from cross-products, refining on any data. None if that is not accurate."""
    if objective.positive or (objective.alpha and objective.couples_columns):
        return None
    p = moments.p
    factor = factor or cholesky(moments, objective.ridge(p))
    if factor.condition > (ONE_PASS if data is None else REFINABLE):
        return None
    if moments.is_square:
        pairs = np.zeros((moments.k, 2, p + 1))
        solve_packed(moments.packed, factor.lower, pairs)
    else:
        pairs = with_intercepts(factor.solve(moments.products[p:, :p].copy()), moments.header)
    is_small = moments.count * p <= _FEW_ELEMENTS and moments.k <= FEW_TARGETS
    # Expanding a polynomial's coefficients cancels digits, so it needs spare ones.
    if data and (factor.condition > ONE_PASS or is_small or type(data.X) is Terms):
        refine(data, objective, pairs, moments.packed, np.sqrt(moments.squares[:p]), factor.solve)
        return Solution(pairs, factor.rank, Route.REFINED, moments)
    return Solution(pairs, factor.rank, Route.NORMAL, moments)


def solve_level_moments(moments: LevelMoments, objective: Objective) -> Solution:
    """Solve from a table's moments alone, by LEVELS."""
    if objective.positive:
        raise ValueError("positive=True needs the rows in memory, when X has so many levels")
    return LevelProblem(moments, objective).solve(objective.alpha, solve)


def solve_moments(moments: QRFactor, objective: Objective) -> Solution:
    """Solve from factored moments alone, as accurately as QR: by SMALL, NORMAL, QR or POSITIVE."""
    if objective.is_plain and moments.p <= FEW_COLUMNS and moments.is_square:
        pairs = np.zeros((moments.k, 2, moments.p + 1))
        if (rank := solve_factored(moments.packed, objective.alpha, pairs)) >= 0:
            return Solution(pairs, rank, _SMALL, moments)
    objective = objective.scaled_by(moments)
    solution = solve_normal(moments.cross_products(), objective)
    solution = solution or _solve_reduced(reduce_moments(moments), objective)
    return solution._replace(moments=moments)
