"""Least squares in windows: by rows, by time, or by forgetting."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.many import read_groups, without_gaps
from fastreg.data import options
from fastreg.data.designs import EVERY
from fastreg.data.keys import Keys
from fastreg.data.labels import require_same_rows
from fastreg.data.reading import Reading, read
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.rolling.clock import as_limit, as_span, read_times
from fastreg.models.rolling.problem import Problem, copy_columns, in_order
from fastreg.models.rolling.records import RollingFits
from fastreg.models.rolling.routes import solve_windows
from fastreg.models.rolling.statistics import share_among_ties

Span = float | datetime.timedelta | np.timedelta64


def _arranged(
    n: int, groups: Any, times: Array | None, drops: bool
) -> tuple[Keys | None, Array, Array]:
    """Any keys, the rows that have a key and a time in order of group, and the groups' bounds."""
    keys, rows, bounds = None, EVERY, np.array([0, n])
    if groups is not None:
        keys, rows, bounds = read_groups(groups, n, drops)
    if times is not None and times.dtype.kind != "i" and (gaps := np.isnan(times)).any():
        if not drops:
            raise ValueError(f"times has a missing value at row {gaps.argmax()}")
        rows, bounds = without_gaps(gaps, rows, bounds) if bounds[-1] else (rows, bounds)
    if not bounds[-1]:
        raise ValueError("every row has a missing key or time, so none is left to fit")
    return keys, rows, bounds


def _as_window(window: Any, times: Array | None) -> int | float | None:
    if window is None:
        return None
    if times is None and not isinstance(window, datetime.timedelta | np.timedelta64):
        return options.integer("window", window)
    return as_limit(as_span("window", window, times), times is None or times.dtype.kind != "f")


@documented()
def fit_rolling(
    X: ArrayLike,
    y: ArrayLike,
    window: Span | None = None,
    *,
    groups: Any = None,
    times: Any = None,
    half_life: Span | None = None,
    alpha: float = 0.0,
    min_rows: int | None = None,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    missing: str = "raise",
    unseen: str = "average",
) -> RollingFits:
    """Fit least squares, or ridge, to the window of rows that ends at each row.

    Each window minimises Σ weight·(y - X·coef - intercept)² + alpha·‖coef‖². A row that has left
    the window leaves no trace, so errors do not build up. A singular window gets the fit of least
    norm by a slower route, so drop a column that is redundant throughout.

    Parameters
    ----------
    {X/dense, y}
    window : int, float or timedelta, optional
        The number of rows in a window, or with ``times``, its length of time. By default the window
        expands from the first row.
    groups : array-like or data frame of shape (n_rows,) or (n_rows, n_keys), optional
        Keys, as in ``fit_groups``. Each group has windows of its own. Groups may be interleaved.
    times : array-like of shape (n_rows,), optional
        Numbers, dates or durations, sorted within each group. The window at time t is then
        (t - window, t], which rows of the same time share. ``window`` and ``half_life`` are in the
        units of numbers. For dates and durations they are timedeltas, or numbers of days.
    half_life : float or timedelta, optional
        The age, in rows or in time, at which a row's weight has halved. A row leaves the window
        after 500 half-lives, if it has not before.
    alpha : float, default 0.0
        The strength of the ridge penalty.
    min_rows : int, optional
        A fit is NaN unless its window has this many rows of positive weight. By default it needs
        one for each coefficient, and a window of so many rows must also be full.
    {fit_intercept, sample_weight}
    missing : {"raise", "drop"}, default "raise"
        With "drop", a row with a missing number is left out of the fits but keeps its place in the
        windows. A gap in a target affects that target alone. A row with no key or time gets NaN.
    {unseen}

    Returns
    -------
    RollingFits
        The coefficients, intercept and statistics for each row of X, in the order of X.

    Examples
    --------
    >>> import fastreg
    >>> fits = fastreg.fit_rolling([1, 2, 3, 4], [3, 5, 9, 10], window=2)
    >>> fits.coef[:, 0].round(3)
    array([nan,  2.,  4.,  1.])
    """
    alpha, centred = options.number("alpha", alpha), options.flag("fit_intercept", fit_intercept)
    require_same_rows(X=X, y=y, sample_weight=sample_weight, groups=groups, times=times)
    reading = Reading(missing, unseen, centred, penalised=bool(alpha), sparse=None)
    data, intake = read(X, y, sample_weight, reading, keeps_gaps=True)
    (n, p), drops = data.shape, missing == "drop"
    clock = None if times is None else read_times(times, n)
    stamps = None if clock is None else clock.values
    span = _as_window(window, stamps)
    half = None if half_life is None else float(as_span("half_life", half_life, stamps))
    length = int(span) if span and clock is None else None
    if min_rows is not None:
        least, filled = options.integer("min_rows", min_rows, 1, length or 2**62), 1
    else:
        least, filled = min(p + centred, length or p + 1), length or 1
    keys, rows, bounds = _arranged(n, groups, stamps, drops)
    problem = Problem(
        p=p,
        columns=copy_columns(data, rows, drops),
        weights=in_order(data.weights, rows) if len(data.weights) else np.empty(0),
        times=np.empty(0) if stamps is None else in_order(stamps, rows),
        rows=rows,
        n_given=n,
        bounds=bounds,
        window=span,
        half_life=half,
        alpha=alpha,
        centred=centred,
        least=least,
        filled=filled,
    )
    ties = EVERY if clock is None else problem.ties()
    fits = solve_windows(problem, problem.series(), describes=False).fits
    share_among_ties(problem, ties, fits)
    fits = fits[:, 0] if fits.shape[1] == 1 else fits
    record = RollingFits(
        coef=fits[..., :p],
        intercept=fits[..., p],
        feature_names=data.names,
        keys=None if keys is None else keys.distinct(),
        key_names=None if keys is None else keys.names,
        time_name=None if clock is None else clock.name,
        time_zone=None if clock is None else clock.zone,
        inputs=problem._asdict(),
    )
    return intake.stamp(record)
