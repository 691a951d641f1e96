"""Fixed effects: categorical columns that are fitted, but kept out of the coefficients."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.kernels.doubled import HIGH
from fastreg.data import options
from fastreg.data.arrays import Data, as_design, as_frame, is_lazy, is_sparse, target_names
from fastreg.data.categories import MISSING, Coded
from fastreg.data.designs import Numbers, Table
from fastreg.data.encoding import Encoding
from fastreg.data.frames import Cells
from fastreg.data.reading import Intake, Query, Reading, Rows, read_rows
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.levels.leverage import Leverages
from fastreg.models.least_squares.levels.problem import LevelProblem
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.routes import solve

if TYPE_CHECKING:
    from fastreg.models.least_squares.records import LeastSquaresFit


def as_absorbed(absorb: Any) -> tuple[Any, ...]:
    """The user's option, as distinct columns. One column may stand alone."""
    if absorb is None:
        return ()
    is_several = isinstance(absorb, Iterable) and not isinstance(absorb, str)
    if hasattr(absorb, "columns") or hasattr(absorb, "to_frame") or np.ndim(absorb) > 1:
        raise TypeError("absorb must list the names of columns of X, and not hold their values")
    return tuple(dict.fromkeys(absorb)) if is_several else (absorb,)


def _array_cells(X: Array, absorbed: tuple[Any, ...]) -> Cells:
    """An array's columns, which are named x0, x1 and so on."""
    names, numbers, categories = tuple(f"x{j}" for j in range(X.shape[1])), {}, {}
    for name, column in zip(names, X.T, strict=True):
        if name in absorbed:
            values, codes = np.unique(column, return_inverse=True)
            categories[name] = Coded(values.tolist(), np.where(np.isnan(column), MISSING, codes))
        else:
            numbers[name] = np.asarray(column, np.float64)
    return Cells(names, numbers, categories, {}, [], len(X))


def _array_rows(X: Any, y: Any, weights: Any, missing: str, absorbed: tuple[Any, ...]) -> Rows:
    rows = read_rows(X, y, weights, Reading(missing, sparse=None), keeps_gaps=True)
    rows = rows._replace(X=_array_cells(as_design(rows.X, None)[0], absorbed))
    return rows.without_gaps(None, False) if missing == "drop" else rows


def _names_of_places(X: Any, absorbed: tuple[Any, ...]) -> tuple[str, ...]:
    width = np.shape(X)[1] if np.ndim(X) > 1 else 1
    for place in absorbed:
        if not isinstance(place, int | np.integer):
            raise TypeError(f"X must be a data frame, to absorb a column {place!r}")
        if not -width <= place < width:
            raise ValueError(f"absorb has the column {place}, but X has {width} columns")
    return tuple(dict.fromkeys(f"x{place % width}" for place in absorbed))


def is_reported(encoding: Encoding, absorbed: tuple[Any, ...]) -> Array:
    """Which of the encoding's terms are in `coef`."""
    return np.repeat([name not in absorbed for name in encoding.columns], encoding.widths)


def _reported_names(encoding: Encoding, absorbed: tuple[Any, ...]) -> tuple[str, ...]:
    columns = tuple(name for name in encoding.columns if name not in absorbed)
    levels = {name: own for name, own in encoding.levels.items() if name not in absorbed}
    if not any(len(levels.get(name, "..")) > 1 for name in columns):
        raise ValueError("X needs a column to report, besides those that absorb lists")
    return dataclasses.replace(encoding, columns=columns, levels=levels).names


def is_nested(fine: Array, coarse: Array, size: int) -> bool:
    """Whether each level of `fine` has only one level of `coarse`."""
    seen = np.empty(size + 1, np.int32)
    for rows in (slice(0, 4096), slice(None)):
        seen[fine[rows]] = coarse[rows]
        if not np.array_equal(seen[fine[rows]], coarse[rows]):
            return False
    return True


def _as_problem(
    rows: Rows, encoding: Encoding, absorbed: tuple[Any, ...], names: Any, positive: bool = False
) -> tuple[LevelProblem, Table]:
    """The problem, in which every reported term is a number, and the table of all the effects."""
    assert isinstance(rows.X, Cells)
    X, reported = encoding._apply(rows.X, is_fitted=True)[0], is_reported(encoding, absorbed)
    is_effect = np.array([name in absorbed for name in encoding.columns if name in encoding.levels])
    columns, places = (
        dict(zip(X.places.tolist(), X.numbers.columns, strict=True)),
        np.flatnonzero(reported),
    )
    options.require_room(X.n_rows * len(places), f"{len(places):,} columns that are not absorbed")
    for j in np.flatnonzero(~is_effect).tolist():
        columns |= {term: X.codes[j] == term for term in range(*X.spans[j])}
    numbers = Numbers.of(columns[term] for term in places.tolist())
    X = X._replace(numbers=numbers, shifts=np.zeros(len(places)), places=places)
    X = X if is_effect.all() else X._replace(codes=X.codes[is_effect], spans=X.spans[is_effect])
    needed = list(range(len(X.codes)))
    for j in reversed(range(len(X.codes) if len(X.codes) > 2 else 0)):
        if any(is_nested(X.codes[i], X.codes[j], X.n_columns) for i in needed if i != j):
            needed.remove(j)  # Another column's effects include this one's.
    own = (
        X._replace(codes=X.codes[needed], spans=X.spans[needed])
        if len(needed) < len(X.codes)
        else X
    )
    labels = np.empty(X.n_columns, object)
    labels[places] = names
    data = Data(own, rows.y, rows.weights, tuple(labels.tolist()))
    return LevelProblem(data, Objective(True, positive=positive), absorbs=True), X


