"""Residuals, which show what a model misses."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from fastreg.data.arrays import as_targets
from fastreg.docstrings import documented
from fastreg.plot.drawing import SHARED, labelled_axes, scatter


@documented(SHARED)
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
    ax = labelled_axes(ax, "prediction", "residual")
    scatter(ax, predicted.ravel(), observed.ravel() - predicted.ravel())
    ax.axhline(0.0, color="C3", linewidth=1)
    return ax
