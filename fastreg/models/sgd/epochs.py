"""Passes over the rows: choosing the kernel that suits, and cutting the work into its calls."""

import enum

import numpy as np

from fastreg.core.columns import predict, shifted
from fastreg.core.kernels.storage import aligned
from fastreg.data.arrays import Data
from fastreg.data.designs import Design, entry_count, row_range
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.sgd.kernels import lbfgs, sampling
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.entry_points import run_epochs
from fastreg.models.sgd.kernels.minibatch import TOTALS_ROOM, run_large_batches
from fastreg.models.sgd.kernels.sampling import Sampler, Segment, Target
from fastreg.models.sgd.kernels.schedules import INVSCALING
from fastreg.models.sgd.kernels.state import Rules, State, Update
from fastreg.models.sgd.settings import Schedule
from fastreg.models.sgd.state import Models

_NO_RATES, _NO_LOSSES, _ZERO = np.empty(0), np.empty((0, 0)), np.zeros(1)
_LARGE_BATCH = 2**15  # The entries in a batch that is worth sharing among threads.
_CACHED = 2**18  # Up to so many entries, X stays in cache in any order.
_FEW_ROWS = 4096


class Route(enum.Enum):
    SMALL_STEPS = enum.auto()  # Each model takes a thread.
    LARGE_BATCHES = enum.auto()  # One model at a time, with each batch summed in shares.


def choose_route(X: Design, batch_size: int, width: int) -> Route:
    """A batch is large only if it has an entry for each of the model's `width` coefficients."""
    if batch_size > 1 and batch_size * _row_size(X) >= max(_LARGE_BATCH, width):
        return Route.LARGE_BATCHES
    return Route.SMALL_STEPS


def update_for(rules: Rules) -> Update:
    if rules.batch_size == 1:
        return at.AutomaticRows() if rules.automatic else at.TextbookRows()
    return at.AutomaticBatches() if rules.automatic else at.TextbookBatches()


def _row_size(X: Design) -> float:
    return X.shape[1] if type(X) is np.ndarray else entry_count(X) / X.n_rows + 1


def _likeness(values: Array, weights: Array | float, run: int) -> float:
    """From 0 to 1, twenty times the correlation within runs, beyond what chance would give."""
    with np.errstate(all="ignore"):
        values -= np.mean(values * weights if np.ndim(weights) else values)
        values *= weights
        sums = np.einsum("ij->i", values[len(values) % run :].reshape(-1, run))
        excess = np.einsum("i,i", sums, sums) / np.einsum("i,i", values, values) - 1
    return float(np.fmin(max(excess - 4 * (2 / len(sums)) ** 0.5, 0.0) * 20 / run, 1.0))


def choose_runs(data: Data, subset: Array, rules: Rules) -> tuple[int, int]:
    """The length and number of the runs of adjacent rows that a shuffle keeps together.

    Runs are read fast, but like rows add noise. The m single rows that end an epoch leave at most
    p·correlation·length/11m of the loss as such noise. Like rows also act as one long step, so they
    stay together only in short runs of single steps at a falling rate.
    """
    n, p, rows = len(subset) or len(data.y), data.shape[1], subset if len(subset) else slice(None)
    if n < _FEW_ROWS or entry_count(data.X) <= _CACHED:
        return 1, 0
    weights = data.weights[rows] / data.weights[rows].mean() if len(data.weights) else 1.0
    mixed = predict(row_range(data.X, slice(0, _FEW_ROWS)), np.cos([range(p)]), _ZERO, data.names)
    run = 256 if p > 64 and n > 2**16 else 64  # Each column of a frame is a stream of its own.
    in_y = max(_likeness(y[rows].copy(), weights, run) for y in data.y.T)
    likeness = max(in_y, _likeness(mixed[0], 1.0, run))
    is_gentle = rules.batch_size == 1 and rules.schedule == INVSCALING and rules.power_t >= 0.25
    for length in (run, 32, 16, 8, 4) if is_gentle or not likeness else ():
        singles = n / 64 + 150 * p * likeness * length * np.mean(np.square(weights))
        if singles < n / 6 and likeness * length <= 8:
            return length, int(n - singles) // length
    return 1, 0


def _custom_rates(schedule: Schedule, first: int, count: int) -> Array:
    steps = np.arange(first, first + count, dtype=np.float64)
    try:
        rates = np.array(np.broadcast_to(schedule(steps), count), np.float64)
    except (TypeError, ValueError, IndexError):  # It takes one number at a time.
        rates = np.array([schedule(step) for step in range(first, first + count)], np.float64)
    if rates.shape != (count,):
        raise ValueError(f"learning_rate must give one number a step, not shape {rates.shape[1:]}")
    if (bad := ~((rates >= 0) & (rates < np.inf))).any():
        rate, step = rates[bad][0], first + bad.argmax()
        raise ValueError(f"learning_rate gave {rate} at step {step}: need a finite rate ≥ 0")
    return rates


