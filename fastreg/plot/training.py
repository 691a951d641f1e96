"""The progress of gradient descent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from fastreg.core.moments import cross_products_of
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.sgd.records import History
from fastreg.plot.drawing import SHARED, add_legend, labelled_axes, record_of


@documented(SHARED)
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
    result, ax = record_of(model), labelled_axes(ax, "epoch", "mean loss")
    losses = {"training": result.history.train_loss, "validation": result.history.validation_loss}
    for colour, (name, loss) in enumerate(losses.items()):
        if loss is not None:
            ax.plot(np.arange(1, len(loss) + 1), loss, color=f"C{colour}")[0].set_label(name)
    for best in () if result.best_epoch is None else np.ravel(result.best_epoch):
        ax.axvline(best + 1, color="C3", linestyle="--", label=f"best: epoch {best + 1}")
    ax.legend()
    return ax


def _trail(model: Any) -> Array:
    kept: History = record_of(model).history
    if kept.coef is None or kept.intercept is None or kept.coef.ndim != 2:
        raise ValueError("plot.descent needs fits of one target, made with keep_coefs=True")
    return np.column_stack([kept.coef, kept.intercept])


@documented(SHARED)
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
    result = record_of(first)
    data = result._training(X, y, None, result.n_features)[0]
    plane, names = ([0, 1] if result.n_features > 1 else [1, 0]), [*result.term_names, "intercept"]
    ax = labelled_axes(ax, names[plane[0]], names[plane[1]])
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
    add_legend(ax, lines, list(map(str, models)))
    return ax
