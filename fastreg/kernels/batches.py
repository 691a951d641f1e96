"""Steps on batches large enough that threads each sum a fixed share of the gradient."""

from typing import Any

import numpy as np

from fastreg.kernels import chain as c
from fastreg.kernels.chain import Rules
from fastreg.kernels.epochs import Lap, fetch_ahead, new_run, stage_run
from fastreg.kernels.jit import Array, Borrowed, allocating, helper, kernel, prange, signed
from fastreg.kernels.rows import (
    centred_add,
    pay_l1,
    plain_add,
    rows_of,
)
from fastreg.kernels.simd import LANES, add_scaled, fill
from fastreg.kernels.steps import begin_step, end_step, error_of
from fastreg.kernels.storage import Design, share, width_of
from fastreg.kernels.upkeep import learn, probe_curvature, tend

# What a share of a large batch sums, after its gradient.
_SLOPE, _DRIFT, _OVERLAP, _LOSS, _ERROR, _WEIGHT, _NORMS, _STIFFEST = range(-8, 0)


@helper
def _study_batch(
    data: Any, order: Array, span: Any, rules: Rules, chain: Any, learning: bool, staging: Any
) -> None:
    """Learn from a large batch's rows, if they are new, and tend the chain."""
    (start, stop), (buffer, run) = span, staging
    R, sampled = rows_of(data[0], buffer), len(run[0])
    for position in range(start, stop if learning else start):
        fetch_ahead(data, order, position + 12, stop)
        stage_run(data, order, (position, 1, 1), buffer, run)
        learn(R, run[0][0], run[1][0], run[2][0], rules, chain)
    chain[1][c.ROWS] += stop - start
    if rules.automatic and tend(rules, chain, learning):
        stride = (stop - start) // sampled
        stage_run(data, order, (start, sampled, stride), buffer, run)
        probe_curvature(R, run[0], run[2], sampled, chain)


@allocating
def _prepare_batch(
    data: Any, order: Array, span: tuple[int, int], rules: Rules, chain: Any, learning: bool
) -> None:
    sampled = min(span[1] - span[0], 512) if learning or chain[1][c.UNREFRESHED] else 0
    _study_batch(
        data, order, span, rules, chain, learning, new_run(data[0], sampled, chain[0].shape[1])
    )


@helper
def _sum_rows(
    data: Any, order: Array, span: Any, rules: Rules, chain: Any, sums: Array, staging: Any
) -> None:
    buffer, run = staging
    R, (slots, targets, weights, _, _) = rows_of(data[0], buffer), run
    slope_sum = drift = overlap_sum = loss_sum = error_sum = weight_sum = stiffest = norms = 0.0
    for start in range(span[0], span[1], len(slots)):
        count = min(len(slots), span[1] - start)
        stage_run(data, order, (start, count, 1), buffer, run)
        for k in range(count):
            fetch_ahead(data, order, start + k + len(slots), span[1])
            error, norm, overlap = error_of(R, slots[k], targets[k], rules, chain)
            loss, slope = c.loss_and_slope(rules, error)
            slope, norms = slope * weights[k], norms + norm * weights[k]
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
    sums[_NORMS] = norms
    sums[_ERROR], sums[_WEIGHT], sums[_STIFFEST] = error_sum, weight_sum, stiffest


@allocating
def _sum_share(data: Any, order: Array, span: Any, rules: Rules, chain: Any, sums: Array) -> None:
    width = chain[0].shape[1]
    fill(sums, 0.0, len(sums))
    staging = new_run(data[0], max(1, min(16, 1024 // width)), width)
    _sum_rows(data, order, span, rules, chain, sums, staging)


@helper
def _apply_batch(parts: Array, size: int, rules: Rules, chain: Any, rate: float) -> None:
    vectors, state = chain
    sums, width, stiffest = parts[0], vectors.shape[1], parts[0, _STIFFEST]
    for k in range(1, len(parts)):
        stiffest = max(stiffest, parts[k, _STIFFEST])
        add_scaled(sums, 1.0, parts[k], len(sums))
    state[c.WEIGHT] += sums[_WEIGHT]
    state[c.LOSS_MASS] += sums[_WEIGHT]
    state[c.LOSS_SUM] += sums[_LOSS]
    state[c.ERROR_SUM], state[c.ERROR_MASS] = sums[_ERROR], size
    factor = begin_step(rules, chain, rate, size, (stiffest, sums[_NORMS]))
    if rules.fit_intercept:
        state[c.INTERCEPT] += factor * sums[_SLOPE]
    state[c.DRIFT] += factor * sums[_DRIFT]
    state[c.CENTRE_DOT] += factor * sums[_OVERLAP]
    add_scaled(vectors[c.COEF], factor / state[c.SCALE], sums, width)
    add_scaled(vectors[c.SUMMED], -state[c.SCALE_SUM] * factor / state[c.SCALE], sums, width)
    if state[c.L1_OWED]:
        scale = state[c.SCALE]
        pay_l1(vectors, 0, vectors, (scale, 1 / scale, state[c.L1_OWED], state[c.SCALE_SUM]))
    end_step(rules, state)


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
    rate = np.ones(LANES)
    for start in range(lap.start, lap.stop, rules.batch):
        size = min(rules.batch, lap.stop - start)
        span = start, start + size
        _prepare_batch((X, y[:, 0], weights), order, span, rules, (vectors, state), lap.learning)
        for task in prange(len(parts)):
            first, last = share(size, signed(task), len(parts))
            mine = start + first, start + last
            _sum_share((X, y[:, 0], weights), order, mine, rules, (vectors, state), parts[task])
        c.step_sizes(
            rules, state, width_of(X), rates[(start - lap.start) // rules.batch :], rate, 1
        )
        _apply_batch(parts, size, rules, (vectors, state), rate[0])
