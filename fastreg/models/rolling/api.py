"""Rolling and expanding least squares."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastreg.data import options
from fastreg.data.arrays import as_data, require_one_target
from fastreg.docstrings import documented
from fastreg.models.rolling.records import RollingFits
from fastreg.models.rolling.routes import solve_windows


@documented()
def fit_rolling(
    X: ArrayLike,
    y: ArrayLike,
    window: int | None,
    *,
    alpha: float = 0.0,
    min_rows: int | None = None,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
) -> RollingFits:
    """Fit least squares, or ridge, to the window of rows that ends at each row.

    Each window minimises Σ weight·(y - X·coef - intercept)² + alpha·‖coef‖². A row that has left
    the window leaves no trace, so errors do not build up. A singular window gets the fit of least
    norm by a slower route, so drop a column that is redundant throughout.

    Parameters
    ----------
    {X/dense, y/one}
    window : int or None
        The number of rows in a window. With None, the window expands from the first row.
    alpha : float, default 0.0
        The strength of the ridge penalty.
    min_rows : int, optional
        A fit is NaN unless its window has this many rows of positive weight. By default it needs
        one for each coefficient, and a window that does not expand must also be full.
    {fit_intercept, sample_weight}

    Returns
    -------
    RollingFits
        A row of coefficients and an intercept for each row of X.

    Examples
    --------
    >>> import fastreg
    >>> fits = fastreg.fit_rolling([1, 2, 3, 4], [3, 5, 9, 10], window=2)
    >>> fits.coef[:, 0].round(3)
    array([nan,  2.,  4.,  1.])
    """
    alpha, centred = options.number("alpha", alpha), options.flag("fit_intercept", fit_intercept)
    data = as_data(X, y, sample_weight, sparse=None)
    require_one_target(data.y, "fit_rolling")
    n, p = data.shape
    length = n if window is None else options.integer("window", window, 1, n)
    if min_rows is not None:
        least = filled = options.integer("min_rows", min_rows, 1, length)
    else:
        filled = p + centred if window is None else length
        least = min(p + centred, filled)
    wanted = np.arange(n) >= filled - 1
    if not data.weights.all():
        counts = np.cumsum(data.weights > 0, dtype=np.int64)
        counts[length:] -= counts[:-length]
        wanted &= counts >= least
    fits = solve_windows(data, length, alpha, centred, wanted)
    return RollingFits(fits[:, :p], fits[:, p], data.names)
