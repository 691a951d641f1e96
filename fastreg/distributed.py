"""Dask arrays and frames: summarise each chunk where it lives, and merge in a tree."""

import itertools
from collections.abc import Callable
from typing import Any

import dask
import dask.array
import numpy as np

from fastreg.algebra.factors import as_factored
from fastreg.algebra.moments import Moments, merge, summarise
from fastreg.inputs import Names, as_data, is_lazy
from fastreg.kernels.jit import Array
from fastreg.kernels.storage import EVERY

_FAN_IN = 8


def names_of(X: Any) -> Names:
    return None if isinstance(X, dask.array.Array) else tuple(X.columns) if X.ndim > 1 else None


def chunk_lengths(X: Any) -> tuple[int, ...]:
    """The rows in each chunk. A frame has to be read to learn them."""
    if not isinstance(X, dask.array.Array):
        return tuple(X.map_partitions(len).compute())
    return tuple((X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X).chunks[0])


def _pieces(values: Any) -> list[Any]:
    # Optimising X and y apart would fuse their common source into each, and read it twice.
    if not isinstance(values, dask.array.Array):
        return list(values.to_delayed(optimize_graph=False))
    values = values.rechunk({1: -1}) if values.ndim > 1 else values
    return list(values.to_delayed(optimize_graph=False).ravel())


def _aligned(name: str, values: Any, X: Any, count: int) -> list[Any]:
    """`values`, cut as the rows of X are."""
    if values is None:
        return [None] * count
    known = [isinstance(v, dask.array.Array) and not np.isnan(v.shape[0]) for v in (X, values)]
    if is_lazy(values) and not any(known) and len(pieces := _pieces(values)) == count:
        return pieces
    if not is_lazy(values):
        values = dask.array.from_array(np.asarray(values))
    elif not isinstance(values, dask.array.Array):
        values = values.to_dask_array(lengths=True)
    elif not known[1]:
        values = values.copy().compute_chunk_sizes()
    lengths = chunk_lengths(X)
    if sum(lengths) != len(values):
        raise ValueError(f"X has {sum(lengths)} rows but {name} has {len(values)}")
    return _pieces(values.rechunk({0: lengths}))


def _summarise_chunk(
    index: int, X: Any, y: Any, weights: Any, labels: Array | None
) -> dict[int, Moments]:
    if not X.shape[0]:
        return {}
    try:
        data, found = as_data(X, y, weights, allow_zero=True), {}
        for fold in [0] if labels is None else np.unique(labels).tolist():
            rows = EVERY if labels is None else np.flatnonzero(labels == fold)
            factored = as_factored(summarise(data, True, rows=rows))
            found[fold] = factored or summarise(data, True, factored=True, rows=rows)
    except ValueError as error:
        raise ValueError(f"in chunk {index}: {error}") from None
    return found


def _merge_chunks(*chunks: dict[int, Moments]) -> dict[int, Moments]:
    folds = set(itertools.chain(*chunks))
    return {fold: merge(chunk[fold] for chunk in chunks if fold in chunk) for fold in folds}


def summarise_folds(
    X: Any, y: Any, sample_weight: Any, labels: list[Any] | None = None
) -> list[Moments]:
    """The centred, factored moments of each fold, in one pass. `labels` has an array a chunk."""
    if y is None:
        raise ValueError("fastreg requires y to be passed, but the target y is None")
    pieces = _pieces(X)
    count = len(pieces)
    columns = _aligned("y", y, X, count), _aligned("sample_weight", sample_weight, X, count)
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
    pieces = _pieces(X)
    lengths = X.chunks[0] if isinstance(X, dask.array.Array) else [np.nan] * len(pieces)
    chunks = [
        dask.array.from_delayed(
            dask.delayed(_predict_chunk)(piece, predict, shape), (n, *shape), float
        )
        for piece, n in zip(pieces, lengths, strict=True)
    ]
    return dask.array.concatenate(chunks, allow_unknown_chunksizes=True)
