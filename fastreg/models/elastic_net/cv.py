"""Cross-validation of the elastic net, on a grid that extends until its best is inside."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core import folds
from fastreg.core.columns import predict
from fastreg.core.folds import Folds, moment_folds, row_folds
from fastreg.core.moments import CrossProducts, Moments
from fastreg.core.sources import size_of
from fastreg.data.arrays import Data, as_scipy
from fastreg.data.designs import Compressed
from fastreg.feedback import progress
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.api import report_shortfall, scale_grid
from fastreg.models.elastic_net.path import Descent, Headroom, Solved
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.routes import working_sets

_LEAST_ALPHA = 1e-30  # Of the largest, past which no grid extends.


def elastic_net_folds(
    data: Data, splits: list[folds.Split], centred: bool
) -> Folds[Data | Moments]:
    if type(data.X) is Compressed or not folds.suits_moments(data, len(splits)):
        return row_folds(data, splits)
    pairs, whole = folds.fold_moments(CrossProducts, data, splits)
    return moment_folds(data, pairs, centred)._replace(
        moments=whole if centred else whole.uncentred()
    )


def _path_errors(whole: Any, test: Any, path: Solved) -> Array:
    """The weighted mean squared error of each fit on a test set; NaN if that has no weight."""
    if isinstance(test, Moments):
        sums, weight = test.squared_errors(path.dense(test.p), path.intercepts), test.weight
    else:
        used = path.coefs.any(axis=0)
        columns, coefs = path.columns[used], path.coefs[:, used]
        if type(whole.X) is Compressed:
            predicted = (as_scipy(whole.X, "csc")[:, columns][test] @ coefs.T).T + path.intercepts[
                :, None
            ]
        else:
            predicted = (
                predict(
                    whole.X[np.ix_(test, columns)], np.ascontiguousarray(coefs), path.intercepts
                )
                if used.any()
                else path.intercepts[:, None]
            )
        weights = whole.weights[test] if len(whole.weights) else np.ones(len(test))
        sums, weight = (
            (np.square(predicted - whole.y[test, 0]) * weights).sum(axis=1),
            weights.sum(),
        )
    return sums / weight if weight else np.full(len(sums), np.nan)


class _Leg(NamedTuple):
    """One fold's path over some alphas, for one penalty."""

    errors: Array
    path: Solved  # Only the last fit's coefficients are kept.
    headroom: Headroom | None


class Grid(NamedTuple):
    alphas: Array  # Falling.
    is_relative: bool  # To the alpha that first zeroes every coefficient.
    is_open: bool  # Whether the search may go on below the last.


def _goes_lower(errors: Array, headroom: Headroom) -> bool:
    """Whether a path of these errors, alphas × folds, should go on to smaller alphas."""
    means = np.nanmean(errors, axis=1)
    if means.argmin() == len(means) - 1 and headroom.is_noticeable(means.min()):
        return True
    # Between a loud column and the others, the error is level for decades and its least is chance.
    return headroom.is_significant(means.min())


def validate_elastic_net(
    splits: Folds[Data | Moments], penalties: list[Penalty], grid: Grid, verbose: Any
) -> tuple[Array, Array]:
    """The alphas for each penalty, and the test errors: penalties × alphas × folds."""
    alphas, count, p = (
        np.tile(grid.alphas, (len(penalties), 1)),
        len(splits.tests),
        size_of(splits.whole)[0],
    )
    for own, penalty in zip(alphas, penalties if grid.is_relative else [], strict=False):
        whole = working_sets(splits.moments or splits.whole, penalty)
        own[:] = scale_grid(own, [Descent(working_set, penalty) for working_set in whole], penalty)
    jobs = list(itertools.product(range(len(penalties)), range(count)))
    may_extend = grid.is_open and alphas.shape[1] > 1
    legs: list[_Leg] = []

    def run(job: int) -> _Leg:
        i, k = jobs[job]
        (working_set,) = working_sets(splits.training(k), penalties[i])
        descent = Descent(working_set, penalties[i], legs[job].path.dense(p)[0] if legs else None)
        path = descent.path(alphas[i, errors.shape[1] :])
        return _Leg(
            _path_errors(splits.whole, splits.tests[k], path),
            path._replace(coefs=path.coefs[-1:].copy()),
            descent.headroom() if may_extend and k == count - 1 else None,
        )

    # With few columns the time goes to Python, which threads only slow down.
    mapping: Any = threads.map_threads if p >= 150 else map
    errors, paths = np.empty((len(penalties), 0, count)), []
    with progress(verbose, len(jobs), "path") as advance:
        while errors.shape[1] < alphas.shape[1]:
            latest = []
            for leg in mapping(run, range(len(jobs))):
                latest.append(leg)
                advance(1)
            legs = latest
            paths += [leg.path for leg in legs]
            added = np.reshape([leg.errors for leg in legs], (len(penalties), count, -1))
            errors = np.concatenate([errors, added.swapaxes(1, 2)], axis=1)
            best = int(np.nanmean(errors, axis=2).min(axis=1).argmin())
            headroom = legs[best * count + count - 1].headroom
            is_above_floor = alphas[0, -1] > _LEAST_ALPHA * alphas[0, 0]
            if headroom and is_above_floor and _goes_lower(errors[best], headroom):
                decade = grid.alphas[1 : 1 + math.ceil((len(grid.alphas) - 1) / 3)]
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
