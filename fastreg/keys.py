"""Group keys of any kind, as sorted distinct values and a code for each row."""

import contextlib
from typing import Any

import numpy as np

from fastreg.inputs import as_frame
from fastreg.kernels.jit import Array


def _is_missing(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_is_missing, key))
    return key is None or repr(key) == "<NA>" or key != key


def _code_objects(values: list[Any]) -> tuple[Array, Array]:
    distinct = list(dict.fromkeys(values))
    for key in distinct:
        if _is_missing(key):
            row = next(i for i, value in enumerate(values) if value is key)
            raise ValueError(f"groups has a missing key at row {row}")
    with contextlib.suppress(TypeError):  # Keys of mixed kinds keep the order they came in.
        distinct = sorted(distinct)
    position = {key: code for code, key in enumerate(distinct)}
    codes = np.fromiter(map(position.__getitem__, values), np.int64, len(values))
    return np.fromiter(distinct, object, len(distinct)), codes


def _code_integers(values: Array, least: Any) -> tuple[Array, Array]:
    """Without a sort, for integers that lie close together."""
    offsets = values - least
    present = np.bincount(offsets) > 0
    distinct = present.nonzero()[0]
    codes = offsets if len(distinct) == len(present) else (present.cumsum() - 1)[offsets]
    return distinct + least, codes


def as_keys(groups: Any, n: int) -> tuple[Array, Array]:
    """The distinct keys and each row's code. Several columns of keys make tuples."""
    if (frame := as_frame(groups)) is not None:
        groups = frame.rows() if len(frame.columns) > 1 else frame.to_numpy()
    if isinstance(groups, list | tuple):
        plain = set(map(type, groups)) in ({int}, {float})
        values = np.array(groups) if plain else np.fromiter(groups, object, len(groups))
    else:
        values = np.asarray(groups)
    if values.ndim not in (1, 2) or len(values) != n:
        raise ValueError(f"X has {n} rows but groups has shape {values.shape}")
    if values.ndim == 2:
        if values.shape[1] > 1:
            return _code_objects(list(map(tuple, values.tolist())))
        values = values[:, 0]
    if values.dtype.kind in "OUST":
        return _code_objects(values.tolist())
    if values.dtype.kind in "fmM" and (missing := np.isnan(values)).any():
        raise ValueError(f"groups has a missing key at row {missing.argmax()}")
    if np.can_cast(values.dtype, np.int64) and values.dtype != bool:
        least = int(values.min())
        if int(values.max()) - least < 4 * n:
            return _code_integers(values.astype(np.int64, copy=False), least)
    return np.unique(values, return_inverse=True)
