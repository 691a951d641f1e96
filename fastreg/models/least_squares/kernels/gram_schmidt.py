"""Orthonormal bases without BLAS, whose threads would stall ours in the pass that follows."""

import math

from fastreg.jit.decorators import Array, serial
from fastreg.jit.simd import add_scaled, dot


@serial
def orthonormalise(stack: Array) -> float:
    """Make the rows of each matrix orthonormal, in place. Rows of zeros stay as they are.

    Returns the largest ratio of a row's square to what the rows before it leave of that.
    """
    width, worst = stack.shape[2], 1.0
    for k in range(len(stack)):
        for i in range(stack.shape[1]):
            row = stack[k, i]
            whole = dot(row, row, width)
            if whole == 0.0:
                continue
            for j in range(i):
                overlap = dot(row, stack[k, j], width)
                if overlap != 0.0:
                    add_scaled(row, -overlap, stack[k, j], width)
            left = dot(row, row, width)
            for j in range(width):
                row[j] /= math.sqrt(left)
            worst = max(worst, whole / left)
    return worst
