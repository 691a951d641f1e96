"""A whole elastic net in compiled code, for problems so small that Python would be most of it."""

import math

import numpy as np

from fastreg.core.kernels.moments import MATRIX, TOTALS, WEIGHT, accumulate_small
from fastreg.core.kernels.normal import intercept_of, storage_noise
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, Borrowed, allocating, helper, serial
from fastreg.jit.simd import copy, fill
from fastreg.models.elastic_net.kernels import tables as t
from fastreg.models.elastic_net.kernels.coordinate_descent import minimise
from fastreg.models.elastic_net.kernels.tables import GramSet, Rules


@allocating
def new_descent(p: int) -> tuple[GramSet, Array]:
    rows = np.zeros((2 * p + 3 + t.TABLE_ROWS, p + t.LOGGED))
    members = np.zeros((2, p), np.int64)
    return GramSet(rows[:p], rows[2 * p], rows[p:], members, rows[2 * p + 1]), rows[2 * p + 2 :]


@helper
def descend_on_moments(
    packed: Array, rules: Rules, space: tuple[GramSet, Array], fit: Array
) -> tuple[bool, float, int]:
    """Write the coefficients, intercept last. Return whether they are exact, the gap and sweeps."""
    (S, table), p = space, len(fit) - 1
    for j in range(p):
        live = packed[MATRIX + j, j] > storage_noise(packed, j)
        for k in range(j + 1):
            S.matrix[j, k] = S.matrix[k, j] = packed[MATRIX + j, k] * live
        table[t.SQUARE, j] = S.matrix[j, j]
        table[t.CROSS, j] = S.gradient[j] = packed[MATRIX + p, j] * live
    t.compiled_plain_table(table, p, rules.l1_ratio > 0.0)
    fill(S.ledger, -1.0, 3)  # A factor held at a negative l2 is stale.
    weight, log = packed[TOTALS, WEIGHT], table[t.TABLE_ROWS]
    problem = t.compiled_gram_problem(rules, p, weight, packed[MATRIX + p, p])
    fill(log, 0.0, t.LOGGED)
    _, gap = minimise(S, table, problem, log, math.inf, table)
    copy(fit, table[t.COEF], p)
    fit[p] = intercept_of(packed, fit, p, 0)
    is_solved = gap <= problem.allowed_gap and max(log[t.EXCESS], log[t.BLUR]) <= 1.0
    return is_solved, max(gap, 0.0) / weight, int(log[t.SWEEPS])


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
    """`descend_on_moments` of all the rot. Data out of range does not converge."""
    if not accumulate_small((X, y, weights), centred, packed):
        return False, 0.0, 0
    return descend_on_moments(packed, rules, new_descent(len(fit) - 1), fit)
