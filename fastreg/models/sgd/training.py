"""Gradient descent from start to stop, and on one chunk of a stream."""

import numpy as np

from fastreg.data.arrays import Data
from fastreg.data.options import seed_from
from fastreg.feedback import Advance
from fastreg.jit.decorators import Array
from fastreg.models.sgd.epochs import Epochs, update_for
from fastreg.models.sgd.inputs import Seed, Subset, training_rows
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.entry_points import step_one_row
from fastreg.models.sgd.kernels.sampling import IN_ORDER
from fastreg.models.sgd.kernels.stopping import worst_loss_ratio
from fastreg.models.sgd.records import History, SGDFit, StoredState
from fastreg.models.sgd.settings import Settings
from fastreg.models.sgd.state import Models, padded_shape, require_state


def _refuse_divergence(
    models: Models, rows: Array, fits: Array, losses: Array, may_lag: bool
) -> None:
    """Refuse NaN in the data, and a fit that is far worse than predicting zero.

    An automatic stream `may_lag` behind a sudden change in its data, which is no fault.
    """
    data, rules, n_rows = models.data, models.rules, len(rows) or len(models.data.y)
    ratio = worst_loss_ratio(rules, models.scalars, losses)
    if ratio == np.inf:
        data.require_finite()
        if rules.automatic:
            data.refuse_values()
    elif may_lag:
        return
    elif ratio > 2 or (n_rows < 1000 and not rules.automatic):
        ratio = worst_loss_ratio(rules, models.scalars, models.losses(Subset(data, rows), fits))
    if ratio > (10 if n_rows >= 30 else 1e3):
        advice = "use eta0='auto' with the default schedule, lower the rate, or standardise X"
        advice = "shuffle the rows, or raise max_iter" if rules.automatic else advice
        raise ValueError(f"gradient descent diverged: {advice}")


def train(
    models: Models,
    rows: Array,
    seed: int,
    validation: Subset | None,
    keep_path: bool,
    tick: Advance,
) -> list[SGDFit]:
    """Run epochs until every model has stopped, or to the limit."""
    rules, scalars, count = models.rules, models.scalars, len(models.scalars)
    epochs = Epochs(models, rows, seed)
    if epochs.sampler.sampling != IN_ORDER or models.settings.is_deterministic:
        scalars[:, at.USUAL_NORM] = 1.5 * (models.data.shape[1] + 1)  # Each batch is a fair sample.
    logged, held_out, path = [], [], [models.fits()] if keep_path else []
    least: Array | float = np.inf  # Each model's least validation loss, which its `best` fit had.
    epoch, scores, best = 0, None, None
    while epoch < rules.max_iter and (not epoch or models.are_running()):
        if validation or keep_path:
            epochs.run_steps(epoch)
            latest = models.fits()
            path += [latest] * keep_path
            if validation:
                running = scalars[:, at.STATUS] == at.RUNNING
                scores = np.where(running, models.losses(validation, latest), np.nan)
                best = np.where((scores < least)[:, None], latest, latest if best is None else best)
                least = np.fmin(least, scores)
                held_out.append(scores)
            logged.append(models.end_epoch(scores))
        else:
            logged.append(epochs.run(epoch, rules.max_iter - epoch))
        epoch += len(logged[-1])
        tick(len(logged[-1]))
    for index, status in enumerate(scalars[:, at.STATUS].tolist()):
        if status == at.CONVERGED and rules.automatic and not validation:
            epochs.finish_by_lbfgs(index)
    fits, n_epochs = models.fits() if best is None else best, scalars[:, at.EPOCHS]
    if keep_path and not validation:  # L-BFGS counts as part of a model's last epoch.
        path = list(np.where(np.arange(len(path))[:, None, None] >= n_epochs[:, None], fits, path))
    if validation and not np.isfinite(least).all():
        models.data.require_finite()
    losses = np.concatenate(logged) if len(logged) > 1 else logged[0]
    last = losses[-1] if count == 1 else losses[n_epochs.astype(int) - 1, range(count)]
    _refuse_divergence(models, rows, fits, last, False)
    return models.records(
        fits, losses, np.array(held_out) if validation else None, np.array(path) if path else None
    )


def _train_on_one_row(data: Data, settings: Settings, stored: StoredState) -> SGDFit | None:
    """Continue a stream in one kernel call, or return None for anything unusual or divergent."""
    is_one_step = data.y.size == settings.rules.batch_size == 1
    is_plain = settings.custom_schedule is None and stored["levels"] is None
    if not (is_one_step and is_plain and settings.grid[0] == stored["setting"]):
        return None
    _, n_vectors, p = stored["vectors"].shape
    vectors, scalars = np.zeros(padded_shape(1, n_vectors, p)), stored["states"].copy()
    vectors[:, :, :p], fits = stored["vectors"], np.empty((1, p + 1))
    rules, states = settings.rules, at.State(vectors, scalars)
    loss, ratio = step_one_row(data.X, data.responses, update_for(rules), rules, states, fits)
    if ratio > 100:
        return None
    state: StoredState = {**stored, "vectors": vectors[:, :, :p], "states": scalars}
    history = History(np.array([loss]), None, None, None)
    return SGDFit(fits[0, :p], fits.item(p), data.names, 1, None, history, state)


def train_on_chunk(
    data: Data, previous: SGDFit | None, settings: Settings, seed: Seed, start: Array | None = None
) -> SGDFit:
    """Run one epoch on a chunk of a stream, continuing from `previous`, moved to any `start`."""
    settings.warn_if_ignored()
    if previous is None:
        models = Models.fresh(data, settings)
    else:
        require_state(previous.state, data.y.shape[1], data.shape[1], settings.rules.automatic)
        if start is None and (fit := _train_on_one_row(data, settings, previous.state)):
            return fit
        models = Models.resumed(data, settings, previous.state)
    if start is not None:
        models.move_to(start)
    # Adding the rows seen so far gives each chunk a shuffle of its own.
    seed = ((seed_from(seed) if len(data.y) > 1 else 0) + int(models.scalars[0, at.ROWS])) % 2**63
    rows, models.scalars[:, at.USUAL_NORM] = training_rows(data), 0.0
    losses = Epochs(models, rows, seed).run(0, 1)
    fits = models.fits()
    _refuse_divergence(models, rows, fits, losses[0], settings.rules.automatic)
    return models.records(fits, losses)[0]
