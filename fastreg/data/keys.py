"""Group keys of any kind, as sorted distinct values and a code for each row."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.arrays import as_frame, is_lazy
from fastreg.data.categories import MISSING, code_column
from fastreg.data.hashing import code_rows
from fastreg.data.labels import Names, require_names, require_same_rows
from fastreg.data.times import is_gap
from fastreg.jit import threads
from fastreg.jit.decorators import Array

_THREADED_ROWS = 100_000  # From here, several key columns are coded side by side.
_SAMPLE = 2048  # Rows.


class Keys(NamedTuple):
    """The groups that some key columns make, in sorted order."""

    columns: tuple[Array, ...]  # For each key column, its value in each group.
    codes: Array  # Each row's group, or MISSING.
    names: Names = None

    @property
    def n_groups(self) -> int:
        return len(self.columns[0])

    def distinct(self) -> Array:
        """A key for each group. Several columns make tuples."""
        if len(self.columns) == 1:
            return self.columns[0]
        rows = zip(*map(as_objects, self.columns), strict=True)
        return np.fromiter(rows, object, self.n_groups)


def as_objects(values: Array) -> list[Any]:
    """As `tolist`, which would turn nanoseconds into integers."""
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns":
        coarse = values.astype(f"{values.dtype.kind}8[us]")
        return [a if a != b else b.item() for a, b in zip(values, coarse, strict=True)]
    return values.tolist()


def from_objects(values: Sequence[Any]) -> Array:
    """Integers or floats as such, and anything else as objects."""
    kinds = set(map(type, values))
    if kinds <= {int} or kinds == {float}:
        with contextlib.suppress(OverflowError):  # Left to choose, NumPy would round to floats.
            return np.array(values, np.int64 if int in kinds else np.float64)
    return np.fromiter(map(tuple, values) if kinds == {list} else values, object, len(values))


def _is_missing(key: Any) -> bool:
    return any(map(_is_missing, key)) if isinstance(key, tuple) else is_gap(key)


def _sorted(values: Array, codes: Array, is_used: Array | None = None) -> Keys:
    """From distinct values in any order. Gaps, and values that are not used, are left out."""
    if values.dtype.kind == "O":
        objects = values.tolist()
        is_known = np.array([type(key) is str or not _is_missing(key) for key in objects], bool)
    else:
        is_known = values == values
    order = np.flatnonzero(is_known if is_used is None else is_known & is_used)
    if values.dtype.kind != "O":
        order = order[values[order].argsort()]
    else:
        with contextlib.suppress(TypeError):  # Keys of mixed kinds keep the order they came in.
            order = np.array(sorted(order.tolist(), key=objects.__getitem__), np.int64)
    if len(order) < len(values) or np.count_nonzero(order[1:] < order[:-1]):
        ranks = np.full(len(values) + 1, MISSING)  # A MISSING code reads the last.
        ranks[order] = np.arange(len(order))
        codes = ranks.take(codes)
    return Keys((values[order],), codes.astype(np.int64, copy=False))


def _of_levels(values: Array, codes: Array) -> Keys:
    """From a library's own codes, among which a declared level may have no row."""
    is_used = np.zeros(len(values) + 1, bool)
    is_used[codes := codes.astype(np.int64, copy=False)] = True
    return _sorted(values, codes, is_used[:-1])


def _addresses(objects: Array) -> Array:
    return np.frombuffer(objects.tobytes(), np.uintp).astype(np.uint64, copy=False)


def _shares_objects(values: Array) -> bool:
    """Whether rows point to the same few objects, as text that was read from a file does."""
    sample = _addresses(values[:_SAMPLE]) if values.dtype.kind == "O" else ()
    return len(sample) == _SAMPLE and len(np.unique(sample)) < 0.75 * _SAMPLE


def _code_objects(values: Array) -> Keys:
    objects = values.tolist()
    places = {key: code for code, key in enumerate(dict.fromkeys(objects))}
    codes = np.fromiter(map(places.__getitem__, objects), np.int64, len(objects))
    return _sorted(np.fromiter(places, object, len(places)), codes)


