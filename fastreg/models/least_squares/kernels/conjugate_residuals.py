"""Conjugate residuals on the ridge equations of CSR rows, with the centring left implicit.

The unknowns are the coefficients over their GAIN. A *space* has the rows named below, each with an
entry for each column. The residual never grows, and from zero the steps avoid the null space.
"""

import math

from fastreg.core.kernels.predict import row_dot
from fastreg.core.kernels.storage import Responses, entries, share
from fastreg.data.designs import Compressed, Design
from fastreg.jit.decorators import Array, helper, kernel, prange, signed
from fastreg.jit.simd import add_scaled, dot, fill, fma

MEAN, RIDGE, GAIN, BASE, COEF = range(5)  # COEF is a change to BASE, and y what BASE leaves.
BOUND = 5  # Σ BOUND·residual² under the RSS proves the coefficients close enough.
RESIDUAL, _PROBE, _PRODUCT, _DIRECTION, _IMAGE, SPACE_ROWS = range(6, 12)
(
    ROUNDING,  # A squared residual under this ends the search.
    CLOSE,  # So does one under this, with the proof. If negative, it is a share of the first.
    IS_PROVEN,
    REACH,  # How far the steps so far would move along a direction with no curvature.
    _HEADING,  # The same, for a unit of the last step.
    _RSS,  # At the last restart.
    _ENERGY,  # The last energy, which is 0 at a restart.
    LEDGER_SIZE,
) = range(8)


@helper
def _add_gradient(
    X: Compressed,
    responses: Responses,
    span: tuple[int, int],
    line: tuple[Array, float],
    sums: Array,
) -> None:
    """Half the gradient of some rows' RSS, that RSS, and the intercept's. An empty y is zeros."""
    (y, weights), (coef, intercept), errors, rss = responses, line, 0.0, 0.0
    fill(sums, 0.0, len(sums))
    for i in range(span[0], span[1]):
        error = row_dot(X, i, coef) + (intercept - y[i] if len(y) else intercept)
        weighted = error * weights[i] if len(weights) else error
        errors, rss = errors + weighted, fma(weighted, error, rss)
        for k in entries(X, i):
            sums[X.indices[k]] = fma(weighted, X.values[k], sums[X.indices[k]])
    sums[-2], sums[-1] = rss, errors


@helper
def _set_probe(space: Array, is_restart: bool) -> float:
    """Choose the coefficients at which to take the gradient, and return their intercept."""
    probe, coef, gain, residual = space[_PROBE], space[COEF], space[GAIN], space[RESIDUAL]
    for j in range(len(probe)):
        probe[j] = coef[j] if is_restart else gain[j] * residual[j]
    return -dot(space[MEAN], probe, len(probe))


@helper
def _is_small(space: Array, ledger: Array, margin: float) -> bool:
    """Whether the residual ends the search, even if its square were `margin` times as large."""
    residual, bound = space[RESIDUAL], 0.0
    square = margin * dot(residual, residual, len(residual))
    for j in range(len(residual) if square < ledger[CLOSE] else 0):
        bound = fma(space[BOUND, j] * residual[j], residual[j], bound)
    ledger[IS_PROVEN] = square < ledger[CLOSE] and margin * bound < ledger[_RSS]
    return bool(ledger[IS_PROVEN] or square <= ledger[ROUNDING])


@helper
def _advance(space: Array, ledger: Array, parts: Array) -> bool:
    """Take in the gradient at the probe. Return whether a restart has found it small enough."""
    p, sums, product, residual = space.shape[1], parts[0], space[_PRODUCT], space[RESIDUAL]
    coef, gain, direction, image = space[COEF], space[GAIN], space[_DIRECTION], space[_IMAGE]
    for k in range(1, len(parts)):
        add_scaled(sums, 1.0, parts[k], len(sums))
    add_scaled(sums, -sums[-1], space[MEAN], p)
    for j in range(p):
        product[j] = gain[j] * fma(space[RIDGE, j], space[_PROBE, j], sums[j])
    if not ledger[_ENERGY]:
        for j in range(p):
            residual[j] = -fma(gain[j] * space[RIDGE, j], space[BASE, j], product[j])
        ledger[_ENERGY], ledger[_RSS] = math.inf, sums[-2]
        if ledger[CLOSE] < 0.0:
            ledger[CLOSE] *= -dot(residual, residual, p)
        return _is_small(space, ledger, 1.0)
    energy = dot(residual, product, p)
    turn, ledger[_ENERGY] = energy / ledger[_ENERGY], 0.0
    if energy > 0.0:
        for j in range(p):
            direction[j], image[j] = (
                fma(turn, direction[j], residual[j]),
                fma(turn, image[j], product[j]),
            )
        length = energy / dot(image, image, p)
        ledger[_HEADING] = 1.0 + turn * ledger[_HEADING]
        ledger[REACH] += length * ledger[_HEADING]
        for j in range(p):
            coef[j] = fma(length * gain[j], direction[j], coef[j])
        add_scaled(residual, -length, image, p)
        # The updated residual drifts from the true one, so only a restart can end the search.
        ledger[_ENERGY] = 0.0 if _is_small(space, ledger, 4.0) else energy
    return False


@kernel
def iterate(
    X: Design, responses: Responses, space: Array, ledger: Array, parts: Array, passes: int
) -> bool:
    """Make up to so many passes, with a row of `parts` for each task. Return whether it is solved.

    y is one centred target. A later call carries on.
    """
    (y, weights), is_solved = responses, False
    for _ in range(passes):
        used = 0 if ledger[_ENERGY] else len(y)
        intercept = _set_probe(space, used > 0)
        for task in prange(len(parts)):
            span = share(X.n_rows, signed(task), len(parts))
            _add_gradient(X, (y[:used], weights), span, (space[_PROBE], intercept), parts[task])
        is_solved = _advance(space, ledger, parts)
        if is_solved:
            break
    return is_solved
