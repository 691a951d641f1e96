"""The losses and the penalties."""

import math

from fastreg.jit.decorators import Array, helper, inline
from fastreg.jit.simd import LANES, add_scaled, fma, if_less, load, splat, total
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.state import Rules, State

LOSSES = ("squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive")
SQUARED, HUBER, INSENSITIVE, SQUARED_INSENSITIVE = range(4)


@inline
def loss_and_slope(rules: Rules, error: float) -> tuple[float, float]:
    if rules.loss == SQUARED:
        return error * error / 2, error
    size = abs(error)
    if rules.loss == HUBER:
        slope = if_less(rules.epsilon, size, rules.epsilon, size)
        return slope * (size - slope / 2), math.copysign(slope, error)
    excess = if_less(size, rules.epsilon, 0.0, size - rules.epsilon)
    if rules.loss == INSENSITIVE:
        return excess, math.copysign(1.0, error) if excess > 0.0 else 0.0
    return excess * excess, math.copysign(2 * excess, error)


@helper
def penalty(rules: Rules, alpha: float, scale: float, coef: Array) -> float:
    """The penalty on scale·coef, whose length is whole SIMD vectors."""
    sums = splat(0.0)
    for j in range(0, len(coef) if alpha else 0, LANES):
        w = scale * load(coef, j)
        w = if_less(w, 0.0, 0.0 - w, w)
        sums = fma(w, fma(w, (1.0 - rules.l1_ratio) / 2, rules.l1_ratio), sums)
    return alpha * total(sums)


@inline
def truncate_l1(w: float, owed: float, paid: float) -> float:
    """A coefficient, or a vector of them, after paying what it can of its cumulative L1 penalty."""
    down, up = w - (owed + paid), w + (owed - paid)
    negative = if_less(w, 0.0, if_less(up, 0.0, up, 0.0), w)
    return if_less(0.0, w, if_less(0.0, down, down, 0.0), negative)


@helper
def _fold_scale(vectors: Array, scalars: Array, scale: float) -> None:
    """Multiply the scale into the coefficients, before it gets small enough to cost digits."""
    add_scaled(vectors[at.COEF_SUM], scalars[at.SCALE_SUM], vectors[at.COEF], vectors.shape[1])
    for j in range(vectors.shape[1]):
        vectors[at.COEF, j] *= scale
    scalars[at.SCALE_SUM] = 0.0


@inline
def decay_l2(rules: Rules, state: State, scale: float, strength: float) -> float:
    """The scale after a textbook step's L2 penalty."""
    kept = 1.0 - strength * (1.0 - rules.l1_ratio)
    if scale * kept < 1e-4:
        _fold_scale(state.vectors, state.scalars, scale * max(kept, 0.0))
        return 1.0
    return scale * kept
