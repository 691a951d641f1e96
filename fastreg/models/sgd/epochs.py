"""Passes of gradient descent over one chunk: the order of the rows, and the kernel that suits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.core.columns import shifted
from fastreg.core.kernels.storage import aligned
from fastreg.data.designs import Compressed, Design
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.sgd.kernels import state as c
from fastreg.models.sgd.kernels.auto_scaling import (
    AutomaticBatches,
    AutomaticRows,
    TextbookBatches,
    TextbookRows,
)
from fastreg.models.sgd.kernels.entry_points import run_chains
from fastreg.models.sgd.kernels.lbfgs import SPACE_ROWS, polish
from fastreg.models.sgd.kernels.minibatch import SPARE, run_large_batches
from fastreg.models.sgd.kernels.sampling import IN_ORDER, REPLACED, Lap, draw_order, gather_rows
from fastreg.models.sgd.state import Chains

_LARGE_BATCH = 2**15  # Entries in a batch that is summed in shares.
_GATHERED = 2**18  # Entries of a column-major X that are copied into rows at a time.
_NO_RATES, _NO_ORDERS, _NO_LOSSES = np.empty(0), np.empty((1, 0), np.uint32), np.empty((0, 0))
_STYLES = (TextbookRows, TextbookBatches), (AutomaticRows, AutomaticBatches)


def _scheduled_rates(schedule: Callable[[Any], Any], first: int, count: int) -> Array:
    steps = np.arange(first, first + count, dtype=np.float64)
    try:
        rates = np.array(np.broadcast_to(schedule(steps), count), np.float64)
    except (TypeError, ValueError, IndexError):  # It takes one number at a time.
        rates = np.array([schedule(step) for step in range(first, first + count)], np.float64)
    if rates.shape != (count,):
        raise ValueError(f"learning_rate must give one number a step, not shape {rates.shape[1:]}")
    if (bad := ~((rates >= 0) & (rates < np.inf))).any():
        at = bad.argmax()
        raise ValueError(
            f"learning_rate gave {rates[at]} at step {first + at}: need a finite rate ≥ 0"
        )
    return rates


def _is_spread(X: Design) -> bool:
    """Whether the values of a row lie apart in memory."""
    return type(X) is np.ndarray and X.strides[1] != X.itemsize and X.shape[1] > 1


def in_rows(X: Design) -> Design:
    """X, copied into rows of adjacent values if it is small or has just one."""
    return np.ascontiguousarray(X) if _is_spread(X) and (X.size <= _GATHERED or len(X) == 1) else X


class Passes:
    """Advances chains over the rows in `pool`, or over all if that is empty."""

    def __init__(self, chains: Chains, pool: Array, seed: int, one_epoch: bool) -> None:
        X, plan, length = chains.data.X, chains.plan, len(pool) or len(chains.data.y)
        if chains.levels is not None:
            X = shifted(X, chains.levels, "csr") if type(X) is Compressed else X - chains.levels
        X = self._X = in_rows(X)
        self._chains, self._pool, self._rules = chains, pool, plan.rules
        if not 0 < plan.rules.batch <= length:
            self._rules = plan.rules._replace(batch=length)
        sampling = IN_ORDER if plan.is_exact or length == 1 else plan.sampling
        self.lap = Lap(0, length, length, 0, 1, True, False, sampling, seed, False)
        self._row_size = len(X.values) / X.n_rows + 1 if type(X) is Compressed else X.shape[1]
        self._row_work = 200 + 8 * self._row_size
        # Long rows need less notice, since each brings many cache lines.
        lead = 4 if type(X) is Compressed else max(4, min(32, 1024 // X.shape[1]))
        self._style = _STYLES[plan.rules.automatic][plan.rules.batch != 1](lead)
        entries, width = self._rules.batch * self._row_size, chains.vectors.shape[2]
        self._has_large_batches = self._rules.batch > 1 and entries >= max(_LARGE_BATCH, width)
        self._gathers = _is_spread(X) and not self._has_large_batches
        self._orders = _NO_ORDERS
        if sampling == REPLACED:
            chains.data.require_finite()  # A row that is never drawn would never show its NaN.
        if sampling != IN_ORDER:
            draws_ahead = not (one_epoch or self._has_large_batches or self._gathers)
            self._orders = np.empty((1 + draws_ahead, length), np.uint32)
            self._draw(self.lap)

    def epochs_a_call(self) -> int:
        """How many whole epochs `run_reviewed` may take, if any."""
        if self._chains.plan.schedule or self._has_large_batches or self._gathers:
            return 0
        work = self.lap.length * self._row_work * len(self._chains.states)
        return min(int(threads.CALL_WORK / (work + 1e4)), 256)

    def run_reviewed(self, epoch: int, count: int) -> Array:
        """Run and review up to `count` epochs, and return their losses: epochs × chains."""
        losses = np.full((count, len(self._chains.states)), np.nan)
        lap = Lap(*self.lap[:3], epoch, count, not epoch, True, *self.lap[-3:])
        return losses[: self._run(lap, losses)]

    def run_epoch(self, epoch: int) -> None:
        """Run one epoch in calls short enough to interrupt, without reviewing it."""
        lap, batch = self.lap, self._rules.batch
        if epoch:
            lap = lap._replace(epoch=epoch, learning=False)
            if len(self._orders) == 1 and lap.sampling != IN_ORDER:
                self._draw(lap)
        # A schedule's rates and gathered rows are held for a call, so they get shorter ones.
        work = max(
            batch * self._row_work * len(self._chains.states),
            3e4 * bool(self._chains.plan.schedule),
            self._gathers * threads.CALL_WORK * batch * self._row_size / _GATHERED,
        )
        for span in threads.spans(-(-lap.length // batch), work):
            self._run(
                Lap(span.start * batch, min(span.stop * batch, lap.length), *lap[2:]), _NO_LOSSES
            )

    def polish(self, index: int) -> None:
        """Finish a chain that has stalled. If it is still gaining at the limit, it runs on."""
        chains, rules, length = self._chains, self._rules, self.lap.length
        parts, work = self._shares(length)
        room = np.zeros((SPACE_ROWS, parts.shape[1])), parts
        chain, style = (chains.vectors[index], chains.states[index]), AutomaticBatches(*self._style)
        most = 100 + 5 * rules.max_iter
        a_call = 1 + int(threads.CALL_WORK / (length * self._row_work + 100 * parts.shape[1]))
        for done in range(0, most, a_call):
            plan, run = (not chains.plan.is_exact, min(a_call, most - done)), polish.sized(work)
            if run(*self._one_target(index), self._pool, style, rules, chain, room, plan):
                return
        chains.states[index, c.STATUS] = c.RUNNING

    def _draw(self, lap: Lap) -> None:
        for span in threads.spans(lap.length, 100):
            draw_order(self._pool, self._orders[0], Lap(span.start, span.stop, *lap[2:]))

    def _shares(self, rows: int) -> tuple[Array, float]:
        """Zeroed sums for each share of a large batch, and the work that it counts as."""
        work = 10 * rows * self._row_work  # Regions in a row start fast, so less will do.
        width = self._chains.vectors.shape[2]
        shares = threads.task_count(work, int(rows * self._row_size / width) // 4)
        return aligned(np.zeros, (shares, width + SPARE)), work

    def _one_target(self, chain: int) -> tuple[Design, Any]:
        _, y, weights, _ = self._chains.data
        return self._X, (y[:, chain % y.shape[1] :], weights)

    def _run(self, lap: Lap, losses: Array) -> int:
        """Run a lap that fits one call, and return the epochs run."""
        X, rules, rates, schedule = self._X, self._rules, _NO_RATES, self._chains.plan.schedule
        vectors, states = self._chains.vectors, self._chains.states
        order = self._pool if lap.sampling == IN_ORDER else self._orders[0]
        if schedule:
            count = -(-(lap.stop - lap.start) // rules.batch)
            rates = _scheduled_rates(schedule, int(states[:, c.STEPS].max()), count)
        if self._has_large_batches:
            parts, work = self._shares(rules.batch)
            for i in np.flatnonzero(states[:, c.STATUS] == c.RUNNING).tolist():
                chain, run = (vectors[i], states[i]), run_large_batches.sized(work)
                run(*self._one_target(i), (order, rates), lap, self._style, rules, chain, parts)
            return 1
        if self._gathers:
            rows = np.empty((lap.stop - lap.start, X.shape[1]), X.dtype)
            gather_rows.sized(50 * rows.size)(X, order, lap.start, rows, min(64, len(rows)))
            X, lap = rows, lap._replace(is_gathered=True)
        side_by_side = len(states) > 1 or len(self._orders) > 1
        advance = run_chains.sized((lap.stop - lap.start) * self._row_work * side_by_side)
        responses, course = self._chains.data.responses, (self._pool, self._orders, rates)
        return advance(X, responses, course, lap, self._style, rules, (vectors, states), losses)
