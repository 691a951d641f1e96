"""A least-squares fit."""

from __future__ import annotations

from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.records import Fit
from fastreg.core.reports import as_native_frame
from fastreg.data.arrays import as_frame
from fastreg.data.reading import Query
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.api import measure_influence, summarise
from fastreg.models.least_squares.inference.influence import Influence
from fastreg.models.least_squares.inference.rows import Errors
from fastreg.models.least_squares.inference.summary import Summary
from fastreg.models.least_squares.levels.absorb import array_query, is_reported
from fastreg.public import record


@documented(Fit)
@record
class LeastSquaresFit(Fit):
    """The result of ``ols``: a linear model that can also give standard errors and tests.

    Attributes
    ----------
    {coef, intercept, feature_names}
    {encoding, missing/fitted, n_rows, target_names}
    rank : int or None
        The number of independent columns of X, after centring if there is an intercept. It is None
        for large sparse X, which is never factored.
    fit_intercept : bool
        Whether an intercept was fitted.
    is_unconstrained : bool
        Whether the fit had no penalty and no bound, which ``summary`` requires.
    absorbed : tuple
        The columns that were absorbed as fixed effects. An array's are named x0, x1 and so on.
    level_effects : ndarray of shape (n_levels,) or (n_targets, n_levels), or None
        The effects of all their levels, as ``effects`` lists them.

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.ols([[1, 1], [2, 2], [3, 3]], [5, 7, 9])
    >>> fit.rank, fit.coef.round(3), round(fit.intercept, 3)
    (1, array([1., 1.]), 3.0)
    """

    rank: int | None
    fit_intercept: bool = field(repr=False)
    is_unconstrained: bool = field(repr=False)
    absorbed: tuple[Any, ...] = field(default=(), repr=False, kw_only=True)
    level_effects: Array | None = field(default=None, repr=False, kw_only=True)

    def _query(self, X: Any, width: int, sparse: str | None = "csr", name: str = "X") -> Query:
        if not (self.absorbed and self.encoding):
            return super()._query(X, width, sparse, name)
        if as_frame(X) is None:
            return array_query(self.encoding, self.absorbed, X, self.missing)
        return super()._query(X, sum(self.encoding.widths), sparse, name)

    def _predict(self, query: Query) -> Array:
        if not (self.absorbed and self.encoding):
            return super()._predict(query)
        (coefs, intercepts), reported = self._working(), is_reported(self.encoding, self.absorbed)
        whole = np.empty((len(coefs), len(reported)))
        whole[:, reported], whole[:, ~reported] = coefs, self.level_effects
        return Fit(whole, intercepts, self.encoding.names)._predict(query)

    @documented()
    def effects(self, backend: str = "pandas") -> Any:
        """List the effect of each level of the absorbed columns.

        Each column's effects have a weighted mean of zero. With ``fit_intercept=False``, the first
        column's effects include the intercept. If columns are nested, or their levels fall into
        groups that share no row, then only the sum of a row's effects has a meaning.

        Parameters
        ----------
        {backend}

        Returns
        -------
        data frame
            The columns ``column``, ``level`` and ``effect``. A level is given by its label, which
            is text. With several targets, a column ``target`` comes first.

        Examples
        --------
        >>> import fastreg
        >>> import pandas as pd
        >>> X = pd.DataFrame({"hours": [1, 2, 1, 2], "firm": ["a", "a", "b", "b"]})
        >>> fastreg.ols(X, [3, 5, 7, 9], absorb=["firm"]).effects().round(3)
          column level  effect
        0   firm     a    -2.0
        1   firm     b     2.0
        """
        if not (self.absorbed and self.encoding) or self.level_effects is None:
            raise ValueError("this fit has no fixed effects: list their columns in absorb")
        levels, targets = self.encoding.levels, self._lines()[0]
        own = [name for name in self.encoding.columns if name in self.absorbed] * len(
            targets or "y"
        )
        count = np.shape(self.level_effects)[-1]
        columns = {
            "column": [str(name) for name in own for _ in levels[name]],
            "level": [level for name in own for level in levels[name]],
            "effect": np.ravel(self.level_effects),
        }
        first = {"target": np.repeat(targets, count)} if targets else {}
        return as_native_frame(first | columns, backend)

    @documented()
    def summary(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        cov_type: str = "classical",
        groups: Any = None,
        max_lags: int | None = None,
        level: float = 0.95,
    ) -> Summary:
        """Give standard errors, tests and confidence intervals for the coefficients.

        The fit must have no penalty and no bound. It keeps no data, so pass the data that it was
        fitted to. Other data is refused.

        Parameters
        ----------
        X : array-like, data frame, sparse matrix or Dask collection of shape (n_rows, n_columns)
            The columns that were fitted.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The target or targets that were fitted.
        sample_weight : array-like of shape (n_rows,), optional
            The weights of the fit, if it had any. Here a weight is a precision, as in statsmodels'
            WLS, so the degrees of freedom count the rows of positive weight.
        cov_type : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, default "classical"
            How to estimate the covariance. "classical" assumes independent errors of one variance.
            "HC0" to "HC3" let their variances differ, and "HC3" is the safest on few rows.
            "cluster" also lets errors be correlated within ``groups``, and "HAC" (Newey-West)
            between nearby rows.
        groups : array-like, data frame, str or list, optional
            For "cluster": one or two columns of keys of any kind, or the names of columns of X.
        max_lags : int, optional
            For "HAC": how many rows apart errors may be correlated. The rows must be in order of
            time. The default is 4·(n_rows / 100)^(2/9), rounded down.
        level : float, default 0.95
            The coverage of the intervals.

        Returns
        -------
        Summary
            The statistics as arrays and numbers. It prints as a table.

        Examples
        --------
        >>> import fastreg
        >>> x, y = [1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]
        >>> summary = fastreg.ols(x, y).summary(x, y)
        >>> summary.names, summary.standard_errors.round(3)
        (['intercept', 'x0'], array([0.248, 0.091]))
        """
        errors = Errors.checked(cov_type, groups, max_lags, X)
        return summarise(self, X, y, sample_weight, errors, level)

    @documented(summary)
    def influence(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Influence:
        """Give each fitted row's leverage, studentised residual and Cook's distance.

        The fit must have no penalty and no bound. Pass the data that it was fitted to.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
            The columns that were fitted, in memory.
        {y, sample_weight}

        Returns
        -------
        Influence
            The three measures, in the order of the rows.

        Examples
        --------
        >>> import fastreg
        >>> X, y = [[1], [2], [3], [4], [10]], [3.1, 4.9, 7.2, 8.8, 15.0]
        >>> fastreg.ols(X, y).influence(X, y).leverage.round(2)
        array([0.38, 0.28, 0.22, 0.2 , 0.92])
        """
        return measure_influence(self, X, y, sample_weight)
