"""The table of coefficients that the summary of any model has, with its tests."""

from __future__ import annotations

import functools
import html
import math
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fastreg.core.records import Fit, per_target
from fastreg.core.reports import as_text, column_labels, long_frame
from fastreg.data import options
from fastreg.docstrings import documented
from fastreg.feedback import warn
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.covariance import (
    Covariance,
    Functions,
    Limits,
    term_functions,
)
from fastreg.models.least_squares.inference.wald import (
    WaldTest,
    as_restrictions,
    f_tail,
    independent_restrictions,
    wald_statistics,
)
from fastreg.public import Record, record

_MOST_SHOWN = 3  # Targets.
_NO_RESIDUAL_NOTE = (
    "no residual: this rests on rows that are fitted exactly, so has no robust error"
)
_NOT_POSITIVE_NOTE = (
    "not positive: clustering two ways leaves this variance negative, or mostly cancels it"
)


def as_level(level: float) -> float:
    return options.number("level", level, 0.0, 1.0, above=True)


@functools.lru_cache
def reach(freedom: float, level: float) -> float:
    """Half the interval of Student's t. It is slow to find, and many small fits share it."""
    if freedom == math.inf:
        return float(scipy.special.ndtri((1 + level) / 2))
    return float(scipy.special.stdtrit(float(freedom), (1 + level) / 2))


