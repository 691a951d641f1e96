"""One small regression for each group of rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.kernels.moments import (
    COUNT,
    MATRIX,
    OFFSET,
    ORIGIN,
    TOTALS,
    WEIGHT,
    MomentsPlan,
    add_rows,
    clear,
    in_range,
)
from fastreg.core.kernels.normal import ONE_PASS, factorise, intercept_of
from fastreg.core.kernels.predict import row_dot
from fastreg.core.kernels.storage import BLOCK, new_block, share, tiled
from fastreg.core.kernels.triangular import solve_lower, solve_upper
from fastreg.data.designs import Design
from fastreg.jit.decorators import (
    Array,
    Borrowed,
    allocating,
    helper,
    inline,
    kernel,
    prange,
    serial,
    signed,
)
from fastreg.jit.simd import copy, dot
from fastreg.models.elastic_net.kernels.small import descend_on_moments, new_descent

OK, SINGULAR, TOO_FEW_ROWS, NO_WEIGHT, UNCONVERGED, DEFERRED = range(6)
"""A DEFERRED group is too large or too ill-conditioned for this kernel."""
MOST_WORK = 2e7


class Groups(NamedTuple):
    """Group g has positions starts[g] to starts[g + 1] of `rows`, which is empty if in order."""

    rows: Array
    starts: Array
    centred: bool
    fits: Array  # Groups × (columns + 1), the intercept last.
    errors: Array  # The same, or empty if no standard errors are wanted.
    status: Array


def status_of(is_full_rank: Any, freedom: Any) -> Any:
    """Of least squares, for numbers or arrays: OK, SINGULAR or TOO_FEW_ROWS."""
    return (1 - is_full_rank) * (SINGULAR + (TOO_FEW_ROWS - SINGULAR) * (freedom < 0))


_status_of = inline(status_of)


@serial
def sort_codes(codes: Array, starts: Array, rows: Array) -> None:
    """List the rows by code, in their own order within each."""
    free = starts.copy()
    for i in range(len(codes)):
        rows[free[codes[i]]] = i
        free[codes[i]] += 1


@helper
def _accumulate(data: Any, groups: Groups, g: int, packed: Array, block: Array) -> int:
    start, stop, width = groups.starts[g], groups.starts[g + 1], data[0].shape[1] + 1
    if (stop - start) * width * width > MOST_WORK:
        return DEFERRED
    clear(packed)
    plan = MomentsPlan(groups.rows, groups.rows[:0], groups.centred, False, 1)
    add_rows(data, plan, (start, stop, 0), (block, packed, packed[MATRIX:]), None)
    if not in_range(packed, width, False):
        return DEFERRED
    return OK if packed[TOTALS, WEIGHT] > 0.0 else NO_WEIGHT


@helper
def _standard_errors(packed: Array, factor: Array, variance: float, x: Array, out: Array) -> None:
    p = len(out) - 1
    for j in range(p + 1):
        for k in range(p):
            x[k] = (k == j) if j < p else packed[ORIGIN, k] + packed[OFFSET, k]
        solve_lower(factor, x, p)
        out[j] = math.sqrt(variance * (dot(x, x, p) + (j == p) / packed[TOTALS, WEIGHT]))
    for j in range(p):
        if factor[j, j] == math.inf:  # A constant column, which hides the intercept unless zero.
            out[j] = math.nan
            if packed[ORIGIN, j] + packed[OFFSET, j]:
                out[p] = math.nan


@helper
def _solve_ridge(groups: Groups, g: int, packed: Array, ridge: Array, space: Array) -> int:
    p, fit = len(ridge), groups.fits[g]
    spare = packed[TOTALS, COUNT] - groups.centred
    condition, rank = factorise(packed, ridge, space, space[p:])
    if condition > ONE_PASS:
        return DEFERRED
    copy(fit, packed[MATRIX + p], p)
    solve_lower(space, fit, p)
    rss = packed[MATRIX + p, p] - dot(fit, fit, p)
    solve_upper(space, fit, p)
    fit[p] = intercept_of(packed, fit, p, 0)
    if len(groups.errors) and spare > rank:
        if rss < 1e-6 * packed[MATRIX + p, p]:  # Too few of its digits are left.
            return DEFERRED
        _standard_errors(packed, space, rss / (spare - rank), space[p], groups.errors[g])
    return int(_status_of(rank == p or ridge[0] > 0.0, spare - p))


@allocating
def _workspace(p: int) -> tuple[Array, Array]:
    side = tiled(p + 1)
    return np.empty((MATRIX + side, side)), new_block(side, BLOCK + 8)


@helper
def _ridge_loop(data: Any, groups: Groups, turns: range, ridge: Array, spaces: Any) -> None:
    (packed, block), space = spaces
    for g in turns:
        status = _accumulate(data, groups, g, packed, block)
        groups.status[g] = _solve_ridge(groups, g, packed, ridge, space) if status == OK else status


@allocating
def _ridge_task(data: Any, groups: Groups, turns: range, alpha: float) -> None:
    p = data[0].shape[1]
    _ridge_loop(data, groups, turns, np.full(p, alpha), (_workspace(p), np.empty((p + 2, p))))


@kernel
def fit_ridge_groups(
    X: Design, y: Borrowed, weights: Borrowed, groups: Groups, alpha: float, cuts: Array
) -> None:
    """Fit least squares or ridge. Each task takes the groups between two `cuts`."""
    for task in prange(len(cuts) - 1):
        _ridge_task((X, y, weights), groups, range(cuts[task], cuts[task + 1]), alpha)


@allocating
def _elastic_net_task(data: Any, groups: Groups, turns: range, rules: Any) -> None:
    (packed, block), space = _workspace(data[0].shape[1]), new_descent(data[0].shape[1])
    for g in turns:
        status = _accumulate(data, groups, g, packed, block)
        if status == OK and not descend_on_moments(packed, rules, space, groups.fits[g])[0]:
            status = DEFERRED
        groups.status[g] = status


@kernel
def fit_elastic_net_groups(
    X: Design, y: Borrowed, weights: Borrowed, groups: Groups, rules: Any, cuts: Array
) -> None:
    """As `fit_ridge_groups`, where `rules` is (alpha, l1_ratio, tol, max_iter)."""
    for task in prange(len(cuts) - 1):
        _elastic_net_task((X, y, weights), groups, range(cuts[task], cuts[task + 1]), rules)


@inline
def _find(keys: Array, key: int) -> int:
    """Where a key is among sorted ones, or -1. Consecutive keys need no search."""
    guess = key - keys[0]
    if 0 <= guess < len(keys) and keys[guess] == key:
        return guess
    low, size = 0, len(keys)
    while size > 1:
        half = size >> 1
        low, size = low + half * (keys[low + half] <= key), size - half
    return low if keys[low] == key else -1


@helper
def _each_group(X: Array, given: Array, models: Any, span: tuple[int, int], out: Array) -> int:
    (keys, coef, intercept), failures = models, 0
    for i in range(span[0], span[1]):
        g = _find(keys, given[i])
        out[i] = row_dot(X, i, coef[g]) + intercept[g] if g >= 0 else np.nan
        failures += not abs(out[i]) < np.inf
    return failures


@kernel
def predict_groups(X: Borrowed, given: Borrowed, models: Design, out: Array, n_tasks: int) -> int:
    """As `predict_rows`, by the model of each row's integer key. An unknown key gives NaN.

    `models` is the sorted keys, and a row of coefficients and an intercept for each.
    """
    (keys, coef, intercept), failures = models, 0
    for task in prange(n_tasks):
        span = share(len(out), signed(task), n_tasks)
        failures += _each_group(X, given, (keys, coef, intercept), span, out)
    return failures
