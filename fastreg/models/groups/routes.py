"""A fit for each group. A route leaves DEFERRED the groups that it cannot fit, for the next one.

1. `_fit_in_kernel` takes small, well-conditioned groups, from their cross-products. Where there are
   many short ones of like size, `_fit_in_lanes` does so instead.
2. `_fit_stacked` takes small groups without a penalty whose rank is beyond doubt, by SVD.
3. `_fit_alone` takes any group, by the routes of `ols`, `ridge` or `elastic_net`.
"""

import numpy as np

from fastreg.core.columns import describe, predict
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.lockstep import Settings
from fastreg.core.kernels.many import N_ROWS, NO_WEIGHT, OK, R_SQUARED, UNCONVERGED, status_of
from fastreg.data.arrays import Data
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.elastic_net.path import Descent
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.routes import working_sets
from fastreg.models.groups import kernels, lanes
from fastreg.models.groups.kernels import DEFERRED, Groups
from fastreg.models.least_squares.inference.estimation import classical_errors
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve
from fastreg.models.least_squares.stacked import solve_stacked

_MOST_STACKED_WORK = 2e6  # Rows × columns². Past it, a group is worth a call of its own.
_STACK_SIZE = 2**18  # Values.
_LEAST_LANE_GROUPS, _MOST_LANE_COLUMNS = 256, 12
_MOST_LANE_VALUES = 1024  # In the longest group, so that a vector of groups stays in the cache.


def _fit_in_lanes(data: Data, groups: Groups, alpha: float, longest: int) -> None:
    count, settings = -(-len(groups.status) // LANES), Settings(alpha, groups.centred, 0)
    each = (longest + data.shape[1]) * (data.shape[1] + 8) ** 2 * 2
    for span in threads.spans(count, each):
        size = span.stop - span.start
        run, tasks = (
            lanes.fit_groups_in_lanes.sized(size * each),
            threads.task_count(size * each, size),
        )
        run(*data.rows, groups, settings, (span.start, size, longest), tasks)


def _fit_small(data: Data, groups: Groups, penalty: Penalty | None, alpha: float) -> None:
    count, p = len(groups.status), data.shape[1]
    if count >= _LEAST_LANE_GROUPS and p <= _MOST_LANE_COLUMNS and not penalty:
        longest = int(np.diff(groups.starts).max())
        if longest * (p + 2) <= _MOST_LANE_VALUES and longest * count <= 4 * groups.starts[-1]:
            return _fit_in_lanes(data, groups, alpha, longest)
    return _fit_in_kernel(data, groups, penalty, alpha)


def _fit_in_kernel(data: Data, groups: Groups, penalty: Penalty | None, alpha: float) -> None:
    side, sizes = data.shape[1] + 8, groups.starts[1:] - groups.starts[:-1]
    work, rules = np.zeros(len(sizes) + 1, np.int64), penalty.rules(alpha) if penalty else alpha
    work[1:] = (sizes * side**2 + (40 if penalty else 2) * side**3).cumsum()
    for span in threads.spans(work.item(-1), 1):
        part = span.stop - span.start
        tasks = threads.task_count(part, len(sizes))
        cuts = work.searchsorted([span.start + part * task // tasks for task in range(tasks + 1)])
        kernels.fit_each_group.sized(part)(*data.rows, groups, rules, cuts)


def _fit_stack(data: Data, groups: Groups, chosen: Array) -> None:
    factors, is_usable = kernels.factor_groups(*data.rows, groups, chosen)
    p, factors, chosen = data.shape[1], factors[is_usable], chosen[is_usable]
    stack = solve_stacked(factors, p)
    statistics, solved = stack.statistics(factors, groups.centred), chosen[stack.solved]
    status = status_of(stack.rank == p, statistics[:, N_ROWS] - groups.centred - p)
    groups.fits[solved], groups.status[solved] = stack.fits[stack.solved], status[stack.solved]
    groups.statistics[solved] = statistics[stack.solved]


def _fit_stacked(data: Data, groups: Groups) -> None:
    p = data.shape[1]
    values = np.diff(groups.starts).clip(p + 8) * p
    chosen = np.flatnonzero((groups.status == DEFERRED) & (values * p < _MOST_STACKED_WORK))
    cuts = np.flatnonzero(np.diff(values[chosen].cumsum() // _STACK_SIZE)) + 1
    for some in np.split(chosen, cuts) if len(chosen) else ():
        _fit_stack(data, groups, some)


def _r_squared(data: Data, fit: Array, centred: bool) -> float:
    residuals = data.y[:, 0] - predict(data.X, fit[None, :-1], fit[-1:], None)[0]
    both = Data(residuals[:, None], data.y, data.weights, None)
    rss = describe(both, False).squares[0]
    tss = describe(both._replace(X=data.y), centred).squares[0]
    return float(1 - rss / tss) if tss else np.nan


def _fit_alone(data: Data, groups: Groups, g: int, penalty: Penalty | None, alpha: float) -> int:
    """Return the group's status."""
    span, centred = slice(groups.starts[g], groups.starts[g + 1]), groups.centred
    rows, p = groups.rows[span] if len(groups.rows) else span, data.shape[1]
    weights = data.weights[rows] if len(data.weights) else data.weights
    part, statistics = Data(data.X[rows], data.y[rows], weights, None), groups.statistics[g]
    if not (count := np.count_nonzero(weights) if len(weights) else len(part.y)):
        return NO_WEIGHT
    if penalty:
        (working_set,) = working_sets(part, penalty, alpha)
        path = Descent(working_set, penalty).path(np.array([alpha]))
        groups.fits[g] = np.append(path.dense(p), path.intercepts)
        statistics[R_SQUARED] = _r_squared(part, groups.fits[g], centred)
        return OK if path.converged[0] else UNCONVERGED
    solution, spare = solve(part, Objective(centred, alpha)), count - centred
    fit = groups.fits[g] = solution.pairs[0, HIGH]
    statistics[R_SQUARED] = _r_squared(part, fit, centred)
    if alpha:
        return OK
    if spare > (solution.rank or 0):
        statistics[: p + 1] = classical_errors(part, centred, fit)
    return int(status_of(solution.rank == p, spare - p))


def solve_groups(
    data: Data, groups: Groups, penalty: Penalty | None, alpha: float, is_checked: bool
) -> None:
    """Fill in the groups' results: of the elastic net, or without a `penalty`, of ridge.

    If the data `is_checked`, it can have NaN only in rows that no group lists.
    """
    _fit_small(data, groups, penalty, alpha)
    if not np.count_nonzero(groups.status == DEFERRED):
        return
    if not is_checked:
        data.require_finite()
    if not alpha:
        _fit_stacked(data, groups)
    for g in np.flatnonzero(groups.status == DEFERRED).tolist():
        groups.status[g] = _fit_alone(data, groups, g, penalty, alpha)
