"""How an automatic model finishes once its epochs stall: L-BFGS steps on all the rows.

Scaling the columns leaves their correlation, so descent can stall far from the minimum: on a year
beside its square, on a column of ones, or on rows in sorted order. L-BFGS finds such directions in
a few passes. With an L1 penalty it is OWL-QN (Andrew and Gao, 2007): each step stays within an
orthant, and follows the pseudo-gradient, which is the subgradient of least size.
"""

import math

from fastreg.core.kernels.storage import share
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, helper, kernel, prange, serial, signed
from fastreg.jit.simd import add_scaled, copy, dot
from fastreg.models.sgd.kernels import minibatch
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.auto_scaling import flush_and_rescale, read_fit
from fastreg.models.sgd.kernels.minibatch import ERROR, LOSS, SLOPE, WEIGHT, mean_gradient
from fastreg.models.sgd.kernels.objective import penalty
from fastreg.models.sgd.kernels.sampling import BorrowedTarget, Samples
from fastreg.models.sgd.kernels.schedules import set_rate_boost
from fastreg.models.sgd.kernels.state import Rules, Scaling, State
from fastreg.models.sgd.kernels.stopping import tolerance

_MEMORY = 8
_PATIENCE = 60  # Passes in which the objective must fall by a quarter of `tol` times itself.
# The rows of the working space: a model's padded width, and then the intercept. _PSEUDO is the
# pseudo-gradient, and _DIAGONAL the first guess at the inverse Hessian.
_PROGRESS, _POINT, _GRADIENT, _TRIAL, _PSEUDO, _DIRECTION, _DIAGONAL, _MOVES = range(8)
_CHANGES = _MOVES + _MEMORY  # The change in the gradient over each move.
_CURVATURES = _CHANGES + _MEMORY
_MULTIPLIERS = _CURVATURES + 1
SPACE_ROWS = _MULTIPLIERS + 1
_PASSES, _OBJECTIVE, _MARK, _MARKED_AT, _LENGTH, _TRIES, _PAIRS, _CROSSINGS = range(8)
"""The scalars in the _PROGRESS row. _MARK is the objective when it last fell by enough. _CROSSINGS
counts the coefficients that a trial stops at zero, and -1 lets them all pass through."""


@serial
def start_lbfgs(rules: Rules, state: State, space: Array, smoothed: bool) -> None:
    """Make the model's fit the first trial point in a zeroed working space."""
    width, trial = state.vectors.shape[1], space[_TRIAL]
    flush_and_rescale(rules, state, False)
    intercept = read_fit(rules, state, smoothed, trial[:width])
    trial[width] = intercept + dot(state.vectors[at.CENTRE], trial, width)


@helper
def _set_diagonal(rules: Rules, state: State, diagonal: Array, l2: float, error: float) -> None:
    """Guess the inverse Hessian's diagonal. Large errors flatten a loss with a capped slope."""
    (vectors, scalars), width = state, state.vectors.shape[1]
    set_rate_boost(rules, scalars, error)
    boost = scalars[at.RATE_BOOST]
    for j in range(width):
        gain = vectors[at.GAIN, j]
        diagonal[j] = boost * gain / (max(1.0 - l2 * gain, 0.0) + boost * l2 * gain)
    diagonal[width] = boost * rules.fit_intercept


@helper
def _move_model(state: State, point: Array) -> None:
    """Move the model, with its smoothed and averaged iterates, to a point."""
    vectors, scalars = state
    width = vectors.shape[1]
    for j in range(width):
        vectors[at.COEF, j] = vectors[at.SMOOTHED, j] = point[j]
        vectors[at.COEF_SUM, j] = scalars[at.AVERAGED_STEPS] * point[j]
        vectors[at.COLUMN_L1_OWED, j] = vectors[at.L1_PAID, j] = 0.0
    scalars[at.INTERCEPT] = scalars[at.SMOOTHED_INTERCEPT] = point[width]
    scalars[at.CENTRE_DOT] = dot(vectors[at.CENTRE], point, width)
    scalars[at.INTERCEPT_SUM] = scalars[at.AVERAGED_STEPS] * (point[width] - scalars[at.CENTRE_DOT])


