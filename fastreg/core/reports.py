"""Results as tables: a data frame to work with, or text to read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg.data import options
from fastreg.data.labels import Names, unused_name, unused_names
from fastreg.jit.decorators import Array

_MOST_SHOWN = 60  # Rows of text.


def column_labels(names: Names, count: int, letter: str = "x") -> list[str]:
    """Distinct labels for the columns of X, or with "y" for the targets."""
    if names is None:
        return [f"{letter}{j}" for j in range(count)]
    return unused_names(list(map(str, names)), set())


def with_intercept(terms: list[str]) -> list[str]:
    """The terms after the intercept, whose name gives way to a column's."""
    return [unused_name("intercept", set(terms)), *terms]


def as_native_frame(columns: dict[str, Any], backend: str) -> Any:
    import narwhals

    library = narwhals.Implementation(options.choice("backend", backend, ("pandas", "polars")))
    return narwhals.from_dict(columns, backend=library.to_native_namespace()).to_native()


def long_frame(axes: dict[str, Any], values: dict[str, Array], backend: str) -> Any:
    """A row for each entry of arrays whose `axes` have these labels. None is an axis left out."""
    labels = {name: np.asarray(along) for name, along in axes.items() if along is not None}
    places = [at.ravel() for at in np.indices([len(along) for along in labels.values()])]
    columns = {name: along[at] for (name, along), at in zip(labels.items(), places, strict=True)}
    return as_native_frame(columns | {k: np.ravel(v) for k, v in values.items()}, backend)


def shortened(count: int) -> list[int | None]:
    """Which of so many rows to show. None stands for those that are left out."""
    half = _MOST_SHOWN // 2
    return [*range(count)] if count <= _MOST_SHOWN else [*range(half), None, *range(-half, 0)]


def as_text(rows: Sequence[Sequence[str]]) -> str:
    """Cells in aligned columns, with the first to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
