"""Exact leave-one-out residuals of ridge: each is the residual over one minus the leverage.

One minus a row's leverage is called its freedom. The residual and the freedom are each written as
that of least squares plus what the penalty gives up, so that a small alpha cancels nothing.
"""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.products import mix_rows
from fastreg.core.kernels.scores import ROWS, sum_scores, weigh
from fastreg.core.kernels.storage import Rows, fill_block, new_block, width_of
from fastreg.jit.decorators import Array, allocating, helper
from fastreg.jit.simd import LANES, copy, dot, if_less, load, splat, store

LEAST_FREEDOM = 1e-6  # Less keeps too few digits.


class Shrinkage(NamedTuple):
    """Sums the weighted squares of the residuals, targets × alphas, from a `Spectrum`."""

    centres: Array  # The two header rows of X's means.
    whitening: Array  # Takes a centred row to its scores. It is 0 × 0 if X holds the scores.
    y_means: Array
    values: Array
    targets: Array
    alphas: Array  # Less the spectrum's shift.
    intercept_leverage: float  # Of a unit weight.
    interpolates: bool  # Whether least squares leaves no residual.
    least_freedom: float
    doubtful: Array  # Marks each row with less freedom than that, which is left out of the sums.
    kept: Array  # Takes the residuals times √weight, targets × alphas × rows, if it has any rows.


class _Work(NamedTuple):
    """Tables and blocks. In those with a row for each alpha, one for least squares follows."""

    given_up: Array  # α/(eigenvalue + α), alphas × rank.
    least_freedom: Array  # For each alpha.
    rows: Array  # Its last row holds the roots of the weights.
    scores: Array
    terms: Array  # The scores, times themselves or a target's coordinates.
    freedom: Array
    errors: Array
    doubts: Array


@allocating
def _new_work(model: Shrinkage, width: int) -> _Work:
    count, rank, length = len(model.alphas), len(model.values), ROWS + 8
    given_up, least = np.ones((count + 1, rank)), np.empty(count)
    for a in range(count):
        largest = 0.0
        for j in range(rank):
            given_up[a, j] = model.alphas[a] / (model.values[j] + model.alphas[a])
            largest = max(largest, given_up[a, j])
        # Where nothing is subtracted from 1, a freedom's largest term sets its rounding.
        least[a] = model.least_freedom * (largest if model.interpolates else 1.0)
    rows, scores = new_block(width, length), new_block(rank + 1, length)
    freedom, errors = new_block(count + 1, length), new_block(count + 1, length)
    terms = new_block(rank, length)
    return _Work(given_up, least, rows, scores, terms, freedom, errors, np.zeros(length))


@helper
def _find_freedom(model: Shrinkage, work: _Work, start: int, count: int) -> None:
    scores, freedom, roots, last = work.scores, work.freedom, work.rows[-1], len(model.alphas)
    for j in range(len(model.values)):
        for i in range(0, count, LANES):
            store(work.terms, (j, i), load(scores, (j, i)) * load(scores, (j, i)))
    mix_rows(work.given_up, work.terms, freedom, count)
    for i in range(count):
        left = 1.0 - model.intercept_leverage * roots[i] * roots[i] - freedom[last, i]
        is_fitted_exactly = (model.interpolates and roots[i] > 0.0) or left < 1e-12
        freedom[last, i] = 0.0 if is_fitted_exactly else left
    for i in range(0, count, LANES):
        doubt = splat(0.0)
        for a in range(last):
            store(freedom, (a, i), load(freedom, (a, i)) + load(freedom, (last, i)))
            doubt = if_less(load(freedom, (a, i)), work.least_freedom[a], 1.0, doubt)
        store(work.doubts, i, doubt)
    for i in range(count):
        model.doubtful[start + i] = work.doubts[i] > 0.0


@helper
def _add_errors(model: Shrinkage, work: _Work, y: Array, t: int, start: int, sums: Array) -> None:
    """Add target t of a block, whose rows of y are given."""
    errors, freedom, count, last = work.errors, work.freedom, len(y), len(model.alphas)
    for j in range(len(model.values)):
        for i in range(0, count, LANES):
            store(work.terms, (j, i), load(work.scores, (j, i)) * model.targets[t, j])
    mix_rows(work.given_up, work.terms, errors, count)
    for i in range(count):
        residual = work.rows[-1, i] * (y[i, t] - model.y_means[t]) - errors[last, i]
        errors[last, i] = residual if freedom[last, i] else 0.0
    for a in range(last):
        for i in range(0, count, LANES):
            error = (load(errors, (a, i)) + load(errors, (last, i))) / load(freedom, (a, i))
            store(errors, (a, i), if_less(0.0, load(work.doubts, i), 0.0, error))
        sums[t, a] += dot(errors[a], errors[a], count)
        if model.kept.shape[2]:
            copy(model.kept[t, a, start:], errors[a], count)


@sum_scores.of(Shrinkage)
def _sum_shrunk(model: Shrinkage, data: Rows, first: int, stop: int, sums: Array) -> None:
    (X, y, weights), every = data, np.empty(0, np.int64)
    work, p = _new_work(model, width_of(X)), model.whitening.shape[1]
    for start in range(first, stop, ROWS):
        count = min(ROWS, stop - start)
        fill_block(X, every, start, count, work.rows if p else work.scores)
        weigh(work.rows, p, model.centres, weights, (start, count))
        mix_rows(model.whitening, work.rows, work.scores, count)
        _find_freedom(model, work, start, count)
        for t in range(y.shape[1]):
            _add_errors(model, work, y[start : start + count], t, start, sums)
