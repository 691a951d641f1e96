"""A column of categories, as its distinct values and a code for each row."""

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.jit.decorators import Array

MISSING = -1
Level = str | None
"""A value's label, which is the same from any kind of frame. None is the missing level."""


class Coded(NamedTuple):
    values: list[Any]  # Distinct. A declared category is here even if no row has it.
    codes: Array  # Each row's place among the values, or MISSING.
    is_declared: bool = False  # Whether the user chose the values' order.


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


def code_column(column: Any) -> Coded:
    """Code a narwhals series with its own library, which needs no Python for each row."""
    library, native = column.implementation, column.to_native()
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
    given = set(levels)
    labels = sorted(level for level in given if level is not None)
    with contextlib.suppress(ValueError):
        labels = sorted(labels, key=float)
    return [*labels, *[None] * (None in given)]


class Tally(NamedTuple):
    """The total weight of each level of a column."""

    weights: dict[Level, float]
    is_declared: bool

    @classmethod
    def of(cls, coded: Coded, weights: Array) -> Self:
        slots = np.add(coded.codes, 1, dtype=np.intp)
        totals = np.bincount(slots, weights if len(weights) else None, len(coded.values) + 1)
        found: dict[Level, float] = {}
        labels = [*map(label_of, coded.values), None]
        for label, total in zip(labels, np.roll(totals, -1).tolist(), strict=True):
            found[label] = found.get(label, 0.0) + total
        return cls(found, coded.is_declared)

    def merged(self, later: Self) -> Self:
        is_redeclared = later.is_declared and self.weights.keys() <= later.weights.keys()
        levels = later.weights if is_redeclared else self.weights | later.weights
        weights = {k: self.weights.get(k, 0.0) + later.weights.get(k, 0.0) for k in levels}
        return type(self)(weights, self.is_declared or is_redeclared)

    def levels(self) -> list[Level]:
        """Those that have any weight, in order."""
        seen = [level for level, weight in self.weights.items() if weight]
        return sorted(seen, key=lambda level: level is None) if self.is_declared else in_order(seen)
