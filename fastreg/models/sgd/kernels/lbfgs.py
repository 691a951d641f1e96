"""How an automatic chain finishes once its epochs stall: quasi-Newton steps on all the rows.

Scaling the columns leaves their correlation, so descent can stall far from the minimum: on a year
beside its square, on a column of ones, or on rows in sorted order. L-BFGS finds such directions in
a few passes. An L1 penalty keeps each step within an orthant (Andrew and Gao, 2007).
"""

import math
from typing import Any

from fastreg.core.kernels.storage import Responses, share
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, helper, inline, kernel, prange, signed
from fastreg.jit.simd import add_scaled, copy, dot
from fastreg.models.sgd.kernels import state as c
from fastreg.models.sgd.kernels.auto_scaling import Chain, tend
from fastreg.models.sgd.kernels.minibatch import (
    ERROR,
    LOSS,
    SLOPE,
    WEIGHT,
    mean_gradient,
    merge_shares,
    sum_share,
)
from fastreg.models.sgd.kernels.sampling import Visit
from fastreg.models.sgd.kernels.state import Rules

_MEMORY = 8
_PATIENCE = 60  # Passes in which the objective must gain a quarter of `tol` times itself.
# The rows of the search space. Each is a chain's width, and then the intercept.
_LEDGER, _POINT, _GRADIENT, _TRIAL, _PULL, _DIRECTION, _METRIC, _MOVES = range(8)
_CHANGES = _MOVES + _MEMORY  # Of the gradient, over each move.
_CURVATURES = _CHANGES + _MEMORY
_SHARES = _CURVATURES + 1
SPACE_ROWS = _SHARES + 1
_PASSES, _VALUE, _MARK, _MARKED_AT, _LENGTH, _TRIES, _PAIRS, _CROSSINGS = range(8)
"""In the ledger. _CROSSINGS counts the coefficients that a trial stops at zero; -1 stops none."""


@helper
def _start(rules: Rules, chain: Chain, space: Array, smoothed: bool) -> None:
    vectors, state = chain
    width, trial = vectors.shape[1], space[_TRIAL]
    tend(rules, chain, False)
    intercept = c.read(rules, vectors, state, smoothed, trial[:width])
    trial[width] = intercept + dot(vectors[c.CENTRE], trial, width)


@helper
def _set_metric(rules: Rules, chain: Chain, metric: Array, l2: float, error: float) -> None:
    """Each coefficient's inverse curvature. Where the slope is capped, large errors flatten it."""
    (vectors, state), width = chain, chain[0].shape[1]
    c.set_boost(rules, state, error)
    boost = state[c.BOOST]
    for j in range(width):
        gain = vectors[c.GAIN, j]
        metric[j] = boost * gain / (max(1.0 - l2 * gain, 0.0) + boost * l2 * gain)
    metric[width] = boost * rules.fit_intercept


@helper
def _adopt(chain: Chain, point: Array) -> None:
    """Move the chain, with its smoothed and averaged iterates, to a point."""
    vectors, state = chain
    width = vectors.shape[1]
    for j in range(width):
        vectors[c.COEF, j] = vectors[c.SMOOTHED, j] = point[j]
        vectors[c.SUMMED, j] = state[c.AVERAGED] * point[j]
        vectors[c.OWED, j] = vectors[c.PAID, j] = 0.0
    state[c.INTERCEPT] = state[c.SMOOTHED_INTERCEPT] = point[width]
    state[c.CENTRE_DOT] = dot(vectors[c.CENTRE], point, width)
    state[c.INTERCEPT_SUM] = state[c.AVERAGED] * (point[width] - state[c.CENTRE_DOT])


@helper
def _length_factor(space: Array, gradient: Array, width: int, l1: float) -> float:
    """The multiple of the trial step at which the slope along it would vanish, were it linear."""
    before = after = 0.0
    for j in range(width + 1):
        old, new = space[_POINT, j], space[_TRIAL, j]
        before += space[_PULL, j] * (new - old)
        after += (gradient[j] + math.copysign(l1 * (j < width), new or old)) * (new - old)
    return min(before / (before - after), 1e4) if after > before else 16.0


