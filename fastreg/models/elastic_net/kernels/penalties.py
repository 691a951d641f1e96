"""What descent asks of a penalty: a sweep, its value, its kinks, and a check of optimality.

Each has a body for the elastic net's single columns, and one for `Grouped` columns.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.jit.decorators import Array, by_storage, helper, inline
from fastreg.jit.simd import fill, fma
from fastreg.models.elastic_net.kernels.storage import (
    CURVATURE,
    DIAGONAL,
    MOVED,
    PULLED,
    Grouped,
    Held,
    Storage,
    gradient_of,
    move,
    rss_of,
)
from fastreg.models.elastic_net.kernels.tables import (
    COEF,
    L1,
    L2,
    LOWER,
    PROPOSAL,
    SQUARE,
    STORED_NORM,
    UPPER,
    Problem,
)

ROUNDING = 1e-15


class Limits(NamedTuple):
    """What a check of optimality allows."""

    magnitude: float
    allowed_step: float
    is_resolved: bool  # Whether it is known that no column in use depends on the others.


class Check(NamedTuple):
    """The entries of a log that have these names, over the columns so far."""

    excess: float
    scale: float
    loss: float
    penalty: float
    pull: float


@inline
def magnitude_of(table: Array, problem: Problem) -> float:
    """The summed norms of y and of the terms that are taken from it."""
    magnitude = math.sqrt(problem.y_square)
    for j in range(problem.size):
        magnitude += table[STORED_NORM, j] * abs(table[COEF, j])
    return magnitude


@inline
def _clip(value: float, table: Array, j: int) -> float:
    return min(max(value, table[LOWER, j]), table[UPPER, j])


@inline
def _minimum_along(table: Array, problem: Problem, j: int, gradient: float) -> float:
    """The best value of coefficient j, with the others as they are."""
    square = table[SQUARE, j]
    pull = gradient + square * table[COEF, j]
    shrunk = math.copysign(max(abs(pull) - problem.l1 * table[L1, j], 0.0), pull)
    return _clip(shrunk / (square + problem.l2 * table[L2, j]) + 0.0 if square else 0.0, table, j)


@inline
def group_norm(table: Array, start: int, stop: int) -> float:
    total = 0.0
    for j in range(start, stop):
        total += (table[L1, j] * table[COEF, j]) ** 2
    return math.sqrt(total)


@inline
def _shrunk_norm(pulls: Array, curvatures: Array, ridge: float, l1: float, norm: float) -> float:
    """Solve ‖pulls / ((curvatures + ridge)·norm + l1)‖ = 1 by Newton's method, from a guess.

    The reciprocal of the left side is concave and nearly linear, so a few steps are enough.
    """
    for _ in range(60):
        square = slope = 0.0
        for i in range(len(pulls)):
            gain = 1.0 / ((curvatures[i] + ridge) * norm + l1)
            square += (pulls[i] * gain) ** 2
            slope += (pulls[i] * gain) ** 2 * gain * (curvatures[i] + ridge)
        step = square * (math.sqrt(square) - 1.0) / slope
        norm = max(norm + step, 0.0)
        if not abs(step) > 1e-9 * norm:
            break
    return norm


@helper
def _minimum_over(
    rows: Array, basis: Array, table: Array, problem: Problem, run: tuple[int, int]
) -> None:
    """From a group's gradient over L1 in PULLED, write its best coefficients to MOVED."""
    start, stop = run
    count, norm = stop - start, group_norm(table, start, stop)
    pulls, moved = rows[PULLED, start:stop], rows[MOVED, start:stop]
    curvatures, turned = rows[CURVATURE, start:stop], rows[DIAGONAL, start:stop]
    coefs, gains, strength = table[COEF, start:stop], table[L1, start:stop], 0.0
    for a in range(count):
        pull, coef = (0.0, 0.0) if len(basis) else (pulls[a], gains[a] * coefs[a])
        for b in range(count if len(basis) else 0):
            entry = basis[np.uint64(a * count + b)]
            pull, coef = fma(entry, pulls[b], pull), fma(entry, gains[b] * coefs[b], coef)
        moved[a], turned[a] = fma(curvatures[a], coef, pull), coef
        strength += moved[a] * moved[a]
    if math.sqrt(strength) <= problem.l1:
        fill(moved, 0.0, count)
        return
    ridge = problem.l2 * table[L2, start] / gains[0] ** 2
    norm = _shrunk_norm(moved, curvatures, ridge, problem.l1, norm) if problem.l1 else 1.0
    for a in range(count):
        # Only the change is turned back, so that the basis's rounding shrinks with it.
        pulls[a] = moved[a] * norm / ((curvatures[a] + ridge) * norm + problem.l1) - turned[a]
    for b in range(count):
        change = 0.0 if len(basis) else pulls[b]
        for a in range(count if len(basis) else 0):
            change = fma(basis[np.uint64(a * count + b)], pulls[a], change)
        moved[b] = coefs[b] + change / gains[b] if table[SQUARE, start + b] and norm else 0.0


