"""The results of GLMs, and of Huber and quantile regression."""

from __future__ import annotations

import functools
from dataclasses import field
from typing import Any

from numpy.typing import ArrayLike

from fastreg.core.records import Fit, Path, PerTarget
from fastreg.data import options
from fastreg.data.arrays import is_lazy
from fastreg.data.labels import require_same_rows
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.glm.families import Family, as_family, as_offsets
from fastreg.models.glm.summary import GLMSummary, summarise
from fastreg.models.least_squares.inference.rows import Errors
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.public import record


def _shifted_means(family: Family | None, has_gaps: bool, etas: Array, offset: Any = None) -> Array:
    if offset is not None:
        etas = (etas.T + as_offsets(offset, len(etas), has_gaps=has_gaps)).T
    return family.mean(etas) if family else etas


def _means(fit: GLMFit | GLMPath, X: Any, etas: Any, offset: Any, linear: bool) -> Any:
    """From the predictions of the linear model."""
    family = None if options.flag("linear", linear) else as_family(fit.family, fit.power)
    finish = functools.partial(_shifted_means, family, fit.missing == "drop")
    if is_lazy(etas):
        from fastreg.core import distributed

        return distributed.map_beside(finish, etas, X, "offset", offset)
    require_same_rows(X=X, offset=offset)
    return finish(etas, offset.compute() if is_lazy(offset) else offset)


@documented(Fit)
@record
class GLMFit(Fit):
    """The result of ``glm``. Its coefficients are on the scale of the link: log odds, or log means.

    Attributes
    ----------
    {coef, intercept, feature_names}
    {encoding, missing/fitted, n_rows, target_names}
    family : str
        The family of y.
    power : float or None
        The power of the mean that gives y's variance. The binomial family has none.
    n_iter : int
        The number of Newton steps.
    fit_intercept : bool
        Whether an intercept was fitted.
    is_unconstrained : bool
        Whether the fit had no penalty and no bound, which ``summary`` requires.

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> fit = fastreg.glm([0, 0, 1, 1], [1, 3, 5, 7], "poisson")
    >>> np.exp(fit.coef).round(3)
    array([3.])
    """

    family: str
    power: float | None = field(repr=False)
    n_iter: int
    fit_intercept: bool = field(default=True, repr=False)
    is_unconstrained: bool = field(default=False, repr=False)

    @documented()
    def predict(self, X: Any, offset: ArrayLike | None = None, *, linear: bool = False) -> Any:
        """Predict the mean of y for new rows. For the binomial family that is a probability.

        Parameters
        ----------
        {X/new}
        offset : array-like of shape (n_rows,) or float, optional
            The new rows' offsets, 0 by default. So if the fit's offset was the log of an exposure,
            the default is the mean for an exposure of 1.
        linear : bool, default False
            Whether to give the linear predictor, which is the log odds or the log of the mean.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions. For a Dask collection they are a lazy array.

        Examples
        --------
        >>> import numpy as np, fastreg
        >>> fit = fastreg.glm([0, 0, 1, 1], [1, 3, 5, 7], "poisson")
        >>> fit.predict([0, 1], offset=np.log([10, 1])).round(3)
        array([20.,  6.])
        """
        linear_fit = self._intake().stamp(Fit(self.coef, self.intercept, None))
        return _means(self, X, linear_fit.predict(X), offset, linear)

    @documented(LeastSquaresFit.summary)
    def summary(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        cov_type: str = "classical",
        groups: Any = None,
        max_lags: int | None = None,
        level: float = 0.95,
    ) -> GLMSummary:
        """Give standard errors, z tests and confidence intervals, with the deviance and AIC.

        The fit must have no penalty and no bound. It keeps no data, so pass the data that it was
        fitted to. Other data is refused.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
            The columns that were fitted, in memory.
        y : array-like of shape (n_rows,)
            The target that was fitted.
        sample_weight : array-like of shape (n_rows,), optional
            The weights of the fit, if it had any. As in R, a weight is a precision, such as a
            count of trials, so the degrees of freedom count the rows of positive weight.
        offset : array-like of shape (n_rows,) or float, optional
            The offsets of the fit, if it had any.
        cov_type : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, default "classical"
            How to estimate the covariance. "classical" assumes the family's variance. "HC0" to
            "HC3" do not, so they allow for overdispersion. "cluster" also lets rows be correlated
            within ``groups``, and "HAC" (Newey-West) with nearby rows.
        {groups, max_lags, level}

        Returns
        -------
        GLMSummary
            The statistics as arrays and numbers. It prints as a table.

        Examples
        --------
        >>> import fastreg
        >>> x, y = [0, 0, 1, 1], [1, 3, 5, 7]
        >>> fastreg.glm(x, y, "poisson").summary(x, y).standard_errors.round(3)
        array([0.5  , 0.577])
        """
        errors = Errors.checked(cov_type, groups, max_lags, X)
        return summarise(self, X, y, sample_weight, offset, errors, level)


