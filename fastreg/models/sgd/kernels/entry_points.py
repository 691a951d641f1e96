"""Gradient descent: the entry points that run, review and read chains.

A chain is sequential, so threads take separate chains, the shuffle for the next epoch, and fixed
shares of a large batch. Nothing is ever updated by two threads.
"""

import math
from typing import Any

import numpy as np

from fastreg.core.kernels.predict import row_dot
from fastreg.core.kernels.storage import Responses
from fastreg.data.designs import Design
from fastreg.jit.decorators import (
    Array,
    allocating,
    allocating_by_storage,
    helper,
    kernel,
    prange,
    serial,
    signed,
)
from fastreg.jit.simd import copy
from fastreg.models.sgd.kernels import state as c
from fastreg.models.sgd.kernels.auto_scaling import AutomaticBatches, Chain, TextbookBatches
from fastreg.models.sgd.kernels.minibatch import run_batches
from fastreg.models.sgd.kernels.per_sample import run_rows
from fastreg.models.sgd.kernels.sampling import IN_ORDER, Lap, Visit, draw_rows, row_at
from fastreg.models.sgd.kernels.state import Rules


@allocating_by_storage
def _run(style: Any, visit: Visit, lap: Lap, rules: Rules, chain: Chain, rates: Array) -> None:
    run_rows(style, visit, lap, rules, chain, rates)


@_run.of(TextbookBatches)
@_run.of(AutomaticBatches)
def _batched(style: Any, visit: Visit, lap: Lap, rules: Rules, chain: Chain, rates: Array) -> None:
    run_batches(style, visit, lap, rules, chain, rates)


@helper
def _repeated(lap: Lap, repeat: int) -> Lap:
    start, stop, length, epoch, _, learning, reviewing, sampling, seed, is_gathered = lap
    learning &= repeat == 0
    return Lap(
        start, stop, length, epoch + repeat, 1, learning, reviewing, sampling, seed, is_gathered
    )


@kernel
def run_chains(
    X: Design,
    responses: Responses,
    course: Any,
    lap: Lap,
    style: Any,
    rules: Rules,
    chains: Any,
    losses: Array,
) -> int:
    """Advance every running chain, and draw the next epoch's order. Return the epochs run.

    `course` is the pool of rows, the orders and any given rates. The orders are one for every
    epoch, or one for even epochs and one for odd. `losses` is repeats × chains.
    """
    (y, weights), (pool, orders, rates), (vectors, states) = responses, course, chains
    for repeat in range(lap.repeats):
        for task in prange(len(states) + 1):
            i, now = signed(task), _repeated(lap, repeat)
            if i == len(states):
                if len(orders) > 1 and now.epoch + 1 < rules.max_iter:
                    draw_rows(pool, orders[(now.epoch + 1) & 1], lap, now.epoch + 1)
            elif states[i, c.STATUS] == c.RUNNING:
                order = pool if lap.sampling == IN_ORDER else orders[now.epoch % len(orders)]
                gathered_from = lap.start if lap.is_gathered else -1
                visit = Visit(X, y[:, i % y.shape[1]], weights, order, gathered_from, style.lead)
                _run(style, visit, now, rules, (vectors[i], states[i]), rates)
                if lap.reviewing:
                    losses[repeat, i] = c.review(rules, vectors[i], states[i], np.nan)
        running = False
        for j in range(len(states)):
            running |= states[j, c.STATUS] == c.RUNNING
        if not running:
            return repeat + 1
    return lap.repeats


@serial
def review_chains(rules: Rules, vectors: Array, states: Array, scores: Array, out: Array) -> None:
    for i in range(len(states)):
        if states[i, c.STATUS] == c.RUNNING:
            out[i] = c.review(rules, vectors[i], states[i], scores[i])


@allocating
def _read_all(rules: Rules, vectors: Array, states: Array, smoothed: bool, out: Array) -> None:
    for i in range(len(states)):
        own, state = vectors[i], states[i]
        if rules.automatic:
            own, state = np.empty(vectors.shape[1:]), np.empty(c.SCALARS)
            for row in range(len(own)):
                copy(own[row], vectors[i, row], own.shape[1])
            copy(state, states[i], c.SCALARS)
            c.settle(rules, own, state)
        out[i, -1] = c.read(rules, own, state, smoothed, out[i, :-1])


@serial
def read_chains(rules: Rules, vectors: Array, states: Array, smoothed: bool, out: Array) -> None:
    """Write each chain's coefficients, intercept last, and leave the chains as they are."""
    _read_all(rules, vectors, states, smoothed, out)


@serial
def mean_losses(
    X: Design, responses: Responses, rows: Array, rules: Rules, fits: Array, out: Array
) -> None:
    """The mean loss of each fit from `read_chains`, over the listed rows or all."""
    y, weights = responses
    for i in range(len(fits)):
        coef, intercept, loss, mass = fits[i, :-1], fits[i, -1], 0.0, 0.0
        for position in range(len(rows) or len(y)):
            row = row_at(rows, position)
            weight = weights[row] if len(weights) else 1.0
            error = row_dot(X, row, coef) + intercept - y[row, i % y.shape[1]]
            loss, mass = loss + weight * c.loss_and_slope(rules, error)[0], mass + weight
        out[i] = loss / mass


@helper
def _excess(rules: Rules, state: Array, loss: float) -> float:
    allowed = max(c.loss_of_miss(rules, c.y_spread(state, False)), state[c.WARM], 1e-300)
    return loss / allowed if loss < math.inf else math.inf


@serial
def worst_excess(rules: Rules, states: Array, losses: Array) -> float:
    """The largest ratio of a chain's loss to that of predicting zero. NaN counts as infinite."""
    worst = 0.0
    for i in range(len(states)):
        worst = max(worst, _excess(rules, states[i], losses[i]))
    return worst


@serial
def step_once(
    X: Design, responses: Responses, style: Any, rules: Rules, chains: Any, out: Array
) -> float:
    """Step one chain on one row, review it and read it. Return the row's `_excess` afterwards.

    `out` takes the coefficients, the intercept and then the loss before the step.
    """
    (y, weights), (vectors, states) = responses, chains
    lap = Lap(0, 1, 1, 0, 1, True, True, IN_ORDER, 0, False)
    visit = Visit(X, y[:, 0], weights, np.empty(0, np.uint32), -1, 0)
    run_rows(style, visit, lap, rules, (vectors[0], states[0]), out[0])
    out[0, -1] = c.review(rules, vectors[0], states[0], np.nan)
    _read_all(rules, vectors, states, True, out[:, :-1])
    error = row_dot(X, 0, out[0]) + out[0, -2] - y[0, 0] + 0.0 * out[0, -1]
    return _excess(rules, states[0], c.loss_and_slope(rules, error)[0])
