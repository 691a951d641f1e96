"""Ridge's errors on held-out rows, and the grid of alphas that it searches by default."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastreg.core import folds
from fastreg.core.cholesky import as_factored
from fastreg.core.columns import centre_targets, describe, predict, r_squared
from fastreg.core.folds import Folds, moment_folds, row_folds
from fastreg.core.moments import CrossProducts, Moments, QRFactor
from fastreg.core.sources import Source
from fastreg.data.arrays import Data, take_rows
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective
from fastreg.models.ridge.path import path_for_scores

_A_DECADE = 5  # Alphas.
_MOST_EXTENSIONS = 6  # Of four decades each.


class Trial(NamedTuple):
    """A grid of alphas, tried. The other fields have axes of targets and alphas first."""

    alphas: Array
    scores: Array  # With a last axis of folds. Targets that are scored together have one row.
    errors: Array  # Weighted sums of squares on held-out rows.
    coefs: Array  # Of all the rows, or of the last fold.
    intercepts: Array
    by_row: Array | None = None  # What `cv_results_` shows.


class Tested(NamedTuple):
    """One fold's fits, targets × alphas first, and their errors on its test rows."""

    number: int
    test: Data | Moments
    coefs: Array
    intercepts: Array
    errors: Array


def _y_squares(rows: Data | Moments) -> Array:
    if isinstance(rows, Moments):
        return rows.squares[rows.p :]
    squares = np.square(centre_targets(rows, True)[1])
    return rows.weights @ squares if len(rows.weights) else squares.sum(axis=0)


def _errors(test: Data | Moments, coefs: Array, intercepts: Array) -> Array:
    if isinstance(test, Moments):
        return test.squared_errors(coefs, intercepts, slice(None))
    weights = test.weights if len(test.weights) else 1.0
    each = zip(np.ascontiguousarray(coefs), np.ascontiguousarray(intercepts), test.y.T, strict=True)
    return np.array([(np.square(predict(test.X, w, b) - y) * weights).sum(1) for w, b, y in each])


def fit_folds(folds: Folds[Source], objective: Objective, alphas: Array) -> Iterator[Tested]:
    """Each fold that has any weight to test on."""
    for k, held_out in enumerate(folds.tests):
        test = held_out if isinstance(held_out, Moments) else take_rows(folds.rows, held_out)
        if not test.weight:
            continue
        coefs, intercepts = path_for_scores(folds.training(k), objective, alphas)
        yield Tested(k, test, coefs, intercepts, _errors(test, coefs, intercepts))


def fold_r_squared(fold: Tested, whole: Source) -> Array:
    """R², targets × alphas. Where y is constant in the fold, as in one row, it is of all of y."""
    squares = _y_squares(fold.test)
    if not squares.all():
        squares = np.where(
            squares > 0, squares, _y_squares(whole) * fold.test.weight / whole.weight
        )
    return r_squared(fold.errors, squares[:, None])


def best_alphas(scores: Array) -> Array:
    """For each row of `Trial.scores`, the place of the best mean. NaN ranks last."""
    return np.fmax(scores.sum(axis=2), -np.inf).argmax(axis=1)


def _goes_lower(trial: Trial, norms: Array) -> bool:
    """Whether less than the least alpha might score better, and would change the fit."""
    fits = trial.coefs[:, : 2 * _A_DECADE + 1 : _A_DECADE] * norms
    last, before = np.abs(fits[:, :2] - fits[:, 1:]).max(axis=2).T
    least = trial.errors.min(axis=1)
    matters = last > 1e-3 * np.sqrt(least) + 1e-11 * np.abs(fits[:, 0]).max(axis=1)
    # Near least squares the changes shrink tenfold a decade. If not, a weak direction lies ahead.
    has_more = (last > before / 2) & (trial.errors[:, 0] < 1.05 * least)
    return bool((matters & (has_more | (best_alphas(trial.scores) == 0))).any())


def search_default_grid(
    whole: Source, objective: Objective, try_alphas: Callable[[Array], Trial]
) -> Trial:
    """Try alphas from where the fit is nearly zero, down until the least is not the best."""
    if isinstance(whole, Moments):
        squares, weight, rows = whole.squares[: whole.p] * whole.live, whole.weight, whole.count
    else:
        columns, rows = describe(whole, objective.centred), len(whole.y)
        squares, weight = columns.squares, columns.weight
    live = squares[squares > 0] if squares.any() else np.ones(1)
    live = np.full(len(live), weight) if objective.standardize else live
    # The best alpha is about p/n times a column's squares, times the noise's share of y.
    first = math.floor(math.log10(live.min() * len(live) / rows)) - 3
    high = math.ceil(math.log10(live.sum())) + 3
    for low in range(first, first - 4 * _MOST_EXTENSIONS - 1, -4):
        trial = try_alphas(10.0 ** (np.arange(_A_DECADE * low, _A_DECADE * high + 1) / _A_DECADE))
        if not _goes_lower(trial, np.sqrt(squares)):
            break
    return trial


def ridge_folds(data: Data, splits: list[folds.Split], centred: bool) -> Folds[Source]:
    if not folds.suits_moments(data, len(splits)):
        return row_folds(data, splits)
    quick = moment_folds(data, folds.fold_moments(CrossProducts, data, splits)[0], centred)
    trains = [factor for k in range(len(splits)) if (factor := as_factored(quick.training(k)))]
    if len(trains) == len(splits):
        return Folds(data, trains.__getitem__, quick.tests)
    return moment_folds(data, folds.fold_moments(QRFactor, data, splits)[0], centred)
