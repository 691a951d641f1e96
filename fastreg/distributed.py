"""Dask arrays and frames: summarise each chunk where it lives, and merge in a tree."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import dask
import dask.array
import numpy as np

from fastreg.algebra.columns import r_squared
from fastreg.algebra.factors import as_factored
from fastreg.algebra.moments import (
    QRFactor,
    merge,
    summarise,
    summarise_as,
)
from fastreg.inputs import as_data, is_lazy
from fastreg.kernels.jit import Array
from fastreg.kernels.storage import EVERY
from fastreg.labels import Names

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


def _map_pieces(
    function: Callable[[Any], Array], X: Any, lengths: Any, shape: tuple[int, ...]
) -> Any:
    """A lazy array of a function of each piece, whose rows have this shape."""
    chunks = [
        dask.array.from_delayed(dask.delayed(function)(piece), (n, *shape), float)
        for piece, n in zip(_pieces(X), lengths, strict=False)
    ]
    return dask.array.concatenate(chunks, allow_unknown_chunksizes=True)


def _disk_shuffles(piece: Any) -> set[str]:
    """The shuffles that order a piece's rows afresh each time. Only their keys reveal them."""
    names = (key[0] for key in piece.dask if isinstance(key, tuple))
    return {name for name in names if str(name).startswith("diskshuffle-")}


def _aligned(name: str, values: Any, X: Any, pieces: list[Any]) -> list[Any]:
    """`values`, cut into the rows that the `pieces` of X have."""
    if values is None:
        return [None] * len(pieces)
    own = _cut(name, values, X, len(pieces))
    shuffles = _disk_shuffles(pieces[0]), _disk_shuffles(own[0])
    if all(shuffles) and shuffles[0].isdisjoint(shuffles[1]):
        raise ValueError(
            f"Dask would shuffle X and {name} apart, so their rows would not match: persist() the "
            "frame first, or pass both as columns of it and not as arrays"
        )
    return own


def _cut(name: str, values: Any, X: Any, count: int) -> list[Any]:
    known = [isinstance(v, dask.array.Array) and not np.isnan(v.shape[0]) for v in (X, values)]
    if is_lazy(values) and not any(known) and len(pieces := _pieces(values)) == count:
        return pieces
    if not is_lazy(values):
        values = dask.array.from_array(np.asarray(values))
    elif not isinstance(values, dask.array.Array):
        values = _map_pieces(
            np.asarray, values, chunk_lengths(values), (values.shape[1],) if values.ndim > 1 else ()
        )
    elif not known[1]:
        values = values.copy().compute_chunk_sizes()
    lengths = chunk_lengths(X)
    if sum(lengths) != len(values):
        raise ValueError(f"X has {sum(lengths)} rows but {name} has {len(values)}")
    return _pieces(values.rechunk({0: lengths}))


def _summarise_chunk(
    index: int, X: Any, y: Any, weights: Any, labels: Array | None
) -> dict[int, QRFactor]:
    if not X.shape[0]:
        return {}
    try:
        data, found = as_data(X, y, weights, allow_zero=True), {}
        for fold in [0] if labels is None else np.unique(labels).tolist():
            rows = EVERY if labels is None else np.flatnonzero(labels == fold)
            factored = as_factored(summarise(data, True, rows=rows))
            found[fold] = factored or summarise_as(QRFactor, data, True, rows=rows)
    except ValueError as error:
        raise ValueError(f"in chunk {index}: {error}") from None
    return found


def _merge_chunks(*chunks: dict[int, QRFactor]) -> dict[int, QRFactor]:
    folds = set(itertools.chain(*chunks))
    return {fold: merge(chunk[fold] for chunk in chunks if fold in chunk) for fold in folds}


def summarise_folds(
    X: Any, y: Any, sample_weight: Any, labels: list[Any] | None = None
) -> list[QRFactor]:
    """The centred, factored moments of each fold, in one pass. `labels` has an array a chunk."""
    if y is None:
        raise ValueError("fastreg requires y to be passed, but the target y is None")
    pieces = _pieces(X)
    count = len(pieces)
    columns = _aligned("y", y, X, pieces), _aligned("sample_weight", sample_weight, X, pieces)
    chunks = zip(range(count), pieces, *columns, labels or [None] * count, strict=True)
    level = [dask.delayed(_summarise_chunk)(*chunk) for chunk in chunks]
    while len(level) > 1:
        level = [
            dask.delayed(_merge_chunks)(*level[i : i + _FAN_IN])
            for i in range(0, len(level), _FAN_IN)
        ]
    folds = level[0].compute()
    if not folds:
        raise ValueError("X has no rows")
    if not any(moments.weight for moments in folds.values()):
        raise ValueError("sample_weight is zero for every row: at least one must be positive")
    return [folds[fold] for fold in sorted(folds)]


def _consecutive_labels(start: int, stop: int, ends: Array) -> Array:
    return np.searchsorted(ends, np.arange(start, stop), "right")


def fold_labels(X: Any, folds: int | Callable[[int], Array]) -> list[Any]:
    """Labels for `summarise_folds`: of so many consecutive folds, or from a function of n."""
    starts = np.append(0, np.cumsum(chunk_lengths(X))).tolist()
    n = starts[-1]
    if not isinstance(folds, int):
        return np.split(folds(n), starts[1:-1])
    if folds > n:
        raise ValueError(f"cv={folds} is more than the {n} rows")
    ends = np.cumsum(n // folds + (np.arange(folds) < n % folds))
    return [dask.delayed(_consecutive_labels)(a, b, ends) for a, b in itertools.pairwise(starts)]


def _predict_chunk(rows: Any, predict: Callable[[Any], Array], shape: tuple[int, ...]) -> Array:
    return predict(rows) if rows.shape[0] else np.empty((0, *shape))


def map_rows(predict: Callable[[Any], Array], X: Any, width: int, shape: tuple[int, ...]) -> Any:
    """A lazy array of `predict` over the chunks, each row of which has this shape."""
    if X.ndim > 1 and X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} features, but the fit has {width}")
    lengths = X.chunks[0] if isinstance(X, dask.array.Array) else itertools.repeat(np.nan)
    return _map_pieces(
        functools.partial(_predict_chunk, predict=predict, shape=shape), X, lengths, shape
    )


def mean_r_squared(predicted: Any, y: Any, sample_weight: Any) -> float:
    """Of the lazy predictions from `map_rows`, in one pass."""
    (moments,) = summarise_folds(predicted, y, sample_weight)
    p, k = moments.p, moments.k
    if p != k:
        raise ValueError(f"y has {k} targets, but the fit has {p}")
    rss = [moments.squared_errors(np.eye(1, k, t), np.zeros(1), t)[0] for t in range(k)]
    return float(r_squared(np.array(rss), moments.squares[p:]).mean())
