"""The state of one chain of gradient descent, and what happens to it between steps.

A chain is a matrix with a column per feature and a vector of scalars; the names below index them.
The textbook update keeps w = SCALE·COEF, so that L2 decay is O(1). The automatic update works on
centred columns, each with its own GAIN, and applies the penalty every few steps, in `settle`.
"""

import math
from typing import NamedTuple

from fastreg.jit.decorators import Array, helper, inline
from fastreg.jit.simd import LANES, add_scaled, dot, fma, if_less, load, splat, sqrt, store, total

(
    COEF,
    PAID,  # The L1 penalty applied so far, signed (Tsuruoka, Tsujii and Ananiadou, 2009).
    SUMMED,  # The iterates sum to SUMMED + SCALE_SUM·COEF.
    CENTRE,
    GAIN,
    OWED,  # As L1_OWED, for each column.
    SMOOTHED,
    PROBE,  # The direction of most curvature.
    _,  # Unused slots keep the others where stored models have them.
    FIRST,  # A column's first non-zero value, then weighted sums of 1, x - first and its square.
    MASS,
    SUM,
    SQUARES,
    VECTORS,
) = range(14)
TEXTBOOK_VECTORS = CENTRE

(
    RATE,
    ALPHA,
    DECAY,  # The alpha that sets the 'optimal' schedule, even with no penalty.
    INTERCEPT,
    SCALE,
    STEPS,
    ROWS,
    WEIGHT,
    L1_OWED,
    SCALE_SUM,
    INTERCEPT_SUM,
    AVERAGED,
    # Sparse rows leave centring implicit: w = COEF + DRIFT·GAIN·CENTRE.
    DRIFT,
    CENTRE_DOT,  # CENTRE·COEF
    CENTRE_NORM,  # Σ GAIN·CENTRE²
    BANKED,  # The step sizes since the last `settle`, summed.
    SETTLED_AT,
    NEXT_SETTLE,
    NEXT_REFRESH,
    UNREFRESHED,  # Whether rows have been observed since the last `refresh`.
    SMOOTHED_INTERCEPT,
    COOLED_AT,  # The step at which the rate was last cut.
    _,
    CURVATURE,
    USUAL_NORM,  # A batch whose rows average more may have them all pointing one way.
    BOOST,  # Makes up for a loss whose slope is capped.
    ERROR_SUM,
    ERROR_MASS,
    WARM,  # The loss of a given starting point.
    Y_FIRST,
    Y_MASS,
    Y_SUM,
    Y_SQUARES,
    LOSS_SUM,
    LOSS_MASS,
    BEST,
    STALLED,
    _,
    EPOCHS,
    STATUS,
) = range(40)
SCALARS = 48  # With padding, so that two chains share no cache line.

RUNNING, CONVERGED, DIVERGED = range(3)
SQUARED, HUBER, INSENSITIVE, SQUARED_INSENSITIVE = range(4)
CONSTANT, INVSCALING, OPTIMAL, ADAPTIVE, ANNEALING, GIVEN = range(6)


class Rules(NamedTuple):
    loss: int
    epsilon: float
    l1_ratio: float
    schedule: int
    power_t: float
    t0: float
    t1: float
    automatic: bool
    fit_intercept: bool
    average_from: float  # The first step averaged, counted from 1; infinite for none.
    batch: int
    tol: float  # Negative to run every epoch.
    patience: int
    max_iter: int


@inline
def loss_and_slope(rules: Rules, error: float) -> tuple[float, float]:
    if rules.loss == SQUARED:
        return error * error / 2, error
    size = abs(error)
    if rules.loss == HUBER:
        slope = if_less(rules.epsilon, size, rules.epsilon, size)
        return slope * (size - slope / 2), math.copysign(slope, error)
    excess = if_less(size, rules.epsilon, 0.0, size - rules.epsilon)
    if rules.loss == INSENSITIVE:
        return excess, math.copysign(1.0, error) if excess > 0.0 else 0.0
    return excess * excess, math.copysign(2 * excess, error)


