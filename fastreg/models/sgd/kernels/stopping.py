"""When a model has converged, and when it has diverged."""

import math

from fastreg.jit.decorators import Array, helper, inline, serial
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.objective import INSENSITIVE, loss_and_slope, penalty
from fastreg.models.sgd.kernels.schedules import ADAPTIVE
from fastreg.models.sgd.kernels.state import Rules, State


@inline
def _y_spread(scalars: Array, centred: bool) -> float:
    """The standard deviation of the targets seen, or their root mean square."""
    offset = scalars[at.Y_SUM] / scalars[at.Y_WEIGHT]
    variance = max(scalars[at.Y_SQUARES] / scalars[at.Y_WEIGHT] - offset * offset, 0.0)
    return math.sqrt(variance if centred else variance + (scalars[at.Y_FIRST] + offset) ** 2)


@inline
def _loss_beyond_margin(rules: Rules, distance: float) -> float:
    """The loss of an error this far beyond those that cost nothing."""
    return loss_and_slope(rules, distance + rules.epsilon * (rules.loss >= INSENSITIVE))[0]


@inline
def tolerance(rules: Rules, scalars: Array, loss: float) -> float:
    """`tol` times a loss, but no less than the loss that rounding leaves."""
    rounding = max(1e-10 * _y_spread(scalars, True), 1e-15 * _y_spread(scalars, False))
    return max(rules.tol * loss, _loss_beyond_margin(rules, rounding))


@inline
def _epoch_tolerance(rules: Rules, scalars: Array, validation_loss: float) -> float:
    """How much an epoch must improve the score to count as progress.

    Without validation, an automatic model that stalls only hands over to L-BFGS, which needs far
    fewer passes for the last digits. So it is judged against the loss of the best constant. So is
    a textbook model with validation, since scikit-learn's validation score is R².
    """
    validating = not math.isnan(validation_loss)
    spread = _y_spread(scalars, True) or _y_spread(scalars, False)
    if not rules.automatic:
        return rules.tol * (loss_and_slope(rules, spread)[0] if validating else 1.0)
    reference = validation_loss if validating else _loss_beyond_margin(rules, spread)
    return tolerance(rules, scalars, reference)


@helper
def end_epoch(rules: Rules, state: State, validation_loss: float) -> float:
    """Decide whether to stop, and return the epoch's mean training loss.

    A `validation_loss` of NaN means to judge by the training objective.
    """
    vectors, scalars = state
    loss: float = scalars[at.LOSS_SUM] / scalars[at.LOSS_WEIGHT]
    scalars[at.LOSS_SUM] = scalars[at.LOSS_WEIGHT] = 0.0
    scalars[at.EPOCHS] += 1
    scalars[at.STATUS] = at.RUNNING if loss < math.inf else at.DIVERGED
    if rules.tol < 0.0 or scalars[at.STATUS] == at.DIVERGED:
        return loss
    score = validation_loss
    if math.isnan(score):
        score = loss + penalty(rules, scalars[at.ALPHA], scalars[at.SCALE], vectors[at.COEF])
    improved = score < scalars[at.BEST_SCORE] - _epoch_tolerance(rules, scalars, validation_loss)
    scalars[at.STALLED_EPOCHS] = 0.0 if improved else scalars[at.STALLED_EPOCHS] + 1.0
    scalars[at.BEST_SCORE] = min(scalars[at.BEST_SCORE], score)
    if scalars[at.STALLED_EPOCHS] < rules.n_iter_no_change:
        return loss
    if rules.schedule == ADAPTIVE and scalars[at.RATE] > (2e-3 if rules.automatic else 1e-6):
        scalars[at.RATE] /= 5
        scalars[at.STALLED_EPOCHS], scalars[at.RATE_CUT_AT] = 0.0, scalars[at.STEPS]
    else:
        scalars[at.STATUS] = at.CONVERGED
    return loss


@helper
def loss_ratio(rules: Rules, scalars: Array, loss: float) -> float:
    """A loss over that of predicting zero, or of a worse starting point. NaN counts as infinite."""
    of_zero = _loss_beyond_margin(rules, _y_spread(scalars, False))
    return loss / max(of_zero, scalars[at.START_LOSS], 1e-300) if loss < math.inf else math.inf


@serial
def worst_loss_ratio(rules: Rules, scalars: Array, losses: Array) -> float:
    """The largest `loss_ratio` of several models."""
    worst = 0.0
    for i in range(len(scalars)):
        worst = max(worst, loss_ratio(rules, scalars[i], losses[i]))
    return worst
