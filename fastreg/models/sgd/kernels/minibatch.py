"""Steps on batches: sum the gradients, then move. Threads take fixed shares of a large batch."""

import math
from typing import Any

import numpy as np

from fastreg.core.kernels.storage import Responses, share, width_of
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, signed
from fastreg.jit.simd import add_scaled, dot, fill, fma
from fastreg.models.sgd.kernels import state as c
from fastreg.models.sgd.kernels.auto_scaling import (
    Chain,
    implicit_of,
    learn_columns,
    learn_targets,
    scaling_of,
    tend,
)
from fastreg.models.sgd.kernels.many_rows import add_run, measure_run, step_sums, step_touched
from fastreg.models.sgd.kernels.one_row import Scaling, fetch, is_dense
from fastreg.models.sgd.kernels.sampling import (
    RUN,
    Lap,
    Run,
    Visit,
    adjacent,
    list_run,
    new_run,
    row_at,
)
from fastreg.models.sgd.kernels.state import Rules

# What is summed over a batch, after its gradient.
SLOPE, _OVERLAP, LOSS, ERROR, WEIGHT, _NORMS, _STIFFEST = range(-7, 0)
SPARE = 16  # Room for those, and for two shares to have no cache line in common.
_PROBED_ROWS = 512

Line = tuple[Array, float, float, Any]
"""Coefficients, their scale, the intercept, and the `Implicit` centring."""


@helper
def sum_rows(
    visit: Visit, span: range, rules: Rules, line: Line, scaling: Scaling, sums: Array, run: Run
) -> None:
    """Add the gradient at some positions to `sums`, and write its totals.

    With an empty y, the gradient is that of the squared predictions: a product with the Hessian.
    """
    (coef, scale, intercept, implicit), ones = line, np.float64(rules.fit_intercept)
    slopes = overlaps = losses = errors = mass = norms = stiffest = 0.0
    for done in range(0, len(span), RUN):
        count = min(RUN, len(span) - done)
        list_run(visit, span.start + done * span.step, count, span.step, run)
        X, run = adjacent(visit.X, run, count)
        measure_run(X, run, count, coef, scaling, implicit)
        for k in range(count):
            error, weight = fma(scale, run.errors[k], intercept - run.targets[k]), run.weights[k]
            loss, slope = c.loss_and_slope(rules, error)
            run.errors[k] = slope = weight * (slope if len(visit.y) else error)
            slopes, losses, mass = slopes + slope, fma(loss, weight, losses), mass + weight
            if scaling is not None:
                norm, overlaps = (
                    (run.norms[k] + ones) * weight,
                    fma(slope, run.overlaps[k], overlaps),
                )
                errors, norms, stiffest = errors + abs(error), norms + norm, max(stiffest, norm)
        add_run(X, run, count, scaling, sums)
    sums[SLOPE], sums[_OVERLAP], sums[LOSS], sums[ERROR] = slopes, overlaps, losses, errors
    sums[WEIGHT], sums[_NORMS], sums[_STIFFEST] = mass, norms, stiffest


@allocating
def sum_share(style: Any, visit: Visit, span: range, rules: Rules, at: Any, sums: Array) -> None:
    """`sum_rows` from zero, `at` a line and a chain's vectors."""
    fill(sums, 0.0, len(sums))
    sum_rows(visit, span, rules, at[0], scaling_of(style, at[1]), sums, new_run(visit.X))


@helper
def merge_shares(parts: Array) -> None:
    """Add the other rows of `parts` to the first."""
    for k in range(1, len(parts)):
        stiffest = max(parts[0, _STIFFEST], parts[k, _STIFFEST])
        add_scaled(parts[0], 1.0, parts[k], parts.shape[1])
        parts[0, _STIFFEST] = stiffest


@inline
def mean_gradient(X: Any, sums: Array, centre: Array, j: int) -> float:
    """Column j's gradient for each unit of weight, with a sparse column centred at last."""
    return (sums[j] - (0.0 if is_dense(X) else sums[SLOPE] * centre[j])) / sums[WEIGHT]


@helper
def _probe_curvature(visit: Visit, span: range, rules: Rules, chain: Chain, space: Any) -> None:
    """Estimate the greatest curvature over some rows, by a few power iterations."""
    (vectors, state), (sums, run), (X, y, weights, order, gathered_from, _) = chain, space, visit
    probe, centre, gain = vectors[c.PROBE], vectors[c.CENTRE], vectors[c.GAIN]
    untargeted, width = Visit(X, y[:0], weights, order, gathered_from, 0), len(probe)
    for j in range(width):
        probe[j] += math.sqrt(gain[j] / width) * ((j * 0.618034 + 0.3) % 1.0 - 0.4) / 8
    curvature = 0.0
    for _ in range(5):
        line = probe, 1.0, 0.0, (0.0, dot(centre, probe, width), state[c.CENTRE_NORM])
        sum_rows(untargeted, span, rules, line, (centre, gain), sums, run)
        square = 0.0
        for j in range(width):
            gradient = mean_gradient(X, sums, centre, j)
            probe[j], sums[j] = gain[j] * gradient, 0.0
            square += probe[j] * gradient
        curvature = math.sqrt(square)
        for j in range(width):
            probe[j] = probe[j] / curvature if curvature else 0.0
    state[c.CURVATURE] = max(curvature, 0.8 * state[c.CURVATURE], 1.0)


