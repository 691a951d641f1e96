"""Leave-one-out residuals of a table at one alpha, with a few additions for each row."""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.storage import Responses, fill_numbers, share
from fastreg.data.designs import Design, Table
from fastreg.jit.decorators import Array, allocating, helper, kernel, prange, signed
from fastreg.jit.simd import LANES, copy, dot, fma, load, store

_ROWS = 128


class RowModel(NamedTuple):
    """Takes a row to its numbers' scores and then its predictions, padded to whole vectors."""

    centres: Array  # Two rows, to subtract from the numbers and the targets.
    slopes: Array  # A row for each number.
    effects: Array  # A row of zeros for NO_TERM, one for each term, and the constant's.
    leverages: Array  # Each row's, from the levels, over its weight.
    least_freedom: float
    doubtful: Array  # Marks each row with less freedom than that, which is left out of the sums.
    kept: Array  # Takes the residuals times √weight, targets × rows, if it has any rows.


@helper
def _score_rows(
    X: Table, model: RowModel, span: tuple[int, int], numbers: Array, found: Array
) -> None:
    """Fill a row of `found` with the scores and predictions of each of `count` from `start`."""
    (start, count), width, effects, slopes = span, len(X.places), model.effects, model.slopes
    for j in range(width):
        values, origin, offset = numbers[j], model.centres[0, j], model.centres[1, j]
        fill_numbers(X, j, X.places[:0], span, values)
        for i in range(count):
            values[i] = values[i] - origin - offset
    for k in range(0, found.shape[1], LANES):
        for i in range(0, count, 4):
            a = b = c = d = load(effects, (len(effects) - 1, k))
            for j in range(width):
                slope = load(slopes, (j, k))
                a, b = fma(numbers[j, i], slope, a), fma(numbers[j, i + 1], slope, b)
                c, d = fma(numbers[j, i + 2], slope, c), fma(numbers[j, i + 3], slope, d)
            store(found, (i, k), a)
            store(found, (i + 1, k), b)
            store(found, (i + 2, k), c)
            store(found, (i + 3, k), d)
        for j in range(len(X.codes)):
            codes = X.codes[j, start:]
            for i in range(count):
                store(found, (i, k), load(found, (i, k)) + load(effects, (codes[i] + 1, k)))


@helper
def _find_gains(
    model: RowModel, weights: Array, span: tuple[int, int], found: Array, gains: Array
) -> None:
    """What turns each row's residual into its leave-one-out residual times √weight."""
    start, count = span
    copy(gains, model.leverages[start:], count)
    for j in range(len(model.slopes)):
        for i in range(count):
            gains[i] = fma(found[i, j], found[i, j], gains[i])
    for i in range(count):
        weight = weights[np.uint64(start + i)] if len(weights) else 1.0
        freedom = 1.0 - weight * gains[i]
        is_sure = freedom >= model.least_freedom
        model.doubtful[np.uint64(start + i)] = not is_sure
        gains[i] = (np.sqrt(weight) if len(weights) else 1.0) / freedom if is_sure else 0.0


@allocating
def _sum_run(
    X: Table, responses: Responses, model: RowModel, span: tuple[int, int], sums: Array
) -> None:
    (y, weights), width = responses, len(X.places)
    numbers, found = np.zeros((width, _ROWS)), np.empty((_ROWS, model.effects.shape[1]))
    gains, errors = np.empty(_ROWS), np.empty(_ROWS)
    for start in range(span[0], span[1], _ROWS):
        count = min(_ROWS, span[1] - start)
        _score_rows(X, model, (start, count), numbers, found)
        _find_gains(model, weights, (start, count), found, gains)
        for t in range(len(sums)):
            place = np.uint64(width + t)
            origin, offset = model.centres[0, place], model.centres[1, place]
            for i in range(count):
                errors[i] = gains[i] * (
                    y[np.uint64(start + i), t] - origin - offset - found[i, place]
                )
            sums[t] += dot(errors, errors, count)
            if model.kept.shape[1]:
                copy(model.kept[t, start:], errors, count)


@kernel
def sum_left_out(X: Design, responses: Responses, model: RowModel, parts: Array) -> None:
    """Give each of `parts` each target's weighted squared residuals, over a share of the rows."""
    y, weights = responses
    for task in prange(len(parts)):
        _sum_run(X, (y, weights), model, share(X.n_rows, signed(task), len(parts)), parts[task])
