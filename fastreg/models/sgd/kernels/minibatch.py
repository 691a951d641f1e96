"""The loop of steps on batches: sum the gradients, then move.

Threads take fixed shares of a large batch, so its sums have the same bits on any number of them.
"""

import math

import numpy as np

from fastreg.core.kernels.storage import share, width_of
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, allocating, helper, inline, kernel, prange, signed
from fastreg.jit.simd import add_scaled, dot, fill, fma
from fastreg.models.sgd.kernels import auto_scaling, batch_updates, sampling, schedules
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.auto_scaling import scaling_of
from fastreg.models.sgd.kernels.batch_updates import Point
from fastreg.models.sgd.kernels.objective import decay_l2, loss_and_slope
from fastreg.models.sgd.kernels.row_updates import Step
from fastreg.models.sgd.kernels.sampling import BLOCK_ROWS, Block, Samples, Segment, is_dense
from fastreg.models.sgd.kernels.state import Centring, MaybeScaling, Rules, Scaling, State, Update

# A batch's sums are its gradient, and then these totals at the far end.
SLOPE, _OVERLAP, LOSS, ERROR, WEIGHT, _NORM, _LARGEST_NORM = range(-7, 0)
TOTALS_ROOM = 16  # It is enough for two shares' sums to have no cache line in common.
_CURVATURE_ROWS = 512  # About this many of a batch's rows serve to estimate the curvature.


@helper
def _sum_gradients(
    samples: Samples, batch: range, rules: Rules, point: Point, scaling: MaybeScaling, block: Block
) -> None:
    """Add the gradient of the samples at some positions to the block's sums, and write its totals.

    With an empty y, the gradient is that of the squared predictions: a product with the Hessian.
    """
    sums, ones = block.sums, np.float64(rules.fit_intercept)
    slopes = overlaps = losses = errors = mass = norms = largest_norm = 0.0
    for done in range(0, len(batch), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(batch) - done)
        sampling.load_block(samples, batch.start + done * batch.step, count, batch.step, block)
        X, block = sampling.contiguous_rows(samples.X, block, count)
        batch_updates.block_products(X, block, count, point, scaling)
        for k in range(count):
            error = fma(point.scale, block.errors[k], point.intercept - block.targets[k])
            (loss, slope), weight = loss_and_slope(rules, error), block.weights[k]
            block.errors[k] = slope = weight * (slope if len(samples.y) else error)
            slopes, losses, mass = slopes + slope, fma(loss, weight, losses), mass + weight
            if scaling is not None:
                norm = (block.norms[k] + ones) * weight
                norms, largest_norm = norms + norm, max(largest_norm, norm)
                errors, overlaps = errors + abs(error), fma(slope, block.overlaps[k], overlaps)
        batch_updates.add_gradients(X, block, count, scaling, sums)
    sums[SLOPE], sums[_OVERLAP], sums[LOSS], sums[ERROR] = slopes, overlaps, losses, errors
    sums[WEIGHT], sums[_NORM], sums[_LARGEST_NORM] = mass, norms, largest_norm


@allocating
def sum_share(
    samples: Samples, batch: range, rules: Rules, point: Point, scaling: MaybeScaling, sums: Array
) -> None:
    """`_sum_gradients` from zero, with working space of its own."""
    fill(sums, 0.0, len(sums))
    _sum_gradients(samples, batch, rules, point, scaling, sampling.new_block(samples.X, sums))


@helper
def merge_shares(shares: Array) -> None:
    """Add the sums of the other shares to those of the first."""
    for k in range(1, len(shares)):
        largest_norm = max(shares[0, _LARGEST_NORM], shares[k, _LARGEST_NORM])
        add_scaled(shares[0], 1.0, shares[k], shares.shape[1])
        shares[0, _LARGEST_NORM] = largest_norm


@inline
def mean_gradient(X: Design, sums: Array, centre: Array, j: int) -> float:
    """Column j's gradient for each unit of weight. A sparse column is centred only here."""
    return (sums[j] - (0.0 if is_dense(X) else sums[SLOPE] * centre[j])) / sums[WEIGHT]


