"""A GLM as a scikit-learn estimator."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, Self

from fastreg.core.records import Fit
from fastreg.data import options
from fastreg.data.labels import ByColumn
from fastreg.data.reading import Intake
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import LinearRegressor, warn_if_column
from fastreg.models.elastic_net.column_groups import groups_by_term
from fastreg.models.elastic_net.penalty import by_term
from fastreg.models.glm.api import glm
from fastreg.models.glm.families import as_family
from fastreg.models.glm.fitting import deviance_explained
from fastreg.models.glm.records import GLMFit


@with_parameters
class Generalised(LinearRegressor):
    """What the GLM at one alpha and the cross-validated one share."""

    family: str = "poisson"
    _: KW_ONLY
    power: float | None = None
    fit_intercept: bool = True
    max_iter: int = 100
    standardize: bool = False
    penalty_factor: ByColumn | None = None
    positive: bool = False
    bounds: Any = None
    column_groups: Any = None

    _takes_several_targets = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def _by_term(self, intake: Intake) -> dict[str, Any]:
        factors, bounds = by_term(self.penalty_factor, self.bounds, intake)
        groups = groups_by_term(self.column_groups, intake)
        return {"penalty_factor": factors, "bounds": bounds, "column_groups": groups}

    def _fit(self) -> GLMFit:
        line: Fit = super()._fit()
        fitted = self.__dict__.get("result_", self)  # The family of the fit, whatever is set since.
        family = as_family(fitted.family, fitted.power)
        return line._intake().stamp(GLMFit(line.coef, line.intercept, None, *family, 0))

    @documented(GLMFit.predict)
    def predict(self, X: Any, offset: Any = None, *, linear: bool = False) -> Any:
        """Predict the mean of y for new rows. For the binomial family that is a probability.

        Parameters
        ----------
        {X/new, offset, linear}

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions. For a Dask collection they are a lazy array.

        Examples
        --------
        >>> import fastreg
        >>> model = fastreg.GLMRegressor("poisson").fit([[0], [0], [1], [1]], [1, 3, 5, 7])
        >>> model.predict([[0], [1]]).round(3)
        array([2., 6.])
        """
        return self._fit().predict(self._rows(X), offset, linear=linear)

    @documented(glm)
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Measure the share of y's deviance that the predictions explain.

        Parameters
        ----------
        {X/new, y/one, sample_weight, offset}

        Returns
        -------
        float
            D², which is 1 less the deviance over that of an intercept and the offsets alone.

        Examples
        --------
        >>> import fastreg
        >>> X, y = [[0], [0], [1], [1]], [1, 3, 5, 7]
        >>> round(fastreg.GLMRegressor("poisson").fit(X, y).score(X, y), 3)
        0.752
        """
        fit, given = self._fit(), {"y": y, "sample_weight": sample_weight, "offset": offset}
        return deviance_explained(fit, self._rows(X), **given)


@documented(glm, GLMFit)
@with_parameters
class GLMRegressor(Generalised):
    """Logistic, Poisson, gamma or Tweedie regression, as a scikit-learn estimator.

    It minimises D/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², where D is the weighted deviance, n is
    the sum of the weights, α is ``alpha`` and r is ``l1_ratio``. It takes sparse X and Dask
    collections, and one target.

    Parameters
    ----------
    family : {"binomial", "poisson", "gamma", "tweedie"}, default "poisson"
        "binomial" has the logit link, and takes booleans, or shares from 0 to 1 with the trials as
        weights. The others have the log link. They take y from 0 up, or for gamma above 0.
    {alpha, l1_ratio, power, fit_intercept, tol, max_iter}
    {standardize, penalty_factor, positive, bounds, column_groups}
    warm_start : bool, default False
        Whether to start from the coefficients of the last fit.
    {missing, unseen}

    Attributes
    ----------
    {coef_, intercept_, term_names_}
    n_iter_ : int
        The number of Newton steps.
    {result_, encoding_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = fastreg.GLMRegressor("binomial", 0.01, standardize=True).fit(X, y)
    >>> round(float(((model.predict(X) > 0.5) == y).mean()), 3)
    0.986
    """

    alpha: float = 0.0
    l1_ratio: float = 0.0
    _: KW_ONLY
    tol: float = 1e-8
    warm_start: bool = False

    def _is_penalised(self) -> bool:
        return self.alpha != 0

    @documented(glm)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        {X/table, y/one, sample_weight, offset}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> fastreg.GLMRegressor("poisson").fit([[0], [0], [1], [1]], [1, 3, 5, 7]).coef_.round(3)
        array([1.099])
        """
        settings = {name: getattr(self, name) for name in GLMRegressor._get_param_names()}
        is_warm = options.flag("warm_start", settings.pop("warm_start"))
        start = self.__dict__.get("coef_") if is_warm else None
        given = {"sample_weight": sample_weight, "offset": offset, "coef_init": start}
        fit = glm(self._as_table(X), y, **given, **settings)
        warn_if_column(y)
        return self._keep_fit(fit, n_iter_=fit.n_iter)

    @documented(GLMFit.summary)
    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        cov_type: str = "classical",
        groups: Any = None,
        max_lags: int | None = None,
        level: float = 0.95,
    ) -> Any:
        """Give standard errors, z tests and confidence intervals, from the data that was fitted.

        Parameters
        ----------
        {X, y, sample_weight, offset, cov_type, groups, max_lags, level}

        Returns
        -------
        GLMSummary
            The statistics as arrays and numbers. It prints as a table.

        Examples
        --------
        >>> import fastreg
        >>> X, y = [[0], [0], [1], [1]], [1, 3, 5, 7]
        >>> fastreg.GLMRegressor("poisson").fit(X, y).summary(X, y).standard_errors.round(3)
        array([0.5  , 0.577])
        """
        X, errors = self._rows(X), {"cov_type": cov_type, "groups": groups, "max_lags": max_lags}
        return self.result_.summary(X, y, sample_weight, offset=offset, level=level, **errors)
