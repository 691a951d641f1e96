"""Newton steps for `Grouped` storage, each from a new Cholesky factor.

A group's norm curves, so its Hessian changes at every step: it is diag(DIAGONAL) - RADIAL·RADIALᵀ.
On a table, the levels of the largest column have a diagonal block. They are eliminated, and only
the Schur complement over the other columns is factored.
"""

import math

import numpy as np

from fastreg.core.kernels.triangular import complete_row, solve_both
from fastreg.jit.decorators import Array, by_storage, helper, inline
from fastreg.jit.simd import copy, fill, fma
from fastreg.models.elastic_net.kernels.newton import CREDIT, ORDER, barrier_of, is_free
from fastreg.models.elastic_net.kernels.penalties import (
    ROUNDING,
    group_norm,
    magnitude_of,
    try_proposal,
)
from fastreg.models.elastic_net.kernels.storage import (
    BEFORE,
    DIAGONAL,
    MOVED,
    PULLED,
    RADIAL,
    Grouped,
    LevelSet,
    gradient_of,
)
from fastreg.models.elastic_net.kernels.tables import (
    COEF,
    L1,
    L2,
    MEAN,
    PROPOSAL,
    SLOPE,
    SQUARE,
    STEP,
    STORED_NORM,
    GramSet,
    Problem,
)

# Here the ledger holds what the last factor showed: its condition, and whether it was singular.
CONDITION, SINGULAR = range(2)
# After ORDER, a `LevelSet`'s members give each column's row in the factor, and its group's.
SLOT, GROUP_SLOT, NEIGHBOURS = range(1, 4)

_HELD = -1.0  # The DIAGONAL of a column that does not move.
_DAMPING = 1e-12  # Along a null direction, the step then runs until a coefficient drops out.
_ALWAYS = 1e5  # A step this cheap is always taken.
_MOST_WORK, _MOST_STEPS = 2e9, 200  # In a row.


@helper
def _linearise(S: Grouped, table: Array, problem: Problem) -> None:
    """Write the objective's SLOPE, and the penalty's Hessian."""
    for g in range(len(S.offsets)):
        start, stop = S.starts[g], S.starts[g + 1]
        norm = group_norm(table, start, stop)
        is_single, bend = stop == start + 1, problem.l1 / norm if norm else 0.0
        moves = is_free(table, start, table[COEF, start]) if is_single else norm > 0.0
        for j in range(start, stop):
            S.rows[DIAGONAL, j], S.rows[RADIAL, j], table[STEP, j] = _HELD, 0.0, 0.0
            if moves and table[SQUARE, j] and (is_single or table[COEF, j]):
                w, l2, gain = table[COEF, j], problem.l2 * table[L2, j], table[L1, j] ** 2
                table[SLOPE, j] = gradient_of(S, table, j) - (l2 + bend * gain) * w
                S.rows[DIAGONAL, j] = l2 if is_single else l2 + bend * gain
                S.rows[RADIAL, j] = 0.0 if is_single else math.sqrt(bend) * gain * w / norm


@inline
def _factor_row(S: GramSet | LevelSet, row: int, square: float) -> None:
    """Complete a row of the factor, whose column has this sum of squares."""
    damping = _DAMPING * square
    pivot = max(complete_row(S.factor, row) + damping, damping)
    S.factor[row, row] = math.sqrt(pivot)
    if square > 1e10 * pivot:
        S.ledger[SINGULAR] = 1.0
    if square < 1e11 * pivot:
        S.ledger[CONDITION] = max(S.ledger[CONDITION], square / pivot)


@by_storage
def _work(S: GramSet, groups: Grouped, table: Array) -> float:
    """About the cost of a step from here: nothing if no column is free, or infinity."""
    free = 0
    for j in range(groups.starts[-1]):
        free += table[COEF, j] != 0.0 or table[L1, j] == 0.0
    return free * (free * (free / 4.0 + 20.0) + groups.starts[-1])


