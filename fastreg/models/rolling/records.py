"""The fits to every window of rows."""

import functools
from dataclasses import field
from typing import Any

import numpy as np

from fastreg.core.many import STATUS_NAMES, Label, key_labels, models_frame, t_values
from fastreg.data.labels import Names
from fastreg.data.reading import Fitted
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.rolling import statistics
from fastreg.models.rolling.problem import Problem
from fastreg.public import record


@documented()
@record
class RollingFits(Fitted):
    """The result of ``fit_rolling``: a linear model for the window that ends at each row.

    The arrays follow the rows of X. With several targets, each has a target axis after that of the
    rows. The statistics and the forecast are worked out when they are first read.

    Attributes
    ----------
    coef : ndarray of shape (n_rows, n_columns)
        The coefficients of each window. They are NaN where it has too few rows.
    intercept : ndarray of shape (n_rows,)
        The intercepts, which are NaN at the same rows, and otherwise 0 if none was fitted.
    forecast : ndarray of shape (n_rows,)
        Each row as predicted by the window before it, which holds no row of its time or later.
    standard_errors : ndarray of shape (n_rows, n_columns), or None
        The classical standard errors, or None with a penalty. They are NaN for a coefficient that
        its window cannot determine, and for a window with no row to spare. With a half-life, the
        degrees of freedom come from the effective number of rows.
    intercept_standard_errors : ndarray of shape (n_rows,), or None
        The same for the intercepts. They are NaN if none was fitted.
    t_values : ndarray of shape (n_rows, n_columns), or None
        The coefficients over their standard errors.
    r_squared : ndarray of shape (n_rows,)
        The share of each window's variance that its fit explains. Without an intercept, it is the
        share of the sum of squares.
    n_rows : ndarray of shape (n_rows,)
        The number of rows in each window, without those that were dropped or had no weight.
    status : ndarray of str, of shape (n_rows,)
        "ok"; "singular", for a fit of least norm; "too_few_rows", for one that is NaN, or of least
        norm if ``min_rows`` allows it; or "no_weight", for an empty window.
    {feature_names}
    {encoding, missing/fitted, target_names}
    keys : ndarray of shape (n_groups,), or None
        The groups' keys, sorted.
    key_names : tuple or None
        The names of the key columns, if they had any.
    time_name, time_zone : str or None
        The name and the time zone of the times, if they had them.
    inputs : dict or None
        The fit's own copy of the rows and options, from which the statistics come. Without it they
        are None. Its entries are not public.

    Examples
    --------
    >>> import fastreg
    >>> fits = fastreg.fit_rolling([1, 2, 3, 4], [3, 5, 9, 10], window=2)
    >>> fits.intercept.round(3)
    array([nan,  1., -3.,  6.])
    >>> fits.forecast.round(3)
    array([nan, nan,  7., 13.])
    """

    coef: Array
    intercept: Array
    feature_names: Names = field(repr=False)
    keys: Array | None = field(default=None, repr=False)
    key_names: Names = field(default=None, repr=False)
    time_name: Any = field(default=None, repr=False)
    time_zone: str | None = field(default=None, repr=False)
    inputs: dict[str, Any] | None = field(default=None, repr=False)

    @functools.cached_property
    def _problem(self) -> Problem | None:
        return None if self.inputs is None else Problem.stored(self.inputs)

    @functools.cached_property
    def _statistics(self) -> statistics.Statistics | None:
        if self._problem is None:
            return None
        found = statistics.describe(self._problem)
        return found if self.coef.ndim > 2 else type(found)(*(values[:, 0] for values in found))

    def _errors(self, terms: int | slice) -> Array | None:
        if self._problem is None or self._problem.alpha or self._statistics is None:
            return None
        return self._statistics.errors[..., terms]

    @property
    def standard_errors(self) -> Array | None:
        return self._errors(slice(-1))

    @property
    def intercept_standard_errors(self) -> Array | None:
        return self._errors(-1)

    @functools.cached_property
    def t_values(self) -> Array | None:
        return t_values(self.coef, self.standard_errors)

    @property
    def r_squared(self) -> Array | None:
        return None if self._statistics is None else self._statistics.r_squared

    @property
    def n_rows(self) -> Array | None:
        return None if self._statistics is None else self._statistics.n_rows

    @functools.cached_property
    def status(self) -> Array | None:
        return None if self._statistics is None else STATUS_NAMES[self._statistics.status]

    @functools.cached_property
    def forecast(self) -> Array | None:
        if self._problem is None:
            return None
        predicted = statistics.forecast(self._problem, self.coef, self.intercept)
        return predicted.reshape(self.intercept.shape)

    @documented()
    def to_frame(self, backend: str = "pandas") -> Any:
        """List each coefficient of each window, with its statistics.

        Parameters
        ----------
        {backend}

        Returns
        -------
        data frame
            ``row``, the position in X at which the window ends; any key columns, time and
            ``target``; then ``term``, ``coef``, ``standard_error``, ``t_value``, ``r_squared``,
            ``n_rows`` and ``status``. A row of X with a missing key or time has no window.

        Examples
        --------
        >>> import fastreg
        >>> fits = fastreg.fit_rolling([1, 2, 3], [3, 5, 9], window=15, times=[10, 20, 30])
        >>> fits.to_frame()[["row", "time", "term", "coef", "n_rows"]].round(3).tail(2)
           row  time       term  coef  n_rows
        4    2    30  intercept  -3.0       2
        5    2    30         x0   4.0       2
        """
        problem = self._problem
        rows = positions = np.arange(len(self.coef) if problem is None else problem.shape[0])
        if problem is not None and len(problem.rows):
            positions = problem.rows.argsort()
            rows = problem.rows[positions]
        labels = [Label("row", np.arange(len(self.coef)), rows)]
        if problem is not None and self.keys is not None:
            groups = problem.bounds.searchsorted(positions, "right") - 1
            labels += key_labels(self.keys, self.key_names, groups)
        if problem is not None and len(problem.times):
            name = "time" if self.time_name is None else self.time_name
            labels.append(Label(name, problem.times, positions, self.time_zone))
        return models_frame(self, labels, backend, rows)
