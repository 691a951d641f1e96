"""A fit for each group: in one kernel, then stacked by size, and what is left one at a time."""

import numpy as np

from fastreg.core.kernels.doubled import HIGH
from fastreg.data.arrays import Data
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.path import Descent
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.routes import working_sets
from fastreg.models.groups import kernels
from fastreg.models.groups.kernels import DEFERRED, NO_WEIGHT, OK, UNCONVERGED, Groups, status_of
from fastreg.models.least_squares.covariance import NULL_MARGIN, infer, whiten
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve
from fastreg.models.least_squares.stacked import MOST_STACKED_WORK, Stacked, solve_stacked


def _rows_of(data: Data, groups: Groups, g: int) -> Data:
    span = slice(groups.starts[g], groups.starts[g + 1])
    rows = groups.rows[span] if len(groups.rows) else span
    return Data(
        data.X[rows], data.y[rows], data.weights[rows] if len(data.weights) else data.weights, None
    )


def _unit_variances(stack: Stacked, means: Array, weight: Array) -> Array:
    """Of the coefficients, intercept last, for noise of variance 1. NaN for the aliased ones."""
    variances, leaks = (
        np.square(np.concatenate([matrix, means[:, None] @ matrix], axis=1)).sum(axis=2)
        for matrix in (stack.whitening, stack.null)
    )
    variances[:, -1:] += 1 / weight
    is_constant = np.column_stack([~stack.live, (means * ~stack.live).any(axis=1)])
    return np.where(is_constant | (leaks > NULL_MARGIN**2 * variances), np.nan, variances)


def _fit_stack(data: Data, groups: Groups, chosen: Array, size: int) -> None:
    """Least squares on groups of one size. Those that it cannot trust stay deferred."""
    p, rows = data.shape[1], groups.starts[chosen, None] + np.arange(size)
    rows = groups.rows[rows] if len(groups.rows) else rows
    weights = data.weights[rows] if len(data.weights) else np.ones(rows.shape)
    values = np.concatenate([data.X[rows], data.y[rows]], axis=2, dtype=np.float64)
    weight = weights.sum(axis=1, keepdims=True)
    origins = values[np.arange(len(rows)), weights.argmax(axis=1)] * groups.centred
    values -= origins[:, None]
    offsets = np.einsum("gi,gij->gj", weights * groups.centred / weight, values)
    reduced, means = np.zeros((len(rows), max(size, p), p + 1)), origins + offsets
    reduced[:, :size] = (values - offsets[:, None]) * np.sqrt(weights)[:, :, None]
    designs, targets = reduced[:, :, :p], reduced[:, :, p]
    stack = solve_stacked(designs, targets, means[:, :p], weight)
    solved, coef, spare = (
        stack.solved,
        stack.coef,
        np.count_nonzero(weights, axis=1) - groups.centred,
    )
    status, freedom = status_of(stack.rank == p, spare - p), spare - stack.rank
    intercepts = sum(part[:, p] - (part[:, :p] * coef).sum(axis=1) for part in (origins, offsets))
    groups.fits[chosen[solved]] = np.column_stack([coef, intercepts])[solved]
    groups.status[chosen[solved]] = status[solved]
    if (tested := solved & (freedom > 0)).any():
        rss = np.square(targets - np.einsum("gij,gj->gi", designs, coef)).sum(axis=1)
        variances = _unit_variances(stack, means[:, :p], weight) * (rss / freedom.clip(1))[:, None]
        groups.errors[chosen[tested]] = np.sqrt(variances[tested])


def _fit_stacks(data: Data, groups: Groups, sizes: Array) -> None:
    p = data.shape[1]
    wanted = (groups.status == DEFERRED) & (np.maximum(sizes, p) * p * p < MOST_STACKED_WORK)
    for size in np.unique(sizes[wanted]).tolist():
        chosen, step = np.flatnonzero(wanted & (sizes == size)), 2**18 // (max(size, p) * p) + 1
        for first in range(0, len(chosen), step):
            _fit_stack(data, groups, chosen[first : first + step], size)


def _fit_ridge_alone(part: Data, groups: Groups, g: int, alpha: float) -> int:
    (n, p), centred = part.shape, groups.centred
    pairs, rank, _ = solve(part, Objective(centred, alpha))
    fit = groups.fits[g] = pairs[0, HIGH]
    if alpha:
        return OK
    spare = (np.count_nonzero(part.weights) or n) - centred
    if spare > (rank or 0) and (white := whiten(part, centred)).freedom > 0:
        found = infer(part, white, fit[:p], fit[p], "classical")
        groups.errors[g] = np.sqrt(found.coefficients(None, np.arange(p + 1)).covariance.diagonal())
    return int(status_of(rank == p, spare - p))


def _fit_elastic_net_alone(
    part: Data, groups: Groups, g: int, penalty: Penalty, alpha: float
) -> int:
    (working_set,) = working_sets(part, penalty, alpha)
    path = Descent(working_set, penalty).path(np.array([alpha]))
    groups.fits[g] = np.append(path.dense(part.shape[1]), path.intercepts)
    return OK if path.converged[0] else UNCONVERGED


def _fit_in_kernel(
    data: Data, groups: Groups, sizes: Array, penalty: Penalty | None, alpha: float
) -> None:
    side, work = data.shape[1] + 8, np.zeros(len(sizes) + 1, np.int64)
    work[1:] = (sizes * side**2 + (40 if penalty else 2) * side**3).cumsum()
    for span in threads.spans(work.item(-1), 1):
        part = span.stop - span.start
        tasks = threads.task_count(part, len(sizes))
        cuts = work.searchsorted([span.start + part * task // tasks for task in range(tasks + 1)])
        if penalty:
            rules = penalty.rules(alpha)
            kernels.fit_elastic_net_groups.sized(part)(*data.rows, groups, rules, cuts)
        else:
            kernels.fit_ridge_groups.sized(part)(*data.rows, groups, alpha, cuts)


def solve_groups(
    data: Data, groups: Groups, sizes: Array, penalty: Penalty | None, alpha: float
) -> None:
    """Fill in the groups' results: of the elastic net, or without a `penalty`, of ridge."""
    _fit_in_kernel(data, groups, sizes, penalty, alpha)
    if not np.count_nonzero(groups.status == DEFERRED):
        return
    data.require_finite()
    if not alpha:
        with np.errstate(over="ignore", invalid="ignore"):  # Such groups stay deferred.
            _fit_stacks(data, groups, sizes)
    for g in np.flatnonzero(groups.status == DEFERRED).tolist():
        own = _rows_of(data, groups, g)
        if len(own.weights) and not own.weights.any():
            groups.status[g] = NO_WEIGHT
        elif penalty:
            groups.status[g] = _fit_elastic_net_alone(own, groups, g, penalty, alpha)
        else:
            groups.status[g] = _fit_ridge_alone(own, groups, g, alpha)
