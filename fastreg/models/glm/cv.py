"""Cross-validation of a GLM by its deviance, on a grid that extends until its best is inside."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg.core.columns import predict
from fastreg.core.folds import Split, training_data
from fastreg.estimator_base.scoring import mean_scores
from fastreg.feedback import Advance
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.cv.search import Grid
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.glm.families import Family
from fastreg.models.glm.fitting import Fitter, report_shortfall
from fastreg.models.glm.newton import Solved
from fastreg.models.glm.samples import Sample

_LEAST_ALPHA = 1e-16  # Of the largest, past which no grid extends.

Judge = Callable[[int, Sample, Array, Array], Array]
"""Scores for each alpha, given a fold's number, its test rows, the lines and their predictors."""


class Validation(NamedTuple):
    """Arrays are penalties × alphas, and then × folds."""

    alphas: Array
    deviances: Array
    scores: Array
    best: int  # The penalty.
    fits: list[Solved]  # Of that penalty, to all the rows.


def _goes_lower(fitter: Fitter, last: Solved, deviances: Array, is_best: bool) -> bool:
    """Whether the penalty still holds the fit back, by enough to try smaller alphas.

    Between a loud column and the others the deviance is level for decades, so the best can be
    inside the grid by chance. Then a column's pull is far beyond what noise would give.
    """
    rows, penalty = fitter.rows, fitter.charges.penalty
    assert isinstance(rows, Sample)
    (point,), scales = rows.evaluate([last.line]), rows.columns(penalty.centred)[1]
    pulls = point.gradient[:-1] / scales
    if penalty.bounds:
        pulls *= last.line[:-1] != np.where(pulls > 0, penalty.bounds[1], penalty.bounds[0])
    gain = np.square(pulls).max() / (point.curvature * rows.weight)
    noise = (2 * math.log(rows.p) + 16) * deviances.min() / len(rows.y)
    return bool(gain > 1e-8 * deviances[0] and (is_best or gain > noise))


def validate_glm(
    rows: Sample,
    family: Family,
    splits: list[Split],
    penalties: list[Penalty],
    grid: Grid,
    judge: Judge | None,
    advance: Advance,
) -> Validation:
    wholes = [Fitter(rows, penalty) for penalty in penalties]
    alphas = np.array(
        [grid.alphas * (w.largest_alpha() if grid.is_relative else 1) for w in wholes]
    )
    decade = grid.alphas[1 : 1 + math.ceil((len(grid.alphas) - 1) / 3)]
    found, short = np.empty((2, len(penalties), 0, len(splits))), list[Solved]()
    fits: list[list[Solved]] = [[] for _ in penalties]
    ends: dict[tuple[int, int], Array] = {}
    while (done := found.shape[2]) < alphas.shape[1]:
        added = np.empty((2, len(penalties), alphas.shape[1] - done, len(splits)))
        for fold, (train, held) in enumerate(splits):
            training = Sample(training_data(rows.data, train), rows.offsets, rows.loss)
            test = rows.take(held)
            for mix, penalty in enumerate(penalties):
                try:
                    path = Fitter(training, penalty, start=ends.get((mix, fold))).path(
                        alphas[mix, done:]
                    )
                except ValueError as error:
                    raise ValueError(f"in the training rows of split {fold}: {error}") from None
                lines = np.array([solved.line for solved in path])
                ends[mix, fold] = lines[-1, :-1].copy()
                short += [solved for solved in path if not solved.converged]
                etas = predict(test.data.X, lines[:, :-1].copy(), lines[:, -1].copy())
                means = np.array([family.mean_deviance(test, own) for own in etas])
                etas += test.offsets if len(test.offsets) else 0.0
                own = judge(fold, test, lines, etas) if judge and test.weight else -means
                added[:, mix, :, fold] = means, own
                advance(1)
        found = np.concatenate([found, added], axis=2)
        scores = mean_scores(found[1])
        best = int(scores.max(axis=1).argmax())
        fits[best] += wholes[best].path(alphas[best, len(fits[best]) :])
        is_best = scores[best].argmax() == len(fits[best]) - 1
        is_open = grid.is_open and alphas[0, -1] > _LEAST_ALPHA * alphas[0, 0]
        deviances = np.nanmean(found[0, best], axis=1)
        if is_open and _goes_lower(wholes[best], fits[best][-1], deviances, is_best):
            alphas = np.hstack([alphas, alphas[:, -1:] * decade])
    report_shortfall(short)
    return Validation(alphas, found[0], found[1], best, fits[best])
