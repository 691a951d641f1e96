"""The way in for every fit and prediction: encode a frame, and drop rows with gaps if asked to."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from fastreg.data import options
from fastreg.data.arrays import (
    Data,
    as_data,
    as_dense,
    as_design,
    as_frame,
    as_query,
    as_targets,
    as_weights,
    require_finite,
    take_design_rows,
    target_names,
)
from fastreg.data.categories import Tally
from fastreg.data.designs import Compressed, Design, shape_of
from fastreg.data.encoding import Encoding, Unseen, with_averages
from fastreg.data.frames import Cells, is_all_numbers
from fastreg.data.labels import Names, by_label, require_same_rows
from fastreg.data.numerals import refuse_numbers_as_text
from fastreg.data.times import time_kind
from fastreg.jit.decorators import Array
from fastreg.public import Record, record

MISSING_RULES, UNSEEN_RULES = ("raise", "drop"), ("average", "error")


class Reading(NamedTuple):
    """How a model reads its rows. The user's options among these are not yet checked."""

    missing: str = "raise"
    unseen: str = "average"
    centred: bool = True
    penalised: bool = True  # Then every level has an indicator, so that none is favoured.
    sparse: str | None = "csr"  # The layout for a sparse matrix, or None if X must be dense.
    categorical: Collection[Any] = ()  # Columns to code even if they are numbers.

    def check(self) -> None:
        options.choice("missing", self.missing, MISSING_RULES)
        options.choice("unseen", self.unseen, UNSEEN_RULES)

    def encoding(self, cells: Cells, tallies: dict[Any, Tally]) -> Encoding:
        """A model with no penalty drops a level, unless that must stand for the intercept."""
        references = () if self.penalised else list(cells.categories)[not self.centred :]
        encoding = Encoding._of(cells, tallies, references, self.unseen)
        for name in cells.text:
            refuse_numbers_as_text(name, encoding.levels[name])
        return encoding


class Intake(NamedTuple):
    """What reading the rows found. A record keeps it, to read new rows in the same way."""

    names: Names  # Of the terms.
    encoding: Encoding | None
    missing: str
    n_rows: int  # Of positive weight.
    targets: Names = None
    kept: Array | None = None  # The user's rows that have no gap, if some have.

    def stamp(self, fitted: AnyFitted) -> AnyFitted:
        """Complete a new record."""
        state = fitted.__dict__
        state["feature_names"], state["encoding"] = self.names, self.encoding
        state["missing"], state["target_names"] = self.missing, self.targets
        if state.get("n_rows", 0) is None:  # Groups and windows have counts of their own.
            state["n_rows"] = self.n_rows
        return fitted

    def by_term(self, values: Any, name: str, default: Any = None) -> Any:
        """An option with a value for each of an encoded frame's columns, as one for each term."""
        if self.encoding is None or values is None:
            return values
        terms = self.encoding.names
        return by_label(name, self.encoding._spread(values), terms, len(terms), default)


def _unmasked(values: Any) -> Any:
    return np.ma.filled(values * 1.0, np.nan) if isinstance(values, np.ma.MaskedArray) else values


def gaps_in(X: Design | Cells) -> Array:
    """Which rows have a NaN."""
    if isinstance(X, Cells | Compressed):
        gaps = np.zeros(X.n_rows, bool)
        for column in X.numbers.values() if isinstance(X, Cells) else ():
            gaps |= np.isnan(column)
        if isinstance(X, Compressed):
            gaps[X.starts.searchsorted(np.flatnonzero(np.isnan(X.values)), "right") - 1] = True
        return gaps
    with np.errstate(all="ignore"):
        gaps = np.isnan(np.einsum("ij->i", X))
    gaps[gaps] = np.isnan(X[gaps]).any(axis=1)  # Infinities can also sum to NaN.
    return gaps


def _take(X: Design | Cells, rows: Array, layout: str | None = "csr") -> Any:
    return X.take(rows) if isinstance(X, Cells) else take_design_rows(X, rows, layout or "csr")