@inline
def point_at(coef: Array, intercept: float, state: State) -> Point:
    """A point other than an automatic model's own, on its centred columns."""
    centre_dot = dot(state.vectors[at.CENTRE], coef, state.vectors.shape[1])
    return Point(coef, 1.0, intercept, Centring(0.0, centre_dot, state.scalars[at.CENTRE_NORM]))


@inline
def _current_point(state: State) -> Point:
    vectors, scalars = state
    centring = auto_scaling.centring_of(scalars)
    return Point(vectors[at.COEF], scalars[at.SCALE], scalars[at.INTERCEPT], centring)


@helper
def _estimate_curvature(
    samples: Samples, batch: range, rules: Rules, state: State, block: Block
) -> None:
    """Estimate the Hessian's largest eigenvalue on some rows, by a few power iterations."""
    X, sums, (vectors, scalars) = samples.X, block.sums, state
    vector, centre, gain = vectors[at.EIGENVECTOR], vectors[at.CENTRE], vectors[at.GAIN]
    no_y = Samples(X, samples.y[:0], samples.weights, samples.order, False)
    curvature, width = 0.0, len(vector)
    for j in range(width):  # A fixed nudge keeps the start from being orthogonal to the answer.
        vector[j] += math.sqrt(gain[j] / width) * ((j * 0.618034 + 0.3) % 1.0 - 0.4) / 8
    for _ in range(5):
        point, square = point_at(vector, 0.0, state), 0.0
        _sum_gradients(no_y, batch, rules, point, Scaling(centre, gain), block)
        for j in range(width):
            gradient = mean_gradient(X, sums, centre, j)
            vector[j], sums[j] = gain[j] * gradient, 0.0
            square += vector[j] * gradient
        curvature = math.sqrt(square)
        for j in range(width):
            vector[j] = vector[j] / curvature if curvature else 0.0
    scalars[at.CURVATURE] = max(curvature, 0.8 * scalars[at.CURVATURE], 1.0)


