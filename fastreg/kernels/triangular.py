"""Lower-triangular factors L of a Gram matrix L·Lᵀ: build, update, solve, and judge them."""

import math

import numpy as np

from fastreg.kernels.jit import Array, helper, inline, serial
from fastreg.kernels.simd import add_scaled, dot


@helper
def absorb(factor: Array, block: Array, width: int, length: int) -> None:
    """Fold a block's observations into the factor by Householder reflections, destroying them."""
    for j in range(width):
        square = dot(block[j], block[j], length)
        if square < 1e-300:
            continue
        old = factor[j, j]
        factor[j, j] = new = -math.copysign(math.sqrt(old * old + square), old)
        head = old - new
        gain = 1.0 / (new * head)
        for k in range(j + 1, width):
            step = (head * factor[k, j] + dot(block[j], block[k], length)) * gain
            factor[k, j] += step * head
            add_scaled(block[k], step, block[j], length)


@helper
def solve_lower(factor: Array, x: Array, size: int) -> None:
    """x ← L⁻¹x."""
    for i in range(size):
        x[i] = (x[i] - dot(factor[i], x, i)) / factor[i, i]


@helper
def solve_upper(factor: Array, x: Array, size: int) -> None:
    """x ← L⁻ᵀx."""
    for i in range(size - 1, -1, -1):
        x[i] /= factor[i, i]
        add_scaled(x, -x[i], factor[i], i)


@inline
def solve_both(factor: Array, x: Array, size: int) -> None:
    """x ← (L·Lᵀ)⁻¹x."""
    solve_lower(factor, x, size)
    solve_upper(factor, x, size)


@inline
def complete_row(factor: Array, i: int) -> float:
    """Turn row i from Gram entries into Cholesky ones, and return its squared pivot."""
    solve_lower(factor, factor[i], i)
    return factor[i, i] - dot(factor[i], factor[i], i)  # type: ignore[no-any-return]


@helper
def inflation(factor: Array, norms: Array, scratch: Array, size: int) -> float:
    """Estimate 1/λmin of the Gram matrix of columns divided by `norms`, by inverse iteration.

    Rounding errors in that matrix grow by this much in a solve. A column of infinite pivot is out.
    """
    estimate = 1.0
    for j in range(size):
        scratch[j] = (j * 0.6180339887498949 + 0.29) % 1.0 - 0.5
        estimate = max(estimate, (norms[j] / factor[j, j]) ** 2)
    for _ in range(2):
        before = dot(scratch, scratch, size)
        for j in range(size):
            scratch[j] *= norms[j]
        solve_both(factor, scratch, size)
        for j in range(size):
            scratch[j] *= norms[j]
        after = dot(scratch, scratch, size)
        if not after < math.inf:
            return math.inf
        if after > 0.0:
            estimate = max(estimate, math.sqrt(after / before))
    return estimate


@serial
def estimate_inflation(factor: Array, norms: Array) -> float:
    return inflation(factor, norms, np.empty(len(norms)), len(norms))


@serial
def solve_rows(factor: Array, rows: Array) -> None:
    """Apply (L·Lᵀ)⁻¹ to each row, in place."""
    for t in range(len(rows)):
        solve_both(factor, rows[t], rows.shape[1])


@serial
def project_rows(factor: Array, rows: Array) -> None:
    """Apply L⁻¹ to each row, in place."""
    for t in range(len(rows)):
        solve_lower(factor, rows[t], rows.shape[1])
