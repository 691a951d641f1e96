"""The automatic update, which standardises the columns as it meets their rows.

It steps on centred columns, each with its own gain. The penalty and the averages are lazy: they
are brought up to date every few steps, since that takes a pass over the columns.
"""

import math

from fastreg.data.designs import Compressed, Design, Table
from fastreg.jit.decorators import Array, by_storage, helper, inline
from fastreg.jit.simd import LANES, add_scaled, dot, fma, if_less, load, splat, sqrt, store, total
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.objective import truncate_l1
from fastreg.models.sgd.kernels.row_updates import load_padded
from fastreg.models.sgd.kernels.sampling import Block
from fastreg.models.sgd.kernels.schedules import set_rate_boost
from fastreg.models.sgd.kernels.sparse_rows import Sparse, entry, row_entries
from fastreg.models.sgd.kernels.state import Centring, Rules, Scaling, State, Update


@by_storage
def scaling_of(update: Update, vectors: Array) -> None:
    """A batch update's `MaybeScaling`."""


@scaling_of.of(at.AutomaticBatches)
def _automatic_scaling(update: Update, vectors: Array) -> Scaling:
    return Scaling(vectors[at.CENTRE], vectors[at.GAIN])


@inline
def centring_of(scalars: Array) -> Centring:
    return Centring(scalars[at.DRIFT], scalars[at.CENTRE_DOT], scalars[at.CENTRE_NORM])


@inline
def observe_targets(block: Block, count: int, rules: Rules, scalars: Array) -> None:
    """Add a block's targets to their statistics, which the stopping rules of both updates use."""
    if scalars[at.Y_WEIGHT] == 0.0:
        scalars[at.Y_FIRST] = block.targets[0]
        if rules.automatic and rules.fit_intercept and not scalars[at.START_LOSS]:
            scalars[at.INTERCEPT] = scalars[at.SMOOTHED_INTERCEPT] = block.targets[0]
    mass, offsets, squares = scalars[at.Y_WEIGHT], scalars[at.Y_SUM], scalars[at.Y_SQUARES]
    for k in range(count):
        weight, offset = block.weights[k], block.targets[k] - scalars[at.Y_FIRST]
        mass, offsets = mass + weight, offsets + weight * offset
        squares += weight * (offset * offset)
    scalars[at.Y_WEIGHT], scalars[at.Y_SUM], scalars[at.Y_SQUARES] = mass, offsets, squares


@helper
def observe_columns(X: Design, block: Block, count: int, state: State) -> None:
    """Add a block's rows, which have positive weights, to the columns' statistics."""
    _observe(X, block.rows, block.weights, count, state.vectors)
    state.scalars[at.HAS_NEW_ROWS] = True


@by_storage
def _observe(X: Array, rows: Array, weights: Array, count: int, vectors: Array) -> None:
    for j in range(0, X.shape[1], LANES):
        mass, offsets = load(vectors, (at.X_WEIGHT, j)), load(vectors, (at.X_SUM, j))
        squares = load(vectors, (at.X_SQUARES, j))
        first = if_less(0.0, mass, load(vectors, (at.X_FIRST, j)), load_padded(X, rows[0], j))
        for k in range(count):
            offset = load_padded(X, rows[k], j) - first
            weighted = weights[k] * offset
            mass, offsets = mass + weights[k], offsets + weighted
            squares = fma(weighted, offset, squares)
        store(vectors, (at.X_FIRST, j), first)
        store(vectors, (at.X_WEIGHT, j), mass)
        store(vectors, (at.X_SUM, j), offsets)
        store(vectors, (at.X_SQUARES, j), squares)


