"""Pictures. Each function takes a record or a fitted estimator, and returns the axes it drew on.

Needs the `plot` extra. Names are drawn as typed, and never read as formulas.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from scipy.special import ndtri

from fastreg.core.moments import cross_products_of
from fastreg.core.records import Path
from fastreg.data.arrays import as_targets, require_one_target
from fastreg.data.reading import Reading, read
from fastreg.data.times import DATE, as_dates
from fastreg.diagnostics.records import BiasVariance, LearningCurve
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.models.local.records import LocalFit
from fastreg.models.sgd.records import History
from fastreg.models.stagewise.records import StagewiseFit

_SHARED = """
model : record or fitted estimator
    Anything that has a ``predict`` method.
axes : matplotlib.axes.Axes
    The axes that were drawn on.
"""
_MOST_NAMED = 10  # Lines of a path that get a colour and a name.
_LITERAL = {"parse_math": False, "usetex": False}


def _axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    ax.set_xlabel(xlabel, **_LITERAL)
    ax.set_ylabel(ylabel, **_LITERAL)
    return ax


def _legend(ax: Axes, lines: list[Line2D], names: list[str], **placement: Any) -> None:
    # Set afterwards, since matplotlib drops a label that starts with an underscore.
    legend = ax.legend(lines, ["name"] * len(lines), **placement)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **_LITERAL)


def _record(model: Any) -> Any:
    """A fitted estimator's record, or the record itself."""
    if hasattr(model, "get_params"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
    return getattr(model, "result_", model)


def _scatter(ax: Axes, x: Array, y: Array) -> None:
    opacity = float(np.clip(300 / len(x), 0.03, 0.6))
    ax.scatter(x, y, s=12, color="0.3", alpha=opacity, linewidths=0, rasterized=len(x) > 5000)


def _name_of(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return default if name in (None, "") else str(name)


@documented(_SHARED)
def fit(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fitted curve over its one-column training data.

    Unpenalised least squares, polynomials and local regression also get a confidence band for the
    mean.

    Parameters
    ----------
    {model}
    X : array-like or data frame of shape (n_rows,) or (n_rows, 1)
        The column that was fitted.
    {y/one}
    sample_weight : array-like of shape (n_rows,), optional
        The weights that were fitted, which the band of a least-squares fit needs.
    level : float, default 0.95
        The confidence level of the band.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import fastreg
    >>> x, y = [0, 1, 2, 3, 4, 5], [0.2, 0.9, 4.3, 8.8, 16.1, 25.2]
    >>> ax = fastreg.plot.fit(fastreg.polynomial(x, y), x, y)
    >>> ax.get_legend_handles_labels()[1]
    ['fit', '95% confidence']
    """
    result = _record(model)
    data, intake = read(X, y, None, Reading(getattr(result, "missing", "raise"), sparse=None))
    if intake.encoding and intake.encoding.levels:
        raise ValueError("plot.fit draws along numbers or dates, but X holds categories")
    is_dated = intake.encoding is not None and DATE in (intake.encoding.times or {}).values()
    shown: Any = as_dates if is_dated else np.asarray
    require_one_target(data.y, "plot.fit")
    if data.shape[1] != 1:
        raise ValueError(
            f"plot.fit needs one column, and X has {data.shape[1]}: try plot.residuals"
        )
    x = data.X[:, 0]
    grid = np.linspace(x.min(), x.max(), 400)
    ax = _axes(ax, str(data.names[0]) if data.names else _name_of(X, "x"), _name_of(y, "y"))
    _scatter(ax, shown(x), data.y[:, 0])
    band = None
    if isinstance(result, LocalFit):
        curve, errors = result.predict(grid, return_std=True)
        band = curve[:, None] + errors[:, None] * ndtri([(1 - level) / 2, (1 + level) / 2])
    else:
        curve = np.ravel(model.predict(grid[:, None]))
    is_least_squares = isinstance(result, LeastSquaresFit) and result.is_unconstrained
    if is_least_squares and (result.rank or 0) + 1 < len(x):
        band = result.summary(X, y, sample_weight, level=level).intervals(grid).confidence
    (line,) = ax.plot(shown(grid), curve, label="fit")
    if band is not None:
        ax.fill_between(
            shown(grid), *band.T, color=line.get_color(), alpha=0.2, label=f"{level:.0%} confidence"
        )
    ax.legend()
    return ax


@documented(_SHARED)
def residuals(model: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw residuals against predictions, to show a curve or a spread that the model misses.

    Several targets share the one picture.

    Parameters
    ----------
    {model}
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
        The rows to predict, whether fitted or new.
    {y}
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import fastreg
    >>> x, y = [0, 1, 2, 3], [0, 1, 4, 9]
    >>> fastreg.plot.residuals(fastreg.ols(x, y), x, y).get_ylabel()
    'residual'
    """
    predicted = np.asarray(model.predict(X))
    observed = as_targets(y, len(predicted))
    ax = _axes(ax, "prediction", "residual")
    _scatter(ax, predicted.ravel(), observed.ravel() - predicted.ravel())
    ax.axhline(0.0, color="C3", linewidth=1)
    return ax


@documented(_SHARED)
def learning_curve(curve: LearningCurve, *, ax: Axes | None = None) -> Axes:
    """Draw the training and validation errors against the number of training rows.

    Each line is the mean over the folds, and is shaded from the least fold to the greatest.

    Parameters
    ----------
    curve : LearningCurve
        The result of `fastreg.learning_curve`.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> X = np.arange(50.0).reshape(-1, 1)
    >>> curve = fastreg.learning_curve(fastreg.Ridge(), X, np.sin(X[:, 0]))
    >>> fastreg.plot.learning_curve(curve).get_legend_handles_labels()[1]
    ['training', 'validation']
    """
    ax = _axes(ax, "training rows", "RMSE")
    for name, errors in (("training", curve.train_rmse), ("validation", curve.validation_rmse)):
        (line,) = ax.plot(curve.train_sizes, errors.mean(axis=1), label=name)
        spread = errors.min(axis=1), errors.max(axis=1)
        ax.fill_between(curve.train_sizes, *spread, color=line.get_color(), alpha=0.15, linewidth=0)
    # A few rows can give huge errors, which would flatten the rest.
    ax.set_ylim(0, min(ax.get_ylim()[1], 4 * curve.validation_rmse[-1].mean()) or None)
    ax.legend()
    return ax


@documented(_SHARED)
def path(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the coefficients as a penalty falls, or as a stagewise fit takes its steps.

    The ten that end largest are named, and the rest are grey.

    Parameters
    ----------
    model : Path, StagewiseFit or StagewiseRegressor
        A ridge, lasso or elastic-net path of one target, or a stagewise fit.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import fastreg
    >>> X, y = [[1, 0], [2, 1], [3, 0], [4, 1]], [1, 5, 3, 7]
    >>> fastreg.plot.path(fastreg.lasso_path(X, y)).get_xlabel()
    'alpha'
    """
    result = _record(model)
    if isinstance(result, StagewiseFit):
        every = max(1, result.n_iter // 1000)
        coefs = np.column_stack([np.zeros(result.n_features), result.path(every)])
        x = np.minimum(every * np.arange(coefs.shape[1]), result.n_iter)
        ax = _axes(ax, "step", "coefficient")
    elif isinstance(result, Path) and result.coefs.ndim == 2:
        x, coefs, ax = result.alphas, result.coefs, _axes(ax, "alpha", "coefficient")
        ax.set_xscale("log")
        ax.xaxis.set_inverted(True)
    else:
        raise TypeError("plot.path needs the Path of one target, or a stagewise fit")
    order = [j for j in np.argsort(-np.abs(coefs[:, -1]), kind="stable") if coefs[j].any()]
    if order[_MOST_NAMED:]:
        ax.plot(x, coefs[order[_MOST_NAMED:]].T, color="0.8", linewidth=0.6)
    if named := order[:_MOST_NAMED]:
        lines, terms = ax.plot(x, coefs[named].T), result.term_names
        beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        _legend(ax, lines, [terms[j] for j in named], frameon=False, fontsize="small", **beside)
    return ax


@documented(_SHARED)
def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated error against alpha or the bandwidth, and mark the choice.

    With several folds, the curve is shaded by one standard error. For the lasso and the elastic
    net, both the best alpha and the largest within one standard error of it are marked.

    Parameters
    ----------
    model : LassoCV, ElasticNetCV, RidgeCV, LocalRegression or LocalFit
        A fitted model that chose one alpha, or searched for its bandwidth.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> x = np.linspace(0, 6, 60)
    >>> fit = fastreg.local_fit(x, np.sin(x) + 0.3 * np.cos(1000 * x))
    >>> fastreg.plot.cv_curve(fit).get_ylabel()
    'leave-one-out MSE'
    """
    result = _record(model)
    if getattr(result, "bandwidths", None) is not None:
        x, scores = result.bandwidths[:, 0], result.loo_errors[:, None]
        marks = {"chosen": result.bandwidth[0]}
        first = "" if len(result.bandwidth) == 1 else " of the first column"
        ax = _axes(ax, f"bandwidth{first}", "leave-one-out MSE")
    elif hasattr(model, "mse_path_"):
        x, scores = model.alphas_, model.mse_path_
        if scores.ndim == 3:
            mix = list(model.l1_ratio).index(model.l1_ratio_)
            x, scores = x[mix] if x.ndim == 2 else x, scores[mix]
        marks = {"least error": model.alpha_min_, "one standard error": model.alpha_1se_}
        ax = _axes(ax, "alpha", "cross-validated MSE")
    elif getattr(model, "cv_scores_", np.empty(0)).ndim == 2:
        x, scores, marks = model.alphas_, model.cv_scores_, {"chosen": model.alpha_}
        ax = _axes(ax, "alpha", "cross-validated score")
    else:
        raise TypeError("plot.cv_curve needs a model that cross-validated one alpha or bandwidth")
    order = np.argsort(x)
    x, scores = x[order], scores[order][:, ~np.isnan(scores).all(axis=0)]
    mean, folds = scores.mean(axis=1), scores.shape[1]
    ax.plot(x, mean, ".-", markersize=3)
    if folds > 1:
        error = scores.std(axis=1, ddof=1) / np.sqrt(folds)
        ax.fill_between(x, mean - error, mean + error, alpha=0.2, linewidth=0)
    for (name, value), style in zip(marks.items(), ("--", ":"), strict=False):
        ax.axvline(value, color="C3", linestyle=style, label=f"{name}: {value:.3g}")
    ax.set_xscale("log")
    ax.legend()
    return ax


@documented(_SHARED)
def history(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the losses of gradient descent by epoch.

    With early stopping, the validation loss is drawn too, and the best epoch is marked.

    Parameters
    ----------
    model : SGDFit or SGDRegressor
        A fit by gradient descent.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> x = np.linspace(0, 1, 50)
    >>> fastreg.plot.history(fastreg.sgd(x, 2 * x + np.cos(99 * x), random_state=0)).get_xlabel()
    'epoch'
    """
    result, ax = _record(model), _axes(ax, "epoch", "mean loss")
    losses = {"training": result.history.train_loss, "validation": result.history.validation_loss}
    for colour, (name, loss) in enumerate(losses.items()):
        if loss is not None:
            ax.plot(np.arange(1, len(loss) + 1), loss, color=f"C{colour}")[0].set_label(name)
    for best in () if result.best_epoch is None else np.ravel(result.best_epoch):
        ax.axvline(best + 1, color="C3", linestyle="--", label=f"best: epoch {best + 1}")
    ax.legend()
    return ax


def _trail(model: Any) -> Array:
    kept: History = _record(model).history
    if kept.coef is None or kept.intercept is None or kept.coef.ndim != 2:
        raise ValueError("plot.descent needs fits of one target, made with keep_coefs=True")
    return np.column_stack([kept.coef, kept.intercept])


@documented(_SHARED)
def descent(models: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw the paths of gradient descent, epoch by epoch, over the contours of the squared error.

    The plane is that of the first two coefficients, or for one column that of the intercept and
    the slope. Other coefficients stay where the first fit ends.

    Parameters
    ----------
    models : SGDFit, SGDRegressor or dict
        A fit of one target made with ``keep_coefs=True``, or a dict of such fits by their labels.
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
        The columns that were fitted.
    {y/one}
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> x = np.linspace(0, 1, 50)
    >>> y = 2 * x + np.cos(99 * x)
    >>> ax = fastreg.plot.descent(fastreg.sgd(x, y, keep_coefs=True, random_state=0), x, y)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('intercept', 'x0')
    """
    models = models if isinstance(models, Mapping) else {"descent": models}
    trails, first = [_trail(model) for model in models.values()], next(iter(models.values()))
    result = _record(first)
    data = result._training(X, y, None, result.n_features)[0]
    plane, names = ([0, 1] if result.n_features > 1 else [1, 0]), [*result.term_names, "intercept"]
    ax = _axes(ax, names[plane[0]], names[plane[1]])
    visited = np.vstack(trails)[:, plane]
    margin = 0.2 * np.ptp(visited, axis=0) + 1e-9
    low, high = visited.min(axis=0) - margin, visited.max(axis=0) + margin
    grid = np.meshgrid(*np.linspace(low, high, 80).T)
    points = np.tile(trails[0][-1], (grid[0].size, 1))
    points[:, plane] = np.reshape(grid, (2, -1)).T
    errors = cross_products_of(data, True).squared_errors(points[:, :-1], points[:, -1])
    heights = np.sqrt(errors - errors.min()).reshape(grid[0].shape)
    ax.contour(*grid, heights, 15, colors="0.8", linewidths=0.7)
    lines = [ax.plot(*trail[:, plane].T, ".-", markersize=4, linewidth=1)[0] for trail in trails]
    _legend(ax, lines, list(map(str, models)))
    return ax


@documented(_SHARED)
def bias_variance(parts: BiasVariance, *, ax: Axes | None = None) -> Axes:
    """Draw the parts of a model's error, as bars, or as lines along a parameter's range.

    Parameters
    ----------
    parts : BiasVariance
        The result of `fastreg.bias_variance`.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> X = np.linspace(0, 3, 40).reshape(-1, 1)
    >>> parts = fastreg.bias_variance(
    ...     fastreg.Ridge(), X, np.sin(X[:, 0]), param_name="alpha", param_range=[1, 100]
    ... )
    >>> fastreg.plot.bias_variance(parts).get_legend_handles_labels()[1]
    ['bias² + noise', 'variance', 'total']
    """
    shown = {"bias²": parts.bias_squared, "variance": parts.variance, "noise": parts.noise}
    if np.isnan(parts.noise).any():
        shown = {"bias² + noise": parts.bias_squared, "variance": parts.variance}
    ax = _axes(ax, parts.param_name or "part of the error", "squared error")
    if parts.param_range is None:
        ax.bar(list(shown), list(shown.values()))
        return ax
    positions = range(len(parts.param_range))
    for name, values in {**shown, "total": parts.error}.items():
        ax.plot(positions, values, ".-", label=name)
    labels = [
        f"{value:.3g}" if isinstance(value, float) else str(value) for value in parts.param_range
    ]
    step = len(labels) // 12 + 1
    ax.set_xticks(positions[::step], labels[::step], **_LITERAL)
    least = np.min(parts.variance) or 1.0
    ax.set_yscale("symlog", linthresh=least)  # A bias may be zero.
    ax.set_ylim(bottom=-least / 10)
    ax.legend()
    return ax
