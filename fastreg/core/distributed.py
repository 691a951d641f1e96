"""Dask arrays and frames: take the moments of each chunk where it lives, and merge in a tree."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dask
import dask.array
import numpy as np

from fastreg.core.cholesky import as_factored
from fastreg.core.columns import r_squared
from fastreg.core.moments import QRFactor, cross_products_of, moments_of
from fastreg.data.arrays import Data, as_frame, is_lazy, target_names
from fastreg.data.categories import Tally
from fastreg.data.designs import EVERY
from fastreg.data.frames import Cells, is_all_numbers
from fastreg.data.reading import Intake, Reading, Rows, read_rows, scored_rows
from fastreg.jit.decorators import Array

Predict = Callable[[Any], Array]
Part = TypeVar("Part")
_FAN_IN = 8


def chunk_lengths(X: Any) -> tuple[int, ...]:
    """The rows in each chunk. A frame has to be read to learn them."""
    if not isinstance(X, dask.array.Array):
        # Counted piece by piece, since an optimised graph may fuse partitions.
        return tuple(dask.compute(*map(dask.delayed(len), _pieces(X))))
    return tuple((X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X).chunks[0])


def _pieces(values: Any) -> list[Any]:
    # Optimising X and y apart would fuse their common source into each, and read it twice.
    if not isinstance(values, dask.array.Array):
        return list(values.to_delayed(optimize_graph=False))
    values = values.rechunk({1: -1}) if values.ndim > 1 else values
    return list(values.to_delayed(optimize_graph=False).ravel())


def _disk_shuffles(piece: Any) -> set[str]:
    """The shuffles that order a piece's rows afresh each time. Only their keys reveal them."""
    names = (key[0] for key in piece.dask if isinstance(key, tuple))
    return {name for name in names if str(name).startswith("diskshuffle-")}


def _has_labels(values: Any) -> bool:
    """Whether this is a pandas or Dask frame or series."""
    return hasattr(type(values), "loc") and hasattr(type(values), "index")


def _aligned(name: str, values: Any, X: Any, pieces: list[Any]) -> list[Any]:
    """`values`, cut into the rows that the `pieces` of X have."""
    if values is None or np.isscalar(values):
        return [values] * len(pieces)
    own = _cut(name, values, X, len(pieces))
    if _disk_shuffles(pieces[0]) != _disk_shuffles(own[0]):
        raise ValueError(
            f"Dask would shuffle X and {name} apart, so their rows would not match: persist() the "
            f"frame before taking X and {name} from it, or pass both as its lazy columns"
        )
    return own


def _joined(start: int, stop: int, *pieces: Any) -> Any:
    from dask.dataframe.dispatch import concat

    return concat(list(pieces)).iloc[start:stop]


def _recut_frame(values: Any, own: Sequence[int], lengths: Sequence[int]) -> list[Any]:
    """A Dask frame or series, whose pieces have their `own` lengths, in pieces of others."""
    pieces, starts, cut = _pieces(values), np.append(0, np.cumsum(own)), []
    for start, stop in itertools.pairwise(itertools.accumulate(lengths, initial=0)):
        first = int(starts[:-1].searchsorted(start, "right")) - 1
        parts = pieces[first : max(first + 1, int(starts.searchsorted(stop)))]
        cut.append(dask.delayed(_joined)(start - starts[first], stop - starts[first], *parts))
    return cut


def _cut(name: str, values: Any, X: Any, count: int) -> list[Any]:
    """The pieces keep any row labels."""
    known = [isinstance(v, dask.array.Array) and not np.isnan(v.shape[0]) for v in (X, values)]
    if is_lazy(values) and not any(known) and len(pieces := _pieces(values)) == count:
        return pieces
    if not is_lazy(values):
        values = values if _has_labels(values) else np.asarray(values)
    elif isinstance(values, dask.array.Array) and not known[1]:
        values = values.copy().compute_chunk_sizes()
    lengths, own = chunk_lengths(X), chunk_lengths(values) if is_lazy(values) else [len(values)]
    if sum(lengths) != sum(own):
        raise ValueError(f"X has {sum(lengths)} rows but {name} has {sum(own)}")
    if isinstance(values, dask.array.Array):
        return _pieces(values.rechunk({0: lengths}))
    if is_lazy(values):
        return _recut_frame(values, own, lengths)
    rows = getattr(values, "iloc", values)
    spans = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [dask.delayed(rows[start:stop], traverse=False) for start, stop in spans]


def _label_difference(first: Any, second: Any) -> int | None:
    """Of two pieces' sums of hashed row labels, or None if the labels match row for row."""
    from dask.dataframe.dispatch import hash_object_dispatch

    if first.index.equals(second.index):
        return None
    ours, theirs = (int(hash_object_dispatch(piece.index).sum()) for piece in (first, second))
    return ours - theirs


