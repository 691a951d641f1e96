"""Coordinate descent on a working set, for every kind of storage and penalty.

The objective is ½‖y - Xw‖² + Σ l1·L1[j]·|w[j]| + ½·l2·L2[j]·w[j]², within bounds. A *table* has a
column for each member of the working set, and the rows named in `tables`.

The duality gap is relative to y, so it says little about the other coefficients when one column
dominates y. The search therefore also goes on until the coefficients' errors are small beside the
residual. An error is the next coordinate step times an amplification, which is large where columns
are correlated. It is taken as the most by which a jump has outrun a sweep, and never below a floor.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from fastreg.core.kernels.triangular import complete_row, solve_both
from fastreg.jit.decorators import Array, by_storage, helper, inline, serial
from fastreg.jit.simd import add_scaled, copy, fma
from fastreg.models.elastic_net.kernels.block_newton import CONDITION, SINGULAR, take_newton
from fastreg.models.elastic_net.kernels.newton import (
    FACTORED,
    ORDER,
    can_afford_newton,
    propose_newton,
)
from fastreg.models.elastic_net.kernels.penalties import (
    ROUNDING,
    Check,
    Limits,
    check_all,
    magnitude_of,
    swap_in,
    sweep,
    try_proposal,
)
from fastreg.models.elastic_net.kernels.storage import (
    DenseSet,
    Grouped,
    Held,
    LevelSet,
    SparseSet,
    Storage,
    move,
    rss_of,
)
from fastreg.models.elastic_net.kernels.tables import (
    ALLOWED_STEP,
    AMPLIFICATION,
    BLUR,
    COEF,
    EXCESS,
    HISTORY,
    LOGGED,
    LOSS,
    MEMORY,
    PENALTY,
    PREVIOUS,
    PROPOSAL,
    PULL,
    SCALE,
    SQUARE,
    SWEEPS,
    GramSet,
    Problem,
)

Numbers = TypeVar("Numbers", float, Array)
_MARGIN = 4.0  # On the amplification, which is an estimate.
Progress = tuple[int, int, bool]
"""The sweeps so far, the cost of the last, and whether at its rate many more are needed."""


@helper
def _jump_length(table: Array, size: int) -> float:
    """The most that the proposal differs from a coefficient, times its column's norm."""
    longest = 0.0
    for j in range(size):
        change = table[PROPOSAL, j] - table[COEF, j]
        longest = max(longest, table[SQUARE, j] * change * change)
    return math.sqrt(longest)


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
) -> int:
    """Jump ahead of plain sweeps, and return the cost of doing so.

    With a Gram matrix the jump is a Newton step, taken once sweeps have cost enough to pay for it.
    """
    _, cost, is_slow = progress
    if not can_afford_newton(S, table, problem, cost * (6 if is_slow else 1)):
        return 0
    spent = propose_newton(S, table, problem)
    swap_in(S, table, problem)
    return spent