@helper
def _accept(space: Array, gradient: Array, width: int, l1: float, l2: float) -> float:
    """Move to the trial point. Return a bound on what is left to gain."""
    ledger, left = space[_LEDGER], 0.0
    slot = int(ledger[_PAIRS]) % _MEMORY
    move, change = space[_MOVES + slot], space[_CHANGES + slot]
    for j in range(width + 1):
        w, g, limit = space[_TRIAL, j], gradient[j], l1 * (j < width)
        move[j] = w - space[_POINT, j]
        change[j] = g - space[_GRADIENT, j] if move[j] else 0.0
        pull = g + math.copysign(limit, w) if w else math.copysign(max(abs(g) - limit, 0.0), g)
        space[_POINT, j], space[_GRADIENT, j], space[_PULL, j] = w, g, pull
        # The L2 penalty is the least curvature there can be, and failing that, rounding.
        metric = space[_METRIC, j]
        left += pull * metric * pull / (2 * max(l2 * metric if j < width else 1e-6, 1e-16))
    curvature = dot(move, change, width + 1) if ledger[_PASSES] > 1.0 else 0.0
    space[_CURVATURES, slot] = curvature if curvature > 0.0 else math.inf
    ledger[_PAIRS] += 1.0
    return left


@helper
def _aim(space: Array, width: int) -> None:
    """Set the direction to the inverse Hessian times the pull, by the two-loop recursion."""
    direction, metric, size = space[_DIRECTION], space[_METRIC], width + 1
    pairs = int(space[_LEDGER, _PAIRS])
    oldest, scale = max(pairs - _MEMORY, 0), 1.0
    copy(direction, space[_PULL], size)
    for pair in range(pairs - 1, oldest - 1, -1):
        k = pair % _MEMORY
        space[_SHARES, k] = dot(space[_MOVES + k], direction, size) / space[_CURVATURES, k]
        add_scaled(direction, -space[_SHARES, k], space[_CHANGES + k], size)
    newest = (pairs - 1) % _MEMORY
    if space[_CURVATURES, newest] < math.inf:
        change, square = space[_CHANGES + newest], 0.0
        for j in range(size):
            square += change[j] * metric[j] * change[j]
        scale = space[_CURVATURES, newest] / square
    for j in range(size):
        direction[j] *= scale * metric[j]
    for pair in range(oldest, pairs):
        k = pair % _MEMORY
        back = dot(space[_CHANGES + k], direction, size) / space[_CURVATURES, k]
        add_scaled(direction, space[_SHARES, k] - back, space[_MOVES + k], size)


