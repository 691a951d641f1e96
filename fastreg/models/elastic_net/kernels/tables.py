"""The table and options that coordinate descent and its Newton steps share."""

import math
from typing import NamedTuple

from fastreg.jit.decorators import Array, inline, serial

COEF, CROSS, SQUARE, MEAN, STORED_NORM, L1, L2, LOWER, UPPER = range(9)
"""STORED_NORM sets the rounding. It is of the column as held, and sparse ones are uncentred."""
PREVIOUS, PROPOSAL, STEP, SLOPE, HISTORY = range(9, 14)  # Scratch.
MEMORY = 5  # Rows of history, for Anderson acceleration.
TABLE_ROWS = HISTORY + MEMORY

# A log has a row for each alpha. These come before its coefficients.
SWEEPS, AMPLIFICATION, EXCESS, ALLOWED_STEP, BLUR, SCALE, LOSS, PENALTY, PULL, LOGGED = range(10)
"""AMPLIFICATION is the most that a jump has gone past the sweep before it, as a ratio. EXCESS is
the longest step left over ALLOWED_STEP. BLUR is the error that rounding in a Gram matrix may hide,
over the allowed error. The next four are the terms of the `duality_gap`."""


class GramSet(NamedTuple):
    """The working set's Gram matrix and gradient, with the state of `newton`."""

    matrix: Array
    gradient: Array
    factor: Array
    members: Array
    ledger: Array


class Problem(NamedTuple):
    size: int  # Of the working set.
    l1: float
    l2: float
    y_square: float
    allowed_gap: float
    allowed_error: float  # Of a coefficient times its column's norm, over the residual's norm.
    amplification: float  # The least to assume.
    momentum: float  # This step in alpha over the last one, or 0.
    max_sweeps: int
    check_every: int


class Rules(NamedTuple):
    alpha: float
    l1_ratio: float
    allowed_gap: float  # Over the squares of y.
    allowed_error: float
    max_sweeps: int


def gram_problem(rules: Rules, size: int, weight: float, y_square: float) -> Problem:
    """The problem as it is solved over a Gram matrix."""
    strength = rules.alpha * weight
    return Problem(
        size=size,
        l1=strength * rules.l1_ratio,
        l2=strength * (1.0 - rules.l1_ratio),
        y_square=y_square,
        allowed_gap=rules.allowed_gap * y_square,
        allowed_error=rules.allowed_error,
        amplification=100.0,  # A Newton step makes more digits nearly free.
        momentum=0.0,
        max_sweeps=rules.max_sweeps,
        check_every=1,
    )


def _fill_plain_table(table: Array, size: int, has_l1: bool) -> None:
    """Given their SQUARE, start centred columns at zero, with equal penalties and no bounds."""
    for j in range(size):
        table[COEF, j], table[STORED_NORM, j] = 0.0, math.sqrt(table[SQUARE, j])
        table[L1, j], table[L2, j] = has_l1, 1.0
        table[LOWER, j], table[UPPER, j] = -math.inf, math.inf


# Python and compiled code set a problem up alike.
fill_plain_table, compiled_plain_table = serial(_fill_plain_table), inline(_fill_plain_table)
compiled_gram_problem = inline(gram_problem)
