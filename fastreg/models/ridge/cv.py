"""The two ways in which RidgeCV tries a grid of alphas: leave-one-out, and folds."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.cholesky import as_factored
from fastreg.core.columns import predict, weighted_squares
from fastreg.core.folds import Folds, Split, fold_moments, moment_folds, row_folds, suits_moments
from fastreg.core.moments import CrossProducts, Moments, QRFactor
from fastreg.core.records import Fit, Path, PerTarget, per_target
from fastreg.core.sources import Source, size_of
from fastreg.data import options
from fastreg.data.arrays import Data, take_rows
from fastreg.estimator_base.scoring import SCORES_FROM_ERRORS, Scorer, fold_r_squared
from fastreg.feedback import progress
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import suits_levels
from fastreg.models.ridge.api import ridge_record, solve_ridge
from fastreg.models.ridge.estimators import Ridge
from fastreg.models.ridge.grid import Trial, search_default_grid
from fastreg.models.ridge.kernels.search import search_small
from fastreg.models.ridge.leave_one_out import leave_one_out
from fastreg.models.ridge.path import fit_for_scores
from fastreg.models.ridge.routes import FEW_ALPHAS, Problem, Route, Task
from fastreg.models.ridge.spectrum import Fits

_BATCH = 2**21  # Numbers. Larger results are scored a few alphas at a time.


class Settings(NamedTuple):
    objective: Objective
    alphas: Array | None  # None asks for the default grid.
    scorer: Scorer
    stores_rows: bool
    verbose: bool


class Choice(NamedTuple):
    """The outcome of a search, in the shapes of RidgeCV's attributes."""

    alpha: PerTarget
    score: PerTarget
    fit: Fit
    alphas: Array
    scores: Array
    by_row: Array | None = None
    path: Path | None = None  # If the search has it already.