def _code_array(values: Array) -> Keys:
    kind = values.dtype.kind
    if kind in "US":
        width = max(-(-values.itemsize // 8), 1)
        bits = np.ascontiguousarray(values, f"{kind}{width * (2 if kind == 'U' else 8)}")
    elif kind in "biumM":
        bits = values if values.itemsize == 8 else values.astype(np.int64)
    elif kind == "f" and values.itemsize <= 8:
        bits = np.add(values, 0.0, dtype=np.float64)  # The sum makes -0.0 the same as 0.0.
    elif _shares_objects(values):  # Comparing addresses is ten times as fast as comparing text.
        firsts, codes = code_rows(_addresses(values)[:, None])
        keys = _code_objects(values[firsts])
        return keys._replace(codes=keys.codes.take(codes))
    elif kind in "OT":
        return _code_objects(values)
    else:
        return _sorted(*np.unique(values, return_inverse=True))
    firsts, codes = code_rows(bits[:, None].view(np.uint64))
    keys, is_narrow = _sorted(values[firsts], codes), kind in "iu" and values.itemsize < 8
    if kind in "US" or is_narrow:  # The same keys get the same type from an array as from a list.
        return keys._replace(columns=(keys.columns[0].astype(np.int64 if is_narrow else object),))
    return keys


def _exact_array(series: Any) -> Array | None:
    """A narwhals series as an array, if NumPy can hold it exactly and not as objects."""
    import narwhals

    kind = series.dtype
    is_time = kind.is_temporal() and not getattr(kind, "time_zone", None)
    is_exact = kind.is_integer() and kind not in (narwhals.Int128, narwhals.UInt128)
    if is_time or kind.is_float() or (is_exact and not series.null_count()):
        return series.to_numpy()
    is_flag = kind == narwhals.Boolean and not series.null_count()
    return series.to_numpy().astype(bool) if is_flag else None


def _code_series(series: Any) -> Keys:
    import narwhals

    if (values := _exact_array(series)) is not None:
        return _code_array(values)
    kind, native = series.dtype, series.to_native()
    if series.implementation.is_pandas_like() and native.dtype.name == "category":
        return _of_levels(np.asarray(native.array.categories), native.array.codes)
    is_pandas = series.implementation.is_pandas()
    if is_pandas and native.dtype == object and _shares_objects(objects := native.to_numpy()):
        return _code_array(objects)
    if series.implementation.is_polars() and kind == narwhals.String:
        # Hashing, and then checking for collisions, is twice as fast as polars' own coding.
        firsts, codes = code_rows(native.hash().to_numpy()[:, None])
        if (distinct := native.gather(firsts)).gather(codes).equals(native):
            return _sorted(from_objects(distinct.to_list()), codes)
    if series.implementation.is_polars() and series.null_count() == len(series):
        return Keys((np.empty(0, object),), np.full(len(series), MISSING))
    coded = code_column(series)
    return _of_levels(from_objects(coded.values), coded.codes)


class _Level(NamedTuple):
    """A level of a pandas MultiIndex, which is coded already."""

    values: Array
    codes: Array


def _code(column: Any) -> Keys:
    if isinstance(column, _Level):
        return _of_levels(column.values, column.codes)
    return _code_array(column) if isinstance(column, np.ndarray) else _code_series(column)


def as_series(values: Any) -> Any:
    """A narwhals series, if this is a column from a data frame library. Otherwise None."""
    library = type(values).__module__.partition(".")[0]
    if library in ("builtins", "numpy"):
        return None
    if library == "pandas" and not hasattr(values, "iloc"):  # An index or an extension array.
        values = sys.modules["pandas"].Series(values, copy=False)
    elif library == "pyarrow" and isinstance(values, sys.modules["pyarrow"].Array):
        values = sys.modules["pyarrow"].chunked_array([values])
    import narwhals

    found = narwhals.from_native(values, allow_series=True, pass_through=True)
    return found if isinstance(found, narwhals.Series) else None


def _is_list_of_columns(groups: Sequence[Any], n: int) -> bool:
    """Rather than of rows. If it could be either, series are columns and lists are rows."""
    if not len(groups) or isinstance(groups[0], str | bytes) or not hasattr(groups[0], "__len__"):
        return False
    return len(groups[0]) == n and (len(groups) != n or not isinstance(groups[0], list | tuple))


def _split(groups: Any, n: int) -> list[tuple[Any, Any]]:
    """The name, or None, and the values of each key column."""
    if is_lazy(groups):
        raise TypeError("this model needs groups in memory: call groups.compute() first")
    if isinstance(groups, Mapping):
        return [(name, _split(column, n)[0][1]) for name, column in groups.items()]
    if isinstance(groups, list | tuple):
        if _is_list_of_columns(groups, n):
            require_same_rows(**{f"groups[{j}]": column for j, column in enumerate(groups)})
            return [part for column in groups for part in _split(column, n)]
        if groups and set(map(type, groups)) <= {list, tuple, np.ndarray}:
            widths = set(map(len, groups))
            if len(widths) == 1 and min(widths) > 1:
                return [(None, from_objects(column)) for column in zip(*groups, strict=True)]
        return [(None, from_objects(groups))]
    if getattr(groups, "nlevels", 1) > 1:
        levels = map(_Level, map(np.asarray, groups.levels), groups.codes)
        return list(zip(groups.names, levels, strict=True))
    if hasattr(type(groups), "columns") and (frame := as_frame(groups)) is not None:
        return list(zip(frame.columns, frame.iter_columns(), strict=True))
    if (series := as_series(groups)) is not None:
        return [(None if series.name == "" else series.name, series)]
    values = np.asarray(groups)
    if np.ma.is_masked(groups):
        values = np.where(groups.mask, None, values)  # type: ignore[call-overload]
    if values.ndim not in (1, 2) or len(values) != n:
        raise ValueError(f"X has {n} rows but groups has shape {values.shape}")
    return [(None, column) for column in values.reshape(n, -1).T]


def key_columns(groups: Any, n: int, expected: Names = None, drops: bool = False) -> list[Keys]:
    """The groups that each key column makes by itself. Named ones are put in `expected` order.

    A missing key is an error, unless the fit `drops` its row.
    """
    if not (parts := _split(groups, n)):
        raise ValueError("groups has no column of keys")
    names = [name for name, _ in parts]
    is_named = None not in names and len(set(names)) == len(names)
    if is_named and expected is not None and len(expected) > 1:
        require_names("groups", names, expected, "key")
        parts = [parts[names.index(name)] for name in expected]
    columns = [column for _, column in parts]
    for column in columns:
        if (length := len(column.codes if isinstance(column, _Level) else column)) != n:
            raise ValueError(f"X has {n} rows but groups has shape {(length,)}")
    mapping: Any = threads.map_threads if n >= _THREADED_ROWS else map
    found = list(mapping(_code, columns))
    if not drops and (gaps := [k.codes.argmin() for k in found if k.codes.min() == MISSING]):
        raise ValueError(f"groups has a missing key at row {min(gaps)}")
    named = zip(found, parts, strict=True)
    return [keys._replace(names=(name,) if is_named else None) for keys, (name, _) in named]


def joined(parts: Sequence[Keys]) -> Keys:
    """The groups that several key columns make together."""
    if len(parts) == 1:
        return parts[0]
    first, *rest = parts
    numbers, span, is_gapped = first.codes, first.n_groups, False
    for part in rest:  # A row's codes are the digits of one number.
        if span * part.n_groups >= 2**62:
            fewer = _code_array(numbers)
            numbers, span = fewer.codes, fewer.n_groups
        numbers, span = numbers * part.n_groups, span * part.n_groups
        numbers += part.codes
    for part in parts:
        if part.codes.min() == MISSING:
            numbers[part.codes == MISSING], is_gapped = MISSING, True
    firsts, codes = code_rows(numbers[:, None].view(np.uint64))
    keys = _sorted(numbers[firsts], codes, numbers[firsts] != MISSING if is_gapped else None)
    rows = firsts[numbers[firsts].argsort()][int(is_gapped) :]
    columns = tuple(column[part.codes[rows]] for part in parts for column in part.columns)
    names = first.names and tuple(name for part in parts for name in part.names or ())
    return Keys(columns, keys.codes, names)


def read_keys(groups: Any, n: int, expected: Names = None, drops: bool = False) -> Keys:
    """The groups that all the key columns make. See `key_columns`."""
    return joined(key_columns(groups, n, expected, drops))


def sorted_runs(groups: Any, n: int) -> tuple[Keys, Array] | None:
    """For one sorted column of integers or times: keys with no codes, and each group's bounds."""
    name, values = None, groups
    if type(groups) is not np.ndarray:
        if is_lazy(groups) or hasattr(groups, "nlevels") or (series := as_series(groups)) is None:
            return None
        name, values = None if series.name == "" else series.name, _exact_array(series)
    if (
        values is None
        or values.shape != (n,)
        or not (values.dtype == np.int64 or values.dtype.kind in "mM")
    ):
        return None
    if n > _SAMPLE and np.count_nonzero(values[1:_SAMPLE] < values[: _SAMPLE - 1]):
        return None
    bounds = np.concatenate(([0], (values[1:] != values[:-1]).nonzero()[0] + 1, [n]))
    distinct = values[bounds[:-1]]
    if np.count_nonzero(distinct[1:] > distinct[:-1]) < len(distinct) - 1 or is_gap(distinct[0]):
        return None
    return Keys((distinct,), bounds[:0], None if name is None else (name,)), bounds


def as_keys(groups: Any, n: int, expected: Names = None) -> tuple[Array, Array]:
    """The distinct keys and each row's code."""
    keys = read_keys(groups, n, expected)
    return keys.distinct(), keys.codes
