"""A least-squares fit."""

from __future__ import annotations

from dataclasses import field

from numpy.typing import ArrayLike

from fastreg.core.records import Fit
from fastreg.docstrings import documented
from fastreg.models.least_squares.inference.summary import Summary, summarise_fit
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

    @documented()
    def summary(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        cov_type: str = "classical",
        level: float = 0.95,
    ) -> Summary:
        """Give standard errors, tests and confidence intervals for the coefficients.

        The fit must be of one target, with no penalty and no bound. It keeps no data, so pass the
        data that it was fitted to. Other data is refused.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
            The columns that were fitted, in memory.
        y : array-like of shape (n_rows,)
            The target that was fitted.
        sample_weight : array-like of shape (n_rows,), optional
            The weights of the fit, if it had any. Here a weight is a precision, as in statsmodels'
            WLS, so the degrees of freedom count the rows of positive weight.
        cov_type : {"classical", "HC0", "HC1", "HC2", "HC3"}, default "classical"
            How to estimate the covariance. "classical" assumes errors of equal variance. The others
            are robust to unequal variances, and "HC3" is the safest on few rows.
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
        if not self.is_unconstrained:
            raise ValueError("summary needs a fit without a penalty and with positive=False")
        return summarise_fit(self, X, y, sample_weight, cov_type, level)
