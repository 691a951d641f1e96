"""Coordinate descent on a working set, for Gram, dense and sparse storage alike.

The objective is ½‖y - Xw‖² + Σ l1·L1[j]·|w[j]| + ½·l2·L2[j]·w[j]², within bounds. A *table* has a
column for each member of the working set, and the rows named below.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.kernels.jit import Array, by_storage, helper, inline, serial
from fastreg.kernels.newton import FACTORED, ORDER, can_afford_newton, propose_newton
from fastreg.kernels.simd import (
    LANES,
    add_scaled,
    address_of,
    copy,
    dot,
    fma,
    load,
    prefetch,
    store,
    whole,
)
from fastreg.kernels.triangular import complete_row, solve_both
from fastreg.kernels.working_set import (
    COEF,
    CROSS,
    HISTORY,
    L1,
    L2,
    LOWER,
    MEAN,
    MEMORY,
    PREVIOUS,
    PROPOSAL,
    SQUARE,
    UPPER,
    Problem,
)


class GramSet(NamedTuple):
    """The working set's Gram matrix and gradient, with the state of `newton`."""

    matrix: Array
    gradient: Array
    factor: Array
    members: Array
    ledger: Array


class DenseSet(NamedTuple):
    """Centred, weighted copies of the working columns, and the residual."""

    columns: Array
    residual: Array


class SparseSet(NamedTuple):
    """Weighted CSC columns, uncentred. The true residual is residual + shift[0]·√weights."""

    values: Array
    indices: Array
    spans: Array
    residual: Array
    shift: Array
    weight: float


WorkingSet = Any
Progress = tuple[int, int, bool]
"""The sweeps so far, the cost of the last, and whether at its rate many more are needed."""


@by_storage
def _gradient(S: GramSet, table: Array, j: int) -> Any:
    """Column j times the residual."""
    return S.gradient[j]


@_gradient.of(DenseSet)
def _dense_gradient(S: DenseSet, table: Array, j: int) -> float:
    return dot(S.columns[j], S.residual, len(S.residual))


@_gradient.of(SparseSet)
def _sparse_gradient(S: SparseSet, table: Array, j: int) -> float:
    result: float = S.shift[0] * S.weight * table[MEAN, j]
    for k in range(S.spans[j, 0], S.spans[j, 1]):
        result = fma(S.values[k], S.residual[S.indices[k]], result)
    return result


@by_storage
def _move(S: GramSet, table: Array, j: int, step: float, size: int) -> int:
    """Update the residual for a step in coefficient j, and return the cost."""
    add_scaled(S.gradient, -step, S.matrix[j], size)
    return size


@_move.of(DenseSet)
def _dense_move(S: DenseSet, table: Array, j: int, step: float, size: int) -> int:
    n, following = len(S.residual), address_of(S.columns, (j + 1, 0))
    for i in range(0, whole(n), LANES):
        prefetch(following + 8 * i)  # Column j is in cache by now, so the bus would be idle.
        store(S.residual, i, fma(-step, load(S.columns, (j, i)), load(S.residual, i)))
    add_scaled(S.residual[whole(n) :], -step, S.columns[j, whole(n) :], n - whole(n))
    return 2 * n


@_move.of(SparseSet)
def _sparse_move(S: SparseSet, table: Array, j: int, step: float, size: int) -> int:
    for k in range(S.spans[j, 0], S.spans[j, 1]):
        S.residual[S.indices[k]] -= step * S.values[k]
    S.shift[0] += step * table[MEAN, j]
    return 10 * np.int64(S.spans[j, 1] - S.spans[j, 0]) + 100  # type: ignore[return-value]


@by_storage
def _rss(S: GramSet, table: Array, problem: Problem) -> float:
    explained = dot(table[COEF], table[CROSS], problem.size)
    return max(problem.y_square - explained - dot(table[COEF], S.gradient, problem.size), 0.0)


@_rss.of(DenseSet)
def _dense_rss(S: DenseSet, table: Array, problem: Problem) -> float:
    return dot(S.residual, S.residual, len(S.residual))


@_rss.of(SparseSet)
def _sparse_rss(S: SparseSet, table: Array, problem: Problem) -> float:
    raw = dot(S.residual, S.residual, len(S.residual))
    return max(raw - S.weight * S.shift[0] ** 2, 0.0)


@inline
def _clip(value: float, table: Array, j: int) -> float:
    return min(max(value, table[LOWER, j]), table[UPPER, j])