@_observe.of(Compressed)
@_observe.of(Table)
def _observe_sparse(X: Sparse, rows: Array, weights: Array, count: int, vectors: Array) -> None:
    for r in range(count):
        for k in row_entries(X, rows[r]):
            j, x = entry(X, rows[r], k)
            if j < 0:
                continue
            first = if_less(0.0, vectors[at.X_WEIGHT, j], vectors[at.X_FIRST, j], x)
            vectors[at.X_FIRST, j] = first
            vectors[at.X_WEIGHT, j] += weights[r]
            vectors[at.X_SUM, j] += weights[r] * (x - first)
            vectors[at.X_SQUARES, j] += weights[r] * (x - first) ** 2


@helper
def flush_lazy_updates(rules: Rules, state: State) -> None:
    """Make centring explicit, apply the penalty for the pending steps, and update the averages."""
    vectors, scalars = state
    coef, centre, gain = vectors[at.COEF], vectors[at.CENTRE], vectors[at.GAIN]
    strength, drift = scalars[at.PENDING_RATE] * scalars[at.ALPHA], scalars[at.DRIFT]
    l1, l2 = strength * rules.l1_ratio, strength * (1.0 - rules.l1_ratio)
    steps, width = scalars[at.STEPS] - scalars[at.FLUSHED_AT], len(coef)
    blend = min(1.0, 4.0 * steps / max(scalars[at.STEPS] - scalars[at.RATE_CUT_AT], 1.0))
    for j in range(0, width, LANES):
        g = load(gain, j)
        w = fma(drift * g, load(centre, j), load(coef, j))
        if l1 > 0.0:
            owed = fma(l1, g, load(vectors, (at.COLUMN_L1_OWED, j)))
            paid = load(vectors, (at.L1_PAID, j))
            before, w = w, truncate_l1(w, owed, paid)
            store(vectors, (at.COLUMN_L1_OWED, j), owed)
            store(vectors, (at.L1_PAID, j), paid + (w - before))
        w = w / fma(l2, g, 1.0)
        store(coef, j, w)
        old = load(vectors, (at.SMOOTHED, j))
        store(vectors, (at.SMOOTHED, j), fma(blend, w - old, old))
    intercept, scalars[at.CENTRE_DOT] = scalars[at.INTERCEPT], dot(centre, coef, width)
    scalars[at.SMOOTHED_INTERCEPT] += blend * (intercept - scalars[at.SMOOTHED_INTERCEPT])
    averaged = min(steps, scalars[at.STEPS] + 1.0 - rules.average_from)
    if averaged > 0.0:
        add_scaled(vectors[at.COEF_SUM], averaged, coef, width)
        scalars[at.INTERCEPT_SUM] += averaged * (intercept - scalars[at.CENTRE_DOT])
        scalars[at.AVERAGED_STEPS] += averaged
    scalars[at.DRIFT] = scalars[at.PENDING_RATE] = 0.0
    scalars[at.FLUSHED_AT] = scalars[at.STEPS]
    # A flush costs a pass over the columns, so with very many it starts out less often.
    early = scalars[at.ROWS] * (3 if width > 2048 else 1)
    scalars[at.NEXT_FLUSH] = scalars[at.ROWS] + min(early, max(16, min(64, 2 * width), width >> 2))


