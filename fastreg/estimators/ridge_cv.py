"""Ridge with alpha chosen by leave-one-out or by any splitter."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer

from fastreg import options
from fastreg.algebra.least_squares import Objective
from fastreg.algebra.leave_out import leave_one_out
from fastreg.algebra.moments import Moments
from fastreg.estimators.base import LinearRegressor, is_column
from fastreg.estimators.least_squares import Ridge
from fastreg.estimators.splitting import lazy_folds, split_rows
from fastreg.feedback import progress
from fastreg.inputs import Data, as_data, as_scipy, is_lazy
from fastreg.kernels.jit import Array
from fastreg.kernels.storage import Compressed
from fastreg.results.base import public
from fastreg.results.linear import Fit, per_target
from fastreg.solvers.least_squares import as_objective, ridge_record, solve_ridge
from fastreg.solvers.sources import Source
from fastreg.solvers.tuning import Folds, fold_r_squared, ridge_folds, ridge_paths

_MOMENT_SCORES = (None, "r2", "neg_mean_squared_error")


class _Predictions(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made."""

    def predict(self, predicted: Array) -> Array:
        return predicted


@public
class RidgeCV(LinearRegressor):
    """Ridge at the best of `alphas`.

    With `cv=None` the score is the exact leave-one-out error. With a splitter it is R² by default,
    as in scikit-learn. `cv_scores_` holds every alpha's score: alphas × folds, with an axis of
    targets first if `alpha_per_target`. `gcv_mode` has no effect.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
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

    def _score(
        self, y: Array, weights: Array, judged: Callable[[Any, int], tuple[Any, Any]], count: int
    ) -> Array:
        """Targets × alphas, or one row for all the targets. `judged` gives a model and its X."""
        scorer = get_scorer(self.scoring or "r2")
        extra = {"sample_weight": weights} if len(weights) else {}
        each = range(y.shape[1]) if self.alpha_per_target or y.shape[1] == 1 else [slice(None)]
        return np.array(
            [[scorer(*judged(t, a), y[:, t], **extra) for a in range(count)] for t in each]
        )

    def _leave_one_out(
        self, data: Data, objective: Objective, alphas: Array
    ) -> tuple[Array, Any, Any]:
        """The scores, any `cv_results_`, and the path."""
        (n, k), keeps = data.y.shape, self.store_cv_results or self.scoring is not None
        if (np.count_nonzero(data.weights) or n) < 2:
            raise ValueError("leave-one-out needs 2 rows of positive weight, and has 1 sample")
        options.require_room(keeps * n * k * len(alphas), "the result for each row and alpha")
        with progress(self.verbose, n, "row") as advance:
            sums, kept, *path = leave_one_out(data, objective, alphas, keeps, advance)
        scores = sums / -n
        if self.scoring is None:
            kept **= 2
        else:
            roots = np.sqrt(data.weights) if len(data.weights) else np.ones(n)
            kept = data.y.T[:, None] - kept / np.where(roots > 0, roots, 1.0)
            scores = self._score(
                data.y, data.weights, lambda t, a: (_Predictions(), kept[t, a].T), len(alphas)
            )
        results = np.moveaxis(per_target(kept), -1, 0) if self.store_cv_results else None
        return scores[:, :, None], results, path

    def _fold_score(self, whole: Any, test: Any, alphas: Array, path: tuple[Array, Array]) -> Array:
        coefs, intercepts = path
        if isinstance(test, Moments):
            if self.scoring != "neg_mean_squared_error":
                return fold_r_squared(test, coefs, intercepts)
            errors = [test.squared_errors(coefs[t], intercepts[t], t) for t in range(test.k)]
            return -np.array(errors) / test.weight
        rows = as_scipy(whole.X, "csr")[test] if type(whole.X) is Compressed else whole.X[test]
        weights = whole.weights[test] if len(whole.weights) else whole.weights

        def judged(t: Any, a: int) -> tuple[Ridge, Any]:
            model = Ridge(alphas[a], fit_intercept=self.fit_intercept, standardize=self.standardize)
            return model._keep_fit(Fit(coefs[t, a], intercepts[t, a], None), None, None), rows

        return self._score(whole.y[test], weights, judged, len(alphas))

    def _fold_scores(self, folds: Folds[Source], objective: Objective, alphas: Array) -> Array:
        scores = []
        with progress(self.verbose, len(folds.tests), "fold") as advance:
            for test, path in zip(folds.tests, ridge_paths(folds, objective, alphas), strict=True):
                if folds.test_weight(test):
                    scores.append(self._fold_score(folds.whole, test, alphas, path))
                advance(1)
        return np.stack(scores, axis=-1)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        objective = as_objective(self.fit_intercept, self.standardize)
        alphas = options.several("alphas", self.alphas, above=self.cv is None)
        separately = options.flag("alpha_per_target", self.alpha_per_target)
        options.choice("gcv_mode", self.gcv_mode, (None, "auto", "svd", "eigen"))
        if options.flag("store_cv_results", self.store_cv_results) and self.cv is not None:
            raise ValueError("store_cv_results needs cv=None")
        X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
        results = path = None
        folds: Folds[Source]
        if is_lazy(X):
            if self.cv is None or self.scoring not in _MOMENT_SCORES:
                raise TypeError(
                    f"with Dask, RidgeCV needs a k-fold cv and scoring in {_MOMENT_SCORES}; "
                    "otherwise X must be in memory"
                )
            from fastreg.distributed import names_of

            folds, names = (
                lazy_folds(self.cv, X, y, sample_weight, groups, objective.centred),
                names_of(X),
            )
        else:
            data = as_data(X, y, sample_weight)
            names = data.names
            if self.cv is None:
                scores, results, path = self._leave_one_out(data, objective, alphas)
            else:
                splits = split_rows(self.cv, X, data, groups)
                folds = ridge_folds(data, splits, objective.centred)
                if self.scoring not in _MOMENT_SCORES:
                    folds = folds._replace(tests=[test for _, test in splits])
        if path is None:
            scores = self._fold_scores(folds, objective, alphas)

        scores = scores if separately or len(scores) == 1 else scores.mean(axis=0, keepdims=True)
        means = scores.sum(axis=2) / scores.shape[2]
        best = np.fmax(means, -np.inf).argmax(axis=1)  # NaN ranks last.
        best_score = means[np.arange(len(means)), best]
        if np.count_nonzero(np.isnan(best_score)):
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every alpha")
        alpha = per_target(alphas[best])
        if path is None:
            fit = ridge_record(solve_ridge(folds.whole, objective, alpha), names)
        else:
            chosen = np.arange(len(path[0])), best
            fit = Fit(per_target(path[0][chosen]), per_target(path[1][chosen]), names)
        return self._keep_fit(
            fit,
            encoding,
            y,
            intercept_=np.array([fit.intercept]) if is_column(y) else fit.intercept,
            alpha_=alpha,
            best_score_=per_target(best_score),
            cv_scores_=per_target(scores),
            **({} if results is None else {"cv_results_": results}),
        )
