"""Categorical and string columns, as indicator columns."""

import functools
from dataclasses import field
from typing import Any

import numpy as np

from fastreg.data.arrays import as_design, as_frame, require_finite, select_columns
from fastreg.data.labels import as_labelled, by_label, require_names
from fastreg.data.numerals import refuse_numbers_as_text
from fastreg.data.options import require_room
from fastreg.jit.decorators import Array
from fastreg.public import Record, record


def _labels(frame: Any, name: Any) -> list[str]:
    """A column's values as text, which is the same from any kind of frame."""
    column = frame.get_column(name)
    if (missing := column.is_null()).any():
        raise ValueError(
            f"X has a missing value (NaN) at row {missing.arg_true()[0]}, column {name!r}"
        )
    return list(map(str, column.to_list()))


@record
class Encoding(Record):
    """How an estimator turned a frame's text columns into indicators named ``column_level``.

    Attributes
    ----------
    columns : tuple
        The frame's column names, in order.
    levels : dict
        For each text column, its levels, sorted as text.
    references : tuple
        The text columns whose first level has no indicator, as in a model with no penalty.

    Examples
    --------
    >>> import fastreg
    >>> import pandas as pd
    >>> X = pd.DataFrame({"town": ["east", "west", "north"]})
    >>> fastreg.LinearRegression().fit(X, [1, 2, 3]).encoding_.names
    ('town_north', 'town_west')
    """

    columns: tuple[Any, ...]
    levels: dict[Any, list[str]] = field(repr=False)
    references: tuple[Any, ...]

    @classmethod
    def _learn(cls, frame: Any, text: list[Any], drop: bool, has_intercept: bool) -> "Encoding":
        """With `drop`, leave out a level of each column, unless it must stand for the intercept."""
        levels = {name: sorted(set(_labels(frame, name))) for name in text}
        for name in text:
            refuse_numbers_as_text(frame.get_column(name), levels[name])
        return cls(tuple(frame.columns), levels, tuple(text[not has_intercept :]) if drop else ())

    def _indicated(self, name: Any) -> list[str]:
        return self.levels[name][name in self.references :]

    @functools.cached_property
    def widths(self) -> list[int]:
        """How many columns each of the frame's becomes."""
        return [len(self._indicated(name)) if name in self.levels else 1 for name in self.columns]

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each of the encoded columns."""
        return tuple(
            label
            for name in self.columns
            for label in (
                [f"{name}_{level}" for level in self._indicated(name)]
                if name in self.levels
                else [str(name)]
            )
        )

    def _codes(self, frame: Any, name: Any) -> Array:
        """Which of a text column's indicators each row has, or -1 for the reference level."""
        codes = {level: k for k, level in enumerate(self.levels[name], -(name in self.references))}
        try:
            return np.array([codes[label] for label in _labels(frame, name)])
        except KeyError as error:
            raise ValueError(
                f"column {name!r} has the level {error.args[0]!r}, which the fit never saw"
            ) from None

    def transform(self, X: Any) -> Array:
        """Turn a frame into the numbers that the model sees.

        Parameters
        ----------
        X : data frame
            It has the columns of the fit, in any order, and no level that the fit never saw.

        Returns
        -------
        ndarray of shape (n_rows, n_terms)
            The numeric columns and the indicators, in the order of ``names``.

        Examples
        --------
        >>> import fastreg
        >>> import pandas as pd
        >>> X = pd.DataFrame({"town": ["east", "west"], "age": [30, 5]})
        >>> fastreg.Ridge().fit(X, [1, 2]).encoding_.transform(X[1:])
        array([[0., 1., 5.]])
        """
        frame = as_frame(X)
        if frame is None:
            raise TypeError(
                f"X must be a data frame, as in the fit: {next(iter(self.levels))!r} is categorical"
            )
        require_names("X", frame.columns, self.columns)
        if not self.names:
            raise ValueError("X has only text columns with one level each, so nothing to fit")
        require_room(
            len(frame) * len(self.names), f"{len(self.names):,} indicator and numeric columns"
        )
        encoded = np.zeros((len(frame), len(self.names)), order="F")
        starts = dict(zip(self.columns, np.cumsum([0, *self.widths]).tolist(), strict=False))
        if numeric := [name for name in self.columns if name not in self.levels]:
            values, names = as_design(select_columns(frame, numeric))
            require_finite("X", values, names)
            encoded[:, [starts[name] for name in numeric]] = values
        for name in self.levels:
            codes = self._codes(frame, name)
            encoded[codes >= 0, starts[name] + codes[codes >= 0]] = 1.0
        return encoded

    def _spread(self, name: str, values: Any, default: Any = None) -> Any:
        """An option with a value for each of the frame's columns, as one for each of ours.

        A label may name a column of the frame, or one of its indicators.
        """
        if (given := as_labelled(values, self.columns)) is not None:
            owners = [
                c for c, width in zip(self.columns, self.widths, strict=True) for _ in range(width)
            ]
            terms = {
                term: given[c] for term, c in zip(self.names, owners, strict=True) if c in given
            }
            terms |= {label: value for label, value in given.items() if label not in self.columns}
            return by_label(name, terms, self.names, len(self.names), default)
        if np.ndim(values) == 1 and len(values) == len(self.columns):
            return np.repeat(np.asarray(values), self.widths)
        return values
