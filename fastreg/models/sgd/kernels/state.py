"""The state of a model under gradient descent, and the rules that it follows.

A call trains one model for each target and each setting of eta0 and alpha. The names below index a
model's `State`. Pickled models hold these arrays, so no slot may move.

There are two updates. The textbook one keeps the coefficients as SCALE·COEF, so that L2 decay takes
one multiplication. The automatic one, of eta0="auto", is described in `auto_scaling`.
"""

from typing import NamedTuple

from fastreg.jit.decorators import Array

(
    COEF,
    L1_PAID,  # The L1 penalty applied so far, signed (Tsuruoka, Tsujii and Ananiadou, 2009).
    COEF_SUM,  # The averaged iterates sum to COEF_SUM + SCALE_SUM·COEF.
    CENTRE,  # The textbook update has none of the vectors from here on.
    GAIN,  # The diagonal preconditioner: 1 / (variance + L2 penalty).
    COLUMN_L1_OWED,
    SMOOTHED,  # A mean of the iterates that is weighted to the recent ones.
    EIGENVECTOR,  # The direction of most curvature.
    _,
    X_FIRST,  # A column's first stored value, then weighted sums of 1, x - first and its square.
    X_WEIGHT,
    X_SUM,
    X_SQUARES,
) = range(13)
N_TEXTBOOK_VECTORS, N_AUTOMATIC_VECTORS = 3, 13

(
    RATE,
    ALPHA,
    OPTIMAL_ALPHA,  # It sets the "optimal" schedule, even where there is no penalty.
    INTERCEPT,
    SCALE,
    STEPS,
    ROWS,
    WEIGHT,
    L1_OWED,  # The L1 penalty that each coefficient would have paid, had it never reached zero.
    SCALE_SUM,
    INTERCEPT_SUM,
    AVERAGED_STEPS,
    DRIFT,  # This and the next two are the `Centring`.
    CENTRE_DOT,
    CENTRE_NORM,
    PENDING_RATE,  # The sum of the rates since the last `flush_lazy_updates`.
    FLUSHED_AT,
    NEXT_FLUSH,
    NEXT_RESCALE,
    HAS_NEW_ROWS,  # Whether the columns' statistics have changed since they last set the scaling.
    SMOOTHED_INTERCEPT,
    RATE_CUT_AT,
    _,
    CURVATURE,
    USUAL_NORM,  # If a batch's rows have a greater mean squared norm, they may all point one way.
    RATE_BOOST,  # It makes up for a loss whose slope is capped.
    ERROR_SUM,
    ERROR_COUNT,
    START_LOSS,  # The loss of a given starting point, or 0 if none was given.
    Y_FIRST,
    Y_WEIGHT,
    Y_SUM,
    Y_SQUARES,
    LOSS_SUM,
    LOSS_WEIGHT,
    BEST_SCORE,
    STALLED_EPOCHS,
    _,
    EPOCHS,
    STATUS,
) = range(40)
N_SCALARS = 48  # With padding, so that two models share no cache line.

RUNNING, CONVERGED, DIVERGED = range(3)


class State(NamedTuple):
    """One model's numbers or, with a further first axis, several models'."""

    vectors: Array  # A row for each of the first list of names, padded to whole SIMD vectors.
    scalars: Array


class Scaling(NamedTuple):
    """How the automatic update standardises the columns."""

    centre: Array
    gain: Array


MaybeScaling = Scaling | None
"""The textbook update passes None, and Numba then compiles only the lines that apply."""


class Centring(NamedTuple):
    """Sparse rows are centred implicitly: the coefficients are COEF + drift·GAIN·CENTRE."""

    drift: float
    dot: float  # CENTRE·COEF
    norm: float  # Σ GAIN·CENTRE²


class Rules(NamedTuple):
    """The options that kernels read, which all the models of a call share."""

    loss: int
    epsilon: float
    l1_ratio: float
    schedule: int
    power_t: float
    t0: float
    t1: float
    automatic: bool
    fit_intercept: bool
    average_from: float  # The first step averaged, counted from 1; infinite for none.
    batch_size: int
    tol: float  # Negative to run every epoch.
    n_iter_no_change: int
    max_iter: int


# The kind of update is a type, so that a call compiles only the loop that it needs.
class TextbookRows(NamedTuple):
    """The textbook update, on one row at a time."""


class AutomaticRows(NamedTuple):
    """The automatic update, on one row at a time."""


class TextbookBatches(NamedTuple):
    """The textbook update, on batches."""


class AutomaticBatches(NamedTuple):
    """The automatic update, on batches."""


Update = TextbookRows | AutomaticRows | TextbookBatches | AutomaticBatches