class Rows(NamedTuple):
    """Training rows, of which a frame with text or times is not yet encoded."""

    X: Design | Cells
    y: Array
    weights: Array
    names: Names
    kept: Array | None = None

    def without_gaps(self, layout: str | None, allow_none: bool) -> Rows:
        """X has been read by rows, and now takes its `layout`."""
        X, y, weights, names, _ = self
        gaps = gaps_in(X) | gaps_in(y)
        if len(weights):
            gaps |= np.isnan(weights)
        if not gaps.any() and not (layout == "csc" and type(X) is Compressed):
            return self
        # This is done now, while a row still has the user's number.
        checked = (
            {f"column {k!r}": v for k, v in X.numbers.items()} if isinstance(X, Cells) else {"X": X}
        )
        for name, values in (checked | {"y": y}).items():
            require_finite(name, values, names if name == "X" else None, allow_gaps=True)
        kept = np.flatnonzero(~gaps)
        weights = weights[kept] if len(weights) else weights
        if not (allow_none or (weights.any() if len(weights) else len(kept))):
            raise ValueError("every row has a missing value or no weight, so none is left to fit")
        return Rows(_take(X, kept, layout), y[kept], weights, names, kept if gaps.any() else None)

    def tallies(self, has_gaps: bool = False) -> dict[Any, Tally]:
        """If the rows still have gaps, one that no target can use counts for no level."""
        assert isinstance(self.X, Cells)
        weights = self.weights
        if has_gaps:
            is_used = ~(gaps_in(self.X) | np.isnan(self.y).all(axis=1))
            weights = is_used * (np.nan_to_num(weights) if len(weights) else 1.0)
        return {name: Tally.of(coded, weights) for name, coded in self.X.categories.items()}

    def encoded(self, encoding: Encoding | None, sparse: str | None) -> Data:
        if encoding is None or not isinstance(self.X, Cells):
            return Data(self.X, self.y, self.weights, self.names)
        table = encoding._apply(self.X, is_fitted=True)[0]
        X = table if sparse and len(table.codes) else as_dense(table)
        return Data(X, self.y, self.weights, encoding.names)


def _as_cells(X: Any, categorical: Collection[Any]) -> Cells | None:
    """None unless X has text, times or any of the `categorical` columns."""
    if (frame := as_frame(X)) is None:
        if categorical:
            raise TypeError(f"X must be a data frame, to have a column {next(iter(categorical))!r}")
        return None
    if unknown := [name for name in categorical if name not in frame.columns]:
        raise ValueError(f"X has no column {unknown[0]!r}")
    if not (categorical or (len(frame) and not is_all_numbers(frame))):
        return None
    cells = Cells.of(frame, categorical)
    return cells if cells.categories or cells.times else None


def read_rows(
    X: Any,
    y: Any,
    sample_weight: Any,
    reading: Reading,
    fitted: Intake | None = None,
    *,
    is_part: bool = False,
    keeps_gaps: bool = False,
) -> Rows:
    """Check X, y and the weights, and match the columns to any that were `fitted`.

    A part of the rows may have no weight, and may be left with no row. With `keeps_gaps`,
    missing="drop" leaves NaN in place for the caller to deal with.
    """
    require_same_rows(X=X, y=y, sample_weight=sample_weight)
    if drops := reading.missing == "drop":
        X, y, sample_weight = map(_unmasked, (X, y, sample_weight))
    design: Design | Cells
    if fitted and fitted.encoding and (fitted.encoding.levels or as_frame(X) is not None):
        design, names = fitted.encoding._cells(X), fitted.names
    elif not fitted and (cells := _as_cells(X, reading.categorical)):
        design, names = cells, None
    else:
        layout, expected = (
            reading.sparse and ("csr" if drops else reading.sparse),
            fitted.names if fitted else None,
        )
        design, names = as_design(X, layout, "X", expected)
        names = expected or names
    n = design.n_rows if isinstance(design, Cells) else shape_of(design)[0]
    rows = Rows(design, as_targets(y, n), as_weights(sample_weight, n, is_part, drops), names)
    return rows.without_gaps(reading.sparse, is_part) if drops and not keeps_gaps else rows


