"""One small regression for each group of rows."""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels import moments
from fastreg.core.kernels.many import (
    NO_WEIGHT,
    OK,
    UNSOLVED,
    solve_cross_products,
    status_of,
    write_goodness,
)
from fastreg.core.kernels.moments import COUNT, MATRIX, TOTALS, WEIGHT
from fastreg.core.kernels.predict import row_dot
from fastreg.core.kernels.storage import BLOCK, Rows, new_block, share, tiled
from fastreg.data.designs import Design
from fastreg.jit.decorators import (
    Array,
    Borrowed,
    allocating,
    allocating_by_storage,
    helper,
    inline,
    kernel,
    prange,
    serial,
    signed,
)
from fastreg.jit.simd import dot
from fastreg.models.elastic_net.kernels.small import descend_on_moments, new_descent
from fastreg.models.elastic_net.kernels.tables import Rules

DEFERRED = -1
"""The status of a group too large or too ill-conditioned for the routes that have tried it."""
_MOST_WORK = 2e7  # Past this many multiply-adds, a group is worth threads of its own.

Models = tuple[Array, Array, Array]
"""Sorted keys, with a row of coefficients and an intercept for each."""


class Groups(NamedTuple):
    """Group g has positions starts[g] to starts[g + 1] of `rows`, which is empty if in order."""

    rows: Array
    starts: Array
    centred: bool
    fits: Array  # Groups × (columns + 1), the intercept last.
    statistics: Array  # A row for each group, as in `core.kernels.many`.
    status: Array


_status_of = inline(status_of)


@helper
def _accumulate(
    data: Rows, groups: Groups, g: int, packed: Array, block: Array, factored: bool | None
) -> int:
    """Fill in a group's moments, and return its status so far. See `add_rows` for `factored`."""
    start, stop, width = groups.starts[g], groups.starts[g + 1], data[0].shape[1] + 1
    if (stop - start) * width * width > _MOST_WORK:
        return DEFERRED
    moments.clear(packed)
    plan = moments.MomentsPlan(groups.rows, groups.rows[:0], groups.centred, bool(factored), 1)
    moments.add_rows(data, plan, (start, stop, 0), (block, packed, packed[MATRIX:]), factored)
    if not moments.in_range(packed, width, plan.factored):
        return DEFERRED
    return OK if packed[TOTALS, WEIGHT] > 0.0 else NO_WEIGHT


@helper
def _solve_ridge(groups: Groups, g: int, packed: Array, ridge: Array, space: Array) -> int:
    fit, statistics, p = groups.fits[g], groups.statistics[g], len(ridge)
    rank = solve_cross_products(packed, ridge, groups.centred, space, fit, statistics)
    if rank == UNSOLVED:
        return DEFERRED
    return int(_status_of(rank == p or ridge[0] > 0.0, packed[TOTALS, COUNT] - groups.centred - p))


@helper
def _residual_squares(packed: Array, fit: Array) -> float:
    p, rss = len(fit) - 1, packed[MATRIX + len(fit) - 1, len(fit) - 1]
    for j in range(p):
        cross = dot(packed[MATRIX + j], fit, j) - packed[MATRIX + p, j]
        rss += fit[j] * (fit[j] * packed[MATRIX + j, j] + 2.0 * cross)
    return float(rss)


@allocating
def _workspace(p: int) -> tuple[Array, Array]:
    side = tiled(p + 1)
    return np.empty((MATRIX + side, side)), new_block(side, BLOCK + 8)


@helper
def _ridge_loop(data: Rows, groups: Groups, run: range, spaces: tuple[Array, ...]) -> None:
    """As a helper, this loop counts no references, which would add a third to its time."""
    packed, block, ridge, space = spaces
    for g in run:
        status = _accumulate(data, groups, g, packed, block, None)
        groups.status[g] = _solve_ridge(groups, g, packed, ridge, space) if status == OK else status


@allocating_by_storage
def _fit_run(alpha: float, data: Rows, groups: Groups, run: range) -> None:
    p = data[0].shape[1]
    _ridge_loop(data, groups, run, (*_workspace(p), np.full(p, alpha), np.empty((2 * p + 2, p))))


@_fit_run.of(Rules)
def _fit_elastic_net_run(rules: Rules, data: Rows, groups: Groups, run: range) -> None:
    p = data[0].shape[1]
    (packed, block), space = _workspace(p), new_descent(p)
    for g in run:
        status = _accumulate(data, groups, g, packed, block, None)
        if status == OK and not descend_on_moments(packed, rules, space, groups.fits[g])[0]:
            status = DEFERRED
        if status == OK:
            sums = _residual_squares(packed, groups.fits[g]), packed[MATRIX + p, p], p
            write_goodness(packed, sums, groups.statistics[g])
        groups.status[g] = status


@kernel
def fit_each_group(
    X: Design, y: Borrowed, weights: Borrowed, groups: Groups, penalty: float | Rules, cuts: Array
) -> None:
    """Fit ridge at an alpha, or the elastic net. Each task takes the groups between two `cuts`."""
    for task in prange(len(cuts) - 1):
        _fit_run(penalty, (X, y, weights), groups, range(cuts[task], cuts[task + 1]))


@serial
def factor_groups(
    X: Design, y: Borrowed, weights: Borrowed, groups: Groups, chosen: Array
) -> tuple[Array, Array]:
    """The packed QR factors of the chosen groups, and which of them can be solved."""
    (packed, block), data = _workspace(X.shape[1]), (X, y, weights)
    factors, is_usable = np.empty((len(chosen), *packed.shape)), np.empty(len(chosen), np.bool_)
    for k in range(len(chosen)):
        # Only cross-products show a column too small to square. QR would take it for zeros.
        is_usable[k] = _accumulate(data, groups, chosen[k], packed, block, None) == OK
        _accumulate(data, groups, chosen[k], factors[k], block, True)
    return factors, is_usable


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
def _each_group(X: Array, given: Array, models: Models, span: tuple[int, int], out: Array) -> int:
    (keys, coef, intercept), failures = models, 0
    for i in range(span[0], span[1]):
        g = _find(keys, given[i])
        out[i] = row_dot(X, i, coef[g]) + intercept[g] if g >= 0 else np.nan
        failures += not abs(out[i]) < np.inf
    return failures


@kernel
def predict_groups(X: Borrowed, given: Borrowed, models: Design, out: Array, n_tasks: int) -> int:
    """As `predict_rows`, by the model of each row's integer key. An unknown key gives NaN.

    `models` are `Models`, which may be read-only and in any layout.
    """
    (keys, coef, intercept), failures = models, 0
    for task in prange(n_tasks):
        span = share(len(out), signed(task), n_tasks)
        failures += _each_group(X, given, (keys, coef, intercept), span, out)
    return failures
