"""A frame with text or times, taken apart into numeric columns and codes."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.data.arrays import as_numbers
from fastreg.data.categories import Coded, code_column
from fastreg.data.times import time_kind
from fastreg.jit import threads
from fastreg.jit.decorators import Array

_THREADED_ROWS = 50_000  # From here, text columns are coded side by side.


def is_all_numbers(frame: Any) -> bool:
    """Whether a narwhals frame can go to NumPy as it is."""
    import narwhals

    if frame.implementation.is_pandas():  # A narwhals schema costs more than converting does.
        return all(kind.kind in "biuf" for kind in set(frame.to_native().dtypes))
    return all(kind.is_numeric() or kind == narwhals.Boolean for kind in frame.schema.dtypes())


def _is_categorical(column: Any) -> bool:
    import narwhals

    return column.dtype in (narwhals.String, narwhals.Categorical, narwhals.Enum)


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
            if name in categorical or (not only and _is_categorical(column)):
                chosen[name] = column
                continue
            values = column.to_numpy()
            if kind := time_kind(values):
                times[name] = kind
            numbers[name] = np.asarray(as_numbers(f"column {name!r}", values), np.float64)
        text = [name for name, column in chosen.items() if column.dtype == narwhals.String]
        mapping: Any = threads.map_threads if len(text) * len(frame) > _THREADED_ROWS else map
        coded = dict(zip(chosen, mapping(code_column, list(chosen.values())), strict=True))
        return cls(tuple(frame.columns), numbers, coded, times, text, len(frame))

    def take(self, rows: Array) -> Self:
        return self._replace(
            numbers={name: values[rows] for name, values in self.numbers.items()},
            categories={k: c._replace(codes=c.codes[rows]) for k, c in self.categories.items()},
            n_rows=len(rows),
        )
