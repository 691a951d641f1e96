"""Dates and durations, as numbers of days. A date counts from 1970 in UTC."""

import datetime
from typing import Any

import numpy as np

from fastreg.jit.decorators import Array

DATE, DURATION = "date", "duration"
_EPOCH, _DAY = np.datetime64(0, "D"), np.timedelta64(1, "D")


def is_gap(value: Any) -> bool:
    """Whether a Python value is None, NaN, NaT or pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def time_kind(array: Array) -> str | None:
    """DATE, DURATION or None. An array of objects is judged by its first value."""
    if array.dtype.kind != "O":
        return {"M": DATE, "m": DURATION}.get(array.dtype.kind)
    first = next((value for value in array.flat if np.ndim(value) or not is_gap(value)), None)
    if isinstance(first, datetime.date | np.datetime64):
        return DATE
    return DURATION if isinstance(first, datetime.timedelta | np.timedelta64) else None


def in_utc(value: Any) -> Any:
    if is_gap(value):
        return None
    if not isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        raise ValueError(f"{value!r} is no date or duration")
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    return value


def as_days(array: Array) -> Array:
    """An array that has a `time_kind`, as float64. A missing time is NaN."""
    is_date = time_kind(array) == DATE
    if array.dtype.kind == "O":
        values = list(map(in_utc, array.flat))
        array = np.array(values, "M8[us]" if is_date else "m8[us]").reshape(array.shape)
    return (array - _EPOCH if is_date else array) / _DAY


def as_dates(days: Array) -> Array:
    return _EPOCH + (days * 86_400e6).round().astype("m8[us]")
