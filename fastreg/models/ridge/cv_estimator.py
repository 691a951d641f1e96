"""Ridge with alpha chosen by leave-one-out or by any splitter."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from fastreg.core.records import Path, per_target
from fastreg.core.sources import Source, size_of
from fastreg.data import options
from fastreg.data.arrays import Data, is_lazy
from fastreg.data.designs import entry_count
from fastreg.data.reading import Intake, read
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.path_cv import PathCV
from fastreg.estimator_base.regressor import is_column, shape_of
from fastreg.estimator_base.scoring import (
    RULES,
    SCORES_FROM_ERRORS,
    Scorer,
    Scoring,
    one_standard_error,
)
from fastreg.estimator_base.splitting import lazy_folds, split_metadata, split_rows
from fastreg.feedback import warn_if_at_edge
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.api import as_objective
from fastreg.models.ridge.api import ridge_record, solve_ridge
from fastreg.models.ridge.cv import Choice, FoldSearch, LeaveOneOutSearch, Settings, ridge_folds

Search = FoldSearch | LeaveOneOutSearch
_SMALL_PATH = 2**22  # Numbers. A larger path is kept only if X is larger still.


def _whole(search: Search) -> Source:
    return search.folds.whole if isinstance(search, FoldSearch) else search.data


def _path_of(search: Search, alphas: Array) -> Path | None:
    whole = _whole(search)
    most = max(_SMALL_PATH, entry_count(whole.X) if isinstance(whole, Data) else 0)
    if math.prod(size_of(whole)) * len(alphas) > most:
        return None
    alphas = np.sort(alphas)[::-1].copy()
    fitter, problem = search.fitter(alphas.item(-1))
    fits = fitter(alphas)
    coefs, intercepts = per_target(fits.coefs.swapaxes(1, 2)), per_target(fits.intercepts)
    return Path(alphas, coefs, intercepts, None, scales=problem.scales())


def _leave_one_out_margins(search: LeaveOneOutSearch, choice: Choice) -> Array:
    """The standard error of each best score, from the spread of the rows' squared errors."""
    data, settings = search.data, search.settings
    alphas, places = np.unique(np.atleast_1d(choice.alpha), return_inverse=True)
    by_row = Settings(settings.objective, alphas, Scorer(None, False, {}), True, False)
    errors = LeaveOneOutSearch(data, by_row).choose().by_row
    assert errors is not None
    errors = errors[:, np.arange(data.y.shape[1]), places]  # Already times the weights.
    errors = errors if settings.scorer.per_target else errors.mean(axis=1, keepdims=True)
    weights = data.weights if len(data.weights) else np.ones(len(errors))
    totals, count = errors.sum(axis=0), np.count_nonzero(weights)
    spread = np.square(errors - np.outer(weights, totals / data.weight)).sum(axis=0)
    shares = np.sqrt(spread * count / (count - 1)) / np.where(totals > 0, totals, 1.0)
    return shares * np.abs(choice.score)


def _simplest_alphas(search: Search, choice: Choice) -> Any:
    """The largest alpha within a standard error of the best, for each that was chosen."""
    scores = choice.scores.reshape(-1, *choice.scores.shape[-2:])
    margins: Any = [None] * len(scores)
    if isinstance(search, LeaveOneOutSearch):
        margins = _leave_one_out_margins(search, choice)
    each = zip(scores, margins, strict=True)
    return per_target(np.array([one_standard_error(choice.alphas, *own)[1] for own in each]))


