"""The state of gradient descent's chains: starting, resuming, reading and storing it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.kernels.storage import aligned
from fastreg.data.arrays import Data, as_scipy
from fastreg.data.designs import Compressed
from fastreg.data.options import require_room
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.sgd.kernels import entry_points as kernels
from fastreg.models.sgd.kernels import state as c
from fastreg.models.sgd.kernels.sampling import REPLACED
from fastreg.models.sgd.kernels.state import Rules

ALL_ROWS = np.empty(0, np.uint32)
_FIRST_STATE = np.zeros(c.SCALARS)
_FIRST_STATE[[c.SCALE, c.BOOST, c.BEST]] = 1.0, 1.0, np.inf
_PENDING = [c.L1_OWED, c.SCALE_SUM, c.INTERCEPT_SUM, c.AVERAGED, c.DRIFT, c.BANKED]


class Plan(NamedTuple):
    rules: Rules  # A batch of 0 means all the rows.
    sampling: int
    schedule: Callable[[Any], Any] | None

    @property
    def is_exact(self) -> bool:
        """Whether each step sees every row once. Then there is no noise to smooth, or shuffle."""
        return not self.rules.batch and self.sampling != REPLACED


class Validation(NamedTuple):
    data: Data
    rows: Array  # Empty for all.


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


def padded_shape(chains: int, rows: int, p: int) -> tuple[int, int, int]:
    """Stored vectors have no padding, because LANES varies with the processor."""
    return chains, rows, p + -p % LANES


def require_state(stored: dict[str, Any], n_targets: int, p: int) -> None:
    """Refuse a stored state that does not suit the data. The kernels trust its shapes."""
    try:
        vectors, states, levels = stored["vectors"], stored["states"], stored["levels"]
        count, rows, width = vectors.shape
        is_whole = (
            rows in (c.VECTORS, c.TEXTBOOK_VECTORS)
            and type(states) is np.ndarray
            and states.shape == (count, c.SCALARS)
            and states.dtype == _FIRST_STATE.dtype
            and (levels is None or levels.shape == (width,))
            and "setting" in stored
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        is_whole = False
    if not is_whole:
        raise ValueError("the model's state is not one that gradient descent stored: call fit")
    if count != n_targets:
        raise ValueError(f"y has {n_targets} targets, but earlier calls had {count}")
    if width != p:
        raise ValueError(f"X has {p} features, but the model's state has {width}")


class Chains:
    """Chains for each setting and target, on one chunk of data. They own copies of their state."""

    def __init__(
        self, data: Data, plan: Plan, vectors: Array, states: Array, levels: Array | None
    ) -> None:
        self.data, self.plan, self.n_targets = data, plan, data.y.shape[1]
        self.vectors, self.states, self.levels = vectors, states, levels

    @classmethod
    def fresh(cls, data: Data, plan: Plan, settings: list[Any], start: Array | None) -> "Chains":
        k, p, rules = data.y.shape[1], data.shape[1], plan.rules
        count, rows = len(settings) * k, c.VECTORS if rules.automatic else c.TEXTBOOK_VECTORS
        require_room(count * rows * p, f"{count:,} chains")
        states = np.empty((count, c.SCALARS))
        states[:] = _FIRST_STATE
        states[:, : c.INTERCEPT] = settings if k == 1 else np.repeat(settings, k, axis=0)
        shifts = rules.automatic and rules.fit_intercept and type(data.X) is Compressed
        levels = _far_levels(data.X) if shifts else None
        self = cls(data, plan, aligned(np.zeros, padded_shape(count, rows, p)), states, levels)
        if start is not None:
            self.move_to(np.tile(start, (len(settings), 1)))
        return self

    def move_to(self, fits: Array) -> None:
        """Go on from these fits, intercept last, with the same schedule and column scales."""
        p, vectors, states = fits.shape[1] - 1, self.vectors, self.states
        coefs, intercepts = fits[:, :p], fits[:, p]
        intercepts *= self.plan.rules.fit_intercept
        states[:, c.WARM] = self.losses(Validation(self.data, ALL_ROWS), fits) + 1e-300
        states[:, _PENDING], states[:, c.SCALE] = 0.0, 1.0
        vectors[:, c.COEF, :p], vectors[:, [c.PAID, c.SUMMED]] = coefs, 0.0
        if self.plan.rules.automatic:
            vectors[:, c.SMOOTHED, :p], vectors[:, c.OWED] = coefs, 0.0
            states[:, c.CENTRE_DOT] = (coefs * vectors[:, c.CENTRE, :p]).sum(axis=1)
        shift = states[:, c.CENTRE_DOT] + (0.0 if self.levels is None else coefs @ self.levels)
        states[:, c.INTERCEPT] = states[:, c.SMOOTHED_INTERCEPT] = intercepts + shift

    @classmethod
    def resumed(
        cls, data: Data, plan: Plan, settings: list[Any], stored: dict[str, Any]
    ) -> "Chains":
        """Continue from a state that has passed `require_state`."""
        vectors, states, p = stored["vectors"], stored["states"].copy(), data.shape[1]
        if plan.rules.automatic != (vectors.shape[1] == c.VECTORS):
            raise ValueError("eta0 cannot change to or from 'auto' within a stream: call fit")
        padded = aligned(np.zeros, padded_shape(*vectors.shape))
        padded[:, :, :p] = vectors
        if settings[0] != stored["setting"]:
            states[:, : c.INTERCEPT] = settings[0]
        states[:, c.STATUS] = c.RUNNING
        return cls(data, plan, padded, states, stored["levels"])

    def stored(self, first: int, setting: Any) -> dict[str, Any]:
        """The state of one setting's chains, as plain arrays."""
        own, p = slice(first, first + self.n_targets), self.data.shape[1]
        vectors, states = self.vectors[own, :, :p], self.states[own]
        return {"vectors": vectors, "states": states, "levels": self.levels, "setting": setting}

    def epochs(self) -> Array:
        return self.states[:, c.EPOCHS]

    def is_running(self) -> bool:
        return c.RUNNING in self.states[:, c.STATUS].tolist()

    def read(self) -> Array:
        """Each chain's coefficients, intercept last."""
        fits, plan = np.empty((len(self.states), self.data.shape[1] + 1)), self.plan
        kernels.read_chains(plan.rules, self.vectors, self.states, not plan.is_exact, fits)
        if self.levels is not None:
            fits[:, -1] -= fits[:, :-1] @ self.levels
        return fits

    def losses(self, on: Validation, fits: Array) -> Array:
        losses = np.empty(len(fits))
        kernels.mean_losses(on.data.X, on.data.responses, on.rows, self.plan.rules, fits, losses)
        return losses

    def review(self, scores: Array) -> Array:
        """End an epoch, judging by any held-out `scores`. Return the training losses."""
        losses = np.full(len(self.states), np.nan)
        kernels.review_chains(self.plan.rules, self.vectors, self.states, scores, losses)
        return losses