@helper
def _rescale_columns(rules: Rules, state: State, is_final: bool) -> None:
    """Take each column's centre and gain from the rows seen so far. No update may be pending."""
    vectors, scalars = state
    width, weight = vectors.shape[1], scalars[at.Y_WEIGHT]
    share, l2 = 1.0 / weight, scalars[at.ALPHA] * (1.0 - rules.l1_ratio)
    shift = smoothed_shift = norm = overflow = splat(0.0)
    for j in range(0, width, LANES):
        mass, sums = load(vectors, (at.X_WEIGHT, j)), load(vectors, (at.X_SUM, j))
        offset = if_less(0.0, mass, sums / mass, 0.0)
        stored_mean = load(vectors, (at.X_FIRST, j)) + offset  # It omits a sparse column's zeros.
        full_mean = stored_mean * if_less(mass, weight, mass * share, 1.0)
        centre = full_mean * (1.0 if rules.fit_intercept else 0.0)
        variance = (load(vectors, (at.X_SQUARES, j)) - offset * sums) * share
        variance += full_mean * (stored_mean - centre)
        overflow += if_less(variance, 1e300, 0.0 * variance, math.nan)
        gain = if_less(1e-30 * centre * centre + 1e-290, variance, 1.0 / (variance + l2), 0.0)
        # If a column is far wider than it seemed, what was learnt of it is mostly noise.
        before = load(vectors, (at.GAIN, j))
        if total(if_less(16.0 * gain, before, 1.0, 0.0)):
            shrink = if_less(16.0 * gain, before, sqrt(16.0 * gain / before), 1.0)
            for row in (at.COEF, at.SMOOTHED, at.COLUMN_L1_OWED, at.L1_PAID):
                store(vectors, (row, j), load(vectors, (row, j)) * shrink)
        coef, change = load(vectors, (at.COEF, j)), centre - load(vectors, (at.CENTRE, j))
        shift = fma(coef, change, shift)
        smoothed_shift = fma(load(vectors, (at.SMOOTHED, j)), change, smoothed_shift)
        store(vectors, (at.CENTRE, j), centre)
        store(vectors, (at.GAIN, j), gain)
        if is_final:  # A constant column drops whatever a warm start gave it.
            store(vectors, (at.COEF, j), if_less(0.0, gain, coef, 0.0))
        norm = fma(gain * centre, centre, norm)
    scalars[at.LOSS_SUM] += total(overflow)  # An overflow makes the loss NaN, which is refused.
    scalars[at.INTERCEPT] += total(shift)
    scalars[at.SMOOTHED_INTERCEPT] += total(smoothed_shift)
    scalars[at.CENTRE_NORM], scalars[at.HAS_NEW_ROWS] = total(norm), 0.0
    scalars[at.CENTRE_DOT] = dot(vectors[at.CENTRE], vectors[at.COEF], width)
    longest = max(64 * min(rules.batch_size, 256), 256, width)
    scalars[at.NEXT_RESCALE] = scalars[at.ROWS] + min(scalars[at.ROWS] / 2, longest)


@helper
def flush_and_rescale(rules: Rules, state: State, is_first_epoch: bool) -> bool:
    """Flush the lazy updates, and rescale the columns if that is due. Return whether it was."""
    scalars = state.scalars
    flush_lazy_updates(rules, state)
    if scalars[at.ERROR_COUNT]:
        set_rate_boost(rules, scalars, scalars[at.ERROR_SUM] / scalars[at.ERROR_COUNT])
        scalars[at.ERROR_SUM] *= 0.8
        scalars[at.ERROR_COUNT] *= 0.8
    is_early = is_first_epoch and scalars[at.ROWS] < scalars[at.NEXT_RESCALE]
    if is_early or not scalars[at.HAS_NEW_ROWS]:
        return False
    _rescale_columns(rules, state, not is_first_epoch)
    return True


@helper
def read_fit(rules: Rules, state: State, smoothed: bool, coef: Array) -> float:
    """Write a flushed model's coefficients, in the units of X, and return its intercept.

    An automatic model gives its `smoothed` iterate, which cancels most of the noise of the steps.
    """
    (vectors, scalars), p = state, len(coef)
    steps, pending = scalars[at.AVERAGED_STEPS], scalars[at.SCALE_SUM]
    if steps > 0.0:
        for j in range(p):
            coef[j] = (vectors[at.COEF_SUM, j] + pending * vectors[at.COEF, j]) / steps
        return scalars[at.INTERCEPT_SUM] / steps
    smoothed = smoothed and rules.automatic
    for j in range(p):
        coef[j] = scalars[at.SCALE] * vectors[at.COEF, j]
        if smoothed and coef[j] != 0.0:
            coef[j] = vectors[at.SMOOTHED, j]
    intercept: float = scalars[at.SMOOTHED_INTERCEPT if smoothed else at.INTERCEPT]
    return intercept - dot(vectors[at.CENTRE], coef, p) if rules.automatic else intercept
