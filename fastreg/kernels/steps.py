"""The steps of gradient descent, on rows and on batches small enough to stage whole."""

from typing import Any, NamedTuple

import numpy as np

from fastreg.kernels import chain as c
from fastreg.kernels.chain import Rules
from fastreg.kernels.epochs import IN_ORDER, Lap, fetch_rest, new_run, stage_run
from fastreg.kernels.jit import Array, allocating, by_storage, inline
from fastreg.kernels.rows import (
    Rows,
    centred_add,
    centred_dot,
    centred_step,
    is_dense,
    pay_l1,
    plain_add,
    plain_dot,
    plain_step,
    rows_of,
)
from fastreg.kernels.simd import fma
from fastreg.kernels.storage import width_of
from fastreg.kernels.upkeep import learn, probe_curvature, tend


# The style of step is a type, so that a run compiles only its own.
class Batches(NamedTuple):
    staged: int


class TextbookRows(NamedTuple):
    staged: int


class AutomaticRows(NamedTuple):
    staged: int


@inline
def error_of(R: Rows, r: int, y: float, rules: Rules, chain: Any) -> tuple[float, float, float]:
    """The prediction's error, and the last two results of `centred_dot` with the intercept in."""
    vectors, state = chain
    if rules.automatic:
        product, norm, overlap = centred_dot(R, r, vectors, state, c.COEF)
        return product + (state[c.INTERCEPT] - y), norm + rules.fit_intercept, overlap
    return fma(state[c.SCALE], plain_dot(R, r, vectors), state[c.INTERCEPT] - y), 0.0, 0.0


@inline
def _damped(rules: Rules, state: Array, rate: float, stiffness: float) -> float:
    """An automatic rate shrinks with its rows' stiffness, as an implicit one does: no overshoot."""
    if rules.loss == c.SQUARED_INSENSITIVE:
        stiffness *= 2.0
    elif rules.loss != c.SQUARED:
        stiffness /= state[c.BOOST]
    return rate / fma(rate, stiffness, 1.0)  # type: ignore[no-any-return]


@inline
def _slight(cut: float, error: float) -> float:
    """Roughly the loss given up by cutting this share off a row's step. Small cuts cancel out."""
    return (cut * cut * error) * (cut * cut * error)


@inline
def _decayed(rules: Rules, chain: Any, scale: float, strength: float) -> float:
    """The scale after a textbook step's L2 penalty."""
    scale *= max(0.0, 1.0 - strength * (1.0 - rules.l1_ratio))
    if scale < 1e-4:
        c.fold_scale(chain[0], chain[1], scale)
        return 1.0
    return scale


@inline
def begin_step(
    rules: Rules, chain: Any, rate: float, size: int, norms: tuple[float, float]
) -> float:
    """Charge a batch's penalty, and return the factor for its weighted slopes.

    Penalties follow the mean weight so far, which makes weights equal repeats. `norms` has the
    greatest and the sum of the rows' weighted squared norms.
    """
    state = chain[1]
    mean_weight = state[c.WEIGHT] / state[c.ROWS]
    if rules.automatic:
        greatest, mean = norms[0] / (mean_weight * size), norms[1] / (mean_weight * size)
        stiffness = greatest + state[c.CURVATURE] + max(mean - state[c.USUAL_NORM], 0.0)
        rate = _damped(rules, state, rate, stiffness)
        state[c.BANKED] += rate
        return -rate / (mean_weight * max(size, rules.batch))  # type: ignore[no-any-return]
    strength = rate * state[c.ALPHA] * mean_weight
    state[c.SCALE] = _decayed(rules, chain, state[c.SCALE], strength)
    state[c.L1_OWED] += strength * rules.l1_ratio
    return -rate / size


@inline
def end_step(rules: Rules, state: Array) -> None:
    state[c.STEPS] += 1.0
    if state[c.STEPS] >= rules.average_from and not rules.automatic:
        state[c.SCALE_SUM] += state[c.SCALE]
        state[c.INTERCEPT_SUM] += state[c.INTERCEPT]
        state[c.AVERAGED] += 1.0


@inline
def _account(rules: Rules, state: Array, errors: Array, weights: Array, count: int) -> None:
    # The errors are added in one sequence, so that the cuts between runs leave no trace in steps.
    loss, mass, size = 0.0, 0.0, state[c.ERROR_SUM]
    for k in range(count):
        loss = fma(c.loss_and_slope(rules, errors[k])[0], weights[k], loss)
        mass, size = mass + weights[k], size + abs(errors[k])
    state[c.LOSS_SUM] += loss
    state[c.LOSS_MASS] += mass
    state[c.ERROR_SUM] = size
    state[c.ERROR_MASS] += count


