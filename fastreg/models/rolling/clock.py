"""Times and spans of time as exact numbers. Dates are integers, so that nanoseconds count."""

import datetime
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fastreg.data import options
from fastreg.data.arrays import as_frame, as_numbers, is_lazy
from fastreg.data.keys import as_series
from fastreg.data.times import DATE, in_utc, time_kind
from fastreg.jit.decorators import Array

_NANOSECONDS = {"W": 604_800 * 10**9, "D": 86_400 * 10**9, "h": 3600 * 10**9, "m": 60 * 10**9}
_NANOSECONDS |= {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_LONGEST = 2**63 - 1


class Times(NamedTuple):
    values: Array  # int64, float64, datetime64 in UTC, or timedelta64.
    name: Any = None
    zone: str | None = None


def ticks(times: Array) -> Array:
    return times.view(np.int64) if times.dtype.kind in "mM" else times


def _from_series(series: Any) -> Times:
    native, name = series.to_native(), None if series.name == "" else series.name
    if str(getattr(native, "dtype", "")).startswith("period"):
        return Times(native.dt.to_timestamp().to_numpy(), name)
    if zone := getattr(series.dtype, "time_zone", None):
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return Times(series.to_numpy(), name, zone)


def _exact(value: Any) -> Any:
    """pandas' times have nanoseconds, which NumPy would drop on reading them as Python's."""
    return value.to_numpy() if hasattr(value, "to_numpy") and value == value else in_utc(value)


def read_times(times: Any, n: int) -> Times:
    """A missing time is NaN or NaT."""
    if is_lazy(times):
        raise TypeError("this model needs times in memory: call times.compute() first")
    if (
        hasattr(type(times), "columns")
        and len(columns := list(as_frame(times).iter_columns())) == 1
    ):
        times = columns[0].to_native()
    series = as_series(times)
    found = Times(np.asarray(times)) if series is None else _from_series(series)
    if found.values.shape not in ((n,), (n, 1)):
        raise ValueError(f"X has {n} rows but times has shape {found.values.shape}")
    values = found.values.reshape(n)
    if values.dtype.kind == "O" and (kind := time_kind(values)):
        exact = list(map(_exact, values))
        unit = "ns" if any(getattr(value, "nanosecond", 0) for value in values) else "us"
        values = np.array(exact, f"{'M' if kind == DATE else 'm'}8[{unit}]")
    if values.dtype.kind in "mM":
        unit = np.datetime_data(values.dtype)[0]
        unit = unit if unit in _NANOSECONDS else "D" if unit in "YM" else "ns"
        values = values.astype(f"{values.dtype.kind}8[{unit}]", copy=False)
    elif values.dtype.kind in "iu" and values.max() <= _LONGEST:
        values = values.astype(np.int64, copy=False)
    else:
        values = as_numbers("times", values).astype(np.float64, copy=False)
        if np.isinf(values).any():
            raise ValueError(f"times contains infinity at row {np.isinf(values).argmax()}")
    return found._replace(values=values)


def as_span(name: str, span: Any, times: Array | None) -> Fraction:
    """A positive length of time, in the `ticks` of the times, or else in rows."""
    has_dates = times is not None and times.dtype.kind in "mM"
    if isinstance(span, str):
        raise TypeError(f"{name} must be a number or a timedelta, not the text {span!r}")
    if not isinstance(span, datetime.timedelta | np.timedelta64):
        number = options.number(name, span, above=True)
        exact = Fraction(int(span) if isinstance(span, int | np.integer) else number)
        if not has_dates:
            return exact
        nanoseconds = round(exact * _NANOSECONDS["D"])
    elif not has_dates:
        raise TypeError(f"{name} is a timedelta, so times must be given as dates or durations")
    else:
        given = span.to_numpy() if hasattr(span, "to_numpy") else np.timedelta64(span)
        unit, multiple = np.datetime_data(given.dtype)
        if unit not in _NANOSECONDS:
            raise ValueError(f"{name} must have a fixed length, in weeks or less, not {span!r}")
        nanoseconds = int(given.astype(np.int64)) * multiple * _NANOSECONDS[unit]
    if nanoseconds <= 0:
        raise ValueError(f"{name} must be positive, not {span!r}")
    assert times is not None
    return Fraction(nanoseconds, _NANOSECONDS[np.datetime_data(times.dtype)[0]])


def as_limit(span: Fraction | float, is_whole: bool) -> int | float:
    """The age at which a row leaves a window, for times that are whole numbers or not."""
    return math.ceil(min(span, _LONGEST)) if is_whole else float(span)
