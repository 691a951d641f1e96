"""The spectrum of a few columns, by one-sided Jacobi rotations of their Cholesky factor.

The method finds small eigenvalues to full precision whatever the columns' scales (Demmel and
Veselić, 1992).
"""

import math

import numpy as np

from fastreg.core.kernels.moments import MATRIX
from fastreg.core.kernels.normal import EPS, factorise
from fastreg.core.kernels.triangular import solve_upper
from fastreg.jit.decorators import Array, allocating, helper, serial
from fastreg.jit.simd import short_dot

_MOST_SWEEPS = 40  # About six are enough.


@helper
def _rotate(a: Array, b: Array) -> bool:
    """Make two vectors orthogonal. Return whether they were not so already."""
    aa, bb, ab = short_dot(a, a, len(a)), short_dot(b, b, len(a)), short_dot(a, b, len(a))
    if abs(ab) <= 4.0 * EPS * math.sqrt(aa) * math.sqrt(bb):
        return False
    gap = (bb - aa) / 2.0
    tangent = ab / (gap + math.copysign(math.hypot(gap, ab), gap))
    cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
    for j in range(len(a)):
        a[j], b[j] = cosine * (a[j] - tangent * b[j]), cosine * (b[j] + tangent * a[j])
    return True


@allocating
def fill_spectrum(
    packed: Array, metric: Array, values: Array, whitening: Array, targets: Array
) -> tuple[float, int]:
    """Fill the zeroed arrays of a `Spectrum`, up to its rank. Return the condition and the rank.

    `metric` is the penalty's diagonal metric, or empty.
    """
    p, rank = len(values), 0
    factor = np.zeros((p, p))
    condition = factorise(packed, values, factor, np.empty((2, p)))[0]
    for i in range(p):
        if condition < math.inf and factor[i, i] < math.inf:
            for j in range(i + 1):
                whitening[rank, j] = factor[i, j] / (metric[i] if len(metric) else 1.0)
            rank += 1
    for _ in range(_MOST_SWEEPS):
        rotations = 0
        for i in range(rank):
            for j in range(i):
                rotations += _rotate(whitening[i], whitening[j])
        if not rotations:
            break
    for i in range(rank):
        row = whitening[i]
        values[i] = short_dot(row, row, p)
        for j in range(p):
            row[j] /= math.sqrt(values[i])
        solve_upper(factor, row, p)
        for t in range(len(targets)):
            targets[t, i] = short_dot(row, packed[MATRIX + p + t], p)
    return condition, rank


@serial
def decompose_small(
    packed: Array, metric: Array, values: Array, whitening: Array, targets: Array
) -> tuple[float, int]:
    return fill_spectrum(packed, metric, values, whitening, targets)
