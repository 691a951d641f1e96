"""Steps on single rows, where the bookkeeping of a batch would be most of the work.

Each update is fused with the next row's prediction, and the rest is done once for a run of rows.
"""

from typing import Any

import numpy as np

from fastreg.core.kernels.storage import width_of
from fastreg.data.designs import Compressed, Design
from fastreg.jit.decorators import Array, allocating, by_storage, helper, inline
from fastreg.jit.simd import fma
from fastreg.models.sgd.kernels import state as c
from fastreg.models.sgd.kernels.auto_scaling import (
    AutomaticRows,
    Chain,
    implicit_of,
    learn_columns,
    learn_targets,
    tend,
)
from fastreg.models.sgd.kernels.one_row import Scaling, is_dense, measure, step_row
from fastreg.models.sgd.kernels.sampling import RUN, Lap, Run, Visit, list_run, new_run
from fastreg.models.sgd.kernels.state import Rules


@inline
def _step_run(
    X: Design, run: Run, rules: Rules, chain: Chain, coef: Array, scaling: Scaling, now: Any
) -> None:
    """A step on each of the run's rows. `now` is their count, and whether the steps are `plain`.

    Plain steps have squared loss and unit weights, and keep no running average.
    """
    (vectors, state), (count, plain) = chain, now
    scale, intercept, owed = state[c.SCALE], state[c.INTERCEPT], state[c.L1_OWED]
    rows, mass, banked, alpha = state[c.ROWS], state[c.WEIGHT], state[c.BANKED], state[c.ALPHA]
    drift, centre_dot, centre_norm = implicit_of(state)
    averaging = not plain and not rules.automatic and state[c.STEPS] + count >= rules.average_from
    ones = np.float64(rules.fit_intercept)
    product, norm, overlap = measure(X, run.rows[0], coef, scaling, implicit_of(state))
    for k in range(count):
        rate, weight, mean_weight, inverse = run.rates[k], 1.0, 1.0, 1.0
        if not plain:
            weight, rows = run.weights[k], rows + 1.0
            mass += weight
            mean_weight = mass / rows  # Penalties follow it, which makes weights equal repeats.
        if scaling is None:
            error = fma(scale, product, intercept - run.targets[k])
            strength = rate * alpha * mean_weight
            scale = c.decayed(rules, vectors, state, scale, strength)
            owed, inverse = fma(strength, rules.l1_ratio, owed), 1.0 / scale
        else:
            error, weight = product + (intercept - run.targets[k]), weight / mean_weight
            stiffness = (norm + ones) * weight
            rate = c.implicit(rate, stiffness) if plain else c.damped(rules, state, rate, stiffness)
            banked += rate
        run.errors[k] = error
        slope, factor = error if plain else c.loss_and_slope(rules, error)[1], -rate * weight
        step, intercept = slope * (factor * inverse), fma(slope, factor * ones, intercept)
        if scaling is not None and not is_dense(X):
            drift, centre_dot = drift - step, fma(step, overlap, centre_dot)
        charges = vectors, scale, inverse, owed, state[c.SCALE_SUM] if averaging else 0.0
        three = run.rows[k], run.rows[k + 1], run.coming[k]
        terms = charges, (drift, centre_dot, centre_norm)
        product, norm, overlap = step_row(X, three, step, coef, scaling, terms)
        if averaging:
            state[c.SCALE], state[c.INTERCEPT] = scale, intercept
            c.count_step(rules, state)
    state[c.SCALE], state[c.INTERCEPT], state[c.L1_OWED] = scale, intercept, owed
    state[c.ROWS], state[c.WEIGHT] = rows + count * plain, mass + count * plain
    state[c.BANKED], state[c.DRIFT], state[c.CENTRE_DOT] = banked, drift, centre_dot
    state[c.STEPS] += 0 if averaging else count


