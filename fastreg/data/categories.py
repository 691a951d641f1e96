"""A column of categories, as its distinct values and a code for each row."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.jit.decorators import Array

MISSING = -1
Level = str | None
"""A value's label, which is the same from any kind of frame. None is the missing level."""


@dataclass(frozen=True)
class Coded:
    values: list[Any]  # Distinct. A declared category is here even if no row has it.
    codes: Array  # Each row's place among the values, or MISSING.
    is_declared: bool = False  # Whether the user chose the values' order.

    @functools.cached_property
    def labels(self) -> list[Level]:
        """The label of each value, and then None, which a MISSING code reads."""
        is_plain = set(map(type, self.values)) <= {str, int}
        return [*map(str if is_plain else label_of, self.values), None]


def _code_pandas(column: Any) -> Coded:
    if column.dtype.name != "category":
        codes, values = column.factorize()
        return Coded(values.tolist(), codes)
    array = column.array
    values = array.categories
    # astype("category") sorts text, which is no choice of the user's: "10" would precede "9".
    is_default = values.inferred_type == "string" and values.is_monotonic_increasing
    return Coded(values.tolist(), array.codes, array.ordered or not is_default)


def _code_arrow(column: Any) -> Coded:
    array = column.dictionary_encode().combine_chunks()
    codes = array.indices.cast("int32").fill_null(MISSING).to_numpy()
    return Coded(array.dictionary.to_pylist(), codes, array.type.ordered)


def _code_polars(column: Any) -> Coded:
    import polars

    if column.dtype == polars.String:
        column = column.cast(polars.Categorical(polars.Categories.random()))
    elif column.dtype not in (polars.Categorical, polars.Enum):
        distinct = column.drop_nulls().unique().sort()
        ranks = column.rank("dense").cast(polars.Int32).fill_null(0)
        return Coded(distinct.to_list(), ranks.to_numpy() - 1)
    codes = column.to_physical().cast(polars.Int32).fill_null(MISSING).to_numpy()
    if column.dtype == polars.Enum:
        return Coded(column.dtype.categories.to_list(), codes, True)
    # Columns may share a far longer list of categories.
    values = column.dtype.categories.to_series().head(int(codes.max()) + 1)
    return Coded(values.to_list(), codes)


def _code_close_integers(values: Array) -> Coded | None:
    """Ids that lie close together need no hashing, and come out in order."""
    if not np.can_cast(values.dtype, np.intp):  # A gap makes them floats.
        return None
    least, most = int(values.min()), int(values.max())
    if most - least > 2 * len(values):
        return None
    offsets, is_used = np.subtract(values, least, dtype=np.intp), np.zeros(most - least + 1, bool)
    is_used[offsets] = True
    codes = offsets if is_used.all() else (is_used.cumsum() - 1).take(offsets)
    return Coded((np.flatnonzero(is_used) + least).tolist(), codes)


def code_column(column: Any) -> Coded:
    """Code a narwhals series with its own library, which needs no Python for each row."""
    library, native = column.implementation, column.to_native()
    if column.dtype.is_integer() and (coded := _code_close_integers(column.to_numpy())):
        return coded
    if library.is_polars():
        return _code_polars(native)
    return _code_arrow(native) if library.is_pyarrow() else _code_pandas(native)


def label_of(value: Any) -> Level:
    """A gap makes a column of integers floats, so 4.0 has the label of 4."""
    if value is None or type(value) is str:
        return value
    if isinstance(value, float | np.floating):
        return None if value != value else str(int(value) if float(value).is_integer() else value)
    return str(value)


def in_order(levels: Iterable[Level]) -> list[Level]:
    """Sorted as numbers if they all are, and otherwise as text. The missing level comes last."""
    given = list(levels)
    labels = [level for level in given if level is not None]
    try:
        is_sorted = (np.diff(np.array(labels, float)) > 0).all()
    except ValueError:
        labels.sort()
    else:
        labels = labels if is_sorted else sorted(sorted(labels), key=float)
    return [*labels, *[None] * (len(labels) < len(given))]


class Tally(NamedTuple):
    """The total weight of each level of a column."""

    weights: dict[Level, float]
    is_declared: bool

    @classmethod
    def of(cls, coded: Coded, weights: Array) -> Self:
        slots = np.add(coded.codes, 1, dtype=np.intp)
        totals = np.bincount(slots, weights if len(weights) else None, len(coded.values) + 1)
        shares = np.roll(totals, -1).astype(float).tolist()
        if len(found := dict(zip(coded.labels, shares, strict=True))) < len(shares):
            found = dict.fromkeys(found, 0.0)  # Some values, such as 4 and "4", share a label.
            for label, share in zip(coded.labels, shares, strict=True):
                found[label] += share
        return cls(found, coded.is_declared)

    def merged(self, later: Self) -> Self:
        is_redeclared = later.is_declared and self.weights.keys() <= later.weights.keys()
        levels = later.weights if is_redeclared else self.weights | later.weights
        weights = {k: self.weights.get(k, 0.0) + later.weights.get(k, 0.0) for k in levels}
        return type(self)(weights, self.is_declared or is_redeclared)

    def levels(self) -> list[Level]:
        """Those that have any weight, in order."""
        seen = [level for level, weight in self.weights.items() if weight]
        if not self.is_declared:
            return in_order(seen)
        return sorted(seen, key=lambda level: level is None) if self.weights.get(None) else seen
