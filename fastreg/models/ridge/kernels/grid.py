"""The default grid of alphas."""

import math

import numpy as np

from fastreg.jit.decorators import Array, serial

A_DECADE = 5  # Alphas.
NEGLIGIBLE = 0.01  # An alpha under this share of the least eigenvalue leaves no direction to find.


@serial
def default_grid(squares: Array, rows: int, extension: int) -> Array:
    """Rising alphas for columns with these sums of squares, reaching some decades lower."""
    least, total, count = math.inf, 0.0, 0
    for square in squares:
        if square > 0:
            least, total, count = min(least, square), total + square, count + 1
    if not count:
        least, total, count = 1.0, 1.0, 1
    # The best alpha is about p/n times a column's squares, times the noise's share of y.
    low = math.floor(math.log10(least * count / rows)) - 3 - extension
    alphas = np.empty(A_DECADE * (math.ceil(math.log10(total)) + 3 - low) + 1)
    for a in range(len(alphas)):
        alphas[a] = 10.0 ** ((A_DECADE * low + a) / A_DECADE)
    return alphas
