"""What a rolling fit works out on request, and the windows that tied times share."""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.many import N_ROWS, NO_WEIGHT, R_SQUARED, RANK, TOO_FEW_ROWS, status_of
from fastreg.jit.decorators import Array
from fastreg.models.rolling.kernels.chunks import Series, sum_fading
from fastreg.models.rolling.problem import Problem
from fastreg.models.rolling.routes import solve_windows


class Statistics(NamedTuple):
    """Each array starts rows × targets."""

    errors: Array  # The intercept's is last.
    r_squared: Array
    n_rows: Array
    status: Array


def _runs(ties: Array) -> tuple[Array, Array]:
    """For each of the `ties`, the first and the last row that have its time."""
    cuts = np.concatenate([[0], np.flatnonzero(np.diff(ties) > 1) + 1, [len(ties)]])
    return ties[cuts[:-1]].repeat(np.diff(cuts)), ties[cuts[1:] - 1].repeat(np.diff(cuts)) + 1


def share_among_ties(problem: Problem, ties: Array, answers: Array) -> None:
    """Give tied rows the answers of the last of them, whose window holds them all."""
    if len(ties):
        answers[problem.given_row(ties)] = answers[problem.given_row(_runs(ties)[1])]


def _effective_counts(problem: Problem, series: Series) -> Array:
    """Kish's count of rows that fade: (Σ factor)² / Σ factor²."""
    sums, origins, n = np.empty((2, *problem.shape)), problem.origins(), problem.shape[0]
    sum_fading(series, problem.bounds, sums)
    if len(series.starts) or series.length:
        starts = series.starts if len(series.starts) else np.arange(n) + 1 - series.length
        ends = np.flatnonzero(starts > origins)  # The rows that have left are taken off.
        ages = np.log2(np.broadcast_to(series.fades, n).clip(1e-300)).cumsum()
        fades = np.exp2(ages[ends] - ages[starts[ends] - 1])[:, None]
        sums[:, ends] -= sums[:, starts[ends] - 1] * [fades, fades**2]
    return sums[0] ** 2 / sums[1]


def describe(problem: Problem) -> Statistics:
    series, p, centred = problem.series(), problem.p, problem.centred
    found = solve_windows(problem, series, True).statistics
    if problem.half_life is not None:
        # Rows that have all but faded must not count as evidence, or errors would shrink for ever.
        counts, used = (found[problem.given, :, j] for j in (N_ROWS, RANK))
        with np.errstate(all="ignore"):
            freedom = _effective_counts(problem, series) - used - centred
            scales = np.sqrt((counts - used - centred) / np.where(freedom > 0, freedom, np.nan))
        found[problem.given, :, : p + 1] *= scales[..., None]
    share_among_ties(problem, problem.ties(), found)
    if not centred:
        found[..., p] = np.nan  # No intercept was estimated.
    counts, ranks = np.nan_to_num(found[..., N_ROWS]).astype(np.int64), found[..., RANK]
    status = status_of((ranks == p) | (problem.alpha > 0), counts - centred - p)
    status[np.isnan(ranks)] = TOO_FEW_ROWS
    status[counts == 0] = NO_WEIGHT
    return Statistics(found[..., : p + 1], found[..., R_SQUARED], counts, status.astype(np.int8))


def forecast(problem: Problem, coef: Array, intercept: Array) -> Array:
    """Rows × targets: each row by the latest window of its group that ends at an earlier time."""
    (n, k), ties = problem.shape, problem.ties()
    before = np.arange(n) - 1
    if len(ties):
        before[ties + 1] = _runs(ties)[0] - 1
    rows = problem.given_row(before)
    predicted = intercept.reshape(-1, k)[rows]
    coef = coef.reshape(-1, k, problem.p)[rows]
    predicted += np.einsum("itj,ji->it", coef, problem.columns[: problem.p])
    predicted[before < problem.origins()] = np.nan
    whole = np.full((problem.n_given, k), np.nan)
    whole[problem.given] = predicted
    return whole
