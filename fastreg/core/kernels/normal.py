"""The normal equations by Cholesky, with the verdict on whether they can be trusted."""

import math

import numpy as np

from fastreg.core.kernels.cholesky import Gram, factor_rows
from fastreg.core.kernels.doubled import add_gradients, centre_gradient, take_step
from fastreg.core.kernels.moments import (
    MATRIX,
    OFFSET,
    ORIGIN,
    TOTALS,
    WEIGHT,
    multiply_out,
    summarise_small,
)
from fastreg.core.kernels.storage import width_of
from fastreg.core.kernels.triangular import inflation, solve_both
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, Borrowed, allocating, helper, inline, serial
from fastreg.jit.simd import copy, dot, fill

EPS = 2.0**-52
STORAGE_NOISE = 2 * EPS  # A spread this small, relative to the mean, is rounding and not data.

# Limits on `inflation`. The error of a solve is about EPS times it.
ONE_PASS = 2e3
ONE_REFINEMENT = 1e5
REFINABLE = 1e11


@inline
def storage_noise(summary: Array, j: int) -> float:
    """The sum of squares that rounding alone could give column j."""
    mean = summary[ORIGIN, j] + summary[OFFSET, j]
    return (STORAGE_NOISE * mean) ** 2 * summary[TOTALS, WEIGHT]


@helper
def factor_summary(summary: Array, ridge: Array, factor: Array, noise: Array) -> int:
    """Factor the cross-products plus diag(ridge). Return the varying columns, or -1 on failure."""
    for j in range(len(ridge)):
        noise[j] = storage_noise(summary, j)
    return factor_rows(Gram(summary[MATRIX:], ridge, noise, 0.0), factor, 0, len(ridge))


@helper
def factorise(summary: Array, ridge: Array, factor: Array, scratch: Array) -> tuple[float, int]:
    """The inflation and the result of `factor_summary`. `scratch` has two rows."""
    rank, norms = factor_summary(summary, ridge, factor, scratch[0]), scratch[0]
    if rank < 0:
        return math.inf, 0
    for j in range(len(ridge)):
        norms[j] = math.sqrt(summary[MATRIX + j, j] + ridge[j]) if factor[j, j] < math.inf else 0.0
    return inflation(factor, norms, scratch[1], len(ridge)), rank


@serial
def factorise_summary(summary: Array, ridge: Array, factor: Array) -> tuple[float, int]:
    return factorise(summary, ridge, factor, np.empty((2, len(ridge))))


@helper
def _solve_targets(summary: Array, factor: Array, solution: Array, step: Array) -> None:
    """Fill a zeroed solution, targets × 2 × (columns + 1), from a factored summary."""
    p = solution.shape[2] - 1
    for t in range(len(solution)):
        copy(step, summary[MATRIX + p + t], p)
        solve_both(factor, step, p)
        solution[t, 0, p], solution[t, 1, p] = summary[ORIGIN, p + t], summary[OFFSET, p + t]
        take_step(solution[t], step, summary, 0.0)


@serial
def solve_summary(summary: Array, factor: Array, solution: Array) -> None:
    _solve_targets(summary, factor, solution, np.empty(len(factor)))


@allocating
def _solve_small(
    summary: Array, alpha: float, most: float, solution: Array
) -> tuple[int, Array, Array]:
    """Fill a zeroed solution. Return the rank (-1 past `most` inflation), factor and scratch."""
    p = solution.shape[2] - 1
    factor = np.zeros((p + 3, p + 1))
    ridge, scratch = factor[-1][:p], factor[-3:-1]
    fill(ridge, alpha, p)
    growth, rank = factorise(summary, ridge, factor, scratch)
    if growth <= most:
        _solve_targets(summary, factor, solution, scratch[0])
    return rank if growth <= most else -1, factor, scratch[0]


@serial
def solve_factored(factored: Array, alpha: float, solution: Array) -> int:
    """Solve a small factored summary in one call. The result is as from `fit_small`."""
    summary = np.empty(factored.shape)
    multiply_out(factored, summary, solution.shape[2] - 1 + len(solution))
    return _solve_small(summary, alpha, ONE_PASS, solution)[0]


@serial
def fit_small(
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    alpha: float,
    centred: bool,
    summary: Array,
    solution: Array,
) -> int:
    """A whole refined fit in one call. Return the rank, or -1 if it needs a more careful route."""
    p, k, data = width_of(X), y.shape[1], (X, y, weights)
    if not summarise_small(data, centred, summary):
        return -1
    rank, factor, step = _solve_small(summary, alpha, ONE_REFINEMENT, solution)
    if rank < 0:
        return -1
    gradients = np.zeros(solution.shape)
    add_gradients(data, (0, len(y)), solution, gradients)
    for t in range(k):
        centre_gradient(gradients[t], summary, step)
        for j in range(p):
            step[j] -= alpha * solution[t, 0, j]
        solve_both(factor, step, p)
        take_step(solution[t], step, summary, step[p] / summary[TOTALS, WEIGHT] if centred else 0.0)
    return rank


@inline
def intercept_of(summary: Array, coef: Array, p: int, target: int) -> float:
    """The intercept that goes with a target's coefficients."""
    near: float = summary[ORIGIN, p + target] - dot(summary[ORIGIN], coef, p)
    return near + (summary[OFFSET, p + target] - dot(summary[OFFSET], coef, p))
