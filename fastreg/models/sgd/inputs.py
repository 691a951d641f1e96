"""What gradient descent takes beside X and y: a starting point, and rows to validate on."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastreg.data import arrays, options
from fastreg.data.arrays import Data
from fastreg.data.labels import ByColumn, as_labelled, by_label, require_same_rows
from fastreg.data.reading import Intake, Reading, read_rows
from fastreg.jit.decorators import Array

ALL_ROWS = np.empty(0, np.uint32)
Seed = int | np.random.Generator | np.random.RandomState | None


class Subset(NamedTuple):
    data: Data
    rows: Array = ALL_ROWS


def is_penalised(penalty: str | None, alpha: ArrayLike) -> bool:
    return bool(penalty and np.any(alpha))


def _as_shape(name: str, given: ByColumn, shape: tuple[int, int]) -> Array:
    values, size = arrays.as_numbers(name, given), math.prod(shape)
    is_transposed = min(shape) > 1 and values.ndim > 1 and values.shape != shape
    if values.size != size or is_transposed or not np.isfinite(values).all():
        raise ValueError(
            f"Provided {name} does not match dataset: it must hold {size} finite "
            f"numbers, in a row for each target, not shape {values.shape}"
        )
    return values.reshape(shape)


def as_start(
    shape: tuple[int, ...],
    intake: Intake,
    coef: ByColumn | None,
    intercept: ByColumn | None,
    suffix: str,
) -> Array | None:
    """The starting coefficients, intercept last, for each target. Errors add `suffix` to a name."""
    if coef is None and intercept is None:
        return None
    (k, p), targets = shape, intake.targets
    start = np.zeros((k, p + 1))
    if coef is not None:
        name = f"coef{suffix}"
        if as_labelled(coef, intake.names) is not None:
            coef = intake.encoding._spread(coef) if intake.encoding else coef
            columns = by_label(name, coef, intake.names, p, 0.0)
            columns = [by_label(name, column, targets, k, 0.0, "y") for column in columns]
            coef = np.transpose([options.several(name, v, -math.inf, length=k) for v in columns])
        start[:, :p] = _as_shape(name, coef, (k, p))
    if intercept is not None:
        name = f"intercept{suffix}"
        start[:, p:] = _as_shape(name, by_label(name, intercept, targets, k, 0.0, "y"), (k, 1))
    return start


def training_rows(data: Data) -> Array:
    """The rows of positive weight, or ALL_ROWS."""
    if len(data.y) >= 2**32:
        raise ValueError("gradient descent takes under 2³² rows a call: use partial_fit on chunks")
    if not len(data.weights) or data.weights.all():
        return ALL_ROWS
    data.require_finite()  # The rows left out would never show their NaN.
    return np.flatnonzero(data.weights).astype(np.uint32)


def hold_out(data: Data, rows: Array, fraction: float, seed: int) -> tuple[Array, Subset]:
    """Split `training_rows` at random into those to train on and those to validate on."""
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
    return rows[held:], Subset(data, rows[:held])


def as_validation(
    data: Data, intake: Intake, X: Any, y: ArrayLike | None, weights: ArrayLike | None
) -> Subset:
    """Check the user's validation data against the training data. An unseen level has no term."""
    if X is None or y is None:
        raise ValueError("X_val and y_val must be given together")
    require_same_rows(X_val=X, y_val=y, sample_weight_val=weights)
    y = arrays.match_targets(y, intake.targets, "y_val")
    try:
        held = read_rows(X, y, weights, Reading(intake.missing), intake).encoded(
            intake.encoding, "csr"
        )
    except ValueError as error:
        raise ValueError(f"in X_val and y_val: {error}") from None
    if held.shape[1] != data.shape[1]:
        raise ValueError(f"X_val has {held.shape[1]} features, but the fit has {data.shape[1]}")
    if held.y.shape[1] != data.y.shape[1]:
        raise ValueError(f"y_val has {held.y.shape[1]} targets, but y has {data.y.shape[1]}")
    arrays.require_finite("X_val", held.X, data.names)
    arrays.require_finite("y_val", held.y)
    return Subset(held)
