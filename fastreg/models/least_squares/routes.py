"""Least squares and ridge: the choice of route, and iterative refinement."""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from fastreg.core.cholesky import FEW_COLUMNS, as_factored, cholesky
from fastreg.core.columns import describe, predict
from fastreg.core.kernels import doubled
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import TOTALS, WEIGHT, packed_shape
from fastreg.core.kernels.normal import ONE_PASS, REFINABLE, fit_small, solve_factored, solve_packed
from fastreg.core.kernels.triangular import solve_rows
from fastreg.core.moments import (
    FEW_TARGETS,
    CrossProducts,
    QRFactor,
    cross_products_of,
    moments_of,
    varying,
)
from fastreg.core.room import has_dense_room, require_dense_room
from fastreg.data.arrays import Data, as_design
from fastreg.data.designs import Compressed, Terms, row_range
from fastreg.feedback import warn_unconverged
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import (
    Independent,
    Reduced,
    independent,
    measured,
    penalised,
    reduce_moments,
    reduce_wide,
)
from fastreg.models.least_squares.dependence import find_dependence
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.sparse import (
    MOST_PASSES,
    dependent_columns,
    solve_iterative,
    solve_positive,
    squared_error,
    take_columns,
)
from fastreg.models.least_squares.wide import solve_dual

SMALL = 20_000  # Up to this many elements, refinement is too cheap to skip.
_DIRECT_SPARSE_WORK = 2e9
_FEW_SPARSE_COLUMNS = 1000  # Few enough that a factor of them costs little.
_LEAST_ITERATED_ROWS = 200  # Of wide data.


def _from_slopes(coef: Array, header: Array) -> Array:
    k, p = coef.shape
    pairs = np.zeros((k, 2, p + 1))
    pairs[:, :, p] = header[:TOTALS, p : p + k].T
    doubled.take_steps(pairs, np.ascontiguousarray(coef), header, np.zeros(k))
    return pairs


