"""Forward stagewise regression as an estimator."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Self

from numpy.typing import ArrayLike

from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import LinearRegressor, warn_if_column
from fastreg.models.stagewise.api import stagewise


@documented(stagewise)
@with_parameters
class StagewiseRegressor(LinearRegressor):
    """Forward stagewise regression, as a scikit-learn estimator.

    Starting from zero, it repeatedly moves one coefficient by ±``step``, choosing the move that
    leaves the least residual sum of squares. Few steps give a sparse fit much like the lasso's, and
    the default run ends at least squares. It takes dense X and one target, and no Dask collections.

    Parameters
    ----------
    {step, n_steps, standardize, fit_intercept}
    {missing, unseen}

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,)
        The coefficients, in the units of X.
    intercept_ : float
        The intercept, which is 0 if none was fitted.
    {term_names_}
    n_iter_ : int
        The number of steps taken.
    result_ : StagewiseFit
        What ``stagewise`` returns. ``result_.path()`` gives the coefficients after each step.
    {encoding_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> fastreg.StagewiseRegressor().fit(X, X @ [2, -1] + 5).predict([[1, 1]]).round(2)
    array([6.])
    """

    step: float | str = "auto"
    _: KW_ONLY
    n_steps: int | None = None
    standardize: bool = True
    fit_intercept: bool = True

    _takes_sparse = _takes_several_targets = False

    @documented()
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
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
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> model = fastreg.StagewiseRegressor(0.1, n_steps=5, standardize=False)
        >>> model.fit(X, X @ [2, -1]).coef_.round(2)
        array([0.5, 0. ])
        """
        fit = stagewise(
            self._as_table(X),
            y,
            step=self.step,
            n_steps=self.n_steps,
            standardize=self.standardize,
            fit_intercept=self.fit_intercept,
            sample_weight=sample_weight,
            missing=self.missing,
            unseen=self.unseen,
        )
        warn_if_column(y)
        return self._keep_fit(fit, n_iter_=fit.n_iter)