@inline
def _read_group(S: Grouped, table: Array, problem: Problem, g: int) -> bool:
    """Write a group's gradient over L1 to PULLED. False if the group is at zero, and stays."""
    strength, is_used = 0.0, False
    for j in range(S.starts[g], S.starts[g + 1]):
        S.rows[PULLED, j] = gradient_of(S, table, j) / table[L1, j] if table[SQUARE, j] else 0.0
        strength += S.rows[PULLED, j] ** 2
        is_used |= table[COEF, j] != 0.0
    return is_used or math.sqrt(strength) > problem.l1


@inline
def _solve_group(S: Grouped, table: Array, problem: Problem, g: int) -> None:
    basis = S.bases[S.offsets[g] if S.offsets[g] >= 0 else len(S.bases) :]
    _minimum_over(S.rows, basis, table, problem, (S.starts[g], S.starts[g + 1]))


@inline
def _step_to(
    S: Storage, table: Array, size: int, j: int, new: float, so_far: tuple[int, float]
) -> tuple[int, float]:
    """Set a coefficient, and update the cost and the square of the longest step."""
    step, (cost, longest) = new - table[COEF, j], so_far
    if step == 0.0:
        return so_far
    table[COEF, j] = new
    return cost + move(S, table, j, step, size), max(longest, table[SQUARE, j] * step * step)


@by_storage
def sweep(S: Held, table: Array, problem: Problem) -> tuple[int, float]:
    """Minimise over each coefficient or group in turn. Return the cost, and the longest step."""
    so_far = 1 + 20 * problem.size, 0.0
    for j in range(problem.size):
        new = _minimum_along(table, problem, j, gradient_of(S, table, j))
        so_far = _step_to(S, table, problem.size, j, new, so_far)
    return so_far[0], math.sqrt(so_far[1])


@sweep.of(Grouped)
def _sweep_groups(S: Grouped, table: Array, problem: Problem) -> tuple[int, float]:
    so_far = 1 + 40 * problem.size, 0.0
    for g in range(len(S.offsets)):
        start, stop = S.starts[g], S.starts[g + 1]
        if stop == start + 1:
            S.rows[MOVED, start] = _minimum_along(
                table, problem, start, gradient_of(S, table, start)
            )
        elif _read_group(S, table, problem, g):
            _solve_group(S, table, problem, g)
        else:
            continue
        for j in range(start, stop):
            so_far = _step_to(S, table, problem.size, j, S.rows[MOVED, j], so_far)
    return so_far[0], math.sqrt(so_far[1])


