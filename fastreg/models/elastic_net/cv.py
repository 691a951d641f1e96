"""Cross-validation of the elastic net, on a grid that extends until its best is inside."""

import itertools
import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.core import folds
from fastreg.core.columns import predict
from fastreg.core.folds import Folds, moment_folds, row_folds
from fastreg.core.moments import CrossProducts, Moments
from fastreg.core.sources import size_of
from fastreg.data.arrays import Data, as_scipy
from fastreg.data.designs import Compressed, Table
from fastreg.feedback import progress
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.path import Descent, Solved, report_shortfall, scale_grid
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.routes import working_sets
from fastreg.models.elastic_net.working_set import WorkingSet

_FEW_COLUMNS = 100
_LEAST_ALPHA = 1e-30  # Of the largest, past which no grid extends.


class Grid(NamedTuple):
    alphas: Array  # Falling.
    is_relative: bool  # To the alpha that first zeroes every coefficient.
    is_open: bool  # Whether the search may go on below the last.


def elastic_net_folds(
    data: Data, splits: list[folds.Split], centred: bool
) -> Folds[Data | Moments]:
    if type(data.X) is Compressed or not folds.suits_moments(data, len(splits)):
        return row_folds(data, splits)
    pairs, whole = folds.fold_moments(CrossProducts, data, splits)
    whole = whole if centred else whole.uncentred()
    return moment_folds(data, pairs, centred)._replace(moments=whole)


def _test_errors(splits: Folds[Data | Moments], fold: int, path: Solved) -> Array:
    """The weighted mean squared error of each fit on a test set; NaN if that has no weight."""
    if isinstance(test := splits.tests[fold], Moments):
        sums, weight = test.squared_errors(path.dense(test.p), path.intercepts), test.weight
    else:
        data, used = splits.rows, path.coefs.any(axis=0)
        columns, coefs = path.columns[used], np.ascontiguousarray(path.coefs[:, used])
        errors = path.intercepts[:, None] - data.y[test, 0]
        if type(data.X) is Compressed:
            errors += coefs @ as_scipy(data.X, "csc")[:, columns][test].T
        elif type(data.X) is Table:
            errors += predict(data.X.take(test), path.dense(data.shape[1]), np.zeros(len(coefs)))
        elif len(columns):
            errors += predict(data.X[np.ix_(test, columns)], coefs, np.zeros(len(coefs)))
        weights = data.weights[test] if len(data.weights) else np.ones(len(test))
        sums, weight = (np.square(errors) * weights).sum(axis=1), weights.sum()
    return sums / weight if weight else np.full(len(sums), np.nan)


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

    def goes_lower(self, errors: Array) -> bool:
        """Whether a path with these mean test errors should go on to smaller alphas."""
        # It does if the last is best, and the penalty moves the fit by 1e-4 of a residual.
        noticeable = 1e-8 * errors.min() + 1e-18 * self.y_variance
        if errors.argmin() == len(errors) - 1 and max(self.single, self.joint) > noticeable:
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

    errors: Array
    path: Solved  # Only the last fit's coefficients are kept.
    headroom: _Headroom | None


def _first_alphas(whole: Data | Moments, penalty: Penalty, grid: Grid) -> Array:
    descents = (Descent(working_set, penalty) for working_set in working_sets(whole, penalty))
    return scale_grid(grid.alphas, descents, penalty) if grid.is_relative else grid.alphas


def validate_elastic_net(
    splits: Folds[Data | Moments], penalties: list[Penalty], grid: Grid, verbose: int
) -> tuple[Array, Array]:
    """The alphas for each penalty, and the test errors: penalties × alphas × folds."""
    count, p = len(splits.tests), size_of(splits.whole)[0]
    alphas = np.array(
        [_first_alphas(splits.moments or splits.whole, own, grid) for own in penalties]
    )
    decade = grid.alphas[1 : 1 + math.ceil((len(grid.alphas) - 1) / 3)]
    jobs = list(itertools.product(range(len(penalties)), range(count)))
    errors, paths, legs = np.empty((len(penalties), 0, count)), [], dict[tuple[int, int], _Leg]()

    def run(job: tuple[int, int]) -> _Leg:
        """Carry one fold's path on over the alphas that have no errors yet."""
        (mix, fold), start = job, legs[job].path.dense(p)[0] if job in legs else None
        (working_set,) = working_sets(splits.training(fold), penalties[mix])
        descent = Descent(working_set, penalties[mix], start)
        path = descent.path(alphas[mix, errors.shape[1] :])
        headroom = (
            _Headroom.of(descent, working_set) if grid.is_open and fold == count - 1 else None
        )
        last = path._replace(coefs=path.coefs[-1:].copy())
        return _Leg(_test_errors(splits, fold, path), last, headroom)

    # With few columns the time goes to Python, which threads only slow down.
    mapping: Any = threads.map_threads if p >= 150 else map
    with progress(verbose, len(jobs), "path") as advance:
        while errors.shape[1] < alphas.shape[1]:
            for job, leg in zip(jobs, mapping(run, jobs), strict=True):
                legs[job] = leg
                paths.append(leg.path)
                advance(1)
            added = np.reshape([legs[job].errors for job in jobs], (len(penalties), count, -1))
            errors = np.concatenate([errors, added.swapaxes(1, 2)], axis=1)
            means = np.nanmean(errors, axis=2)
            best = int(means.min(axis=1).argmin())
            headroom, is_above_floor = (
                legs[best, count - 1].headroom,
                alphas[0, -1] > _LEAST_ALPHA * alphas[0, 0],
            )
            if headroom and is_above_floor and headroom.goes_lower(means[best]):
                alphas = np.hstack([alphas, alphas[:, -1:] * decade])
    report_shortfall(paths)
    return alphas, errors


def one_standard_error(errors: Array) -> tuple[int, int]:
    """Of falling alphas × folds: the best alpha, and the largest within a standard error of it."""
    errors = errors[:, ~np.isnan(errors[0])]
    means, count = errors.mean(axis=1), errors.shape[1]
    best = int(means.argmin())
    margin = errors[best].std(ddof=1) / np.sqrt(count) if count > 1 else 0.0
    return best, int((means <= means[best] + margin).argmax())
