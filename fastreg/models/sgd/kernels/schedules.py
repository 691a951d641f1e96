"""The learning rate of each step."""

import math

from fastreg.jit.decorators import Array, helper, inline
from fastreg.jit.simd import LANES, fma, load, splat, sqrt, store
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.objective import HUBER, INSENSITIVE, SQUARED, SQUARED_INSENSITIVE
from fastreg.models.sgd.kernels.state import Rules

SCHEDULES = ("constant", "invscaling", "optimal", "adaptive", "annealing")
CONSTANT, INVSCALING, OPTIMAL, ADAPTIVE, ANNEALING, CUSTOM = range(6)


@helper
def next_rates(rules: Rules, scalars: Array, p: int, custom: Array, out: Array, count: int) -> None:
    """Write the schedule's next `count` rates to `out`, which has room for whole SIMD vectors."""
    rate, pace, first = scalars[at.RATE], 1.0, scalars[at.STEPS]
    if rules.automatic:
        # Standardised rows have a squared norm of about p, which sets both rate and time scale.
        rate, pace = rate * scalars[at.RATE_BOOST] * rules.batch_size / (p + 1), 0.25 / (p + 1)
    for k in range(count):
        out[k] = custom[k] if rules.schedule == CUSTOM else (first + k) * pace
    if rules.schedule == INVSCALING and rules.power_t != 0.25:
        for k in range(count):
            out[k] = rate / math.pow(out[k] + 1.0, rules.power_t)
        return
    for k in range(0, 0 if rules.schedule == CUSTOM else count, LANES):
        steps = load(out, k)
        if rules.schedule == INVSCALING:
            store(out, k, rate / sqrt(sqrt(steps + 1.0)))
        elif rules.schedule == OPTIMAL:
            store(out, k, 1.0 / (1.0 / rate + scalars[at.OPTIMAL_ALPHA] * steps))
        elif rules.schedule == ANNEALING:
            store(out, k, rules.t0 / (steps + rules.t1))
        else:
            store(out, k, splat(rate))


@inline
def count_step(rules: Rules, scalars: Array) -> None:
    """Move the schedule on by one step, and add the step to any textbook average."""
    scalars[at.STEPS] += 1.0
    if scalars[at.STEPS] >= rules.average_from and not rules.automatic:
        scalars[at.SCALE_SUM] += scalars[at.SCALE]
        scalars[at.INTERCEPT_SUM] += scalars[at.INTERCEPT]
        scalars[at.AVERAGED_STEPS] += 1.0


@inline
def implicit_rate(rate: float, curvature: float) -> float:
    """The rate that gives the result of an implicit step, which never overshoots."""
    return rate / fma(rate, curvature, 1.0)


@inline
def loss_curvature(rules: Rules, scalars: Array, curvature: float) -> float:
    """The curvature of the model's loss, given that of the squared loss."""
    if rules.loss == SQUARED_INSENSITIVE:
        return 2.0 * curvature
    return curvature if rules.loss == SQUARED else curvature / scalars[at.RATE_BOOST]


@inline
def set_rate_boost(rules: Rules, scalars: Array, error: float) -> None:
    """Scale the steps of a loss with a capped slope to the typical size of the errors."""
    if rules.loss == HUBER:
        scalars[at.RATE_BOOST] = max(1.0, error / max(rules.epsilon, 1e-150))
    elif rules.loss == INSENSITIVE and error > 0.0:
        scalars[at.RATE_BOOST] = error