@helper
def _sweep(S: WorkingSet, table: Array, problem: Problem) -> tuple[int, float]:
    """Minimise over each coefficient in turn. Return the cost, and the least that it gained."""
    cost, gained = 20 * problem.size, 0.0
    for j in range(problem.size):
        old, square = table[COEF, j], table[SQUARE, j]
        pull = _gradient(S, table, j) + square * old
        shrunk = math.copysign(max(abs(pull) - problem.l1 * table[L1, j], 0.0), pull)
        new = _clip(
            shrunk / (square + problem.l2 * table[L2, j]) + 0.0 if square else 0.0, table, j
        )
        if new != old:
            table[COEF, j] = new
            cost += _move(S, table, j, new - old, problem.size)
            gained += square * (new - old) * (new - old) / 2
    return cost, gained


@helper
def _swap_in(S: WorkingSet, table: Array, problem: Problem) -> float:
    """Exchange the coefficients with the proposal, and return the new objective."""
    for j in range(problem.size):
        old, new = table[COEF, j], table[PROPOSAL, j]
        if new != old:
            table[COEF, j], table[PROPOSAL, j] = new, old
            _move(S, table, j, new - old, problem.size)
    return _objective(S, table, problem)


@helper
def _objective(S: WorkingSet, table: Array, problem: Problem) -> float:
    value: float = _rss(S, table, problem) / 2
    for j in range(problem.size):
        size = abs(table[COEF, j])
        value += size * (problem.l1 * table[L1, j] + problem.l2 * table[L2, j] * size / 2)
    return value


@helper
def _try_proposal(S: WorkingSet, table: Array, problem: Problem) -> None:
    """Take an extrapolated point, cut at zero and at the bounds, unless it is worse."""
    for j in range(problem.size):
        crosses = table[PROPOSAL, j] * table[COEF, j] <= 0.0 and table[L1, j] > 0.0
        table[PROPOSAL, j] = _clip(0.0 if crosses else table[PROPOSAL, j], table, j)
    if _objective(S, table, problem) < _swap_in(S, table, problem):
        _swap_in(S, table, problem)


@helper
def _anderson(table: Array, size: int, system: Array) -> bool:
    """Propose the mix of the last sweeps whose steps cancel best (Bertrand and Massias, 2021)."""
    steps, mix = table[HISTORY:], system[MEMORY]
    for a in range(MEMORY):
        add_scaled(steps[a], -1.0, steps[a + 1] if a + 1 < MEMORY else table[COEF], size)
        for b in range(a + 1):
            product = 0.0
            for j in range(size):
                product = fma(steps[a, j] * table[SQUARE, j], steps[b, j], product)
            system[a, b] = product
        system[a, a] *= 1.0 + 1e-10
        pivot = complete_row(system, a)
        if not pivot > 0.0:
            return False
        system[a, a], mix[a] = math.sqrt(pivot), 1.0
    solve_both(system, mix, MEMORY)
    mass, part = 0.0, 0.0
    for a in range(MEMORY):
        mass += mix[a]
    copy(table[PROPOSAL], table[COEF], size)
    for a in range(1, MEMORY):
        part += mix[a - 1]
        add_scaled(table[PROPOSAL], part / mass, steps[a], size)
    return abs(mass) > 0.0 and abs(part) < math.inf


@by_storage
def _accelerate(
    S: GramSet, table: Array, problem: Problem, progress: Progress, scratch: Array
) -> Any:
    """Jump ahead of plain sweeps, and return the cost of doing so.

    With a Gram matrix the jump is a Newton step, taken once sweeps have cost enough to pay for it.
    """
    _, cost, is_slow = progress
    if not can_afford_newton(S, table, problem, cost * (6 if is_slow else 1)):
        return 0
    spent = propose_newton(S, table, problem)
    _swap_in(S, table, problem)
    return spent


@_accelerate.of(DenseSet)
@_accelerate.of(SparseSet)
def _extrapolate(
    S: WorkingSet, table: Array, problem: Problem, progress: Progress, scratch: Array
) -> int:
    sweeps, cost, _ = progress
    turn, propose = sweeps % MEMORY, False
    if sweeps == 0:
        # Along a path, each coefficient is linear in alpha until the support changes.
        for j in range(problem.size):
            coef = table[COEF, j]
            table[PROPOSAL, j] = coef + problem.momentum * (coef - table[PREVIOUS, j])
            table[PREVIOUS, j] = coef
        propose = problem.momentum > 0.0
    elif turn == 0:
        propose = _anderson(table, problem.size, scratch)
    if propose:
        _try_proposal(S, table, problem)
    copy(table[HISTORY + turn], table[COEF], problem.size)
    return cost if propose else 0


@by_storage
def _is_resolved(S: GramSet) -> Any:
    """Whether the support's columns are far enough from dependent for a tiny gradient to count."""
    for row in range(int(S.ledger[FACTORED])):
        j = S.members[ORDER, row]
        if S.factor[row, row] * S.factor[row, row] < 1e-10 * S.matrix[j, j]:
            return False
    return True


