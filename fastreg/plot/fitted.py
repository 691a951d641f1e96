"""A fitted curve over its data."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import ndtri

from fastreg.data.arrays import require_one_target
from fastreg.data.reading import Reading, read
from fastreg.data.times import DATE, as_dates
from fastreg.docstrings import documented
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.models.local.records import LocalFit
from fastreg.plot.drawing import SHARED, labelled_axes, name_of, record_of, scatter


@documented(SHARED)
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
    result = record_of(model)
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
    ax = labelled_axes(ax, str(data.names[0]) if data.names else name_of(X, "x"), name_of(y, "y"))
    scatter(ax, shown(x), data.y[:, 0])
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
