"""Polynomial regression as an estimator."""

from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import LinearRegressor
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.estimators import SummaryMixin
from fastreg.models.polynomial.api import polynomial

_SETTINGS = tuple(name for name in polynomial.__kwdefaults__ or () if name != "sample_weight")


@documented(polynomial)
@with_parameters
class PolynomialRegression(LinearRegressor, SummaryMixin):
    """Regression on every product of up to ``degree`` columns.

    It minimises ``Σ weight·(y - terms·coef - intercept)²``, plus any penalty, where the terms are
    those of scikit-learn's ``PolynomialFeatures``. So it stands for a pipeline of that and
    `LinearRegression`, `Ridge`, `Lasso` or `ElasticNet`. It takes several targets, but neither
    sparse X nor Dask collections.

    Parameters
    ----------
    {degree, interaction_only, fit_intercept, penalty, alpha, l1_ratio, standardize, tol, max_iter}

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_targets, n_terms)
        The coefficients of the raw terms, which ``term_names_`` lists.
    {intercept_, term_names_}
    rank_ : int or None
        The rank of the centred terms. It is None with an L1 penalty.
    n_iter_ : int or ndarray of shape (n_targets,)
        The sweeps of coordinate descent with an L1 penalty, and otherwise 1.
    {result_, encoding_, n_features_in_, feature_names_in_, target_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [1, 4, 3, 11]
    >>> model = fastreg.PolynomialRegression(interaction_only=True).fit(X, y)
    >>> model.term_names_.tolist(), model.coef_.round(3)
    (['x0', 'x1', 'x0 x1'], array([2., 3., 5.]))
    """

    _takes_sparse = False

    degree: int = 2
    _: KW_ONLY
    interaction_only: bool = False
    fit_intercept: bool = True
    penalty: str | None = None
    alpha: float | None = None
    l1_ratio: float | None = None
    standardize: bool = False
    tol: float = 1e-4
    max_iter: int = 1000

    def _is_penalised(self) -> bool:
        is_named = self.penalty is not None or self.l1_ratio is not None
        return is_named if self.alpha is None else self.alpha != 0

    def _migrate_format_1(self) -> None:
        if self.penalty != "elasticnet":  # Then it had no effect, but would now choose the penalty.
            self.l1_ratio = None

    @documented()
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a coefficient for each term.

        Parameters
        ----------
        {X/table, y, sample_weight}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> fastreg.PolynomialRegression().fit([[0], [1], [2], [3]], [1, 6, 17, 34]).coef_.round(3)
        array([2., 3.])
        """
        X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
        settings = {name: self.__dict__[name] for name in _SETTINGS}
        fit = polynomial(X, y, self.degree, sample_weight=sample_weight, **settings)
        return self._keep_fit(
            fit, encoding, y, coef_=fit.coef.copy(), rank_=fit.rank, n_iter_=fit.n_iter
        )

    @documented()
    def predict(self, X: ArrayLike) -> Array:
        """Predict new rows, given in the original columns.

        Parameters
        ----------
        {X/new}

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            The predictions.

        Examples
        --------
        >>> import fastreg
        >>> model = fastreg.PolynomialRegression().fit([[0], [1], [2], [3]], [0, 1, 4, 9])
        >>> model.predict([[10]]).round(3)
        array([100.])
        """
        X, fit = self._rows(X), self.result_
        if np.array_equal(self.coef_, fit.coef) and np.array_equal(self.intercept_, fit.intercept):
            return fit.predict(X)
        # The user has set other coefficients, which can only be read as those of the raw terms.
        return fit._with_raw(self.coef_, self.intercept_).predict(X)
