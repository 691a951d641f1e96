"""Group keys of any kind, as sorted distinct values and a code for each row."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg.data.arrays import as_frame, is_lazy, select_columns
from fastreg.data.labels import Names, require_names
from fastreg.jit.decorators import Array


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


def _key_frame(groups: Any) -> Any:
    """A narwhals view of a frame, or of a pandas MultiIndex whose levels have names."""
    if getattr(groups, "nlevels", 1) > 1 and None not in groups.names:
        groups = groups.to_frame(index=False)
    return as_frame(groups)


def key_names(groups: Any) -> Names:
    """The names of several columns of keys."""
    frame = _key_frame(groups)
    return tuple(frame.columns) if frame is not None and len(frame.columns) > 1 else None


def _from_list(keys: Sequence[Any]) -> Array:
    kinds = set(map(type, keys))
    if kinds <= {int} or kinds == {float}:
        with contextlib.suppress(OverflowError):  # Left to choose, NumPy would round to floats.
            return np.array(keys, np.int64 if int in kinds else np.float64)
    return np.fromiter(map(tuple, keys) if kinds == {list} else keys, object, len(keys))


def as_keys(groups: Any, n: int, expected: Names = None) -> tuple[Array, Array]:
    """The distinct keys and each row's code.

    Several columns of keys make tuples, and a frame's are put in `expected` order.
    """
    if is_lazy(groups):
        raise TypeError("this model needs groups in memory: call groups.compute() first")
    if (frame := _key_frame(groups)) is not None:
        if expected is not None:
            require_names("groups", frame.columns, expected, "key")
            frame = as_frame(select_columns(frame, expected))
        groups = frame.rows() if len(frame.columns) > 1 else frame.to_numpy()
    values = _from_list(groups) if isinstance(groups, list | tuple) else np.asarray(groups)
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