@helper
def _length_factor(space: Array, gradient: Array, width: int, l1: float) -> float:
    """The multiple of the trial step at which the slope along it would vanish, were it linear."""
    before = after = 0.0
    for j in range(width + 1):
        old, new = space[_POINT, j], space[_TRIAL, j]
        before += space[_PSEUDO, j] * (new - old)
        after += (gradient[j] + math.copysign(l1 * (j < width), new or old)) * (new - old)
    return min(before / (before - after), 1e4) if after > before else 16.0


@helper
def _accept(space: Array, gradient: Array, width: int, l1: float, l2: float) -> float:
    """Move to the trial point. Return a bound on what is left to gain."""
    progress, left = space[_PROGRESS], 0.0
    slot = int(progress[_PAIRS]) % _MEMORY
    move, change = space[_MOVES + slot], space[_CHANGES + slot]
    for j in range(width + 1):
        w, g, limit = space[_TRIAL, j], gradient[j], l1 * (j < width)
        move[j] = w - space[_POINT, j]
        change[j] = g - space[_GRADIENT, j] if move[j] else 0.0
        pseudo = g + math.copysign(limit, w) if w else math.copysign(max(abs(g) - limit, 0.0), g)
        space[_POINT, j], space[_GRADIENT, j], space[_PSEUDO, j] = w, g, pseudo
        # The L2 penalty is the least curvature there can be, and failing that, rounding.
        diagonal = space[_DIAGONAL, j]
        left += pseudo * diagonal * pseudo / (2 * max(l2 * diagonal if j < width else 1e-6, 1e-16))
    curvature = dot(move, change, width + 1) if progress[_PASSES] > 1.0 else 0.0
    space[_CURVATURES, slot] = curvature if curvature > 0.0 else math.inf
    progress[_PAIRS] += 1.0
    return left


@helper
def _set_direction(space: Array, width: int) -> None:
    """Set the direction to the inverse Hessian times the pseudo-gradient, in two loops."""
    direction, diagonal, size = space[_DIRECTION], space[_DIAGONAL], width + 1
    pairs = int(space[_PROGRESS, _PAIRS])
    oldest, scale = max(pairs - _MEMORY, 0), 1.0
    copy(direction, space[_PSEUDO], size)
    for pair in range(pairs - 1, oldest - 1, -1):
        k = pair % _MEMORY
        space[_MULTIPLIERS, k] = dot(space[_MOVES + k], direction, size) / space[_CURVATURES, k]
        add_scaled(direction, -space[_MULTIPLIERS, k], space[_CHANGES + k], size)
    newest = (pairs - 1) % _MEMORY
    if space[_CURVATURES, newest] < math.inf:
        change, square = space[_CHANGES + newest], 0.0
        for j in range(size):
            square += change[j] * diagonal[j] * change[j]
        scale = space[_CURVATURES, newest] / square
    for j in range(size):
        direction[j] *= scale * diagonal[j]
    for pair in range(oldest, pairs):
        k = pair % _MEMORY
        back = dot(space[_CHANGES + k], direction, size) / space[_CURVATURES, k]
        add_scaled(direction, space[_MULTIPLIERS, k] - back, space[_MOVES + k], size)


@helper
def _set_trial(space: Array, width: int, l1: float) -> None:
    """Set the trial point. Under an L1 penalty, a coefficient leaves zero only downhill."""
    progress = space[_PROGRESS]
    progress[_CROSSINGS] = min(progress[_CROSSINGS], 0.0)
    for j in range(width + 1):
        old = space[_POINT, j]
        new = old - progress[_LENGTH] * space[_DIRECTION, j]
        if l1 > 0.0 and j < width:
            if old == 0.0 and new * space[_PSEUDO, j] >= 0.0:
                new = 0.0
            elif new * old < 0.0 and progress[_CROSSINGS] >= 0.0:
                new, progress[_CROSSINGS] = 0.0, progress[_CROSSINGS] + 1.0
        space[_TRIAL, j] = new


@helper
def _first_zero(space: Array, width: int) -> float:
    """The length of step that just takes a first coefficient to zero."""
    length = math.inf
    for j in range(width):
        if space[_POINT, j] * space[_DIRECTION, j] > 0.0:
            length = min(length, space[_POINT, j] / space[_DIRECTION, j])
    return length * (1.0 + 1e-9)


