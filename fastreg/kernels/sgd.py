"""Gradient descent: one loop for every batch size, storage, loss and schedule.

A chain is sequential, so threads take separate chains, the shuffle for the next epoch, and fixed
shares of a large batch. Nothing is ever updated by two threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.kernels import chain as c
from fastreg.kernels.chain import Rules
from fastreg.kernels.jit import Array, Borrowed, allocating, helper, inline, kernel, prange, serial
from fastreg.kernels.predict import row_dot
from fastreg.kernels.rows import (
    Rows,
    centred_add,
    centred_dot,
    fetch,
    is_dense,
    observe,
    pay_l1,
    plain_add,
    plain_dot,
    rows_of,
    stage,
)
from fastreg.kernels.simd import add_scaled, address_of, dot, fill, fma, prefetch
from fastreg.kernels.storage import Design, share, width_of

IN_ORDER, SHUFFLED, REPLACED = range(3)
# What a share of a large batch sums, after its gradient.
_SLOPE, _DRIFT, _OVERLAP, _LOSS, _ERROR, _WEIGHT, _STIFFEST = range(-8, -1)


class Lap(NamedTuple):
    """The part of an epoch that one call covers. Chain i follows target i modulo their number."""

    start: int
    stop: int
    length: int  # Of the whole epoch.
    epoch: int
    repeats: int  # Whole epochs can run several to a call.
    learning: bool  # Whether the first epoch's rows are new to the statistics.
    reviewing: bool
    sampling: int
    seed: int


@inline
def _row(order: Array, position: int) -> int:
    return np.int64(order[np.uint64(position)]) if len(order) else position  # type: ignore[return-value]


@helper
def _draw(pool: Array, order: Array, lap: Lap, epoch: int) -> None:
    """Fill the lap's part of an epoch's order, from a hash (SplitMix64) of seed and position."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    key = np.uint64(lap.seed) * np.uint64(0xD1342543DE82EF95) + np.uint64(epoch << 32) * golden
    for i in range(lap.start, lap.stop):
        z = key + np.uint64(i + 1) * golden
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniform = np.int64(z >> np.uint64(12)) * 2.0**-52
        if lap.sampling == REPLACED:
            order[np.uint64(i)] = _row(pool, int(uniform * lap.length))
        else:
            j = np.uint64(int(uniform * (i + 1)))
            order[np.uint64(i)] = order[j]
            order[j] = _row(pool, i)


@inline
def _learn(R: Rows, r: int, y: float, weight: float, rules: Rules, chain: Any) -> None:
    vectors, state = chain
    if state[c.Y_MASS] == 0.0:
        state[c.Y_FIRST] = y
        if rules.automatic and rules.fit_intercept and not state[c.WARM]:
            state[c.INTERCEPT] = state[c.SMOOTHED_INTERCEPT] = y
    state[c.Y_MASS] += weight
    state[c.Y_SUM] += weight * (y - state[c.Y_FIRST])
    state[c.Y_SQUARES] += weight * (y - state[c.Y_FIRST]) ** 2
    if rules.automatic:
        observe(R, r, weight, vectors)


@inline
def _error(R: Rows, r: int, y: float, rules: Rules, chain: Any) -> tuple[float, float, float]:
    """The prediction's error, and the last two results of `centred_dot` with the intercept in."""
    vectors, state = chain
    if rules.automatic:
        product, norm, overlap = centred_dot(R, r, vectors, state, c.COEF)
        return product + (state[c.INTERCEPT] - y), norm + rules.fit_intercept, overlap
    return fma(state[c.SCALE], plain_dot(R, r, vectors), state[c.INTERCEPT] - y), 0.0, 0.0


