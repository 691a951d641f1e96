"""A whole elastic net in compiled code, for problems so small that Python would be most of it."""

import math
from typing import Any

import numpy as np

from fastreg.kernels import working_set as ws
from fastreg.kernels.descent import GramSet, compiled_gap, minimise
from fastreg.kernels.jit import Array, Borrowed, allocating, helper, serial
from fastreg.kernels.moments import MATRIX, TOTALS, WEIGHT, summarise_small
from fastreg.kernels.normal import intercept_of, storage_noise
from fastreg.kernels.simd import copy, fill
from fastreg.kernels.storage import Design

Rules = tuple[float, float, float, int]
"""alpha, l1_ratio, tol and max_iter."""


@allocating
def new_descent(p: int) -> tuple[GramSet, Array]:
    rows = np.zeros((2 * p + 2 + ws.TABLE_ROWS, p + 3))
    members = np.zeros((2, p), np.int64)
    return GramSet(rows[:p], rows[2 * p], rows[p:], members, rows[2 * p + 1]), rows[2 * p + 2 :]


@helper
def descend_on_summary(
    summary: Array, rules: Rules, space: Any, fit: Array
) -> tuple[bool, float, int]:
    """Write the coefficients, intercept last. Return whether they converged, the gap and sweeps."""
    (alpha, l1_ratio, tol, max_iter), (S, table), p = rules, space, len(fit) - 1
    for j in range(p):
        live = summary[MATRIX + j, j] > storage_noise(summary, j)
        for k in range(j + 1):
            S.matrix[j, k] = S.matrix[k, j] = summary[MATRIX + j, k] * live
        table[ws.COEF, j], table[ws.SQUARE, j] = 0.0, S.matrix[j, j]
        table[ws.CROSS, j] = S.gradient[j] = summary[MATRIX + p, j] * live
        table[ws.L1, j], table[ws.L2, j] = l1_ratio > 0.0, 1.0
        table[ws.LOWER, j], table[ws.UPPER, j] = -math.inf, math.inf
    fill(S.ledger, -1.0, 3)  # A factor held at a negative l2 is stale.
    weight, y_square = summary[TOTALS, WEIGHT], summary[MATRIX + p, p]
    l1, l2 = alpha * weight * l1_ratio, alpha * weight * (1.0 - l1_ratio)
    problem = ws.Problem(p, l1, l2, y_square, max(tol, 1e-14) * y_square, 0.0, max_iter, 1)
    sweeps, _, scale, a, b, c = minimise(S, table, problem, 0, math.inf, table)
    copy(fit, table[ws.COEF], p)
    fit[p] = intercept_of(summary, fit, p, 0)
    gap = compiled_gap(scale, a, b, c)
    return gap <= problem.tolerance, max(gap, 0.0) / weight, sweeps


@serial
def fit_small_elastic_net(
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    centred: bool,
    rules: Rules,
    summary: Array,
    fit: Array,
) -> tuple[bool, float, int]:
    """`descend_on_summary` of all the rows. Data out of range does not converge."""
    if not summarise_small((X, y, weights), centred, summary):
        return False, 0.0, 0
    return descend_on_summary(summary, rules, new_descent(len(fit) - 1), fit)
