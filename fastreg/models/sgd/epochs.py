"""Passes over the rows: choosing the kernel that suits, and cutting the work into its calls."""

import enum

import numpy as np

from fastreg.core.columns import shifted
from fastreg.core.kernels.storage import aligned
from fastreg.data.designs import Design, entry_count
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.sgd.kernels import lbfgs, sampling
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.entry_points import run_epochs
from fastreg.models.sgd.kernels.minibatch import TOTALS_ROOM, run_large_batches
from fastreg.models.sgd.kernels.sampling import IN_ORDER, WITH_REPLACEMENT, Sampler, Segment, Target
from fastreg.models.sgd.kernels.state import Rules, State, Update
from fastreg.models.sgd.settings import Schedule
from fastreg.models.sgd.state import Models

_NO_RATES, _NO_ORDERS, _NO_LOSSES = np.empty(0), np.empty((1, 0), np.uint32), np.empty((0, 0))
_LARGE_BATCH = 2**15  # The entries in a batch that is worth sharing among threads.
_GATHERED = 2**18  # The entries of a column-major X that are copied into rows at a time.


class Route(enum.Enum):
    IN_PLACE = enum.auto()  # Each model takes a thread, and reads the rows where they lie.
    GATHERED = enum.auto()  # The same, on copies of a few strided rows at a time.
    LARGE_BATCHES = enum.auto()  # One model at a time, with each batch summed in shares.


def choose_route(X: Design, batch_size: int, width: int) -> Route:
    """A batch is large only if it has an entry for each of the model's `width` coefficients."""
    if batch_size > 1 and batch_size * _row_size(X) >= max(_LARGE_BATCH, width):
        return Route.LARGE_BATCHES
    return Route.GATHERED if _is_strided(X) else Route.IN_PLACE


def update_for(rules: Rules) -> Update:
    if rules.batch_size == 1:
        return at.AutomaticRows() if rules.automatic else at.TextbookRows()
    return at.AutomaticBatches() if rules.automatic else at.TextbookBatches()


def _row_size(X: Design) -> float:
    return X.shape[1] if type(X) is np.ndarray else entry_count(X) / X.n_rows + 1


def _is_strided(X: Design) -> bool:
    return type(X) is np.ndarray and sampling.has_strided_rows(X)


def contiguous_if_small(X: Design) -> Design:
    """X, with strided rows made contiguous if it is small or has just one."""
    return np.ascontiguousarray(X) if _is_strided(X) and (X.size <= _GATHERED or len(X) == 1) else X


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

    def __init__(self, models: Models, subset: Array, seed: int, only_one: bool) -> None:
        X, settings, rules = models.data.X, models.settings, models.rules
        if models.offsets is not None:
            X = shifted(X, models.offsets, "csr")
        X = self._X = contiguous_if_small(X)
        n_rows = self._n_rows = len(subset) or len(models.data.y)
        self._models, self._update = models, update_for(rules)
        self._rules = rules if 0 < rules.batch_size <= n_rows else rules._replace(batch_size=n_rows)
        self._row_work = 200 + 8 * _row_size(X)
        self._route = choose_route(X, self._rules.batch_size, models.vectors.shape[2])
        order = IN_ORDER if settings.is_deterministic or n_rows == 1 else settings.sampling
        if order == WITH_REPLACEMENT:
            models.data.require_finite()  # A row that is never drawn would never show its NaN.
        draws_ahead = self._route is Route.IN_PLACE and not only_one
        orders = _NO_ORDERS if order == IN_ORDER else np.empty((1 + draws_ahead, n_rows), np.uint32)
        self.sampler = Sampler(order, seed, subset, orders)
        self._draw(0)

    def run(self, first: int, most: int) -> Array:
        """Run and end up to `most` epochs. Return their losses, as epochs × models."""
        models, n_models = self._models, len(self._models.scalars)
        per_call = int(threads.CALL_WORK / (self._n_rows * self._row_work * n_models + 1e4))
        if not per_call or models.settings.custom_schedule or self._route is not Route.IN_PLACE:
            self.run_steps(first)
            return models.end_epoch()
        losses = np.empty((min(per_call, most, 256), n_models))
        return losses[: self._run(self._X, Segment(first, 0, self._n_rows, _NO_RATES, -1, losses))]

    def run_steps(self, epoch: int) -> None:
        """Take one epoch's steps, in calls short enough to interrupt. The caller ends the epoch."""
        batch_size, schedule = self._rules.batch_size, self._models.settings.custom_schedule
        if epoch and len(self.sampler.orders) == 1:
            self._draw(epoch)
        # A custom schedule's rates and gathered rows are held for a call, so they get shorter ones.
        work = max(batch_size * self._row_work * len(self._models.scalars), 3e4 * bool(schedule))
        if self._route is Route.GATHERED:
            work = max(work, threads.CALL_WORK * batch_size * self._X.shape[1] / _GATHERED)
        for steps in threads.spans(-(-self._n_rows // batch_size), work):
            rates = _NO_RATES
            if schedule:
                taken = int(self._models.scalars[:, at.STEPS].max())
                rates = _custom_rates(schedule, taken, steps.stop - steps.start)
            start, stop = steps.start * batch_size, min(steps.stop * batch_size, self._n_rows)
            self._run_segment(Segment(epoch, start, stop, rates, -1, _NO_LOSSES))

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

    def _draw(self, epoch: int) -> None:
        if self.sampler.sampling != IN_ORDER:
            for span in threads.spans(self._n_rows, 100):
                sampling.draw_order(self.sampler, epoch, span.start, span.stop)

    def _shares(self, n_rows: int) -> tuple[Array, float]:
        """Zeroed sums for each share of a large batch, and the work that it counts as."""
        work = (
            10 * n_rows * self._row_work
        )  # Threads that have just run start fast, so less will do.
        width = self._models.vectors.shape[2]
        count = threads.task_count(work, int(n_rows * _row_size(self._X) / width) // 4)
        return aligned(np.zeros, (count, width + TOTALS_ROOM)), work

    def _one_model(self, index: int, order: Array) -> tuple[Target, State]:
        (y, weights), (vectors, scalars) = self._models.data.responses, self._models.states
        target = Target(y[:, index % y.shape[1] :], weights, order)
        return target, State(vectors[index], scalars[index])

    def _run_segment(self, segment: Segment) -> None:
        X, sampler = self._X, self.sampler
        order = sampler.subset if sampler.sampling == IN_ORDER else sampler.orders[0]
        if self._route is Route.LARGE_BATCHES:
            shares, work = self._shares(self._rules.batch_size)
            for index in np.flatnonzero(self._models.scalars[:, at.STATUS] == at.RUNNING).tolist():
                (target, state), run = self._one_model(index, order), run_large_batches.sized(work)
                run(X, target, segment, self._update, self._rules, state, shares)
        elif self._route is Route.GATHERED:
            rows = np.empty((segment.stop - segment.start, X.shape[1]), X.dtype)
            gather = sampling.gather_rows.sized(50 * rows.size)
            gather(X, order, segment.start, rows, min(64, len(rows)))
            self._run(rows, segment._replace(gathered_from=segment.start))
        else:
            self._run(X, segment)

    def _run(self, X: Design, segment: Segment) -> int:
        models, sampler, rules = self._models, self.sampler, self._rules
        has_tasks = len(models.scalars) > 1 or len(sampler.orders) > 1
        run = run_epochs.sized((segment.stop - segment.start) * self._row_work * has_tasks)
        return run(X, models.data.responses, sampler, segment, self._update, rules, models.states)