@_work.of(LevelSet)
def _level_work(S: LevelSet, groups: Grouped, table: Array) -> float:
    rows, work = 1.0, 0.0
    for g in range(len(groups.offsets)):
        rows += groups.starts[g + 1] > groups.starts[g] + 1
    for j in range(groups.starts[-1]):
        if table[COEF, j] != 0.0 or table[L1, j] == 0.0:
            entries = float(S.starts[j + 1] - S.starts[j])
            rows += not S.is_eliminated[j]
            work += entries * (entries + 16.0 if S.is_eliminated[j] else 16.0)
    return work + rows**3 / 4.0 + 50.0 * groups.starts[-1] if rows <= len(S.factor) else math.inf


@by_storage
def _solve(S: GramSet, groups: Grouped, table: Array) -> None:
    """Write the Newton STEP of the columns that move."""
    order, rows, side, count = S.members[ORDER], groups.rows, groups.rows[MOVED], 0
    for g in range(len(groups.offsets)):
        first = count
        for j in range(groups.starts[g], groups.starts[g + 1]):
            if rows[DIAGONAL, j] != _HELD:
                order[count], side[count], row = j, table[SLOPE, j], S.factor[count]
                for k in range(count + 1):
                    row[k] = S.matrix[j, order[k]]
                for k in range(first, count + 1):
                    row[k] -= rows[RADIAL, j] * rows[RADIAL, order[k]]
                row[count] += rows[DIAGONAL, j]
                _factor_row(S, count, table[SQUARE, j])
                count += 1
    solve_both(S.factor, side, count)
    for k in range(count):
        table[STEP, order[k]] = side[k]


@inline
def _couplings(S: LevelSet, table: Array, rows: Array, j: int, intercept: int) -> int:
    """List column j's entries against the factor's rows in NEIGHBOURS and PULLED. Count them."""
    slots, values, count = S.members[NEIGHBOURS], rows[PULLED], 0
    for k in range(S.starts[j], S.starts[j + 1]):
        slots[count], values[count] = S.members[SLOT, S.indices[k]], S.values[k]
        count += slots[count] >= 0
    if S.members[GROUP_SLOT, j] >= 0:
        slots[count], values[count] = S.members[GROUP_SLOT, j], rows[RADIAL, j]
        count += 1
    slots[count], values[count] = intercept, S.weight * table[MEAN, j]
    return count + 1


@helper
def _assign_slots(S: LevelSet, groups: Grouped, table: Array) -> int:
    """Number the factor's rows, and start each with its own square. Return the intercept's.

    The intercept takes the centring out of the matrix, and a row for each group takes its RADIAL.
    """
    count, squares = 0, S.factor[:, -1]  # Past the triangle.
    for j in range(groups.starts[-1]):
        S.members[SLOT, j] = S.members[GROUP_SLOT, j] = -1
        if groups.rows[DIAGONAL, j] != _HELD and not S.is_eliminated[j]:
            S.members[SLOT, j], squares[count] = count, table[STORED_NORM, j] ** 2
            fill(S.factor[count], 0.0, count + 1)
            count += 1
    for g in range(len(groups.offsets) + 1):
        is_intercept = g == len(groups.offsets)
        if is_intercept or groups.starts[g + 1] > groups.starts[g] + 1:
            fill(S.factor[count], 0.0, count)
            S.factor[count, count] = squares[count] = S.weight if is_intercept else 1.0
            for j in range(groups.starts[g], groups.starts[g + 1 - is_intercept]):
                S.members[GROUP_SLOT, j] = count
            count += 1
    return count - 1


