"""A penalised GLM at the alpha that cross-validates best."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.model_selection import StratifiedKFold

from fastreg.core.folds import Split
from fastreg.data import options
from fastreg.data.arrays import is_lazy
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.path_cv import PathCV
from fastreg.estimator_base.regressor import warn_if_column
from fastreg.estimator_base.scoring import RULES, Scorer, Scoring, one_standard_error
from fastreg.estimator_base.splitting import split_metadata, split_rows
from fastreg.feedback import progress, warn_if_at_edge
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.cv.estimators import ElasticNetCV
from fastreg.models.elastic_net.cv.search import Grid
from fastreg.models.elastic_net.penalty import as_penalty
from fastreg.models.glm.api import glm, path_record
from fastreg.models.glm.cv import validate_glm
from fastreg.models.glm.estimators import Generalised, GLMRegressor
from fastreg.models.glm.families import Family, as_family
from fastreg.models.glm.fitting import read_problem
from fastreg.models.glm.samples import Sample

_REGRESSION_WORDS = "r2", "variance", "error", "deviance"  # In the names of scorers.


class _Classifications(ClassifierMixin, BaseEstimator):
    """Lets a classifier's scorer judge log odds that are already found."""

    classes_ = np.array([0.0, 1.0])

    def predict(self, etas: Array) -> Array:
        return (etas > 0) * 1.0

    def predict_proba(self, etas: Array) -> Array:
        return as_family("binomial", None).mean(np.column_stack([-etas, etas]))


class _HeldOut(GLMRegressor):
    """A fold's fit for a user's scorer, which has no way to pass the test rows' offsets."""

    _offsets: Array | None

    def predict(self, X: Any, offset: Any = None, *, linear: bool = False) -> Any:
        return super().predict(X, self._offsets if offset is None else offset, linear=linear)


def _scores(
    family: Family, scorers: list[Scorer], fold: int, test: Sample, lines: Array, etas: Array
) -> Array:
    def model_at(_: Any, index: int) -> _HeldOut:
        model = _HeldOut(family.name, power=family.power)
        model.coef_, model.intercept_ = lines[index, :-1], lines[index, -1]
        model._offsets = test.offsets if len(test.offsets) else None
        return model

    scorer = scorers[fold]
    if not isinstance(scorer.scoring, str):
        return scorer.of_models(test.data, len(lines), model_at)[0]
    if family.power or any(word in scorer.scoring for word in _REGRESSION_WORDS):
        return scorer.of_predictions(test.data.y, family.mean(etas)[None])[0]
    score = functools.partial(get_scorer(scorer.scoring), _Classifications())
    return np.array([score(own, test.y, **scorer.metadata) for own in etas])