@by_storage
def _l1_norm(S: Held, table: Array, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += table[L1, j] * abs(table[COEF, j])
    return total


@_l1_norm.of(Grouped)
def _sum_of_norms(S: Grouped, table: Array, size: int) -> float:
    total = 0.0
    for g in range(len(S.offsets)):
        total += group_norm(table, S.starts[g], S.starts[g + 1])
    return total


@helper
def _objective(S: Storage, table: Array, problem: Problem) -> float:
    squares = 0.0
    for j in range(problem.size):
        squares += table[L2, j] * table[COEF, j] * table[COEF, j]
    smooth: float = (rss_of(S, table, problem) + problem.l2 * squares) / 2
    return smooth + problem.l1 * _l1_norm(S, table, problem.size)


@helper
def swap_in(S: Storage, table: Array, problem: Problem) -> None:
    """Exchange the coefficients with the proposal."""
    for j in range(problem.size):
        old, new = table[COEF, j], table[PROPOSAL, j]
        table[COEF, j], table[PROPOSAL, j] = new, old
        if new != old:
            move(S, table, j, new - old, problem.size)


@inline
def _cut_column(table: Array, j: int) -> None:
    crosses = table[PROPOSAL, j] * table[COEF, j] <= 0.0 and table[L1, j] > 0.0
    table[PROPOSAL, j] = _clip(0.0 if crosses else table[PROPOSAL, j], table, j)


@by_storage
def _cut(S: Held, table: Array, size: int) -> None:
    """Stop the proposal at zero and at the bounds. A group stops if it would turn to face back."""
    for j in range(size):
        _cut_column(table, j)


@_cut.of(Grouped)
def _cut_groups(S: Grouped, table: Array, size: int) -> None:
    for g in range(len(S.offsets)):
        start, stop, along = S.starts[g], S.starts[g + 1], 0.0
        if stop == start + 1:
            _cut_column(table, start)
            continue
        for j in range(start, stop):
            along += table[L1, j] ** 2 * table[COEF, j] * table[PROPOSAL, j]
        if along <= 0.0:
            fill(table[PROPOSAL, start:], 0.0, stop - start)


@helper
def try_proposal(S: Storage, table: Array, problem: Problem, slack: float) -> bool:
    """Take the proposal, cut at the penalty's kinks, unless it is worse by more than `slack`."""
    _cut(S, table, problem.size)
    before = _objective(S, table, problem)
    swap_in(S, table, problem)
    if _objective(S, table, problem) <= before + slack:
        return True
    swap_in(S, table, problem)
    return False


@inline
def _excess(table: Array, j: int, change: float, limits: Limits) -> float:
    """A coefficient's next change over the allowed one, or zero if it may be only rounding."""
    step = abs(change) * table[SQUARE, j]
    if step <= ROUNDING * limits.magnitude * table[STORED_NORM, j]:
        return 0.0
    return step / (math.sqrt(table[SQUARE, j]) * limits.allowed_step)


@inline
def _check_column(
    S: Storage, table: Array, problem: Problem, j: int, limits: Limits, check: Check
) -> Check:
    w, l1, l2 = table[COEF, j], problem.l1 * table[L1, j], problem.l2 * table[L2, j]
    gradient, scale = gradient_of(S, table, j) if table[SQUARE, j] else 0.0, check.scale
    excess = _excess(table, j, _minimum_along(table, problem, j, gradient) - w, limits)
    slope = gradient - l2 * w
    held_above = w == table[UPPER, j] and slope >= (l1 if w > 0.0 else -l1)
    held_below = w == table[LOWER, j] and slope <= (l1 if w >= 0.0 else -l1)
    is_held = held_above or held_below
    if abs(slope) > l1 and not is_held:
        rounding = 1e-12 * limits.magnitude * math.sqrt(table[SQUARE, j] + l2)
        allowed = max(l1, rounding) if l1 == 0.0 or (limits.is_resolved and w != 0.0) else l1
        scale = min(scale, allowed / abs(slope))
    return Check(
        max(check.excess, excess),
        scale,
        check.loss + l2 * w * w / 2,
        check.penalty + l1 * abs(w),
        check.pull + (l1 * abs(w) if is_held else slope * w),
    )


@inline
def _check_group(
    S: Grouped, table: Array, problem: Problem, g: int, limits: Limits, check: Check
) -> Check:
    if not _read_group(S, table, problem, g):
        return check
    start, stop = S.starts[g], S.starts[g + 1]
    excess, scale, loss, penalty, pull = check
    norm, strength = group_norm(table, start, stop), 0.0
    for j in range(start, stop):
        w, gain, l2 = table[COEF, j], table[L1, j], problem.l2 * table[L2, j]
        slope = S.rows[PULLED, j] * gain - l2 * w
        loss, pull = loss + l2 * w * w / 2, pull + slope * w
        if norm and (limits.is_resolved or problem.l1 == 0.0):
            # A slope that balances the penalty but for rounding counts as that balance.
            balance = problem.l1 * gain * gain * w / norm
            rounding = 1e-12 * limits.magnitude * math.sqrt(table[SQUARE, j] + l2)
            slope = balance if abs(slope - balance) <= rounding else slope
        strength += (slope / gain) ** 2
    if math.sqrt(strength) > problem.l1:
        scale = min(scale, problem.l1 / math.sqrt(strength))
    _solve_group(S, table, problem, g)
    for j in range(start, stop):
        excess = max(excess, _excess(table, j, S.rows[MOVED, j] - table[COEF, j], limits))
    return Check(excess, scale, loss, penalty + problem.l1 * norm, pull)


@by_storage
def check_all(S: Held, table: Array, problem: Problem, limits: Limits, check: Check) -> Check:
    for j in range(problem.size):
        check = _check_column(S, table, problem, j, limits, check)
    return check


@check_all.of(Grouped)
def _check_groups(
    S: Grouped, table: Array, problem: Problem, limits: Limits, check: Check
) -> Check:
    for g in range(len(S.offsets)):
        if S.starts[g + 1] == S.starts[g] + 1:
            check = _check_column(S, table, problem, S.starts[g], limits, check)
        else:
            check = _check_group(S, table, problem, g, limits, check)
    return check
