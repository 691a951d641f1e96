"""The normal equations by Cholesky, with the verdict on whether they can be trusted."""

import math

import numpy as np

from fastreg.core.kernels.cholesky import Gram, factor_rows
from fastreg.core.kernels.doubled import HIGH, LOW, add_gradients, centre_gradient, take_step
from fastreg.core.kernels.moments import (
    MATRIX,
    OFFSET,
    ORIGIN,
    TOTALS,
    WEIGHT,
    accumulate_small,
    multiply_out,
)
from fastreg.core.kernels.storage import width_of
from fastreg.core.kernels.triangular import condition_estimate, solve_both, solve_lower, solve_upper
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, Borrowed, allocating, helper, inline, serial
from fastreg.jit.simd import copy, dot, fill

EPS = 2.0**-52
STORAGE_NOISE = 2 * EPS  # A spread this small, relative to the mean, is rounding and not data.

# Limits on the `condition_estimate`. The error of a solve is about EPS times it.
ONE_PASS = 2e3
ONE_REFINEMENT = 1e5
REUSABLE = 1e6  # Up to here, a Cholesky factor can stand in for QR's in later work.
REFINABLE = 1e11


@inline
def storage_noise(packed: Array, j: int) -> float:
    """The sum of squares that rounding alone could give column j."""
    mean = packed[ORIGIN, j] + packed[OFFSET, j]
    return (STORAGE_NOISE * mean) ** 2 * packed[TOTALS, WEIGHT]


@helper
def factor_packed(packed: Array, ridge: Array, factor: Array, noise: Array) -> int:
    """Factor the cross-products plus diag(ridge). Return the varying columns, or -1 on failure."""
    for j in range(len(ridge)):
        noise[j] = storage_noise(packed, j)
    return factor_rows(Gram(packed[MATRIX:], ridge, noise, 0.0), factor, 0, len(ridge))


@helper
def factorise(packed: Array, ridge: Array, factor: Array, scratch: Array) -> tuple[float, int]:
    """The condition and the result of `factor_packed`. `scratch` has two rows."""
    rank, norms = factor_packed(packed, ridge, factor, scratch[0]), scratch[0]
    if rank < 0:
        return math.inf, 0
    for j in range(len(ridge)):
        norms[j] = math.sqrt(packed[MATRIX + j, j] + ridge[j]) if factor[j, j] < math.inf else 0.0
    return condition_estimate(factor, norms, scratch[1], len(ridge)), rank


@serial
def factorise_packed(packed: Array, ridge: Array, factor: Array) -> tuple[float, int]:
    return factorise(packed, ridge, factor, np.empty((2, len(ridge))))


@inline
def intercept_of(packed: Array, coef: Array, p: int, target: int) -> float:
    """The intercept that goes with a target's coefficients."""
    near: float = packed[ORIGIN, p + target] - dot(packed[ORIGIN], coef, p)
    return near + (packed[OFFSET, p + target] - dot(packed[OFFSET], coef, p))


@helper
def solve_target(packed: Array, factor: Array, target: int, projection: Array, fit: Array) -> None:
    """Fill one target's fit, with the intercept last, from the factor L of the cross-products.

    `projection` gets L⁻¹Xᵀy, whose squares add up to what the fit explains. It may be empty.
    """
    p = len(fit) - 1
    copy(fit, packed[MATRIX + p + target], p)
    solve_lower(factor, fit, p)
    copy(projection, fit, min(len(projection), p))
    solve_upper(factor, fit, p)
    fit[p] = intercept_of(packed, fit, p, target)


@helper
def _solve_targets(packed: Array, factor: Array, solution: Array, step: Array) -> None:
    """Fill a zeroed solution, targets × 2 × (columns + 1), from packed moments and their factor."""
    p = solution.shape[2] - 1
    for t in range(len(solution)):
        solve_target(packed, factor, t, step[:0], step)
        # Taken as a step from the mean of y, the slopes give an intercept in doubled precision.
        solution[t, HIGH, p], solution[t, LOW, p] = packed[ORIGIN, p + t], packed[OFFSET, p + t]
        take_step(solution[t], step, packed, 0.0)


@serial
def solve_packed(packed: Array, factor: Array, solution: Array) -> None:
    _solve_targets(packed, factor, solution, np.empty(len(factor) + 1))


@allocating
def _solve_small(
    packed: Array, alpha: float, most: float, solution: Array
) -> tuple[int, Array, Array]:
    """Fill a zeroed solution. Return the rank (-1 past `most` condition), factor and scratch."""
    p = solution.shape[2] - 1
    factor = np.zeros((p + 3, p + 1))
    ridge, scratch = factor[-1][:p], factor[-3:-1]
    fill(ridge, alpha, p)
    (condition, rank), step = factorise(packed, ridge, factor, scratch), scratch[0]
    if not condition <= most:
        return -1, factor, step
    _solve_targets(packed, factor, solution, step)
    return rank, factor, step


@serial
def solve_factored(factored: Array, alpha: float, solution: Array) -> int:
    """Solve small factored packed moments in one call. The result is as from `fit_small`."""
    packed = np.empty(factored.shape)
    multiply_out(factored, packed, solution.shape[2] - 1 + len(solution))
    return _solve_small(packed, alpha, ONE_PASS, solution)[0]


@serial
def fit_small(
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    alpha: float,
    centred: bool,
    packed: Array,
    solution: Array,
) -> int:
    """A whole refined fit in one call. Return the rank, or -1 if it needs a more careful route."""
    p, k, data = width_of(X), y.shape[1], (X, y, weights)
    if not accumulate_small(data, centred, packed):
        return -1
    rank, factor, step = _solve_small(packed, alpha, ONE_REFINEMENT, solution)
    if rank < 0:
        return -1
    gradients = np.zeros(solution.shape)
    add_gradients(data, (0, len(y)), solution, gradients)
    for t in range(k):
        centre_gradient(gradients[t], packed, step)
        for j in range(p):
            step[j] -= alpha * solution[t, HIGH, j]
        solve_both(factor, step, p)
        take_step(solution[t], step, packed, step[p] / packed[TOTALS, WEIGHT] if centred else 0.0)
    return rank
