"""The groups of columns that a group lasso keeps or drops whole."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.data.labels import as_labelled, by_label
from fastreg.data.reading import Intake
from fastreg.data.times import is_gap
from fastreg.jit.decorators import Array


class Groups(NamedTuple):
    """Every column is in one group, and the groups are numbered from 0 as they first appear."""

    labels: Array
    order: Array  # The columns, group by group.
    starts: Array  # Of each group in that order, and then the end.

    @classmethod
    def of(cls, codes: Array) -> Self:
        _, firsts, labels = np.unique(codes, return_index=True, return_inverse=True)
        labels = firsts.argsort().argsort()[labels]
        return cls(
            labels, labels.argsort(kind="stable"), np.append(0, np.bincount(labels).cumsum())
        )

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    def columns(self, groups: Array) -> Array:
        """Those of some groups, group by group."""
        sizes = self.starts[groups + 1] - self.starts[groups]
        jumps = self.starts[groups] - (sizes.cumsum() - sizes)
        return self.order[np.repeat(jumps, sizes) + np.arange(sizes.sum())]

    def reduce(self, function: np.ufunc, values: Array) -> Array:
        """Over each group's columns, along the last axis."""
        return function.reduceat(values.take(self.order, -1), self.starts[:-1], -1)

    def norms(self, values: Array) -> Array:
        return np.sqrt(self.reduce(np.add, np.square(values)))


def group_codes(column_groups: Any, p: int, intake: Intake | None) -> Array:
    """A number for each of p terms, which is negative if it has no label, or None or NaN."""
    names, encoding = (intake.names, intake.encoding) if intake else (None, None)
    if isinstance(column_groups, str):
        if column_groups != "categories":
            raise ValueError(
                f"column_groups must be 'categories' or the columns' labels, not {column_groups!r}"
            )
        codes = np.full(p, -1)
        for number, span in enumerate(encoding._layout.spans.tolist() if encoding else ()):
            codes[slice(*span)] = number
        return codes
    if not hasattr(column_groups, "__len__"):
        raise TypeError(f"column_groups must have a label for each column, not {column_groups!r}")
    given = as_labelled(column_groups, encoding.columns if encoding else names)
    numbers: dict[Any, int] = {}

    def code(label: Any) -> int:
        return -1 if is_gap(label) else numbers.setdefault(label, len(numbers))

    try:
        if isinstance(column_groups, np.ndarray) and column_groups.dtype.kind in "iu":
            coded: Any = np.unique(column_groups, return_inverse=True)[1]
        elif given is None:
            listed = getattr(column_groups, "tolist", lambda: column_groups)()
            coded = [code(label) for label in listed]
        else:
            coded = {column: code(label) for column, label in given.items()}
    except (TypeError, ValueError):
        raise TypeError(
            "column_groups must have one label for each column, such as [0, 0, 1], not lists"
        ) from None
    coded = encoding._spread(coded) if encoding else coded
    codes = np.array(by_label("column_groups", coded, names, p, -1), np.int64)
    if codes.shape != (p,):
        width = len(encoding.columns) if encoding else p
        raise ValueError(f"column_groups has {len(codes)} labels, but X has {width} columns")
    return codes


def groups_by_term(column_groups: Any, intake: Intake) -> Any:
    """The same option, for an array that holds a frame's terms."""
    if column_groups is None or intake.names is None:
        return column_groups
    codes = group_codes(column_groups, len(intake.names), intake)
    return np.where(codes < 0, np.nan, codes)


def as_groups(
    codes: Array, factors: Array | None, bounds: tuple[Array, Array] | None, names: Any
) -> Groups | None:
    """None if every group has one column. A column that is free or excluded stands alone."""
    is_alone = codes < 0 if factors is None else (codes < 0) | (factors == 0) | np.isinf(factors)
    codes = np.where(is_alone, codes.max() + 1 + np.arange(len(codes)), codes)
    groups = Groups.of(codes)
    if not (is_shared := (groups.sizes > 1)[groups.labels]).any():
        return None
    refusals = {}
    if factors is not None:
        firsts = groups.order[groups.starts[groups.labels]]
        refusals["penalty_factor must be the same throughout a group"] = factors != factors[firsts]
    if bounds:
        is_bounded = is_shared & np.isfinite(bounds).any(axis=0)
        refusals["positive and bounds cannot apply to a column that shares a group"] = is_bounded
    for rule, is_broken in refusals.items():
        if is_broken.any():
            j = int(is_broken.argmax())
            raise ValueError(f"with column_groups, {rule}: see column {names[j] if names else j!r}")
    return groups