@helper
def step_sizes(rules: Rules, state: Array, p: int, given: Array, out: Array, count: int) -> None:
    """The schedule's next `count` rates. `out` has room for whole vectors."""
    rate, pace, first = state[RATE], 1.0, state[STEPS]
    if rules.automatic:
        # Standardised rows have a squared norm of about p, which sets both rate and time scale.
        rate, pace = rate * state[BOOST] * rules.batch / (p + 1), 0.25 / (p + 1)
    for k in range(count):
        out[k] = given[k] if rules.schedule == GIVEN else (first + k) * pace
    if rules.schedule == INVSCALING and rules.power_t != 0.25:
        for k in range(count):
            out[k] = rate / math.pow(out[k] + 1.0, rules.power_t)
        return
    for k in range(0, 0 if rules.schedule == GIVEN else count, LANES):
        steps = load(out, k)
        if rules.schedule == INVSCALING:
            store(out, k, rate / sqrt(sqrt(steps + 1.0)))
        elif rules.schedule == OPTIMAL:
            store(out, k, 1.0 / (1.0 / rate + state[DECAY] * steps))
        elif rules.schedule == ANNEALING:
            store(out, k, rules.t0 / (steps + rules.t1))
        else:
            store(out, k, splat(rate))


@inline
def truncated(w: float, owed: float, paid: float) -> float:
    """A coefficient, or a vector of them, after paying what it can of its L1 penalty."""
    down, up = w - (owed + paid), w + (owed - paid)
    negative = if_less(w, 0.0, if_less(up, 0.0, up, 0.0), w)
    return if_less(0.0, w, if_less(0.0, down, down, 0.0), negative)


@helper
def _fold_scale(vectors: Array, state: Array, scale: float) -> None:
    """Multiply the scale into the coefficients, before it gets small enough to cost digits."""
    add_scaled(vectors[SUMMED], state[SCALE_SUM], vectors[COEF], vectors.shape[1])
    for j in range(vectors.shape[1]):
        vectors[COEF, j] *= scale
    state[SCALE_SUM] = 0.0


@inline
def implicit(rate: float, stiffness: float) -> float:
    """The rate that gives an implicit step's result, which never overshoots."""
    return rate / fma(rate, stiffness, 1.0)


@inline
def damped(rules: Rules, state: Array, rate: float, stiffness: float) -> float:
    """`implicit`, for the curvature of the chain's loss."""
    if rules.loss == SQUARED_INSENSITIVE:
        stiffness *= 2.0
    elif rules.loss != SQUARED:
        stiffness /= state[BOOST]
    return implicit(rate, stiffness)


@inline
def decayed(rules: Rules, vectors: Array, state: Array, scale: float, strength: float) -> float:
    """The scale after a textbook step's L2 penalty."""
    kept = 1.0 - strength * (1.0 - rules.l1_ratio)
    if scale * kept < 1e-4:
        _fold_scale(vectors, state, scale * max(kept, 0.0))
        return 1.0
    return scale * kept


@inline
def count_step(rules: Rules, state: Array) -> None:
    state[STEPS] += 1.0
    if state[STEPS] >= rules.average_from and not rules.automatic:
        state[SCALE_SUM] += state[SCALE]
        state[INTERCEPT_SUM] += state[INTERCEPT]
        state[AVERAGED] += 1.0


