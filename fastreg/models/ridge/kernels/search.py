"""The default grid of alphas, and a whole leave-one-out search of small data in one call."""

import math

import numpy as np

from fastreg.core.kernels.moments import COUNT, MATRIX, OFFSET, ORIGIN, TOTALS, WEIGHT
from fastreg.core.kernels.normal import REUSABLE, intercept_of, storage_noise
from fastreg.core.kernels.scores import sum_scores
from fastreg.core.kernels.storage import Responses
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, allocating, serial
from fastreg.jit.simd import add_scaled
from fastreg.models.ridge.kernels.jacobi import fill_spectrum
from fastreg.models.ridge.kernels.leverage import LEAST_FREEDOM, Shrinkage

A_DECADE = 5  # Alphas.
NEGLIGIBLE = 0.01  # An alpha under this share of the least eigenvalue leaves no direction to find.


@allocating
def _default_grid(squares: Array, rows: int, extension: int) -> Array:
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


@serial
def default_grid(squares: Array, rows: int, extension: int) -> Array:
    """Rising alphas for columns with these sums of squares, reaching some decades lower."""
    return _default_grid(squares, rows, extension)


@serial
def search_small(
    X: Design, responses: Responses, packed: Array, centred: bool, given: Array, scales: Array
) -> tuple[Array, Array, Array, int]:
    """Return the alphas, their scores, their fits and the best one's place, and fill in `scales`.

    An empty `given` asks for the default grid. The place is -1 if the data needs more care.
    """
    (y, weights), p = responses, len(scales)
    squares, values = np.zeros(p), np.zeros(p)
    for j in range(p):
        if packed[MATRIX + j, j] > storage_noise(packed, j):
            squares[j] = packed[MATRIX + j, j]
        scales[j] = math.sqrt(squares[j] / packed[TOTALS, WEIGHT]) if squares[j] else 1.0
    alphas = given if len(given) else _default_grid(squares, len(y), 0)
    whitening, targets, sums = np.zeros((p, p)), np.zeros((1, p)), np.zeros((1, len(alphas)))
    fits = np.zeros((len(alphas), p + 1))
    condition, rank = fill_spectrum(packed, values[:0], values, whitening, targets)
    if condition > REUSABLE or rank + centred >= packed[TOTALS, COUNT]:
        return alphas, sums[0], fits, -1
    model = Shrinkage(
        packed[:TOTALS],
        whitening[:rank],
        np.full(1, packed[ORIGIN, p] + packed[OFFSET, p]),
        values[:rank],
        targets,
        alphas,
        centred / packed[TOTALS, WEIGHT],
        False,
        LEAST_FREEDOM,
        np.empty(len(y), np.bool_),
        np.empty((1, len(alphas), 0)),
    )
    sum_scores(model, (X, y, weights), 0, len(y), sums)
    scores, best = sums[0], 0
    for a in range(len(alphas)):
        scores[a] /= -len(y)
        best = a if scores[a] > scores[best] else best
        for j in range(rank):
            share = values[j] / (values[j] + alphas[a])
            add_scaled(fits[a], targets[0, j] * share, whitening[j], p)
        fits[a, p] = intercept_of(packed, fits[a], p, 0)
    may_extend = best == 0
    for j in range(rank):
        may_extend |= alphas[0] >= NEGLIGIBLE * values[j]
    needs_care = model.doubtful.any() or (may_extend and not len(given))
    return alphas, scores, fits, -1 if needs_care else best
