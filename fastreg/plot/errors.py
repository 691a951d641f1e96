"""Learning curves, and bias and variance."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from fastreg.diagnostics.records import BiasVariance, LearningCurve
from fastreg.docstrings import documented
from fastreg.plot.drawing import LITERAL, SHARED, labelled_axes


@documented(SHARED)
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
    ax = labelled_axes(ax, "training rows", "RMSE")
    for name, errors in (("training", curve.train_rmse), ("validation", curve.validation_rmse)):
        (line,) = ax.plot(curve.train_sizes, errors.mean(axis=1), label=name)
        spread = errors.min(axis=1), errors.max(axis=1)
        ax.fill_between(curve.train_sizes, *spread, color=line.get_color(), alpha=0.15, linewidth=0)
    # A few rows can give huge errors, which would flatten the rest.
    ax.set_ylim(0, min(ax.get_ylim()[1], 4 * curve.validation_rmse[-1].mean()) or None)
    ax.legend()
    return ax


@documented(SHARED)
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
    ax = labelled_axes(ax, parts.param_name or "part of the error", "squared error")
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
    ax.set_xticks(positions[::step], labels[::step], **LITERAL)
    least = np.min(parts.variance) or 1.0
    ax.set_yscale("symlog", linthresh=least)  # A bias may be zero.
    ax.set_ylim(bottom=-least / 10)
    ax.legend()
    return ax
