"""A whole elastic net in compiled code, for problems so small that Python would be most of it."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.kernels.moments import MATRIX, TOTALS, WEIGHT, accumulate_small
from fastreg.core.kernels.normal import intercept_of, storage_noise
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, Borrowed, allocating, helper, serial
from fastreg.jit.simd import copy, fill
from fastreg.models.elastic_net.kernels import tables as ws
from fastreg.models.elastic_net.kernels.coordinate_descent import GramSet, minimise

GRAM_AMPLIFICATION = 100.0
"""The least to assume over a Gram matrix, where a Newton step makes more digits nearly free."""


class Rules(NamedTuple):
    alpha: float
    l1_ratio: float
    allowed_gap: float  # Over the squares of y.
    allowed_error: float
    max_sweeps: int


@allocating
def new_descent(p: int) -> tuple[GramSet, Array]:
    rows = np.zeros((2 * p + 3 + ws.TABLE_ROWS, p + ws.LOGGED))
    members = np.zeros((2, p), np.int64)
    return GramSet(rows[:p], rows[2 * p], rows[p:], members, rows[2 * p + 1]), rows[2 * p + 2 :]


@helper
def descend_on_moments(
    packed: Array, rules: Rules, space: Any, fit: Array
) -> tuple[bool, float, int]:
    """Write the coefficients, intercept last. Return whether they are exact, the gap and sweeps."""
    alpha, l1_ratio, (S, table), p = rules.alpha, rules.l1_ratio, space, len(fit) - 1
    for j in range(p):
        live = packed[MATRIX + j, j] > storage_noise(packed, j)
        for k in range(j + 1):
            S.matrix[j, k] = S.matrix[k, j] = packed[MATRIX + j, k] * live
        table[ws.COEF, j], table[ws.SQUARE, j] = 0.0, S.matrix[j, j]
        table[ws.STORED_NORM, j] = math.sqrt(S.matrix[j, j])
        table[ws.CROSS, j] = S.gradient[j] = packed[MATRIX + p, j] * live
        table[ws.L1, j], table[ws.L2, j] = l1_ratio > 0.0, 1.0
        table[ws.LOWER, j], table[ws.UPPER, j] = -math.inf, math.inf
    fill(S.ledger, -1.0, 3)  # A factor held at a negative l2 is stale.
    weight, y_square = packed[TOTALS, WEIGHT], packed[MATRIX + p, p]
    l1, l2 = alpha * weight * l1_ratio, alpha * weight * (1.0 - l1_ratio)
    allowed_gap, log = rules.allowed_gap * y_square, table[ws.TABLE_ROWS]
    problem = ws.Problem(
        p,
        l1,
        l2,
        y_square,
        allowed_gap,
        rules.allowed_error,
        GRAM_AMPLIFICATION,
        0.0,
        rules.max_sweeps,
        1,
    )
    fill(log, 0.0, ws.LOGGED)
    _, gap = minimise(S, table, problem, log, math.inf, table)
    copy(fit, table[ws.COEF], p)
    fit[p] = intercept_of(packed, fit, p, 0)
    is_solved = gap <= allowed_gap and max(log[ws.EXCESS], log[ws.BLUR]) <= 1.0
    return is_solved, max(gap, 0.0) / weight, int(log[ws.SWEEPS])


@serial
def fit_small_elastic_net(
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    centred: bool,
    rules: Rules,
    packed: Array,
    fit: Array,
) -> tuple[bool, float, int]:
    """`descend_on_moments` of all the rows. Data out of range does not converge."""
    if not accumulate_small((X, y, weights), centred, packed):
        return False, 0.0, 0
    return descend_on_moments(packed, rules, new_descent(len(fit) - 1), fit)
