"""Huber and quantile regression, as scikit-learn estimators."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, Self

from fastreg.data import options
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import LinearRegressor, warn_if_column
from fastreg.models.glm.api import huber, quantile

_SOLVERS = ("highs", "highs-ds", "highs-ipm", "interior-point", "revised simplex")


@documented(huber)
@with_parameters
class HuberRegressor(LinearRegressor):
    """A linear model that outliers in y barely move, as a scikit-learn estimator.

    It minimises Σ weight·σ·(1 + H(r/σ)) + α·‖coef‖² over the coefficients and the scale σ, where r
    is the residual, and H(z) is z² up to ``epsilon`` and goes on as a straight line. It takes
    sparse X, and one target.

    Parameters
    ----------
    {epsilon}
    alpha : float, default 0.0001
        The strength of the ridge penalty.
    {fit_intercept, tol, max_iter}
    warm_start : bool, default False
        scikit-learn's, accepted so that its programs run. It has no effect.
    {missing, unseen}

    Attributes
    ----------
    {coef_, intercept_, term_names_}
    scale_ : float
        The fitted σ.
    outliers_ : ndarray of bool, of shape (n_rows,)
        Which rows have a residual over ``epsilon`` times the scale.
    n_iter_ : int
        The number of Newton steps.
    {result_, encoding_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> round(float(fastreg.HuberRegressor().fit(*load_diabetes(return_X_y=True)).scale_), 1)
    37.4
    """

    _: KW_ONLY
    epsilon: float = 1.35
    max_iter: int = 100
    alpha: float = 0.0001
    warm_start: bool = False
    fit_intercept: bool = True
    tol: float = 1e-8

    _takes_several_targets = False

    def _is_penalised(self) -> bool:
        return self.alpha != 0

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        {X/table, y/one, sample_weight}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.1, 40, 5.1, 5.9]
        >>> fastreg.HuberRegressor().fit(X, y).coef_.round(1)
        array([1.])
        """
        settings = {name: getattr(self, name) for name in HuberRegressor._get_param_names()}
        options.flag("warm_start", settings.pop("warm_start"))
        fit = huber(self._as_table(X), y, sample_weight=sample_weight, **settings)
        warn_if_column(y)
        return self._keep_fit(fit, scale_=fit.scale, outliers_=fit.outliers, n_iter_=fit.n_iter)


@documented()
@with_parameters
class QuantileRegressor(LinearRegressor):
    """A quantile of y as a linear function of X, as a scikit-learn estimator.

    It minimises the weighted mean of r·(q − [r < 0]), plus α·‖coef‖₁, where r is the residual and q
    is ``quantile``. It takes sparse X, and one target.

    Parameters
    ----------
    quantile : float, default 0.5
        The quantile, between 0 and 1.
    alpha : float, default 1.0
        The strength of the L1 penalty. The default is scikit-learn's, and is strong: on columns of
        unit variance it sets every coefficient to zero. Pass 0 for plain quantile regression.
    {fit_intercept}
    solver, solver_options : object
        scikit-learn's, accepted so that its programs run. They have no effect.
    {missing, unseen}

    Attributes
    ----------
    {coef_, intercept_, term_names_}
    n_iter_ : int
        The number of interior-point steps.
    {result_, encoding_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = fastreg.QuantileRegressor(quantile=0.9, alpha=0).fit(X, y)
    >>> round(float((y <= model.predict(X)).mean()), 1)
    0.9
    """

    _: KW_ONLY
    quantile: float = 0.5
    alpha: float = 1.0
    fit_intercept: bool = True
    solver: str = "highs"
    solver_options: Any = None

    _takes_several_targets = False

    def _is_penalised(self) -> bool:
        return self.alpha != 0

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        {X/table, y/one, sample_weight}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> X, y = [[1], [2], [3], [4], [5]], [3, 5, 70, 9, 11]
        >>> fastreg.QuantileRegressor(alpha=0).fit(X, y).coef_.round(9)
        array([2.])
        """
        options.choice("solver", self.solver, _SOLVERS)
        fit = quantile(
            self._as_table(X),
            y,
            options.number("quantile", self.quantile, 0.0, 1.0, above=True),
            alpha=self.alpha,
            fit_intercept=self.fit_intercept,
            sample_weight=sample_weight,
            missing=self.missing,
            unseen=self.unseen,
        )
        warn_if_column(y)
        return self._keep_fit(fit, n_iter_=fit.n_iter)
