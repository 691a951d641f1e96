"""Exact leave-one-out residuals of ridge: each is the residual over one minus the leverage.

Both models sum the weighted squared residuals, targets × alphas. Their `kept` takes the residuals
times √weight, targets × alphas × rows, unless it has no rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.kernels.moments import MATRIX, TOTALS, WEIGHT
from fastreg.core.kernels.normal import factor_packed, factorise, intercept_of
from fastreg.core.kernels.products import mix_rows
from fastreg.core.kernels.scores import ROWS, load_centred, sum_scores, weigh
from fastreg.core.kernels.storage import fill_block, from_both_ends, new_block, width_of
from fastreg.core.kernels.triangular import solve_lower, solve_upper
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, serial, signed
from fastreg.jit.simd import LANES, copy, dot, fma, if_less, load, splat, store

LEAST_FREEDOM = 1e-6  # Of one minus a ridge leverage. Less keeps too few digits, and gives NaN.


class Factors(NamedTuple):
    """A Cholesky factor L for each alpha."""

    packed: Array
    factors: Array
    projections: Array  # L⁻¹·Xᵀy, alphas × targets × columns.
    centred: bool
    kept: Array


class Shrinkage(NamedTuple):
    """Every alpha, from the scores U of the design.

    The residual and one minus the leverage are written as those of least squares plus what the
    penalty gives up, so that a small alpha cancels nothing.
    """

    centres: Array  # The two header rows of X's means.
    y_means: Array
    whitening: Array  # Takes a centred row to its scores. Empty if X is U already.
    given_up: Array  # α/(s² + α), alphas × rank, and then a row of ones.
    shortfalls: Array  # For each target, `given_up` times its coordinates.
    intercept_leverage: float  # Of a unit weight.
    interpolates: bool  # Whether least squares leaves no residual.
    is_shifted: bool  # Whether a small ridge stands in for least squares.
    least_freedom: Array  # For each alpha: if one minus a leverage is less, the residual is NaN.
    kept: Array


@inline
def _tally(errors: Array, t: int, a: int, span: tuple[int, int], sums: Array, kept: Array) -> None:
    sums[t, a] += dot(errors, errors, span[1])
    if kept.shape[2]:
        copy(kept[t, a, span[0] :], errors, span[1])


@helper
def _add_block(data: Any, S: Shrinkage, span: Any, blocks: Any, sums: Array) -> None:
    (_, y, weights), (start, count), (rows, scores, squares, freedom, errors) = data, span, blocks
    alphas, rank = len(S.given_up) - 1, S.given_up.shape[1]
    roots, base = rows[-1], rows[-2]
    for j in range(0 if len(S.whitening) else rank):
        copy(scores[j], rows[j], count)
    weigh(rows, S.whitening.shape[1], S.centres, weights, span)
    mix_rows(S.whitening, rows, scores, count)
    for j in range(rank):
        for i in range(0, count, LANES):
            store(squares, (j, i), load(scores, (j, i)) * load(scores, (j, i)))
    mix_rows(S.given_up, squares, freedom, count)
    for i in range(count):
        left = 1.0 - S.intercept_leverage * roots[i] * roots[i] - freedom[alphas, i]
        if S.is_shifted:
            left = left if left >= LEAST_FREEDOM else math.nan
        elif (S.interpolates and roots[i]) or left < 1e-12:
            left = 0.0  # Least squares fits this row exactly, and the rest is rounding.
        freedom[alphas, i] = left
    for t in range(y.shape[1]):
        mix_rows(S.shortfalls[t], scores, errors, count)
        for i in range(count):
            residual = roots[i] * (y[start + i, t] - S.y_means[t]) - errors[alphas, i]
            base[i] = residual if freedom[alphas, i] else 0.0
        for a in range(alphas):
            for i in range(0, count, LANES):
                divisor = load(freedom, (a, i)) + load(freedom, (alphas, i))
                divisor = if_less(divisor, S.least_freedom[a], math.nan, divisor)
                store(errors, (a, i), (load(errors, (a, i)) + load(base, i)) / divisor)
            _tally(errors[a], t, a, span, sums, S.kept)


@sum_scores.of(Shrinkage)
def _sum_shrunk(S: Shrinkage, data: Any, start: int, stop: int, sums: Array) -> None:
    (alphas, rank), length, every = S.given_up.shape, ROWS + 8, np.empty(0, np.int64)
    rows, scores = new_block(width_of(data[0]), length), new_block(rank + 1, length)
    outputs = new_block(alphas + 1, length), new_block(alphas + 1, length)
    blocks = rows, scores, new_block(rank, length), outputs[0], outputs[1]
    for first in range(start, stop, ROWS):
        count = min(ROWS, stop - first)
        fill_block(data[0], every, first, count, rows)
        _add_block(data, S, (first, count), blocks, sums)


@serial
def solve_each(F: Factors, alphas: Array, scales: Array, fits: Array) -> float:
    """Fill the projections, and the fits: targets × alphas × (columns + 1).

    Unless `alphas` is empty, fill the factors first, and return their worst condition. `scales` is
    the penalty's metric, or empty.
    """
    p, worst, least = F.factors.shape[1], 0.0, math.inf
    scratch = np.empty((3, p))
    for a in range(len(alphas) - 1, -1, -1):
        for j in range(p):
            scratch[2, j] = alphas[a] * (scales[j] * scales[j] if len(scales) else 1.0)
        if alphas[a] < least:  # More ridge can only lower the condition.
            worst, least = factorise(F.packed, scratch[2], F.factors[a], scratch)[0], alphas[a]
        elif factor_packed(F.packed, scratch[2], F.factors[a], scratch[0]) < 0:
            return math.inf
    for a in range(len(F.factors)):
        for t in range(len(fits)):
            projection, fit = F.projections[a, t], fits[t, a]
            copy(projection, F.packed[MATRIX + p + t], p)
            solve_lower(F.factors[a], projection, p)
            copy(fit, projection, p)
            solve_upper(F.factors[a], fit, p)
            fit[p] = intercept_of(F.packed, fit, p, t)
    return worst


@helper
def _substitute(factor: Array, rows: Array, scores: Array, count: int) -> None:
    """scores = L⁻¹·rows."""
    for top in range(0, len(factor), 4):
        mix_rows(factor[top : top + 4, :top], scores, scores[top:], count)
        for j in range(top, min(top + 4, len(factor))):
            inverse = 1.0 / factor[j, j]
            for i in range(0, count, LANES):
                left = load(rows, (j, i)) - load(scores, (j, i))
                for k in range(top, j):
                    left = fma(-factor[j, k], load(scores, (k, i)), left)
                store(scores, (j, i), left * inverse)


@helper
def _add_alpha(F: Factors, a: int, span: Any, blocks: Any, sums: Array) -> None:
    (rows, scores, errors), p, count = blocks, F.factors.shape[1], span[1]
    _substitute(F.factors[a], rows, scores, count)
    mix_rows(F.projections[a], scores, errors, count)
    for i in range(0, count, LANES):
        roots, even, odd = load(rows[-1], i), splat(0.0), splat(0.0)
        for j in range(p):
            even, odd = odd, fma(load(scores, (j, i)), load(scores, (j, i)), even)
        freedom = 1.0 - roots * roots * (F.centred / F.packed[TOTALS, WEIGHT]) - (even + odd)
        freedom = if_less(freedom, LEAST_FREEDOM, math.nan, freedom)
        for t in range(len(sums)):
            store(errors, (t, i), (load(rows, (p + t, i)) - load(errors, (t, i))) / freedom)
    for t in range(len(sums)):
        _tally(errors[t], t, a, span, sums, F.kept)


@sum_scores.of(Factors)
def _sum_factored(F: Factors, data: Any, start: int, stop: int, sums: Array) -> None:
    p, every = F.factors.shape[1], np.empty(0, np.int64)
    rows = new_block(p + len(sums), ROWS + 8)
    blocks = rows, new_block(p + 1, ROWS + 8), new_block(len(sums) + 1, ROWS + 8)
    for first in range(start, stop, ROWS):
        span = first, min(ROWS, stop - first)
        load_centred(data, F.packed, span, every, rows)
        for a in range(len(F.factors)):
            _add_alpha(F, a, span, blocks, sums)


@allocating
def _invert_columns(factor: Array, first: int, diagonal: Array) -> None:
    size = len(factor) - first
    count = min(ROWS, size)
    units, inverse = new_block(size, ROWS + 8), new_block(size + 1, ROWS + 8)
    for i in range(count):
        units[i, i] = 1.0
    _substitute(factor[first:, first:], units, inverse, count)
    for j in range(size):
        for i in range(count):
            diagonal[first + i] += inverse[j, i] * inverse[j, i]


@kernel
def invert_diagonal(factor: Array, span: tuple[int, int], diagonal: Array) -> None:
    """Add the diagonal of (L·Lᵀ)⁻¹ to a span of runs, each of `ROWS` entries."""
    for task in prange(span[1] - span[0]):
        _invert_columns(
            factor, ROWS * (span[0] + from_both_ends(signed(task), span[1] - span[0])), diagonal
        )
