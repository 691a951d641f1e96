"""The lasso and the elastic net, at a given alpha or a cross-validated one."""

from __future__ import annotations

from dataclasses import KW_ONLY, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.folds import Folds
from fastreg.core.moments import Moments
from fastreg.core.sources import as_source, size_of
from fastreg.data import options
from fastreg.data.arrays import Data, is_lazy
from fastreg.data.labels import ByColumn
from fastreg.data.options import as_grid
from fastreg.data.reading import Intake, read
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import LinearRegressor, is_column, warn_if_column
from fastreg.estimator_base.splitting import CrossValidated, lazy_folds, split_metadata, split_rows
from fastreg.feedback import warn_if_at_edge
from fastreg.models.elastic_net.api import elastic_net
from fastreg.models.elastic_net.cv import (
    Grid,
    elastic_net_folds,
    one_standard_error,
    validate_elastic_net,
)
from fastreg.models.elastic_net.fitting import fit_elastic_net
from fastreg.models.elastic_net.penalty import Penalty, as_penalty, by_term


@with_parameters
class _Descending(LinearRegressor):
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

    def _by_term(self, intake: Intake) -> dict[str, Any]:
        factors, bounds = by_term(self.penalty_factor, self.bounds, intake)
        return {"penalty_factor": factors, "bounds": bounds}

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
        )

    @property
    def sparse_coef_(self) -> Any:
        """The coefficients as a SciPy CSR matrix."""
        from scipy.sparse import csr_matrix

        return csr_matrix(self.coef_)


@documented(elastic_net)
@with_parameters
class ElasticNet(_Descending):
    """A linear model with both L1 and L2 penalties, as a scikit-learn estimator.

    It minimises RSS/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², where α is ``alpha`` and r is
    ``l1_ratio``. It takes sparse X, several targets and Dask collections.

    Parameters
    ----------
    {alpha, l1_ratio}
    {fit_intercept, tol, max_iter, standardize, penalty_factor, positive, bounds}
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


@documented(ElasticNet)
@with_parameters
class ElasticNetCV(_Descending, CrossValidated):
    """The elastic net at the alpha, and the ``l1_ratio``, that cross-validate best.

    Each fit minimises RSS/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², and is judged by its mean squared
    error on the rows left out. ``standardize`` applies within each fold. It takes sparse X and Dask
    collections, and one target.

    Parameters
    ----------
    l1_ratio : float or list of float, default 0.5
        The L1 share of the penalty, or the shares to choose from.
    alphas : int or array-like, default 100
        The alphas, or how many to start with. A count falls geometrically from the alpha that first
        zeroes every coefficient. A list is kept as it is, with a warning if its edge wins.
    eps : float, optional
        With a count of alphas, the last over the first. By default they span three decades, and
        then go on at the same spacing until the best is inside or the penalty stops mattering.
    {cv}
    rule : {"min", "1se"}, default "min"
        Take the alpha of least error, or the largest within a standard error of that.
    {fit_intercept, tol, max_iter, standardize, penalty_factor, positive, bounds}
    {verbose, precompute}
    n_jobs : int, optional
        It has no effect. The folds run on Numba's number of threads.
    {missing, unseen}

    Attributes
    ----------
    alpha_ : float
        The alpha that ``rule`` chose.
    alpha_min_, alpha_1se_ : float
        The choices of both rules.
    l1_ratio_ : float
        The chosen L1 share.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The alphas that were tried, largest first.
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
        The mean squared error on each fold's test rows.
    {coef_, intercept_, term_names_, sparse_coef_, dual_gap_, n_iter_}
    {result_, encoding_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> float(fastreg.ElasticNetCV(l1_ratio=[0.1, 0.9], standardize=True).fit(X, y).l1_ratio_)
    0.9
    """

    _: KW_ONLY
    l1_ratio: Any = 0.5
    eps: float | None = None
    alphas: int | ArrayLike = 100
    precompute: Any = "auto"
    cv: Any = None
    rule: str = "min"
    verbose: int = 0
    n_jobs: int | None = None

    _takes_several_targets = False

    @documented()
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Cross-validate, and then fit all the rows at the chosen alpha.

        Parameters
        ----------
        {X/table, y/one, sample_weight, groups/folds, **params}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.model_selection import GroupKFold
        >>> X, y = load_diabetes(return_X_y=True)
        >>> fastreg.LassoCV(cv=GroupKFold(3)).fit(X, y, groups=X[:, 0]).mse_path_.shape[1]
        3
        """
        rule = options.choice("rule", self.rule, ("min", "1se"))
        ratios = options.several("l1_ratio", self.l1_ratio, 0.0, 1.0).tolist()
        alphas, relative = as_grid(self.alphas, 1e-3 if self.eps is None else self.eps)
        grid = Grid(alphas, relative, relative and self.eps is None)
        metadata = split_metadata(self._routed(X, y, sample_weight, groups, params), groups)
        X, rules = self._as_table(X), self._reading("csc")
        folds: Folds[Data | Moments]
        if is_lazy(X):
            folds, intake = lazy_folds(self.cv, X, y, sample_weight, metadata, rules)
        else:
            data, intake = read(X, y, sample_weight, rules)
            splits = split_rows(self.cv, X, data, metadata, intake.kept)
            folds = elastic_net_folds(data, splits, self.fit_intercept)
        if (targets := size_of(folds.whole)[1]) > 1:
            raise ValueError(f"{type(self).__name__} fits one target, but y has {targets} columns")
        warn_if_column(y)
        penalties = [self._penalty(size_of(folds.whole)[0], intake, ratio) for ratio in ratios]

        alphas, errors = validate_elastic_net(folds, penalties, grid, self.verbose)
        mix = int(np.nanmean(errors, axis=2).min(axis=1).argmin())
        least, simplest = alphas[mix, list(one_standard_error(errors[mix]))].tolist()
        alpha = least if rule == "min" else simplest
        if not grid.is_open:
            cure = "leave eps unset" if relative else "extend them, or give a count of alphas"
            warn_if_at_edge(least, alphas[mix], cure, may_rise=not relative)
        fit = fit_elastic_net(folds.whole, None, penalties[mix], alpha, moments=folds.moments)
        return self._keep_fit(
            intake.stamp(fit),
            alpha_=alpha,
            alpha_min_=least,
            alpha_1se_=simplest,
            l1_ratio_=ratios[mix],
            alphas_=alphas if relative and len(ratios) > 1 else alphas[0],
            mse_path_=errors if len(ratios) > 1 else errors[0],
            dual_gap_=fit.dual_gap,
            n_iter_=fit.n_iter,
        )


@documented(ElasticNetCV)
@with_parameters
class LassoCV(ElasticNetCV):
    """The lasso at the alpha that cross-validates best.

    Each fit minimises RSS/2n + α·‖coef‖₁, and is judged by its mean squared error on the rows left
    out. ``standardize`` applies within each fold. It takes sparse X and Dask collections, and one
    target.

    Parameters
    ----------
    {alphas, eps, cv, rule}
    {fit_intercept, tol, max_iter, standardize, penalty_factor, positive, bounds}
    {verbose, precompute, n_jobs}
    {missing, unseen}

    Attributes
    ----------
    {alpha_, alpha_min_, alphas_, mse_path_}
    {coef_, intercept_, term_names_, sparse_coef_, dual_gap_, n_iter_}
    {result_, encoding_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = fastreg.LassoCV(rule="1se").fit(X, y)
    >>> model.term_names_[model.coef_ != 0].tolist()
    ['x1', 'x2', 'x3', 'x6', 'x8', 'x9']
    """

    l1_ratio: Any = field(default=1.0, init=False)
