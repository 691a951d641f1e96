"""Polynomial regression as an estimator."""

from typing import Any, Self

import numpy as np

from fastreg.estimator_base.regressor import LinearRegressor
from fastreg.models.least_squares.estimators import SummaryMixin
from fastreg.models.polynomial.api import polynomial

_SETTINGS = tuple(name for name in polynomial.__kwdefaults__ or () if name != "sample_weight")


class PolynomialRegression(LinearRegressor, SummaryMixin):
    """As `fastreg.polynomial`. `coef_` is for the raw terms that `term_names_` lists."""

    _takes_sparse = False

    def __init__(
        self,
        degree: int = 2,
        *,
        interaction_only: bool = False,
        fit_intercept: bool = True,
        penalty: str | None = None,
        alpha: float | None = None,
        l1_ratio: float | None = None,
        standardize: bool = False,
        tol: float = 1e-4,
        max_iter: int = 1000,
    ) -> None:
        self.degree = degree
        self.interaction_only = interaction_only
        self.fit_intercept = fit_intercept
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.tol = tol
        self.max_iter = max_iter

    def _is_penalised(self) -> bool:
        is_named = self.penalty is not None or self.l1_ratio is not None
        return is_named if self.alpha is None else self.alpha != 0

    def _migrate_format_1(self) -> None:
        if self.penalty != "elasticnet":  # Then it had no effect, but would now choose the penalty.
            self.l1_ratio = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
        settings = {name: self.__dict__[name] for name in _SETTINGS}
        fit = polynomial(X, y, self.degree, sample_weight=sample_weight, **settings)
        return self._keep_fit(
            fit, encoding, y, coef_=fit.coef.copy(), rank_=fit.rank, n_iter_=fit.n_iter
        )

    def predict(self, X: Any) -> Any:
        X, fit = self._rows(X), self.result_
        if np.array_equal(self.coef_, fit.coef) and np.array_equal(self.intercept_, fit.intercept):
            return fit.predict(X)
        return fit._with_raw(self.coef_, self.intercept_).predict(X)