@inline
def _observe_batch(
    samples: Samples, batch: range, rules: Rules, state: State, scaling: MaybeScaling, block: Block
) -> None:
    """Add a batch's rows to the statistics if they are new, and keep the scaling up to date."""
    scalars = state.scalars
    for start in range(batch.start, batch.stop if samples.is_first_epoch else 0, BLOCK_ROWS):
        count = min(BLOCK_ROWS, batch.stop - start)
        sampling.load_block(samples, start, count, 1, block)
        auto_scaling.observe_targets(block, count, rules, scalars)
        if scaling is not None:
            X, block = sampling.contiguous_rows(samples.X, block, count)
            for k in range(count):
                sampling.prefetch_row(X, block.upcoming[k])
            auto_scaling.observe_columns(X, block, count, state)
    scalars[at.ROWS] += len(batch)
    if scaling is None or scalars[at.ROWS] < scalars[at.NEXT_FLUSH]:
        return
    if auto_scaling.flush_and_rescale(rules, state, samples.is_first_epoch):
        thinned = range(batch.start, batch.stop, max(1, len(batch) // _CURVATURE_ROWS))
        _estimate_curvature(samples, thinned, rules, state, block)


@inline
def _next_rate(X: Design, rules: Rules, state: State, custom_rates: Array, block: Block) -> float:
    schedules.next_rates(rules, state.scalars, width_of(X), custom_rates, block.rates, 1)
    return block.rates[0]


@helper
def _begin_step(X: Design, sums: Array, size: int, rules: Rules, state: State, rate: float) -> Step:
    """Move the model's scalars for a batch of `size` rows. Return the step for its coefficients."""
    vectors, scalars = state
    scalars[at.WEIGHT] += sums[WEIGHT]
    scalars[at.LOSS_WEIGHT] += sums[WEIGHT]
    scalars[at.LOSS_SUM] += sums[LOSS]
    mean_weight = scalars[at.WEIGHT] / scalars[at.ROWS]
    if rules.automatic:
        remembered = size < 256  # A larger batch is sample enough for the size of the errors.
        scalars[at.ERROR_SUM] = scalars[at.ERROR_SUM] * remembered + sums[ERROR]
        scalars[at.ERROR_COUNT] = scalars[at.ERROR_COUNT] * remembered + size
        curvature = sums[_LARGEST_NORM] / (mean_weight * size) + scalars[at.CURVATURE]
        curvature += max(sums[_NORM] / (mean_weight * size) - scalars[at.USUAL_NORM], 0.0)
        rate = schedules.implicit_rate(rate, schedules.loss_curvature(rules, scalars, curvature))
        factor = -rate / (mean_weight * max(size, rules.batch_size))
        scalars[at.PENDING_RATE] += rate
        scalars[at.DRIFT] -= 0.0 if is_dense(X) else factor * sums[SLOPE]
        scalars[at.CENTRE_DOT] += factor * sums[_OVERLAP]
    else:
        strength, factor = rate * scalars[at.ALPHA] * mean_weight, -rate / size
        scalars[at.SCALE] = decay_l2(rules, state, scalars[at.SCALE], strength)
        scalars[at.L1_OWED] += strength * rules.l1_ratio
    scalars[at.INTERCEPT] += factor * sums[SLOPE] * rules.fit_intercept
    scale, scale_sum = scalars[at.SCALE], scalars[at.SCALE_SUM]
    schedules.count_step(rules, scalars)
    return Step(factor / scale, vectors, scale, 1.0 / scale, scalars[at.L1_OWED], scale_sum)


@helper
def _step_segment(
    update: Update, samples: Samples, segment: Segment, rules: Rules, state: State, block: Block
) -> None:
    X, sums, scaling = samples.X, block.sums, scaling_of(update, state.vectors)
    for taken, start in enumerate(range(segment.start, segment.stop, rules.batch_size)):
        batch = range(start, min(start + rules.batch_size, segment.stop))
        _observe_batch(samples, batch, rules, state, scaling, block)
        _sum_gradients(samples, batch, rules, _current_point(state), scaling, block)
        rate = _next_rate(X, rules, state, segment.custom_rates[taken:], block)
        step = _begin_step(X, sums, len(batch), rules, state, rate)
        batch_updates.step_batch(X, samples.order, batch, sums, scaling, step)


@allocating
def run_batches(
    update: Update, samples: Samples, segment: Segment, rules: Rules, state: State
) -> None:
    """Advance a model over a segment of an epoch, on one thread."""
    sums = np.zeros(state.vectors.shape[1] + TOTALS_ROOM)
    _step_segment(update, samples, segment, rules, state, sampling.new_block(samples.X, sums))


@kernel
def run_large_batches(
    X: Design,
    target: sampling.BorrowedTarget,
    segment: Segment,
    update: Update,
    rules: Rules,
    state: State,
    shares: Array,
) -> None:
    """Advance one model. Each row of `shares`, zero at first, is for a task."""
    y, weights, order = target
    whole = Samples(X, y[:, 0], weights, order, segment.epoch == 0)
    scaling, block = scaling_of(update, state.vectors), sampling.new_block(X, shares[0])
    for taken, start in enumerate(range(segment.start, segment.stop, rules.batch_size)):
        size = min(rules.batch_size, segment.stop - start)
        _observe_batch(whole, range(start, start + size), rules, state, scaling, block)
        for task in prange(len(shares)):
            first, last = share(size, signed(task), len(shares))
            # A parallel loop cannot be handed nested tuples, so it makes its own.
            samples = Samples(X, y[:, 0], weights, order, False)
            part, point = range(start + first, start + last), _current_point(state)
            sum_share(samples, part, rules, point, scaling_of(update, state.vectors), shares[task])
        merge_shares(shares)
        rate = _next_rate(X, rules, state, segment.custom_rates[taken:], block)
        step = _begin_step(X, shares[0], size, rules, state, rate)
        batch_updates.step_all_columns(shares[0], scaling, step)