@documented(GLMRegressor, ElasticNetCV)
@with_parameters
class GLMRegressorCV(Generalised, PathCV):
    """A penalised GLM at the alpha, and the ``l1_ratio``, that cross-validate best.

    Each fit minimises D/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², where D is the deviance, and is
    judged by its mean deviance on the rows left out. ``standardize`` applies within each fold. It
    takes sparse X, and one target.

    Parameters
    ----------
    {family}
    l1_ratio : float or list of float, default 1.0
        The L1 share of the penalty, or the shares to choose from.
    {alphas, eps, power}
    cv : int, array-like of shape (n_rows,), splitter or iterable of (train, test) rows, optional
        The number of folds, 5 by default, or a label for each row that names its fold, or any of
        scikit-learn's splitters. A number gives consecutive folds, stratified for a binomial y of
        0 and 1.
    {rule}
    scoring : str or callable, optional
        A scikit-learn scorer of the predicted means, in place of the deviance. The binomial family
        also takes the name of a classifier's, such as "roc_auc" or "accuracy".
    tol : float, default 1e-4
        As in ``glm_path``.
    {fit_intercept, max_iter, standardize, penalty_factor, positive, bounds, column_groups}
    {verbose, missing, unseen}

    Attributes
    ----------
    {alpha_, alpha_min_, l1_ratio_, alphas_}
    deviance_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
        The mean deviance on each fold's test rows.
    cv_scores_ : ndarray of the same shape
        The scores, of which greater is better. Without ``scoring`` they are minus the deviances.
    {path_, coef_, intercept_, term_names_, n_iter_}
    {result_, encoding_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = fastreg.GLMRegressorCV("binomial", alphas=20, rule="1se", standardize=True)
    >>> int((model.fit(X, y).coef_ != 0).sum())
    11
    """

    _: KW_ONLY
    l1_ratio: Any = 1.0
    eps: float | None = None
    alphas: int | ArrayLike = 100
    cv: Any = None
    rule: str = "min"
    scoring: Scoring = None
    tol: float = 1e-4
    verbose: int = 0

    def _splits(self, X: Any, rows: Sample, metadata: Any, kept: Array | None) -> list[Split]:
        cv, y = 5 if self.cv is None else self.cv, rows.y
        if self.family == "binomial" and isinstance(cv, numbers.Integral):
            cv = StratifiedKFold(cv) if ((y == 0) | (y == 1)).all() else cv
        return split_rows(cv, X, rows.data, metadata, kept)

    @documented(glm)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        offset: Any = None,
        **params: Any,
    ) -> Self:
        """Cross-validate, and then fit all the rows at the chosen alpha.

        Parameters
        ----------
        {X/table, y/one, sample_weight, groups/folds, offset, **params}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> fastreg.GLMRegressorCV("gamma", alphas=10, cv=3).fit(X, y).deviance_path_.shape[1]
        3
        """
        rule, family = options.choice("rule", self.rule, RULES), as_family(self.family, self.power)
        ratios = options.several("l1_ratio", self.l1_ratio, 0.0, 1.0).tolist()
        alphas, relative = options.as_grid(self.alphas, 1e-3 if self.eps is None else self.eps)
        grid = Grid(alphas, relative, relative and self.eps is None)
        if is_lazy(X):
            raise TypeError("GLMRegressorCV needs X in memory: call X.compute() first")
        routed, X = self._routed(X, y, sample_weight, groups, params), self._as_table(X)
        problem = read_problem(X, y, sample_weight, offset, family, self._reading())
        rows, intake = problem.rows, problem.intake
        assert isinstance(rows, Sample)
        warn_if_column(y)
        splits = self._splits(X, rows, split_metadata(routed, groups), intake.kept)
        scorer = self._scorer(routed, rows.data, intake.kept)
        scorers = [scorer.for_rows(test, len(rows.y)) for _, test in splits]
        judge = None if self.scoring is None else functools.partial(_scores, family, scorers)
        settings = self.fit_intercept, self.tol, self.max_iter, self.standardize
        limits = self.penalty_factor, self.positive, self.bounds
        penalties = [
            as_penalty(rows.p, r, *settings, *limits, intake, self.column_groups) for r in ratios
        ]

        with progress(self.verbose, len(splits) * len(ratios), "path") as advance:
            found = validate_glm(rows, family, splits, penalties, grid, judge, advance)
        alphas, penalty, is_mixed = found.alphas[found.best], penalties[found.best], len(ratios) > 1
        least, simplest = one_standard_error(alphas, found.scores[found.best]).tolist()
        alpha = least if rule == "min" else simplest
        if not grid.is_open:
            cure = "leave eps unset" if relative else "extend them, or give a count of alphas"
            warn_if_at_edge(least, alphas, cure, may_rise=not relative)
        path = path_record(problem, found.fits, penalty.centred)
        fit, terms = path.at(alphas.tolist().index(alpha)), np.flatnonzero(path.coefs.any(axis=1))
        return self._keep_fit(
            fit,
            alpha_=alpha,
            alpha_min_=least,
            alpha_1se_=simplest,
            l1_ratio_=ratios[found.best],
            alphas_=found.alphas if relative and is_mixed else alphas,
            deviance_path_=found.deviances if is_mixed else found.deviances[0],
            cv_scores_=found.scores if is_mixed else found.scores[0],
            n_iter_=fit.n_iter,
            **self._path_attributes(dataclasses.replace(path, coefs=path.coefs[terms]), terms),
        )
