"""Cross-validation of ridge and the elastic net, given the folds."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fastreg.algebra import folds
from fastreg.algebra.columns import predict, r_squared
from fastreg.algebra.elastic_net import Descent, Penalty, Solved, geometries
from fastreg.algebra.factors import as_factored
from fastreg.algebra.least_squares import Objective
from fastreg.algebra.moments import CrossProducts, Kind, Moments, QRFactor, merge
from fastreg.algebra.spectrum import decompose, for_scores
from fastreg.feedback import progress
from fastreg.inputs import Data, as_scipy
from fastreg.kernels import threads
from fastreg.kernels.jit import Array
from fastreg.kernels.storage import Compressed
from fastreg.solvers.elastic_net import report_shortfall, scale_grid
from fastreg.solvers.sources import Source, size_of

Training = TypeVar("Training", bound=Data | Moments, covariant=True)


class Folds(NamedTuple, Generic[Training]):
    """All the data, and for each split what to train on and what to test on: moments, or rows."""

    whole: Source
    training: Callable[[int], Training]
    tests: Sequence[Array | Moments]

    def test_weight(self, test: Array | Moments) -> float:
        if isinstance(test, Moments):
            return test.weight
        assert isinstance(self.whole, Data)
        return float(self.whole.weights[test].sum()) if len(self.whole.weights) else len(test)


def _moment_folds(whole: Source, pairs: list[tuple[Kind, Kind]], centred: bool) -> Folds[Kind]:
    if not all(train.weight for train, _ in pairs):
        raise ValueError("cv: a split has zero sample_weight in all its training rows")
    trains = [train if centred else train.uncentred() for train, _ in pairs]
    return Folds(whole, trains.__getitem__, [test for _, test in pairs])


def _row_folds(data: Data, splits: list[folds.Split]) -> Folds[Data]:
    return Folds(
        data, lambda k: folds.training_data(data, splits[k][0]), [test for _, test in splits]
    )


def partition_folds(parts: list[QRFactor], centred: bool) -> Folds[QRFactor]:
    """Folds that each test one part, and train on all the others."""
    whole, pairs = merge(parts), list(zip(folds.leave_each_out(parts), parts, strict=True))
    return _moment_folds(whole if centred else whole.uncentred(), pairs, centred)


def elastic_net_folds(
    data: Data, splits: list[folds.Split], centred: bool
) -> Folds[Data | Moments]:
    if type(data.X) is Compressed or not folds.suits_moments(data, len(splits)):
        return _row_folds(data, splits)
    return _moment_folds(data, folds.fold_moments(CrossProducts, data, splits)[0], centred)


def ridge_folds(data: Data, splits: list[folds.Split], centred: bool) -> Folds[Source]:
    if not folds.suits_moments(data, len(splits)):
        return _row_folds(data, splits)
    quick = _moment_folds(data, folds.fold_moments(CrossProducts, data, splits)[0], centred)
    trains = [factor for k in range(len(splits)) if (factor := as_factored(quick.training(k)))]
    if len(trains) == len(splits):
        return Folds(data, trains.__getitem__, quick.tests)
    return _moment_folds(data, folds.fold_moments(QRFactor, data, splits)[0], centred)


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


def validate_elastic_net(
    splits: Folds[Data | Moments],
    penalties: list[Penalty],
    grid: Array,
    relative: bool,
    verbose: Any,
) -> tuple[Array, Array]:
    """The alphas for each penalty, and the test errors: penalties × alphas × folds."""
    grids = [grid] * len(penalties)
    if relative:
        for i, penalty in enumerate(penalties):
            grids[i] = scale_grid(
                grid, [Descent(g, penalty) for g in geometries(splits.whole, penalty)], penalty
            )

    def run(job: tuple[int, int]) -> tuple[Solved, Array]:
        i, k = job
        (geometry,) = geometries(splits.training(k), penalties[i])
        path = Descent(geometry, penalties[i]).path(grids[i])
        return path._replace(coefs=np.empty(0)), _path_errors(splits.whole, splits.tests[k], path)

    jobs = list(itertools.product(range(len(penalties)), range(len(splits.tests))))
    # With few columns the time goes to Python, which threads only slow down.
    mapping: Any = threads.map_threads if size_of(splits.whole)[0] >= 150 else map
    paths, errors = [], []
    with progress(verbose, len(jobs), "path") as advance:
        for path, error in mapping(run, jobs):
            paths.append(path)
            errors.append(error)
            advance(1)
    report_shortfall(paths)
    return np.array(grids), np.reshape(errors, (len(penalties), -1, len(grid))).swapaxes(1, 2)


def one_standard_error(errors: Array) -> tuple[int, int]:
    """Of falling alphas × folds: the best alpha, and the largest within a standard error of it."""
    errors = errors[:, ~np.isnan(errors[0])]
    means, count = errors.mean(axis=1), errors.shape[1]
    best = int(means.argmin())
    margin = errors[best].std(ddof=1) / np.sqrt(count) if count > 1 else 0.0
    return best, int((means <= means[best] + margin).argmax())


def ridge_paths(
    splits: Folds[Source], objective: Objective, alphas: Array
) -> Iterator[tuple[Array, Array]]:
    """Each split's coefficients, targets × alphas × columns, and intercepts."""
    for k in range(len(splits.tests)):
        yield decompose(splits.training(k), objective, for_scores(alphas)).path(alphas)


def fold_r_squared(test: Moments, coefs: Array, intercepts: Array) -> Array:
    """R² on the test moments, targets × alphas."""
    rss = np.array([test.squared_errors(coefs[t], intercepts[t], t) for t in range(test.k)])
    return r_squared(rss, test.squares[test.p :, None])
