"""The kernels that Python calls to train, judge and read all of a call's models at once.

A model's steps are sequential, so threads take separate models. Nothing is updated by two.
"""

import numpy as np

from fastreg.core.kernels.predict import row_dot
from fastreg.core.kernels.storage import Responses
from fastreg.data.designs import Design
from fastreg.jit.decorators import (
    Array,
    allocating,
    allocating_by_storage,
    kernel,
    prange,
    serial,
    signed,
)
from fastreg.jit.simd import copy
from fastreg.models.sgd.kernels import sampling
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.auto_scaling import flush_lazy_updates, read_fit
from fastreg.models.sgd.kernels.minibatch import run_batches
from fastreg.models.sgd.kernels.objective import loss_and_slope
from fastreg.models.sgd.kernels.per_sample import run_rows
from fastreg.models.sgd.kernels.sampling import Sampler, Samples, Segment
from fastreg.models.sgd.kernels.state import Rules, State, Update
from fastreg.models.sgd.kernels.stopping import end_epoch, loss_ratio


@allocating_by_storage
def _run(update: Update, samples: Samples, segment: Segment, rules: Rules, state: State) -> None:
    run_rows(update, samples, segment, rules, state)


@_run.of(at.TextbookBatches)
@_run.of(at.AutomaticBatches)
def _batched(
    update: Update, samples: Samples, segment: Segment, rules: Rules, state: State
) -> None:
    run_batches(update, samples, segment, rules, state)


@kernel
def run_epochs(
    X: Design,
    responses: Responses,
    sampler: Sampler,
    segment: Segment,
    update: Update,
    rules: Rules,
    states: State,
) -> int:
    """Advance every running model, and return the number of epochs run.

    A segment with room for losses draws, runs and ends that many epochs. Model i fits target i
    modulo their number.
    """
    (y, weights), (vectors, scalars), losses = responses, states, segment.losses
    n_epochs, order = max(len(losses), 1), sampler.order
    for done in range(n_epochs):
        epoch = segment.epoch + done
        if len(losses):
            sampling.draw_rows(sampler, epoch, 0, segment.stop)
        for task in prange(len(scalars)):
            i = signed(task)
            if scalars[i, at.STATUS] == at.RUNNING:
                target, state = y[:, i % y.shape[1]], State(vectors[i], scalars[i])
                samples = Samples(X, target, weights, order, epoch == 0)
                _run(update, samples, segment, rules, state)
                if len(losses):
                    losses[done, i] = end_epoch(rules, state, np.nan)
            elif len(losses):
                losses[done, i] = np.nan
        running = False
        for j in range(len(scalars)):
            running |= scalars[j, at.STATUS] == at.RUNNING
        if not running:
            return done + 1
    return n_epochs


@serial
def end_epochs(rules: Rules, states: State, losses: Array) -> None:
    """`end_epoch` for each running model, whose training loss replaces its validation loss."""
    for i in range(len(losses)):
        if states.scalars[i, at.STATUS] == at.RUNNING:
            losses[i] = end_epoch(rules, State(states.vectors[i], states.scalars[i]), losses[i])


@allocating
def _read_fits(rules: Rules, vectors: Array, scalars: Array, smoothed: bool, fits: Array) -> None:
    for i in range(len(fits)):
        state = State(vectors[i], scalars[i])
        if rules.automatic:  # A copy is flushed, so that reading leaves later steps as they were.
            state = State(np.empty(vectors.shape[1:]), np.empty(at.N_SCALARS))
            for row in range(vectors.shape[1]):
                copy(state.vectors[row], vectors[i, row], vectors.shape[2])
            copy(state.scalars, scalars[i], at.N_SCALARS)
            flush_lazy_updates(rules, state)
        fits[i, -1] = read_fit(rules, state, smoothed, fits[i, :-1])


@serial
def read_fits(rules: Rules, vectors: Array, scalars: Array, smoothed: bool, fits: Array) -> None:
    """Write each model's coefficients, intercept last."""
    _read_fits(rules, vectors, scalars, smoothed, fits)


@serial
def mean_losses(
    X: Design, responses: Responses, subset: Array, rules: Rules, fits: Array, out: Array
) -> None:
    """Write the mean loss of each fit from `read_fits`, over the listed rows or else all."""
    y, weights = responses
    for i in range(len(fits)):
        coef, intercept, loss, mass = fits[i, :-1], fits[i, -1], 0.0, 0.0
        for position in range(len(subset) or len(y)):
            row = sampling.row_at(subset, position)
            weight = weights[row] if len(weights) else 1.0
            error = row_dot(X, row, coef) + intercept - y[row, i % y.shape[1]]
            loss, mass = loss + weight * loss_and_slope(rules, error)[0], mass + weight
        out[i] = loss / mass


@serial
def step_one_row(
    X: Design, responses: Responses, update: Update, rules: Rules, states: State, fits: Array
) -> tuple[float, float]:
    """Run an epoch of one model on one row, and read its fit.

    Return the row's loss before the step, and its `loss_ratio` after.
    """
    (y, weights), state = responses, State(states.vectors[0], states.scalars[0])
    samples = Samples(X, y[:, 0], weights, np.empty(0, np.uint32), True)
    run_rows(update, samples, Segment(0, 0, 1, fits[0, :0], fits[:0]), rules, state)
    loss = end_epoch(rules, state, np.nan)
    _read_fits(rules, states.vectors, states.scalars, True, fits)
    error = row_dot(X, 0, fits[0]) + fits[0, -1] - y[0, 0] + 0.0 * loss  # A NaN loss carries over.
    return loss, loss_ratio(rules, state.scalars, loss_and_slope(rules, error)[0])