@helper
def settle(rules: Rules, vectors: Array, state: Array) -> None:
    """Make centring explicit, apply the penalty for the banked steps, and update the averages.

    The result that users see is a mean weighted to recent steps, which cancels most of the noise.
    """
    coef, centre, gain, width = vectors[COEF], vectors[CENTRE], vectors[GAIN], vectors.shape[1]
    strength, drift = state[BANKED] * state[ALPHA], state[DRIFT]
    l1, l2 = strength * rules.l1_ratio, strength * (1.0 - rules.l1_ratio)
    steps = state[STEPS] - state[SETTLED_AT]
    blend = min(1.0, 4.0 * steps / max(state[STEPS] - state[COOLED_AT], 1.0))
    for j in range(0, width, LANES):
        g = load(gain, j)
        w = fma(drift * g, load(centre, j), load(coef, j))
        if l1 > 0.0:
            owed, paid = fma(l1, g, load(vectors, (OWED, j))), load(vectors, (PAID, j))
            before, w = w, truncated(w, owed, paid)
            store(vectors, (OWED, j), owed)
            store(vectors, (PAID, j), paid + (w - before))
        w = w / fma(l2, g, 1.0)
        store(coef, j, w)
        old = load(vectors, (SMOOTHED, j))
        store(vectors, (SMOOTHED, j), fma(blend, w - old, old))
    state[CENTRE_DOT] = dot(centre, coef, width)
    state[SMOOTHED_INTERCEPT] += blend * (state[INTERCEPT] - state[SMOOTHED_INTERCEPT])
    averaged = min(steps, state[STEPS] + 1.0 - rules.average_from)
    if averaged > 0.0:
        add_scaled(vectors[SUMMED], averaged, coef, width)
        state[INTERCEPT_SUM] += averaged * (state[INTERCEPT] - state[CENTRE_DOT])
        state[AVERAGED] += averaged
    state[DRIFT] = state[BANKED] = 0.0
    state[SETTLED_AT] = state[STEPS]
    # Upkeep costs a pass over the columns, so with very many it starts out less often.
    early = state[ROWS] * (3 if width > 2048 else 1)
    state[NEXT_SETTLE] = state[ROWS] + min(early, max(16, min(64, 2 * width), width >> 2))


@helper
def refresh(rules: Rules, vectors: Array, state: Array, is_last: bool) -> None:
    """Take each column's centre and gain from the rows seen so far. The chain is settled."""
    share, l2 = 1.0 / state[Y_MASS], state[ALPHA] * (1.0 - rules.l1_ratio)
    moved = smoothed = norm = overflow = splat(0.0)
    for j in range(0, vectors.shape[1], LANES):
        mass, sums = load(vectors, (MASS, j)), load(vectors, (SUM, j))
        offset = if_less(0.0, mass, sums / mass, 0.0)
        level, present = (
            load(vectors, (FIRST, j)) + offset,
            if_less(mass, state[Y_MASS], mass * share, 1.0),
        )
        mean = level * present * (1.0 if rules.fit_intercept else 0.0)
        variance = (load(vectors, (SQUARES, j)) - offset * sums) * share + level * present * (
            level - mean
        )
        overflow += if_less(variance, 1e300, 0.0 * variance, math.nan)
        gain = if_less(1e-30 * mean * mean + 1e-290, variance, 1.0 / (variance + l2), 0.0)
        # If a column is far wider than it seemed, what was learnt of it is mostly noise.
        before = load(vectors, (GAIN, j))
        if total(if_less(16.0 * gain, before, 1.0, 0.0)):
            shrink = if_less(16.0 * gain, before, sqrt(16.0 * gain / before), 1.0)
            for row in (COEF, SMOOTHED, OWED, PAID):
                store(vectors, (row, j), load(vectors, (row, j)) * shrink)
        coef, change = load(vectors, (COEF, j)), mean - load(vectors, (CENTRE, j))
        moved, smoothed = (
            fma(coef, change, moved),
            fma(load(vectors, (SMOOTHED, j)), change, smoothed),
        )
        store(vectors, (CENTRE, j), mean)
        store(vectors, (GAIN, j), gain)
        if is_last:  # A constant column drops whatever a warm start gave it.
            store(vectors, (COEF, j), if_less(0.0, gain, coef, 0.0))
        norm = fma(gain * mean, mean, norm)
    state[LOSS_SUM] += total(overflow)  # Which the driver reports.
    state[INTERCEPT] += total(moved)
    state[SMOOTHED_INTERCEPT] += total(smoothed)
    state[CENTRE_NORM], state[UNREFRESHED] = total(norm), 0.0
    state[CENTRE_DOT] = dot(vectors[CENTRE], vectors[COEF], vectors.shape[1])
    longest = max(64 * min(rules.batch, 256), 256, vectors.shape[1])
    state[NEXT_REFRESH] = state[ROWS] + min(state[ROWS] / 2, longest)


@inline
def set_boost(rules: Rules, state: Array, error: float) -> None:
    """Scale the steps of a loss with a capped slope to the typical size of the errors."""
    if rules.loss == HUBER:
        state[BOOST] = max(1.0, error / max(rules.epsilon, 1e-150))
    elif rules.loss == INSENSITIVE and error > 0.0:
        state[BOOST] = error


