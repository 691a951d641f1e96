"""One regression for each group of rows."""

from typing import Any

import numpy as np

from fastreg import options
from fastreg.algebra.elastic_net import Descent, Penalty, geometries
from fastreg.algebra.least_squares import Objective, solve
from fastreg.algebra.stacked import MOST_STACKED_WORK, solve_stacked
from fastreg.feedback import warn_unconverged
from fastreg.inputs import Data, as_data, require_one_target
from fastreg.kernels import groups as kernels
from fastreg.kernels import threads
from fastreg.kernels.doubled import HIGH
from fastreg.kernels.groups import (
    DEFERRED,
    NO_WEIGHT,
    OK,
    SINGULAR,
    TOO_FEW_ROWS,
    UNCONVERGED,
    Groups,
)
from fastreg.kernels.jit import Array
from fastreg.kernels.storage import EVERY
from fastreg.keys import as_keys
from fastreg.results.many import GroupFits
from fastreg.solvers.elastic_net import as_penalty
from fastreg.solvers.least_squares import ols_record

_STATUS_NAMES = np.array(["ok", "singular", "too_few_rows", "no_weight", "unconverged"])


def _rows_of(data: Data, groups: Groups, g: int) -> Data:
    span = slice(groups.starts[g], groups.starts[g + 1])
    rows = groups.rows[span] if len(groups.rows) else span
    return Data(
        data.X[rows], data.y[rows], data.weights[rows] if len(data.weights) else data.weights, None
    )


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
    solved, coef, rank, whitening = solve_stacked(designs, targets, means[:, :p], weight)
    freedom = np.count_nonzero(weights, axis=1) - p - groups.centred
    status = np.where(rank == p, OK, np.where(freedom < 0, TOO_FEW_ROWS, SINGULAR))
    intercepts = sum(part[:, p] - (part[:, :p] * coef).sum(axis=1) for part in (origins, offsets))
    groups.fits[chosen[solved]] = np.column_stack([coef, intercepts])[solved]
    groups.status[chosen[solved]] = status[solved]
    rss = np.square(targets - np.einsum("gij,gj->gi", designs, coef)).sum(axis=1)
    spreads = np.square(np.concatenate([whitening, means[:, None, :p] @ whitening], 1)).sum(axis=2)
    spreads[:, p:] += 1 / weight
    tested = solved & (rank == p) & (freedom > 0)
    groups.errors[chosen[tested]] = np.sqrt(spreads[tested] * (rss / freedom.clip(1))[tested, None])


def _fit_stacks(data: Data, groups: Groups, sizes: Array) -> None:
    p = data.shape[1]
    wanted = (groups.status == DEFERRED) & (np.maximum(sizes, p) * p * p < MOST_STACKED_WORK)
    for size in np.unique(sizes[wanted]).tolist():
        chosen, step = np.flatnonzero(wanted & (sizes == size)), 2**18 // (max(size, p) * p) + 1
        for first in range(0, len(chosen), step):
            _fit_stack(data, groups, chosen[first : first + step], size)


def _fit_ridge_alone(part: Data, groups: Groups, g: int, alpha: float) -> int:
    objective, (n, p) = Objective(groups.centred, alpha), part.shape
    solution = solve(part, objective)
    groups.fits[g] = solution.pairs[0, HIGH]
    freedom = (np.count_nonzero(part.weights) or n) - p - groups.centred
    if not alpha and solution.rank != p:
        return TOO_FEW_ROWS if freedom < 0 else SINGULAR
    if len(groups.errors) and freedom > 0:
        fit = ols_record(solution, None, objective)
        errors = fit.summary(
            part.X, part.y, part.weights if len(part.weights) else None
        ).standard_errors
        groups.errors[g, : len(errors)] = np.roll(errors, -groups.centred)
    return OK


def _fit_elastic_net_alone(
    part: Data, groups: Groups, g: int, penalty: Penalty, alpha: float
) -> int:
    (geometry,) = geometries(part, penalty, alpha)
    path = Descent(geometry, penalty).path(np.array([alpha]))
    groups.fits[g] = np.append(path.dense(part.shape[1]), path.intercepts)
    return OK if path.gaps[0] <= path.allowed_gap else UNCONVERGED


def fit_groups(
    X: Any,
    y: Any,
    groups: Any,
    *,
    penalty: str | None = None,
    alpha: float | None = None,
    l1_ratio: float = 0.5,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
) -> GroupFits:
    """Fit `ols` to each group; or with `penalty` "l2", "l1" or "elasticnet", and `alpha` (default
    1), fit `ridge`, `lasso` or `elastic_net`.

    `groups` has a key for each row, of any kind and in any order. A group that cannot be fitted
    says so in its status, and affects no other.
    """
    penalty, alpha, l1_ratio = options.optional_penalty(penalty, alpha, l1_ratio)
    data = as_data(X, y, sample_weight, sparse=None)
    require_one_target(data.y, "fit_groups")
    n, p = data.shape
    solver = as_penalty(p, l1_ratio, fit_intercept, tol, max_iter)
    descends = bool(alpha) and penalty != "l2"
    keys, codes = as_keys(groups, n)
    count, sizes = len(keys), np.bincount(codes)
    options.require_room(max(count, p) * p, f"{count:,} groups of {p:,} columns")
    starts, rows = np.append(0, sizes.cumsum()), EVERY
    if (codes[1:] < codes[:-1]).any():
        rows = np.empty(n, np.int64)
        kernels.sort_codes(codes, starts, rows)
    fits, errors = np.full((count, p + 1), np.nan), np.full((0 if alpha else count, p + 1), np.nan)
    job = Groups(rows, starts, solver.centred, fits, errors, np.empty(count, np.int8))

    work = np.append(0, (sizes * (p + 8) ** 2 + (40 if descends else 2) * (p + 8) ** 3).cumsum())
    for span in threads.spans(int(work[-1]), 1):
        part = span.stop - span.start
        marks = np.linspace(span.start, span.stop, threads.task_count(part, count) + 1)
        cuts = np.searchsorted(work, marks)
        if descends:
            rules = alpha, l1_ratio, solver.tol, solver.max_iter
            kernels.fit_elastic_net_groups.sized(part)(*data[:3], job, rules, cuts)
        else:
            kernels.fit_ridge_groups.sized(part)(*data[:3], job, alpha, cuts)
    if (job.status == DEFERRED).any():
        data.require_finite()
        if not alpha:
            with np.errstate(over="ignore", invalid="ignore"):  # Such groups stay deferred.
                _fit_stacks(data, job, sizes)
    for g in np.flatnonzero(job.status == DEFERRED).tolist():
        own = _rows_of(data, job, g)
        if len(own.weights) and not own.weights.any():
            job.status[g] = NO_WEIGHT
        elif descends:
            job.status[g] = _fit_elastic_net_alone(own, job, g, solver, alpha)
        else:
            job.status[g] = _fit_ridge_alone(own, job, g, alpha)
    if short := np.count_nonzero(job.status == UNCONVERGED):
        warn_unconverged(f"{short} of {count} groups did not converge: raise max_iter or tol")
    if not solver.centred:
        errors[:, p] = 0.0
    slope_errors, intercept_errors = (None, None) if alpha else (errors[:, :p], errors[:, p])
    return GroupFits(
        keys,
        fits[:, :p],
        fits[:, p],
        _STATUS_NAMES[job.status],
        sizes,
        slope_errors,
        intercept_errors,
        data.names,
    )
