"""Polynomial regression as an estimator."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastreg.data import options
from fastreg.data.reading import Intake
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import LinearRegressor
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.column_groups import groups_by_term
from fastreg.models.least_squares.estimators import SummaryMixin
from fastreg.models.polynomial.api import polynomial
from fastreg.models.polynomial.records import PolynomialFit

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
    {column_groups}
    {missing, unseen}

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
    column_groups: Any = None
    tol: float = 1e-4
    max_iter: int = 1000

    def _is_penalised(self) -> bool:
        return options.is_penalised(self.penalty, self.alpha, self.l1_ratio)

    def _by_term(self, intake: Intake) -> dict[str, Any]:
        return {"column_groups": groups_by_term(self.column_groups, intake)}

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
        settings = {name: self.__dict__[name] for name in _SETTINGS}
        fit = polynomial(self._as_table(X), y, self.degree, sample_weight=sample_weight, **settings)
        return self._keep_fit(fit, coef_=fit.coef.copy(), rank_=fit.rank, n_iter_=fit.n_iter)

    def _fit(self) -> PolynomialFit:
        check_is_fitted(self, "result_")
        fit: PolynomialFit = self.result_
        if np.array_equal(self.coef_, fit.coef) and np.array_equal(self.intercept_, fit.intercept):
            return fit
        # The user has set other coefficients, which can only be read as those of the raw terms.
        return fit._with_raw(self.coef_, self.intercept_)

    @property
    def column_importances_(self) -> Array:
        """A polynomial has none, since a term may be a product of several columns."""
        raise AttributeError("a polynomial's coefficients do not belong to single columns")
