"""Offsets, and the checks of y."""

from typing import Any

import numpy as np

from fastreg.data.arrays import Data, as_numbers, require_finite, require_one_target
from fastreg.data.designs import UNWEIGHTED
from fastreg.jit.decorators import Array
from fastreg.models.glm.families import Family
from fastreg.models.glm.samples import Sample


def _as_floats(name: str, values: Any) -> Array:
    """A masked value is NaN."""
    return as_numbers(name, np.ma.filled(values * 1.0, np.nan) if np.ma.isMA(values) else values)


def as_offsets(offset: Any, n: int, kept: Array | None = None, has_gaps: bool = False) -> Array:
    """For the rows that were `kept` of n. None gives an empty array."""
    if offset is None:
        return UNWEIGHTED
    offsets = _as_floats("offset", offset)
    if offsets.shape not in ((), (n,), (n, 1)):
        raise ValueError(f"X has {n} rows but offset has shape {offsets.shape}")
    offsets = np.ascontiguousarray(np.broadcast_to(offsets.ravel(), n), np.float64)
    if has_gaps or kept is not None:
        require_finite("offset", np.where(np.isnan(offsets), 0.0, offsets))
    else:
        require_finite("offset", offsets)
    return offsets if kept is None else offsets[kept]


def with_offset_gaps(y: Any, offset: Any, missing: str) -> Any:
    """With missing="drop", y with a gap wherever the offset has one."""
    if missing != "drop" or offset is None or y is None:
        return y
    y = _as_floats("y", y)
    return np.where(np.isnan(as_offsets(offset, len(y), has_gaps=True)), np.nan, y.T).T


def as_sample(data: Data, offset: Any, family: Family, n: int, kept: Array | None) -> Sample:
    """Check the y and the offsets of data that has been read."""
    require_one_target(data.y, "a GLM")
    require_finite("y", data.y)
    family.require_in_range(data.y[:, 0], kept)
    return Sample(data, as_offsets(offset, n, kept), family.loss)


def row_count(y: Any) -> int:
    return int(y.shape[0] if hasattr(y, "shape") else len(as_numbers("y", y)))
