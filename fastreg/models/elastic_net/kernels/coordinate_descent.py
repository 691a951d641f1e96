"""Coordinate descent on a working set, for Gram, dense and sparse storage alike.

The objective is ½‖y - Xw‖² + Σ l1·L1[j]·|w[j]| + ½·l2·L2[j]·w[j]², within bounds. A *table* has a
column for each member of the working set, and the rows named in `working_set`.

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
from fastreg.jit.simd import (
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
from fastreg.models.elastic_net.kernels.newton import (
    FACTORED,
    ORDER,
    can_afford_newton,
    propose_newton,
)
from fastreg.models.elastic_net.kernels.tables import (
    ALLOWED_STEP,
    AMPLIFICATION,
    BLUR,
    COEF,
    CROSS,
    EXCESS,
    HISTORY,
    L1,
    L2,
    LOGGED,
    LOSS,
    LOWER,
    MEAN,
    MEMORY,
    PENALTY,
    PREVIOUS,
    PROPOSAL,
    PULL,
    SCALE,
    SQUARE,
    STORED_NORM,
    SWEEPS,
    UPPER,
    GramSet,
    Problem,
)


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


Storage = GramSet | DenseSet | SparseSet
Numbers = TypeVar("Numbers", float, Array)
_ROUNDING = 1e-15
_MARGIN = 4.0  # On the amplification, which is an estimate.
Progress = tuple[int, int, bool]
"""The sweeps so far, the cost of the last, and whether at its rate many more are needed."""


@by_storage
def _gradient(S: GramSet, table: Array, j: int) -> float:
    """Column j times the residual."""
    return S.gradient[j]


@_gradient.of(DenseSet)
def _dense_gradient(S: DenseSet, table: Array, j: int) -> float:
    return dot(S.columns[j], S.residual, len(S.residual))


@_gradient.of(SparseSet)
def _sparse_gradient(S: SparseSet, table: Array, j: int) -> float:
    a = b = c = d = 0.0  # Four sums in turn, so that none waits for the last.
    for k in range(S.spans[j, 0], S.spans[j, 1]):
        a, b, c, d = b, c, d, fma(S.values[k], S.residual[S.indices[k]], a)
    return fma(S.shift[0], S.weight * table[MEAN, j], (a + b) + (c + d))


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
        i = S.indices[k]
        S.residual[i] = fma(-step, S.values[k], S.residual[i])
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


@inline
def _minimum_along(table: Array, problem: Problem, j: int, gradient: float) -> float:
    """The best value of coefficient j, with the others as they are."""
    square = table[SQUARE, j]
    pull = gradient + square * table[COEF, j]
    shrunk = math.copysign(max(abs(pull) - problem.l1 * table[L1, j], 0.0), pull)
    return _clip(shrunk / (square + problem.l2 * table[L2, j]) + 0.0 if square else 0.0, table, j)


@helper
def _sweep(S: Storage, table: Array, problem: Problem) -> tuple[int, float]:
    """Minimise over each coefficient in turn. Return the cost, and the longest step."""
    cost, longest = 1 + 20 * problem.size, 0.0
    for j in range(problem.size):
        old, new = table[COEF, j], _minimum_along(table, problem, j, _gradient(S, table, j))
        if new != old:
            table[COEF, j] = new
            cost += _move(S, table, j, new - old, problem.size)
            longest = max(longest, table[SQUARE, j] * (new - old) * (new - old))
    return cost, math.sqrt(longest)


@helper
def _jump_length(table: Array, size: int) -> float:
    """The most that the proposal differs from a coefficient, times its column's norm."""
    longest = 0.0
    for j in range(size):
        change = table[PROPOSAL, j] - table[COEF, j]
        longest = max(longest, table[SQUARE, j] * change * change)
    return math.sqrt(longest)


@helper
def _swap_in(S: Storage, table: Array, problem: Problem) -> float:
    """Exchange the coefficients with the proposal, and return the new objective."""
    for j in range(problem.size):
        old, new = table[COEF, j], table[PROPOSAL, j]
        if new != old:
            table[COEF, j], table[PROPOSAL, j] = new, old
            _move(S, table, j, new - old, problem.size)
    return _objective(S, table, problem)


