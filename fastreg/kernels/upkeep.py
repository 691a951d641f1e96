"""What an automatic chain learns of its data as it goes: scales, and curvature."""

import math
from typing import Any

from fastreg.kernels import chain as c
from fastreg.kernels.chain import Rules
from fastreg.kernels.jit import Array, helper, inline
from fastreg.kernels.rows import (
    Rows,
    centred_add,
    centred_dot,
    observe,
)
from fastreg.kernels.simd import add_scaled, dot, fill


@inline
def learn(R: Rows, r: int, y: float, weight: float, rules: Rules, chain: Any) -> None:
    vectors, state = chain
    if state[c.Y_MASS] == 0.0:
        state[c.Y_FIRST] = y
        if rules.automatic and rules.fit_intercept and not state[c.WARM]:
            state[c.INTERCEPT] = state[c.SMOOTHED_INTERCEPT] = y
    state[c.Y_MASS] += weight
    state[c.Y_SUM] += weight * (y - state[c.Y_FIRST])
    state[c.Y_SQUARES] += weight * (y - state[c.Y_FIRST]) ** 2
    if rules.automatic:
        observe(R, r, weight, vectors)
        state[c.UNREFRESHED] = True


@helper
def probe_curvature(R: Rows, slots: Array, weights: Array, count: int, chain: Any) -> None:
    """Estimate the greatest curvature over some staged rows, by a few power iterations."""
    vectors, state = chain
    probe, following, width = vectors[c.PROBE], vectors[c.PROBE_NEXT], vectors.shape[1]
    kept, mass, curvature = state[c.CENTRE_DOT], 0.0, 0.0
    for k in range(count):
        mass += weights[k]
    for j in range(width):
        probe[j] += math.sqrt(vectors[c.GAIN, j] / width) * ((j * 0.618034 + 0.3) % 1.0 - 0.4) / 8
    for _ in range(5):
        fill(following, 0.0, width)
        state[c.CENTRE_DOT], drift, square = dot(vectors[c.CENTRE], probe, width), 0.0, 0.0
        for k in range(count):
            product = centred_dot(R, slots[k], vectors, state, c.PROBE)[0]
            drift += centred_add(R, slots[k], product * weights[k] / mass, vectors, following)
        for j in range(width):
            gain = vectors[c.GAIN, j]
            if gain:
                following[j] += drift * gain * vectors[c.CENTRE, j]
                square += following[j] ** 2 / gain
        curvature = math.sqrt(square)
        fill(probe, 0.0, width)
        add_scaled(probe, 1.0 / curvature if curvature else 0.0, following, width)
    state[c.CENTRE_DOT] = kept
    state[c.CURVATURE] = max(curvature, 0.8 * state[c.CURVATURE], 1.0)


@helper
def tend(rules: Rules, chain: Any, learning: bool) -> bool:
    """The periodic upkeep of an automatic chain. Returns whether its gains changed."""
    vectors, state = chain
    c.settle(rules, vectors, state)
    if state[c.ERROR_MASS]:
        c.set_boost(rules, state, state[c.ERROR_SUM] / state[c.ERROR_MASS])
        state[c.ERROR_SUM] *= 0.8
        state[c.ERROR_MASS] *= 0.8
    if not state[c.UNREFRESHED] or (learning and state[c.ROWS] < state[c.NEXT_REFRESH]):
        return False
    c.refresh(rules, vectors, state, not learning)
    return True