def _bare_times(X: Any) -> Encoding | None:
    """For one column of dates with no name, so that a picture can show them as dates."""
    first = X[:1] if isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1 else ()
    kind = time_kind(np.asarray(first)) if len(first) else None
    return Encoding(("x0",), {}, (), {}, {"x0": kind}) if kind else None


def _is_plain(X: Any, y: Any, sample_weight: Any, missing: str) -> bool:
    """Whether `as_data` is enough. A small call takes microseconds, so it skips the rest."""
    are_arrays = type(X) is type(y) is np.ndarray and X.dtype.kind == "f"
    return are_arrays and sample_weight is None and missing == "raise"


def read(
    X: Any, y: Any, sample_weight: Any, reading: Reading, keeps_gaps: bool = False
) -> tuple[Data, Intake]:
    """The training data of a new fit. See `read_rows` for `keeps_gaps`."""
    missing, unseen, _, _, sparse, categorical = reading
    if unseen == "average" and not categorical and _is_plain(X, y, sample_weight, missing):
        return as_data(X, y, None), Intake(None, None, missing, len(y))
    reading.check()
    rows, encoding = read_rows(X, y, sample_weight, reading, keeps_gaps=keeps_gaps), None
    if isinstance(rows.X, Cells):
        encoding = reading.encoding(rows.X, rows.tallies(keeps_gaps and missing == "drop"))
    elif rows.names is None and type(rows.X) is np.ndarray:
        encoding = _bare_times(X)
    data = rows.encoded(encoding, sparse)
    count = int(np.count_nonzero(data.weights)) or len(data.y)
    return data, Intake(data.names, encoding, missing, count, target_names(y), rows.kept)


def read_more(
    X: Any, y: Any, sample_weight: Any, fitted: Intake, sparse: str | None = "csr"
) -> tuple[Data | None, Intake]:
    """More rows for a fit, which may bring new levels. The data is None if no row is left."""
    names, encoding, missing, count, targets, _ = fitted
    if encoding is None and _is_plain(X, y, sample_weight, missing):
        data = as_data(X, y, None, expected=names)
        return data, Intake(names, None, missing, count + len(y), targets)
    rows = read_rows(
        X, y, sample_weight, Reading(fitted.missing, sparse=sparse), fitted, is_part=True
    )
    if not len(rows.y):
        return None, fitted
    if encoding and encoding.levels and isinstance(rows.X, Cells):
        encoding = encoding._extended(rows.X, rows.weights)
        names = encoding.names
    added = int(np.count_nonzero(rows.weights)) if len(rows.weights) else len(rows.y)
    later = Intake(
        names, encoding, fitted.missing, fitted.n_rows + added, fitted.targets, rows.kept
    )
    return rows.encoded(encoding, sparse), later


def scored_rows(
    predicted: Array, y: Any, sample_weight: Any, missing: str, is_part: bool = False
) -> Data:
    """Data whose X is the predictions, as rows × targets."""
    n, drops = len(predicted), missing == "drop"
    y, sample_weight = map(_unmasked, (y, sample_weight)) if drops else (y, sample_weight)
    weights = as_weights(sample_weight, n, is_part, drops)
    rows = Rows(predicted := predicted.reshape(n, -1), as_targets(y, n), weights, None)
    if predicted.shape != rows.y.shape:
        raise ValueError(f"y has {rows.y.shape[1]} targets, but the fit has {predicted.shape[1]}")
    return (rows.without_gaps(None, is_part) if drops else rows).encoded(None, None)


