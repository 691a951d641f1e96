"""The loop of steps on single rows, where the bookkeeping of a batch would be most of the work.

Each update is fused with the next row's prediction, and the rest is done once for a block of rows.
"""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.storage import width_of
from fastreg.data.designs import Compressed, Design, Table
from fastreg.jit.decorators import Array, allocating_by_storage, helper, inline
from fastreg.jit.simd import fma
from fastreg.models.sgd.kernels import auto_scaling, sampling, schedules
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.objective import SQUARED, decay_l2, loss_and_slope
from fastreg.models.sgd.kernels.row_updates import Step, row_products, step_row
from fastreg.models.sgd.kernels.sampling import BLOCK_ROWS, Block, Samples, Segment, is_dense
from fastreg.models.sgd.kernels.sparse_rows import Sparse
from fastreg.models.sgd.kernels.state import (
    AutomaticRows,
    Centring,
    MaybeScaling,
    Rules,
    Scaling,
    State,
    Update,
)


class _Steps(NamedTuple):
    number: int
    are_plain: bool  # Plain steps have squared loss and unit weights, and keep no running average.


@inline
def _step_block(
    X: Design,
    block: Block,
    rules: Rules,
    state: State,
    coef: Array,
    scaling: MaybeScaling,
    steps: _Steps,
) -> None:
    """Step on each of the block's rows. The model's scalars stay in registers meanwhile."""
    (vectors, scalars), (count, plain) = state, steps
    scale, intercept, owed = scalars[at.SCALE], scalars[at.INTERCEPT], scalars[at.L1_OWED]
    n_rows, mass, pending_rate = scalars[at.ROWS], scalars[at.WEIGHT], scalars[at.PENDING_RATE]
    drift, centre_dot, centre_norm = centring = auto_scaling.centring_of(scalars)
    averaging = not (plain or rules.automatic) and scalars[at.STEPS] + count >= rules.average_from
    ones, alpha = np.float64(rules.fit_intercept), scalars[at.ALPHA]
    product, norm, overlap = row_products(X, block.rows[0], coef, scaling, centring)
    for k in range(count):
        rate, weight, mean_weight, inverse = block.rates[k], 1.0, 1.0, 1.0
        if not plain:
            weight, n_rows = block.weights[k], n_rows + 1.0
            mass += weight
            mean_weight = mass / n_rows  # Penalties follow it, which makes weights equal repeats.
        if scaling is None:
            error = fma(scale, product, intercept - block.targets[k])
            strength = rate * alpha * mean_weight
            scale = decay_l2(rules, state, scale, strength)
            owed, inverse = fma(strength, rules.l1_ratio, owed), 1.0 / scale
        else:
            error, weight = product + (intercept - block.targets[k]), weight / mean_weight
            curvature = (norm + ones) * weight
            curvature = curvature if plain else schedules.loss_curvature(rules, scalars, curvature)
            rate = schedules.implicit_rate(rate, curvature)
            pending_rate += rate
        block.errors[k] = error
        slope, factor = error if plain else loss_and_slope(rules, error)[1], -rate * weight
        size, intercept = slope * (factor * inverse), fma(slope, factor * ones, intercept)
        if scaling is not None and not is_dense(X):
            drift, centre_dot = drift - size, fma(size, overlap, centre_dot)
        step = Step(
            size, vectors, scale, inverse, owed, scalars[at.SCALE_SUM] if averaging else 0.0
        )
        rows = block.rows[k], block.rows[k + 1], block.upcoming[k]
        centring = Centring(drift, centre_dot, centre_norm)
        product, norm, overlap = step_row(X, rows, coef, scaling, step, centring)
        if averaging:
            scalars[at.SCALE], scalars[at.INTERCEPT] = scale, intercept
            schedules.count_step(rules, scalars)
    scalars[at.SCALE], scalars[at.INTERCEPT], scalars[at.L1_OWED] = scale, intercept, owed
    scalars[at.ROWS], scalars[at.WEIGHT] = n_rows + count * plain, mass + count * plain
    scalars[at.DRIFT], scalars[at.CENTRE_DOT] = drift, centre_dot
    scalars[at.PENDING_RATE] = pending_rate
    scalars[at.STEPS] += 0 if averaging else count


