"""Gradient descent: one loop for every batch size, storage, loss and schedule.

A chain is sequential, so threads take separate chains, the shuffle for the next epoch, and fixed
shares of a large batch. Nothing is ever updated by two threads.
"""

import math
from typing import Any

import numpy as np

from fastreg.kernels import chain as c
from fastreg.kernels.chain import Rules
from fastreg.kernels.epochs import IN_ORDER, Lap, draw_rows, row_at
from fastreg.kernels.jit import Array, Borrowed, allocating, helper, kernel, prange, serial, signed
from fastreg.kernels.predict import row_dot
from fastreg.kernels.simd import copy
from fastreg.kernels.steps import run_chain
from fastreg.kernels.storage import Design


@kernel
def run_chains(
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    pool: Array,
    orders: Array,
    rates: Array,
    lap: Lap,
    style: Any,
    rules: Rules,
    vectors: Array,
    states: Array,
    losses: Array,
) -> int:
    """Advance every running chain, and draw the next epoch's order. Return the epochs run.

    `orders` has a row for even epochs and one for odd. `losses` is repeats × chains.
    """
    for repeat in range(lap.repeats):
        epoch = lap.epoch + repeat
        for task in prange(len(states) + 1):
            i = signed(task)
            if i == len(states):
                if lap.sampling != IN_ORDER and len(orders) > 1:
                    draw_rows(pool, orders[(epoch + 1) & 1], lap, epoch + 1)
            elif states[i, c.STATUS] == c.RUNNING:
                order = pool if lap.sampling == IN_ORDER else orders[epoch % len(orders)]
                data, now = (X, y[:, i % y.shape[1]], weights), (rates, lap.learning and not repeat)
                run_chain(style, data, order, lap, rules, (vectors[i], states[i]), now)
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
    X: Design, y: Borrowed, weights: Borrowed, rows: Array, rules: Rules, fits: Array, out: Array
) -> None:
    """The mean loss of each fit from `read_chains`, over the listed rows or all."""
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
    size = c.y_spread(state, False) + (rules.epsilon if rules.loss >= c.INSENSITIVE else 0)
    allowed = max(c.loss_and_slope(rules, size)[0], state[c.WARM], 1e-300)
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
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    style: Any,
    rules: Rules,
    vectors: Array,
    states: Array,
    out: Array,
) -> float:
    """Step one chain on one row, review it and read it. Return the row's `_excess` afterwards.

    `out` takes the coefficients, the intercept and then the loss before the step.
    """
    lap, order = Lap(0, 1, 1, 0, 1, True, True, IN_ORDER, 0), np.empty(0, np.uint32)
    run_chain(
        style, (X, y[:, 0], weights), order, lap, rules, (vectors[0], states[0]), (out[0], True)
    )
    out[0, -1] = c.review(rules, vectors[0], states[0], np.nan)
    _read_all(rules, vectors, states, True, out[:, :-1])
    error = row_dot(X, 0, out[0]) + out[0, -2] - y[0, 0] + 0.0 * out[0, -1]
    return _excess(rules, states[0], c.loss_and_slope(rules, error)[0])