def fit_absorbed(
    X: Any, y: Any, sample_weight: Any, reading: Reading, positive: bool
) -> tuple[Solution, Intake, tuple[Any, ...], Array]:
    """Absorb the `categorical` columns. Also return their names, and targets × their levels.

    Each column's effects have a weighted mean of zero, unless the first stand for the intercept.
    """
    if is_lazy(X) or is_sparse(X):
        cure = "call X.compute() first" if is_lazy(X) else "pass a data frame or a dense array"
        raise TypeError(f"absorb needs X in memory, and dense: {cure}")
    reading.check()
    absorbed = tuple(reading.categorical)
    if as_frame(X) is None:
        absorbed = _names_of_places(X, absorbed)
        rows = _array_rows(X, y, sample_weight, reading.missing, absorbed)
    else:
        rows = read_rows(X, y, sample_weight, reading)
    assert isinstance(rows.X, Cells)
    references = [name for name in rows.X.categories if name not in absorbed]
    checked = rows.X._replace(text=[name for name in rows.X.text if name in references])
    encoding = reading._replace(penalised=True).encoding(checked, rows.tallies())
    encoding = dataclasses.replace(encoding, references=tuple(references))
    names, reported = _reported_names(encoding, absorbed), is_reported(encoding, absorbed)
    problem, table = _as_problem(rows, encoding, absorbed, names, positive)
    solution = problem.solve(0.0, solve)
    lines, totals = solution.pairs[:, HIGH], problem.moments.totals
    for start, stop in table.spans.tolist():
        mean = np.einsum("tj,j", lines[:, start:stop], totals[start:stop] / problem.numbers.weight)
        lines[:, start:stop] -= mean[:, None]
        lines[:, -1] += mean
    if not reading.centred:
        lines[:, slice(*table.spans[0])] += lines[:, -1:]
        lines[:, -1] = 0.0
    solution = solution._replace(pairs=solution.pairs[:, :, np.append(reported, True)])
    intake = Intake(names, encoding, reading.missing, problem.numbers.count, target_names(y))
    return solution, intake, absorbed, lines[:, :-1][:, ~reported]


class Within:
    """The fitted rows, with the effects taken out of the reported terms and of y.

    `data` is dense and needs no intercept. `original` has those terms as they were, as a table.
    """

    def __init__(self, fit: LeastSquaresFit, X: Any, y: Any, sample_weight: Any) -> None:
        assert fit.encoding is not None
        if as_frame(X) is None:
            _require_array_width(fit.encoding, X)
            rows = _array_rows(X, y, sample_weight, fit.missing, fit.absorbed)
        else:
            rows = read_rows(X, y, sample_weight, Reading(fit.missing), fit._intake())
        problem, self._table = _as_problem(rows, fit.encoding, fit.absorbed, fit.feature_names)
        if self._table.codes.min() < 0:
            _refuse_unseen(self._table, rows.weights)
        self._problem, self.kept = problem, rows.kept
        self.data = problem.left(problem.first_step(0.0)).data._replace(names=fit.feature_names)
        self.original = self.data._replace(X=self._table.only_numbers(), y=rows.y)

    @property
    def rank(self) -> int:
        """Of the effects, with the constant."""
        return self._problem.system.rank

    @property
    def codes(self) -> Array:
        """Absorbed columns × rows, each from zero. Only a row of no weight can have -1."""
        starts = self._table.spans[:, :1].astype(np.int32)
        return np.maximum(self._table.codes - starts, -1)

    def leverage(self) -> Array:
        """Each row's leverage from the effects."""
        problem, weights = self._problem, self.data.weights
        assert problem.data is not None
        leverages = Leverages(problem.data.X, problem, "use HC1 or clustered standard errors")
        found = leverages.of(problem.system.solver(0.0, None))
        return found * weights if len(weights) else found


def _refuse_unseen(X: Table, weights: Array) -> None:
    is_unseen = (X.codes < 0).any(axis=0)
    if not len(weights) or weights[is_unseen].any():
        raise ValueError("X has levels that the fit never saw, so it is not the fitted data")


def _require_array_width(encoding: Encoding, X: Any) -> None:
    """An array will do only for a fit to an array."""
    width = np.shape(X)[1] if np.ndim(X) > 1 else 1
    if encoding.columns != tuple(f"x{j}" for j in range(len(encoding.columns))):
        raise TypeError("X must be a data frame, as in the fit, with the absorbed columns")
    if width != len(encoding.columns):
        raise ValueError(f"X has {width} features, but the fit has {len(encoding.columns)}")


def array_query(encoding: Encoding, absorbed: tuple[Any, ...], X: Any, missing: str) -> Query:
    """New rows, for a fit that absorbed columns of an array."""
    _require_array_width(encoding, X)
    cells = _array_cells(as_design(X, None)[0], absorbed)
    is_complete = ~np.isnan(np.stack([*cells.numbers.values()]).max(axis=0))
    if missing != "drop" or is_complete.all():
        return Query(*encoding._apply(cells))
    if not is_complete.any():
        return Query(np.zeros((1, sum(encoding.widths))), (), is_complete)
    return Query(*encoding._apply(cells.take(np.flatnonzero(is_complete))), is_complete)
