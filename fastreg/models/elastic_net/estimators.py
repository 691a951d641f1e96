"""The lasso and the elastic net at a given alpha."""

from __future__ import annotations

from dataclasses import KW_ONLY, field
from typing import Any, Self

import numpy as np

from fastreg.core.sources import as_source, size_of
from fastreg.data import options
from fastreg.data.labels import ByColumn
from fastreg.data.reading import Intake
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import LinearRegressor, is_column
from fastreg.models.elastic_net.api import elastic_net
from fastreg.models.elastic_net.column_groups import groups_by_term
from fastreg.models.elastic_net.fitting import fit_elastic_net
from fastreg.models.elastic_net.penalty import Penalty, as_penalty, by_term


@with_parameters
class Descending(LinearRegressor):
    _: KW_ONLY
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float = 1e-4
    copy_X: bool = True
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"
    standardize: bool = False
    penalty_factor: ByColumn | None = None
    bounds: Any = None
    column_groups: Any = None

    def _by_term(self, intake: Intake) -> dict[str, Any]:
        factors, bounds = by_term(self.penalty_factor, self.bounds, intake)
        groups = groups_by_term(self.column_groups, intake)
        return {"penalty_factor": factors, "bounds": bounds, "column_groups": groups}

    def _penalty(self, p: int, intake: Intake, l1_ratio: Any) -> Penalty:
        options.choice("selection", self.selection, ("cyclic", "random"))
        return as_penalty(
            p,
            l1_ratio,
            self.fit_intercept,
            self.tol,
            self.max_iter,
            self.standardize,
            self.penalty_factor,
            self.positive,
            self.bounds,
            intake,
            self.column_groups,
        )

    @property
    def sparse_coef_(self) -> Any:
        """The coefficients as a SciPy CSR matrix."""
        from scipy.sparse import csr_matrix

        return csr_matrix(self.coef_)


@documented(elastic_net)
@with_parameters
class ElasticNet(Descending):
    """A linear model with both L1 and L2 penalties, as a scikit-learn estimator.

    It minimises RSS/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², where α is ``alpha`` and r is
    ``l1_ratio``. It takes sparse X, several targets and Dask collections.

    Parameters
    ----------
    {alpha, l1_ratio}
    {fit_intercept, tol, max_iter, standardize, penalty_factor, positive, bounds}
    {column_groups}
    warm_start : bool, default False
        Whether to start from the coefficients of the last fit.
    precompute, copy_X, selection, random_state : object
        scikit-learn's, accepted so that its programs run. They have no effect.
    {missing, unseen}

    Attributes
    ----------
    {coef_, intercept_, term_names_}
    sparse_coef_ : scipy.sparse.csr_matrix
        The coefficients as a sparse matrix.
    dual_gap_ : float or ndarray of shape (n_targets,)
        A bound on how far the objective is above its minimum.
    n_iter_ : int or list of int
        The sweeps of coordinate descent, for each target.
    {result_, encoding_, n_features_in_, feature_names_in_}
    {target_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(fastreg.ElasticNet(0.1, standardize=True).fit(X, y).score(X, y), 3)
    0.514
    """

    alpha: float = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    precompute: Any = False
    warm_start: bool = False

    def _is_penalised(self) -> bool:
        return self.alpha != 0

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit the model.

        Parameters
        ----------
        {X/table, y, sample_weight}
        check_input : bool, default True
            It has no effect, since checking the input costs no pass over it.

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> fastreg.Lasso(0.25).fit([[1], [2], [3], [4]], [2, 4, 6, 8]).coef_.round(3)
        array([1.8])
        """
        source, intake = as_source(self._as_table(X), y, sample_weight, self._reading("csc"))
        penalty = self._penalty(size_of(source)[0], intake, self.l1_ratio)
        start = self.__dict__.get("coef_") if options.flag("warm_start", self.warm_start) else None
        fit = intake.stamp(fit_elastic_net(source, intake.names, penalty, self.alpha, start))
        intercept = np.array([fit.intercept]) if is_column(y) else fit.intercept
        sweeps = fit.n_iter if fit.coef.ndim == 1 else fit.n_iter.tolist()
        return self._keep_fit(fit, intercept_=intercept, dual_gap_=fit.dual_gap, n_iter_=sweeps)


@documented(ElasticNet)
@with_parameters
class Lasso(ElasticNet):
    """A linear model with an L1 penalty, as a scikit-learn estimator.

    It minimises RSS/2n + α·‖coef‖₁, where α is ``alpha``, which sets weak coefficients to zero.
    It takes sparse X, several targets and Dask collections.

    Parameters
    ----------
    {alpha}
    {fit_intercept, tol, max_iter, standardize, penalty_factor, positive, bounds}
    {column_groups}
    {warm_start, precompute}
    {missing, unseen}

    Attributes
    ----------
    {coef_, intercept_, term_names_, sparse_coef_, dual_gap_, n_iter_}
    {result_, encoding_, n_features_in_, feature_names_in_}
    {target_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = fastreg.Lasso(1.0).fit(X, y)
    >>> model.term_names_[model.coef_ != 0].tolist()
    ['x2', 'x3', 'x8']
    """

    l1_ratio: float = field(default=1.0, init=False)
