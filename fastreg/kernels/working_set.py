"""The table and options that coordinate descent and its Newton steps share."""

from typing import NamedTuple

COEF, CROSS, SQUARE, MEAN, L1, L2, LOWER, UPPER = range(8)
PREVIOUS, PROPOSAL, STEP, SLOPE, HISTORY = range(8, 13)  # Scratch.
MEMORY = 5  # Rows of history, for Anderson acceleration.
TABLE_ROWS = HISTORY + MEMORY


class Problem(NamedTuple):
    size: int  # Of the working set.
    l1: float
    l2: float
    y_square: float
    tolerance: float
    momentum: float  # This step in alpha over the last one, or 0.
    max_sweeps: int
    check_every: int
