"""Rolling and expanding least squares."""

from typing import Any

import numpy as np

from fastreg.data import options
from fastreg.data.arrays import as_data, require_one_target
from fastreg.models.rolling.records import RollingFits
from fastreg.models.rolling.routes import solve_windows


def fit_rolling(
    X: Any,
    y: Any,
    window: int | None,
    *,
    alpha: float = 0.0,
    min_rows: int | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
) -> RollingFits:
    """Fit `ols`, or `ridge` at `alpha`, to the `window` rows that end at each row.

    With `window=None` the window expands from the first row. A fit is NaN unless its window has
    `min_rows` rows of positive weight. By default it needs one for each coefficient, and a window
    that does not expand must be full.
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