@documented(GLMFit, Path)
@record
class GLMPath(Path):
    """The result of ``glm_path``: GLMs at many alphas.

    Attributes
    ----------
    {alphas, coefs, intercepts, feature_names, scales}
    {encoding, missing/fitted, n_rows, target_names}
    {family, power}
    n_iter : ndarray of shape (n_alphas,)
        The number of Newton steps at each alpha.
    dual_gaps : None
        A GLM is certified by the length of its last Newton step instead.

    Examples
    --------
    >>> import fastreg
    >>> fastreg.glm_path([0, 0, 1, 1], [1, 3, 5, 7], "poisson", alphas=3).coefs.round(2)
    array([[0.  , 1.06, 1.1 ]])
    """

    family: str = field(kw_only=True)
    power: float | None = field(kw_only=True, repr=False)

    @documented(Path.at)
    def at(self, index: int) -> GLMFit:
        """Take one fit from the path.

        Parameters
        ----------
        {index}

        Returns
        -------
        GLMFit
            The fit at that alpha.

        Examples
        --------
        >>> import fastreg
        >>> path = fastreg.glm_path([0, 0, 1, 1], [1, 3, 5, 7], "poisson", alphas=3)
        >>> path.at(0).predict([1]).round(3)
        array([4.])
        """
        line, steps = super().at(index), 0 if self.n_iter is None else int(self.n_iter[index])
        fit = GLMFit(line.coef, line.intercept, None, self.family, self.power, steps)
        return self._intake().stamp(fit)

    @documented(GLMFit.predict)
    def predict(self, X: Any, offset: ArrayLike | None = None, *, linear: bool = False) -> Any:
        """Predict the mean of y for new rows, at every alpha.

        Parameters
        ----------
        {X/new, offset, linear}

        Returns
        -------
        ndarray of shape (n_rows, n_alphas)
            The predictions.

        Examples
        --------
        >>> import fastreg
        >>> path = fastreg.glm_path([0, 0, 1, 1], [1, 3, 5, 7], "poisson", alphas=[1, 0])
        >>> path.predict([1]).round(3)
        array([[4., 6.]])
        """
        return _means(self, X, super().predict(X), offset, linear)


@documented(Fit)
@record
class HuberFit(Fit):
    """The result of ``huber``.

    Attributes
    ----------
    {coef, intercept, feature_names}
    {encoding, missing/fitted, n_rows, target_names}
    scale : float
        The fitted sigma. It is near zero if most rows are fitted exactly.
    outliers : ndarray of bool, of shape (n_rows,)
        Which rows have a residual over ``epsilon`` times the scale. A dropped row has False.
    n_iter : int
        The number of Newton steps.

    Examples
    --------
    >>> import fastreg
    >>> fastreg.huber([1, 2, 3, 4, 5, 6], [1.1, 2, 2.9, 40, 5.1, 6], epsilon=2).outliers.nonzero()
    (array([3]),)
    """

    scale: float
    outliers: Array = field(repr=False)
    n_iter: int


@documented(Fit)
@record
class QuantileFit(Fit):
    """The result of ``quantile``. With several quantiles, each counts as a target.

    Attributes
    ----------
    {coef, intercept, feature_names}
    {encoding, missing/fitted, n_rows, target_names}
    q : float or ndarray of shape (n_quantiles,)
        The quantiles.
    n_iter : int or ndarray of shape (n_quantiles,)
        The number of interior-point steps.

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.quantile([0, 0, 0, 1, 1, 1], [1, 2, 3, 2, 4, 9], [0.1, 0.5, 0.9])
    >>> fit.predict([1]).round(3)
    array([[2., 4., 9.]])
    """

    q: PerTarget
    n_iter: PerTarget
