"""Exact leave-one-out residuals of ridge at many alphas, from the scores U of its design.

Both the residual and one minus the leverage are written as those of least squares plus what the
penalty gives up, so that a small alpha cancels nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.kernels.jit import Array, Borrowed, allocating, helper, kernel, prange, signed
from fastreg.kernels.products import mix_rows
from fastreg.kernels.simd import LANES, copy, dot, load, store
from fastreg.kernels.storage import Design, fill_block, new_block, share, width_of

_ROWS = 64  # Few enough that a block's scores stay in the first-level cache.


class Shrinkage(NamedTuple):
    centres: Array  # The two header rows of X's means.
    y_means: Array
    whitening: Array  # Takes a centred row to its scores. Empty if X is U already.
    given_up: Array  # α/(s² + α), alphas × rank, and then a row of ones.
    shortfalls: Array  # For each target, `given_up` times its coordinates.
    intercept_leverage: float  # Of a unit weight.
    interpolates: bool  # Whether least squares leaves no residual.


@helper
def _add_block(data: Any, S: Shrinkage, span: Any, blocks: Any, sums: Array, kept: Array) -> None:
    (_, y, weights), (start, count), (rows, scores, squares, freedom, errors) = data, span, blocks
    alphas, rank = len(S.given_up) - 1, S.given_up.shape[1]
    roots, base = rows[-1], rows[-2]
    for i in range(count):
        roots[i] = math.sqrt(weights[start + i]) if len(weights) else 1.0
    for j in range(0 if len(S.whitening) else rank):
        copy(scores[j], rows[j], count)
    for j in range(S.whitening.shape[1]):
        for i in range(0, count, LANES):
            centred = load(rows, (j, i)) - S.centres[0, j] - S.centres[1, j]
            store(rows, (j, i), centred * load(roots, i))
    mix_rows(S.whitening, rows, scores, count)
    for j in range(rank):
        for i in range(0, count, LANES):
            store(squares, (j, i), load(scores, (j, i)) * load(scores, (j, i)))
    mix_rows(S.given_up, squares, freedom, count)
    for i in range(count):
        left = max(1.0 - S.intercept_leverage * roots[i] * roots[i] - freedom[alphas, i], 0.0)
        freedom[alphas, i] = 0.0 if S.interpolates and roots[i] else left
    for t in range(y.shape[1]):
        mix_rows(S.shortfalls[t], scores, errors, count)
        for i in range(count):
            residual = roots[i] * (y[start + i, t] - S.y_means[t]) - errors[alphas, i]
            base[i] = 0.0 if S.interpolates else residual
        for a in range(alphas):
            for i in range(0, count, LANES):
                divisor = load(freedom, (a, i)) + load(freedom, (alphas, i))
                store(errors, (a, i), (load(errors, (a, i)) + load(base, i)) / divisor)
            sums[t, a] += dot(errors[a], errors[a], count)
            if kept.shape[2]:
                copy(kept[t, a, start:], errors[a], count)


@allocating
def _task(data: Any, S: Shrinkage, start: int, stop: int, sums: Array, kept: Array) -> None:
    (alphas, rank), length, every = S.given_up.shape, _ROWS + 8, np.empty(0, np.int64)
    rows, scores = new_block(width_of(data[0]), length), new_block(rank + 1, length)
    outputs = new_block(alphas + 1, length), new_block(alphas + 1, length)
    blocks = rows, scores, new_block(rank, length), outputs[0], outputs[1]
    for first in range(start, stop, _ROWS):
        count = min(_ROWS, stop - first)
        fill_block(data[0], every, first, count, rows)
        _add_block(data, S, (first, count), blocks, sums, kept)


@kernel
def add_left_out(
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    S: Shrinkage,
    span: tuple[int, int],
    parts: Array,
    kept: Array,
) -> None:
    """Add a share of the span's weighted squared residuals to each of `parts`, targets × alphas.

    `kept` is targets × alphas × rows for the residuals times √weight, or has no rows.
    """
    for task in prange(len(parts)):
        start, stop = share(span[1] - span[0], signed(task), len(parts))
        _task((X, y, weights), S, span[0] + start, span[0] + stop, parts[task], kept)
