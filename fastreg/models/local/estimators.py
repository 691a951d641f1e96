"""Local regression as an estimator."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, Self

from numpy.typing import ArrayLike

from fastreg.data.labels import ByColumn
from fastreg.data.reading import Intake
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import Regressor
from fastreg.models.local.api import local_fit
from fastreg.models.local.records import LocalFit


@documented(local_fit)
@with_parameters
class LocalRegression(Regressor):
    """Locally weighted regression, which fits a weighted polynomial around each query.

    The prediction at a query q is f(q), for the polynomial f that minimises
    ``Σ weight·kernel(‖x - q‖)·(y - f(x))²``. The estimator keeps a copy of its training rows.
    It takes several targets, but neither sparse X nor Dask collections.

    Unless you give a bandwidth, a neighbourhood widens where too few rows are near the query, and
    a wide gap in one column is bridged by a straight line between the fits at its ends.

    Parameters
    ----------
    {bandwidth, kernel, degree, span, iterations, interpolate, fit_intercept, verbose}
    {missing, unseen}

    Attributes
    ----------
    bandwidth_ : ndarray of shape (n_columns,) or None
        The kernel's width along each column or indicator. It is None with a span.
    bandwidths_ : ndarray of shape (n_candidates, n_columns) or None
        The bandwidths that a search tried, in ascending order. It is None without a search.
    loo_errors_ : ndarray of shape (n_candidates,) or None
        The leave-one-out mean squared error at each bandwidth that a search tried.
    {result_, encoding_, n_features_in_, feature_names_in_, target_names_in_}

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> X = np.linspace(0, 6, 100).reshape(-1, 1)
    >>> model = fastreg.LocalRegression(span=0.2, kernel="tricube").fit(X, np.sin(X[:, 0]))
    >>> model.predict([[1.57], [4.71]]).round(1)
    array([ 1., -1.])
    """

    _takes_sparse = False

    bandwidth: ByColumn = "auto"
    _: KW_ONLY
    kernel: str = "gaussian"
    degree: int = 1
    span: float | None = None
    iterations: int = 0
    interpolate: bool = False
    fit_intercept: bool = True
    verbose: bool = False

    def _by_term(self, intake: Intake) -> dict[str, Any]:
        return {"bandwidth": intake.by_term(self.bandwidth, "bandwidth")}

    @documented()
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the rows, choose a bandwidth if none was given, and find any outliers.

        Parameters
        ----------
        {X/table, y, sample_weight}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import numpy as np, fastreg
        >>> x = np.linspace(0, 6, 100)
        >>> y = np.sin(x) + 0.3 * np.cos(1000 * x)
        >>> fastreg.LocalRegression().fit(x.reshape(-1, 1), y).bandwidth_.round(1)
        array([0.4])
        """
        fit = local_fit(self._as_table(X), y, sample_weight=sample_weight, **self.get_params())
        curve = {"bandwidths_": fit.bandwidths, "loo_errors_": fit.loo_errors}
        return self._keep(fit, fit.X.shape[1], bandwidth_=fit.bandwidth, **curve)

    @documented(LocalFit.predict)
    def predict(self, X: ArrayLike, return_std: bool = False, return_slopes: bool = False) -> Any:
        """Fit a weighted polynomial around each row of X, and return its value there.

        Parameters
        ----------
        {X, return_std, return_slopes}

        Returns
        -------
        {values, standard_errors, slopes}

        Examples
        --------
        >>> import numpy as np, fastreg
        >>> X = np.linspace(0, 4, 81).reshape(-1, 1)
        >>> model = fastreg.LocalRegression(0.1).fit(X, X[:, 0] ** 2)
        >>> values, slopes = model.predict([[3.0]], return_slopes=True)
        >>> values.round(2), slopes.round(2)
        (array([9.01]), array([[6.]]))
        """
        X = self._rows(X)
        return self.result_.predict(
            X, return_std=return_std, return_slopes=return_slopes, verbose=self.verbose
        )
