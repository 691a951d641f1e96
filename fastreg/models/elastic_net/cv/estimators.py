"""The lasso and the elastic net at a cross-validated alpha."""

from __future__ import annotations

from dataclasses import KW_ONLY, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.folds import Folds
from fastreg.core.moments import Moments
from fastreg.core.records import Fit, Path
from fastreg.core.sources import size_of
from fastreg.data import options
from fastreg.data.arrays import Data, is_lazy
from fastreg.data.options import as_grid
from fastreg.data.reading import Intake, read
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.path_cv import PathCV
from fastreg.estimator_base.regressor import warn_if_column
from fastreg.estimator_base.scoring import RULES, SCORES_FROM_ERRORS, Scoring, one_standard_error
from fastreg.estimator_base.splitting import lazy_folds, split_metadata, split_rows
from fastreg.feedback import warn_if_at_edge
from fastreg.models.elastic_net.cv.judging import Judge
from fastreg.models.elastic_net.cv.search import Grid, elastic_net_folds, validate_elastic_net
from fastreg.models.elastic_net.estimators import Descending, ElasticNet, Lasso
from fastreg.models.elastic_net.records import ElasticNetFit


@documented(ElasticNet)
@with_parameters
class ElasticNetCV(Descending, PathCV):
    """The elastic net at the alpha, and the ``l1_ratio``, that cross-validate best.

    Each fit minimises RSS/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², and is judged on the rows left
    out. ``standardize`` applies within each fold. It takes sparse X and Dask collections, and one
    target.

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
    {cv/ids, rule}
    scoring : str or callable, optional
        Any of scikit-learn's scorers. By default the score is minus the mean squared error. With
        Dask it may only be that or "r2".
    {fit_intercept, tol, max_iter, standardize, penalty_factor, positive, bounds}
    {column_groups}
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
    cv_scores_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
        The score on each fold's test rows, of which the greatest is best.
    {path_}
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
    scoring: Scoring = None
    verbose: int = 0
    n_jobs: int | None = None

    _takes_several_targets = False

    def _model_of(self, alpha: float, l1_ratio: float, fit: Fit) -> ElasticNet:
        """What a user's scorer is given."""
        shared = {name: getattr(self, name) for name in Descending._get_param_names()}
        if isinstance(self, LassoCV):
            return Lasso(alpha, **shared)._keep_fit(fit)
        return ElasticNet(alpha, l1_ratio=l1_ratio, **shared)._keep_fit(fit)

    def _judge(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, routed: Any
    ) -> tuple[Judge, Intake]:
        rules, metadata = self._reading("csc"), split_metadata(routed, groups)
        needs_rows = self.scoring not in SCORES_FROM_ERRORS
        folds: Folds[Data | Moments]
        if is_lazy(X):
            if needs_rows:
                raise TypeError(f"with Dask, scoring must be one of {SCORES_FROM_ERRORS}")
            folds, intake = lazy_folds(self.cv, X, y, sample_weight, metadata, rules)
            return Judge(folds, self._scorer(None, None, None), self._model_of), intake
        data, intake = read(X, y, sample_weight, rules)
        scorer = self._scorer(routed, data, intake.kept)
        splits = split_rows(self.cv, X, data, metadata, intake.kept)
        folds = elastic_net_folds(data, splits, self.fit_intercept)
        if needs_rows:
            folds = folds._replace(tests=[test for _, test in splits])
        return Judge(folds, scorer, self._model_of), intake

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
        rule = options.choice("rule", self.rule, RULES)
        ratios = options.several("l1_ratio", self.l1_ratio, 0.0, 1.0).tolist()
        alphas, relative = as_grid(self.alphas, 1e-3 if self.eps is None else self.eps)
        grid = Grid(alphas, relative, relative and self.eps is None)
        routed = self._routed(X, y, sample_weight, groups, params)
        judge, intake = self._judge(self._as_table(X), y, sample_weight, groups, routed)
        p, targets = size_of(judge.folds.whole)
        if targets > 1:
            raise ValueError(f"{type(self).__name__} fits one target, but y has {targets} columns")
        warn_if_column(y)
        penalties = [self._penalty(p, intake, ratio) for ratio in ratios]

        found = validate_elastic_net(judge, penalties, grid, self.verbose)
        alphas, path, is_mixed = found.alphas[found.best], found.path, len(ratios) > 1
        least, simplest = one_standard_error(alphas, found.scores[found.best]).tolist()
        alpha = least if rule == "min" else simplest
        if not grid.is_open:
            cure = "leave eps unset" if relative else "extend them, or give a count of alphas"
            warn_if_at_edge(least, alphas, cure, may_rise=not relative)
        a, coef = alphas.tolist().index(alpha), np.zeros(p)
        coef[path.columns] = path.coefs[a]
        fit = ElasticNetFit(
            coef, path.intercepts.item(a), None, path.gaps.item(a), path.sweeps.item(a)
        )
        kept = Path(
            alphas, path.coefs.T, path.intercepts, None, path.gaps, path.sweeps, scales=found.scales
        )
        return self._keep_fit(
            intake.stamp(fit),
            alpha_=alpha,
            alpha_min_=least,
            alpha_1se_=simplest,
            l1_ratio_=ratios[found.best],
            alphas_=found.alphas if relative and is_mixed else alphas,
            mse_path_=found.errors if is_mixed else found.errors[0],
            cv_scores_=found.scores if is_mixed else found.scores[0],
            dual_gap_=fit.dual_gap,
            n_iter_=fit.n_iter,
            **self._path_attributes(kept, path.columns),
        )


@documented(ElasticNetCV)
@with_parameters
class LassoCV(ElasticNetCV):
    """The lasso at the alpha that cross-validates best.

    Each fit minimises RSS/2n + α·‖coef‖₁, and is judged on the rows left out. ``standardize``
    applies within each fold. It takes sparse X and Dask collections, and one target.

    Parameters
    ----------
    {alphas, eps, cv, rule, scoring}
    {fit_intercept, tol, max_iter, standardize, penalty_factor, positive, bounds}
    {column_groups}
    {verbose, precompute, n_jobs}
    {missing, unseen}

    Attributes
    ----------
    {alpha_, alpha_min_, alphas_, mse_path_, cv_scores_, path_}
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
