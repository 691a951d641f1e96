"""One of many small regressions, with its statistics: what groups and windows share.

A model's *statistics* are one row: the standard error of each slope and of the intercept, and then
the three entries named below. An empty row means that none are wanted.
"""

import math
from typing import Any

import numpy as np

from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT
from fastreg.core.kernels.normal import ONE_PASS, factorise, solve_target
from fastreg.core.kernels.triangular import solve_lower
from fastreg.jit.decorators import Array, helper, inline, serial
from fastreg.jit.simd import dot

OK, SINGULAR, TOO_FEW_ROWS, NO_WEIGHT, UNCONVERGED = range(5)
R_SQUARED, N_ROWS, RANK = range(-3, 0)
LEAST_UNEXPLAINED = 1e-6  # A smaller share of y's squares leaves the RSS too few digits.
UNSOLVED = -1  # In place of a rank.

Sums = tuple[float, float, int]
"""A fit's residual and total sums of squares, and its rank."""


def status_of(is_full_rank: Any, freedom: Any) -> Any:
    """Of least squares, for numbers or arrays: OK, SINGULAR or TOO_FEW_ROWS."""
    return (1 - is_full_rank) * (SINGULAR + (TOO_FEW_ROWS - SINGULAR) * (freedom < 0))


@serial
def sort_codes(codes: Array, bounds: Array, rows: Array) -> None:
    """List the rows by code, in their own order within each, and fill the zeroed `bounds`.

    A row with a negative code is left out.
    """
    for code in codes:
        bounds[np.uint64(code + 1)] += code >= 0
    for g in range(1, len(bounds)):
        bounds[g] += bounds[g - 1]
    free = bounds.copy()
    for i in range(len(codes)):
        if codes[i] >= 0:
            code = np.uint64(codes[i])
            rows[np.uint64(free[code])] = i
            free[code] += 1


@inline
def _square_at(matrix: Array, packed: Array, j: int) -> float:
    """The squared length of row j. For the intercept, which is last, it is that of means·matrix."""
    if j < len(matrix):
        return dot(matrix[j], matrix[j], matrix.shape[1])
    square = 0.0
    for k in range(matrix.shape[1]):
        entry = 0.0
        for i in range(len(matrix)):
            entry += (packed[ORIGIN, i] + packed[OFFSET, i]) * matrix[i, k]
        square += entry * entry
    return square


@inline
def write_goodness(packed: Array, sums: Sums, statistics: Array) -> None:
    rss, tss, statistics[RANK] = sums
    statistics[R_SQUARED] = 1.0 - max(rss, 0.0) / tss if tss > 0.0 else math.nan
    statistics[N_ROWS] = packed[TOTALS, COUNT]


@helper
def _write_errors(packed: Array, whitening: Array, null: Array, noise: float, out: Array) -> None:
    """For noise of this variance. A term that the `null` directions move gets NaN."""
    p, hides_intercept = len(whitening), False
    for j in range(p + 1):
        variance = _square_at(whitening, packed, j) + (j == p) / packed[TOTALS, WEIGHT]
        # A constant column has a row of zeros. Unless it is zero itself, it hides the intercept.
        hides_intercept |= not variance and packed[ORIGIN, j] + packed[OFFSET, j] != 0.0
        is_known = _square_at(null, packed, j) < variance and not (j == p and hides_intercept)
        out[j] = math.sqrt(noise) * math.sqrt(variance) if is_known else math.nan


@helper
def write_errors(packed: Array, factor: Array, noise: float, whitening: Array, out: Array) -> None:
    """From the triangular factor of the cross-products. `whitening` is scratch."""
    for j in range(len(factor)):
        for k in range(len(factor)):
            whitening[j, k] = k == j
        solve_lower(factor, whitening[j], len(factor))
    _write_errors(packed, whitening, whitening[:, :0], noise, out)


@serial
def stacked_errors(factors: Array, whitening: Array, null: Array, noises: Array) -> Array:
    """The standard errors of each of a stack of problems."""
    errors = np.empty((len(factors), whitening.shape[1] + 1))
    for k in range(len(factors)):
        _write_errors(factors[k], whitening[k], null[k], noises[k], errors[k])
    return errors


@helper
def solve_cross_products(
    packed: Array, ridge: Array, centred: bool, space: Array, fit: Array, statistics: Array
) -> int:
    """Return the rank, or UNSOLVED if digits would be lost. `space` has 2p + 2 rows of p."""
    p, spare = len(ridge), packed[TOTALS, COUNT] - centred
    factor, whitening, scratch = space[:p], space[p : 2 * p], space[2 * p :]
    condition, rank = factorise(packed, ridge, factor, scratch)
    if condition > ONE_PASS:
        return UNSOLVED
    solve_target(packed, factor, 0, scratch[0], fit)
    if len(statistics):
        tss = packed[MATRIX + p, p]
        rss = tss - dot(scratch[0], scratch[0], p)
        if ridge[0]:
            rss -= ridge[0] * dot(fit, fit, p)
        elif spare > rank:
            if rss < LEAST_UNEXPLAINED * tss:
                return UNSOLVED
            write_errors(packed, factor, rss / (spare - rank), whitening, statistics)
        write_goodness(packed, (rss, tss, rank), statistics)
    return rank
