"""The small steps of a summary, which as NumPy calls would cost more than its passes over X."""

import math

from fastreg.core.kernels.moments import OFFSET, ORIGIN
from fastreg.jit.decorators import Array, serial


@serial
def fill_sandwich(header: Array, whitening: Array, coef: Array, matrix: Array) -> float:
    """Fill a `Sandwich`'s zeroed matrix. Return the mean of y, less the slopes' part of it."""
    p = len(coef)
    matrix[-1, p], near, far = 1.0, header[ORIGIN, p], header[OFFSET, p]
    for j in range(p):
        for k in range(len(matrix) - 1):
            matrix[k, j] = whitening[j, k]
        matrix[-1, j] = -coef[j]
        near, far = near - header[ORIGIN, j] * coef[j], far - header[OFFSET, j] * coef[j]
    return float(near + far)


@serial
def tabulate(coef: Array, covariance: Array, reach: float, tests: Array, bounds: Array) -> None:
    """Fill `tests` with rows of standard errors, t and -|t|, and `bounds` with the intervals."""
    for j in range(len(coef)):
        error = math.sqrt(covariance[j, j])
        tests[0, j], tests[1, j], tests[2, j] = error, coef[j] / error, -abs(coef[j] / error)
        bounds[j, 0], bounds[j, 1] = coef[j] - reach * error, coef[j] + reach * error
