"""Dask arrays and frames: cross_products_of each chunk where it lives, and merge in a tree."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array
import numpy as np

from fastreg.core.cholesky import as_factored
from fastreg.core.columns import r_squared
from fastreg.core.moments import QRFactor, cross_products_of, merge, moments_of
from fastreg.data.arrays import Data, as_data, is_lazy
from fastreg.data.designs import EVERY
from fastreg.data.labels import Names
from fastreg.jit.decorators import Array

Predict = Callable[[Any], Array]
_FAN_IN = 8


def names_of(X: Any) -> Names:
    return None if isinstance(X, dask.array.Array) else tuple(X.columns) if X.ndim > 1 else None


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


def _with_errors(data: Data, predicted: Array) -> Data:
    n, k = data.y.shape
    if predicted.size != n * k:
        raise ValueError(f"y has {k} targets, but the fit has {predicted.size // n}")
    errors = data.y - predicted.reshape(n, k)
    return Data(np.zeros((n, 1)), np.hstack([data.y, errors]), data.weights, None)


def _chunk_moments(
    index: int, X: Any, y: Any, weights: Any, labels: Array | None, predict: Predict | None
) -> dict[int, QRFactor]:
    if not X.shape[0] and not np.size(y):
        return {}
    # Row labels are compared over all the chunks together.
    y, weights = (values.to_numpy() if _has_labels(values) else values for values in (y, weights))
    try:
        data, found = as_data(X, y, weights, allow_zero=True), {}
        data = data if predict is None else _with_errors(data, predict(X))
        for fold in [0] if labels is None else np.unique(labels).tolist():
            rows = EVERY if labels is None else np.flatnonzero(labels == fold)
            factored = as_factored(cross_products_of(data, True, rows=rows))
            found[fold] = factored or moments_of(QRFactor, data, True, rows=rows)
    except ValueError as error:
        raise ValueError(f"in chunk {index}: {error}") from None
    return found


def _merge_chunks(*chunks: dict[int, QRFactor]) -> dict[int, QRFactor]:
    folds = set(itertools.chain(*chunks))
    return {fold: merge(chunk[fold] for chunk in chunks if fold in chunk) for fold in folds}


def moments_by_fold(
    X: Any,
    y: Any,
    sample_weight: Any,
    labels: list[Any] | None = None,
    *,
    groups: Any = None,
    predict: Predict | None = None,
) -> list[QRFactor]:
    """The centred, factored moments of each fold, in one pass. `labels` has an array a chunk.

    Row labels are checked, with those of any `groups` that chose the folds. Given `predict`, the
    moments are of y and then of its errors, with a column of zeros for X.
    """
    if y is None:
        raise ValueError("fastreg requires y to be passed, but the target y is None")
    pieces = _pieces(X)
    count = len(pieces)
    given = {"y": y, "sample_weight": sample_weight, "groups": groups}
    cut = {name: _aligned(name, values, X, pieces) for name, values in given.items()}
    labelled = {name: cut[name] for name, values in given.items() if _has_labels(values)}
    if _has_labels(X):
        labelled = {"X": pieces, **labelled}
    columns = cut["y"], cut["sample_weight"], labels or [None] * count
    chunks = zip(range(count), pieces, *columns, strict=True)
    level = [dask.delayed(_chunk_moments)(*chunk, predict) for chunk in chunks]
    while len(level) > 1:
        level = [
            dask.delayed(_merge_chunks)(*level[i : i + _FAN_IN])
            for i in range(0, len(level), _FAN_IN)
        ]
    folds, *_ = dask.compute(level[0], *_label_checks(labelled))
    if not folds:
        raise ValueError("X has no rows")
    if not any(moments.weight for moments in folds.values()):
        raise ValueError("sample_weight is zero for every row: at least one must be positive")
    return [folds[fold] for fold in sorted(folds)]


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


def mean_r_squared(predict: Predict, X: Any, y: Any, sample_weight: Any) -> float:
    """Of the predictions for each chunk of X, in one pass."""
    (moments,) = moments_by_fold(X, y, sample_weight, predict=predict)
    tss, spreads = moments.squares[1:].reshape(2, -1)
    biases = moments.means[1 + len(tss) :]
    return float(r_squared(spreads + moments.weight * biases**2, tss).mean())
