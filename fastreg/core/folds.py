"""Cross-validation folds that never copy X."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fastreg.core.moments import Kind, Moments, QRFactor, merge, moments_of
from fastreg.core.sources import Source
from fastreg.data.arrays import Data
from fastreg.data.designs import row_range
from fastreg.jit.decorators import Array

Split = tuple[Array, Array]


def as_splits(splits: Iterable[Any], data: Data) -> list[Split]:
    """Checked lists of training and test rows."""
    n, checked = len(data.y), []
    for number, pair in enumerate(splits):
        train, test = (np.asarray(rows) for rows in pair)
        parts = []
        for role, rows in (("training", train), ("test", test)):
            if rows.dtype == bool and rows.shape == (n,):
                rows = np.flatnonzero(rows)
            if not rows.size or rows.ndim != 1 or rows.dtype.kind not in "iu":
                raise ValueError(f"cv: split {number} needs a non-empty list of {role} rows")
            if rows.min() < 0 or rows.max() >= n:
                raise ValueError(f"cv: split {number} has {role} rows outside 0 to {n - 1}")
            parts.append(np.ascontiguousarray(rows, np.int64))
        if len(data.weights) and not data.weights[parts[0]].any():
            raise ValueError(f"cv: split {number} has zero sample_weight in all its training rows")
        checked.append((parts[0], parts[1]))
    if not checked:
        raise ValueError("cv gave no splits")
    return checked


def training_data(data: Data, train: Array) -> Data:
    """The data with the other rows weighted by zero."""
    counts = np.bincount(train, minlength=len(data.y)).astype(np.float64)
    return data._replace(weights=counts * data.weights if len(data.weights) else counts)


def moments_of_rows(kind: type[Kind], data: Data, rows: Array) -> Kind:
    """The centred moments of some rows."""
    if rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
        span = slice(int(rows[0]), int(rows[-1]) + 1)
        part = Data(row_range(data.X, span), data.y[span], data.weights[span], data.names)
        try:
            return moments_of(kind, part, True)
        except ValueError:
            data.require_finite()  # To count the row from the start of the whole.
            raise
    return moments_of(kind, data, True, rows=rows)


def is_partition(splits: list[Split], n: int) -> bool:
    """Whether the test sets cover each row once, and each training set is all the others."""
    seen = np.zeros(n, bool)
    for train, test in splits:
        covered = np.zeros(n, bool)
        covered[train] = covered[test] = True
        if len(train) + len(test) != n or not covered.all() or seen[test].any():
            return False
        seen[test] = True
    return bool(seen.all())


def leave_each_out(parts: list[Kind]) -> Iterator[Kind]:
    """For each part, the merge of all the others. Nothing is ever subtracted."""

    def visit(inside: list[Kind], outside: list[Kind]) -> Iterator[Kind]:
        if len(inside) == 1:
            yield merge(outside)
            return
        first, second = inside[: len(inside) // 2], inside[len(inside) // 2 :]
        yield from visit(first, [merge(outside + second)])
        yield from visit(second, [merge(outside + first)])

    return visit(parts, [])


def fold_moments(
    kind: type[Kind], data: Data, splits: list[Split]
) -> tuple[list[tuple[Kind, Kind]], Kind]:
    """The centred (training, test) moments of each split, and those of all the rows.

    K-fold splits cost one pass in all.
    """
    tests = [moments_of_rows(kind, data, test) for _, test in splits]
    if is_partition(splits, len(data.y)):
        return list(zip(leave_each_out(tests), tests, strict=True)), merge(tests)
    trains = [moments_of_rows(kind, data, train) for train, _ in splits]
    return list(zip(trains, tests, strict=True)), moments_of(kind, data, True)


def suits_moments(data: Data, n_splits: int) -> bool:
    """Whether the folds' moments are small beside the data, or small anyway."""
    n, p = data.shape
    return p < n and 2 * n_splits * (p + 8) ** 2 <= max(n * p / 2, 2**24)


Training = TypeVar("Training", bound=Data | Moments, covariant=True)


class Folds(NamedTuple, Generic[Training]):
    """All the data, and for each split what to train on and what to test on: moments, or rows."""

    whole: Source
    training: Callable[[int], Training]
    tests: Sequence[Array | Moments]
    moments: Moments | None = None  # Of the whole, if the folds have them.

    @property
    def rows(self) -> Data:
        """The whole, which is in memory if any test set is a list of rows."""
        assert isinstance(self.whole, Data)
        return self.whole


def moment_folds(whole: Source, pairs: list[tuple[Kind, Kind]], centred: bool) -> Folds[Kind]:
    if not all(train.weight for train, _ in pairs):
        raise ValueError("cv: a split has zero sample_weight in all its training rows")
    trains = [train if centred else train.uncentred() for train, _ in pairs]
    return Folds(whole, trains.__getitem__, [test for _, test in pairs])


def row_folds(data: Data, splits: list[Split]) -> Folds[Data]:
    return Folds(data, lambda k: training_data(data, splits[k][0]), [test for _, test in splits])


def partition_folds(parts: list[QRFactor], centred: bool) -> Folds[QRFactor]:
    """Folds that each test one part, and train on all the others."""
    whole, pairs = merge(parts), list(zip(leave_each_out(parts), parts, strict=True))
    return moment_folds(whole if centred else whole.uncentred(), pairs, centred)