@inline
def _account(rules: Rules, state: Array, run: Run, count: int) -> None:
    # The errors are added in one sequence, so that the cuts between runs leave no trace in steps.
    loss, mass, size = 0.0, 0.0, state[c.ERROR_SUM]
    for k in range(count):
        loss = fma(c.loss_and_slope(rules, run.errors[k])[0], run.weights[k], loss)
        mass, size = mass + run.weights[k], size + abs(run.errors[k])
    state[c.LOSS_SUM] += loss
    state[c.LOSS_MASS] += mass
    state[c.ERROR_SUM] = size
    state[c.ERROR_MASS] += count


@inline
def _exchange(X: Design, vectors: Array, coef: Array, scaling: Any, inward: bool) -> None:
    """Bring the copies from `_side_by_side` up to date, or the chain from them."""
    for j in range(0 if is_dense(X) else len(coef)):
        if inward:
            coef[j] = vectors[c.COEF, j]
            scaling[0][j], scaling[1][j] = vectors[c.CENTRE, j], vectors[c.GAIN, j]
        else:
            vectors[c.COEF, j] = coef[j]


@helper
def _walk(
    visit: Visit, lap: Lap, rules: Rules, chain: Chain, coef: Array, scaling: Scaling, plan: Any
) -> None:
    (vectors, state), (run, rates), X, start = chain, plan, visit.X, lap.start
    plain = rules.loss == c.SQUARED and (rules.automatic or rules.average_from == np.inf)
    plain &= len(visit.weights) == 0 and state[c.WEIGHT] == state[c.ROWS]
    if scaling is not None:
        _exchange(X, vectors, coef, scaling, True)
    while start < lap.stop:
        count = min(RUN, lap.stop - start)
        if scaling is not None:
            if state[c.ROWS] >= state[c.NEXT_SETTLE]:
                _exchange(X, vectors, coef, scaling, False)
                tend(rules, chain, lap.learning)
                _exchange(X, vectors, coef, scaling, True)
            count = max(1, min(count, int(state[c.NEXT_SETTLE] - state[c.ROWS])))
        list_run(visit, start, count, 1, run)
        if lap.learning:
            learn_targets(run, count, rules, state)
        c.step_sizes(rules, state, width_of(X), rates[start - lap.start :], run.rates, count)
        # With a constant for `plain`, LLVM makes a version that has half the instructions.
        if plain:
            _step_run(X, run, rules, chain, coef, scaling, (count, True))
        else:
            _step_run(X, run, rules, chain, coef, scaling, (count, False))
        _account(rules, state, run, count)
        if scaling is not None and lap.learning:
            learn_columns(X, run, count, chain)
        start += count
    if scaling is not None:
        _exchange(X, vectors, coef, scaling, False)


@by_storage
def _side_by_side(X: Design, vectors: Array, packed: Array) -> Any:
    """COEF and the scaling. Sparse rows use copies, so that an entry needs one cache line."""
    return vectors[c.COEF], (vectors[c.CENTRE], vectors[c.GAIN])


@_side_by_side.of(Compressed)
def _packed(X: Compressed, vectors: Array, packed: Array) -> Any:
    return packed[:, 0], (packed[:, 1], packed[:, 2])


@by_storage
def _begin(style: Any, visit: Visit, lap: Lap, rules: Rules, chain: Chain, plan: Any) -> None:
    _walk(visit, lap, rules, chain, chain[0][c.COEF], None, plan[:2])


@_begin.of(AutomaticRows)
def _begin_scaled(
    style: Any, visit: Visit, lap: Lap, rules: Rules, chain: Chain, plan: Any
) -> None:
    coef, scaling = _side_by_side(visit.X, chain[0], plan[2])
    _walk(visit, lap, rules, chain, coef, scaling, plan[:2])


@allocating
def run_rows(style: Any, visit: Visit, lap: Lap, rules: Rules, chain: Chain, rates: Array) -> None:
    """Advance a chain over a lap. Dense rows must have adjacent values."""
    packed = np.empty((chain[0].shape[1] if rules.automatic and not is_dense(visit.X) else 0, 4))
    _begin(style, visit, lap, rules, chain, (new_run(visit.X), rates, packed))
