"""The labels on what users pass. They are honoured, or the call is refused."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

Names = tuple[Any, ...] | None
"""The column names of a frame, or None for an array."""
ByColumn = ArrayLike | Mapping[Any, Any]
"""An option with a value for each column, by position or by label."""


def row_labels(values: Any) -> Any:
    pandas = sys.modules.get("pandas")
    return values.index if pandas and isinstance(values, pandas.Series | pandas.DataFrame) else None


def require_same_rows(**arguments: Any) -> None:
    """Refuse pandas objects that hold the same row labels in different orders.

    Rows are paired by position, as in scikit-learn, so these would be paired wrongly.
    """
    indexed = [(n, i) for n, values in arguments.items() if (i := row_labels(values)) is not None]
    for place, (name, index) in enumerate(indexed):
        for other, first in indexed[:place]:
            if len(index) != len(first) or index.equals(first):
                continue
            if (
                index.nlevels == first.nlevels
                and index.isin(first).all()
                and first.isin(index).all()
            ):
                raise ValueError(
                    f"{other} and {name} have the same index labels in different orders. To pair "
                    f"their rows by label, pass {name}.loc[{other}.index]; to pair them by "
                    f"position, pass {name}.to_numpy()"
                )


def require_names(
    name: str, found: Sequence[Any], expected: Sequence[Any], role: str = "feature"
) -> None:
    """Refuse a frame whose columns, in any order, are not those of the fit."""
    if Counter(found) != Counter(expected):
        missing, unseen = Counter(expected) - Counter(found), Counter(found) - Counter(expected)
        raise ValueError(
            f"{name} must have the {role} names seen in the fit. "
            f"Missing: {list(missing)[:10]}. Unseen: {list(unseen)[:10]}"
        )


def unused_name(name: str, taken: set[str]) -> str:
    """The name, with a number after it if it is taken. It is then added to those."""
    free, count = name, 1
    while free in taken:
        free = f"{name}#{(count := count + 1)}"
    taken.add(free)
    return free


def unused_names(names: list[str], taken: set[str]) -> list[str]:
    """`unused_name` for each, with no Python for each if none clashes."""
    if len(fresh := set(names)) < len(names) or not fresh.isdisjoint(taken):
        return [unused_name(name, taken) for name in names]
    taken |= fresh
    return names


def as_labelled(values: Any, names: Names) -> dict[Any, Any] | None:
    """A dict or a pandas object as a dict. None if the values are to be read by position."""
    if not hasattr(values, "keys"):
        return None
    keys = list(values.keys())
    is_default_index = row_labels(values) is not None and keys == list(range(len(keys)))
    if is_default_index and not set(keys) <= set(names or ()):
        return None
    if len(set(keys)) < len(keys):
        raise ValueError(f"the label {Counter(keys).most_common(1)[0][0]!r} is given twice")
    return dict(values.items())


def by_label(
    name: str, values: Any, names: Names, count: int, default: Any = None, of: str = "X"
) -> Any:
    """An option with a value for each of `count` columns, put in their order if it has labels.

    An array's columns are labelled by position. A column that is left out gets the `default`, or
    is an error if there is none.
    """
    if (given := as_labelled(values, names)) is None:
        return values
    labels = range(count) if names is None else names
    if unknown := list(given.keys() - set(labels)):
        cure = "" if names else f": pass {of} as a frame, or {name} as an array"
        raise ValueError(f"{name} has the label {unknown[0]!r}, which is no column of {of}{cure}")
    if default is None and len(given) < count:
        missing = next(label for label in labels if label not in given)
        raise ValueError(f"{name} has no value for column {missing!r} of {of}")
    return [given.get(label, default) for label in labels]
