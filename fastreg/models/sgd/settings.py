"""The options of gradient descent, checked and put in the form that kernels read."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastreg.data import options
from fastreg.feedback import warn
from fastreg.models.sgd.kernels import schedules
from fastreg.models.sgd.kernels.objective import LOSSES
from fastreg.models.sgd.kernels.sampling import IN_ORDER, SHUFFLED, WITH_REPLACEMENT
from fastreg.models.sgd.kernels.schedules import SCHEDULES
from fastreg.models.sgd.kernels.state import Rules

Schedule = Callable[[Any], ArrayLike]
"""A user's learning rate, as a function of one step number or of an array of them."""
DEFAULT_L1_RATIO = 0.15
FULL_BATCH = 0
_AUTOMATIC_RATE = 0.5


class Settings(NamedTuple):
    rules: Rules
    sampling: int
    custom_schedule: Schedule | None
    grid: list[tuple[float, float, float]]  # The RATE, ALPHA and OPTIMAL_ALPHA of each fit.
    ignores_l1_ratio: bool

    @property
    def is_deterministic(self) -> bool:
        """Whether each step sees every row once. Then there is no noise to smooth, or shuffle."""
        return self.rules.batch_size == FULL_BATCH and self.sampling != WITH_REPLACEMENT

    def warn_if_ignored(self) -> None:
        """This is no error, since a grid search pairs each `l1_ratio` with every penalty."""
        if self.ignores_l1_ratio:
            warn("l1_ratio has no effect unless penalty='elasticnet'", UserWarning)


def is_list(value: ArrayLike) -> bool:
    return not isinstance(value, str | float) and np.ndim(value) > 0


def _as_list(name: str, value: ArrayLike) -> list[float]:
    if isinstance(value, float):  # `several` would take a good part of a small fit's time.
        return [options.number(name, value)]
    return options.several(name, value).tolist()


def _as_batch_size(size: int | str) -> int:
    if isinstance(size, str) and size != "full":
        raise ValueError(f"batch_size must be a positive integer or 'full', not {size!r}")
    return FULL_BATCH if isinstance(size, str) else options.integer("batch_size", size)


def as_settings(given: Mapping[str, Any]) -> Settings:
    """Check the options of `sgd`, which `given` holds by name."""
    penalty, l1_ratio = options.choice("penalty", given["penalty"], options.PENALTIES), None
    if given["l1_ratio"] is not None:
        l1_ratio = options.number("l1_ratio", given["l1_ratio"], 0.0, 1.0)
    l1_share = l1_ratio if penalty == "elasticnet" else float(penalty == "l1")
    if l1_share is None:
        raise ValueError("l1_ratio must be set when penalty is 'elasticnet'")

    learning_rate, eta0, schedule = given["learning_rate"], given["eta0"], schedules.CUSTOM
    if not callable(learning_rate):
        schedule = SCHEDULES.index(options.choice("learning_rate", learning_rate, SCHEDULES))
    automatic = isinstance(eta0, str) and bool(options.choice("eta0", eta0, ("auto",)))
    alphas = _as_list("alpha", given["alpha"])
    rates = [_AUTOMATIC_RATE] if automatic else _as_list("eta0", eta0)
    uses_eta0 = schedule in (schedules.CONSTANT, schedules.INVSCALING, schedules.ADAPTIVE)
    if uses_eta0 and 0.0 in rates:
        raise ValueError("eta0 must be above 0")
    if schedule == schedules.OPTIMAL and 0.0 in alphas:
        raise ValueError("learning_rate='optimal' is set by alpha, which must be above 0")
    grid = [
        (alpha**-0.25 if schedule == schedules.OPTIMAL else rate, alpha * bool(penalty), alpha)
        for rate in rates
        for alpha in alphas
    ]

    if not isinstance(average := given["average"], bool | np.bool_):
        average = options.integer("average", average, 0)
    rules = Rules(
        loss=LOSSES.index(options.choice("loss", given["loss"], LOSSES)),
        epsilon=options.number("epsilon", given["epsilon"]),
        l1_ratio=l1_share,
        schedule=schedule,
        power_t=options.number("power_t", given["power_t"]),
        t0=options.number("t0", given["t0"], above=True),
        t1=options.number("t1", given["t1"], above=True),
        automatic=automatic and uses_eta0,
        fit_intercept=options.flag("fit_intercept", given["fit_intercept"]),
        average_from=float(average or math.inf),
        batch_size=_as_batch_size(given["batch_size"]),
        tol=-1.0 if given["tol"] is None else options.number("tol", given["tol"]),
        n_iter_no_change=options.integer("n_iter_no_change", given["n_iter_no_change"]),
        max_iter=options.integer("max_iter", given["max_iter"]),
    )
    sampling = SHUFFLED if options.flag("shuffle", given["shuffle"]) else IN_ORDER
    sampling = WITH_REPLACEMENT if options.flag("replace", given["replace"]) else sampling
    custom = learning_rate if callable(learning_rate) else None
    return Settings(
        rules, sampling, custom, grid, l1_ratio not in (None, DEFAULT_L1_RATIO, l1_share)
    )
