"""Newton steps on the support of a lasso, from a Cholesky factor that is updated, not rebuilt.

Coordinate descent crawls on correlated columns. With the signs fixed the objective is quadratic,
so one solve reaches its minimum, unless a coefficient first meets zero or a bound and drops out.
The factor is of a matrix no smaller than the Hessian, so a step never raises the objective.
"""

import math

import numpy as np

from fastreg.core.kernels.triangular import complete_row, solve_both
from fastreg.jit.decorators import Array, helper, inline
from fastreg.jit.simd import copy, fill, fma
from fastreg.models.elastic_net.kernels.tables import (
    COEF,
    HISTORY,
    L1,
    L2,
    LOWER,
    PROPOSAL,
    SLOPE,
    STEP,
    UPPER,
    GramSet,
    Problem,
)

# The ledger: rows in the factor, the l2 that it holds, and the work that sweeps have banked.
FACTORED, FACTOR_L2, CREDIT = range(3)
# `members` has two rows: the table column of each factor row, and whether each column has one.
ORDER, PRESENT = range(2)

_DAMPING = 1e-13  # Along a null direction, the step then runs until a coefficient drops out.
_ALWAYS = 3e4  # A step this cheap is always taken.


@inline
def is_free(table: Array, j: int, w: float) -> bool:
    return table[LOWER, j] < w < table[UPPER, j] and (w != 0.0 or table[L1, j] == 0.0)


@inline
def _is_stale(S: GramSet, problem: Problem) -> bool:
    return not 0.7 * S.ledger[FACTOR_L2] <= problem.l2 <= S.ledger[FACTOR_L2]


@helper
def can_afford_newton(S: GramSet, table: Array, problem: Problem, banked: int) -> bool:
    """Bank the credit for a sweep, and say whether a Newton step is now affordable."""
    S.ledger[CREDIT] += banked
    free = changes = 0
    stale = _is_stale(S, problem)
    for j in range(problem.size):
        wanted = is_free(table, j, table[COEF, j])
        free += wanted
        changes += wanted != (S.members[PRESENT, j] == 1 and not stale)
    cost = free * (free * (1.0 + 0.4 * changes) + problem.size)
    return free > 0 and cost <= max(S.ledger[CREDIT], 0.0) + _ALWAYS


@inline
def _rotate(factor: Array, i: int, column: int, turn: tuple[float, float], carried: float) -> float:
    """Move an entry of row i + 1 up and left through a rotation, and return the new carry."""
    entry = factor[np.uint64(i + 1), np.uint64(column + 1)]
    factor[np.uint64(i), np.uint64(column)] = fma(turn[0], carried, turn[1] * entry)
    return fma(-turn[1], carried, turn[0] * entry)


@helper
def _drop(S: GramSet, row: int, count: int, cosines: Array, sines: Array) -> None:
    """Delete a row of the factor, and rotate those below back to triangular form."""
    factor = S.factor
    S.members[PRESENT, S.members[ORDER, row]] = 0
    for top in range(row, count - 1, 3):
        # Each row is one long chain of dependent rotations, so three go through together.
        shared = top if top + 3 < count else row
        a = b = c = factor[top + 1, row]
        if shared > row:
            b, c = factor[top + 2, row], factor[top + 3, row]
        for k in range(row, shared):
            turn = cosines[np.uint64(k)], sines[np.uint64(k)]
            a = _rotate(factor, top, k, turn, a)
            b = _rotate(factor, top + 1, k, turn, b)
            c = _rotate(factor, top + 2, k, turn, c)
        for i in range(top, min(top + 3, count - 1)):
            carried = (a, b, c)[i - top] if shared > row else factor[i + 1, row]
            copy(factor[i], factor[i + 1], row)
            for k in range(shared, i):
                carried = _rotate(factor, i, k, (cosines[k], sines[k]), carried)
            last = factor[i + 1, i + 1]
            factor[i, i] = length = math.sqrt(carried * carried + last * last)
            cosines[i], sines[i] = carried / length, last / length
            S.members[ORDER, i] = S.members[ORDER, i + 1]


@helper
def _append(S: GramSet, j: int, count: int, ridge: float) -> None:
    row = S.factor[count]
    for k in range(count):
        row[k] = S.matrix[j, S.members[ORDER, k]]
    damping = _DAMPING * S.matrix[j, j]
    row[count] = S.matrix[j, j] + ridge + damping
    row[count] = math.sqrt(max(complete_row(S.factor, count), damping))
    S.members[ORDER, count], S.members[PRESENT, j] = j, 1


@inline
def barrier_of(table: Array, j: int, step: float) -> float:
    """The first value, going this way, at which coefficient j stops being free."""
    w, bound = table[PROPOSAL, j], table[UPPER, j] if step > 0.0 else table[LOWER, j]
    return 0.0 if table[L1, j] > 0.0 and w * step < 0.0 and w * bound <= 0.0 else bound


@helper
def propose_newton(S: GramSet, table: Array, problem: Problem) -> int:
    """Write to the proposal the minimum over the present support and signs. Return the cost."""
    order, step, slope, w = S.members[ORDER], table[STEP], table[SLOPE], table[PROPOSAL]
    copy(w, table[COEF], problem.size)
    if _is_stale(S, problem):
        S.ledger[FACTORED], S.ledger[FACTOR_L2] = 0.0, problem.l2
        fill(S.members[PRESENT], 0, problem.size)
    count, cost, reach, first = int(S.ledger[FACTORED]), 0, 0.0, True
    while reach < 1.0:
        for row in range(count - 1, -1, -1):
            if not is_free(table, order[row], w[order[row]]):
                _drop(S, row, count, step, table[HISTORY])
                cost += (count - row) * (row + 3 * (count - row))
                count -= 1
        for j in range(problem.size if first else 0):
            if is_free(table, j, w[j]) and S.matrix[j, j] > 0.0:
                l1 = math.copysign(problem.l1 * table[L1, j], w[j])
                slope[j] = S.gradient[j] - l1 - problem.l2 * table[L2, j] * w[j]
                if not S.members[PRESENT, j]:
                    _append(S, j, count, S.ledger[FACTOR_L2] * table[L2, j])
                    cost += count * count // 2
                    count += 1
        first = False
        for row in range(count):
            step[row] = slope[order[row]]
        solve_both(S.factor, step, count)
        cost += count * count
        reach, blocked = 1.0, -1
        for row in range(count):
            j = order[row]
            room = (barrier_of(table, j, step[row]) - w[j]) / step[row]
            if step[row] != 0.0 and room < reach:
                reach, blocked = room, row
        for row in range(count):
            j = order[row]
            barrier, moved = barrier_of(table, j, step[row]), w[j] + reach * step[row]
            passed = row == blocked or (moved - barrier) * step[row] > 0.0
            w[j] = barrier if passed else moved
            slope[j] *= 1.0 - reach
    cost += count * problem.size
    S.ledger[FACTORED] = count
    S.ledger[CREDIT] = max(S.ledger[CREDIT] - cost, -float(cost))
    return cost
