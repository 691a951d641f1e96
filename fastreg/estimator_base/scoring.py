"""How held-out rows become a score for each alpha, and how the scores choose one."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer

from fastreg.core.columns import centre_targets, r_squared
from fastreg.core.moments import Moments
from fastreg.data.arrays import Data, as_compressed, as_scipy
from fastreg.data.designs import Compressed, Table
from fastreg.jit.decorators import Array

Scoring = str | Callable[..., float] | None
SCORES_FROM_ERRORS = (None, "r2", "neg_mean_squared_error")
"""With folds, these need only the sum of the squared errors."""
RULES = ("min", "1se")


class _Predictions(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made."""

    def predict(self, predicted: Array) -> Array:
        return predicted


class Scorer(NamedTuple):
    """Its scores are targets × alphas, with one row for targets that share an alpha."""

    scoring: Scoring
    per_target: bool
    metadata: dict[str, Any]

    def pooled(self, scores: Array) -> Array:
        """From scores of each target apart."""
        return scores if self.per_target or len(scores) == 1 else scores.mean(0, keepdims=True)

    def _groups(self, k: int) -> list[int] | list[slice]:
        return list(range(k)) if self.per_target or k == 1 else [slice(None)]

    def of_predictions(self, y: Array, predicted: Array) -> Array:
        """From y, rows × targets, and predictions, targets × alphas × rows."""
        scorer, groups = get_scorer(self.scoring), self._groups(y.shape[1])
        scores = np.empty((len(groups), predicted.shape[1]))
        for g, a in np.ndindex(scores.shape):
            t = groups[g]
            scores[g, a] = scorer(_Predictions(), predicted[t, a].T, y[:, t], **self.metadata)
        return scores

    def of_models(self, test: Data, count: int, model_at: Callable[[Any, int], Any]) -> Array:
        """From real estimators, which `model_at` makes for some targets and one of the alphas."""
        scorer, groups = get_scorer(self.scoring), self._groups(test.y.shape[1])
        X = as_compressed(test.X) if type(test.X) is Table else test.X
        X = as_scipy(X, "csr") if type(X) is Compressed else X
        scores = np.empty((len(groups), count))
        for g, a in np.ndindex(scores.shape):
            scores[g, a] = scorer(model_at(groups[g], a), X, test.y[:, groups[g]], **self.metadata)
        return scores

    def for_rows(self, rows: Array, n: int) -> Self:
        """With the metadata that has a value for each of n rows cut down to these."""
        own = {
            name: np.asarray(values)[rows] if np.shape(values)[:1] == (n,) else values
            for name, values in self.metadata.items()
        }
        return self._replace(metadata=own)


def _y_squares(rows: Data | Moments) -> Array:
    if isinstance(rows, Moments):
        return rows.squares[rows.p :]
    squares = np.square(centre_targets(rows, True)[1])
    return rows.weights @ squares if len(rows.weights) else squares.sum(axis=0)


def fold_r_squared(test: Data | Moments, whole: Data | Moments, errors: Array) -> Array:
    """From sums of squared errors, targets × alphas.

    Where y is constant in the fold, as in one row, R² is of the variance of all of y.
    """
    squares = _y_squares(test)
    if not squares.all():
        squares = np.where(squares > 0, squares, _y_squares(whole) * test.weight / whole.weight)
    return r_squared(errors, squares[:, None])


def mean_scores(scores: Array) -> Array:
    """Over the folds of the last axis, but for any with no score at all. NaN then ranks last."""
    is_scored = ~np.isnan(scores).reshape(-1, scores.shape[-1]).all(axis=0)
    if not is_scored.any():
        raise ValueError("scoring gave NaN for every alpha, or no test set has any sample_weight")
    return np.fmax(scores[..., is_scored].mean(axis=-1), -np.inf)


def one_standard_error(alphas: Array, scores: Array, margin: float | None = None) -> Array:
    """The alpha of the greatest score, and the largest alpha within a standard error of it.

    `scores` are alphas × folds. The folds' spread gives the standard error, unless `margin` does.
    """
    means = mean_scores(scores)
    best = int(means.argmax())
    if margin is None:
        folds = scores[best][np.isfinite(scores[best])]
        margin = folds.std(ddof=1) / np.sqrt(len(folds)) if len(folds) > 1 else 0.0
    return np.array([alphas[best], alphas[means >= means[best] - margin].max()])
