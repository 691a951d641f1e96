"""Ridge as a scikit-learn estimator."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from fastreg.core.sources import Source
from fastreg.data import options
from fastreg.data.labels import ByColumn
from fastreg.data.reading import Intake
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import is_column
from fastreg.models.least_squares.api import as_objective
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.streaming import Streaming
from fastreg.models.ridge.api import (
    alpha_values,
    is_penalised,
    ridge,
    ridge_record,
    solve_ridge,
    target_labels,
)

RIDGE_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


@documented(ridge)
@with_parameters
class Ridge(Streaming):
    """Ridge regression, as a scikit-learn estimator.

    It minimises RSS + α·‖coef‖², where α is ``alpha``. It takes sparse X, several targets and Dask
    collections, and ``partial_fit`` adds rows to a fit exactly.

    Parameters
    ----------
    {alpha}
    {fit_intercept, positive, standardize, tol}
    copy_X, max_iter, solver, random_state : object
        scikit-learn's, accepted so that its programs run. They have no effect: the method is chosen
        from the data, and X is never changed.
    {missing, unseen}

    Attributes
    ----------
    {coef_, intercept_, term_names_}
    n_iter_ : int
        Always 1.
    solver_ : str
        Always "auto".
    moments_ : dict or None
        What ``partial_fit`` needs to know of the rows so far.
    {result_, encoding_, n_features_in_, feature_names_in_}
    {target_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> model = fastreg.Ridge(alpha=5.0).fit([[1], [2], [3], [4]], [2, 4, 6, 8])
    >>> model.predict([[5]]).round(3)
    array([7.5])
    """

    alpha: ByColumn = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: object = None
    standardize: bool = False

    def _is_penalised(self) -> bool:
        return is_penalised(self.alpha)

    def _objective(self) -> Objective:
        options.choice("solver", self.solver, RIDGE_SOLVERS)
        objective = as_objective(self.fit_intercept, self.standardize, self.positive, self.tol)
        return objective._replace(alpha=options.several("alpha", alpha_values(self.alpha)).min())

    def _has_one_objective(self) -> bool:
        return isinstance(self.alpha, float | int)

    def _solve(self, source: Source, y: Any) -> Solution:
        options.choice("solver", self.solver, RIDGE_SOLVERS)
        objective = as_objective(self.fit_intercept, self.standardize, self.positive, self.tol)
        return solve_ridge(source, objective, self.alpha, target_labels(y))

    def _keep_solution(self, solution: Solution, intake: Intake, y: Any) -> Self:
        fit = intake.stamp(ridge_record(solution))
        intercept = np.array([fit.intercept]) if is_column(y) else fit.intercept
        moments = self._stored(solution.moments)
        return self._keep_fit(
            fit, intercept_=intercept, n_iter_=1, solver_="auto", moments_=moments
        )