@helper
def _advance(X: Design, sums: Array, count: int, rules: Rules, state: State, space: Array) -> bool:
    """Take in the sums of `count` rows at a trial point, and set the next. Return whether done."""
    (vectors, scalars), progress, trial = state, space[_PROGRESS], space[_TRIAL]
    width, loss = vectors.shape[1], sums[LOSS] / sums[WEIGHT]
    l1, l2 = scalars[at.ALPHA] * rules.l1_ratio, scalars[at.ALPHA] * (1.0 - rules.l1_ratio)
    objective = loss + penalty(rules, scalars[at.ALPHA], 1.0, trial[:width])
    for j in range(width):
        sums[j] = mean_gradient(X, sums, vectors[at.CENTRE], j) + l2 * trial[j]
    sums[width] = sums[SLOPE] / sums[WEIGHT]
    progress[_PASSES] += 1.0
    factor = 1.0
    if progress[_PASSES] == 1.0:
        progress[_OBJECTIVE] = progress[_MARK] = objective
    else:
        factor = _length_factor(space, sums, width, l1)
    is_worse = not objective <= progress[_OBJECTIVE] * (1.0 + 1e-13)
    if is_worse and progress[_CROSSINGS] > 0.0:
        # Stopping one of two columns that move together spoils the step.
        progress[_CROSSINGS] = -1.0
    # Lengths that are nearly exact keep the directions conjugate, so a weak one shows soon.
    elif is_worse or (progress[_TRIES] == 0.0 and not 0.8 < factor < 1.25):
        if is_worse:  # The cuts deepen, since a nearly linear stretch gives a vast step.
            cut = 0.5 / (1.0 + 1.5 * progress[_TRIES])
            factor = min(factor, cut) if objective < math.inf else 1e-3
        length = progress[_LENGTH] * factor
        if progress[_CROSSINGS] < 0.0 and is_worse:
            # Passing through zero failed too, so go at least as far as the first to reach it.
            length, progress[_CROSSINGS] = max(length, _first_zero(space, width)), 0.0
            length = min(length, 0.99 * progress[_LENGTH])
        progress[_LENGTH], progress[_TRIES] = length, progress[_TRIES] + 1.0
    else:
        progress[_OBJECTIVE], progress[_LENGTH] = objective, 1.0
        progress[_TRIES] = progress[_CROSSINGS] = 0.0
        _set_diagonal(rules, state, space[_DIAGONAL], l2, sums[ERROR] / count)
        # Outliers swell a loss whose slope is capped, and its boost with it.
        needed = tolerance(rules, scalars, loss / max(scalars[at.RATE_BOOST], 1.0))
        if min(objective, _accept(space, sums, width, l1, l2)) <= needed / 4:
            return True
        _set_direction(space, width)
    best = progress[_OBJECTIVE]
    if best < progress[_MARK] - tolerance(rules, scalars, best) / 4:
        progress[_MARK], progress[_MARKED_AT] = best, progress[_PASSES]
    _set_trial(space, width, l1)
    return progress[_TRIES] > 12.0 or progress[_PASSES] - progress[_MARKED_AT] > _PATIENCE


@kernel
def run_lbfgs(
    X: Design,
    target: BorrowedTarget,
    rules: Rules,
    state: State,
    space: Array,
    shares: Array,
    max_passes: int,
) -> bool:
    """Go on with the search, and move the model to the best point found.

    Each row of `shares` is room for a task's sums. Return whether the search has ended.
    """
    (y, weights, subset), width = target, state.vectors.shape[1]
    is_over, count = False, len(subset) or len(y)
    for _ in range(max_passes):
        for task in prange(len(shares)):
            first, last = share(count, signed(task), len(shares))
            samples = Samples(X, y[:, 0], weights, subset, False)
            point = minibatch.point_at(space[_TRIAL], space[_TRIAL, width], state)
            scaling = Scaling(state.vectors[at.CENTRE], state.vectors[at.GAIN])
            minibatch.sum_share(samples, range(first, last), rules, point, scaling, shares[task])
        minibatch.merge_shares(shares)
        is_over = _advance(X, shares[0], count, rules, state, space)
        if is_over:
            break
    if space[_PROGRESS, _PAIRS] > 1.0:
        _move_model(state, space[_POINT])
    return is_over