def _require_same_rows(first: str, second: str, differences: list[int | None]) -> None:
    """As `labels.require_same_rows`, where a label may have moved to another piece."""
    found = [difference for difference in differences if difference is not None]
    if found and sum(found) % 2**64 == 0:
        raise ValueError(
            f"{first} and {second} have the same index labels in different orders. To pair their "
            "rows by label, make them columns of one frame; to pair them by position, pass "
            f"{second}.values"
        )


def _label_checks(labelled: dict[str, list[Any]]) -> list[Any]:
    """Tasks that compare the row labels of each two arguments' pieces."""
    difference = dask.delayed(_label_difference)
    return [
        dask.delayed(_require_same_rows)(a, b, list(map(difference, labelled[a], labelled[b])))
        for a, b in itertools.combinations(labelled, 2)
    ]


class Chunks:
    """X, y and the weights of Dask collections, cut into the same runs of rows."""

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None, offset: Any = None
    ) -> None:
        """Row labels are checked, with those of any `groups` or `offset`."""
        if y is None:
            raise ValueError("fastreg requires y to be passed, but the target y is None")
        pieces, given = _pieces(X), {"y": y, "sample_weight": sample_weight, "groups": groups}
        given["offset"] = offset
        cut = {name: _aligned(name, values, X, pieces) for name, values in given.items()}
        labelled = {name: cut[name] for name, values in given.items() if _has_labels(values)}
        self._checks = _label_checks({"X": pieces, **labelled} if _has_labels(X) else labelled)
        self._rows = list(zip(pieces, cut["y"], cut["sample_weight"], strict=True))
        self.groups, self.offsets = cut["groups"], cut["offset"]

    def reduce(
        self, each: Callable[..., Part | None], merged: Callable[[Part, Part], Part], *more: Any
    ) -> Part:
        """Merge `each(X, y, weights, *more)` over the chunks, in one pass and in their order.

        Each of `more` is a list with an item for each chunk. A chunk may give None for nothing.
        """
        level = [
            dask.delayed(functools.partial(_in_chunk, each, index))(*rows, *extra)
            for index, (rows, *extra) in enumerate(zip(self._rows, *more, strict=True))
        ]
        task = dask.delayed(functools.partial(_merge_parts, merged))
        while len(level) > 1:
            level = [task(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        whole: Part | None = dask.compute(level[0], *self._checks)[0]
        if whole is None:
            raise ValueError("X has no rows, or every row has a missing value")
        return whole


def _in_chunk(
    each: Callable[..., Any], index: int, X: Any, y: Any, weights: Any, *more: Any
) -> Any:
    if not X.shape[0] and not np.size(y):
        return None
    # Row labels are compared over all the chunks together.
    y, weights = (values.to_numpy() if _has_labels(values) else values for values in (y, weights))
    try:
        return each(X, y, weights, *more)
    except ValueError as error:
        raise ValueError(f"in chunk {index}: {error}") from None


def _merge_parts(merged: Callable[[Part, Part], Part], *parts: Part | None) -> Part | None:
    found = [part for part in parts if part is not None]
    return functools.reduce(merged, found) if found else None


Levels = tuple[Cells | None, dict[Any, Tally]]
"""A chunk's kinds of column, with no rows, and the weights of its levels."""


def _chunk_levels(reading: Reading, X: Any, y: Any, weights: Any) -> Levels:
    rows = read_rows(X, y, weights, reading, is_part=True)
    return (rows.X.take(EVERY), rows.tallies()) if isinstance(rows.X, Cells) else (None, {})


def _merge_levels(first: Levels, second: Levels) -> Levels:
    both = {name: first[1][name].merged(t) for name, t in second[1].items() if name in first[1]}
    return first[0] or second[0], first[1] | second[1] | both


def intake_of(chunks: Chunks, X: Any, y: Any, reading: Reading) -> Intake:
    """With no count of rows yet. A frame with text or times takes a pass to find its levels."""
    reading.check()
    frame, encoding = None if isinstance(X, dask.array.Array) else as_frame(X._meta), None
    if frame is not None and (reading.categorical or not is_all_numbers(frame)):
        cells, tallies = chunks.reduce(functools.partial(_chunk_levels, reading), _merge_levels)
        encoding = cells and reading.encoding(cells, tallies)
    names = encoding.names if encoding else None if frame is None else tuple(frame.columns)
    return Intake(names, encoding, reading.missing, 0, target_names(y))


def read_chunk(intake: Intake, X: Any, y: Any, weights: Any) -> tuple[Data | None, Rows]:
    """One chunk's data, or None if all its rows have gaps."""
    rows = read_rows(X, y, weights, Reading(intake.missing), intake, is_part=True)
    return rows.encoded(intake.encoding, "csr") if len(rows.y) else None, rows


def chunk_factor(data: Data, rows: Array = EVERY) -> QRFactor:
    factored = as_factored(cross_products_of(data, True, rows=rows))
    return factored or moments_of(QRFactor, data, True, rows=rows)


def _chunk_moments(
    intake: Intake, X: Any, y: Any, weights: Any, labels: Array | None = None
) -> dict[int, QRFactor] | None:
    data, rows = read_chunk(intake, X, y, weights)
    if data is None or labels is None:
        return data and {0: chunk_factor(data)}
    labels = labels if rows.kept is None else labels[rows.kept]
    return {k: chunk_factor(data, np.flatnonzero(labels == k)) for k in np.unique(labels).tolist()}


def _merge_folds(first: dict[int, QRFactor], second: dict[int, QRFactor]) -> dict[int, QRFactor]:
    return first | {k: first[k].merged(part) if k in first else part for k, part in second.items()}


def moments_by_fold(
    X: Any,
    y: Any,
    sample_weight: Any,
    reading: Reading,
    labels: list[Any] | None = None,
    groups: Any = None,
) -> tuple[list[QRFactor], Intake]:
    """The centred, factored moments of each fold. `labels` has an array of folds for each chunk.

    `groups` are any that chose the folds.
    """
    chunks = Chunks(X, y, sample_weight, groups)
    intake = intake_of(chunks, X, y, reading)
    each = functools.partial(_chunk_moments, intake)
    folds = chunks.reduce(each, _merge_folds, *([labels] if labels else []))
    if not (count := sum(moments.count for moments in folds.values())):
        raise ValueError("sample_weight is zero for every row: at least one must be positive")
    return [folds[fold] for fold in sorted(folds)], intake._replace(n_rows=count)


def _consecutive_labels(start: int, stop: int, ends: Array) -> Array:
    return np.searchsorted(ends, np.arange(start, stop), "right")


def fold_labels(X: Any, folds: int | Callable[[int], Array], any_order: bool = False) -> list[Any]:
    """Labels for `moments_by_fold`: of so many consecutive folds, or from a function of n.

    With `any_order`, the function's folds are as good whichever row comes where.
    """
    if not (isinstance(folds, int) or any_order) and _disk_shuffles(_pieces(X)[0]):
        raise ValueError(
            "Dask would shuffle X afresh, so its rows would not match the folds of cv: persist() "
            "the frame before taking X and any groups from it"
        )
    starts = np.append(0, np.cumsum(chunk_lengths(X))).tolist()
    n = starts[-1]
    if not isinstance(folds, int):
        return np.split(folds(n), starts[1:-1])
    if folds > n:
        raise ValueError(f"cv={folds} is more than the {n} rows")
    ends = np.cumsum(n // folds + (np.arange(folds) < n % folds))
    return [dask.delayed(_consecutive_labels)(a, b, ends) for a, b in itertools.pairwise(starts)]


def _predict_chunk(rows: Any, predict: Predict, shape: tuple[int, ...]) -> Array:
    return predict(rows) if rows.shape[0] else np.empty((0, *shape))


def map_rows(predict: Predict, X: Any, width: int, shape: tuple[int, ...]) -> Any:
    """A lazy array of `predict` over the chunks, each row of which has this shape."""
    if X.ndim > 1 and X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} features, but the fit has {width}")
    lengths = X.chunks[0] if isinstance(X, dask.array.Array) else itertools.repeat(np.nan)
    task = dask.delayed(functools.partial(_predict_chunk, predict=predict, shape=shape))
    chunks = [
        dask.array.from_delayed(task(piece), (n, *shape), float)
        for piece, n in zip(_pieces(X), lengths, strict=False)
    ]
    return dask.array.concatenate(chunks, allow_unknown_chunksizes=True)


def map_beside(finish: Callable[..., Array], mapped: Any, X: Any, name: str, values: Any) -> Any:
    """`finish` each chunk that `map_rows` made of X, given its rows of some other `values`."""
    task, own = dask.delayed(finish), _aligned(name, values, X, _pieces(X))
    chunks = [
        dask.array.from_delayed(task(piece, part), (n, *mapped.shape[1:]), float)
        for piece, part, n in zip(_pieces(mapped), own, mapped.chunks[0], strict=True)
    ]
    return dask.array.concatenate(chunks, allow_unknown_chunksizes=True)


def _chunk_errors(predict: Predict, missing: str, X: Any, y: Any, weights: Any) -> QRFactor | None:
    """The moments of y and then of its errors, with a column of zeros for X."""
    predicted, y, weights, _ = scored_rows(predict(X), y, weights, missing, is_part=True)
    data = Data(np.zeros((len(y), 1)), np.hstack([y, y - predicted]), weights, None)
    return chunk_factor(data) if len(y) else None


def mean_r_squared(predict: Predict, X: Any, y: Any, sample_weight: Any, missing: str) -> float:
    """Of the predictions for each chunk of X, in one pass."""
    each = functools.partial(_chunk_errors, predict, missing)
    moments = Chunks(X, y, sample_weight).reduce(each, QRFactor.merged)
    if not moments.weight:
        raise ValueError("sample_weight is zero for every row: at least one must be positive")
    tss, spreads = moments.squares[1:].reshape(2, -1)
    biases = moments.means[1 + len(tss) :]
    return float(r_squared(spreads + moments.weight * biases**2, tss).mean())
