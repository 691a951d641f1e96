"""Gradient descent from start to stop: epochs, validation, history and divergence."""

from typing import Any, NamedTuple

import numpy as np

from fastreg.data.arrays import Data
from fastreg.feedback import Advance
from fastreg.jit.decorators import Array
from fastreg.models.sgd.epochs import Passes, in_rows
from fastreg.models.sgd.kernels import entry_points as kernels
from fastreg.models.sgd.kernels import state as c
from fastreg.models.sgd.kernels.auto_scaling import AutomaticRows, TextbookRows
from fastreg.models.sgd.kernels.sampling import IN_ORDER
from fastreg.models.sgd.state import Chains, Plan, Validation, padded_shape

_ONE_ROW = TextbookRows(0), AutomaticRows(0)


class Outcome(NamedTuple):
    """Each chain's fit, intercept last, and its history: epochs × chains."""

    fits: Array
    train: Array
    validation: Array | None = None
    path: Array | None = None  # The fits, beginning with the start.


def _refuse_divergence(
    chains: Chains, pool: Array, fits: Array, losses: Array, may_lag: bool
) -> None:
    """Refuse NaN in the data, and a fit that is far worse than predicting zero.

    An automatic stream `may_lag` behind a sudden change in its data, which is no fault.
    """
    data, rules, rows = chains.data, chains.plan.rules, len(pool) or len(chains.data.y)
    excess = kernels.worst_excess(rules, chains.states, losses)
    if excess == np.inf:
        data.require_finite()
        if rules.automatic:
            data.refuse_values()
    elif may_lag:
        return
    elif excess > 2 or (rows < 1000 and not rules.automatic):
        losses = chains.losses(Validation(data, pool), fits)
        excess = kernels.worst_excess(rules, chains.states, losses)
    if excess > (10 if rows >= 30 else 1e3):
        advice = "use eta0='auto' with the default schedule, lower the rate, or standardise X"
        advice = "shuffle the rows, or raise max_iter" if rules.automatic else advice
        raise ValueError(f"gradient descent diverged: {advice}")


def train(
    chains: Chains,
    pool: Array,
    seed: int,
    validation: Validation | None,
    keep_path: bool,
    advance: Advance,
) -> Outcome:
    """Run epochs until every chain has stopped, or to the limit."""
    rules, states, count = chains.plan.rules, chains.states, len(chains.states)
    passes = Passes(chains, pool, seed, rules.max_iter == 1)
    if passes.lap.sampling != IN_ORDER or chains.plan.is_exact:  # Each batch is a fair sample.
        states[:, c.USUAL_NORM] = 1.5 * (chains.data.shape[1] + 1)
    at_once = 0 if validation or keep_path else passes.epochs_a_call()
    logged, held, path = [], [], [chains.read()] if keep_path else []
    epoch, scores, least, best = 0, np.full(count, np.nan), np.inf, None
    while epoch < rules.max_iter and (not epoch or chains.is_running()):
        if at_once:
            logged.append(passes.run_reviewed(epoch, min(at_once, rules.max_iter - epoch)))
        else:
            running = states[:, c.STATUS] == c.RUNNING
            passes.run_epoch(epoch)
            if validation or keep_path:
                latest = chains.read()
                path += [latest] * keep_path
            if validation:
                scores = np.where(running, chains.losses(validation, latest), np.nan)
                best = np.where((scores < least)[:, None], latest, latest if best is None else best)
                least = np.fmin(least, scores)
                held.append(scores)
            logged.append(chains.review(scores)[None])
        epoch += len(logged[-1])
        advance(len(logged[-1]))
    for i, status in enumerate(states[:, c.STATUS].tolist()):
        if status == c.CONVERGED and rules.automatic and not validation:
            passes.polish(i)
    fits = chains.read() if best is None else best
    if keep_path and not validation:  # Any polish counts as part of a chain's last epoch.
        ended = np.arange(len(path))[:, None, None] >= chains.epochs()[:, None]
        path = list(np.where(ended, fits, path))
    if validation and not np.isfinite(least).all():
        chains.data.require_finite()
    losses = np.concatenate(logged) if len(logged) > 1 else logged[0]
    last = losses[-1] if count == 1 else losses[chains.epochs().astype(int) - 1, range(count)]
    _refuse_divergence(chains, pool, fits, last, False)
    return Outcome(fits, losses, np.array(held) if held else None, np.array(path) if path else None)


def stream(chains: Chains, pool: Array, seed: int) -> Outcome:
    """Run one epoch that never counts as convergence."""
    passes = Passes(chains, pool, (seed + int(chains.states[0, c.ROWS])) % 2**63, True)
    chains.states[:, c.USUAL_NORM] = 0.0
    if passes.epochs_a_call():
        losses = passes.run_reviewed(0, 1)
    else:
        passes.run_epoch(0)
        losses = chains.review(np.full(len(chains.states), np.nan))[None]
    fits = chains.read()
    _refuse_divergence(chains, pool, fits, losses[0], chains.plan.rules.automatic)
    return Outcome(fits, losses)


def step_once(
    data: Data, plan: Plan, setting: Any, stored: dict[str, Any]
) -> tuple[Array, Any] | None:
    """Continue a stream by one row in one kernel call: the result of that, and the new state.

    Returns None for anything unusual, divergence included, which `stream` then deals with.
    """
    rules, old = plan.rules, stored["vectors"]
    chains, rows, p = old.shape
    is_plain = (
        data.y.size == chains == rules.batch == 1 and plan.schedule is stored["levels"] is None
    )
    if not is_plain or setting != stored["setting"] or rules.automatic != (rows == c.VECTORS):
        return None
    vectors, states, out = (
        np.zeros(padded_shape(1, rows, p)),
        stored["states"].copy(),
        np.empty((1, p + 2)),
    )
    vectors[:, :, :p] = old
    style = _ONE_ROW[rules.automatic]
    if (
        kernels.step_once(in_rows(data.X), data.responses, style, rules, (vectors, states), out)
        > 100
    ):
        return None
    return out[0], {**stored, "vectors": vectors[:, :, :p], "states": states}
