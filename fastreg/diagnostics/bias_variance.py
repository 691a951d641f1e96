"""The parts of a model's squared error, by the bootstrap."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

# _safe_indexing is public in scikit-learn's reference, despite its name.
from sklearn.utils import _safe_indexing, indexable

from fastreg.data import options
from fastreg.data.arrays import as_frame, as_targets, is_lazy, require_finite, require_one_target
from fastreg.data.labels import require_same_rows
from fastreg.diagnostics.records import BiasVariance
from fastreg.estimator_base.regressor import Regressor
from fastreg.feedback import Advance, progress
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.estimators import ElasticNet, Lasso
from fastreg.models.least_squares.estimators import LinearRegression
from fastreg.models.polynomial.estimators import PolynomialRegression
from fastreg.models.ridge.estimators import Ridge

# These take a bootstrap sample as weights, which spares copying it.
_WEIGHT_IS_REPEAT = LinearRegression, Ridge, Lasso, ElasticNet, PolynomialRegression


def _as_vector(name: str, values: Any, n: int) -> Array:
    column = as_targets(values, n, name)
    require_one_target(column, "bias_variance")
    require_finite(name, column[:, 0])
    return column[:, 0]


def _rows_of(X: Any, rows: Array) -> Any:
    return X.take(rows, 0) if type(X) is np.ndarray else _safe_indexing(X, rows)


class _Predictions(NamedTuple):
    """Of each row that was left out more than once, over the rounds that left it out."""

    rows: Array
    counts: Array
    means: Array
    variances: Array  # Between the rounds, unbiased.
    noise_variances: Array  # Within a round, between its two signs of the noise.


def _refit(model: Any, X: Any, drawn: Array, targets: Array, left: Array) -> Array:
    """Fit a copy of the model to the drawn rows and their targets, and predict the rows left."""
    fresh, n = copy.deepcopy(model), len(drawn)
    if type(model) not in _WEIGHT_IS_REPEAT:
        return np.ravel(fresh.fit(_rows_of(X, drawn), targets).predict(_rows_of(X, left)))
    repeats = np.bincount(drawn, minlength=n)
    y = np.bincount(drawn, targets, n) / repeats.clip(1)
    return fresh.fit(X, y, repeats).predict(X)[left]


def _out_of_bag(
    model: Any, X: Any, y: Array, truth: Array | None, rounds: int, seed: int, advance: Advance
) -> _Predictions:
    """Given the `truth`, every drawn row gets fresh noise: its own, with a random sign.

    Each sample is then fitted again with the signs reversed. In the mean of the two fits the noise
    cancels, wholly if the model is linear in y.
    """
    if isinstance(model, Regressor) and as_frame(X) is not None:
        model, X = model._on_numbers(X)
    n, generator = len(y), np.random.default_rng(seed)
    model, (counts, means, squares, noise_squares) = clone(model), np.zeros((4, n))
    for _ in range(rounds):
        drawn = generator.integers(n, size=n)
        if len(left := np.flatnonzero(np.bincount(drawn, minlength=n) == 0)):
            if truth is None:
                predicted = _refit(model, X, drawn, y[drawn], left)
            else:
                noise = (y - truth)[drawn] * generator.choice((-1.0, 1.0), n)
                up, down = (
                    _refit(model, X, drawn, truth[drawn] + e, left) for e in (noise, -noise)
                )
                predicted = (up + down) / 2
                noise_squares[left] += np.square(up - predicted)
            change = predicted - means[left]
            counts[left] += 1
            means[left] += change / counts[left]
            squares[left] += change * (predicted - means[left])
        advance(1)
    if not len(rows := np.flatnonzero(counts > 1)):
        raise ValueError("no row was left out twice: give more rows, or raise n_rounds")
    require_finite("the estimator's prediction", means)
    counts = counts[rows]
    return _Predictions(
        rows, counts, means[rows], squares[rows] / (counts - 1), noise_squares[rows] / counts
    )


def _squared_offsets(found: _Predictions, target: Array) -> Array:
    """How far each mean prediction is from the target, less what endless rounds would remove."""
    return np.square(found.means - target[found.rows]) - found.variances / found.counts


def _parts_about_truth(found: _Predictions, y: Array, truth: Array) -> tuple[float, ...]:
    bias = _squared_offsets(found, truth).mean()
    variance = (found.variances + found.noise_variances).mean()
    bias = bias if bias > 1e-10 * variance else 0.0  # Any less is rounding.
    noise = np.square(y - truth).mean()
    return bias, variance, noise, bias + variance + noise


def _parts_of_sample(found: _Predictions, y: Array, noise: float) -> tuple[float, ...]:
    """Split the error that was measured. `noise` is NaN if unknown.

    All the fits share one sample, so their mean has a variance of its own, which is no bias. The
    bootstrap's premise is that it equals the variance among the fits. That is least sure at rows
    where it is large, so each row counts by the precision of its estimate.
    """
    offsets = _squared_offsets(found, y)
    error = (offsets + found.variances).mean()
    scale = np.median(np.abs(offsets)) + np.abs(offsets).mean() or 1.0
    weights = (1 + found.variances / scale) ** -2.0
    known = 0.0 if np.isnan(noise) else noise
    floor = max(np.average(offsets - found.variances, weights=weights), 0.0)
    floor = min(floor, offsets.mean().clip(0.0))
    return max(floor - known, 0.0), error - floor, noise, error


def bias_variance(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    true_function: Callable[[Any], Any] | None = None,
    noise_variance: float | None = None,
    param_name: str | None = None,
    param_range: Any = None,
    n_rounds: int = 200,
    random_state: Any = None,
    verbose: bool = False,
) -> BiasVariance:
    """Refit on `n_rounds` bootstrap samples, and judge each row by the fits that left it out.

    Data alone cannot tell noise from bias. They separate only if you give the `true_function` of X
    or the `noise_variance`; otherwise `bias_squared` includes the noise, and `noise` is NaN.
    With the `true_function`, each sample gets fresh noise about it, and is fitted twice.
    With `param_name` and `param_range`, each part has an entry for each value.
    """
    rounds, seed = options.integer("n_rounds", n_rounds, 2), options.seed_from(random_state)
    if (param_name is None) != (param_range is None):
        raise ValueError("param_name and param_range must be given together")
    if true_function is not None and noise_variance is not None:
        raise ValueError("give true_function or noise_variance, not both")
    given = np.nan if noise_variance is None else options.number("noise_variance", noise_variance)
    if is_lazy(X):
        raise TypeError("bias_variance needs X in memory: call X.compute() first")
    (X,) = indexable(X)
    n = X.shape[0] if hasattr(X, "shape") else len(X)
    expected = None if true_function is None else true_function(X)
    require_same_rows(**{"X": X, "y": y, "true_function(X)": expected})
    y = _as_vector("y", y, n)
    truth = None if true_function is None else _as_vector("true_function(X)", expected, n)
    values = None if param_range is None else list(param_range)
    models = (
        [estimator]
        if values is None
        else [clone(estimator).set_params(**{str(param_name): v}) for v in values]
    )
    if not models:
        raise ValueError("param_range is empty")
    parts = []
    with progress(verbose, rounds * len(models), "fit") as advance:
        for model in models:
            found = _out_of_bag(model, X, y, truth, rounds, seed, advance)
            parts.append(
                _parts_of_sample(found, y, given)
                if truth is None
                else _parts_about_truth(found, y, truth)
            )
    bias, variance, noise, error = map(float, parts[0]) if values is None else np.array(parts).T
    return BiasVariance(bias, variance, noise, error, param_name, values)
