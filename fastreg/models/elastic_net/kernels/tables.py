"""The table and options that coordinate descent and its Newton steps share."""

from typing import NamedTuple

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