@inline
def _batch_step(
    R: Rows, run: Any, size: int, rules: Rules, chain: Any, now: Any, ahead: Any
) -> None:
    """One update from `size` staged rows, during which it fetches the next batch."""
    (slots, targets, weights, overlaps, errors), (vectors, state) = run, chain
    (p, given, learning), (data, order, start) = now, ahead
    for k in range(size if learning else 0):
        learn(R, slots[k], targets[k], weights[k], rules, chain)
    state[c.ROWS] += size
    due = rules.automatic and state[c.ROWS] >= state[c.NEXT_SETTLE]
    if due and tend(rules, chain, learning):
        probe_curvature(R, slots, weights, min(size, 256), chain)
    c.step_sizes(rules, state, p, given, errors, 1)
    rate, stiffest, norms, mass, worst = errors[0], 0.0, 0.0, 0.0, 0
    for k in range(size):
        if not k & 2:
            fetch_rest(data, order, start, k, size)
        errors[k], norm, overlaps[k] = error_of(R, slots[k], targets[k], rules, chain)
        norms += norm * weights[k]
        worst = k if norm * weights[k] > stiffest else worst
        stiffest, mass = max(stiffest, norm * weights[k]), mass + weights[k]
    state[c.WEIGHT] += mass
    _account(rules, state, errors, weights, size)
    factor = begin_step(rules, chain, rate, size, (stiffest, norms))
    state[c.SLIGHTED] += _slight(factor * stiffest / state[c.BOOST], errors[worst]) * weights[worst]
    inverse, past, moved = 1.0 / state[c.SCALE], state[c.SCALE_SUM], 0.0
    for k in range(size):
        if k & 2:
            fetch_rest(data, order, start, k, size)
        step = factor * weights[k] * c.loss_and_slope(rules, errors[k])[1]
        moved += step
        if rules.automatic:
            state[c.DRIFT] += centred_add(R, slots[k], step, vectors, vectors[c.COEF])
            state[c.CENTRE_DOT] += step * overlaps[k]
        else:
            plain_add(R, slots[k], step * inverse, vectors[c.COEF])
            if past:
                plain_add(R, slots[k], -past * step * inverse, vectors[c.SUMMED])
    state[c.INTERCEPT] += moved * rules.fit_intercept
    for k in range(0 if not state[c.L1_OWED] else 1 if is_dense(R) else size):
        pay_l1(R, slots[k], vectors, (state[c.SCALE], inverse, state[c.L1_OWED], past))
    end_step(rules, state)


@by_storage
def _row_steps(
    style: TextbookRows, R: Rows, run: Any, count: int, rules: Rules, chain: Any, ahead: Any
) -> None:
    """A step for each staged row, at the rates in the run."""
    (slots, targets, weights, rates, errors), (vectors, state) = run, chain
    data, order, start = ahead
    scale, intercept, owed, alpha = (
        state[c.SCALE],
        state[c.INTERCEPT],
        state[c.L1_OWED],
        state[c.ALPHA],
    )
    rows, mass, weighted = state[c.ROWS], state[c.WEIGHT], len(data[2]) > 0
    averaging, product = (
        state[c.STEPS] + count >= rules.average_from,
        plain_dot(R, slots[0], vectors),
    )
    for k in range(count):
        fetch_rest(data, order, start, k, count)
        errors[k] = error = fma(scale, product, intercept - targets[k])
        rows, mass, strength = rows + 1.0, mass + weights[k], rates[k] * alpha
        if weighted or mass != rows:
            strength *= mass / rows
        scale, owed = _decayed(rules, chain, scale, strength), fma(strength, rules.l1_ratio, owed)
        slope, factor, inverse = (
            c.loss_and_slope(rules, error)[1],
            -rates[k] * weights[k],
            1 / scale,
        )
        intercept = fma(slope, factor * rules.fit_intercept, intercept)
        terms = scale, inverse, owed, state[c.SCALE_SUM] if averaging else 0.0
        product = plain_step(R, slots[k], slots[k + 1], slope * (factor * inverse), vectors, terms)
        if averaging:
            state[c.SCALE], state[c.INTERCEPT] = scale, intercept
            end_step(rules, state)
    state[c.SCALE], state[c.INTERCEPT], state[c.L1_OWED] = scale, intercept, owed
    state[c.ROWS], state[c.WEIGHT] = rows, mass
    state[c.STEPS] += 0 if averaging else count


