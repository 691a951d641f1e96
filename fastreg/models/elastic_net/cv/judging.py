"""The errors and scores of a path on a fold's test rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.columns import predict
from fastreg.core.folds import Folds
from fastreg.core.moments import Moments
from fastreg.core.records import Fit
from fastreg.data.arrays import Data, as_design, as_scipy, take_rows
from fastreg.data.designs import Compressed, Table
from fastreg.estimator_base.scoring import SCORES_FROM_ERRORS, Scorer, fold_r_squared
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.levels import LevelProducts
from fastreg.models.elastic_net.path import Solved
from fastreg.models.elastic_net.routes import is_by_levels

_BATCH = 2**22  # Predictions that are held at once.


def _on_used_columns(data: Data, rows: Array, path: Solved) -> Callable[[slice], Array]:
    """The function that predicts these rows at some of the alphas, less the intercepts."""
    if type(data.X) is Compressed:
        sliced = as_scipy(data.X, "csc")[:, path.columns][rows].T
        return lambda some: path.coefs[some] @ sliced
    if type(data.X) is Table or not len(path.columns):
        X, coefs = take_rows(data, rows).X, path.dense(data.shape[1])
    else:
        X, coefs = data.X[np.ix_(rows, path.columns)], path.coefs
    return lambda some: predict(X, coefs[some], np.zeros(len(coefs[some])))


class Judge(NamedTuple):
    folds: Folds[Data | Moments]
    scorer: Scorer
    model_of: Callable[[float, float, Fit], Any]  # The estimator of a fit at an alpha and L1 ratio.

    @property
    def suits_threads(self) -> bool:
        """A user's own scorer may not be safe to call from several threads."""
        return not callable(self.scorer.scoring)

    def test(self, fold: int, path: Solved, alphas: Array, l1_ratio: float) -> Array:
        """Two rows: each fit's mean squared error, and its score. NaN if no row has any weight."""
        held, scoring = self.folds.tests[fold], self.scorer.scoring
        test = held if isinstance(held, Moments) else self._targets(held)
        if not test.weight:
            return np.full((2, len(alphas)), np.nan)
        if isinstance(held, Moments):
            sums, scores = held.squared_errors(path.dense(held.p), path.intercepts), None
        elif scoring in SCORES_FROM_ERRORS and is_by_levels(data := self.folds.rows):
            products = LevelProducts(take_rows(data, held), True)
            sums, scores = products.squared_errors(path.dense(data.shape[1]), path.intercepts), None
        else:
            sums, scores = self._of_predictions(held, path)
            if callable(scoring):
                scores = self._of_models(held, path, alphas, l1_ratio)
        if scoring == "r2":
            scores = fold_r_squared(test, self.folds.whole, sums[None])[0]
        return np.array([sums / test.weight, -sums / test.weight if scores is None else scores])

    def _targets(self, rows: Array) -> Data:
        y, weights = self.folds.rows.responses
        return Data(None, y[rows], weights[rows] if len(weights) else weights, None)

    def _scorer_for(self, rows: Array) -> Scorer:
        return self.scorer.for_rows(rows, len(self.folds.rows.y))

    def _of_predictions(self, rows: Array, path: Solved) -> tuple[Array, Array | None]:
        """The sums of squared errors, and the scores if a named scorer needs the predictions."""
        (y, weights), count = self._targets(rows).responses, len(path.coefs)
        slopes, step = _on_used_columns(self.folds.rows, rows, path), _BATCH // len(rows) + 1
        is_named = self.suits_threads and self.scorer.scoring not in SCORES_FROM_ERRORS
        sums, scores = np.empty(count), np.empty(count) if is_named else None
        for start in range(0, count, step):
            some = slice(start, start + step)
            predicted = slopes(some) + path.intercepts[some, None]
            if scores is not None:
                scores[some] = self._scorer_for(rows).of_predictions(y, predicted[None])[0]
            squares = np.square(np.subtract(predicted, y.T, out=predicted), out=predicted)
            sums[some] = (squares * weights if len(weights) else squares).sum(axis=1)
        return sums, scores

    def _of_models(self, rows: Array, path: Solved, alphas: Array, l1_ratio: float) -> Array:
        data = self.folds.rows
        if type(data.X) is Compressed:
            test = self._targets(rows)._replace(
                X=as_design(as_scipy(data.X, "csc")[rows], "csr")[0]
            )
        else:
            test = take_rows(data, rows)

        def model_at(_: Any, a: int) -> Any:
            coef = path._replace(coefs=path.coefs[a : a + 1]).dense(data.shape[1])[0]
            return self.model_of(alphas.item(a), l1_ratio, Fit(coef, path.intercepts.item(a), None))

        scores: Array = self._scorer_for(rows).of_models(test, len(alphas), model_at)[0]
        return scores
