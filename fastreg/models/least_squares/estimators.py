"""LinearRegression, and the summary that it shares with polynomials."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastreg.core.records import Fit
from fastreg.data.arrays import as_frame
from fastreg.data.reading import Intake, Reading
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import Regressor, is_column
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.api import as_objective, ols, ols_record
from fastreg.models.least_squares.inference.influence import Influence
from fastreg.models.least_squares.inference.summary import Summary
from fastreg.models.least_squares.levels.absorb import as_absorbed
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
        groups: Any = None,
        max_lags: int | None = None,
        level: float = 0.95,
    ) -> Summary:
        """Give standard errors, tests and confidence intervals for the coefficients.

        The fit must have no penalty and no bound. The estimator keeps no data, so pass all the data
        that it was fitted to. Other data is refused.

        Parameters
        ----------
        {X, y, sample_weight, cov_type, groups, max_lags, level}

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
        found: Summary = self.result_.summary(
            X,
            self._targets(y),
            sample_weight,
            cov_type=cov_type,
            groups=groups,
            max_lags=max_lags,
            level=level,
        )
        return found

    @documented(LeastSquaresFit.influence)
    def influence(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Influence:
        """Give each fitted row's leverage, studentised residual and Cook's distance.

        The fit must have no penalty and no bound. Pass the data that it was fitted to.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        Influence
            The three measures, in the order of the rows.

        Examples
        --------
        >>> import fastreg
        >>> X, y = [[1], [2], [3], [4], [10]], [3.1, 4.9, 7.2, 8.8, 15.0]
        >>> fastreg.LinearRegression().fit(X, y).influence(X, y).leverage.round(2)
        array([0.38, 0.28, 0.22, 0.2 , 0.92])
        """
        X = self._rows(X)
        found: Influence = self.result_.influence(X, self._targets(y), sample_weight)
        return found


@documented(ols)
@with_parameters
class LinearRegression(Streaming, SummaryMixin):
    """Ordinary least squares, which minimises Σ weight·(y - X·coef - intercept)².

    This is ``fastreg.ols`` as a scikit-learn estimator. It takes sparse X, several targets and Dask
    collections. A frame's text columns become indicators, without their first levels. If the data
    leave a choice, the coefficients are those of least norm. ``partial_fit`` adds rows, and
    ``summary`` gives standard errors and tests. scikit-learn's ``copy_X`` and ``n_jobs`` have no
    effect.

    Parameters
    ----------
    {fit_intercept}
    copy_X : bool, default True
        No effect: X is never changed.
    tol : float, default 1e-6
        As for ``fastreg.ols``: it matters only on large sparse X.
    n_jobs : int, optional
        No effect: large fits use Numba's threads.
    {positive, absorb}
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
    absorb: Any = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"absorb": None} | state)

    @documented(Streaming.fit)
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to these rows, and forget any earlier ones.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> model = fastreg.LinearRegression().fit([[1], [2], [3]], [5, 7, 9])
        >>> model.coef_.round(3)
        array([2.])
        """
        if not as_absorbed(self.absorb):
            return super().fit(X, y, sample_weight)
        names = "fit_intercept", "positive", "absorb", "missing", "unseen"
        settings = {name: getattr(self, name) for name in names}
        self._keep_record(ols(self._as_table(X), y, sample_weight=sample_weight, **settings), y)
        if as_frame(X) is None:
            del self.feature_names_in_
        return self

    def _reading(self, sparse: str | None = "csr") -> Reading:
        if as_absorbed(self.absorb):
            raise ValueError("absorb works only with fit, which has all the rows at once")
        return super()._reading(sparse)

    def _has_effects(self) -> bool:
        return "result_" in self.__dict__ and bool(self.result_.absorbed)

    def _rows(self, X: Any) -> Any:
        return self._as_table(X) if self._has_effects() else super()._rows(X)

    def _fit(self) -> Fit:
        fit = super()._fit()
        if not self._has_effects():
            return fit
        whole: Fit = dataclasses.replace(self.result_, coef=fit.coef, intercept=fit.intercept)
        return whole

    def _is_penalised(self) -> bool:
        return False

    def _objective(self) -> Objective:
        return as_objective(self.fit_intercept, False, self.positive, self.tol)

    def _keep_solution(self, solution: Solution, intake: Intake, y: ArrayLike) -> Self:
        fit = ols_record(solution, intake, self._objective())
        return self._keep_record(fit, y, solution.moments)

    def _keep_record(self, fit: LeastSquaresFit, y: ArrayLike, moments: Any = None) -> Self:
        shaped = (
            {"coef_": fit.coef[None], "intercept_": np.array([fit.intercept])}
            if is_column(y)
            else {}
        )
        return self._keep_fit(fit, rank_=fit.rank, moments_=self._stored(moments), **shaped)

    @property
    def singular_(self) -> Array:
        """The singular values of the centred X, worked out on request."""
        check_is_fitted(self, "result_")
        if not (moments := self._seen()) or not (seen := self._factored(moments, 1e300)):
            raise AttributeError(
                f"singular_ needs tall X, with at most {MOST_KEPT_COLUMNS} columns"
            )
        return np.linalg.svdvals(seen.triangle[: seen.p, : seen.p])
