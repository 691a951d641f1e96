"""LinearRegression, and the summary that it shares with polynomials."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastreg.data.reading import Intake
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import Regressor, is_column
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.api import as_objective, ols_record
from fastreg.models.least_squares.inference.summary import Summary
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.models.least_squares.streaming import MOST_KEPT_COLUMNS, Streaming


class SummaryMixin(Regressor):
    @documented(LeastSquaresFit.summary)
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

        The fit must be of one target, with no penalty and no bound. The estimator keeps no data, so
        pass all the data that it was fitted to. Other data is refused.

        Parameters
        ----------
        {X, y, sample_weight, cov_type, level}

        Returns
        -------
        Summary
            The statistics as arrays and numbers. It prints as a table.

        Examples
        --------
        >>> import fastreg
        >>> X, y = [[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8]
        >>> model = fastreg.LinearRegression().fit(X, y)
        >>> model.summary(X, y).standard_errors.round(3)
        array([0.248, 0.091])
        """
        X = self._rows(X)
        found: Summary = self.result_.summary(X, y, sample_weight, cov_type=cov_type, level=level)
        return found


@documented()
@with_parameters
class LinearRegression(Streaming, SummaryMixin):
    """Ordinary least squares, which minimises Σ weight·(y - X·coef - intercept)².

    This is ``fastreg.ols`` as a scikit-learn estimator. It takes sparse X, several targets and Dask
    collections. A frame's text columns become indicators, without their first levels. If the data
    leave a choice, the coefficients are those of least norm. ``partial_fit`` adds rows, and
    ``summary`` gives standard errors and tests. scikit-learn's ``copy_X``, ``tol`` and ``n_jobs``
    have no effect.

    Parameters
    ----------
    {fit_intercept}
    copy_X : bool, default True
        No effect: X is never changed.
    tol : float, default 1e-6
        No effect: the fit is always as accurate as the data allow.
    n_jobs : int, optional
        No effect: large fits use Numba's threads.
    {positive}
    {missing, unseen}

    Attributes
    ----------
    {coef_, intercept_}
    rank_ : int or None
        The number of independent columns of X, after centring if there is an intercept. It is None
        for large sparse X, which is never factored.
    singular_ : ndarray of shape (n_terms,)
        The singular values of the centred X. They are worked out on request, and need ``moments_``.
    moments_ : dict or None
        What ``partial_fit`` needs of the rows so far, or None if the fit did not keep it.
    {term_names_, result_, encoding_, n_features_in_, feature_names_in_, target_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> model = fastreg.LinearRegression().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8])
    >>> model.coef_.round(2), model.predict([[5]]).round(2)
    (array([1.94]), array([10.85]))
    """

    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    positive: bool = False

    def _is_penalised(self) -> bool:
        return False

    def _objective(self) -> Objective:
        return as_objective(self.fit_intercept, False, self.positive)

    def _keep_solution(self, solution: Solution, intake: Intake, y: ArrayLike) -> Self:
        fit = ols_record(solution, intake, self._objective())
        shaped = (
            {"coef_": fit.coef[None], "intercept_": np.array([fit.intercept])}
            if is_column(y)
            else {}
        )
        return self._keep_fit(
            fit, rank_=fit.rank, moments_=self._stored(solution.moments), **shaped
        )

    @property
    def singular_(self) -> Array:
        """The singular values of the centred X, worked out on request."""
        check_is_fitted(self, "result_")
        if not (moments := self._seen()) or not (seen := self._factored(moments, 1e300)):
            raise AttributeError(
                f"singular_ needs tall X, with at most {MOST_KEPT_COLUMNS} columns"
            )
        return np.linalg.svdvals(seen.triangle[: seen.p, : seen.p])
