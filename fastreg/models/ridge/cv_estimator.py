"""Ridge with alpha chosen by leave-one-out or by any splitter."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from fastreg.data import options
from fastreg.data.arrays import is_lazy
from fastreg.data.reading import Intake, read
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import is_column, shape_of
from fastreg.estimator_base.splitting import (
    CrossValidated,
    lazy_folds,
    rows_of,
    split_metadata,
    split_rows,
)
from fastreg.feedback import warn_if_at_edge
from fastreg.models.least_squares.api import as_objective
from fastreg.models.ridge.cv import Choice, FoldSearch, LeaveOneOutSearch, Settings, ridge_folds
from fastreg.models.ridge.scoring import SCORES_FROM_ERRORS, Scorer, Scoring


@documented()
@with_parameters
class RidgeCV(CrossValidated):
    """Ridge regression at the alpha that best predicts held-out rows.

    It minimises RSS + α·‖coef‖². By default it chooses α by the exact leave-one-out error, which
    needs no refits. It takes sparse X and several targets. It takes Dask collections if ``cv`` is a
    k-fold splitter and ``scoring`` is None, "r2" or "neg_mean_squared_error".

    Parameters
    ----------
    alphas : float or array-like of shape (n_alphas,), optional
        The penalties to try. By default they come from the data: five a decade, from where the
        coefficients are nearly zero down to where the penalty stops mattering. If you give them,
        a warning tells you when the least or the greatest wins.
    {fit_intercept}
    scoring : str or callable, optional
        Any of scikit-learn's scorers. By default the score is minus the mean squared error for
        leave-one-out, and R² for folds.
    cv : int, splitter or iterable of (train, test) rows, optional
        A number of consecutive folds, or any of scikit-learn's splitters. By default, each row is
        left out in turn, with all of its weight.
    gcv_mode : {"auto", "svd", "eigen"}, optional
        scikit-learn's, accepted so that its programs run. It has no effect.
    store_cv_results : bool, default False
        Whether to keep ``cv_results_``. It needs ``cv=None``.
    alpha_per_target : bool, default False
        Whether each target gets an alpha of its own.
    {standardize, verbose}
    {missing, unseen}

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The best alpha.
    alphas_ : ndarray of shape (n_alphas,)
        The alphas that were tried.
    best_score_ : float or ndarray of shape (n_targets,)
        The mean score of the best alpha.
    cv_scores_ : ndarray of shape (n_alphas, n_folds) or (n_targets, n_alphas, n_folds)
        Every alpha's score, for each target if ``alpha_per_target``. Leave-one-out is one fold.
    cv_results_ : ndarray of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        With ``store_cv_results``: each row's weighted squared leave-one-out error or, if
        ``scoring`` is given, its leave-one-out prediction.
    {coef_, intercept_, term_names_}
    {result_, encoding_, n_features_in_, feature_names_in_}
    {target_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = fastreg.RidgeCV().fit(X, y)
    >>> print(f"{model.alpha_:.3f} {model.score(X, y):.2f}")
    0.004 0.52
    """

    alphas: ArrayLike | None = None
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Scoring = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    standardize: bool = False
    verbose: bool = False

    def _migrate_format_1(self) -> None:
        if "result_" in self.__dict__:
            self.alphas_ = options.several("alphas", self.alphas)

    def get_metadata_routing(self) -> MetadataRouter:
        """Say where ``fit`` sends each piece of metadata, for scikit-learn's meta-estimators.

        Returns
        -------
        router : sklearn.utils.metadata_routing.MetadataRouter
            It leads to the splitter, and to the scorer if there is one.

        Examples
        --------
        >>> import fastreg
        >>> from sklearn.model_selection import GroupKFold
        >>> fastreg.RidgeCV(cv=GroupKFold()).get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        router = super().get_metadata_routing()
        if self.scoring is None:
            return router
        mapping = MethodMapping().add(caller="fit", callee="score")
        return router.add(scorer=get_scorer(self.scoring), method_mapping=mapping)

    def _settings(self, to_scorer: dict[str, Any]) -> Settings:
        objective, alphas = as_objective(self.fit_intercept, self.standardize), None
        if self.alphas is not None:
            alphas = options.several("alphas", self.alphas, above=self.cv is None)
        options.choice("gcv_mode", self.gcv_mode, (None, "auto", "svd", "eigen"))
        if options.flag("store_cv_results", self.store_cv_results) and self.cv is not None:
            raise ValueError("cv!=None and store_cv_results=True are incompatible")
        is_per_target = options.flag("alpha_per_target", self.alpha_per_target)
        scorer = Scorer(self.scoring, is_per_target, to_scorer)
        return Settings(objective, alphas, scorer, self.store_cv_results, self.verbose)

    def _choose_lazily(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, routed: Bunch | None
    ) -> tuple[Choice, Intake]:
        if self.cv is None or self.scoring not in SCORES_FROM_ERRORS:
            raise TypeError(
                f"with Dask, RidgeCV needs a k-fold cv and scoring in {SCORES_FROM_ERRORS}; "
                "otherwise X must be in memory"
            )
        settings, to_splitter = self._settings({}), split_metadata(routed, groups)
        folds, intake = lazy_folds(self.cv, X, y, sample_weight, to_splitter, self._reading())
        return FoldSearch(folds, settings).choose(), intake

    def _choose(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, routed: Bunch | None
    ) -> tuple[Choice, Intake]:
        data, intake = read(X, y, sample_weight, self._reading())
        if routed and self.scoring is not None:
            settings = self._settings(rows_of(routed.scorer.score, intake.kept))
        else:
            settings = self._settings({"sample_weight": data.weights} if len(data.weights) else {})
        if self.cv is None:
            return LeaveOneOutSearch(data, settings).choose(), intake
        splits = split_rows(self.cv, X, data, split_metadata(routed, groups), intake.kept)
        folds = ridge_folds(data, splits, settings.objective.centred)
        if self.scoring not in SCORES_FROM_ERRORS:  # The scorer needs the rows themselves.
            folds = folds._replace(tests=[test for _, test in splits])
        return FoldSearch(folds, settings).choose(), intake

    @documented()
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Score each alpha on held-out rows, and fit all the rows at the best.

        Parameters
        ----------
        {X/table, y, sample_weight, groups/folds, **params}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> fastreg.RidgeCV(cv=5).fit(X, y).cv_scores_.shape[1]
        5
        """
        routed = self._routed(X, y, sample_weight, groups, params)
        choose = self._choose_lazily if is_lazy(X) else self._choose
        choice, intake = choose(self._as_table(X), y, sample_weight, groups, routed)
        if self.scoring is not None and np.isnan(choice.score).any():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every alpha")
        if self.alphas is not None:
            warn_if_at_edge(choice.alpha, choice.alphas, "extend them, or leave alphas unset")
        fit, extra = intake.stamp(choice.fit), {}
        if choice.by_row is not None:
            extra["cv_results_"] = choice.by_row if len(shape_of(y)) > 1 else choice.by_row[:, 0]
        return self._keep_fit(
            fit,
            intercept_=np.array([fit.intercept]) if is_column(y) else fit.intercept,
            alpha_=choice.alpha,
            alphas_=choice.alphas,
            best_score_=choice.score,
            cv_scores_=choice.scores,
            **extra,
        )