class Epochs:
    """Advances models over the rows in `subset`, or over all if that is empty."""

    def __init__(self, models: Models, subset: Array, seed: int) -> None:
        X, settings, rules = models.data.X, models.settings, models.rules
        if models.offsets is not None:
            X = shifted(X, models.offsets, "csr")
        if type(X) is np.ndarray and X.size <= _CACHED:
            X = np.ascontiguousarray(X)
        n_rows = self._n_rows = len(subset) or len(models.data.y)
        self._X, self._models, self._update = X, models, update_for(rules)
        self._rules = rules if 0 < rules.batch_size <= n_rows else rules._replace(batch_size=n_rows)
        self._row_work = 200 + 8 * _row_size(X)
        self._route = choose_route(X, self._rules.batch_size, models.vectors.shape[2])
        kind = sampling.IN_ORDER if settings.is_deterministic or n_rows == 1 else settings.sampling
        if kind == sampling.WITH_REPLACEMENT:
            models.data.require_finite()  # A row that is never drawn would never show its NaN.
        runs = choose_runs(models.data, subset, rules) if kind == sampling.SHUFFLED else (1, 0)
        order = subset if kind == sampling.IN_ORDER else np.empty(n_rows, np.uint32)
        self.sampler = Sampler(kind, seed, subset, order, *runs)

    def run(self, first: int, most: int) -> Array:
        """Run and end up to `most` epochs. Return their losses, as epochs × models."""
        models, n_models = self._models, len(self._models.scalars)
        per_call = int(threads.CALL_WORK / (self._n_rows * self._row_work * n_models + 1e4))
        if not per_call or models.settings.custom_schedule or self._route is not Route.SMALL_STEPS:
            self.run_steps(first)
            return models.end_epoch()
        losses = np.empty((min(per_call, most, 256), n_models))
        return losses[: self._run(Segment(first, 0, self._n_rows, _NO_RATES, losses))]

    def run_steps(self, epoch: int) -> None:
        """Take one epoch's steps, in calls short enough to interrupt. The caller ends the epoch."""
        batch_size, schedule = self._rules.batch_size, self._models.settings.custom_schedule
        for span in threads.spans(self._n_rows, 100):
            sampling.draw_order(self.sampler, epoch, span.start, span.stop)
        # A custom schedule's rates are held for a call, so it gets shorter ones.
        work = max(batch_size * self._row_work * len(self._models.scalars), 3e4 * bool(schedule))
        run = self._run if self._route is Route.SMALL_STEPS else self._run_large_batches
        for steps in threads.spans(-(-self._n_rows // batch_size), work):
            rates = _NO_RATES
            if schedule:
                taken = int(self._models.scalars[:, at.STEPS].max())
                rates = _custom_rates(schedule, taken, steps.stop - steps.start)
            start, stop = steps.start * batch_size, min(steps.stop * batch_size, self._n_rows)
            run(Segment(epoch, start, stop, rates, _NO_LOSSES))

    def finish_by_lbfgs(self, index: int) -> None:
        """Finish a model that has stalled. One still improving at the limit counts as running."""
        (target, state), rules = self._one_model(index, self.sampler.subset), self._rules
        shares, work = self._shares(self._n_rows)
        space = np.zeros((lbfgs.SPACE_ROWS, shares.shape[1]))
        lbfgs.start_lbfgs(rules, state, space, not self._models.settings.is_deterministic)
        most, pass_work = (
            100 + 5 * rules.max_iter,
            self._n_rows * self._row_work + 100 * len(space[0]),
        )
        per_call = 1 + int(threads.CALL_WORK / pass_work)
        for done in range(0, most, per_call):
            search, passes = lbfgs.run_lbfgs.sized(work), min(per_call, most - done)
            if search(self._X, target, rules, state, space, shares, passes):
                return
        state.scalars[at.STATUS] = at.RUNNING

    def _shares(self, n_rows: int) -> tuple[Array, float]:
        """Zeroed sums for each share of a large batch, and the work that it counts as."""
        work = 10 * n_rows * self._row_work  # Threads that have just run start fast.
        width = self._models.vectors.shape[2]
        count = threads.task_count(work, int(n_rows * _row_size(self._X) / width) // 4)
        return aligned(np.zeros, (count, width + TOTALS_ROOM)), work

    def _one_model(self, index: int, order: Array) -> tuple[Target, State]:
        (y, weights), (vectors, scalars) = self._models.data.responses, self._models.states
        target = Target(y[:, index % y.shape[1] :], weights, order)
        return target, State(vectors[index], scalars[index])

    def _run_large_batches(self, segment: Segment) -> None:
        shares, work = self._shares(self._rules.batch_size)
        for index in np.flatnonzero(self._models.scalars[:, at.STATUS] == at.RUNNING).tolist():
            target, state = self._one_model(index, self.sampler.order)
            run = run_large_batches.sized(work)
            run(self._X, target, segment, self._update, self._rules, state, shares)

    def _run(self, segment: Segment) -> int:
        X, models, sampler, rules = self._X, self._models, self.sampler, self._rules
        run = run_epochs.sized(self._n_rows * self._row_work * (len(models.scalars) > 1))
        return run(X, models.data.responses, sampler, segment, self._update, rules, models.states)
