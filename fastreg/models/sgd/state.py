"""The models that a call trains: starting, resuming, reading and storing their state."""

from typing import Self

import numpy as np

from fastreg.core.kernels.storage import aligned
from fastreg.core.records import per_target
from fastreg.data.arrays import Data, as_compressed, as_scipy
from fastreg.data.designs import Compressed, Table
from fastreg.data.options import require_room
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.sgd.inputs import Subset
from fastreg.models.sgd.kernels import entry_points
from fastreg.models.sgd.kernels import state as at
from fastreg.models.sgd.kernels.state import State
from fastreg.models.sgd.records import History, SGDFit, StoredState
from fastreg.models.sgd.settings import Settings

_FIRST_SCALARS = np.zeros(at.N_SCALARS)
_FIRST_SCALARS[[at.SCALE, at.RATE_BOOST, at.BEST_SCORE]] = 1.0, 1.0, np.inf
_SETTING = slice(at.RATE, at.OPTIMAL_ALPHA + 1)
_LAZY = [at.L1_OWED, at.SCALE_SUM, at.INTERCEPT_SUM, at.AVERAGED_STEPS, at.DRIFT, at.PENDING_RATE]


def _far_offsets(X: Compressed | Table) -> Array | None:
    """Offsets for sparse columns, such as timestamps, that are too far out to centre implicitly."""
    if isinstance(X, Table):
        X = as_compressed(X.take(slice(64)))
    first = slice(X.starts[0], X.starts[1])
    candidates = X.indices[first][np.abs(X.values[first]) > 1e4]
    if not len(candidates):
        return None
    head = as_scipy(X, "csr")[:64][:, candidates].toarray()
    offsets = np.zeros(X.n_columns)
    offsets[candidates] = head[0] * (np.abs(head[0]) > 1e4 * np.ptp(head, axis=0))
    return offsets if offsets.any() else None


def padded_shape(n_models: int, n_vectors: int, p: int) -> tuple[int, int, int]:
    """Stored vectors have no padding, because LANES varies with the processor."""
    return n_models, n_vectors, p + -p % LANES