@helper
def _objective(S: Storage, table: Array, problem: Problem) -> float:
    value: float = _rss(S, table, problem) / 2
    for j in range(problem.size):
        size = abs(table[COEF, j])
        value += size * (problem.l1 * table[L1, j] + problem.l2 * table[L2, j] * size / 2)
    return value


@helper
def _try_proposal(S: Storage, table: Array, problem: Problem) -> None:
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
) -> int:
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
        _try_proposal(S, table, problem)
    copy(table[HISTORY + turn], table[COEF], problem.size)
    return cost if propose else 0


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


@helper
def _allowed_step(S: Storage, table: Array, problem: Problem, amplification: float) -> float:
    error = problem.allowed_error * math.sqrt(_rss(S, table, problem))
    return error / (_MARGIN * amplification)


@helper
def _certify(S: Storage, table: Array, problem: Problem, row: Array) -> float:
    """Fill a row of the log from EXCESS on, and return the gap.

    The dual point is SCALE·residual, at the largest scale that the working set allows. The ridge
    term counts as extra rows of X. A gradient at the level of rounding counts as zero, which lets
    unpenalised columns pass.
    """
    magnitude, (condition, resolved) = math.sqrt(problem.y_square), _condition(S)
    for j in range(problem.size):
        magnitude += table[STORED_NORM, j] * abs(table[COEF, j])
    amplification = max(row[AMPLIFICATION], problem.amplification)
    allowed_step = max(_allowed_step(S, table, problem, amplification), _ROUNDING * magnitude)
    excess, scale, loss, penalty, pull = 0.0, 1.0, _rss(S, table, problem) / 2, 0.0, 0.0
    for j in range(problem.size):
        w, l1, l2 = table[COEF, j], problem.l1 * table[L1, j], problem.l2 * table[L2, j]
        square = table[SQUARE, j]
        gradient = _gradient(S, table, j) if square else 0.0
        step = abs(_minimum_along(table, problem, j, gradient) - w) * square
        if step > _ROUNDING * magnitude * table[STORED_NORM, j]:
            excess = max(excess, step / (math.sqrt(square) * allowed_step))
        slope = gradient - l2 * w
        loss += l2 * w * w / 2
        penalty += l1 * abs(w)
        held_above = w == table[UPPER, j] and slope >= (l1 if w > 0.0 else -l1)
        held_below = w == table[LOWER, j] and slope <= (l1 if w >= 0.0 else -l1)
        if held_above or held_below:
            pull += l1 * abs(w)
            continue
        pull += slope * w
        if abs(slope) > l1:
            rounding = 1e-12 * magnitude * math.sqrt(square + l2)
            allowed = max(l1, rounding) if l1 == 0.0 or (resolved and w != 0.0) else l1
            scale = min(scale, allowed / abs(slope))
    row[EXCESS], row[ALLOWED_STEP], row[BLUR] = excess, allowed_step, 0.0
    if condition:
        needed = _allowed_step(S, table, problem, max(condition, row[AMPLIFICATION]))
        row[BLUR] = 10 * _ROUNDING * magnitude / max(needed, 1e-300)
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
            if step > 1e3 * _ROUNDING * math.sqrt(problem.y_square):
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
        cost, step = _sweep(S, table, problem)
        spent += cost
        sweeps += 1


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
            _move(S, table, j, table[COEF, j], problem.size)
    scratch, spent, begun = np.empty((MEMORY + 1, MEMORY)), 0.0, 0
    while begun < len(leg.alphas) and (begun == 0 or spent < leg.budget):
        alpha, row = leg.alphas[begun], log[begun]
        now = Problem(
            problem.size,
            alpha * problem.l1,
            alpha * problem.l2,
            problem.y_square,
            problem.allowed_gap,
            problem.allowed_error,
            problem.amplification,
            problem.momentum,
            problem.max_sweeps,
            problem.check_every,
        )
        spent += minimise(S, table, now, row, leg.budget - spent, scratch)[0]
        copy(row[LOGGED:], table[COEF], problem.size)
        begun += 1
    return begun, spent


@serial
def combine_sparse(S: SparseSet, coefs: Array, fitted: Array) -> None:
    """fitted += coefs·columns, skipping the zeros."""
    for t in range(len(coefs)):
        for j in range(coefs.shape[1]):
            if coefs[t, j]:
                for k in range(S.spans[j, 0], S.spans[j, 1]):
                    fitted[t, S.indices[k]] += coefs[t, j] * S.values[k]
