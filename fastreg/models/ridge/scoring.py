"""How RidgeCV turns held-out rows into a score for each alpha."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer

from fastreg.core.records import Fit
from fastreg.data.arrays import Data, as_compressed, as_scipy
from fastreg.data.designs import Compressed, Table
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective
from fastreg.models.ridge.estimators import Ridge
from fastreg.models.ridge.spectrum import Fits

Scoring = str | Callable[..., float] | None
SCORES_FROM_ERRORS = (None, "r2", "neg_mean_squared_error")
"""With folds, these need only the sum of the squared errors."""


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
        """From predictions, targets × alphas × rows."""
        scorer, groups = get_scorer(self.scoring), self._groups(y.shape[1])
        scores = np.empty((len(groups), predicted.shape[1]))
        for g, a in np.ndindex(scores.shape):
            t = groups[g]
            scores[g, a] = scorer(_Predictions(), predicted[t, a].T, y[:, t], **self.metadata)
        return scores

    def of_fits(self, test: Data, objective: Objective, alphas: Array, fits: Fits) -> Array:
        """The scorer is given a real `Ridge` for each alpha."""
        scorer, groups = get_scorer(self.scoring), self._groups(test.y.shape[1])
        X = as_compressed(test.X) if type(test.X) is Table else test.X
        X = as_scipy(X, "csr") if type(X) is Compressed else X
        scores = np.empty((len(groups), len(alphas)))
        for g, a in np.ndindex(scores.shape):
            t = groups[g]
            model = Ridge(alphas[a], fit_intercept=objective.centred)
            model.standardize = objective.standardize
            model._keep_fit(Fit(fits.coefs[t, a], fits.intercepts[t, a], None))
            scores[g, a] = scorer(model, X, test.y[:, t], **self.metadata)
        return scores

    def for_rows(self, rows: Array, n: int) -> "Scorer":
        """With the metadata that has a value for each of n rows cut down to these."""
        own = {
            name: np.asarray(values)[rows] if np.shape(values)[:1] == (n,) else values
            for name, values in self.metadata.items()
        }
        return self._replace(metadata=own)