def require_state(stored: StoredState, n_targets: int, p: int, automatic: bool) -> None:
    """Refuse a stored state that does not suit the data or update. The kernels trust its shapes."""
    try:
        (count, n_vectors, width), scalars = stored["vectors"].shape, stored["states"]
        is_whole = (
            n_vectors in (at.N_AUTOMATIC_VECTORS, at.N_TEXTBOOK_VECTORS)
            and type(scalars) is np.ndarray
            and scalars.shape == (count, at.N_SCALARS)
            and scalars.dtype == _FIRST_SCALARS.dtype
            and (stored["levels"] is None or stored["levels"].shape == (width,))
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
    if automatic != (n_vectors == at.N_AUTOMATIC_VECTORS):
        raise ValueError("eta0 cannot change to or from 'auto' within a stream: call fit")


def spread(values: Array, places: Array, p: int) -> Array:
    """Values along a last axis of columns, moved to their `places` among p. -1 is no place."""
    moved = np.zeros((*values.shape[:-1], p + 1))
    moved[..., places] = values
    return moved[..., :p]


def with_new_columns(stored: StoredState, places: Array, p: int) -> StoredState:
    """The state, as if the columns that are new had been there all along, and zero."""
    offsets = None if stored["levels"] is None else spread(stored["levels"], places, p)
    return {**stored, "vectors": spread(stored["vectors"], places, p), "levels": offsets}


class Models:
    """A model for each point of the settings' grid and each target, with targets varying fastest.

    Their "fits" are an array with a row of coefficients for each, intercept last.
    """

    def __init__(
        self, data: Data, settings: Settings, states: State, offsets: Array | None
    ) -> None:
        self.data, self.settings, self.rules = data, settings, settings.rules
        self.states, self.offsets = states, offsets
        self.vectors, self.scalars = states

    @classmethod
    def fresh(cls, data: Data, settings: Settings) -> Self:
        k, p, rules, grid = data.y.shape[1], data.shape[1], settings.rules, settings.grid
        count = len(grid) * k
        n_vectors = at.N_AUTOMATIC_VECTORS if rules.automatic else at.N_TEXTBOOK_VECTORS
        require_room(count * n_vectors * p, f"{count:,} models")
        scalars = np.empty((count, at.N_SCALARS))
        scalars[:] = _FIRST_SCALARS
        scalars[:, _SETTING] = grid if k == 1 else np.repeat(grid, k, axis=0)
        centres_implicitly = (
            rules.automatic and rules.fit_intercept and type(data.X) is not np.ndarray
        )
        states = State(aligned(np.zeros, padded_shape(count, n_vectors, p)), scalars)
        return cls(data, settings, states, _far_offsets(data.X) if centres_implicitly else None)

    @classmethod
    def resumed(cls, data: Data, settings: Settings, stored: StoredState) -> Self:
        """Continue from a copy of a state that has passed `require_state`."""
        vectors = aligned(np.zeros, padded_shape(*stored["vectors"].shape))
        vectors[:, :, : data.shape[1]], scalars = stored["vectors"], stored["states"].copy()
        if settings.grid[0] != stored["setting"]:
            scalars[:, _SETTING] = settings.grid[0]
        scalars[:, at.STATUS] = at.RUNNING
        return cls(data, settings, State(vectors, scalars), stored["levels"])

    def move_to(self, start: Array) -> None:
        """Go on from a fit for each target, with the same schedule and column scales."""
        fits, (vectors, scalars) = np.tile(start, (len(self.settings.grid), 1)), self.states
        coefs, intercepts, p = fits[:, :-1], fits[:, -1], self.data.shape[1]
        intercepts *= self.rules.fit_intercept
        scalars[:, at.START_LOSS] = self.losses(Subset(self.data), fits) + 1e-300
        scalars[:, _LAZY], scalars[:, at.SCALE] = 0.0, 1.0
        vectors[:, at.COEF, :p], vectors[:, [at.L1_PAID, at.COEF_SUM]] = coefs, 0.0
        if self.rules.automatic:
            vectors[:, at.SMOOTHED, :p], vectors[:, at.COLUMN_L1_OWED] = coefs, 0.0
            scalars[:, at.CENTRE_DOT] = (coefs * vectors[:, at.CENTRE, :p]).sum(axis=1)
        shift = scalars[:, at.CENTRE_DOT] + (0.0 if self.offsets is None else coefs @ self.offsets)
        scalars[:, at.INTERCEPT] = scalars[:, at.SMOOTHED_INTERCEPT] = intercepts + shift

    def are_running(self) -> bool:
        """Whether any has yet to stop."""
        return at.RUNNING in self.scalars[:, at.STATUS].tolist()

    def fits(self) -> Array:
        fits = np.empty((len(self.scalars), self.data.shape[1] + 1))
        entry_points.read_fits(self.rules, *self.states, not self.settings.is_deterministic, fits)
        if self.offsets is not None:
            fits[:, -1] -= fits[:, :-1] @ self.offsets
        return fits

    def losses(self, subset: Subset, fits: Array) -> Array:
        (data, rows), losses = subset, np.empty(len(fits))
        entry_points.mean_losses(data.X, data.responses, rows, self.rules, fits, losses)
        return losses

    def end_epoch(self, validation: Array | None = None) -> Array:
        """Stop the models that have stalled, judging by any `validation` losses.

        Return the training losses, as 1 × models. A model that had stopped has NaN for both.
        """
        losses = np.full(len(self.scalars), np.nan) if validation is None else validation.copy()
        entry_points.end_epochs(self.rules, self.states, losses)
        return losses[None]

    def records(
        self, fits: Array, losses: Array, validation: Array | None = None, path: Array | None = None
    ) -> list[SGDFit]:
        """A record for each point of the grid. The losses and `path` have epochs first."""
        k, p, grid, records = self.data.y.shape[1], self.data.shape[1], self.settings.grid, []
        for index, setting in enumerate(grid):
            own = slice(index * k, index * k + k)
            squeezed = own if k > 1 else index  # With one target, the history has no axis for it.
            n_iter = len(losses) if len(grid) == 1 else int(self.scalars[own, at.EPOCHS].max())
            held_out = coefs = intercepts = best = None
            if validation is not None:
                held_out = validation[:n_iter, squeezed]
                best = np.nanargmin(held_out, axis=0) if k > 1 else int(np.nanargmin(held_out))
            if path is not None:
                points = path[: n_iter + 1, squeezed]
                coefs, intercepts = points[..., :-1], points[..., -1]
            history = History(losses[:n_iter, squeezed], held_out, coefs, intercepts)
            coef = per_target(np.ascontiguousarray(fits[own, :-1]))
            intercept = per_target(fits[own, -1])
            vectors, scalars = self.vectors[own, :, :p], self.scalars[own]
            state = StoredState(
                vectors=vectors, states=scalars, levels=self.offsets, setting=setting
            )
            records.append(SGDFit(coef, intercept, self.data.names, n_iter, best, history, state))
        return records
