"""Ridge as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastreg.core.cholesky import as_factored
from fastreg.core.moments import CrossProducts, QRFactor
from fastreg.core.sources import Source
from fastreg.data import options
from fastreg.data.labels import Names
from fastreg.estimator_base.encoding import Encoding
from fastreg.estimator_base.regressor import is_column
from fastreg.models.least_squares.api import as_objective
from fastreg.models.least_squares.estimators import Streaming
from fastreg.models.ridge.api import ridge_record, solve_ridge, target_labels

RIDGE_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class Ridge(Streaming):
    """Ridge regression, as `fastreg.ridge`.

    `copy_X`, `max_iter`, `tol`, `solver` and `random_state` have no effect.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        standardize: bool = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.standardize = standardize

    def _is_penalised(self) -> bool:
        return bool(np.any(self._alphas()))

    def _alphas(self) -> Any:
        """`alpha`, without any labels."""
        return list(self.alpha.values()) if isinstance(self.alpha, Mapping) else self.alpha

    def _factored(self, moments: CrossProducts, most_condition: float) -> QRFactor | None:
        alpha = options.several("alpha", self._alphas()).min()
        objective = as_objective(self.fit_intercept, self.standardize)._replace(alpha=alpha)
        return as_factored(moments, most_condition, objective.scaled_by(moments).ridge(moments.p))

    def _fit_source(self, source: Source, names: Names, encoding: Encoding | None, y: Any) -> Self:
        options.choice("solver", self.solver, RIDGE_SOLVERS)
        objective = as_objective(self.fit_intercept, self.standardize, self.positive)
        solution = solve_ridge(source, objective, self.alpha, target_labels(y))
        fit = ridge_record(solution, names)
        intercept = np.array([fit.intercept]) if is_column(y) else fit.intercept
        moments = self._stored(solution.moments)
        return self._keep_fit(
            fit, encoding, y, intercept_=intercept, n_iter_=1, solver_="auto", moments_=moments
        )