@inline
def _extrapolate(
    S: Storage, table: Array, problem: Problem, progress: Progress, scratch: Array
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
        try_proposal(S, table, problem, 0.0)
    copy(table[HISTORY + turn], table[COEF], problem.size)
    return cost if propose else 0


@_accelerate.of(DenseSet)
@_accelerate.of(SparseSet)
def _accelerate_columns(
    S: Storage, table: Array, problem: Problem, progress: Progress, scratch: Array
) -> int:
    return _extrapolate(S, table, problem, progress, scratch)


@by_storage
def _newton_for(held: Held, S: Grouped, table: Array, problem: Problem, banked: int) -> int:
    return take_newton(S, table, problem, banked)


@_newton_for.of(DenseSet)
@_newton_for.of(SparseSet)
def _no_newton(held: Held, S: Grouped, table: Array, problem: Problem, banked: int) -> int:
    return 0


@_accelerate.of(Grouped)
def _accelerate_groups(
    S: Grouped, table: Array, problem: Problem, progress: Progress, scratch: Array
) -> int:
    """A Newton step here needs a whole factor, so extrapolation fills the time between them."""
    sweeps, cost, is_slow = progress
    spent = _extrapolate(S, table, problem, progress, scratch)
    if sweeps:
        # The longer that sweeps drag on, the more of the time goes to Newton steps.
        spent += _newton_for(
            S.held, S, table, problem, cost * ((6 if is_slow else 1) + sweeps // 8)
        )
    return spent


@by_storage
def _condition(S: GramSet) -> tuple[float, bool]:
    """A low estimate of the support's condition number, and whether no column is dependent.

    The estimate leaves the dependent columns out, and is zero without a Gram matrix.
    """
    condition, is_resolved = 1.0, True
    for row in range(int(S.ledger[FACTORED])):
        j = S.members[ORDER, row]
        ratio = S.matrix[j, j] / (S.factor[row, row] * S.factor[row, row])
        condition = max(condition, ratio if ratio < 1e12 else 0.0)
        is_resolved &= ratio <= 1e10
    return condition, is_resolved


@_condition.of(DenseSet)
@_condition.of(SparseSet)
def _unknown_condition(S: Storage) -> tuple[float, bool]:
    return 0.0, False


@by_storage
def _noted_condition(S: GramSet | LevelSet) -> tuple[float, bool]:
    return max(S.ledger[CONDITION], 1.0), not S.ledger[SINGULAR]


_noted_condition.of(DenseSet)(_noted_condition.of(SparseSet)(_unknown_condition))


@_condition.of(Grouped)
def _grouped_condition(S: Grouped) -> tuple[float, bool]:
    return _noted_condition(S.held)


@helper
def _allowed_step(S: Storage, table: Array, problem: Problem, amplification: float) -> float:
    error = problem.allowed_error * math.sqrt(rss_of(S, table, problem))
    return error / (_MARGIN * amplification)


@helper
def _certify(S: Storage, table: Array, problem: Problem, row: Array) -> float:
    """Fill a row of the log from EXCESS on, and return the gap.

    The dual point is SCALE·residual, at the largest scale that the working set allows. The ridge
    term counts as extra rows of X. A gradient at the level of rounding counts as zero, which lets
    unpenalised columns pass.
    """
    magnitude, (condition, resolved) = magnitude_of(table, problem), _condition(S)
    amplification = max(row[AMPLIFICATION], problem.amplification)
    allowed_step = max(_allowed_step(S, table, problem, amplification), ROUNDING * magnitude)
    start = Check(0.0, 1.0, rss_of(S, table, problem) / 2, 0.0, 0.0)
    limits = Limits(magnitude, allowed_step, resolved)
    excess, scale, loss, penalty, pull = check_all(S, table, problem, limits, start)
    row[EXCESS], row[ALLOWED_STEP], row[BLUR] = excess, allowed_step, 0.0
    if condition:
        needed = _allowed_step(S, table, problem, max(condition, row[AMPLIFICATION]))
        row[BLUR] = 10 * ROUNDING * magnitude / max(needed, 1e-300)
    row[SCALE], row[LOSS], row[PENALTY], row[PULL] = scale, loss, penalty, pull
    return _duality_gap(scale, loss, penalty, pull)


def duality_gap(scale: Numbers, loss: Numbers, penalty: Numbers, pull: Numbers) -> Numbers:
    """From the terms in a log, as numbers or arrays."""
    return loss * (1.0 - scale) * (1.0 - scale) + penalty - pull * scale


_duality_gap = inline(duality_gap)


@helper
def minimise(
    S: Storage, table: Array, problem: Problem, row: Array, budget: float, scratch: Array
) -> tuple[float, float]:
    """Sweep until the gap and the errors are small, the sweeps run out, or the budget is spent.

    It goes on from the SWEEPS and AMPLIFICATION of a log's row. Returns the cost and the gap.
    """
    sweeps, spent, cost, step, shortfall, is_slow = int(row[SWEEPS]), 0.0, 0, 0.0, math.inf, True
    while True:
        jump_cost = _accelerate(S, table, problem, (sweeps, cost, is_slow), scratch)
        if jump_cost:
            spent += jump_cost
            if step > 1e3 * ROUNDING * math.sqrt(problem.y_square):
                row[AMPLIFICATION] = max(
                    row[AMPLIFICATION], _jump_length(table, problem.size) / step
                )
        stopping = sweeps >= problem.max_sweeps or (spent > budget and cost > 0)  # After a sweep.
        is_due = sweeps > 0 and sweeps % problem.check_every == 0
        # Where a check is dear, it waits for a sweep that moves little.
        if is_due and problem.check_every > 1 and sweeps % (4 * MEMORY):
            amplification = max(row[AMPLIFICATION], problem.amplification)
            is_due = step <= 4.0 * _allowed_step(S, table, problem, amplification)
        if stopping or is_due:
            gap = _certify(S, table, problem, row)
            if stopping or (gap <= problem.allowed_gap and row[EXCESS] <= 1.0):
                row[SWEEPS] = sweeps
                return spent, gap
            before, shortfall = shortfall, max(gap / problem.allowed_gap, row[EXCESS])
            is_slow = shortfall * (shortfall / before) ** 30 > 1.0
        cost, step = sweep(S, table, problem)
        spent += cost
        sweeps += 1


def momentum_at(older: float, last: float, alpha: float) -> float:
    """This step in alpha over the last one, or 0 if that is no guide."""
    ratio = (alpha - last) / (last - older) if older > last > alpha else 0.0
    return ratio if ratio < 2.0 else 0.0


_momentum_at = inline(momentum_at)


class Leg(NamedTuple):
    """The part of a path that one call covers. The problem's penalties are for an alpha of 1."""

    alphas: Array
    budget: float
    is_new: bool  # A new working set has y for its residual, and first takes in the coefficients.


@serial
def descend(S: Storage, table: Array, problem: Problem, leg: Leg, log: Array) -> tuple[int, float]:
    """`minimise` at each alpha while the budget lasts. Return how many were begun, and the cost."""
    for j in range(problem.size if leg.is_new else 0):
        if table[COEF, j]:
            move(S, table, j, table[COEF, j], problem.size)
    scratch, spent, begun = np.empty((MEMORY + 1, MEMORY)), 0.0, 0
    while begun < len(leg.alphas) and (begun == 0 or spent < leg.budget):
        alpha, row, momentum = leg.alphas[begun], log[begun], problem.momentum
        if begun >= 2:
            momentum = _momentum_at(leg.alphas[begun - 2], leg.alphas[begun - 1], alpha)
        now = Problem(
            problem.size,
            alpha * problem.l1,
            alpha * problem.l2,
            problem.y_square,
            problem.allowed_gap,
            problem.allowed_error,
            problem.amplification,
            momentum,
            problem.max_sweeps,
            problem.check_every,
        )
        spent += minimise(S, table, now, row, leg.budget - spent, scratch)[0]
        copy(row[LOGGED:], table[COEF], problem.size)
        begun += 1
    return begun, spent