@documented()
@with_parameters
class RidgeCV(PathCV):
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
    cv : int, array-like of shape (n_rows,), splitter or iterable of (train, test) rows, optional
        A number of consecutive folds, a label for each row that names its fold, or any of
        scikit-learn's splitters. By default, each row is left out in turn, with all of its weight.
    rule : {"min", "1se"}, default "min"
        Take the alpha of the best score, or the largest within a standard error of that. With
        leave-one-out, "1se" takes the spread of the rows' squared errors, so no other ``scoring``.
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
        The alpha that ``rule`` chose.
    alpha_min_, alpha_1se_ : float or ndarray of shape (n_targets,)
        The choices of both rules. Leave-one-out has None for the second, unless ``rule`` is "1se".
    alphas_ : ndarray of shape (n_alphas,)
        The alphas that were tried.
    best_score_ : float or ndarray of shape (n_targets,)
        The mean score of the best alpha.
    cv_scores_ : ndarray of shape (n_alphas, n_folds) or (n_targets, n_alphas, n_folds)
        Every alpha's score, for each target if ``alpha_per_target``. Leave-one-out is one fold.
    cv_results_ : ndarray of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        With ``store_cv_results``: each row's weighted squared leave-one-out error or, if
        ``scoring`` is given, its leave-one-out prediction.
    path_ : Path
        The fits to all the rows at every alpha that was tried, largest first. It is not kept if it
        would hold more numbers than X, and over four million.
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
    rule: str = "min"
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    standardize: bool = False
    verbose: bool = False

    def _migrate_format_1(self) -> None:
        if "result_" in self.__dict__:
            self.alpha_min_, self.alpha_1se_ = self.__dict__["alpha_"], None
            self.alphas_ = options.several("alphas", self.alphas)

    def _settings(self, routed: Bunch | None, data: Data | None, kept: Array | None) -> Settings:
        objective, alphas = as_objective(self.fit_intercept, self.standardize), None
        if self.alphas is not None:
            alphas = options.several("alphas", self.alphas, above=self.cv is None)
        options.choice("gcv_mode", self.gcv_mode, (None, "auto", "svd", "eigen"))
        if options.flag("store_cv_results", self.store_cv_results) and self.cv is not None:
            raise ValueError("cv!=None and store_cv_results=True are incompatible")
        is_per_target = options.flag("alpha_per_target", self.alpha_per_target)
        is_by_row = options.choice("rule", self.rule, RULES) == "1se" and self.cv is None
        if is_by_row and self.scoring not in (None, "neg_mean_squared_error"):
            raise ValueError(
                f"rule='1se' with scoring={self.scoring!r} needs folds, such as cv=10, since one "
                "row has no such score"
            )
        scorer = self._scorer(routed, data, kept, is_per_target)
        return Settings(objective, alphas, scorer, self.store_cv_results, self.verbose)

    def _lazy_search(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, routed: Bunch | None
    ) -> tuple[Search, Intake]:
        if self.cv is None or self.scoring not in SCORES_FROM_ERRORS:
            raise TypeError(
                f"with Dask, RidgeCV needs a k-fold cv and scoring in {SCORES_FROM_ERRORS}; "
                "otherwise X must be in memory"
            )
        settings, to_splitter = self._settings(None, None, None), split_metadata(routed, groups)
        folds, intake = lazy_folds(self.cv, X, y, sample_weight, to_splitter, self._reading())
        return FoldSearch(folds, settings), intake

    def _search(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, routed: Bunch | None
    ) -> tuple[Search, Intake]:
        data, intake = read(X, y, sample_weight, self._reading())
        settings = self._settings(routed, data, intake.kept)
        if self.cv is None:
            return LeaveOneOutSearch(data, settings), intake
        splits = split_rows(self.cv, X, data, split_metadata(routed, groups), intake.kept)
        folds = ridge_folds(data, splits, settings.objective.centred)
        if self.scoring not in SCORES_FROM_ERRORS:  # The scorer needs the rows themselves.
            folds = folds._replace(tests=[test for _, test in splits])
        return FoldSearch(folds, settings), intake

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
        prepare = self._lazy_search if is_lazy(X) else self._search
        search, intake = prepare(self._as_table(X), y, sample_weight, groups, routed)
        choice = search.choose()
        if self.scoring is not None and np.isnan(choice.score).any():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every alpha")
        if self.alphas is not None:
            warn_if_at_edge(choice.alpha, choice.alphas, "extend them, or leave alphas unset")
        alpha, fit = choice.alpha, choice.fit
        simplest: Any = None
        if self.rule == "1se" or self.cv is not None:
            simplest = _simplest_alphas(search, choice)
        if self.rule == "1se":
            alpha = simplest
            fit = ridge_record(solve_ridge(_whole(search), search.settings.objective, alpha))
        extra = self._path_attributes(choice.path or _path_of(search, choice.alphas))
        if choice.by_row is not None:
            extra["cv_results_"] = choice.by_row if len(shape_of(y)) > 1 else choice.by_row[:, 0]
        return self._keep_fit(
            intake.stamp(fit),
            intercept_=np.array([fit.intercept]) if is_column(y) else fit.intercept,
            alpha_=alpha,
            alpha_min_=choice.alpha,
            alpha_1se_=simplest,
            alphas_=choice.alphas,
            best_score_=choice.score,
            cv_scores_=choice.scores,
            **extra,
        )
