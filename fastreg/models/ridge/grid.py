"""The grid of alphas that RidgeCV searches by default."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fastreg.core.columns import Columns, describe
from fastreg.core.moments import Moments
from fastreg.core.sources import Source
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective
from fastreg.models.ridge.kernels.search import A_DECADE, NEGLIGIBLE, default_grid
from fastreg.models.ridge.spectrum import Fits, Spectrum

_MOST_EXTENSION = 24  # Decades.


@dataclass(slots=True)
class Trial:
    """A grid of alphas, tried."""

    alphas: Array
    scores: Array  # Targets × alphas × folds. Targets that are scored together have one row.
    errors: Array  # Weighted sums of squares on held-out rows, targets × alphas.
    fits: Callable[[Array], Fits]  # To all the rows, or to the last fold's.
    spectrum: Spectrum | None = None  # Of all the rows, if the fits come from one.
    by_row: Array | None = None  # What `cv_results_` shows.
    best: Array = field(init=False)  # For each row of the scores, the place of the best mean.
    best_score: Array = field(init=False)

    def __post_init__(self) -> None:
        means = self.scores[:, :, 0] if self.scores.shape[2] == 1 else self.scores.mean(axis=2)
        self.best = np.fmax(means, -np.inf).argmax(axis=1)  # NaN ranks last.
        self.best_score = means[np.arange(len(means)), self.best]


def _goes_lower(trial: Trial, squares: Array) -> bool:
    """Whether less than the least alpha might score better, and would change the fit."""
    if (spectrum := trial.spectrum) and trial.best.all():
        least_eigenvalue = spectrum.values.min(initial=np.inf) - spectrum.shift
        if trial.alphas[0] < NEGLIGIBLE * least_eigenvalue:
            return False
    fits = trial.fits(trial.alphas[: 2 * A_DECADE + 1 : A_DECADE]).coefs * np.sqrt(squares)
    last, before = np.abs(fits[:, :2] - fits[:, 1:]).max(axis=2).T
    least = trial.errors.min(axis=1)
    matters = last > 1e-3 * np.sqrt(least) + 1e-11 * np.abs(fits[:, 0]).max(axis=1)
    # Near least squares the changes shrink tenfold a decade. If not, a weak direction lies ahead.
    has_more = (last > before / 2) & (trial.errors[:, 0] < 1.05 * least)
    return bool((matters & (has_more | (trial.best == 0))).any())


def search_default_grid(
    whole: Source,
    objective: Objective,
    known: Moments | Columns | None,
    try_alphas: Callable[[Array], Trial],
) -> Trial:
    """Try alphas from where the fit is nearly zero, down until the least is not the best.

    `known` is any description of the whole that is at hand, which saves a pass over it.
    """
    if isinstance(whole, Moments):
        known, rows = whole, whole.count
    else:
        known, rows = known or describe(whole, objective.centred), len(whole.y)
    squares = known.squares[: known.p] * known.live if isinstance(known, Moments) else known.squares
    penalised = known.weight * (squares > 0) if objective.standardize else squares
    for decades in range(0, _MOST_EXTENSION + 1, 4):
        trial = try_alphas(default_grid(penalised, rows, decades))
        if not _goes_lower(trial, squares):
            break
    return trial
