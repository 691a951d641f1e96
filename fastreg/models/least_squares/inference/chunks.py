"""The rows of Dask collections. One pass takes their moments, and a robust covariance another."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy

from fastreg.core.distributed import Chunks, chunk_factor, read_chunk
from fastreg.core.moments import CrossProducts, QRFactor
from fastreg.core.records import Fit
from fastreg.data.arrays import Data, as_dense
from fastreg.data.designs import Table
from fastreg.data.keys import key_columns
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference import scores
from fastreg.models.least_squares.inference.rows import (
    LEVERAGE_POWERS,
    Clusters,
    Errors,
    Rows,
    Sums,
    cluster_keys,
    log_weights,
    with_cells,
    without_weightless,
)
from fastreg.models.least_squares.inference.scores import Line
from fastreg.models.least_squares.inference.whitening import Whitening, whiten_factor

Part = TypeVar("Part")
Keyed = list[tuple[Array, Array]]
"""For each key column, its distinct keys and each row's code."""


def _add_by(clusters: Clusters, sums: Array) -> Array:
    codes, rows = clusters.codes, np.arange(len(sums))
    shape = clusters.size, len(sums)
    return scipy.sparse.csr_array((np.ones(len(sums)), (codes, rows)), shape) @ sums


def _recoded(keys: list[Array]) -> list[Clusters]:
    return [Clusters(k.codes, k.n_groups) for k in key_columns(dict(enumerate(keys)), len(keys[0]))]


class Cells(NamedTuple):
    """The sum of the scores for each combination of keys."""

    keys: list[Array]
    sums: Array

    @classmethod
    def of(cls, data: Data, line: Line, factors: Array, keyed: Keyed) -> Cells:
        cells = with_cells([Clusters.of(codes) for _, codes in keyed])[-1]
        rows = np.empty(cells.size, np.int64)
        rows[cells.codes] = np.arange(len(cells.codes))
        sums = scores.cluster_sums(data.X, line.white, factors, *cells)
        return cls([keys[codes[rows]] for keys, codes in keyed], sums)

    def merged(self, other: Cells) -> Cells:
        keys = list(map(np.concatenate, zip(self.keys, other.keys, strict=True)))
        cells = with_cells(_recoded(keys))[-1]
        rows = np.unique(cells.codes, return_index=True)[1]
        return Cells([k[rows] for k in keys], _add_by(cells, np.vstack([self.sums, other.sums])))


class Run(NamedTuple):
    """Newey and West's filling for a run of rows, and the whitened scores at each of its ends."""

    filling: Array
    head: Array
    tail: Array
    lags: int

    @classmethod
    def of(cls, data: Data, line: Line, factors: Array, lags: int) -> Run:
        first = np.arange(min(lags, len(factors)))
        ends = (first, first + len(factors) - len(first))
        head, tail = (scores.whitened(data, line.white, at) * factors[at, None] for at in ends)
        return cls(scores.lagged_filling(data.X, line.white, factors, lags), head, tail, lags)

    def merged(self, later: Run) -> Run:
        lags = self.lags
        apart = np.arange(len(self.tail), 0, -1)[:, None] + np.arange(len(later.head))
        across = self.tail.T @ (1 - apart / (lags + 1)).clip(0.0) @ later.head
        head, tails = np.vstack([self.head, later.head])[:lags], np.vstack([self.tail, later.tail])
        filling = self.filling + later.filling + across + across.T
        return Run(filling, head, tails[max(len(tails) - lags, 0) :], lags)


def _read(fit: Fit, each: Callable[..., Part], X: Any, y: Any, weights: Any, *groups: Any) -> Any:
    data, rows = read_chunk(fit._intake(), X, y, weights)
    if data is None or (len(data.weights) and not data.weights.any()):
        return None
    if data.shape[1] != fit.n_features:
        raise ValueError(f"X has {data.shape[1]} features, but the fit has {fit.n_features}")
    if fit._sparse is None and type(data.X) is Table:
        data = data._replace(X=as_dense(data.X))
    data, used = without_weightless(data._replace(X=fit._design(data.X)), rows.kept)
    return each(data, *(cluster_keys(keys, X.shape[0], used) for keys in groups))


def _correlated(line: Line, lags: int | None, data: Data, keyed: Keyed | None = None) -> Any:
    residuals = scores.row_values(data, line, False).residuals
    factors = scores.factors_of(data, residuals)
    own = Cells.of(data, line, factors, keyed) if keyed else Run.of(data, line, factors, lags or 0)
    return own, scores.find_lone(data, line, residuals)


def _with_lone(first: tuple[Any, Array], second: tuple[Any, Array]) -> tuple[Any, Array]:
    """Merge two parts of a filling, each with the moves of its lone rows."""
    lone = np.hstack([first[1], second[1]])
    if isinstance(first[0], CrossProducts):  # These are sums, and not moments of rows.
        return first[0].like(first[0].packed + second[0].packed), lone
    return first[0].merged(second[0]), lone


class InChunks(Rows):
    def __init__(self, fit: Fit, X: Any, y: Any, sample_weight: Any, errors: Errors) -> None:
        self.errors, self._fit = errors, fit
        self._chunks = Chunks(X, y, sample_weight, errors.groups)
        self._moments: QRFactor
        self._moments, self._log_weights = self._reduce(
            lambda data: (chunk_factor(data), log_weights(data)),
            lambda first, second: (first[0].merged(second[0]), first[1] + second[1]),
        )

    def _reduce(
        self, each: Callable[..., Part], merged: Callable[[Part, Part], Part], *more: Any
    ) -> Part:
        return self._chunks.reduce(functools.partial(_read, self._fit, each), merged, *more)

    def whiten(self, centred: bool) -> Whitening:
        return whiten_factor(self._moments if centred else self._moments.uncentred(), centred)

    def total(self, each: Callable[[Data], Array]) -> Array:
        return self._reduce(each, operator.add)

    def about_means(self) -> tuple[Array, Array]:
        moments = self._moments
        return moments.means[: moments.p], moments.squares[moments.p :]

    def log_weights(self) -> float:
        return self._log_weights

    def filling(self, line: Line) -> Sums:
        cov_type, white = self.errors.cov_type, line.white
        if (power := LEVERAGE_POWERS.get(cov_type)) is not None:
            each = functools.partial(scores.independent_filling, line=line, power=power)
            return Sums(*self._reduce(each, _with_lone))
        correlated = functools.partial(_correlated, line, self.errors.lags(white.n_rows))
        if cov_type == "HAC":
            run, lone = self._reduce(correlated, _with_lone)
            return Sums(scores.packed(run.filling), lone)
        cells, lone = self._reduce(correlated, _with_lone, self._chunks.groups)

        def filling(codes: Array, size: int) -> Array:
            return scores.sums_filling(white, _add_by(Clusters(codes, size), cells.sums))

        return Sums.clustered(with_cells(_recoded(cells.keys)), filling, lone)
