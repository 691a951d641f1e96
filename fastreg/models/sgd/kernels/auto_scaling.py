"""What an automatic chain learns of its data as it goes, and the styles of step."""

from typing import Any, NamedTuple

from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, by_storage, helper, inline
from fastreg.models.sgd.kernels import state as c
from fastreg.models.sgd.kernels.many_rows import observe
from fastreg.models.sgd.kernels.one_row import Implicit, Scaling
from fastreg.models.sgd.kernels.sampling import Run
from fastreg.models.sgd.kernels.state import Rules

Chain = tuple[Array, Array]
"""The vectors and the scalars."""


# The style of step is a type, so that a run compiles only its own.
class TextbookRows(NamedTuple):
    lead: int


class AutomaticRows(NamedTuple):
    lead: int


class TextbookBatches(NamedTuple):
    lead: int


class AutomaticBatches(NamedTuple):
    lead: int


@by_storage
def scaling_of(style: Any, vectors: Array) -> Scaling:
    return None


@scaling_of.of(AutomaticRows)
@scaling_of.of(AutomaticBatches)
def _automatic_scaling(style: Any, vectors: Array) -> Scaling:
    return vectors[c.CENTRE], vectors[c.GAIN]


@inline
def implicit_of(state: Array) -> Implicit:
    return state[c.DRIFT], state[c.CENTRE_DOT], state[c.CENTRE_NORM]


@inline
def learn_targets(run: Run, count: int, rules: Rules, state: Array) -> None:
    if state[c.Y_MASS] == 0.0:
        state[c.Y_FIRST] = run.targets[0]
        if rules.automatic and rules.fit_intercept and not state[c.WARM]:
            state[c.INTERCEPT] = state[c.SMOOTHED_INTERCEPT] = run.targets[0]
    mass, offsets, squares = state[c.Y_MASS], state[c.Y_SUM], state[c.Y_SQUARES]
    for k in range(count):
        weight, offset = run.weights[k], run.targets[k] - state[c.Y_FIRST]
        mass, offsets = mass + weight, offsets + weight * offset
        squares += weight * (offset * offset)
    state[c.Y_MASS], state[c.Y_SUM], state[c.Y_SQUARES] = mass, offsets, squares


@helper
def learn_columns(X: Design, run: Run, count: int, chain: Chain) -> None:
    observe(X, run.rows, run.weights, count, chain[0])
    chain[1][c.UNREFRESHED] = True


@helper
def tend(rules: Rules, chain: Chain, learning: bool) -> bool:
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
