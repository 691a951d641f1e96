"""Locally weighted regression and lowess."""

from typing import Any

import numpy as np

from fastreg import options
from fastreg.algebra.columns import describe, scales
from fastreg.algebra.local import (
    KERNELS,
    Smoother,
    Window,
    direct_lowess,
    resist_outliers,
    search_radius,
)
from fastreg.feedback import progress
from fastreg.inputs import Data, as_data, as_query, require_finite, require_one_target
from fastreg.kernels.jit import Array
from fastreg.results.local import LocalFit, index_rows


def _search(
    data: Data, kernel: str, degree: int, through_origin: bool, verbose: Any
) -> tuple[Array, Array]:
    """Candidate bandwidths, a row each, and their leave-one-out errors."""
    columns = describe(data, True)
    spread = scales(columns.squares, columns.weight)
    smoother = Smoother(data.X, data.y, data.weights, 1 / spread, kernel, degree, through_origin)
    with progress(verbose, 0, "bandwidth") as advance:
        radii, errors = np.array(sorted(search_radius(smoother, kernel, advance).items())).T
    return np.outer(radii, spread) ** (0.5 if kernel == "exponential" else 1.0), errors.copy()


def local_fit(
    X: Any,
    y: Any,
    *,
    bandwidth: Any = "auto",
    kernel: str = "gaussian",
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
    bandwidth: k for the columns as given, a number or one for each. "auto" scales each column by
        its standard deviation, and minimises the leave-one-out error.
    span: in place of a bandwidth, the share of the rows that each neighbourhood takes in.
    degree: 0, 1 or 2. A slope that a neighbourhood cannot determine is dropped.
    iterations: rounds of Cleveland's (1979) reweighting against outliers.
    fit_intercept: if False, each local line passes through the origin, unless X has a constant
        column.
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
    widths = (
        None
        if automatic
        else options.several("bandwidth", bandwidth, 1e-75, 1e75, length=data.shape[1])
    )
    data.require_finite()
    kept = np.flatnonzero(data.weights) if len(data.weights) else np.arange(len(data.y))
    weights = data.weights[kept] if len(data.weights) else np.ones(len(kept))
    X, y = data.X[kept].astype(np.float64, copy=False), data.y[kept]
    if max(np.abs(X).max(), np.abs(y).max()) > 1e140:
        data.refuse_values()

    has_constant = ((X.min(axis=0) == X.max(axis=0)) & (X[0] != 0)).any()
    through_origin = not (options.flag("fit_intercept", fit_intercept) or has_constant)
    if through_origin and degree != 1:
        raise ValueError(f"fit_intercept=False needs degree=1, not {degree}")
    candidates = errors = robustness = None
    if automatic and span is None:
        candidates, errors = _search(
            Data(X, y, weights, None), kernel, degree, through_origin, verbose
        )
        widths = candidates[errors.argmin()].copy()
    if iterations:
        robustness = np.empty(y.shape)
        for t in range(y.shape[1]):
            plain = index_rows(X, y[:, t : t + 1], weights, widths, kernel, degree, through_origin)
            robustness[plain.order, t] = resist_outliers(plain, Window(1.0, span), iterations)
    return LocalFit(
        X,
        y,
        weights,
        data.names,
        kernel,
        degree,
        through_origin,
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
    queries = as_query(X_query, fit.X.shape[1], fit.feature_names, None, "X_query")
    require_finite("X_query", queries, fit.feature_names)
    verbose = options.get("verbose", False)
    return fit.predict(queries, return_std=return_std, return_slopes=return_slopes, verbose=verbose)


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
    """
    frac = options.number("frac", frac, 0.0, 1.0, above=True)
    data = as_data(x, y, sample_weight, sparse=None)
    if data.shape[1] != 1:
        raise ValueError(
            f"lowess takes one column, but x has {data.shape[1]}: use lwlr with a span"
        )
    require_one_target(data.y, "lowess")
    # Whole-number weights stand for repeated rows. Others count as one row each, on average.
    weights, rows = data.weights, len(data.y)
    if len(weights):
        rows = int(np.count_nonzero(weights) if (weights % 1).any() else weights.sum())
    size, iterations = (
        max(2, int(frac * rows + 1e-10)),
        options.integer("iterations", iterations, 0, 1000),
    )
    if x_new is None and not len(weights):
        data.require_finite()
        if (fitted := direct_lowess(data.X[:, 0], data.y[:, 0], size, iterations)) is not None:
            return fitted
    fit = local_fit(
        data.X,
        data.y,
        kernel="tricube",
        span=min(1.0, size / rows),
        iterations=iterations,
        sample_weight=sample_weight,
    )
    queries = data.X if x_new is None else as_query(x_new, 1, None, None, "x_new")
    require_finite("x_new", queries)
    return fit.predict(queries)