class Query(NamedTuple):
    """New rows to predict. Those with a gap are left out of X, if the fit dropped such rows."""

    X: Design  # A table has no term for an unseen level. A dense X has the mean of each.
    unseen: Collection[Unseen] = ()
    is_complete: Array | None = None

    def restored(self, answers: Array) -> Array:
        """An answer for each row of X, as one for each of the user's rows."""
        if self.is_complete is None:
            return answers
        whole = np.full((len(self.is_complete), *answers.shape[1:]), np.nan)
        whole[self.is_complete] = answers[: np.count_nonzero(self.is_complete)]
        return whole

    def with_each_level(self) -> tuple[Array, Any]:
        """Dense X with each unseen level replaced by every known one, and the matrix that averages.

        A curved model's answer at the mean indicators is not the mean of its answers.
        """
        from scipy.sparse import csr_array

        X, owners, weights = self.X, np.arange(len(self.X)), np.ones(len(self.X))
        for rows, terms, shares in self.unseen:
            shares = np.append(shares, max(1 - shares.sum(), 0.0))  # Any reference level is last.
            is_unseen = np.isin(owners, rows)
            options.require_room(is_unseen.sum() * len(shares) * X.shape[1], "averaging the levels")
            copies = np.repeat(np.flatnonzero(is_unseen), len(shares))
            levels = np.arange(len(copies)) % len(shares)
            added = X[copies]
            added[:, terms] = levels[:, None] == np.arange(len(shares) - 1)
            X, owners = (
                np.vstack([X[~is_unseen], added]),
                np.append(owners[~is_unseen], owners[copies]),
            )
            weights = np.append(weights[~is_unseen], weights[copies] * shares[levels])
        used = np.flatnonzero(weights > 1e-12)
        return X[used], csr_array((weights[used], (owners[used], np.arange(len(used)))))


@record
class Fitted(Record):
    """A record that reads new rows as its fit read the training rows. `Intake.stamp` fills it."""

    _: KW_ONLY
    encoding: Encoding | None = field(default=None, repr=False)
    missing: str = field(default="raise", repr=False)
    target_names: Names = field(default=None, repr=False)

    if TYPE_CHECKING:  # Each record has this field in a place of its own.

        @property
        def feature_names(self) -> Names: ...

    def _intake(self) -> Intake:
        count = rows if type(rows := self.__dict__.get("n_rows")) is int else 0
        return Intake(self.feature_names, self.encoding, self.missing, count, self.target_names)

    def _query(self, X: Any, width: int, sparse: str | None = "csr", name: str = "X") -> Query:
        """New rows, for a fit to `width` terms. An array may hold the terms themselves."""
        encoding, drops = self.encoding, self.missing == "drop"
        if encoding is None or not (hasattr(type(X), "columns") or _is_one_column(X, encoding)):
            rows = as_query(_unmasked(X) if drops else X, width, self.feature_names, sparse, name)
            if not drops or not (gaps := gaps_in(rows)).any():
                return Query(rows)
            some = np.zeros((1, width)) if gaps.all() else _take(rows, np.flatnonzero(~gaps))
            return Query(some, (), ~gaps)
        if sum(encoding._layout.widths) != width:
            raise ValueError(f"the encoding has {len(encoding.names)} terms, and the fit {width}")
        table, unseen, is_complete = encoding._read_few(X), list[Unseen](), None
        if table is None:
            cells = encoding._cells(X, name)
            if drops and (gaps := gaps_in(cells)).any():
                if gaps.all():
                    return Query(np.zeros((1, width)), (), ~gaps)
                cells, is_complete = cells.take(np.flatnonzero(~gaps)), ~gaps
            table, unseen = encoding._apply(cells)
        if sparse and len(table.codes):
            return Query(table, unseen, is_complete)
        return Query(with_averages(as_dense(table), unseen), unseen, is_complete)

    def _training(
        self, X: Any, y: Any, sample_weight: Any, width: int, sparse: str | None = "csr"
    ) -> tuple[Data, Array | None]:
        """The rows that were fitted, given again, and which were kept if some had gaps."""
        if _is_plain(X, y, sample_weight, self.missing) and X.shape[1:] == (width,):
            return as_data(X, y, None, expected=self.feature_names), None
        fitted = self._intake()
        if fitted.encoding and as_frame(X, fitted.encoding.columns) is None:
            fitted = fitted._replace(encoding=None)
        rows = read_rows(X, y, sample_weight, Reading(self.missing, sparse=sparse), fitted)
        data = rows.encoded(fitted.encoding, sparse)
        if data.shape[1] != width:
            raise ValueError(f"X has {data.shape[1]} features, but the fit has {width}")
        return data, rows.kept


def _is_one_column(X: Any, encoding: Encoding) -> bool:
    return len(encoding.columns) == 1 and as_frame(X, encoding.columns) is not None


AnyFitted = TypeVar("AnyFitted", bound=Fitted)
