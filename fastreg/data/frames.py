"""A frame with text or times, taken apart into numeric columns and codes."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.data.arrays import as_frame, as_numbers
from fastreg.data.categories import Coded, code_column
from fastreg.data.times import as_days, time_kind
from fastreg.jit import threads
from fastreg.jit.decorators import Array

_NUMBERS = float, int, np.float32, np.int64, np.int32, np.bool_
_THREADED_ROWS = 50_000  # From here, text columns are coded side by side.


def is_all_numbers(frame: Any) -> bool:
    """Whether a narwhals frame can go to NumPy as it is."""
    import narwhals

    if frame.implementation.is_pandas():  # A narwhals schema costs more than converting does.
        return all(kind.kind in "biuf" for kind in set(frame.to_native().dtypes))
    return all(kind.is_numeric() or kind == narwhals.Boolean for kind in frame.schema.dtypes())


def is_categorical(column: Any) -> bool:
    import narwhals

    return column.dtype in (narwhals.String, narwhals.Categorical, narwhals.Enum)


def few_cells(X: Any, most_rows: int) -> dict[Any, Sequence[Any]] | None:
    """A frame's columns as Python values, or None if it has too many rows."""
    pandas = sys.modules.get("pandas")
    if pandas and type(X) is pandas.DataFrame:  # Even a narwhals view would double a row's time.
        if len(X) > most_rows:
            return None
        names, series = X.columns.tolist(), [X.iloc[i] for i in range(len(X))]
        # Beside only floats, a large integer would be rounded.
        rows = [row.tolist() for row in series if row.dtype == object] or X.to_numpy(
            object
        ).tolist()
    elif (frame := as_frame(X)) is not None and len(frame) <= most_rows:
        names, rows = frame.columns, frame.rows()
    else:
        return None
    columns = dict(zip(names, zip(*rows, strict=True), strict=False))
    return columns if len(columns) == len(names) else None


def plain_numbers(values: Sequence[Any], kind: str | None) -> Sequence[Any] | Array:
    """Values that are all numbers, or the days of times of this kind. Otherwise a ValueError."""
    if all(isinstance(value, _NUMBERS) for value in values):
        return values
    if kind is None or time_kind(array := np.array(values, object)) != kind:
        raise ValueError(values)
    return as_days(array)


class Cells(NamedTuple):
    """A frame's columns by name. Numbers are float64, with NaN for a gap, and are not copied."""

    names: tuple[Any, ...]
    numbers: dict[Any, Array]
    categories: dict[Any, Coded]
    times: dict[Any, str]  # The numbers that were dates or durations.
    text: list[Any]  # The categories that were plain strings.
    n_rows: int

    @classmethod
    def of(cls, frame: Any, categorical: Collection[Any] = (), only: bool = False) -> Self:
        """From a narwhals frame. Its text is coded, unless `only` the `categorical` columns are."""
        import narwhals

        numbers, times, chosen = {}, {}, {}
        for name, column in zip(frame.columns, frame.iter_columns(), strict=True):
            if name in categorical or (not only and is_categorical(column)):
                chosen[name] = column
                continue
            values = column.to_numpy()
            if kind := time_kind(values):
                times[name] = kind
            numbers[name] = np.asarray(as_numbers(f"column {name!r}", values), np.float64)
        text = [name for name, column in chosen.items() if column.dtype == narwhals.String]
        mapping: Any = threads.map_threads if len(text) > 1 and len(frame) > _THREADED_ROWS else map
        coded = dict(zip(chosen, mapping(code_column, list(chosen.values())), strict=True))
        return cls(tuple(frame.columns), numbers, coded, times, text, len(frame))

    def take(self, rows: Array) -> Self:
        return self._replace(
            numbers={name: values[rows] for name, values in self.numbers.items()},
            categories={k: replace(c, codes=c.codes[rows]) for k, c in self.categories.items()},
            n_rows=len(rows),
        )
