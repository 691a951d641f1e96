"""Residuals, which show what a model misses."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from fastreg.data.arrays import as_targets, is_lazy
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.plot.drawing import LITERAL, SHARED, labelled_axes, record_of, scatter

_MOST_MARKED = 5


def _mark_influential(ax: Axes, fit: Any, data: tuple[Any, ...], points: Array) -> None:
    """Ring and name the rows of greatest Cook's distance, among those past the usual 4 / n."""
    if not isinstance(fit, LeastSquaresFit) or np.ndim(fit.coef) > 1 or is_lazy(data[0]):
        return
    try:
        found = fit.influence(*data)
    except ValueError:  # The rows are new, or the fit has a penalty.
        return
    distances = np.where(found.leverage == 1, np.inf, found.cooks_distance)
    rows = np.flatnonzero(distances > 4 / np.count_nonzero(found.leverage >= 0))
    rows = rows[np.argsort(-distances[rows], kind="stable")[:_MOST_MARKED]]
    if not len(rows):
        return
    label = "largest Cook's distance"
    ax.scatter(*points[rows].T, s=60, facecolors="none", edgecolors="C3", label=label)
    names = rows if found.row_labels is None else found.row_labels[rows]
    for name, point in zip(names, points[rows], strict=True):
        ax.annotate(str(name), point, (5, 5), textcoords="offset points", color="C3", **LITERAL)
    ax.legend(loc="best" if len(points) < 10_000 else "upper right")


@documented(SHARED)
def residuals(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw residuals against predictions, to show a curve or a spread that the model misses.

    For a least-squares fit to one target, given the rows that it was fitted to, up to five rows are
    ringed and named: those of greatest Cook's distance, if it is over 4 / n_rows. Several targets
    share the one picture. A row that has no prediction or no y is left out.

    Parameters
    ----------
    {model}
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
        The rows to predict, whether fitted or new.
    {y}
    sample_weight : array-like of shape (n_rows,), optional
        The weights of the fit, if it had any. Only Cook's distance uses them.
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
    y = np.ma.filled(y * 1.0, np.nan) if isinstance(y, np.ma.MaskedArray) else y
    observed = as_targets(y, len(predicted))
    points = np.column_stack([predicted.ravel(), observed.ravel() - predicted.ravel()])
    ax = labelled_axes(ax, "prediction", "residual")
    scatter(ax, *points[~np.isnan(points[:, 1])].T)
    _mark_influential(ax, record_of(model), (X, y, sample_weight), points)
    ax.axhline(0.0, color="C3", linewidth=1)
    return ax