@record
class Estimates(Record):
    """A fit's coefficients and their errors. `estimation.estimate` gives the fields.

    Attributes
    ----------
    names : list of str
        The terms, with any intercept first. The arrays follow this order.
    coef : ndarray of shape (n_terms,)
        The estimates.
    standard_errors : ndarray of shape (n_terms,)
        Their standard errors.
    t_values : ndarray of shape (n_terms,)
        Each estimate over its standard error.
    p_values : ndarray of shape (n_terms,)
        The two-sided tests that each coefficient is zero.
    confidence_intervals : ndarray of shape (n_terms, 2)
        The low and high bounds for each coefficient.
    covariance : ndarray of shape (n_terms, n_terms)
        The covariance of the estimates.
    aliased : ndarray of bool, of shape (n_terms,)
        The terms whose errors cannot be estimated, because they are constant, are a combination of
        others, or have one of the next two marks. Their statistics and covariances are NaN.
    lacks_residuals : ndarray of bool, of shape (n_terms,)
        The terms that have no robust error, because they rest on rows that are fitted exactly. A
        level that is seen once is an example.
    not_positive : ndarray of bool, of shape (n_terms,)
        The terms whose variance, clustered two ways, is negative or mostly cancels.
    cov_type : str
        How the covariance was estimated.
    n_clusters : tuple of int
        The number of clusters for each key column. It is empty unless the errors are clustered.
    max_lags : int or None
        The lags of Newey-West errors.
    level : float
        The coverage of the intervals.
    n_rows : int
        The number of rows of positive weight.
    df_model : int
        The number of independent terms, without the intercept.
    df_residual : int
        The number of rows, less the number of independent terms with the intercept.
    df_tests : float
        The degrees of freedom of tests and intervals: ``df_residual``, or with clusters, one less
        than the fewest of them. If they are infinite, the tests use the normal distribution.
    fit : Fit
        The fit that is summarised.
    centres : ndarray of shape (2, n_columns)
        Two rows whose sum is the means of the columns.
    spread : ndarray
        For tests and intervals: the variance of a prediction is ‖[row - means, 1]·spread‖².
    limits : dict or None
        For tests and intervals: what tells the rows that the data cannot determine, if any.
    scales : ndarray of shape (n_targets,) or None
        With classical errors for several targets, what multiplies ``spread`` for each.
    by_target : list or None
        With robust errors for several targets, the ``spread`` and ``limits`` of each. It is empty
        if they were too large to keep.
    """

    names: list[str]
    coef: Array
    standard_errors: Array
    t_values: Array
    aliased: Array
    lacks_residuals: Array
    not_positive: Array
    cov_type: str
    level: float
    n_rows: int
    df_model: int
    df_residual: int
    df_tests: float
    fit: Fit = field(repr=False)
    centres: Array = field(repr=False)
    spread: Array = field(repr=False)
    limits: dict[str, Any] | None = field(repr=False)
    _: KW_ONLY
    n_clusters: tuple[int, ...] = ()
    max_lags: int | None = None
    scales: Array | None = field(default=None, repr=False)
    by_target: list[dict[str, Any]] | None = field(default=None, repr=False)

    # Over thousands of targets these three would cost more than the fit, so they wait to be read.
    @functools.cached_property
    def p_values(self) -> Array:
        """The two-sided tests that each coefficient is zero."""
        if self.df_tests == math.inf:
            return 2 * scipy.special.ndtr(-np.abs(self.t_values))
        return 2 * scipy.special.stdtr(float(self.df_tests), -np.abs(self.t_values))

    @functools.cached_property
    def confidence_intervals(self) -> Array:
        """The low and high bounds for each coefficient."""
        sides = reach(self.df_tests, self.level) * np.array([-1.0, 1.0])
        return self.coef[..., None] + self.standard_errors[..., None] * sides

    @functools.cached_property
    def covariance(self) -> Array:
        """The covariance of the estimates."""
        options.require_room(self.coef.size * len(self.names), "every target's covariance")
        functions, aliased = self._functions(), self.aliased
        parts = [np.square(s)[:, None, None] * c.matrix(functions) for c, s in self._covariances()]
        found = per_target(np.concatenate(parts))
        found[aliased[..., None] | aliased[..., None, :]] = np.nan
        return found

    def _targets(self) -> list[str] | None:
        is_one = self.coef.ndim == 1
        return None if is_one else column_labels(self.fit.target_names, len(self.coef), "y")

    def _functions(self) -> Functions:
        means = self.centres.sum(axis=0)
        return term_functions(means, self.fit._expansion(), len(self.names) > len(means))

    def _covariances(self) -> list[tuple[Covariance, Array]]:
        """Each covariance, and the scales that it has for a run of the targets."""
        if self.by_target == []:
            raise ValueError(
                "a robust summary of so many targets keeps only their standard errors: for "
                "covariances, tests and intervals, fit and summarise fewer targets at a time"
            )
        means, scales = self.centres.sum(axis=0), np.ones(1) if self.scales is None else self.scales
        return [
            (Covariance(means, own["spread"], own["limits"] and Limits(**own["limits"])), scales)
            for own in self.by_target or [vars(self)]
        ]

    def _column_terms(self) -> dict[str, list[int]]:
        """The places of the terms that each categorical column takes part in."""
        encoding, first = self.fit.encoding, len(self.names) - self.centres.shape[1]
        if encoding is None:
            return {}
        absorbed = getattr(self.fit, "absorbed", ())
        widths = zip(encoding.columns, encoding.widths, strict=True)
        owners = [name for name, width in widths if name not in absorbed for _ in range(width)]
        return {
            str(name): (first + self.fit._terms_of([own == name for own in owners])).tolist()
            for name in encoding.levels
            if str(name) not in self.names
        }

    def test(self, terms: Any, values: ArrayLike = 0.0) -> WaldTest:
        """Test that some coefficients, or combinations of them, all have given values.

        This is Wald's test, with the summary's own covariance. What the data cannot test, because
        of terms that are ``aliased``, is left out with a warning.

        Parameters
        ----------
        terms : str, list of str, dict, list of dict or array-like of shape (n_tests, n_terms)
            The name of a term or of a categorical column, or a list of such names. Or else the
            combinations, each as a dict from terms to factors, or as a row with a factor for each
            of ``names``.
        values : float or array-like of shape (n_tests,), default 0
            What each term or combination is under the hypothesis.

        Returns
        -------
        WaldTest
            The statistic, its degrees of freedom and its p-value.

        Examples
        --------
        >>> import fastreg
        >>> X, y = [[1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [3.1, 6.9, 7.2, 10.8, 11.1]
        >>> summary = fastreg.ols(X, y).summary(X, y)
        >>> summary.test({"x0": 1, "x1": -1})
        F(1, 2) = 15.009, p = 0.061
        """
        matrix = as_restrictions(terms, self.names, self._column_terms())
        matrix, values = independent_restrictions(matrix, values)
        functions, misses = matrix @ self._functions(), np.atleast_2d(self.coef) @ matrix.T - values
        found, df = np.empty(len(misses)), np.empty(len(misses), int)
        for start, (covariance, scales) in enumerate(self._covariances()):
            own = slice(start, start + len(scales))
            found[own], df[own] = wald_statistics(covariance, functions, misses[own])
            with np.errstate(divide="ignore", invalid="ignore"):
                found[own] /= np.square(scales)
        if untested := len(matrix) - df.min():
            warn(
                f"the data cannot test {untested} of the {len(matrix)} restrictions, because of "
                "aliased terms, so the test leaves them out",
                UserWarning,
            )
        statistic, p_value, used, left = map(
            per_target, (found, f_tail(found, df, self.df_tests), df, len(matrix) - df)
        )
        return WaldTest(statistic, p_value, used, self.df_tests, left, self._targets())

    @documented()
    def to_frame(self, backend: str = "pandas") -> Any:
        """Give the table of coefficients as a data frame.

        Parameters
        ----------
        {backend}

        Returns
        -------
        data frame
            The columns ``term``, ``coef``, ``standard_error``, ``t_value``, ``p_value``, ``low``
            and ``high``. With several targets, a column ``target`` comes first.

        Examples
        --------
        >>> import fastreg
        >>> x, y = [1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]
        >>> fastreg.ols(x, y).summary(x, y).to_frame().round(2)
                term  coef  standard_error  t_value  p_value   low  high
        0  intercept  1.15            0.25     4.64     0.04  0.08  2.22
        1         x0  1.94            0.09    21.42     0.00  1.55  2.33
        """
        low, high = np.moveaxis(self.confidence_intervals, -1, 0)
        values = {"coef": self.coef, "standard_error": self.standard_errors}
        values |= {"t_value": self.t_values, "p_value": self.p_values, "low": low, "high": high}
        return long_frame({"target": self._targets(), "term": self.names}, values, backend)

    def _table(self, at: tuple[int, ...]) -> list[list[str]]:
        """`at` is the index of one of several targets, and is empty if there is only one."""
        tail, letter = 50 * (1 - self.level), "z" if self.df_tests == math.inf else "t"
        title = (self._targets() or [""])[at[0] if at else 0]
        rows = [[title, "coef", "std err", letter, "p", f"{tail:.3g}%", f"{100 - tail:.4g}%"]]
        for j, name in enumerate(self.names):
            own = (*at, j)
            low, high = self.confidence_intervals[own]
            tests = [f"{self.t_values[own]:.2f}", f"{self.p_values[own]:.2g}"]
            cells = [f"{self.standard_errors[own]:.5g}", *tests, f"{low:.5g}", f"{high:.5g}"]
            if self.aliased[own]:
                cause = "not positive" if self.not_positive[own] else "aliased"
                cells = ["no residual" if self.lacks_residuals[own] else cause, *[""] * 4]
            rows.append([name, f"{self.coef[own]:.6g}", *cells])
        return rows

    def _errors_note(self) -> str:
        """Such as "200 rows, HC3 standard errors"."""
        note = f"{self.n_rows:,} rows, {self.cov_type} standard errors"
        if self.n_clusters:
            counts = " and ".join(f"{count:,}" for count in self.n_clusters)
            return f"{self.n_rows:,} rows, standard errors from {counts} clusters"
        return note if self.max_lags is None else f"{note} with {self.max_lags} lags"

    def _notes(self, at: tuple[int, ...]) -> list[str]:
        """The lines under the table. A model's summary puts its own statistics first."""
        marks = {_NO_RESIDUAL_NOTE: self.lacks_residuals, _NOT_POSITIVE_NOTE: self.not_positive}
        return [note for note, marked in marks.items() if marked[at].any()]

    def _pages(self) -> list[tuple[list[list[str]], list[str]]]:
        """A table and its notes for each of the first few targets."""
        shape = self.coef.shape[:-1]
        shown = [(t,) for t in range(min(*shape, _MOST_SHOWN))] if shape else [()]
        pages = [(self._table(at), self._notes(at)) for at in shown]
        if more := math.prod(shape) - len(pages):
            pages[-1][1].extend(["", f"... and {more:,} more targets, which to_frame() lists"])
        return pages

    def __str__(self) -> str:
        return "\n\n".join("\n".join([as_text(rows), "", *notes]) for rows, notes in self._pages())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        # The classes stop notebooks from reading a name between dollar signs as a formula.
        return "".join(
            f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line(head, "th")}</thead>'
            f"<tbody>{''.join(line(row, 'td') for row in body)}</tbody></table>"
            f"<p>{'<br>'.join(map(html.escape, notes))}</p>"
            for (head, *body), notes in self._pages()
        )
