"""Cross-validation of the elastic net, on a grid that extends until its best is inside."""

import functools
import itertools
import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.core import folds
from fastreg.core.folds import Folds, moment_folds, row_folds
from fastreg.core.moments import CrossProducts, Moments
from fastreg.core.sources import size_of
from fastreg.data.arrays import Data
from fastreg.data.designs import Compressed
from fastreg.estimator_base.scoring import mean_scores
from fastreg.feedback import progress
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.cv.judging import Judge
from fastreg.models.elastic_net.path import Descent, Solved, report_shortfall, scale_grid
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.routes import gram_sets, is_by_levels, working_sets, written_out
from fastreg.models.elastic_net.working_set import WorkingSet

_FEW_COLUMNS = 100
_MOST_KEPT = 12
_LEAST_ALPHA = 1e-30  # Of the largest, past which no grid extends.


class Grid(NamedTuple):
    alphas: Array  # Falling.
    is_relative: bool  # To the alpha that first zeroes every coefficient.
    is_open: bool  # Whether the search may go on below the last.


def elastic_net_folds(
    data: Data, splits: list[folds.Split], centred: bool
) -> Folds[Data | Moments]:
    data = written_out(data)
    if (
        is_by_levels(data)
        or type(data.X) is Compressed
        or not folds.suits_moments(data, len(splits))
    ):
        return row_folds(data, splits)
    pairs, whole = folds.fold_moments(CrossProducts, data, splits)
    whole = whole if centred else whole.uncentred()
    return moment_folds(data, pairs, centred)._replace(moments=whole)


class _Headroom(NamedTuple):
    """How far a fit's mean squared error would fall without the penalty."""

    single: float  # Along one column.
    joint: float  # Along all of them, or zero if that is not known.
    n_rows: int
    n_columns: int
    y_variance: float

    @classmethod
    def of(cls, descent: Descent, columns: WorkingSet) -> Self:
        (single, joint), weight = descent.headroom(), columns.weight
        size = columns.count, len(columns.means)
        return cls(single / weight, joint / weight, *size, columns.y_square / weight)

    def goes_lower(self, errors: Array, scores: Array) -> bool:
        """Whether a path with these mean test errors and scores should go on to smaller alphas."""
        # It does if the last is best, and the penalty moves the fit by 1e-4 of a residual.
        noticeable = 1e-8 * errors.min() + 1e-18 * self.y_variance
        if scores.argmax() == len(scores) - 1 and max(self.single, self.joint) > noticeable:
            return True
        # Between a loud column and the others, the error is level for decades and its least is
        # chance. So it also goes on while the fall is far out in the tail of what noise would give.
        noise, p = errors.min() / self.n_rows + 1e-16 * self.y_variance, self.n_columns
        if p <= _FEW_COLUMNS:  # Then the rest of the path is cheap, and may hold a second minimum.
            return max(self.single, self.joint) > noise / 100
        single, joint = 2 * math.log(p) + 16, p + 5 * math.sqrt(p) + 16
        return self.single > single * noise or self.joint > joint * noise


class _Leg(NamedTuple):
    """One fold's path over some alphas, for one penalty."""

    tested: Array  # Two rows: the errors and the scores.
    path: Solved  # Only the last fit's coefficients are kept.
    headroom: _Headroom | None


class Validation(NamedTuple):
    alphas: Array  # Penalties × alphas.
    errors: Array  # Mean squared errors, penalties × alphas × folds.
    scores: Array
    best: int  # The penalty with the best score.
    path: Solved  # Of that penalty, on all the rows.
    scales: Array


def _whole_descent(splits: Folds[Data | Moments], penalty: Penalty) -> Descent:
    if splits.moments:
        (working_set,) = gram_sets(splits.moments, splits.rows, penalty.centred)
    else:
        (working_set,) = working_sets(splits.whole, penalty)
    return Descent(working_set, penalty)


def validate_elastic_net(
    judge: Judge, penalties: list[Penalty], grid: Grid, verbose: int
) -> Validation:
    """Test each penalty along its alphas, and follow the best one's path on all the rows."""
    splits, wholes, firsts = judge.folds, [], []
    count, p = len(splits.tests), size_of(splits.whole)[0]
    for penalty in penalties:
        wholes = [_whole_descent(splits, penalty)]  # Each may hold a Gram matrix.
        firsts.append(scale_grid(grid.alphas, wholes, penalty) if grid.is_relative else grid.alphas)
    alphas, decade = np.array(firsts), grid.alphas[1 : 1 + math.ceil((len(grid.alphas) - 1) / 3)]
    jobs = list(itertools.product(range(len(penalties)), range(count)))
    tested, paths, legs = np.empty((2, len(penalties), 0, count)), [], dict[Any, _Leg]()
    whole_legs: list[Solved] = []
    # A descent that is kept carries its Newton factor on to more alphas, but holds its products.
    kept: dict[tuple[int, int], tuple[Descent, WorkingSet]] = {}
    keeps = grid.is_open and len(jobs) <= _MOST_KEPT
    keeps &= isinstance(splits.whole, Moments) or bool(splits.moments) or is_by_levels(splits.rows)

    def run(job: tuple[int, int] | None) -> _Leg | None:
        """Carry one fold's path on over the alphas that are not yet tested, or else the whole's."""
        if job is None:
            whole_legs.append(wholes[0].path(alphas[0, tested.shape[2] :]).trimmed())
            return None
        mix, fold = job
        if job in kept:
            descent, working_set = kept[job]
        else:
            start = legs[job].path.dense(p)[0] if job in legs else None
            (working_set,) = working_sets(splits.training(fold), penalties[mix])
            descent = Descent(working_set, penalties[mix], start)
        if keeps:
            kept[job] = descent, working_set
        own = alphas[mix, tested.shape[2] :]
        path = descent.path(own)
        headroom = (
            _Headroom.of(descent, working_set) if grid.is_open and fold == count - 1 else None
        )
        last = path._replace(coefs=path.coefs[-1:].copy())
        return _Leg(judge.test(fold, path.trimmed(), own, penalties[mix].l1_ratio), last, headroom)

    # With few columns the time goes to Python, which threads only slow down.
    mapping: Any = threads.map_threads if p >= 150 and judge.suits_threads else map
    # With one penalty, the path on all the rows can use a thread that the folds leave idle.
    queue = [None] * (len(penalties) == 1) + [*jobs]
    with progress(verbose, len(jobs), "path") as advance:
        while tested.shape[2] < alphas.shape[1]:
            for job, leg in zip(queue, mapping(run, queue), strict=True):
                if leg:
                    legs[job] = leg
                    paths.append(leg.path)
                    advance(1)
            added = np.reshape([legs[job].tested for job in jobs], (len(penalties), count, 2, -1))
            tested = np.concatenate([tested, added.transpose(2, 0, 3, 1)], axis=2)
            scores, errors = mean_scores(tested[1]), np.nanmean(tested[0], axis=2)
            best = int(scores.max(axis=1).argmax())
            headroom = legs[best, count - 1].headroom
            is_above_floor = alphas[0, -1] > _LEAST_ALPHA * alphas[0, 0]
            if headroom and is_above_floor and headroom.goes_lower(errors[best], scores[best]):
                alphas = np.hstack([alphas, alphas[:, -1:] * decade])
    if not whole_legs:
        whole_legs.append(_whole_descent(splits, penalties[best]).path(alphas[best]).trimmed())
    report_shortfall(paths + whole_legs)
    path = functools.reduce(Solved.then, whole_legs)
    return Validation(alphas, tested[0], tested[1], best, path, wholes[0].scales())
