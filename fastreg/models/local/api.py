"""Locally weighted regression and lowess."""

from typing import Any

import numpy as np

from fastreg.data import options
from fastreg.data.arrays import Data, as_data, require_one_target
from fastreg.data.labels import by_label
from fastreg.feedback import progress
from fastreg.jit.decorators import Array
from fastreg.models.local.bandwidth import search_bandwidth
from fastreg.models.local.records import LocalFit, index_rows
from fastreg.models.local.robust import direct_lowess, resist_outliers
from fastreg.models.local.smoother import KERNELS, Shape, Window, rows_in_span


def _used_rows(data: Data) -> tuple[Array, Array, Array]:
    """Float64 copies of the rows of positive weight."""
    X, y, weights, _ = data
    if len(weights):
        data.require_finite()
        kept = np.flatnonzero(weights)
        X, y, weights = X[kept].astype(np.float64, copy=False), y[kept], weights[kept]
    else:
        X, y, weights = X.astype(np.float64, "C"), y.copy(), np.ones(len(y))
    if not (np.abs(X).max() <= 1e140 and np.abs(y).max() <= 1e140):
        data.refuse_values()
    return X, y, weights


def local_fit(
    X: Any,
    y: Any,
    bandwidth: Any = "auto",
    kernel: str = "gaussian",
    *,
    degree: int = 1,
    span: float | None = None,
    iterations: int = 0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    verbose: bool = False,
) -> LocalFit:
    """Prepare a local regression, which fits a weighted polynomial around each query.

    kernel: at distance d and bandwidth k, "gaussian" weighs exp(-d²/2k²), "exponential"
        exp(-d/2k²), "tricube" (1 - (d/k)³)³ and "epanechnikov" 1 - (d/k)².
    bandwidth: k for the columns as given: a number, or one for each, by position or by label.
        "auto" scales each column by its standard deviation, and minimises the leave-one-out error
        of all but isolated rows.
    span: in place of a bandwidth, each neighbourhood takes in the nearest ``floor(span·n)`` rows.
    degree: 0, 1 or 2. A slope that a neighbourhood cannot determine is dropped.
    iterations: rounds of Cleveland's (1979) reweighting against outliers.
    fit_intercept: if False, each local line passes through the origin, unless X has a constant
        column.

    Unless you give a bandwidth, a neighbourhood widens where too few rows are near the query, and
    a wide gap in one column is bridged by a straight line between the fits at its ends.
    """
    kernel = options.choice("kernel", kernel, KERNELS)
    degree = options.integer("degree", degree, 0, 2)
    iterations = options.integer("iterations", iterations, 0, 1000)
    automatic = isinstance(bandwidth, str) and options.choice("bandwidth", bandwidth, ("auto",))
    if span is not None:
        span = options.number("span", span, 0.0, 1.0, above=True)
        if not automatic:
            raise ValueError("give bandwidth or span, not both")
    data = as_data(X, y, sample_weight, sparse=None)
    widths = None
    if not automatic:
        bandwidth = by_label("bandwidth", bandwidth, data.names, data.shape[1])
        widths = options.several("bandwidth", bandwidth, 1e-75, 1e75, length=data.shape[1])
    X, y, weights = _used_rows(data)
    through_origin = not (
        options.flag("fit_intercept", fit_intercept)
        or ((X[0] == X).all(axis=0) & (X[0] != 0)).any()
    )
    if through_origin and degree != 1:
        raise ValueError(f"fit_intercept=False needs degree=1, not {degree}")
    shape, candidates, errors, robustness = Shape(kernel, degree, through_origin), None, None, None
    if automatic and span is None:
        with progress(verbose, 0, "bandwidth") as advance:
            candidates, errors, best = search_bandwidth(Data(X, y, weights, None), shape, advance)
        widths = candidates[best].copy()
    if iterations:
        robustness = np.empty(y.shape)
        for t in range(y.shape[1]):
            plain = index_rows(X, y[:, t : t + 1], weights, widths, shape)
            robustness[plain.order, t] = resist_outliers(plain, Window(span), iterations)
    return LocalFit(
        X,
        y,
        weights,
        data.names,
        *shape,
        widths,
        span,
        candidates,
        errors,
        robustness,
    )


def lwlr(
    X: Any,
    y: Any,
    X_query: Any,
    bandwidth: Any = "auto",
    kernel: str = "gaussian",
    *,
    return_std: bool = False,
    return_slopes: bool = False,
    **options: Any,
) -> Any:
    """Locally weighted linear regression: `local_fit`, then its `predict` at `X_query`."""
    fit = local_fit(X, y, bandwidth=bandwidth, kernel=kernel, **options)
    return fit._predict(
        "X_query", X_query, return_std, return_slopes, options.get("verbose", False)
    )


def lowess(
    x: Any,
    y: Any,
    frac: float = 2 / 3,
    iterations: int = 3,
    *,
    x_new: Any = None,
    sample_weight: Any = None,
) -> Array:
    """Cleveland's (1979) robust smoother, at each x in the order given, or at `x_new`.

    Each value comes from a tricube-weighted line through the nearest ``floor(frac·n)`` points.
    `frac` is the `span` of `lwlr`, under its customary name.
    """
    frac = options.number("frac", frac, 0.0, 1.0, above=True)
    data = as_data(x, y, sample_weight, sparse=None)
    if data.shape[1] != 1:
        raise ValueError(
            f"lowess takes one column, but x has {data.shape[1]}: use lwlr with a span"
        )
    require_one_target(data.y, "lowess")
    iterations = options.integer("iterations", iterations, 0, 1000)
    if x_new is None and not len(data.weights):
        data.require_finite()
        size = rows_in_span(frac, len(data.y))
        if (fitted := direct_lowess(data.X[:, 0], data.y[:, 0], size, iterations)) is not None:
            return fitted
    fit = local_fit(
        data.X,
        data.y,
        kernel="tricube",
        span=frac,
        iterations=iterations,
        sample_weight=sample_weight,
    )
    return fit._predict("x_new", data.X if x_new is None else x_new, False, False, False)
