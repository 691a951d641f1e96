"""The rows that a fit is given again, and the filling that each `cov_type` makes of them."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.columns import centre_targets, describe
from fastreg.core.moments import CrossProducts
from fastreg.data import options
from fastreg.data.arrays import Data, as_frame
from fastreg.data.hashing import code_rows
from fastreg.data.keys import key_columns
from fastreg.data.labels import require_same_rows
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference import scores
from fastreg.models.least_squares.inference.scores import Line, RowValues
from fastreg.models.least_squares.inference.whitening import Route, Whitening, whiten

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
COV_TYPES = ("classical", *LEVERAGE_POWERS, "cluster", "HAC")


class Errors(NamedTuple):
    """What the user assumes of the errors."""

    cov_type: str = "classical"
    groups: Any = None
    max_lags: int | None = None

    @classmethod
    def checked(cls, cov_type: str, groups: Any, max_lags: int | None, X: Any) -> Errors:
        """Any `groups` that name columns of X become those columns."""
        cov_type = options.choice("cov_type", cov_type, COV_TYPES)
        if (groups is None) == (cov_type == "cluster"):
            raise ValueError('groups and cov_type="cluster" go together: pass both, or neither')
        if max_lags is not None:
            if cov_type != "HAC":
                raise ValueError(f'max_lags needs cov_type="HAC", not {cov_type!r}')
            max_lags = options.integer("max_lags", max_lags, 0)
        names = [groups] if isinstance(groups, str) else groups
        if isinstance(names, list | tuple) and 0 < len(names) <= 2 and isinstance(names[0], str):
            frame = as_frame(X)
            columns = list(getattr(X, "columns", ()) if frame is None else frame.columns)
            if not all(isinstance(name, str) and name in columns for name in names):
                raise ValueError(
                    f"groups must be keys, or name columns of X, and {groups!r} is not"
                )
            groups = X[list(names)] if frame is None else frame.select(list(names)).to_native()
        return cls(cov_type, groups, max_lags)

    def lags(self, n_rows: int) -> int | None:
        """By default, by the rule of Newey and West (1994)."""
        if self.cov_type != "HAC":
            return None
        if self.max_lags is None:
            return min(int(4 * (n_rows / 100) ** (2 / 9)), n_rows - 1)
        if self.max_lags >= n_rows:
            raise ValueError(f"max_lags={self.max_lags} must be less than the {n_rows} rows")
        return self.max_lags


class Clusters(NamedTuple):
    codes: Array  # Of each row.
    size: int  # Every code under it is used.

    @classmethod
    def of(cls, numbers: Array) -> Clusters:
        if (span := int(numbers.max()) + 1) <= 4 * len(numbers):
            is_used = np.zeros(span, bool)
            is_used[numbers] = True
            places = is_used.cumsum()
            places -= 1
            return cls(places.take(numbers), int(places[-1]) + 1)
        firsts, codes = code_rows(numbers[:, None].view(np.uint64))
        return cls(codes.astype(np.int64, copy=False), len(firsts))


def with_cells(ways: Sequence[Clusters]) -> list[Clusters]:
    """Two ways of clustering are followed by their intersection."""
    if len(ways) == 1:
        return list(ways)
    return [*ways, Clusters.of(ways[0].codes * ways[1].size + ways[1].codes)]


def cluster_keys(groups: Any, n: int, used: Array | None) -> list[tuple[Array, Array]]:
    """For each key column of n rows: its distinct keys, and the codes of the rows that are used."""
    columns = key_columns(groups, n, drops=True)
    if len(columns) > 2:
        raise ValueError(f"groups must have one or two key columns, not {len(columns)}")
    found = [(k.columns[0], k.codes if used is None else k.codes[used]) for k in columns]
    for _, codes in found:
        if codes.min() < 0:
            row = codes.argmin() if used is None else used[codes.argmin()]
            raise ValueError(f"groups has a missing key at row {row}, which is in the fit")
    return found


def without_weightless(data: Data, kept: Array | None) -> tuple[Data, Array | None]:
    """Such a row must make no cluster and no lag. Returns which of the user's rows are left."""
    if data.weights.all():
        return data, kept
    rows = np.flatnonzero(data.weights)
    return scores.take(data, rows), rows if kept is None else kept[rows]


def log_weights(data: Data) -> float:
    return float(np.log(data.weights[data.weights > 0]).sum()) if len(data.weights) else 0.0


