"""LinearRegression, and what it shares with ridge and polynomials."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastreg.core.cholesky import as_factored
from fastreg.core.kernels.normal import REUSABLE
from fastreg.core.moments import CrossProducts, Moments, QRFactor, moments_of
from fastreg.core.sources import Source, as_source
from fastreg.data import options
from fastreg.data.reading import Intake, read, read_more
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import LinearRegressor, Regressor, is_column
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.api import as_objective, ols_record, solve_source
from fastreg.models.least_squares.inference.summary import Summary
from fastreg.models.least_squares.records import LeastSquaresFit

_MOST_KEPT_COLUMNS = 512  # Past this, the moments of a `fit` would bloat the stored model.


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


class Streaming(LinearRegressor):
    """`moments_` holds, as plain values, what `partial_fit` needs of the rows so far."""

    moments_: dict[str, Any] | None

    def _fit_source(self, source: Source, intake: Intake, y: ArrayLike) -> Self:
        raise NotImplementedError

    @documented()
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to these rows, and forget any earlier ones.

        Parameters
        ----------
        {X/table, y, sample_weight}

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
        return self._fit_source(*as_source(self._as_table(X), y, sample_weight, self._reading()), y)

    def _stored(self, moments: Moments | None) -> dict[str, Any] | None:
        if moments is None or (moments.p > _MOST_KEPT_COLUMNS and not moments.is_factor):
            return None
        return {
            "summary": moments.packed,
            "p": moments.p,
            "k": moments.k,
            "factored": moments.is_factor,
            "centred": self.fit_intercept,
        }

    def _seen(self, most_condition: float) -> QRFactor | None:
        """The factor of the rows so far, unless it was not kept or would be too inaccurate."""
        if self.moments_ is None:
            return None
        *targets, p = self.result_.coef.shape
        stored, k = self.moments_, math.prod(targets)
        try:
            if (stored["p"], stored["k"]) != (p, k):
                raise ValueError(f"it is not of {p} columns and {k} targets")
            if stored["factored"]:
                return QRFactor.checked(stored["summary"], p, k)
            products = CrossProducts.checked(stored["summary"], p, k)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"moments_ does not belong to this fit: {error}") from None
        return self._factored(products, most_condition)

    def _factored(self, moments: CrossProducts, most_condition: float) -> QRFactor | None:
        return as_factored(moments, most_condition)

    @documented()
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to the fit. However they are cut into chunks, the fit is that to all of them.

        Memory does not grow with the rows. This can also continue a ``fit``, unless its X was wide
        or ill-conditioned, was large and sparse, or had more than 512 columns.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
            The next rows, in memory. The first chunk must hold every level of a text column.
        {y, sample_weight}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> model = fastreg.LinearRegression().partial_fit([[1], [2]], [3.1, 4.9])
        >>> model.partial_fit([[3], [4]], [7.2, 8.8]).coef_.round(2)
        array([1.94])
        """
        centred = options.flag("fit_intercept", self.fit_intercept)
        if "result_" not in self.__dict__:
            first, intake = read(self._as_table(X), y, sample_weight, self._reading())
            return self._fit_source(moments_of(QRFactor, first, centred), intake, y)
        seen = self._seen(REUSABLE)
        if seen is None or self.moments_ is None or self.moments_.get("centred") != centred:
            raise ValueError(
                "partial_fit cannot continue this fit exactly: its X was wide or ill-conditioned, "
                "or fit_intercept has changed. Give every chunk to partial_fit of a new estimator"
            )
        data, intake = read_more(self._rows(X), self._targets(y), sample_weight, self._intake()[1])
        if data is None:
            return self
        if data.shape[1] != seen.p:
            raise ValueError(f"X has {data.shape[1]} features, but earlier calls had {seen.p}")
        if data.y.shape[1] != seen.k:
            raise ValueError(f"y has {data.y.shape[1]} targets, but earlier calls had {seen.k}")
        return self._fit_source(moments_of(QRFactor, data, centred, onto=seen), intake, y)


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

    def _fit_source(self, source: Source, intake: Intake, y: ArrayLike) -> Self:
        objective = as_objective(self.fit_intercept, False, self.positive)
        solution = solve_source(source, objective)
        fit = ols_record(solution, intake, objective)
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
        if (seen := self._seen(1e300)) is None:
            raise AttributeError(
                f"singular_ needs tall X, with at most {_MOST_KEPT_COLUMNS} columns"
            )
        return np.linalg.svdvals(seen.triangle[: seen.p, : seen.p])