@_row_steps.of(AutomaticRows)
def _automatic_steps(
    style: AutomaticRows, R: Rows, run: Any, count: int, rules: Rules, chain: Any, ahead: Any
) -> None:
    """The penalty waits for `settle`."""
    (slots, targets, weights, rates, errors), (vectors, state) = run, chain
    data, order, start = ahead
    intercept, banked, rows, mass = (
        state[c.INTERCEPT],
        state[c.BANKED],
        state[c.ROWS],
        state[c.WEIGHT],
    )
    product, norm, overlap = centred_dot(R, slots[0], vectors, state, c.COEF)
    slighted = 0.0
    for k in range(count):
        fetch_rest(data, order, start, k, count)
        errors[k] = error = product + (intercept - targets[k])
        rows, mass, weight = rows + 1.0, mass + weights[k], weights[k]
        if mass != rows:
            weight *= rows / mass
        stiffness = (norm + rules.fit_intercept) * weight
        rate = _damped(rules, state, rates[k], stiffness)
        slighted += _slight(rate * stiffness / state[c.BOOST], error) * weights[k]
        step, banked = c.loss_and_slope(rules, error)[1] * (-rate * weight), banked + rate
        intercept = fma(step, rules.fit_intercept, intercept)
        product, norm, overlap = centred_step(R, slots[k], slots[k + 1], step, overlap, chain)
    state[c.INTERCEPT], state[c.BANKED], state[c.ROWS], state[c.WEIGHT] = (
        intercept,
        banked,
        rows,
        mass,
    )
    state[c.STEPS] += count
    state[c.SLIGHTED] += slighted


@inline
def _run_batches(
    data: Any, order: Array, lap: Lap, rules: Rules, chain: Any, now: Any, staging: Any
) -> None:
    (buffer, run), (rates, learning) = staging, now
    R, p = rows_of(data[0], buffer), width_of(data[0])
    for taken, start in enumerate(range(lap.start, lap.stop, rules.batch)):
        size = min(rules.batch, lap.stop - start)
        stage_run(data, order, (start, size, 1), buffer, run)
        ahead = data, order, start
        _batch_step(R, run, size, rules, chain, (p, rates[taken:], learning), ahead)


@inline
def _run_rows(
    style: Any, data: Any, order: Array, lap: Lap, rules: Rules, chain: Any, now: Any, staging: Any
) -> None:
    """`_run_batches` for single rows, where the bookkeeping of a batch would be most of the work.

    It plans a run of steps at once, and fuses each update with the next row's prediction.
    """
    (buffer, run), (rates, learning), state = staging, now, chain[1]
    (slots, targets, weights, factors, errors), R = run, rows_of(data[0], buffer)
    start, p = lap.start, width_of(data[0])
    while start < lap.stop:
        count = min(len(slots) - 1, lap.stop - start)
        if rules.automatic:
            if state[c.ROWS] >= state[c.NEXT_SETTLE]:
                tend(rules, chain, learning)
            count = max(1, min(count, int(state[c.NEXT_SETTLE] - state[c.ROWS])))
        stage_run(data, order, (start, count, 1), buffer, run)
        slots[count] = 0 if is_dense(R) else -1  # The last step has no next row.
        for k in range(count if learning else 0):
            learn(R, slots[k], targets[k], weights[k], rules, chain)
        c.step_sizes(rules, state, p, rates[start - lap.start :], factors, count)
        ahead = data, order, start
        _row_steps(style, R, run, count, rules, chain, ahead)
        _account(rules, state, errors, weights, count)
        start += count


@by_storage
def _run(
    style: Batches,
    data: Any,
    order: Array,
    lap: Lap,
    rules: Rules,
    chain: Any,
    now: Any,
    staging: Any,
) -> None:
    _run_batches(data, order, lap, rules, chain, now, staging)


@_run.of(TextbookRows)
@_run.of(AutomaticRows)
def _run_singly(
    style: Any, data: Any, order: Array, lap: Lap, rules: Rules, chain: Any, now: Any, staging: Any
) -> None:
    _run_rows(style, data, order, lap, rules, chain, now, staging)


@allocating
def run_chain(
    style: Any, data: Any, order: Array, lap: Lap, rules: Rules, chain: Any, now: Any
) -> None:
    width = chain[0].shape[1]
    if lap.sampling == IN_ORDER and rules.batch < lap.length:
        chain[1][c.SLIGHTED] = np.inf  # Rows in order bias the fit too, towards the last of them.
    _run(style, data, order, lap, rules, chain, now, new_run(data[0], style.staged, width))
