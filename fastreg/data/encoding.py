"""How a frame's columns become a model's terms."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.arrays import as_dense, as_frame, require_finite
from fastreg.data.categories import Coded, Level, Tally, in_order, label_of
from fastreg.data.designs import NO_TERM, Numbers, Table
from fastreg.data.frames import Cells, few_cells, plain_numbers
from fastreg.data.labels import as_labelled, require_names, unused_name, unused_names
from fastreg.feedback import warn
from fastreg.jit.decorators import Array
from fastreg.public import Record, record

_FEW_CELLS = 400  # Up to here, Python reads a frame sooner than its library codes the columns.
_UNSEEN = -2


class Unseen(NamedTuple):
    """The rows whose level in one column the fit never saw."""

    rows: Array
    terms: slice
    shares: Array  # Of the fit's weight, for each of the terms.


class _Layout(NamedTuple):
    """Where each column's terms are. Made at once, so that the kernels can trust it."""

    widths: list[int]
    numeric: list[Any]
    places: Array
    spans: Array
    terms: dict[Any, dict[Level, int]]  # For each categorical column, the code of each level.


@record
class Encoding(Record):
    """How a fit turned a frame's categories into indicators, and its times into days.

    Attributes
    ----------
    columns : tuple
        The frame's column names, in order.
    levels : dict
        For each categorical column, the labels of its levels, in order. None is the missing level.
    references : tuple
        The categorical columns whose first level has no indicator, as in a model with no penalty.
    level_weights : dict or None
        For each categorical column, the total weight of each level's rows.
    times : dict or None
        For each column of times, "date" or "duration".
    unseen : {"average", "error"}
        What a new row gets if the fit never saw its level.

    Examples
    --------
    >>> import fastreg
    >>> import pandas as pd
    >>> X = pd.DataFrame({"town": ["east", "west", "north"]})
    >>> fastreg.ols(X, [1, 2, 3]).encoding.names
    ('town_north', 'town_west')
    """

    columns: tuple[Any, ...]
    levels: dict[Any, list[Level]] = field(repr=False)
    references: tuple[Any, ...]
    level_weights: dict[Any, Array] | None = field(default=None, repr=False)
    times: dict[Any, str] | None = field(default=None, repr=False)
    unseen: str = field(default="error", repr=False)

    @classmethod
    def _of(
        cls, cells: Cells, tallies: dict[Any, Tally], references: Iterable[Any], unseen: str
    ) -> Encoding:
        levels = {name: tallies[name].levels() for name in cells.names if name in tallies}
        weights = {k: np.array(list(map(tallies[k].weights.get, levels[k]))) for k in levels}
        return cls(cells.names, levels, tuple(references), weights, cells.times, unseen)

    def _tally(self, name: Any) -> Tally:
        """Format 1 kept no weights, so there they are NaN."""
        levels = self.levels[name]
        weights = (
            self.level_weights[name].tolist() if self.level_weights else [np.nan] * len(levels)
        )
        return Tally(dict(zip(levels, weights, strict=True)), levels != in_order(levels))

    def _extended(self, cells: Cells, weights: Array) -> Encoding:
        """With the levels of more rows."""
        tallies = {}
        for name, coded in cells.categories.items():
            later = Tally.of(coded, weights)
            known = dict(zip(self.levels[name], self.levels[name], strict=True))
            aliases = {k: known.get(f"{k}.0", k) for k in later.weights.keys() - known.keys()}
            renamed = {aliases.get(k, k): weight for k, weight in later.weights.items()}
            tallies[name] = self._tally(name).merged(later._replace(weights=renamed))
        cells = cells._replace(names=self.columns, times=self.times or {})
        return self._of(cells, tallies, self.references, self.unseen)

    @functools.cached_property
    def _layout(self) -> _Layout:
        widths, numeric, places, spans, terms, start = [], [], [], [], {}, 0
        for name in self.columns:
            if name in self.levels:
                dropped = name in self.references
                widths.append(len(self.levels[name][dropped:]))
                codes = itertools.chain([NO_TERM] * dropped, itertools.count(start))
                terms[name] = dict(zip(self.levels[name], codes, strict=False))
                spans.append((start, start + widths[-1]))
            else:
                widths.append(1)
                numeric.append(name)
                places.append(start)
            start += widths[-1]
        if not start:
            raise ValueError("X has only text columns with one level each, so nothing to fit")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("an Encoding's columns must have distinct names")
        return _Layout(
            widths, numeric, np.array(places, int), np.array(spans, int).reshape(-1, 2), terms
        )

    @property
    def widths(self) -> list[int]:
        """How many terms each of the frame's columns becomes."""
        return list(self._layout.widths)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """A distinct name for each term. An indicator's is ``column_level``, if that is free."""
        taken: set[str] = set()
        own = {name: [unused_name(str(name), taken)] for name in self._layout.numeric}
        for name, levels in self.levels.items():
            start, labels = f"{name}_", levels[name in self.references :]
            own[name] = unused_names(
                [start + ("missing" if v is None else v) for v in labels], taken
            )
        return tuple(itertools.chain.from_iterable(own[name] for name in self.columns))

    def _table(self, numbers: Iterable[Array], codes: Array) -> Table:
        widths, _, places, spans, _ = self._layout
        shifts = np.zeros(len(places))
        return Table(Numbers.of(numbers), shifts, places, codes, spans, codes.shape[1], sum(widths))

    def _term_codes(self, name: Any, coded: Coded, target: Array) -> list[Level]:
        """Fill in each row's term, or _UNSEEN. Return the labels that are unseen, in any row."""
        terms, labels = self._layout.terms[name], coded.labels
        found = np.array(list(map(terms.get, labels, itertools.repeat(_UNSEEN))), np.int32)
        for place in np.flatnonzero(found[:-1] == _UNSEEN).tolist():
            found[place] = terms.get(f"{labels[place]}.0", _UNSEEN)  # Format 1's label for 4.0.
        found.take(coded.codes, out=target, mode="wrap")
        if found.min() > _UNSEEN or target.min() > _UNSEEN:
            return []
        return [labels[code] for code in np.unique(coded.codes[target == _UNSEEN]).tolist()]

    def _unseen(self, name: Any, labels: list[Level], rows: Array, terms: slice) -> Unseen:
        shown = ", ".join(map(repr, labels[:5])) + (", ..." if labels[5:] else "")
        message = (
            f"column {name!r} has the level{'s' * (len(labels) > 1)} {shown}, "
            "which the fit never saw"
        )
        if self.unseen == "error" or not self.level_weights:
            raise ValueError(message)
        warn(f"{message}: {len(rows):,} row(s) are predicted as the average level", UserWarning)
        weights = self.level_weights[name]
        return Unseen(rows, terms, (weights / weights.sum())[name in self.references :])

    def _apply(self, cells: Cells, is_fitted: bool = False) -> tuple[Table, list[Unseen]]:
        """An unseen level has no term. If these rows are fitted, it can only have no weight."""
        layout, unseen = self._layout, []
        codes = np.empty((len(layout.terms), cells.n_rows), np.int32)
        for name, row, span in zip(layout.terms, codes, layout.spans.tolist(), strict=True):
            if labels := self._term_codes(name, cells.categories[name], row):
                rows = np.flatnonzero(row == _UNSEEN)
                row[rows] = NO_TERM
                if not is_fitted:
                    unseen.append(self._unseen(name, labels, rows, slice(*span)))
        return self._table([cells.numbers[name] for name in layout.numeric], codes), unseen

    def _cells(self, X: Any, name: str = "X") -> Cells:
        """Of a new frame, which must have the columns of the fit."""
        if (frame := as_frame(X, self.columns)) is None:
            column = next(iter(self.levels), self.columns[0])
            raise TypeError(f"{name} must be a data frame, as in the fit, with a column {column!r}")
        require_names(name, frame.columns, self.columns)
        if not len(frame):
            raise ValueError(f"{name} has no rows")
        cells, times = Cells.of(frame, self.levels, only=True), self.times or {}
        for column in cells.numbers:
            found, fitted = cells.times.get(column, "number"), times.get(column, "number")
            if found not in (fitted, "number"):
                raise TypeError(f"column {column!r} holds {found}s, but the fit had {fitted}s")
        return cells

    def _read_few(self, X: Any) -> Table | None:
        """A few rows of numbers, times and known levels, as a server gets them. Otherwise None."""
        layout, times = self._layout, self.times or {}
        if not (given := few_cells(X, _FEW_CELLS // len(self.columns))):
            return None
        try:
            numbers = [plain_numbers(given.pop(name), times.get(name)) for name in layout.numeric]
            codes = [[t[label_of(v)] for v in given.pop(name)] for name, t in layout.terms.items()]
        except (KeyError, ValueError):
            return None
        values, count = np.array(numbers, float), len((numbers or codes)[0])
        if given or np.isnan(values).any():
            return None
        return self._table(values, np.array(codes, np.int32).reshape(-1, count))

    def transform(self, X: Any) -> Array:
        """Turn a frame into the numbers that the model sees, as a dense array.

        Parameters
        ----------
        X : data frame
            It has the columns of the fit, in any order.

        Returns
        -------
        ndarray of shape (n_rows, n_terms)
            The numeric columns and the indicators, in the order of ``names``. A level that the fit
            never saw gets each indicator's mean.

        Examples
        --------
        >>> import fastreg
        >>> import pandas as pd
        >>> X = pd.DataFrame({"town": ["east", "west"], "age": [30, 5]})
        >>> fastreg.ridge(X, [1, 2]).encoding.transform(X[1:])
        array([[0., 1., 5.]])
        """
        table, unseen = self._apply(self._cells(X))
        require_finite("X", table, self.names)
        return with_averages(as_dense(table), unseen)

    def _places_of(self, earlier: Encoding) -> Array:
        """Where each term of an earlier encoding is now. A new reference level has NO_TERM."""
        places = np.empty(sum(earlier._layout.widths), np.int64)
        places[earlier._layout.places] = self._layout.places
        for name, (start, stop) in zip(earlier.levels, earlier._layout.spans.tolist(), strict=True):
            levels, terms = (
                earlier.levels[name][name in earlier.references :],
                self._layout.terms[name],
            )
            places[start:stop] = [terms[level] for level in levels]
        return places

    def _from_terms_of(self, earlier: Encoding) -> tuple[Any, Array]:
        """For the rows of an earlier encoding, these terms are its terms·matrix + constants."""
        from scipy.sparse import csr_array

        places, constants = self._places_of(earlier), np.zeros(sum(self._layout.widths))
        entries = [(old, new, 1.0) for old, new in enumerate(places.tolist()) if new != NO_TERM]
        spans = dict(zip(earlier.levels, earlier._layout.spans.tolist(), strict=True))
        whole = next((name for name in spans if name not in earlier.references), None)
        for name in earlier.references:
            if (term := self._layout.terms[name][earlier.levels[name][0]]) != NO_TERM:
                entries += [(old, term, -1.0) for old in range(*spans[name])]
                # Without an intercept, the column that keeps every level adds up to the ones.
                entries += [
                    (old, term, 1.0) for old in (range(*spans[whole]) if whole is not None else ())
                ]
                constants[term] = whole is None
        rows, columns, values = zip(*entries, strict=True)
        return csr_array((values, (rows, columns)), (len(places), len(constants))), constants

    def _owners(self) -> Array:
        """For each term, the place of its column in the frame."""
        return np.repeat(np.arange(len(self.columns)), self._layout.widths)

    def _spread(self, values: Any) -> Any:
        """An option with a value for each of the frame's columns, as one for each term.

        A label may name a column of the frame, or one of its indicators.
        """
        if (given := as_labelled(values, self.columns)) is not None:
            owners = (self.columns[j] for j in self._owners().tolist())
            terms = {t: given[c] for t, c in zip(self.names, owners, strict=True) if c in given}
            return terms | {k: value for k, value in given.items() if k not in self.columns}
        if np.ndim(values) == 1 and len(values) == len(self.columns):
            return np.asarray(values)[self._owners()]
        return values


def with_averages(X: Array, unseen: Collection[Unseen]) -> Array:
    """Give each unseen level its column's shares, in place."""
    for rows, terms, shares in unseen:
        X[rows, terms] = shares
    return X