@helper
def _probe(R: Rows, slots: Array, weights: Array, count: int, chain: Any) -> None:
    """Estimate the greatest curvature over some staged rows, by a few power iterations."""
    vectors, state = chain
    probe, following, width = vectors[c.PROBE], vectors[c.PROBE_NEXT], vectors.shape[1]
    kept, mass, curvature = state[c.CENTRE_DOT], 0.0, 0.0
    for k in range(count):
        mass += weights[k]
    for j in range(width):
        probe[j] += math.sqrt(vectors[c.GAIN, j] / width) * ((j * 0.618034 + 0.3) % 1.0 - 0.4) / 8
    for _ in range(5):
        fill(following, 0.0, width)
        state[c.CENTRE_DOT], drift, square = dot(vectors[c.CENTRE], probe, width), 0.0, 0.0
        for k in range(count):
            product = centred_dot(R, slots[k], vectors, state, c.PROBE)[0]
            drift += centred_add(R, slots[k], product * weights[k] / mass, vectors, following)
        for j in range(width):
            gain = vectors[c.GAIN, j]
            if gain:
                following[j] += drift * gain * vectors[c.CENTRE, j]
                square += following[j] ** 2 / gain
        curvature = math.sqrt(square)
        fill(probe, 0.0, width)
        add_scaled(probe, 1.0 / curvature if curvature else 0.0, following, width)
    state[c.CENTRE_DOT] = kept
    state[c.CURVATURE] = max(curvature, 0.8 * state[c.CURVATURE], 1.0)


@helper
def _tend(rules: Rules, chain: Any, learning: bool) -> bool:
    """The periodic upkeep of an automatic chain. Returns whether its gains changed."""
    vectors, state = chain
    c.settle(rules, vectors, state)
    if state[c.ERROR_MASS]:
        c.set_boost(rules, state, state[c.ERROR_SUM] / state[c.ERROR_MASS])
        state[c.ERROR_SUM] *= 0.8
        state[c.ERROR_MASS] *= 0.8
    if not learning or state[c.ROWS] < state[c.NEXT_REFRESH]:
        return False
    c.refresh(rules, vectors, state)
    return True


@inline
def _begin_step(rules: Rules, chain: Any, rate: float, size: int, stiffness: float) -> float:
    """Charge a step's penalty, and return the factor for the batch's weighted slopes.

    Penalties follow the mean weight, which makes weights equal repeats. An automatic step shrinks
    with the `stiffness` of its rows, as an implicit step does, and so can never overshoot.
    """
    vectors, state = chain
    mean_weight = state[c.WEIGHT] / state[c.ROWS]
    if rules.automatic:
        stiffness = stiffness / (mean_weight * size) + state[c.CURVATURE]
        if rules.loss == c.SQUARED_INSENSITIVE:
            stiffness *= 2.0
        elif rules.loss != c.SQUARED:
            stiffness /= state[c.BOOST]
        rate /= 1.0 + rate * stiffness
        state[c.BANKED] += rate
        return -rate / (mean_weight * max(size, rules.batch))  # type: ignore[no-any-return]
    strength = rate * state[c.ALPHA] * mean_weight
    state[c.SCALE] *= max(0.0, 1.0 - strength * (1.0 - rules.l1_ratio))
    if state[c.SCALE] < 1e-4:
        c.fold_scale(vectors, state)
    state[c.L1_OWED] += strength * rules.l1_ratio
    return -rate / size


@inline
def _end_step(rules: Rules, state: Array) -> None:
    state[c.STEPS] += 1.0
    if state[c.STEPS] >= rules.average_from and not rules.automatic:
        state[c.SCALE_SUM] += state[c.SCALE]
        state[c.INTERCEPT_SUM] += state[c.INTERCEPT]
        state[c.AVERAGED] += 1.0


