"""Locally weighted regression and lowess."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.data import options
from fastreg.data.arrays import Data, require_one_target
from fastreg.data.labels import ByColumn, by_label
from fastreg.data.reading import Reading, read
from fastreg.data.times import as_days, time_kind
from fastreg.docstrings import documented
from fastreg.feedback import progress
from fastreg.jit.decorators import Array
from fastreg.models.local.bandwidth import search_bandwidth
from fastreg.models.local.kernels.weights import KERNELS
from fastreg.models.local.records import LocalFit
from fastreg.models.local.robust import resist_outliers
from fastreg.models.local.routes import Route, choose_route, fit_sliding
from fastreg.models.local.smoother import Method, Smoother, rows_in_span
from fastreg.models.local.windows import Window


def _used_rows(data: Data) -> tuple[Array, Array, Array]:
    """Float64 copies of the rows of positive weight."""
    X, y, weights = data.rows
    if len(weights):
        data.require_finite()
        kept = np.flatnonzero(weights)
        X, y, weights = X[kept].astype(np.float64, copy=False), y[kept], weights[kept]
    else:
        X, y, weights = X.astype(np.float64, "C"), y.copy(), np.ones(len(y))
    if not (np.abs(X).max() <= 1e140 and np.abs(y).max() <= 1e140):
        data.refuse_values()
    return X, y, weights


def _in_days(width: Any) -> Any:
    return as_days(array) if time_kind(array := np.asarray(width)) else width


@documented()
def local_fit(
    X: ArrayLike,
    y: ArrayLike,
    bandwidth: ByColumn = "auto",
    kernel: str = "gaussian",
    *,
    degree: int = 1,
    span: float | None = None,
    iterations: int = 0,
    interpolate: bool = False,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    verbose: bool = False,
    missing: str = "raise",
    unseen: str = "average",
) -> LocalFit:
    """Prepare a local regression, which fits a weighted polynomial around each query.

    The prediction at a query q is f(q), for the polynomial f that minimises
    ``Σ weight·kernel(‖x - q‖)·(y - f(x))²``. This function chooses the bandwidth and finds any
    outliers. The fits themselves are made by `LocalFit.predict`.

    Unless you give a bandwidth, a neighbourhood widens where too few rows are near the query, and
    a wide gap in one column is bridged by a straight line between the fits at its ends.

    Parameters
    ----------
    {X/dense, y}
    bandwidth : "auto", float, array-like or dict, default "auto"
        The kernel's width k, in the units of X: one number, or one for each column, by position or
        by label. Along dates it is in days, or is a timedelta.
        "auto" scales each column by its standard deviation, and minimises the
        leave-one-out error of all but isolated rows, or of a fixed sample of 2,000 if there are
        more. Several targets share one bandwidth.
    kernel : {"gaussian", "exponential", "tricube", "epanechnikov"}, default "gaussian"
        At a distance d, these weigh a row by exp(-d²/2k²), exp(-d/2k²), (1 - (d/k)³)³ and
        1 - (d/k)². The last two give no weight beyond k.
    degree : {0, 1, 2}, default 1
        Whether to fit a local mean, line or quadratic. A slope that a neighbourhood cannot
        determine is dropped.
    span : float, optional
        A share of the rows, above 0 and at most 1, in place of a bandwidth. The kernel's width at
        each query is then the distance that takes in the nearest ``floor(span * n_rows)`` rows,
        measured in the columns as given.
    iterations : int, default 0
        Rounds of Cleveland's (1979) reweighting, which discounts rows with large residuals.
    interpolate : bool, default False
        Whether to fit exactly only at some of the rows, about a quarter of a neighbourhood's radius
        apart, and to interpolate between them. That is far quicker for wide neighbourhoods of many
        rows. A query far from those rows, or where rows are scarce, still gets an exact fit.
    fit_intercept : bool, default True
        If False, each local line passes through the origin, unless X has a constant column. That
        needs ``degree=1``.
    {sample_weight, verbose}
    {missing, unseen}

    Returns
    -------
    LocalFit
        A copy of the rows, with the rule for weighting them.

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> x = np.linspace(0, 6, 100)
    >>> fit = fastreg.local_fit(x, np.sin(x), bandwidth=0.3, degree=2)
    >>> fit.predict([1.57, 4.71]).round(2)
    array([ 1., -1.])
    """
    kernel = options.choice("kernel", kernel, KERNELS)
    degree = options.integer("degree", degree, 0, 2)
    iterations = options.integer("iterations", iterations, 0, 1000)
    interpolate = options.flag("interpolate", interpolate)
    automatic = isinstance(bandwidth, str) and options.choice("bandwidth", bandwidth, ("auto",))
    if span is not None:
        span = options.number("span", span, 0.0, 1.0, above=True)
        if not automatic:
            raise ValueError("give bandwidth or span, not both")
    data, intake = read(X, y, sample_weight, Reading(missing, unseen, sparse=None))
    widths = candidates = errors = robustness = None
    if not automatic:
        bandwidth = by_label(
            "bandwidth", intake.by_term(bandwidth, "bandwidth"), data.names, data.shape[1]
        )
        given = list(map(_in_days, bandwidth)) if type(bandwidth) is list else _in_days(bandwidth)
        widths = options.several("bandwidth", given, 1e-75, 1e75, length=data.shape[1])
    X, y, weights = _used_rows(data)
    through_origin = not (
        options.flag("fit_intercept", fit_intercept)
        or ((X[0] == X).all(axis=0) & (X[0] != 0)).any()
    )
    if through_origin and degree != 1:
        raise ValueError(f"fit_intercept=False needs degree=1, not {degree}")
    method = Method(kernel, degree, through_origin)
    if automatic and span is None:
        with progress(verbose, 0, "bandwidth") as advance:
            widths, candidates, errors = search_bandwidth(X, y, weights, method, advance)
    if iterations:
        robustness, gains = np.empty(y.shape), method.gains(X, widths)
        window = Window(span, interpolates=interpolate)
        for t, target in enumerate(y.T):
            plain = Smoother(X, target[:, None], weights, gains, method)
            robustness[plain.order, t] = resist_outliers(plain, window, iterations)
    fit = LocalFit(
        X, y, weights, None, *method, widths, span, candidates, errors, robustness, interpolate
    )
    return intake.stamp(fit)


@documented(local_fit, LocalFit.predict)
def lwlr(
    X: ArrayLike,
    y: ArrayLike,
    X_query: ArrayLike,
    bandwidth: ByColumn = "auto",
    kernel: str = "gaussian",
    *,
    degree: int = 1,
    span: float | None = None,
    iterations: int = 0,
    interpolate: bool = False,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    return_std: bool = False,
    return_slopes: bool = False,
    verbose: bool = False,
    missing: str = "raise",
    unseen: str = "average",
) -> Any:
    """Locally weighted linear regression: fit a line around each query, and predict there.

    The prediction at a query q is f(q), for the polynomial f that minimises
    ``Σ weight·kernel(‖x - q‖)·(y - f(x))²``. This is `local_fit` followed by `LocalFit.predict`.
    To predict more than once, keep the `local_fit`, which searches for its bandwidth only once.

    Parameters
    ----------
    {X, y}
    X_query : array-like or data frame of shape (n_queries, n_columns)
        Where to predict. A frame's columns are matched by name.
    {bandwidth, kernel, degree, span, iterations, interpolate, fit_intercept, sample_weight}
    {return_std, return_slopes, verbose}
    {missing, unseen}

    Returns
    -------
    {values, standard_errors, slopes}

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> x = np.linspace(0, 4, 81)
    >>> values, slopes = fastreg.lwlr(x, x**2, [1.0, 3.0], bandwidth=0.1, return_slopes=True)
    >>> values.round(2), slopes[:, 0].round(2)
    (array([1.01, 9.01]), array([2., 6.]))
    """
    fit = local_fit(
        X,
        y,
        bandwidth,
        kernel,
        degree=degree,
        span=span,
        iterations=iterations,
        interpolate=interpolate,
        fit_intercept=fit_intercept,
        sample_weight=sample_weight,
        verbose=verbose,
        missing=missing,
        unseen=unseen,
    )
    return fit._predict("X_query", X_query, return_std, return_slopes, verbose)


@documented()
def lowess(
    x: ArrayLike,
    y: ArrayLike,
    frac: float = 2 / 3,
    iterations: int = 3,
    *,
    delta: float = 0.0,
    x_new: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    missing: str = "raise",
) -> Array:
    """Smooth a scatter plot by Cleveland's (1979) robust locally weighted regression.

    Each value comes from a line through the nearest points, weighted by the tricube of their
    distance. Points with large residuals are then discounted, and the lines are fitted again.
    The values equal statsmodels', except where that would discount a whole
    neighbourhood or carry a slope across a wide gap.

    Parameters
    ----------
    x : array-like of shape (n_rows,)
        The one column to smooth along, in any order. For several columns, use `lwlr`.
    {y/one}
    frac : float, default 2/3
        The share of the points in each neighbourhood, rounded down to at least 2 points. More is
        smoother. It is the ``span`` of `lwlr`, under its customary name.
    iterations : int, default 3
        Rounds of reweighting against outliers. With 0, no point is discounted.
    delta : float, default 0.0
        If above 0, lines are fitted only at points about this far apart, and the values between
        them are interpolated, as in R and statsmodels. R's default is 1% of the range of x. With
        weights or ``x_new``, every value is still exact.
    x_new : array-like of shape (n_queries,), optional
        Where to evaluate the curve. By default, at each x.
    {sample_weight}
    {missing}

    Returns
    -------
    ndarray of shape (n_rows,) or (n_queries,)
        The smoothed values, in the order given and not sorted. A row that is dropped gets NaN.

    Examples
    --------
    >>> import fastreg
    >>> x = [1, 2, 3, 4, 5, 6, 7, 8, 9]
    >>> y = [1.1, 1.9, 3.0, 4.1, 50.0, 5.9, 7.1, 8.0, 8.9]
    >>> fastreg.lowess(x, y, frac=1.0).round()
    array([1., 2., 3., 4., 5., 6., 7., 8., 9.])
    """
    frac = options.number("frac", frac, 0.0, 1.0, above=True)
    delta = options.number("delta", np.asarray(_in_days(delta)).item())
    data, intake = read(x, y, sample_weight, Reading(missing, sparse=None))
    n, p = data.shape
    if intake.encoding and intake.encoding.levels:
        raise ValueError("lowess smooths along numbers or dates, but x holds categories")
    if p != 1:
        raise ValueError(f"lowess takes one column, but x has {p}: use lwlr with a span")
    require_one_target(data.y, "lowess")
    iterations, size = options.integer("iterations", iterations, 0, 1000), rows_in_span(frac, n)
    route = choose_route(data, size, at_own_rows=x_new is None)
    fitted = fit_sliding(data, size, iterations, delta) if route is Route.SLIDING else None
    if fitted is None:
        weights = data.weights if len(data.weights) else None
        settings: Any = {"span": frac, "iterations": iterations, "sample_weight": weights}
        fit = intake.stamp(local_fit(data.X, data.y, kernel="tricube", **settings))
        fitted = fit._predict("x_new", data.X if x_new is None else x_new)
    if x_new is not None or intake.kept is None:
        return fitted
    whole = np.full(len(x), np.nan)  # type: ignore[arg-type]
    whole[intake.kept] = fitted
    return whole