@helper
def _study(
    visit: Visit,
    span: range,
    rules: Rules,
    chain: Chain,
    scaling: Scaling,
    learning: bool,
    space: Any,
) -> None:
    """Learn from a batch's rows, if they are new, and tend the chain."""
    run, state = space[1], chain[1]
    for start in range(span.start, span.stop if learning else 0, RUN):
        count = min(RUN, span.stop - start)
        list_run(visit, start, count, 1, run)
        learn_targets(run, count, rules, state)
        if scaling is not None:
            X, run = adjacent(visit.X, run, count)
            for k in range(count):
                fetch(X, run.coming[k])
            learn_columns(X, run, count, chain)
    state[c.ROWS] += len(span)
    if (
        scaling is not None
        and state[c.ROWS] >= state[c.NEXT_SETTLE]
        and tend(rules, chain, learning)
    ):
        sample = range(span.start, span.stop, max(1, len(span) // _PROBED_ROWS))
        _probe_curvature(visit, sample, rules, chain, space)


@inline
def _line_of(chain: Chain) -> Line:
    vectors, state = chain
    return vectors[c.COEF], state[c.SCALE], state[c.INTERCEPT], implicit_of(state)


@helper
def _begin_step(X: Any, sums: Array, size: int, rules: Rules, chain: Chain, rate: float) -> Any:
    """Move the chain's scalars. Return the factor for the summed gradient, and the `Charges`."""
    vectors, state = chain
    state[c.WEIGHT] += sums[WEIGHT]
    state[c.LOSS_MASS] += sums[WEIGHT]
    state[c.LOSS_SUM] += sums[LOSS]
    mean_weight = state[c.WEIGHT] / state[c.ROWS]
    if rules.automatic:
        remembered = size < 256  # A larger batch is sample enough for the size of the errors.
        state[c.ERROR_SUM] = state[c.ERROR_SUM] * remembered + sums[ERROR]
        state[c.ERROR_MASS] = state[c.ERROR_MASS] * remembered + size
        greatest, mean = sums[_STIFFEST] / (mean_weight * size), sums[_NORMS] / (mean_weight * size)
        stiffness = greatest + state[c.CURVATURE] + max(mean - state[c.USUAL_NORM], 0.0)
        rate = c.damped(rules, state, rate, stiffness)
        factor = -rate / (mean_weight * max(size, rules.batch))
        state[c.BANKED] += rate
        state[c.DRIFT] -= 0.0 if is_dense(X) else factor * sums[SLOPE]
        state[c.CENTRE_DOT] += factor * sums[_OVERLAP]
    else:
        strength, factor = rate * state[c.ALPHA] * mean_weight, -rate / size
        state[c.SCALE] = c.decayed(rules, vectors, state, state[c.SCALE], strength)
        state[c.L1_OWED] += strength * rules.l1_ratio
    state[c.INTERCEPT] += factor * sums[SLOPE] * rules.fit_intercept
    scale = state[c.SCALE]
    charges = vectors, scale, 1.0 / scale, state[c.L1_OWED], state[c.SCALE_SUM]
    c.count_step(rules, state)
    return factor / scale, charges


@helper
def _walk(visit: Visit, lap: Lap, rules: Rules, chain: Chain, scaling: Scaling, plan: Any) -> None:
    (sums, run, rates), X = plan, visit.X
    for taken, start in enumerate(range(lap.start, lap.stop, rules.batch)):
        span = range(start, min(start + rules.batch, lap.stop))
        _study(visit, span, rules, chain, scaling, lap.learning, (sums, run))
        sum_rows(visit, span, rules, _line_of(chain), scaling, sums, run)
        c.step_sizes(rules, chain[1], width_of(X), rates[taken:], run.rates, 1)
        step, charges = _begin_step(X, sums, len(span), rules, chain, run.rates[0])
        for position in range(start, start + 1 if is_dense(X) else span.stop):
            step_touched(X, row_at(visit.order, position), sums, step, scaling, charges)


@allocating
def run_batches(
    style: Any, visit: Visit, lap: Lap, rules: Rules, chain: Chain, rates: Array
) -> None:
    """Advance a chain over a lap, on one thread."""
    plan = np.zeros(chain[0].shape[1] + SPARE), new_run(visit.X), rates
    _walk(visit, lap, rules, chain, scaling_of(style, chain[0]), plan)


@allocating
def _before(style: Any, visit: Visit, span: range, rules: Rules, chain: Chain, now: Any) -> None:
    learning, sums = now
    scaling = scaling_of(style, chain[0])
    _study(visit, span, rules, chain, scaling, learning, (sums, new_run(visit.X)))


@helper
def _after(style: Any, X: Any, size: int, rules: Rules, chain: Chain, now: Any) -> None:
    rate, parts = now
    merge_shares(parts)
    step, charges = _begin_step(X, parts[0], size, rules, chain, rate)
    step_sums(parts[0], step, scaling_of(style, chain[0]), charges)


@kernel
def run_large_batches(
    X: Design,
    responses: Responses,
    course: Any,
    lap: Lap,
    style: Any,
    rules: Rules,
    chain: Chain,
    parts: Array,
) -> None:
    """Advance one chain on one target. Each row of `parts`, zero at first, sums a share of a batch.

    `course` is the order of the rows and any given rates.
    """
    (y, weights), (order, rates), (vectors, state) = responses, course, chain
    rate = np.empty(SPARE)
    for taken, start in enumerate(range(lap.start, lap.stop, rules.batch)):
        size = min(rules.batch, lap.stop - start)
        whole = Visit(X, y[:, 0], weights, order, -1, style.lead)
        _before(style, whole, range(start, start + size), rules, chain, (lap.learning, parts[0]))
        for task in prange(len(parts)):
            first, last = share(size, signed(task), len(parts))
            visit = Visit(X, y[:, 0], weights, order, -1, style.lead)
            at = _line_of((vectors, state)), vectors
            sum_share(style, visit, range(start + first, start + last), rules, at, parts[task])
        c.step_sizes(rules, state, width_of(X), rates[taken:], rate, 1)
        _after(style, X, size, rules, chain, (rate[0], parts))