@inline
def _step(R: Rows, run: Any, first: int, size: int, rules: Rules, chain: Any, now: Any) -> None:
    """One update from `size` staged rows."""
    slots, targets, weights, slopes, overlaps = run
    vectors, state = chain
    p, given, learning = now
    for k in range(first, first + size):
        state[c.WEIGHT] += weights[k]
        if learning:
            _learn(R, slots[k], targets[k], weights[k], rules, chain)
    state[c.ROWS] += size
    due = rules.automatic and state[c.ROWS] >= state[c.NEXT_SETTLE]
    if due and _tend(rules, chain, learning) and rules.batch > 1:
        _probe(R, slots[first:], weights[first:], min(size, 256), chain)
    stiffest = 0.0
    for k in range(first, first + size):
        error, norm, overlaps[k] = _error(R, slots[k], targets[k], rules, chain)
        loss, slope = c.loss_and_slope(rules, error)
        slopes[k], stiffest = slope * weights[k], max(stiffest, norm * weights[k])
        state[c.LOSS_SUM] += loss * weights[k]
        state[c.LOSS_MASS] += weights[k]
        if rules.loss != c.SQUARED:
            state[c.ERROR_SUM] += abs(error)
            state[c.ERROR_MASS] += 1.0
    factor = _begin_step(rules, chain, c.step_size(rules, state, p, given), size, stiffest)
    unscaled = factor / state[c.SCALE]
    for k in range(first, first + size):
        step = factor * slopes[k]
        if rules.fit_intercept:
            state[c.INTERCEPT] += step
        if rules.automatic:
            state[c.DRIFT] += centred_add(R, slots[k], step, vectors, vectors[c.COEF])
            state[c.CENTRE_DOT] += step * overlaps[k]
        else:
            plain_add(R, slots[k], unscaled * slopes[k], vectors[c.COEF])
            past = state[c.SCALE_SUM]
            if past:
                plain_add(R, slots[k], -past * unscaled * slopes[k], vectors[c.SUMMED])
    if state[c.L1_OWED]:
        for k in range(first, first + size):
            pay_l1(R, slots[k], vectors, state, k > first)
    _end_step(rules, state)


@allocating
def _new_run(X: Design, count: int, width: int) -> Any:
    """A buffer for `count` dense rows, and their indices, targets, weights and scratch."""
    numbers = np.empty((4, count))
    run = np.empty(count, np.int64), numbers[0], numbers[1], numbers[2], numbers[3]
    return np.zeros((count if is_dense(X) else 0, width)), run


@inline
def _stage_run(data: Any, order: Array, positions: range, buffer: Array, run: Any) -> None:
    X, y, weights = data
    for slot, position in enumerate(positions):
        i = _row(order, position)
        run[0][slot], run[1][slot] = stage(X, i, buffer, slot), y[np.uint64(i)]
        run[2][slot] = weights[np.uint64(i)] if len(weights) else 1.0


@inline
def _fetch_ahead(data: Any, order: Array, position: int, stop: int) -> None:
    X, y, weights = data
    i = _row(order, min(position, stop - 1))
    fetch(X, i, _row(order, min(position + 8, stop - 1)))
    prefetch(address_of(y, i))
    if len(weights):
        prefetch(address_of(weights, i))


@helper
def _run_steps(
    data: Any, order: Array, lap: Lap, rules: Rules, chain: Any, now: Any, staging: Any
) -> None:
    (buffer, run), (rates, learning) = staging, now
    R, p, length, taken = rows_of(data[0], buffer), width_of(data[0]), len(run[0]), 0
    for start in range(lap.start, lap.stop, length):
        count = min(length, lap.stop - start)
        _stage_run(data, order, range(start, start + count), buffer, run)
        for first in range(0, count, rules.batch):
            size = min(rules.batch, count - first)
            for k in range(size if len(order) else 0):
                _fetch_ahead(data, order, start + first + k + length + 4, lap.stop)
            moment = p, rates[taken] if len(rates) else 0.0, learning
            if rules.batch == 1:  # The same code, compiled without its loops over the batch.
                _step(R, run, first, 1, rules, chain, moment)
            else:
                _step(R, run, first, size, rules, chain, moment)
            taken += 1


