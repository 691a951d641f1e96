"""The parts of a model's squared error, by the bootstrap."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

# _safe_indexing is public in scikit-learn's reference, despite its name.
from sklearn.utils import _safe_indexing, indexable

from fastreg.data import options
from fastreg.data.arrays import as_targets, is_lazy, require_finite, require_one_target
from fastreg.data.labels import require_same_rows
from fastreg.diagnostics.records import BiasVariance
from fastreg.docstrings import documented
from fastreg.estimator_base.regressor import on_numbers
from fastreg.feedback import Advance, progress
from fastreg.jit.decorators import Array


def _as_vector(name: str, values: ArrayLike | None, n: int) -> Array:
    column = as_targets(values, n, name)
    require_one_target(column, "bias_variance")
    require_finite(name, column[:, 0])
    return column[:, 0]


class _Predictions(NamedTuple):
    """For each row that was left out more than once, its predictions in those rounds."""

    rows: Array
    counts: Array
    means: Array
    variances: Array  # Between the rounds, unbiased.
    noise_variances: Array  # Within a round, between its two signs of the noise.


class _Parts(NamedTuple):
    bias_squared: float
    variance: float
    noise: float
    error: float


def _refit(model: BaseEstimator, X: ArrayLike, drawn: Array, targets: Array, left: Array) -> Array:
    """Fit a copy of the model to the drawn rows and their targets, and predict the rows left."""
    # On a small array, scikit-learn's general indexing would cost more than the fit.
    train, test = (
        X.take(rows, 0) if type(X) is np.ndarray else _safe_indexing(X, rows)
        for rows in (drawn, left)
    )
    return np.ravel(copy.deepcopy(model).fit(train, targets).predict(test))


def _out_of_bag(
    model: Any, X: Any, y: Array, truth: Array | None, rounds: int, seed: int, advance: Advance
) -> _Predictions:
    """Fit bootstrap samples, and predict each row from those that left it out.

    Given the `truth`, every drawn row gets fresh noise: its own, with a random sign. Each sample
    is then fitted again with the signs reversed. In the mean of the two fits the noise cancels,
    wholly if the model is linear in y.
    """
    model, X = on_numbers(model, X)
    X = np.ascontiguousarray(X) if type(X) is np.ndarray else X  # Rows are quicker to draw so.
    n, generator = len(y), np.random.default_rng(seed)
    counts, means, squares, noise_squares = np.zeros((4, n))
    for _ in range(rounds):
        drawn = generator.integers(n, size=n)
        if len(left := np.flatnonzero(np.bincount(drawn, minlength=n) == 0)):
            if truth is None:
                predicted = _refit(model, X, drawn, y[drawn], left)
            else:
                noise = (y - truth)[drawn] * generator.choice((-1.0, 1.0), n)
                up = _refit(model, X, drawn, truth[drawn] + noise, left)
                predicted = (up + _refit(model, X, drawn, truth[drawn] - noise, left)) / 2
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


def _parts_about_truth(found: _Predictions, y: Array, truth: Array) -> _Parts:
    bias = _squared_offsets(found, truth).mean()
    variance = (found.variances + found.noise_variances).mean()
    bias = bias if bias > 1e-10 * variance else 0.0  # Any less is rounding.
    noise = np.square(y - truth).mean()
    return _Parts(bias, variance, noise, bias + variance + noise)


def _parts_of_sample(found: _Predictions, y: Array, noise: float) -> _Parts:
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
    return _Parts(max(floor - known, 0.0), error - floor, noise, error)


@documented()
def bias_variance(
    estimator: BaseEstimator,
    X: Any,
    y: ArrayLike,
    *,
    true_function: Callable[[Any], ArrayLike] | None = None,
    noise_variance: float | None = None,
    param_name: str | None = None,
    param_range: Iterable[Any] | None = None,
    n_rounds: int = 200,
    random_state: Any = None,
    verbose: bool = False,
) -> BiasVariance:
    """Split a model's squared error on unseen rows into bias, variance and noise.

    The model is fitted to bootstrap samples, and each row is judged by the fits that left it out.
    Data alone cannot tell noise from bias, so they separate only if you give the ``true_function``
    or the ``noise_variance``.

    With the ``true_function``, the parts describe a fit to as many fresh rows as X has. Without it
    they split the error of the bootstrap fits, which see 63% of the rows. The variance is then up
    to twice that of a fit to all the rows, and its split from the bias is approximate.

    Parameters
    ----------
    estimator : regressor
        Any scikit-learn regressor. It is copied, and not changed.
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
        The columns to fit on, in memory, in any form that the estimator takes.
    {y/one}
    true_function : callable, optional
        Takes X, and returns y without its noise. Each sample then gets fresh noise, and is fitted
        twice.
    noise_variance : float, optional
        The variance of the noise in y, if you know it but not the true function.
    param_name : str, optional
        A parameter of the estimator to vary, such as "degree" or "alpha".
    param_range : iterable, optional
        The values of that parameter. All of them see the same samples.
    n_rounds : int, default 200
        The number of bootstrap samples.
    {random_state, verbose}

    Returns
    -------
    BiasVariance
        The parts and their total. `fastreg.plot.bias_variance` draws them.

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> X = np.linspace(-2, 2, 200).reshape(-1, 1)
    >>> y = X[:, 0] ** 2 + (-1) ** np.arange(200)
    >>> parts = fastreg.bias_variance(
    ...     fastreg.PolynomialRegression(), X, y, true_function=np.square,
    ...     param_name="degree", param_range=[1, 2], random_state=0,
    ... )
    >>> parts.bias_squared.round(1), parts.noise.round(1)
    (array([1.5, 0. ]), array([1., 1.]))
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
    settings = [{}] if values is None else [{str(param_name): value} for value in values]
    models = [clone(estimator).set_params(**setting) for setting in settings]
    if not models:
        raise ValueError("param_range is empty")
    parts = []
    with progress(verbose, rounds * len(models), "fit") as advance:
        for model in models:
            found = _out_of_bag(model, X, y, truth, rounds, seed, advance)
            if truth is None:
                parts.append(_parts_of_sample(found, y, given))
            else:
                parts.append(_parts_about_truth(found, y, truth))
    bias, variance, noise, error = map(float, parts[0]) if values is None else np.array(parts).T
    return BiasVariance(bias, variance, noise, error, param_name, values)