def _exact_gradients(data: Data, pairs: Array, header: Array) -> Array:
    n, p = data.shape
    row_work = 30.0 * (p + 1) * len(pairs)
    parts = []
    for span in threads.spans(n, row_work):
        work = (span.stop - span.start) * row_work
        parts.append(np.zeros((threads.task_count(work, n // 256), *pairs.shape)))
        rows = row_range(data.X, span), data.y[span], data.weights[span]
        doubled.exact_gradients.sized(work)(*rows, pairs, parts[-1])
    gradients = np.empty((len(pairs), p + 1))
    doubled.gather_gradients(np.concatenate(parts), header, gradients)
    return gradients


def _refine(
    data: Data,
    objective: Objective,
    pairs: Array,
    header: Array,
    norms: Array,
    solve: Callable[[Array], Array],
) -> None:
    """Correct `pairs` by the semi-normal equations, with gradients in doubled precision."""
    p = len(norms)
    sizes = previous = np.abs(pairs[:, HIGH, :p] * norms).max(axis=1)
    for _ in range(12):
        gradients = _exact_gradients(data, pairs, header)
        steps = solve(gradients[:, :p] - objective.pull(pairs[:, HIGH, :p]))
        lengths = np.abs(steps * norms).max(axis=1)
        shrinking = lengths <= previous / 2
        steps[~shrinking] = 0.0
        shifts = gradients[:, p] * (objective.centred / header[TOTALS, WEIGHT])
        doubled.take_steps(pairs, np.ascontiguousarray(steps), header, shifts)
        # Steps shrink geometrically, so the next would be about length²/previous.
        if not (shrinking & (lengths**2 > 1e-20 * sizes * previous)).any():
            return
        previous = lengths * shrinking


def _solve_positive(problem: Reduced, objective: Objective) -> Solution:
    from scipy.optimize import nnls

    design, targets, p = problem.design, problem.targets, problem.design.shape[1]
    live = varying(np.square(design).sum(axis=0), problem.means[:p], problem.header[TOTALS, WEIGHT])
    if objective.alpha:
        require_dense_room(design, p, p, "penalties")
        penalty = math.sqrt(objective.alpha) * measured(np.eye(p), objective.metric)
        design = np.vstack([design, penalty])
        targets = np.vstack([targets, np.zeros((p, targets.shape[1]))])
    coef, norms = np.zeros((targets.shape[1], p)), np.linalg.norm(design[:, live], axis=0)
    for t, target in enumerate(targets.T if live.any() else ()):
        if size := np.linalg.norm(target):
            unit = nnls(design[:, live] / norms, target / size, maxiter=30 * p)[0]
            coef[t, live] = unit * size / norms
    rank = independent(problem, objective.centred).rank
    return Solution(_from_slopes(coef, problem.header), rank)


def _semi_normal(system: Independent) -> Callable[[Array], Array]:
    lower = np.ascontiguousarray(system.upper.T)

    def solve(gradients: Array) -> Array:
        rows = gradients @ system.basis
        solve_rows(lower, rows)
        return rows @ system.basis.T

    return solve


def solve_reduced(problem: Reduced, objective: Objective, data: Data | None = None) -> Solution:
    """Solve by pivoted QR, and refine if the data is at hand."""
    if objective.positive:
        return _solve_positive(problem, objective)
    system = independent(problem, objective.centred, objective.metric)
    system = penalised(system, objective.alpha, objective.metric)
    coef = system.basis @ scipy.linalg.solve_triangular(system.upper, system.targets)
    pairs = _from_slopes(coef.T, problem.header)
    if data is not None and system.rank:
        norms = np.linalg.norm(problem.design, axis=0)
        with threads.beside_blas():
            _refine(data, objective, pairs, problem.header, norms, _semi_normal(system))
    return Solution(pairs, system.rank)


def solve_normal(
    moments: CrossProducts, objective: Objective, data: Data | None = None
) -> Solution | None:
    """Solve by Cholesky from cross-products, refining on any data. None if that is not accurate."""
    p = moments.p
    if objective.positive or (objective.alpha and objective.couples_columns):
        return None
    ridge = objective.ridge(p)
    factor, condition, rank = cholesky(moments, ridge)
    if condition > (ONE_PASS if data is None else REFINABLE):
        return None

    def solve(rows: Array) -> Array:
        solve_rows(factor, rows)
        return rows

    if moments.is_square:
        pairs = np.zeros((moments.k, 2, p + 1))
        solve_packed(moments.packed, factor, pairs)
    else:
        pairs = _from_slopes(solve(moments.products[p:, :p].copy()), moments.header)
    is_small = moments.count * p <= SMALL and moments.k <= FEW_TARGETS
    # Expanding a polynomial's coefficients cancels digits, so it needs spare ones.
    if data and (condition > ONE_PASS or is_small or type(data.X) is Terms):
        _refine(data, objective, pairs, moments.packed, np.sqrt(moments.squares[:p]), solve)
    return Solution(pairs, rank, moments)


def solve_moments(moments: QRFactor, objective: Objective) -> Solution:
    """Solve from factored moments alone, as accurately as QR."""
    if objective.is_plain and moments.p <= FEW_COLUMNS and moments.is_square:
        pairs = np.zeros((moments.k, 2, moments.p + 1))
        if (rank := solve_factored(moments.packed, objective.alpha, pairs)) >= 0:
            return Solution(pairs, rank, moments)
    objective = objective.scaled_by(moments)
    solution = solve_normal(moments.cross_products(), objective)
    solution = solution or solve_reduced(reduce_moments(moments), objective)
    return Solution(solution.pairs, solution.rank, moments)


def _solve_dependent(data: Data, moments: CrossProducts, objective: Objective) -> Solution | None:
    """Least squares on columns with exact dependencies, if they need no QR."""
    if objective.alpha or objective.positive or objective.couples_columns:
        return None
    if (found := find_dependence(data, moments, objective.metric)) is None:
        return None
    p, header = moments.p, moments.header
    pairs = _from_slopes(found.solve(moments.products[p:, :p].copy()), header)
    _refine(data, objective, pairs, header, np.sqrt(moments.squares[:p]), found.solve)
    return Solution(pairs, found.rank, found.factored(moments))


def solve_tall(data: Data, moments: CrossProducts, objective: Objective) -> Solution:
    """Solve from the data's cross-products, going back to its rows only for digits they lack."""
    objective = objective.scaled_by(moments)
    if solution := solve_normal(moments, objective, data) or _solve_dependent(
        data, moments, objective
    ):
        return solution
    factor = as_factored(moments) or moments_of(QRFactor, data, objective.centred)
    return solve_reduced(reduce_moments(factor), objective, data)._replace(moments=factor)


def _plain(coef: Array, intercept: Array, rank: int | None) -> Solution:
    pairs = np.zeros((len(coef), 2, coef.shape[1] + 1))
    pairs[:, HIGH, :-1], pairs[:, HIGH, -1] = coef, intercept
    return Solution(pairs, rank)


def _solve_directly(data: Data, objective: Objective) -> Solution:
    if data.shape[1] <= len(data.y):
        return solve_tall(data, cross_products_of(data, objective.centred), objective)
    objective = objective.scaled_for(data)
    if not objective.positive and (found := solve_dual(data, *objective[:3])):
        return _plain(*found)
    return solve_reduced(reduce_wide(data, objective.centred), objective, data)


def _has_direct_room(data: Data) -> bool:
    return has_dense_room(data.X, min(data.shape), data.shape[1])


def _are_distinct(data: Data, centred: bool) -> bool:
    """Whether the columns are few, and plainly independent."""
    p = data.shape[1]
    if p > min(_FEW_SPARSE_COLUMNS, len(data.y)):
        return False
    return cholesky(cross_products_of(data.target(0), centred), np.zeros(p))[1] <= ONE_PASS


def _share_out(data: Data, objective: Objective, fits: Array, doubtful: Array) -> bool:
    """Give the least norm to any dependency among the doubtful columns. Return whether that worked.

    `fits` is targets × (columns + 1), and its predictions stay the same.
    """
    centred, alpha = objective.centred, objective.alpha
    if len(doubtful) < 2 or _are_distinct(take_columns(data, doubtful), centred):
        return True
    if len(tied := np.flatnonzero(dependent_columns(data, centred))) < 2:
        return True
    part = take_columns(data, tied)
    metric = np.ones(len(tied)) if objective.metric is None else objective.metric[tied]
    coef, columns = np.ascontiguousarray(fits[:, tied]), describe(part, centred)
    level = np.einsum("tj,j", coef, columns.means)
    part = part._replace(y=predict(part.X, coef, -level).T)
    found = solve_iterative(part, centred, 0.0, metric) if len(tied) > _FEW_SPARSE_COLUMNS else None
    if found and found.is_solved and not len(found.doubtful):
        shared = found.fits[:, :-1]
    elif _has_direct_room(part):
        shared = _solve_directly(part, Objective(centred, 0.0, metric)).pairs[:, HIGH, :-1]
    else:
        return False
    fits[:, tied] = shared
    fits[:, -1] += level - np.einsum("tj,j", shared, columns.means)
    # The move eases the penalty. If that upsets the gradient, the predictions must change too.
    ridge = alpha * metric**2
    upsets = np.square(ridge * (shared - coef)).sum(axis=0)
    return bool((upsets <= 1e-12 * squared_error(data, fits) * (columns.squares + ridge)).all())


def solve_sparse(data: Data, objective: Objective, start: Array | None = None) -> Solution:
    """Iterate, from any coefficients to `start`, unless a factor would be quicker or is needed."""
    (n, p), passes = data.shape, MOST_PASSES
    if objective.positive:
        if p <= _FEW_SPARSE_COLUMNS or (p > n and not objective.alpha and _has_direct_room(data)):
            return _solve_directly(data, objective)
    elif p > 100 and _LEAST_ITERATED_ROWS <= n < p and n * p >= 2**20 and _has_direct_room(data):
        # Give up once the passes have cost about as much as the factor would.
        passes = min(passes, 60 + n**3 // (100 * (len(data.X.values) + p)))
    elif p <= 100 or n * p * min(n, p) <= _DIRECT_SPARSE_WORK:
        return _solve_directly(data, objective)
    objective = objective.scaled_for(data)
    problem = data, objective.centred, objective.alpha, objective.metric
    found = (
        solve_positive(*problem) if objective.positive else solve_iterative(*problem, passes, start)
    )
    if not (found.is_solved and _share_out(data, objective, found.fits, found.doubtful)):
        if _has_direct_room(data):
            return _solve_directly(data, objective)
        warn_unconverged(
            "the sparse solver stopped short on ill-conditioned X: rescale its columns, or raise "
            "alpha"
        )
    return _plain(found.fits[:, :-1], found.fits[:, -1], None)


def solve(data: Data, objective: Objective) -> Solution:
    """Take the fastest route that is accurate for this data."""
    (X, y, weights, _), (n, p), k = data, data.shape, data.y.shape[1]
    if n * p <= SMALL and p < n and k <= FEW_TARGETS and objective.is_plain:
        pairs, packed = np.zeros((k, 2, p + 1)), np.zeros(packed_shape(p + k))
        rank = fit_small(X, y, weights, objective.alpha, objective.centred, packed, pairs)
        if rank >= 0:
            return Solution(pairs, rank, CrossProducts(packed, p, k))
    if (
        objective.positive
        and objective.alpha
        and type(X) is np.ndarray
        and p > max(n, _FEW_SPARSE_COLUMNS)
    ):
        from scipy.sparse import csr_array

        # Solved directly, the penalty would take a row for each column.
        data = data._replace(X=as_design(csr_array(X))[0])
    if type(data.X) is Compressed:
        return solve_sparse(data, objective)
    return _solve_directly(data, objective)