@helper
def _propose(space: Array, width: int, l1: float) -> None:
    """Set the trial point. Under an L1 penalty, a coefficient leaves zero only with its pull."""
    ledger = space[_LEDGER]
    ledger[_CROSSINGS] = min(ledger[_CROSSINGS], 0.0)
    for j in range(width + 1):
        old = space[_POINT, j]
        new = old - ledger[_LENGTH] * space[_DIRECTION, j]
        if l1 > 0.0 and j < width:
            if old == 0.0 and new * space[_PULL, j] >= 0.0:
                new = 0.0
            elif new * old < 0.0 and ledger[_CROSSINGS] >= 0.0:
                new, ledger[_CROSSINGS] = 0.0, ledger[_CROSSINGS] + 1.0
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
def _advance(X: Any, sums: Array, count: int, rules: Rules, chain: Chain, space: Array) -> bool:
    """Take in the sums of `count` rows at a trial point, and set the next. Return whether done."""
    (vectors, state), ledger, trial = chain, space[_LEDGER], space[_TRIAL]
    width, loss = vectors.shape[1], sums[LOSS] / sums[WEIGHT]
    l1, l2 = state[c.ALPHA] * rules.l1_ratio, state[c.ALPHA] * (1.0 - rules.l1_ratio)
    value = loss + c.penalty(rules, state, 1.0, trial[:width])
    for j in range(width):
        sums[j] = mean_gradient(X, sums, vectors[c.CENTRE], j) + l2 * trial[j]
    sums[width] = sums[SLOPE] / sums[WEIGHT]
    ledger[_PASSES] += 1.0
    factor = 1.0
    if ledger[_PASSES] == 1.0:
        ledger[_VALUE] = ledger[_MARK] = value
    else:
        factor = _length_factor(space, sums, width, l1)
    is_worse = not value <= ledger[_VALUE] * (1.0 + 1e-13)
    if is_worse and ledger[_CROSSINGS] > 0.0:
        ledger[_CROSSINGS] = -1.0  # Stopping one of two columns that move together spoils the step.
    # Lengths that are nearly exact keep the directions conjugate, so a weak one shows soon.
    elif is_worse or (ledger[_TRIES] == 0.0 and not 0.8 < factor < 1.25):
        if is_worse:  # The cuts deepen, since a nearly linear stretch gives a vast step.
            factor = min(factor, 0.5 / (1.0 + 1.5 * ledger[_TRIES])) if value < math.inf else 1e-3
        length = ledger[_LENGTH] * factor
        if ledger[_CROSSINGS] < 0.0 and is_worse:
            # Passing through zero failed too, so go at least as far as the first to reach it.
            length, ledger[_CROSSINGS] = max(length, _first_zero(space, width)), 0.0
            length = min(length, 0.99 * ledger[_LENGTH])
        ledger[_LENGTH], ledger[_TRIES] = length, ledger[_TRIES] + 1.0
    else:
        ledger[_VALUE], ledger[_LENGTH], ledger[_TRIES], ledger[_CROSSINGS] = value, 1.0, 0.0, 0.0
        _set_metric(rules, chain, space[_METRIC], l2, sums[ERROR] / count)
        # Outliers swell a loss whose slope is capped, and its boost with it.
        needed = c.least_gain(rules, state, loss / max(state[c.BOOST], 1.0))
        if min(value, _accept(space, sums, width, l1, l2)) <= needed / 4:
            return True
        _aim(space, width)
    if ledger[_VALUE] < ledger[_MARK] - c.least_gain(rules, state, ledger[_VALUE]) / 4:
        ledger[_MARK], ledger[_MARKED_AT] = ledger[_VALUE], ledger[_PASSES]
    _propose(space, width, l1)
    return ledger[_TRIES] > 12.0 or ledger[_PASSES] - ledger[_MARKED_AT] > _PATIENCE


@inline
def _trial_line(vectors: Array, state: Array, space: Array) -> Any:
    trial, width = space[_TRIAL], vectors.shape[1]
    implicit = 0.0, dot(vectors[c.CENTRE], trial, width), state[c.CENTRE_NORM]
    return trial, 1.0, trial[width], implicit


@kernel
def polish(
    X: Design,
    responses: Responses,
    pool: Array,
    style: Any,
    rules: Rules,
    chain: Chain,
    room: Any,
    plan: Any,
) -> bool:
    """Search from a stalled chain, and move it to the best point found.

    `room` is the search space, zero at first, and a row of sums for each share of the rows.
    `plan` is whether to start from the smoothed iterate, and the most passes to make. Returns
    whether the search ended within them; if not, another call continues it.
    """
    (y, weights), (vectors, state), (space, parts) = responses, chain, room
    smoothed, passes = plan
    if space[_LEDGER, _PASSES] == 0.0:
        _start(rules, chain, space, smoothed)
    is_over, count = False, len(pool) or len(y)
    for _ in range(passes):
        for task in prange(len(parts)):
            first, last = share(count, signed(task), len(parts))
            visit = Visit(X, y[:, 0], weights, pool, -1, style.lead)
            at = _trial_line(vectors, state, space), vectors
            sum_share(style, visit, range(first, last), rules, at, parts[task])
        merge_shares(parts)
        is_over = _advance(X, parts[0], count, rules, chain, space)
        if is_over:
            break
    if space[_LEDGER, _PAIRS] > 1.0:
        _adopt(chain, space[_POINT])
    return is_over