class Sums(NamedTuple):
    """A filling, without the factor that the number of terms gives it."""

    products: CrossProducts
    lone: Array  # As in `Limits`.
    n_clusters: tuple[int, ...] = ()
    twice: Array | None = None  # What has been taken off, because two ways both count it.

    @classmethod
    def clustered(
        cls, ways: Sequence[Clusters], filling: Callable[[Array, int], Array], lone: Array
    ) -> Sums:
        """Two ways are combined as by Cameron, Gelbach and Miller (2011)."""
        counts = tuple(way.size for way in ways[:2])
        if min(counts) < 2:
            raise ValueError("groups must make at least two clusters, but every row has one key")
        parts = [way.size / (way.size - 1) * filling(*way) for way in ways]
        if len(parts) == 1:
            return cls(scores.packed(parts[0]), lone, counts)
        return cls(scores.packed(parts[0] + parts[1] - parts[2]), lone, counts, parts[2])


class Rows(abc.ABC):
    errors: Errors
    n_absorbed = 0  # The rank of any fixed effects.
    n_nested = 0  # The part of that which the clusters make up for.

    @abc.abstractmethod
    def whiten(self, centred: bool) -> Whitening: ...

    @abc.abstractmethod
    def total(self, each: Callable[[Data], Array]) -> Array:
        """The sum of `each` over parts of the rows."""

    @abc.abstractmethod
    def about_means(self) -> tuple[Array, Array]:
        """The means of the columns, and each target's squares about its own."""

    @abc.abstractmethod
    def log_weights(self) -> float: ...

    @abc.abstractmethod
    def filling(self, line: Line) -> Sums: ...


def centred_squares(data: Data) -> Array:
    """Of each target, about its mean."""
    y = centre_targets(data, True)[1]
    return np.einsum("it,it->t", y * data.weights[:, None] if len(data.weights) else y, y)


@dataclass
class InMemory(Rows):
    data: Data
    errors: Errors = field(default_factory=Errors)
    ways: Sequence[Clusters] = ()

    @classmethod
    def of(cls, data: Data, kept: Array | None, errors: Errors, X: Any, y: Any) -> InMemory:
        """The `data` that was read from the user's X and y, of which these rows were `kept`."""
        if errors.cov_type not in ("cluster", "HAC"):
            return cls(data, errors)
        n, groups = len(data.y if kept is None else y), errors.groups
        data, used = without_weightless(data, kept)
        if groups is None:
            return cls(data, errors)
        columns = groups.values() if isinstance(groups, Mapping) else [groups]
        for column in groups if isinstance(groups, list | tuple) and len(groups) < 3 else columns:
            require_same_rows(X=X, y=y, groups=column)
        ways = [
            Clusters(codes, len(keys)) if used is None else Clusters.of(codes)
            for keys, codes in cluster_keys(groups, n, used)
        ]
        return cls(data, errors, with_cells(ways))

    def whiten(self, centred: bool) -> Whitening:
        return whiten(self.data, centred)

    def total(self, each: Callable[[Data], Array]) -> Array:
        return each(self.data)

    def about_means(self) -> tuple[Array, Array]:
        return describe(self.data.target(0), True).means, centred_squares(self.data)

    def log_weights(self) -> float:
        return log_weights(self.data)

    def row_values(self, line: Line, with_leverages: bool) -> RowValues:
        return scores.row_values(self.data, line, with_leverages)

    def find_lone(self, line: Line, residuals: Array) -> Array:
        return scores.find_lone(self.data, line, residuals)

    def filling(self, line: Line) -> Sums:
        data, white, power = self.data, line.white, LEVERAGE_POWERS.get(self.errors.cov_type)
        if power is not None and white.route is not Route.LEVELS and not self.n_absorbed:
            return Sums(*scores.independent_filling(data, line, power))
        residuals, leverages = self.row_values(line, bool(power))
        factors, lone = scores.factors_of(data, residuals), self.find_lone(line, residuals)
        if power:
            factors /= np.where(leverages < 1 - line.lone_margin, 1 - leverages, np.inf) ** (
                power / 2
            )
        if self.ways:
            filling = functools.partial(scores.cluster_filling, data.X, white, factors)
            return Sums.clustered(self.ways, filling, lone)
        lags = self.errors.lags(white.n_rows) or 0
        return Sums(scores.packed(scores.lagged_filling(data.X, white, factors, lags)), lone)
