"""Ridge with alpha chosen by leave-one-out or by any splitter."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from fastreg.core.folds import Folds
from fastreg.core.records import Fit, per_target
from fastreg.core.sources import Source
from fastreg.data import options
from fastreg.data.arrays import Data, as_data, as_scipy, is_lazy
from fastreg.data.designs import Compressed
from fastreg.data.labels import Names
from fastreg.estimator_base.regressor import is_column, shape_of
from fastreg.estimator_base.splitting import CrossValidated, lazy_folds, split_metadata, split_rows
from fastreg.feedback import progress, warn_if_at_edge
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.api import as_objective
from fastreg.models.least_squares.objective import Objective
from fastreg.models.ridge.api import ridge_record, solve_ridge
from fastreg.models.ridge.cv import (
    Tested,
    Trial,
    best_alphas,
    fit_folds,
    fold_r_squared,
    ridge_folds,
    search_default_grid,
)
from fastreg.models.ridge.estimators import Ridge
from fastreg.models.ridge.leave_one_out import leave_one_out

_MOMENT_SCORES = (None, "r2", "neg_mean_squared_error")


class _Predictions(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made."""

    def predict(self, predicted: Array) -> Array:
        return predicted


class RidgeCV(CrossValidated):
    """Ridge at the best of `alphas`.

    With `cv=None` the score is the exact leave-one-out error. With a splitter it is R² by default,
    as in scikit-learn. `cv_scores_` holds every alpha's score: alphas × folds, with an axis of
    targets first if `alpha_per_target`. `gcv_mode` has no effect.
    """

    def __init__(
        self,
        alphas: Any = None,
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        standardize: bool = False,
        verbose: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.standardize = standardize
        self.verbose = verbose

    def _migrate_format_1(self) -> None:
        if "result_" in self.__dict__:
            self.alphas_ = options.several("alphas", self.alphas)

    def get_metadata_routing(self) -> MetadataRouter:
        router, mapping = (
            super().get_metadata_routing(),
            MethodMapping().add(caller="fit", callee="score"),
        )
        if self.scoring is None:
            return router
        return router.add(scorer=get_scorer(self.scoring), method_mapping=mapping)

    def _score(
        self,
        y: Array,
        metadata: dict[str, Any],
        judged: Callable[[Any, int], tuple[Any, Any]],
        count: int,
    ) -> Array:
        """Targets × alphas, or one row for all the targets. `judged` gives a model and its X."""
        scorer = get_scorer(self.scoring)
        each = range(y.shape[1]) if self.alpha_per_target or y.shape[1] == 1 else [slice(None)]
        return np.array(
            [[scorer(*judged(t, a), y[:, t], **metadata) for a in range(count)] for t in each]
        )

    def _pooled(self, scores: Array) -> Array:
        is_apart = self.alpha_per_target or len(scores) == 1
        return scores if is_apart else scores.mean(axis=0, keepdims=True)

    def _leave_one_out(
        self, data: Data, objective: Objective, metadata: dict[str, Any], alphas: Array
    ) -> Trial:
        (n, k), keeps = data.y.shape, self.store_cv_results or self.scoring is not None
        if (np.count_nonzero(data.weights) or n) < 2:
            raise ValueError("leave-one-out needs 2 rows of positive weight, and has 1 sample")
        options.require_room(keeps * n * k * len(alphas), "the result for each row and alpha")
        with progress(self.verbose, n, "row") as advance:
            errors, kept, coefs, intercepts = leave_one_out(data, objective, alphas, keeps, advance)
        scores = errors / -n
        if self.scoring is None:
            kept **= 2
        else:
            roots = np.sqrt(data.weights) if len(data.weights) else np.ones(n)
            kept = data.y.T[:, None] - kept / np.where(roots > 0, roots, 1.0)
            scores = self._score(
                data.y, metadata, lambda t, a: (_Predictions(), kept[t, a].T), len(alphas)
            )
        by_row = np.moveaxis(kept, -1, 0) if self.store_cv_results else None
        return Trial(alphas, self._pooled(scores)[:, :, None], errors, coefs, intercepts, by_row)

    def _fold_score(
        self, folds: Folds[Source], fold: Tested, metadata: dict[str, Any], alphas: Array
    ) -> Array:
        if self.scoring == "neg_mean_squared_error":
            return -fold.errors / fold.test.weight
        if self.scoring in _MOMENT_SCORES:
            return fold_r_squared(fold, folds.whole)
        assert isinstance(fold.test, Data)
        X, rows, n = fold.test.X, folds.tests[fold.number], len(folds.rows.y)
        X = as_scipy(X, "csr") if type(X) is Compressed else X
        own = {
            name: np.asarray(values)[rows] if np.shape(values)[:1] == (n,) else values  # type: ignore[index]
            for name, values in metadata.items()
        }

        def judged(t: Any, a: int) -> tuple[Ridge, Any]:
            model = Ridge(alphas[a], fit_intercept=self.fit_intercept, standardize=self.standardize)
            return model._keep_fit(
                Fit(fold.coefs[t, a], fold.intercepts[t, a], None), None, None
            ), X

        return self._score(fold.test.y, own, judged, len(alphas))

    def _cross_validate(
        self, folds: Folds[Source], objective: Objective, metadata: dict[str, Any], alphas: Array
    ) -> Trial:
        scores, errors = [], []
        with progress(self.verbose, len(folds.tests), "fold") as advance:
            for fold in fit_folds(folds, objective, alphas):
                scores.append(self._fold_score(folds, fold, metadata, alphas))
                errors.append(fold.errors)
                advance(1)
        if not scores:
            raise ValueError("cv: every test set has zero sample_weight")
        pooled = self._pooled(np.stack(scores, axis=-1))
        return Trial(alphas, pooled, np.sum(errors, axis=0), fold.coefs, fold.intercepts)

    def _searcher(
        self, X: Any, y: Any, sample_weight: Any, objective: Objective, routed: Any, groups: Any
    ) -> tuple[Source, Names, Callable[[Array], Trial]]:
        """All the data, its column names, and the function that tries a grid on it."""
        to_splitter = split_metadata(routed, groups)
        if is_lazy(X):
            if self.cv is None or self.scoring not in _MOMENT_SCORES:
                raise TypeError(
                    f"with Dask, RidgeCV needs a k-fold cv and scoring in {_MOMENT_SCORES}; "
                    "otherwise X must be in memory"
                )
            from fastreg.core.distributed import names_of

            parts = lazy_folds(self.cv, X, y, sample_weight, to_splitter, objective.centred)
            return parts.whole, names_of(X), partial(self._cross_validate, parts, objective, {})
        data = as_data(X, y, sample_weight)
        to_scorer = {"sample_weight": data.weights} if len(data.weights) else {}
        to_scorer = routed.scorer.score if routed and self.scoring is not None else to_scorer
        if self.cv is None:
            return data, data.names, partial(self._leave_one_out, data, objective, to_scorer)
        splits = split_rows(self.cv, X, data, to_splitter)
        folds = ridge_folds(data, splits, objective.centred)
        if self.scoring not in _MOMENT_SCORES:
            folds = folds._replace(tests=[test for _, test in splits])
        return data, data.names, partial(self._cross_validate, folds, objective, to_scorer)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        objective, alphas = as_objective(self.fit_intercept, self.standardize), None
        if self.alphas is not None:
            alphas = options.several("alphas", self.alphas, above=self.cv is None)
        options.flag("alpha_per_target", self.alpha_per_target)
        options.choice("gcv_mode", self.gcv_mode, (None, "auto", "svd", "eigen"))
        if options.flag("store_cv_results", self.store_cv_results) and self.cv is not None:
            raise ValueError("cv!=None and store_cv_results=True are incompatible")
        routed = self._routed(X, y, sample_weight, groups, params)
        X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
        whole, names, try_alphas = self._searcher(X, y, sample_weight, objective, routed, groups)
        trial = (
            search_default_grid(whole, objective, try_alphas)
            if alphas is None
            else try_alphas(alphas)
        )

        best = best_alphas(trial.scores)
        best_score = trial.scores[np.arange(len(best)), best].sum(axis=1) / trial.scores.shape[2]
        if np.count_nonzero(np.isnan(best_score)):
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every alpha")
        alpha = per_target(trial.alphas[best])
        if alphas is not None:
            warn_if_at_edge(alpha, alphas, "extend them, or leave alphas unset")
        if self.cv is None:
            chosen = np.arange(len(trial.coefs)), best
            fit = Fit(per_target(trial.coefs[chosen]), per_target(trial.intercepts[chosen]), names)
        else:
            fit = ridge_record(solve_ridge(whole, objective, alpha), names)
        extra = {}
        if trial.by_row is not None:
            extra["cv_results_"] = trial.by_row if len(shape_of(y)) > 1 else trial.by_row[:, 0]
        return self._keep_fit(
            fit,
            encoding,
            y,
            intercept_=np.array([fit.intercept]) if is_column(y) else fit.intercept,
            alpha_=alpha,
            alphas_=trial.alphas,
            best_score_=per_target(best_score),
            cv_scores_=per_target(trial.scores),
            **extra,
        )
