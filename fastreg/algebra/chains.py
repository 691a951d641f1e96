"""Running chains of gradient descent: epochs, validation, history and divergence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg.algebra.sparse import shifted
from fastreg.inputs import Data, as_scipy
from fastreg.kernels import chain as c
from fastreg.kernels import sgd as kernels
from fastreg.kernels import threads
from fastreg.kernels.batches import SPARE, run_large_batches
from fastreg.kernels.chain import Rules
from fastreg.kernels.epochs import IN_ORDER, REPLACED, Lap, draw_order, gather_rows
from fastreg.kernels.jit import Array
from fastreg.kernels.polish import SPACE_ROWS, polish
from fastreg.kernels.simd import LANES
from fastreg.kernels.storage import Compressed, Design, aligned_zeros
from fastreg.kernels.upkeep import AutomaticBatches, AutomaticRows, TextbookBatches, TextbookRows
from fastreg.options import require_room

_LARGE_BATCH = 2**15  # Entries in a batch that is summed in shares.
_NO_RATES, _NO_ROWS, _NO_ORDERS = np.empty(0), np.empty(0, np.uint32), np.empty((1, 0), np.uint32)
_NO_LOSSES = np.empty((0, 0))
_GATHERED = 2**18  # Entries of a column-major X that are copied into rows at a time.
_STYLES = (TextbookRows, TextbookBatches), (AutomaticRows, AutomaticBatches)
_ONE_ROW = TextbookRows(0), AutomaticRows(0)
_FIRST_STATE = np.zeros(c.SCALARS)
_FIRST_STATE[[c.SCALE, c.BOOST, c.BEST]] = 1.0, 1.0, np.inf


class Plan(NamedTuple):
    rules: Rules  # A batch of 0 means all the rows.
    sampling: int
    schedule: Callable[[Any], Any] | None


class Validation(NamedTuple):
    data: Data
    rows: Array  # Empty for all.


class Log(NamedTuple):
    """Epochs × chains. `fits` has a last axis of coefficients, and begins with the start."""

    train: Array
    validation: Array | None = None
    fits: Array | None = None


def _scheduled_rates(schedule: Callable[[Any], Any], first: int, count: int) -> Array:
    steps = np.arange(first, first + count, dtype=np.float64)
    try:
        rates = np.array(np.broadcast_to(schedule(steps), count), np.float64)
    except (TypeError, ValueError, IndexError):  # It takes one number at a time.
        rates = np.array([schedule(step) for step in range(first, first + count)], np.float64)
    if (bad := ~((rates >= 0) & (rates < np.inf))).any():
        at = bad.argmax()
        raise ValueError(
            f"learning_rate gave {rates[at]} at step {first + at}: need a finite rate ≥ 0"
        )
    return rates


def _far_levels(X: Compressed) -> Array | None:
    """The levels of sparse columns, such as timestamps, too far out to centre implicitly."""
    first = slice(X.starts[0], X.starts[1])
    candidates = X.indices[first][np.abs(X.values[first]) > 1e4]
    if not len(candidates):
        return None
    head = as_scipy(X, "csr")[:64][:, candidates].toarray()
    levels = np.zeros(X.n_columns)
    levels[candidates] = head[0] * (np.abs(head[0]) > 1e4 * np.ptp(head, axis=0))
    return levels if levels.any() else None


def _is_spread(X: Design) -> bool:
    """Whether the values of a row lie apart in memory."""
    return type(X) is np.ndarray and X.strides[1] != X.itemsize and X.shape[1] > 1


def _in_rows(X: Design) -> Design:
    """X, copied into rows of adjacent values if it is small or has just one."""
    return np.ascontiguousarray(X) if _is_spread(X) and (X.size <= _GATHERED or len(X) == 1) else X


def step_once(
    data: Data, plan: Plan, setting: Any, stored: dict[str, Any]
) -> tuple[Array, Any] | None:
    """Continue a stream by one row in one kernel call: the result of that, and the new state.

    Returns None for anything unusual, divergence included, which `Chains` then deals with.
    """
    rules, old = plan.rules, stored["vectors"]
    chains, rows, p = old.shape
    is_plain = (
        data.y.size == chains == rules.batch == 1 and plan.schedule is stored["levels"] is None
    )
    if not is_plain or setting != stored["setting"] or rules.automatic != (rows == c.VECTORS):
        return None
    vectors, states, out = (
        np.zeros((1, rows, p + -p % LANES)),
        stored["states"].copy(),
        np.empty((1, p + 2)),
    )
    vectors[:, :, :p] = old
    style = _ONE_ROW[rules.automatic]
    if kernels.step_once(_in_rows(data.X), data[1:3], style, rules, (vectors, states), out) > 100:
        return None
    return out[0], {**stored, "vectors": vectors[:, :, :p], "states": states}


class Chains:
    """Chains for each setting and target, on one chunk of data. They own copies of their state."""

    fits: Array
    log: Log

    def __init__(
        self, data: Data, plan: Plan, vectors: Array, states: Array, levels: Array | None
    ) -> None:
        self.n_targets, self.states = data.y.shape[1], states
        self._plan, self._rules, self._vectors, self._levels = plan, plan.rules, vectors, levels
        self._data, self._is_exact = data, False
        self._X = _in_rows(data.X) if levels is None else shifted(data.X, levels, "csr")

    @classmethod
    def fresh(cls, data: Data, plan: Plan, settings: list[Any], start: Array | None) -> "Chains":
        k, p, rules = data.y.shape[1], data.shape[1], plan.rules
        shape = (
            len(settings) * k,
            c.VECTORS if rules.automatic else c.TEXTBOOK_VECTORS,
            p + -p % LANES,
        )
        require_room(shape[0] * shape[1] * shape[2], f"{shape[0]:,} chains")
        states = np.empty((shape[0], c.SCALARS))
        states[:] = _FIRST_STATE
        states[:, : c.INTERCEPT] = settings if k == 1 else np.repeat(settings, k, axis=0)
        shifts = rules.automatic and rules.fit_intercept and type(data.X) is Compressed
        self = cls(
            data, plan, aligned_zeros(shape), states, _far_levels(data.X) if shifts else None
        )
        if start is not None:
            start = np.tile(start, (len(settings), 1))
            start[:, p] *= rules.fit_intercept
            states[:, c.WARM] = self._losses(Validation(data, _NO_ROWS), start) + 1e-300
            intercepts = start[:, p] + (
                0.0 if self._levels is None else start[:, :p] @ self._levels
            )
            states[:, c.INTERCEPT] = states[:, c.SMOOTHED_INTERCEPT] = intercepts
            self._vectors[:, c.COEF, :p] = start[:, :p]
            if rules.automatic:
                self._vectors[:, c.SMOOTHED, :p] = start[:, :p]
        return self

    @classmethod
    def resumed(
        cls, data: Data, plan: Plan, settings: list[Any], stored: dict[str, Any]
    ) -> "Chains":
        vectors, states, p = stored["vectors"], stored["states"].copy(), data.shape[1]
        if len(states) != data.y.shape[1]:
            raise ValueError(
                f"y has {data.y.shape[1]} targets, but earlier calls had {len(states)}"
            )
        if plan.rules.automatic != (vectors.shape[1] == c.VECTORS):
            raise ValueError("eta0 cannot change to or from 'auto' within a stream: call fit")
        padded = aligned_zeros(
            (*vectors.shape[:2], p + -p % LANES)
        )  # LANES varies with the processor.
        padded[:, :, :p] = vectors
        if settings[0] != stored["setting"]:
            states[:, : c.INTERCEPT] = settings[0]
        states[:, c.STATUS] = c.RUNNING
        return cls(data, plan, padded, states, stored["levels"])

    def stored(self, first: int, setting: Any) -> dict[str, Any]:
        """The state of one setting's chains, as plain arrays."""
        own, p = slice(first, first + self.n_targets), self.fits.shape[1] - 1
        vectors, states = self._vectors[own, :, :p], self.states[own]
        return {"vectors": vectors, "states": states, "levels": self._levels, "setting": setting}

    def epochs(self) -> Array:
        return self.states[:, c.EPOCHS]

    def is_running(self) -> bool:
        return c.RUNNING in self.states[:, c.STATUS].tolist()

    def _read(self) -> Array:
        fits = np.empty((len(self.states), self._data.shape[1] + 1))
        kernels.read_chains(self._rules, self._vectors, self.states, not self._is_exact, fits)
        if self._levels is not None:
            fits[:, -1] -= fits[:, :-1] @ self._levels
        return fits

    def _losses(self, on: Validation, fits: Array) -> Array:
        losses = np.empty(len(fits))
        kernels.mean_losses(on.data.X, on.data[1:3], on.rows, self._rules, fits, losses)
        return losses

    def _prepare(self, pool: Array, seed: int, one_epoch: bool) -> None:
        X, rules, sampling = self._X, self._rules, self._plan.sampling
        length = len(pool) or len(self._data.y)
        # A full batch has no noise to smooth, and no use for a shuffle.
        self._is_exact = not rules.batch and sampling != REPLACED
        if not rules.batch or rules.batch > length:
            self._rules = rules._replace(batch=length)
        if self._is_exact or length == 1:
            sampling = IN_ORDER
        self._pool, self._orders = pool, _NO_ORDERS
        self._lap = Lap(0, length, length, 0, 1, True, False, sampling, seed, False)
        self._row_size = len(X.values) / X.n_rows + 1 if type(X) is Compressed else X.shape[1]
        self._row_work = 200 + 8 * self._row_size
        # Long rows need less notice, since each brings many cache lines.
        lead = 4 if type(X) is Compressed else max(4, min(32, 1024 // X.shape[1]))
        self._style = _STYLES[rules.automatic][self._plan.rules.batch != 1](lead)
        entries, width = self._rules.batch * self._row_size, self._vectors.shape[2]
        self._has_large_batches = self._rules.batch > 1 and entries >= max(_LARGE_BATCH, width)
        self._gathers = _is_spread(X) and not self._has_large_batches
        if sampling != IN_ORDER:
            draws_ahead = not (one_epoch or self._has_large_batches or self._gathers)
            self._orders = np.empty((1 + draws_ahead, length), np.uint32)
            self._draw(self._lap)

    def _draw(self, lap: Lap) -> None:
        for span in threads.spans(lap.length, 100):
            draw_order(self._pool, self._orders[0], Lap(span.start, span.stop, *lap[2:]))

    def _shares(self, rows: int) -> tuple[Array, float]:
        """Zeroed sums for each share of a large batch, and the work that it counts as."""
        work = 10 * rows * self._row_work  # Regions in a row start fast, so less will do.
        width = self._vectors.shape[2]
        shares = threads.task_count(work, int(rows * self._row_size / width) // 4)
        return aligned_zeros((shares, width + SPARE)), work

    def _one_target(self, chain: int) -> tuple[Design, Any]:
        return self._X, (self._data.y[:, chain % self.n_targets :], self._data.weights)

    def _run(self, lap: Lap, losses: Array) -> int:
        """Run a lap that fits one call, and return the epochs run."""
        X, rules, rates = self._X, self._rules, _NO_RATES
        order = self._pool if lap.sampling == IN_ORDER else self._orders[0]
        if self._plan.schedule:
            count = -(-(lap.stop - lap.start) // rules.batch)
            rates = _scheduled_rates(self._plan.schedule, int(self.states[:, c.STEPS].max()), count)
        if self._has_large_batches:
            parts, work = self._shares(rules.batch)
            for i in np.flatnonzero(self.states[:, c.STATUS] == c.RUNNING).tolist():
                chain, run = (self._vectors[i], self.states[i]), run_large_batches.sized(work)
                run(*self._one_target(i), (order, rates), lap, self._style, rules, chain, parts)
            return 1
        if self._gathers:
            rows = np.empty((lap.stop - lap.start, X.shape[1]), X.dtype)
            work = 50 * rows.size
            gather_rows.sized(work)(X, order, lap.start, rows, min(64, len(rows)))
            X, lap = rows, lap._replace(is_gathered=True)
        side_by_side = len(self.states) > 1 or len(self._orders) > 1
        advance = kernels.run_chains.sized((lap.stop - lap.start) * self._row_work * side_by_side)
        course, chains = (self._pool, self._orders, rates), (self._vectors, self.states)
        return advance(X, self._data[1:3], course, lap, self._style, rules, chains, losses)

    def _epoch(self, epoch: int) -> None:
        """Run one epoch in calls short enough to interrupt, without reviewing it."""
        lap, batch = self._lap, self._rules.batch
        if epoch:
            lap = lap._replace(epoch=epoch, learning=False)
            if len(self._orders) == 1 and lap.sampling != IN_ORDER:
                self._draw(lap)
        # A schedule's rates and gathered rows are held for a call, so they get shorter ones.
        work = max(
            batch * self._row_work * len(self.states),
            3e4 * bool(self._plan.schedule),
            self._gathers * threads.CALL_WORK * batch * self._row_size / _GATHERED,
        )
        for span in threads.spans(-(-lap.length // batch), work):
            self._run(
                Lap(span.start * batch, min(span.stop * batch, lap.length), *lap[2:]), _NO_LOSSES
            )

    def _polish(self) -> None:
        """Check each chain that has stalled. One that is still gaining at the limit runs on."""
        rules, length, style = self._rules, self._lap.length, AutomaticBatches(self._style.lead)
        parts, work = self._shares(length)
        pass_work = length * self._row_work + 100 * parts.shape[1]
        for i, state in enumerate(self.states):
            if state[c.STATUS] != c.CONVERGED:
                continue
            room, chain = (np.zeros((SPACE_ROWS, parts.shape[1])), parts), (self._vectors[i], state)
            left = 100 + 5 * rules.max_iter
            while left > 0:
                plan = not self._is_exact, min(left, 1 + int(threads.CALL_WORK / pass_work))
                if polish.sized(work)(
                    *self._one_target(i), self._pool, style, rules, chain, room, plan
                ):
                    break
                left -= plan[1]
            else:
                state[c.STATUS] = c.RUNNING

    def _review(self, scores: Array) -> Array:
        losses = np.full(len(self.states), np.nan)
        kernels.review_chains(self._rules, self._vectors, self.states, scores, losses)
        return losses

    def _finish(self, losses: Array, may_lag: bool = False) -> None:
        """Refuse NaN in the data, and a fit that is far worse than predicting zero.

        An automatic stream `may_lag` behind a sudden change in its data, which is no fault.
        """
        rules, rows = self._rules, self._lap.length
        excess = kernels.worst_excess(rules, self.states, losses)
        if excess == np.inf:
            self._data.require_finite()
            if rules.automatic:
                self._data.refuse_values()
        elif may_lag:
            return
        elif excess > 2 or (rows < 1000 and not rules.automatic):
            losses = self._losses(Validation(self._data, self._pool), self.fits)
            excess = kernels.worst_excess(rules, self.states, losses)
        if excess > (10 if rows >= 30 else 1e3):
            advice = "use eta0='auto' with the default schedule, lower the rate, or standardise X"
            advice = "shuffle the rows, or raise max_iter" if rules.automatic else advice
            raise ValueError(f"gradient descent diverged: {advice}")

    def stream(self, pool: Array, seed: int) -> None:
        """Run one epoch that never counts as convergence."""
        self._prepare(pool, (seed + int(self.states[0, c.ROWS])) % 2**63, True)
        self.states[:, c.USUAL_NORM] = 0.0
        losses = np.empty((1, len(self.states)))
        if self._fits_one_call():
            self._run(self._lap._replace(reviewing=True), losses)
        else:
            self._epoch(0)
            losses[0] = self._review(np.full(len(self.states), np.nan))
        self.fits, self.log = self._read(), Log(losses)
        self._finish(losses[0], self._rules.automatic)

    def _fits_one_call(self) -> int:
        """How many whole epochs one call may run and review."""
        if self._plan.schedule or self._has_large_batches or self._gathers:
            return 0
        return int(threads.CALL_WORK / (self._lap.length * self._row_work * len(self.states) + 1e4))

    def train(
        self,
        pool: Array,
        seed: int,
        validation: Validation | None,
        keep_fits: bool,
        advance: Callable[[int], object],
    ) -> None:
        """Run epochs until every chain has stopped, or to the limit."""
        limit, count = self._rules.max_iter, len(self.states)
        self._prepare(pool, seed, limit == 1)
        if self._lap.sampling != IN_ORDER or self._is_exact:  # Each batch is a fair sample.
            self.states[:, c.USUAL_NORM] = 1.5 * (self._data.shape[1] + 1)
        at_once = 0 if validation or keep_fits else min(self._fits_one_call(), 256)
        train, held, fits = [], [], [self._read()] if keep_fits else []
        epoch, scores, least = 0, np.full(count, np.nan), np.inf
        best = None
        while epoch < limit and (not epoch or self.is_running()):
            if at_once:
                repeats = min(at_once, limit - epoch)
                losses = np.full((repeats, count), np.nan)
                lap = Lap(*self._lap[:3], epoch, repeats, not epoch, True, *self._lap[-3:])
                train.append(losses[: self._run(lap, losses)])
            else:
                running = self.states[:, c.STATUS] == c.RUNNING
                self._epoch(epoch)
                if validation or keep_fits:
                    latest = self._read()
                    fits += [latest] * keep_fits
                if validation:
                    scores = np.where(running, self._losses(validation, latest), np.nan)
                    best = np.where(
                        (scores < least)[:, None], latest, latest if best is None else best
                    )
                    least = np.fmin(least, scores)
                    held.append(scores)
                train.append(self._review(scores)[None])
            epoch += len(train[-1])
            advance(len(train[-1]))
        if self._rules.automatic and self._rules.tol >= 0 and not validation:
            self._polish()
        self.fits = self._read() if best is None else best
        if keep_fits and not validation:
            last = np.arange(len(fits))[:, None, None] >= self.epochs()[:, None]
            fits = list(np.where(last, self.fits, fits))
        losses = np.concatenate(train) if len(train) > 1 else train[0]
        self.log = Log(losses, np.array(held) if held else None, np.array(fits) if fits else None)
        if validation and not np.isfinite(least).all():
            self._data.require_finite()
        self._finish(
            losses[-1] if count == 1 else losses[self.epochs().astype(int) - 1, range(count)]
        )