@allocating
def _run_chain(data: Any, order: Array, lap: Lap, rules: Rules, chain: Any, now: Any) -> None:
    width = chain[0].shape[1]
    # Short runs keep the buffer in the first-level cache.
    wanted = min(16, 1024 // width) if is_dense(data[0]) else 4
    length = min(max(1, wanted // rules.batch) * rules.batch, lap.stop - lap.start)
    _run_steps(data, order, lap, rules, chain, now, _new_run(data[0], length, width))


@kernel
def run_chains(
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    pool: Array,
    orders: Array,
    rates: Array,
    lap: Lap,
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
            i = np.int64(task)
            if i == len(states):
                if lap.sampling != IN_ORDER and len(orders) > 1:
                    _draw(pool, orders[(epoch + 1) & 1], lap, epoch + 1)
            elif states[i, c.STATUS] == c.RUNNING:
                order = pool if lap.sampling == IN_ORDER else orders[epoch % len(orders)]
                data, now = (X, y[:, i % y.shape[1]], weights), (rates, lap.learning and not repeat)
                _run_chain(data, order, lap, rules, (vectors[i], states[i]), now)
                if lap.reviewing:
                    losses[repeat, i] = c.review(rules, vectors[i], states[i], np.nan)
        running = False
        for j in range(len(states)):
            running |= states[j, c.STATUS] == c.RUNNING
        if not running:
            return repeat + 1
    return lap.repeats


@serial
def draw_order(pool: Array, order: Array, lap: Lap) -> None:
    _draw(pool, order, lap, lap.epoch)


@helper
def _study_batch(
    data: Any, order: Array, span: Any, rules: Rules, chain: Any, staging: Any
) -> None:
    """Learn from a large batch's rows, if `staging` has room for any, and tend the chain."""
    (start, stop), (buffer, run) = span, staging
    R, sampled = rows_of(data[0], buffer), len(run[0])
    for position in range(start, stop if sampled else start):
        _fetch_ahead(data, order, position + 12, stop)
        _stage_run(data, order, range(position, position + 1), buffer, run)
        _learn(R, run[0][0], run[1][0], run[2][0], rules, chain)
    chain[1][c.ROWS] += stop - start
    if rules.automatic and _tend(rules, chain, sampled > 0):
        stride = (stop - start) // sampled
        _stage_run(data, order, range(start, start + sampled * stride, stride), buffer, run)
        _probe(R, run[0], run[2], sampled, chain)


@allocating
def _prepare_batch(
    data: Any, order: Array, span: tuple[int, int], rules: Rules, chain: Any, learning: bool
) -> None:
    sampled = min(span[1] - span[0], 512) if learning else 0
    _study_batch(data, order, span, rules, chain, _new_run(data[0], sampled, chain[0].shape[1]))


@helper
def _sum_rows(
    data: Any, order: Array, span: Any, rules: Rules, chain: Any, sums: Array, staging: Any
) -> None:
    buffer, run = staging
    R, (slots, targets, weights, _, _) = rows_of(data[0], buffer), run
    slope_sum = drift = overlap_sum = loss_sum = error_sum = weight_sum = stiffest = 0.0
    for start in range(span[0], span[1], len(slots)):
        count = min(len(slots), span[1] - start)
        _stage_run(data, order, range(start, start + count), buffer, run)
        for k in range(count):
            _fetch_ahead(data, order, start + k + len(slots) + 4, span[1])
            error, norm, overlap = _error(R, slots[k], targets[k], rules, chain)
            loss, slope = c.loss_and_slope(rules, error)
            slope *= weights[k]
            if rules.automatic:
                drift += centred_add(R, slots[k], slope, chain[0], sums)
            else:
                plain_add(R, slots[k], slope, sums)
            slope_sum, overlap_sum = slope_sum + slope, overlap_sum + slope * overlap
            loss_sum, error_sum = loss_sum + loss * weights[k], error_sum + abs(error)
            weight_sum, stiffest = weight_sum + weights[k], max(stiffest, norm * weights[k])
    sums[_SLOPE], sums[_DRIFT], sums[_OVERLAP], sums[_LOSS] = (
        slope_sum,
        drift,
        overlap_sum,
        loss_sum,
    )
    sums[_ERROR], sums[_WEIGHT], sums[_STIFFEST] = error_sum, weight_sum, stiffest


@allocating
def _sum_share(data: Any, order: Array, span: Any, rules: Rules, chain: Any, sums: Array) -> None:
    width = chain[0].shape[1]
    fill(sums, 0.0, len(sums))
    staging = _new_run(data[0], max(1, min(16, 1024 // width)), width)
    _sum_rows(data, order, span, rules, chain, sums, staging)


@helper
def _apply_batch(parts: Array, size: int, rules: Rules, chain: Any, p: int, given: float) -> None:
    vectors, state = chain
    sums, width, stiffest = parts[0], vectors.shape[1], parts[0, _STIFFEST]
    for k in range(1, len(parts)):
        stiffest = max(stiffest, parts[k, _STIFFEST])
        add_scaled(sums, 1.0, parts[k], len(sums))
    state[c.WEIGHT] += sums[_WEIGHT]
    state[c.LOSS_MASS] += sums[_WEIGHT]
    state[c.LOSS_SUM] += sums[_LOSS]
    state[c.ERROR_SUM], state[c.ERROR_MASS] = sums[_ERROR], size
    factor = _begin_step(rules, chain, c.step_size(rules, state, p, given), size, stiffest)
    if rules.fit_intercept:
        state[c.INTERCEPT] += factor * sums[_SLOPE]
    state[c.DRIFT] += factor * sums[_DRIFT]
    state[c.CENTRE_DOT] += factor * sums[_OVERLAP]
    add_scaled(vectors[c.COEF], factor / state[c.SCALE], sums, width)
    add_scaled(vectors[c.SUMMED], -state[c.SCALE_SUM] * factor / state[c.SCALE], sums, width)
    if state[c.L1_OWED]:
        pay_l1(vectors, 0, vectors, state, False)
    _end_step(rules, state)


@kernel
def run_large_batches(
    X: Design,
    y: Borrowed,
    weights: Borrowed,
    order: Array,
    rates: Array,
    lap: Lap,
    rules: Rules,
    vectors: Array,
    state: Array,
    parts: Array,
) -> None:
    """Advance one chain on one target. Each row of `parts` sums a share of every batch."""
    for start in range(lap.start, lap.stop, rules.batch):
        size = min(rules.batch, lap.stop - start)
        span = start, start + size
        _prepare_batch((X, y[:, 0], weights), order, span, rules, (vectors, state), lap.learning)
        for task in prange(len(parts)):
            first, last = share(size, np.int64(task), len(parts))
            mine = start + first, start + last
            _sum_share((X, y[:, 0], weights), order, mine, rules, (vectors, state), parts[task])
        given = rates[(start - lap.start) // rules.batch] if len(rates) else 0.0
        _apply_batch(parts, size, rules, (vectors, state), width_of(X), given)


@serial
def review_chains(rules: Rules, vectors: Array, states: Array, scores: Array, out: Array) -> None:
    for i in range(len(states)):
        if states[i, c.STATUS] == c.RUNNING:
            out[i] = c.review(rules, vectors[i], states[i], scores[i])


@serial
def read_chains(rules: Rules, vectors: Array, states: Array, smoothed: bool, out: Array) -> None:
    """Write each chain's coefficients, intercept last, and leave the chains as they are."""
    for i in range(len(states)):
        own, state = vectors[i], states[i]
        if rules.automatic:
            own, state = own.copy(), state.copy()
            c.settle(rules, own, state)
        out[i, -1] = c.read(rules, own, state, smoothed, out[i, :-1])


@serial
def mean_losses(
    X: Design, y: Borrowed, weights: Borrowed, rows: Array, rules: Rules, fits: Array, out: Array
) -> None:
    """The mean loss of each fit from `read_chains`, over the listed rows or all."""
    for i in range(len(fits)):
        coef, intercept, loss, mass = fits[i, :-1], fits[i, -1], 0.0, 0.0
        for position in range(len(rows) or len(y)):
            row = _row(rows, position)
            weight = weights[row] if len(weights) else 1.0
            error = row_dot(X, row, coef) + intercept - y[row, i % y.shape[1]]
            loss, mass = loss + weight * c.loss_and_slope(rules, error)[0], mass + weight
        out[i] = loss / mass


@serial
def worst_excess(rules: Rules, states: Array, losses: Array) -> float:
    """The largest ratio of a chain's loss to that of predicting zero. NaN counts as infinite."""
    worst = 0.0
    for i in range(len(states)):
        size = c.y_spread(states[i], False) + (rules.epsilon if rules.loss >= c.INSENSITIVE else 0)
        allowed = max(c.loss_and_slope(rules, size)[0], states[i, c.WARM], 1e-300)
        worst = max(worst, losses[i] / allowed) if losses[i] < math.inf else math.inf
    return worst