@_is_resolved.of(DenseSet)
@_is_resolved.of(SparseSet)
def _is_unknown(S: WorkingSet) -> bool:
    return False


@helper
def _certify(S: WorkingSet, table: Array, problem: Problem) -> tuple[float, float, float, float]:
    """The scale s of the dual point s·residual, and the other terms of its `duality_gap`.

    s is the largest scale that the working set allows. The ridge term counts as extra rows of X.
    A gradient at the level of rounding counts as zero, which lets unpenalised columns pass.
    """
    magnitude, resolved = math.sqrt(problem.y_square), _is_resolved(S)
    for j in range(problem.size):
        magnitude += math.sqrt(table[SQUARE, j]) * abs(table[COEF, j])
    scale, a, b, c = 1.0, _rss(S, table, problem) / 2, 0.0, 0.0
    for j in range(problem.size):
        w, l1, l2 = table[COEF, j], problem.l1 * table[L1, j], problem.l2 * table[L2, j]
        slope = (_gradient(S, table, j) if table[SQUARE, j] else 0.0) - l2 * w
        a += l2 * w * w / 2
        b += l1 * abs(w)
        held_above = w == table[UPPER, j] and slope >= (l1 if w > 0.0 else -l1)
        held_below = w == table[LOWER, j] and slope <= (l1 if w >= 0.0 else -l1)
        if held_above or held_below:
            c += l1 * abs(w)
            continue
        c += slope * w
        if abs(slope) > l1:
            rounding = 1e-12 * magnitude * math.sqrt(table[SQUARE, j] + l2)
            allowed = max(l1, rounding) if l1 == 0.0 or (resolved and w != 0.0) else l1
            scale = min(scale, allowed / abs(slope))
    return scale, a, b, c


def duality_gap(scale: Any, a: Any, b: Any, c: Any) -> Any:
    """From the terms that `_certify` returns, as numbers or arrays."""
    return a * (1.0 - scale) * (1.0 - scale) + b - c * scale


compiled_gap = inline(duality_gap)
LOGGED = 5  # Entries of a log's row before the coefficients.
Outcome = tuple[int, float, float, float, float, float]


@helper
def minimise(
    S: WorkingSet, table: Array, problem: Problem, sweeps: int, budget: float, scratch: Array
) -> Outcome:
    """Sweep until the gap is within tolerance, the sweeps run out, or the budget is spent.

    Takes and returns the count of sweeps, followed by the cost and the result of `_certify`.
    """
    spent, cost, gained, gap, is_slow = 0.0, 0, 0.0, math.inf, True
    while True:
        spent += _accelerate(S, table, problem, (sweeps, cost, is_slow), scratch)
        stopping = sweeps >= problem.max_sweeps or spent > budget
        # Where a check is dear, it waits for a sweep that gains little.
        is_due = problem.check_every == 1 or gained <= problem.tolerance / 10
        if stopping or (sweeps > 0 and sweeps % problem.check_every == 0 and is_due):
            scale, a, b, c = _certify(S, table, problem)
            before, gap = gap, compiled_gap(scale, a, b, c)
            is_slow = gap * (gap / before) ** 30 > problem.tolerance
            if stopping or gap <= problem.tolerance:
                return sweeps, spent, scale, a, b, c
        cost, gained = _sweep(S, table, problem)
        spent += cost
        sweeps += 1


class Leg(NamedTuple):
    """The part of a path that one call covers. The problem's penalties are for an alpha of 1."""

    alphas: Array
    budget: float
    is_new: bool  # A new working set has y for its residual, and first takes in the coefficients.


@serial
def descend(
    S: WorkingSet, table: Array, problem: Problem, leg: Leg, log: Array
) -> tuple[int, float]:
    """`minimise` at each alpha while the budget lasts. Return how many were begun, and the cost.

    Each has a row of the log: its sweeps so far, the terms of its gap, and its coefficients.
    """
    size, l1, l2, y_square, tolerance, momentum, max_sweeps, check_every = problem
    for j in range(size if leg.is_new else 0):
        if table[COEF, j]:
            _move(S, table, j, table[COEF, j], size)
    scratch, spent, begun = np.empty((MEMORY + 1, MEMORY)), 0.0, 0
    while begun < len(leg.alphas) and (begun == 0 or spent < leg.budget):
        alpha, row = leg.alphas[begun], log[begun]
        now = Problem(
            size, alpha * l1, alpha * l2, y_square, tolerance, momentum, max_sweeps, check_every
        )
        row[0], cost, row[1], row[2], row[3], row[4] = minimise(
            S, table, now, int(row[0]), leg.budget - spent, scratch
        )
        copy(row[LOGGED:], table[COEF], size)
        spent, begun = spent + cost, begun + 1
    return begun, spent