@inline
def _add_losses(rules: Rules, scalars: Array, block: Block, count: int) -> None:
    # The errors are added in one sequence, so that the steps do not depend on where blocks end.
    loss, mass, size = 0.0, 0.0, scalars[at.ERROR_SUM]
    for k in range(count):
        loss = fma(loss_and_slope(rules, block.errors[k])[0], block.weights[k], loss)
        mass, size = mass + block.weights[k], size + abs(block.errors[k])
    scalars[at.LOSS_SUM] += loss
    scalars[at.LOSS_WEIGHT] += mass
    scalars[at.ERROR_SUM] = size
    scalars[at.ERROR_COUNT] += count


@allocating_by_storage
def _working_vectors(X: Array, vectors: Array) -> tuple[Array, Scaling]:
    """COEF and the scaling. Sparse rows get interleaved copies: one cache line for an entry."""
    return vectors[at.COEF], Scaling(vectors[at.CENTRE], vectors[at.GAIN])


@_working_vectors.of(Compressed)
@_working_vectors.of(Table)
def _interleaved(X: Sparse, vectors: Array) -> tuple[Array, Scaling]:
    copies = np.empty((vectors.shape[1], 4))
    return copies[:, 0], Scaling(copies[:, 1], copies[:, 2])


@inline
def _load_copies(X: Design, vectors: Array, coef: Array, scaling: Scaling) -> None:
    for j in range(0 if is_dense(X) else len(coef)):
        coef[j] = vectors[at.COEF, j]
        scaling.centre[j], scaling.gain[j] = vectors[at.CENTRE, j], vectors[at.GAIN, j]


@inline
def _save_copies(X: Design, vectors: Array, coef: Array) -> None:
    for j in range(0 if is_dense(X) else len(coef)):
        vectors[at.COEF, j] = coef[j]


@helper
def _step_segment(
    samples: Samples,
    segment: Segment,
    rules: Rules,
    state: State,
    coef: Array,
    scaling: MaybeScaling,
    block: Block,
) -> None:
    (vectors, scalars), X, start = state, samples.X, segment.start
    plain = rules.loss == SQUARED and (rules.automatic or rules.average_from == np.inf)
    plain &= len(samples.weights) == 0 and scalars[at.WEIGHT] == scalars[at.ROWS]
    while start < segment.stop:
        count = min(BLOCK_ROWS, segment.stop - start)
        if scaling is not None:
            if scalars[at.ROWS] >= scalars[at.NEXT_FLUSH]:
                _save_copies(X, vectors, coef)
                auto_scaling.flush_and_rescale(rules, state, samples.is_first_epoch)
                _load_copies(X, vectors, coef, scaling)
            count = max(1, min(count, int(scalars[at.NEXT_FLUSH] - scalars[at.ROWS])))
        sampling.load_block(samples, start, count, 1, block)
        rows, block = sampling.contiguous_rows(X, block, count)
        if samples.is_first_epoch:
            auto_scaling.observe_targets(block, count, rules, scalars)
        custom_rates = segment.custom_rates[start - segment.start :]
        schedules.next_rates(rules, scalars, width_of(X), custom_rates, block.rates, count)
        # With a constant for `plain`, LLVM makes a version that has half the instructions.
        if plain:
            _step_block(rows, block, rules, state, coef, scaling, _Steps(count, True))
        else:
            _step_block(rows, block, rules, state, coef, scaling, _Steps(count, False))
        _add_losses(rules, scalars, block, count)
        if scaling is not None and samples.is_first_epoch:
            auto_scaling.observe_columns(rows, block, count, state)
        start += count


@allocating_by_storage
def run_rows(_: Update, samples: Samples, segment: Segment, rules: Rules, state: State) -> None:
    """Advance a model over a segment of an epoch."""
    block = sampling.new_block(samples.X, np.empty(0))
    _step_segment(samples, segment, rules, state, state.vectors[at.COEF], None, block)


@run_rows.of(AutomaticRows)
def _run_scaled(_: Update, samples: Samples, segment: Segment, rules: Rules, state: State) -> None:
    coef, scaling = _working_vectors(samples.X, state.vectors)
    _load_copies(samples.X, state.vectors, coef, scaling)
    block = sampling.new_block(samples.X, np.empty(0))
    _step_segment(samples, segment, rules, state, coef, scaling, block)
    _save_copies(samples.X, state.vectors, coef)
