"""The parts of a model's squared error, by the bootstrap."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import mean_squared_error

# _safe_indexing is public in scikit-learn's reference, despite its name.
from sklearn.utils import _safe_indexing, indexable

from fastreg import options
from fastreg.estimators.base import Regressor
from fastreg.estimators.elastic_net import ElasticNet, Lasso
from fastreg.estimators.least_squares import LinearRegression, Ridge
from fastreg.estimators.polynomial import PolynomialRegression
from fastreg.feedback import progress
from fastreg.inputs import as_frame, as_targets, is_lazy, require_finite, require_one_target
from fastreg.kernels.jit import Array
from fastreg.results.curves import BiasVariance

# These take a bootstrap sample as weights, which spares copying it.
_WEIGHT_IS_REPEAT = LinearRegression, Ridge, Lasso, ElasticNet, PolynomialRegression


def _as_vector(name: str, values: Any, n: int) -> Array:
    column = as_targets(values, n, name)
    require_one_target(column, "bias_variance")
    require_finite(name, column[:, 0])
    return column[:, 0]


def _rows_of(X: Any, rows: Array) -> Any:
    return X.take(rows, 0) if type(X) is np.ndarray else _safe_indexing(X, rows)


def _out_of_bag(
    model: Any, X: Any, y: Array, rounds: int, seed: int, advance: Any
) -> tuple[Array, Array, Array]:
    """For each row: how often it was left out, and the mean and variance of its predictions."""
    if isinstance(model, Regressor) and as_frame(X) is not None:
        model, X = model._on_numbers(X)
    n, generator = len(y), np.random.default_rng(seed)
    unfitted, (counts, means, squares) = clone(model), np.zeros((3, n))
    for _ in range(rounds):
        drawn = generator.integers(n, size=n)
        repeats = np.bincount(drawn, minlength=n)
        left, fresh = np.flatnonzero(repeats == 0), copy.deepcopy(unfitted)
        if len(left):
            if type(model) in _WEIGHT_IS_REPEAT:
                predicted = fresh.fit(X, y, repeats).predict(X)[left]
            else:
                predicted = np.ravel(
                    fresh.fit(_rows_of(X, drawn), y[drawn]).predict(_rows_of(X, left))
                )
            change = predicted - means[left]
            counts[left] += 1
            means[left] += change / counts[left]
            squares[left] += change * (predicted - means[left])
        advance(1)
    return counts, means, squares / counts.clip(1)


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
    y = _as_vector("y", y, n)
    truth = y if true_function is None else _as_vector("true_function(X)", true_function(X), n)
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
            counts, means, variances = _out_of_bag(model, X, y, rounds, seed, advance)
            if not (judged := counts > 1).any():
                raise ValueError("no row was left out twice: give more rows, or raise n_rounds")
            variance, bias = (
                variances[judged].mean(),
                mean_squared_error(truth[judged], means[judged]),
            )
            noise = given if true_function is None else mean_squared_error(y[judged], truth[judged])
            bias = bias if noise_variance is None else max(bias - given, 0.0)
            parts.append(
                (bias, variance, noise, mean_squared_error(y[judged], means[judged]) + variance)
            )
    bias, variance, noise, error = map(float, parts[0]) if values is None else np.array(parts).T
    return BiasVariance(bias, variance, noise, error, param_name, values)