@_solve.of(LevelSet)
def _solve_by_elimination(S: LevelSet, groups: Grouped, table: Array) -> None:
    rows, intercept = groups.rows, _assign_slots(S, groups, table)
    slots, values, side = S.members[NEIGHBOURS], rows[PULLED], rows[MOVED]
    fill(side, 0.0, intercept + 1)
    for j in range(groups.starts[-1]):
        if rows[DIAGONAL, j] == _HELD:
            continue
        count, own = _couplings(S, table, rows, j, intercept), S.members[SLOT, j]
        if own >= 0:
            side[own] += table[SLOPE, j]
            S.factor[own, own] += rows[DIAGONAL, j]
            for a in range(count):
                if slots[a] >= own:
                    S.factor[slots[a], own] += values[a]
            continue
        gain = 1.0 / (table[STORED_NORM, j] ** 2 + rows[DIAGONAL, j])
        for a in range(count):  # The slots rise, so this fills the lower triangle.
            share, row = gain * values[a], S.factor[slots[a]]
            side[slots[a]] -= share * table[SLOPE, j]
            for b in range(a + 1):
                place = np.uint64(slots[b])
                row[place] = fma(-share, values[b], row[place])
    for k in range(intercept + 1):
        _factor_row(S, k, S.factor[k, -1])
    solve_both(S.factor, side, intercept + 1)
    for j in range(groups.starts[-1]):
        if S.members[SLOT, j] >= 0:
            table[STEP, j] = side[S.members[SLOT, j]]
        elif rows[DIAGONAL, j] != _HELD:
            slope = table[SLOPE, j]
            for a in range(_couplings(S, table, rows, j, intercept)):
                slope -= values[a] * side[slots[a]]
            table[STEP, j] = slope / (table[STORED_NORM, j] ** 2 + rows[DIAGONAL, j])


@helper
def _reach(S: Grouped, table: Array, size: int) -> float:
    """The share of the step at which a column first meets a kink, or a group turns to face back."""
    copy(table[PROPOSAL], table[COEF], size)
    reach = math.inf
    for g in range(len(S.offsets)):
        start, stop, along = S.starts[g], S.starts[g + 1], 0.0
        if stop == start + 1:
            if table[STEP, start]:
                room = barrier_of(table, start, table[STEP, start]) - table[COEF, start]
                reach = min(reach, room / table[STEP, start])
            continue
        for j in range(start, stop):
            along += table[L1, j] ** 2 * table[COEF, j] * table[STEP, j]
        if along < 0.0:
            reach = min(reach, group_norm(table, start, stop) ** 2 / -along)
    return reach * (1.0 + 1e-12)


@helper
def _search(S: Grouped, table: Array, problem: Problem) -> bool:
    """Go as far along the step as pays. Return whether another step should follow at once."""
    reach, magnitude, length = _reach(S, table, problem.size), magnitude_of(table, problem), 0.0
    for j in range(problem.size):
        length += table[STORED_NORM, j] * abs(table[STEP, j])
    # Going out along a null direction and back would leave its rounding in the gradient.
    share = longest = min(1.0, 4.0 * magnitude / length) if length else 1.0
    for _ in range(12):
        for j in range(problem.size):
            table[PROPOSAL, j] = fma(share, table[STEP, j], table[COEF, j])
        if try_proposal(S, table, problem, ROUNDING * magnitude**2):
            return share >= reach or share == longest < 1.0
        share = reach if reach < share else share / 2.0
    return False


@helper
def take_newton(S: Grouped, table: Array, problem: Problem, banked: int) -> int:
    """Bank the credit for a sweep, and take the steps that it pays for. Return their cost.

    The proposal is left holding the coefficients from before them.
    """
    ledger, work, spent = S.held.ledger, _work(S.held, S, table), 0.0
    ledger[CREDIT] += banked
    if not 0.0 < work <= max(ledger[CREDIT], 0.0) + _ALWAYS:
        return 0
    copy(S.rows[BEFORE], table[COEF], problem.size)
    while spent < min(_MOST_WORK, _MOST_STEPS * work):
        _linearise(S, table, problem)
        ledger[CONDITION] = ledger[SINGULAR] = 0.0
        _solve(S.held, S, table)
        spent += work
        if not _search(S, table, problem):
            break
    copy(table[PROPOSAL], S.rows[BEFORE], problem.size)
    ledger[CREDIT] = max(ledger[CREDIT] - spent, -spent)
    return int(spent)
