"""Gradient descent: its options, and the functions that run it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.records import per_target
from fastreg.data import options
from fastreg.data.arrays import (
    Data,
    as_data,
    as_numbers,
    as_query,
    as_targets,
    as_weights,
    match_targets,
    require_finite,
    target_names,
)
from fastreg.data.designs import shape_of
from fastreg.data.labels import Names, as_labelled, by_label, require_same_rows
from fastreg.feedback import progress, warn, warn_unconverged
from fastreg.jit.decorators import Array
from fastreg.models.sgd.kernels import state as c
from fastreg.models.sgd.kernels.sampling import IN_ORDER, REPLACED, SHUFFLED
from fastreg.models.sgd.kernels.state import Rules
from fastreg.models.sgd.records import History, SGDFit
from fastreg.models.sgd.state import ALL_ROWS, Chains, Plan, Validation, require_state
from fastreg.models.sgd.training import Outcome, step_once, stream, train

LOSSES = ("squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive")
SCHEDULES = ("constant", "invscaling", "optimal", "adaptive", "annealing")
_AUTOMATIC_RATE = 0.5
_DEFAULT_L1_RATIO = 0.15
_IDLE_L1_RATIO = "l1_ratio has no effect unless penalty='elasticnet'"


class Settings(NamedTuple):
    """Checked options. Each of `chains` is a RATE, ALPHA and DECAY, and runs for every target."""

    plan: Plan
    chains: list[tuple[float, float, float]]
    is_search: bool
    ignores_l1_ratio: bool  # Only a warning, since a grid search pairs it with every penalty.


def as_settings(
    *,
    batch_size: int | str = 1,
    loss: str = "squared_error",
    penalty: str | None = "l2",
    alpha: Any = 1e-4,
    l1_ratio: float | None = _DEFAULT_L1_RATIO,
    epsilon: float = 0.1,
    learning_rate: str | Callable[[Any], Any] = "invscaling",
    eta0: Any = "auto",
    power_t: float = 0.25,
    t0: float = 5.0,
    t1: float = 50.0,
    average: bool | int = False,
    fit_intercept: bool = True,
    shuffle: bool = True,
    replace: bool = False,
    max_iter: int = 1000,
    tol: float | None = 1e-3,
    n_iter_no_change: int = 5,
) -> Settings:
    penalty = options.choice("penalty", penalty, options.PENALTIES)
    if l1_ratio is not None:
        l1_ratio = options.number("l1_ratio", l1_ratio, 0.0, 1.0)
    l1_share = l1_ratio if penalty == "elasticnet" else float(penalty == "l1")
    if l1_share is None:
        raise ValueError("l1_ratio must be set when penalty is 'elasticnet'")
    schedule = c.GIVEN
    if not callable(learning_rate):
        schedule = SCHEDULES.index(options.choice("learning_rate", learning_rate, SCHEDULES))
    automatic = isinstance(eta0, str) and bool(options.choice("eta0", eta0, ("auto",)))
    is_search = not (isinstance(eta0, str | float) and isinstance(alpha, float))
    if is_search:
        is_search = bool(np.ndim(eta0) or np.ndim(alpha))
        alphas = options.several("alpha", alpha).tolist()
        rates = [_AUTOMATIC_RATE] if automatic else options.several("eta0", eta0).tolist()
    else:
        alphas = [options.number("alpha", alpha)]
        rates = [_AUTOMATIC_RATE if automatic else options.number("eta0", eta0)]
    if batch_size == "full":
        batch_size = 0
    elif isinstance(batch_size, str):
        raise ValueError(f"batch_size must be a positive integer or 'full', not {batch_size!r}")
    else:
        batch_size = options.integer("batch_size", batch_size)
    average = (
        int(average)
        if isinstance(average, bool | np.bool_)
        else options.integer("average", average, 0)
    )
    uses_rate = schedule in (c.CONSTANT, c.INVSCALING, c.ADAPTIVE)
    if uses_rate and 0.0 in rates:
        raise ValueError("eta0 must be above 0")
    rules = Rules(
        LOSSES.index(options.choice("loss", loss, LOSSES)),
        options.number("epsilon", epsilon),
        l1_share,
        schedule,
        options.number("power_t", power_t),
        options.number("t0", t0, above=True),
        options.number("t1", t1, above=True),
        automatic and uses_rate,
        options.flag("fit_intercept", fit_intercept),
        float(average or math.inf),
        batch_size,
        -1.0 if tol is None else options.number("tol", tol),
        options.integer("n_iter_no_change", n_iter_no_change),
        options.integer("max_iter", max_iter),
    )
    if schedule == c.OPTIMAL and 0.0 in alphas:
        raise ValueError("learning_rate='optimal' is set by alpha, which must be above 0")
    chains = [
        (a**-0.25 if schedule == c.OPTIMAL else rate, a * bool(penalty), a)
        for rate in rates
        for a in alphas
    ]
    sampling = SHUFFLED if options.flag("shuffle", shuffle) else IN_ORDER
    sampling = REPLACED if options.flag("replace", replace) else sampling
    plan = Plan(rules, sampling, learning_rate if callable(learning_rate) else None)
    return Settings(plan, chains, is_search, l1_ratio not in (None, _DEFAULT_L1_RATIO, l1_share))


def as_start(
    data: Data, targets: Names, coef: Any, intercept: Any, suffix: str = "_init"
) -> Array | None:
    """The starting coefficients, intercept last, for each target. Errors add `suffix` to a name."""
    if coef is None and intercept is None:
        return None
    k, p, coef_name, intercept_name = (
        data.y.shape[1],
        data.shape[1],
        f"coef{suffix}",
        f"intercept{suffix}",
    )
    if as_labelled(coef, data.names) is not None:
        columns = by_label(coef_name, coef, data.names, p, 0.0)
        columns = [by_label(coef_name, column, targets, k, 0.0, "y") for column in columns]
        coef = np.transpose([options.several(coef_name, v, -math.inf, length=k) for v in columns])
    intercept = by_label(intercept_name, intercept, targets, k, 0.0, "y")
    start = np.zeros((k, p + 1))
    for name, given, part in (
        (coef_name, coef, start[:, :p]),
        (intercept_name, intercept, start[:, p:]),
    ):
        if given is not None:
            values = as_numbers(name, given)
            is_transposed = min(part.shape) > 1 and values.ndim > 1 and values.shape != part.shape
            if values.size != part.size or is_transposed or not np.isfinite(values).all():
                raise ValueError(
                    f"Provided {name} does not match dataset: it must hold {part.size} finite "
                    f"numbers, in a row for each target, not shape {values.shape}"
                )
            part[:] = values.reshape(part.shape)
    return start


def _training_rows(data: Data) -> Array:
    """The rows of positive weight, or nothing to mean all."""
    if len(data.y) >= 2**32:
        raise ValueError("gradient descent takes under 2³² rows a call: use partial_fit on chunks")
    if not len(data.weights) or data.weights.all():
        return ALL_ROWS
    data.require_finite()  # The rows left out would never show their NaN.
    return np.flatnonzero(data.weights).astype(np.uint32)


def _hold_out(data: Data, rows: Array, fraction: Any, seed: int) -> tuple[Array, Validation]:
    fraction = options.number("validation_fraction", fraction, 0.0, 1.0, above=True)
    rows = rows if len(rows) else np.arange(len(data.y), dtype=np.uint32)
    held = math.ceil(fraction * len(rows))
    if held >= len(rows):
        raise ValueError(
            f"validation_fraction={fraction} leaves none of n_samples={len(rows)} to train on"
        )
    np.random.default_rng(seed).shuffle(rows)
    rows[:held].sort()
    rows[held:].sort()
    return rows[held:], Validation(data, rows[:held])


def _as_validation(data: Data, targets: Names, X_val: Any, y_val: Any, weights: Any) -> Validation:
    if X_val is None or y_val is None:
        raise ValueError("X_val and y_val must be given together")
    require_same_rows(X_val=X_val, y_val=y_val, sample_weight_val=weights)
    X = as_query(X_val, data.shape[1], data.names, name="X_val")
    n = shape_of(X)[0]
    y = as_targets(match_targets(y_val, targets, "y_val"), n, "y_val")
    if y.shape[1] != data.y.shape[1]:
        raise ValueError(f"y_val has {y.shape[1]} targets, but y has {data.y.shape[1]}")
    require_finite("X_val", X, data.names)
    require_finite("y_val", y)
    return Validation(Data(X, y, as_weights(weights, n), data.names), ALL_ROWS)


def _records(chains: Chains, log: Outcome, settings: Settings) -> list[SGDFit]:
    """A record for each setting, from its chain for each target."""
    k, names, records = chains.n_targets, chains.data.names, []
    for first in range(0, len(chains.states), k):
        own: Any = slice(first, first + k) if k > 1 else first
        n_iter = len(log.train) if len(chains.states) == k else int(chains.epochs()[own].max())
        validation = coefs = intercepts = best = None
        if log.validation is not None:
            validation = log.validation[:n_iter, own]
            best = np.nanargmin(validation, axis=0) if k > 1 else int(np.nanargmin(validation))
        if log.path is not None:
            coefs, intercepts = log.path[: n_iter + 1, own, :-1], log.path[: n_iter + 1, own, -1]
        history = History(log.train[:n_iter, own], validation, coefs, intercepts)
        fits = log.fits[first : first + k]
        coef, intercept = per_target(np.ascontiguousarray(fits[:, :-1])), per_target(fits[:, -1])
        records.append(
            SGDFit(
                coef,
                intercept,
                names,
                n_iter,
                best,
                history,
                chains.stored(first, settings.chains[first // k]),
            )
        )
    return records


def sgd(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    random_state: Any = None,
    early_stopping: bool = False,
    validation_fraction: float = 0.1,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    coef_init: Any = None,
    intercept_init: Any = None,
    keep_coefs: bool = False,
    verbose: bool = False,
    **settings: Any,
) -> Any:
    """Minimise the mean loss plus an elastic-net penalty by gradient descent.

    The options of scikit-learn's `SGDRegressor` keep their names and meanings, except that
    `coef_init` and `intercept_init` take the place of `warm_start`. Beyond those:

    eta0: "auto" centres and scales the columns as it goes, sets its own steps, and keeps a mean
        of its recent iterates. When they stall, L-BFGS goes on until under `tol` times the
        remaining loss is left to gain. Early stopping takes `tol` relative to the validation loss.
        A number gives the textbook update, as do the schedules that do not use eta0.
    coef_init: may be a dict or Series by column; a column that is left out starts at 0.
    batch_size: the rows in each step, or "full".
    learning_rate: also "annealing", t0/(t + t1), or a function of t, the step number from 0.
    t0, t1: for "annealing"; 5 and 50 by default.
    replace: draw the rows with replacement.
    X_val, y_val, sample_weight_val: data to stop early on, in place of a held-out fraction.
    keep_coefs: keep each epoch's coefficients in the history.

    Returns an `SGDFit`, with the best epoch's weights if it stopped early. Given lists for `eta0`
    or `alpha`, it runs every pair side by side and returns a list, with alpha varying fastest.
    """
    checked, seed = as_settings(**settings), options.seed_from(random_state)
    data = as_data(X, y, sample_weight)
    rows, targets, validation = _training_rows(data), target_names(y), None
    if X_val is not None or y_val is not None or sample_weight_val is not None:
        validation = _as_validation(data, targets, X_val, y_val, sample_weight_val)
    elif options.flag("early_stopping", early_stopping):
        rows, validation = _hold_out(data, rows, validation_fraction, seed)
    start = as_start(data, targets, coef_init, intercept_init)
    if checked.ignores_l1_ratio:
        warn(_IDLE_L1_RATIO, UserWarning)
    chains, rules = Chains.fresh(data, checked.plan, checked.chains, start), checked.plan.rules
    with progress(verbose, rules.max_iter, "epoch") as advance:
        outcome = train(
            chains, rows, seed, validation, options.flag("keep_coefs", keep_coefs), advance
        )
    if rules.tol >= 0 and chains.is_running():
        warn_unconverged(
            f"gradient descent was still improving at max_iter={rules.max_iter}: raise it"
        )
    records = _records(chains, outcome, checked)
    return records if checked.is_search else records[0]


def sgd_step(
    data: Data,
    previous: SGDFit | None,
    settings: Settings,
    random_state: Any,
    start: Array | None = None,
) -> SGDFit:
    """One epoch over a chunk of a stream, continuing from `previous`, moved to any `start`."""
    if settings.ignores_l1_ratio:
        warn(_IDLE_L1_RATIO, UserWarning)
    if previous is None:
        chains = Chains.fresh(data, settings.plan, settings.chains, start)
    else:
        stored = previous.state
        require_state(stored, data.y.shape[1], data.shape[1])
        if start is None and (step := step_once(data, settings.plan, settings.chains[0], stored)):
            out, state = step
            history = History(out[-1:], None, None, None)
            return SGDFit(out[:-2], out.item(-2), data.names, 1, None, history, state)
        chains = Chains.resumed(data, settings.plan, settings.chains, stored)
        if start is not None:
            chains.move_to(start)
    seed = options.seed_from(random_state) if len(data.y) > 1 else 0
    return _records(chains, stream(chains, _training_rows(data), seed), settings)[0]