def _batches(alphas: Array, numbers_each: int) -> list[Array]:
    size = max(FEW_ALPHAS, _BATCH // numbers_each)
    return [alphas[start : start + size] for start in range(0, len(alphas), size)]


def _choice(trial: Trial, fit: Fit) -> Choice:
    alpha, score = per_target(trial.alphas[trial.best]), per_target(trial.best_score)
    return Choice(alpha, score, fit, trial.alphas, per_target(trial.scores), trial.by_row)


class LeaveOneOutSearch:
    """Scores each alpha by the errors of leaving out one row at a time."""

    def __init__(self, data: Data, settings: Settings) -> None:
        if (np.count_nonzero(data.weights) or len(data.y)) < 2:
            raise ValueError("leave-one-out needs 2 rows of positive weight, and has 1 sample")
        self.data, self.settings = data, settings
        self.problem = Problem(data, settings.objective, Task.LEAVE_ONE_OUT, settings.alphas)
        self._fits: Callable[[Array], Fits] | None = None

    def choose(self) -> Choice:
        if self.problem.route is Route.SMALL and (choice := self._choose_small()):
            return choice
        objective, alphas = self.settings.objective, self.settings.alphas
        if alphas is None:
            known = self.problem.wide.columns if self.problem.wide else self.problem.moments
            trial = search_default_grid(self.data, objective, known, self._try_alphas)
        else:
            trial = self._try_alphas(alphas)
        best, self._fits = trial.alphas[trial.best], trial.fits
        if trial.spectrum and best.min() < trial.spectrum.least_fitted:
            solution = solve_ridge(self.data, objective, per_target(best))
            return _choice(trial, ridge_record(solution))
        coefs, intercepts = trial.fits(best[:, None])
        return _choice(trial, Fit(per_target(coefs[:, 0]), per_target(intercepts[:, 0]), None))

    def fitter(self, least_alpha: float) -> tuple[Callable[[Array], Fits], Problem]:
        """After `choose`: the function that fits all the rows at its alphas, and their problem."""
        return self._fits or fit_for_scores(self.problem, least_alpha), self.problem

    def _choose_small(self) -> Choice | None:
        data, settings, moments = self.data, self.settings, self.problem.moments
        wants_rows = settings.stores_rows or settings.scorer.scoring is not None
        if not moments or wants_rows or settings.verbose or settings.objective.standardize:
            return None
        given = np.empty(0) if settings.alphas is None else settings.alphas
        scales = np.empty(moments.p)
        alphas, scores, fits, best = search_small(
            data.X, data.responses, moments.packed, settings.objective.centred, given, scales
        )
        if best < 0:
            return None
        record, order = Fit(fits[best, :-1], fits.item(best, -1), None), alphas.argsort()[::-1]
        lines = fits.take(order, 0).T
        path = Path(alphas[order], lines[:-1], lines[-1], None, scales=scales)
        alpha, score = alphas.item(best), scores.item(best)
        return Choice(alpha, score, record, alphas, scores[:, None], None, path)

    def _try_alphas(self, alphas: Array) -> Trial:
        size, stores_rows = self.data.y.size, self.settings.stores_rows
        options.require_room(stores_rows * size * len(alphas), "the result for each row and alpha")
        if stores_rows or self.settings.scorer.scoring is None:
            return self._try_batch(alphas)
        trials = [self._try_batch(batch) for batch in _batches(alphas, size)]
        scores = np.hstack([trial.scores for trial in trials])
        errors = np.hstack([trial.errors for trial in trials])
        return dataclasses.replace(trials[-1], alphas=alphas, scores=scores, errors=errors)

    def _try_batch(self, alphas: Array) -> Trial:
        (y, weights), scorer = self.data.responses, self.settings.scorer
        keeps_rows = self.settings.stores_rows or scorer.scoring is not None
        with progress(self.settings.verbose, len(y), "row") as advance:
            found = leave_one_out(self.problem, alphas, keeps_rows, advance)
        by_row = found.residuals
        if scorer.scoring is None:
            by_row **= 2
            scores = scorer.pooled(found.squares / -len(y))
        else:
            by_row /= np.sqrt(np.where(weights > 0, weights, 1.0)) if len(weights) else 1.0
            scores = scorer.of_predictions(y, np.subtract(y.T[:, None], by_row, out=by_row))
        stored = np.moveaxis(by_row, -1, 0) if self.settings.stores_rows else None
        return Trial(alphas, scores[:, :, None], found.squares, found.fits, found.spectrum, stored)


def ridge_folds(data: Data, splits: list[Split], centred: bool) -> Folds[Source]:
    if not suits_moments(data, len(splits)) or suits_levels(data, Objective(centred)):
        return row_folds(data, splits)
    pairs, whole = fold_moments(CrossProducts, data, splits)
    quick, whole = moment_folds(data, pairs, centred), whole if centred else whole.uncentred()
    trains = [factor for k in range(len(splits)) if (factor := as_factored(quick.training(k)))]
    if len(trains) == len(splits):
        return Folds(data, trains.__getitem__, quick.tests, whole)
    pairs_by_qr = fold_moments(QRFactor, data, splits)[0]
    return moment_folds(data, pairs_by_qr, centred)._replace(moments=whole)


def _predicted_errors(test: Data, coefs: Array, intercepts: Array, y: Array) -> Array:
    """A few alphas at a time, so that the predictions stay small."""
    errors = []
    for some in _batches(np.arange(len(coefs)), 4 * len(y)):
        for predicted in predict(test.X, coefs[some], intercepts[some]):
            errors.append(weighted_squares(np.subtract(predicted, y, out=predicted), test.weights))
    return np.array(errors)


def _squared_errors(test: Data | Moments, fits: Fits) -> Array:
    if isinstance(test, Moments):
        return test.squared_errors(fits.coefs, fits.intercepts, slice(None))
    coefs, intercepts = np.ascontiguousarray(fits.coefs), np.ascontiguousarray(fits.intercepts)
    each = zip(coefs, intercepts, test.y.T, strict=True)
    return np.array([_predicted_errors(test, w, b, y) for w, b, y in each])


class FoldSearch:
    """Scores each alpha on the test rows of each fold."""

    def __init__(self, folds: Folds[Source], settings: Settings) -> None:
        self.folds, self.settings = folds, settings
        self._problems: dict[int, Problem] = {}

    def choose(self) -> Choice:
        objective, alphas, whole = self.settings.objective, self.settings.alphas, self.folds.whole
        if alphas is None:
            trial = search_default_grid(whole, objective, self.folds.moments, self._try_alphas)
        else:
            trial = self._try_alphas(alphas)
        solution = solve_ridge(whole, objective, per_target(trial.alphas[trial.best]))
        return _choice(trial, ridge_record(solution))

    def fitter(self, least_alpha: float) -> tuple[Callable[[Array], Fits], Problem]:
        """The function that fits all the rows down to this alpha, and their problem."""
        moments, settings = self.folds.moments, self.settings
        factor = as_factored(moments.cross_products()) if moments else None
        problem = Problem(
            factor or self.folds.whole, settings.objective, Task.FOLD, settings.alphas
        )
        return fit_for_scores(problem, least_alpha), problem

    def _problem(self, fold: int) -> Problem:
        """A fold's moments are small, so their spectrum is kept in case the grid extends."""
        if fold in self._problems:
            return self._problems[fold]
        training, settings = self.folds.training(fold), self.settings
        problem = Problem(training, settings.objective, Task.FOLD, settings.alphas)
        if isinstance(training, Moments):
            self._problems[fold] = problem
        return problem

    def _try_alphas(self, alphas: Array) -> Trial:
        (p, k), scores, errors = size_of(self.folds.whole), [], []
        with progress(self.settings.verbose, len(self.folds.tests), "fold") as advance:
            for fold, held in enumerate(self.folds.tests):
                test = held if isinstance(held, Moments) else take_rows(self.folds.rows, held)
                if not test.weight:
                    continue
                fitter = fit_for_scores(self._problem(fold), alphas.min())
                tested = [self._test(fold, test, a, fitter(a)) for a in _batches(alphas, k * p)]
                scores.append(np.hstack([score for score, _ in tested]))
                errors.append(np.hstack([error for _, error in tested]))
                advance(1)
        if not scores:
            raise ValueError("cv: every test set has zero sample_weight")
        return Trial(alphas, np.stack(scores, axis=-1), np.sum(errors, axis=0), fitter)

    def _test(
        self, fold: int, test: Data | Moments, alphas: Array, fits: Fits
    ) -> tuple[Array, Array]:
        """One fold's scores, and its squared errors."""
        scorer, errors = self.settings.scorer, _squared_errors(test, fits)
        if scorer.scoring == "neg_mean_squared_error":
            return scorer.pooled(-errors / test.weight), errors
        if scorer.scoring in SCORES_FROM_ERRORS:
            return scorer.pooled(fold_r_squared(test, self.folds.whole, errors)), errors
        assert isinstance(test, Data)
        scorer = scorer.for_rows(np.asarray(self.folds.tests[fold]), len(self.folds.rows.y))
        centred, standardize = self.settings.objective.centred, self.settings.objective.standardize

        def model_at(targets: Any, a: int) -> Ridge:
            model = Ridge(alphas[a], fit_intercept=centred, standardize=standardize)
            return model._keep_fit(Fit(fits.coefs[targets, a], fits.intercepts[targets, a], None))

        return scorer.of_models(test, len(alphas), model_at), errors
