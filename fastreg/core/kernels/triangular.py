"""Lower-triangular factors L of a Gram matrix L·Lᵀ: build, update, solve, and judge them."""

import math

import numpy as np

from fastreg.jit.decorators import Array, helper, inline, serial
from fastreg.jit.simd import (
    LANES,
    Vector,
    add_scaled,
    dot,
    fma,
    load,
    short_dot,
    splat,
    store,
    total,
)


@helper
def _reflect(factor: Array, block: Array, j: int, stop: int, length: int) -> tuple[float, float]:
    """Reflect column j into the factor, and apply that to the columns before `stop`.

    Returns the reflector's entry in the factor's row, and its gain.
    """
    square = dot(block[j], block[j], length)
    if square < 1e-300:
        return 0.0, 0.0
    old = factor[j, j]
    factor[j, j] = new = -math.copysign(math.sqrt(old * old + square), old)
    head = old - new
    gain = 1.0 / (new * head)
    for k in range(j + 1, stop):
        step = (head * factor[k, j] + dot(block[j], block[k], length)) * gain
        factor[k, j] += step * head
        add_scaled(block[k], step, block[j], length)
    return head, gain


@inline
def _steps(
    row: Array,
    products: tuple[Vector, ...],
    reflectors: tuple[tuple[float, float], ...],
    overlaps: tuple[float, ...],
) -> tuple[float, ...]:
    """How far four reflections in turn move a column, given its products with them."""
    (ha, ga), (hb, gb), (hc, gc), (hd, gd) = reflectors
    ab, ac, ad, bc, bd, cd = overlaps
    a = (ha * row[0] + total(products[0])) * ga
    b = (hb * row[1] + total(products[1]) + a * ab) * gb
    c = (hc * row[2] + total(products[2]) + a * ac + b * bc) * gc
    d = (hd * row[3] + total(products[3]) + a * ad + b * bd + c * cd) * gd
    row[0], row[1], row[2], row[3] = (
        row[0] + a * ha,
        row[1] + b * hb,
        row[2] + c * hc,
        row[3] + d * hd,
    )
    return a, b, c, d


@helper
def _reflect_four(factor: Array, block: Array, j: int, width: int, length: int) -> None:
    """`_reflect` four columns, and then apply all four to two of the others at a time."""
    stop = j + 4 + (width - j) % 2
    first, second = (
        _reflect(factor, block, j, stop, length),
        _reflect(factor, block, j + 1, stop, length),
    )
    third, fourth = (
        _reflect(factor, block, j + 2, stop, length),
        _reflect(factor, block, j + 3, stop, length),
    )
    A, B, C, D = block[j], block[j + 1], block[j + 2], block[j + 3]
    overlaps = (
        dot(A, B, length),
        dot(A, C, length),
        dot(A, D, length),
        dot(B, C, length),
        dot(B, D, length),
        dot(C, D, length),
    )
    for k in range(stop, width, 2):
        U, V = block[k], block[k + 1]
        ua = ub = uc = ud = va = vb = vc = vd = splat(0.0)
        for i in range(0, length, LANES):
            a, b, c, d, u, v = (
                load(A, i),
                load(B, i),
                load(C, i),
                load(D, i),
                load(U, i),
                load(V, i),
            )
            ua, ub, uc, ud = fma(u, a, ua), fma(u, b, ub), fma(u, c, uc), fma(u, d, ud)
            va, vb, vc, vd = fma(v, a, va), fma(v, b, vb), fma(v, c, vc), fma(v, d, vd)
        reflectors = first, second, third, fourth
        s = _steps(factor[k, j:], (ua, ub, uc, ud), reflectors, overlaps)
        t = _steps(factor[k + 1, j:], (va, vb, vc, vd), reflectors, overlaps)
        for i in range(0, length, LANES):
            a, b, c, d, u, v = (
                load(A, i),
                load(B, i),
                load(C, i),
                load(D, i),
                load(U, i),
                load(V, i),
            )
            store(U, i, fma(s[3], d, fma(s[2], c, fma(s[1], b, fma(s[0], a, u)))))
            store(V, i, fma(t[3], d, fma(t[2], c, fma(t[1], b, fma(t[0], a, v)))))


@helper
def absorb(factor: Array, block: Array, width: int, length: int) -> None:
    """Fold a block's observations into the factor by Householder reflections, destroying them.

    `length` is whole vectors.
    """
    in_fours = max(width - 8, 0) & -4
    for j in range(0, in_fours, 4):
        _reflect_four(factor, block, j, width, length)
    for j in range(in_fours, width):
        _reflect(factor, block, j, width, length)


@helper
def solve_lower(factor: Array, x: Array, size: int) -> None:
    """x ← L⁻¹x."""
    for i in range(size):
        x[i] = (x[i] - short_dot(factor[i], x, i)) / factor[i, i]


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
    return factor[i, i] - dot(factor[i], factor[i], i)


@helper
def condition_estimate(factor: Array, norms: Array, scratch: Array, size: int) -> float:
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
def estimate_condition(factor: Array, norms: Array) -> float:
    return condition_estimate(factor, norms, np.empty(len(norms)), len(norms))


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