@inline
def y_spread(state: Array, centred: bool) -> float:
    """The standard deviation of the targets seen, or their root mean square."""
    offset = state[Y_SUM] / state[Y_MASS]
    variance = max(state[Y_SQUARES] / state[Y_MASS] - offset * offset, 0.0)
    return math.sqrt(variance if centred else variance + (state[Y_FIRST] + offset) ** 2)


@inline
def loss_of_miss(rules: Rules, distance: float) -> float:
    """The loss of an error this far beyond those that cost nothing."""
    return loss_and_slope(rules, distance + rules.epsilon * (rules.loss >= INSENSITIVE))[0]


@inline
def least_gain(rules: Rules, state: Array, loss: float) -> float:
    """`tol`, relative to the loss that is left, until that is only rounding."""
    rounding = max(1e-10 * y_spread(state, True), 1e-15 * y_spread(state, False))
    return max(rules.tol * loss, loss_of_miss(rules, rounding))


@inline
def _least_epoch_gain(rules: Rules, state: Array, validation: float) -> float:
    """What an epoch must gain to count as progress.

    Without validation, an automatic stall only hands over to `polish`, which needs far fewer passes
    for the last digits. So that is judged by the loss of the best constant, as is scikit-learn's
    validation score, R².
    """
    validating, spread = validation == validation, y_spread(state, True) or y_spread(state, False)
    if rules.automatic:
        return least_gain(rules, state, validation if validating else loss_of_miss(rules, spread))
    return rules.tol * (loss_and_slope(rules, spread)[0] if validating else 1.0)


@helper
def penalty(rules: Rules, state: Array, scale: float, coef: Array) -> float:
    """The penalty on scale·coef, whose length is whole vectors."""
    sums = splat(0.0)
    for j in range(0, len(coef) if state[ALPHA] else 0, LANES):
        w = scale * load(coef, j)
        w = if_less(w, 0.0, 0.0 - w, w)
        sums = fma(w, fma(w, (1.0 - rules.l1_ratio) / 2, rules.l1_ratio), sums)
    return state[ALPHA] * total(sums)


@helper
def review(rules: Rules, vectors: Array, state: Array, validation: float) -> float:
    """End an epoch: decide whether to stop, and return the epoch's mean training loss.

    `validation` is the held-out loss, or NaN to judge by the training objective.
    """
    loss: float = state[LOSS_SUM] / state[LOSS_MASS]
    state[LOSS_SUM] = state[LOSS_MASS] = 0.0
    state[EPOCHS] += 1
    state[STATUS] = RUNNING if loss < math.inf else DIVERGED
    if rules.tol < 0.0 or state[STATUS] == DIVERGED:
        return loss
    score = validation
    if score != score:
        score = loss + penalty(rules, state, state[SCALE], vectors[COEF])
    needed = _least_epoch_gain(rules, state, validation)
    state[STALLED] = 0.0 if score < state[BEST] - needed else state[STALLED] + 1.0
    state[BEST] = min(state[BEST], score)
    if state[STALLED] < rules.patience:
        return loss
    if rules.schedule == ADAPTIVE and state[RATE] > (2e-3 if rules.automatic else 1e-6):
        state[RATE], state[STALLED], state[COOLED_AT] = state[RATE] / 5, 0.0, state[STEPS]
    else:
        state[STATUS] = CONVERGED
    return loss


@helper
def read(rules: Rules, vectors: Array, state: Array, smoothed: bool, coef: Array) -> float:
    """Write a settled chain's coefficients, and return its intercept."""
    p = len(coef)
    if state[AVERAGED] > 0.0:
        for j in range(p):
            coef[j] = (vectors[SUMMED, j] + state[SCALE_SUM] * vectors[COEF, j]) / state[AVERAGED]
        return state[INTERCEPT_SUM] / state[AVERAGED]
    smoothed = smoothed and rules.automatic
    for j in range(p):
        coef[j] = state[SCALE] * vectors[COEF, j]
        if smoothed and coef[j] != 0.0:
            coef[j] = vectors[SMOOTHED, j]
    intercept: float = state[SMOOTHED_INTERCEPT if smoothed else INTERCEPT]
    return intercept - dot(vectors[CENTRE], coef, p) if rules.automatic else intercept
