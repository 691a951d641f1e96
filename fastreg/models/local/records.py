"""A local regression, which is its training data and a rule for weighting it."""

from __future__ import annotations

import functools
import math
import sys
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.data import options
from fastreg.data.arrays import require_finite
from fastreg.data.labels import Names
from fastreg.data.reading import Fitted
from fastreg.docstrings import documented
from fastreg.feedback import progress, warn
from fastreg.jit.decorators import Array
from fastreg.models.local.kernels.weights import KERNELS
from fastreg.models.local.noise import noise_variance
from fastreg.models.local.smoother import Method, Smoother, Wanted
from fastreg.models.local.windows import Window, fit_with_bridges, wide_gaps
from fastreg.public import record

# A `Window` widens past these leverages. The fit at a training row has a leverage of at most 1.
_MOST_AUTO_LEVERAGE, _MOST_SPAN_LEVERAGE = 2.0, 100.0


def _checked(name: str, values: Array, shape: tuple[int, ...], low: float, high: float) -> Array:
    """A field as float64, if it has this shape and range."""
    array = np.asarray(values, np.float64)
    if array.shape != shape or not array.size:
        raise ValueError(f"a LocalFit's {name} has shape {array.shape}: empty, or unlike its X")
    if not low <= array.item(array.argmin()) <= array.item(array.argmax()) <= high:
        raise ValueError(f"a LocalFit's {name} must lie from {low:.3g} to {high:.3g}")
    return array


@documented()
@record
class LocalFit(Fitted):
    """A local regression from `local_fit`: its training rows, and the rule for weighting them.

    It has no coefficients, because `predict` fits a polynomial around each query.

    Attributes
    ----------
    X : ndarray of shape (n_rows, n_columns)
        A copy of the training rows of positive weight.
    y : ndarray of shape (n_rows, n_targets)
        Their targets.
    weights : ndarray of shape (n_rows,)
        Their sample weights, which are 1 if none were given.
    {feature_names}
    {encoding, missing/fitted, n_rows, target_names}
    kernel : str
        The name of the kernel that turns a distance into a weight.
    degree : int
        The degree of each local polynomial.
    through_origin : bool
        Whether each local line passes through the origin.
    bandwidth : ndarray of shape (n_columns,) or None
        The kernel's width along each column, as given or as chosen. It is None with a span.
    span : float or None
        The share of the rows in each neighbourhood, if one was given.
    bandwidths : ndarray of shape (n_candidates, n_columns) or None
        The bandwidths that a search tried, in ascending order. It is None without a search.
    loo_errors : ndarray of shape (n_candidates,) or None
        The leave-one-out mean squared error at each bandwidth that a search tried.
    robustness : ndarray of shape (n_rows, n_targets) or None
        With ``iterations``, the factor on each row's weight, from 1 down to 0 for an outlier.
    interpolate : bool
        Whether predictions are interpolated between exact fits.

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> x = np.arange(20.0)
    >>> y = x + 0.1 * (-1) ** x + 30 * (x == 7)
    >>> fit = fastreg.local_fit(x, y, kernel="tricube", span=0.8, iterations=3)
    >>> np.flatnonzero(fit.robustness == 0)
    array([7])
    """

    X: Array = field(repr=False)
    y: Array = field(repr=False)
    weights: Array = field(repr=False)
    feature_names: Names = field(repr=False)
    kernel: str
    degree: int
    through_origin: bool = field(repr=False)
    bandwidth: Array | None
    span: float | None
    bandwidths: Array | None = field(repr=False)
    loo_errors: Array | None = field(repr=False)
    robustness: Array | None = field(repr=False)
    interpolate: bool = field(default=False, repr=False)
    n_rows: int | None = field(default=None, kw_only=True)

    @functools.cached_property
    def _smoothers(self) -> list[Smoother]:
        """One smoother for all the targets, or one for each if the fit is robust.

        The kernels trust these, so the fields of a record made by hand are checked here.
        """
        if np.ndim(self.X) != 2 or np.ndim(self.y) != 2:
            raise ValueError("a LocalFit's X and y must each have 2 dimensions")
        X = _checked("X", self.X, np.shape(self.X), -1e140, 1e140)
        y = _checked("y", self.y, (len(X), np.shape(self.y)[1]), -1e140, 1e140)
        weights = _checked("weights", self.weights, (len(X),), math.ulp(0.0), sys.float_info.max)
        method = Method(
            options.choice("kernel", self.kernel, KERNELS),
            options.integer("degree", self.degree, 0, 2),
            options.flag("through_origin", self.through_origin),
        )
        if (self.bandwidth is None) == (self.span is None):
            raise ValueError("a LocalFit needs either a bandwidth or a span")
        widths = self.bandwidth
        if widths is not None:
            widths = _checked("bandwidth", widths, X.shape[1:], 1e-300, 1e300)
        gains = method.gains(X, widths)
        if self.robustness is None:
            return [Smoother(X, y, weights, gains, method)]
        robustness = _checked("robustness", self.robustness, y.shape, 0.0, 1.0)
        plains = [Smoother(X, target[:, None], weights, gains, method) for target in y.T]
        return [plain.discounted(robustness[plain.order, t]) for t, plain in enumerate(plains)]

    @functools.cached_property
    def _window(self) -> Window:
        """A bandwidth that the user gave is kept everywhere. A span is kept but in wide gaps."""
        if self.span is not None:
            span = options.number("span", self.span, 0.0, 1.0, above=True)
            return Window(span, _MOST_SPAN_LEVERAGE, bool(self.interpolate))
        most_leverage = math.inf if self.bandwidths is None else _MOST_AUTO_LEVERAGE
        return Window(None, most_leverage, bool(self.interpolate))

    @functools.cached_property
    def _gaps(self) -> Array:
        return wide_gaps(self._smoothers[0], self._window)

    @functools.cached_property
    def _noise_variances(self) -> list[Array]:
        return [noise_variance(smoother, self._window) for smoother in self._smoothers]

    @documented()
    def predict(
        self,
        X: ArrayLike,
        *,
        return_std: bool = False,
        return_slopes: bool = False,
        verbose: bool = False,
    ) -> Any:
        """Fit a weighted polynomial around each row of X, and return its value there.

        Parameters
        ----------
        {X/new}
        return_std : bool, default False
            Whether to return standard errors too. The first request costs a fit at every
            training row.
        return_slopes : bool, default False
            Whether to return the local slopes too.
        {verbose}

        Returns
        -------
        values : ndarray of shape (n_queries,) or (n_queries, n_targets)
            The predictions. With either of the following, they come first in a tuple. A query is
            NaN, with a warning, if a compact kernel has no row within the bandwidth that you gave.
        standard_errors : ndarray of shape (n_queries,) or (n_queries, n_targets)
            Only with ``return_std``. They are those of the fitted mean. They assume constant
            noise, and leave out the bias of smoothing and the choice of bandwidth.
        slopes : ndarray of shape (n_queries, n_columns) or (n_queries, n_targets, n_columns)
            Only with ``return_slopes``. They are the gradient of each local polynomial at its
            query.

        Examples
        --------
        >>> import numpy as np, fastreg
        >>> x = np.arange(50.0)
        >>> fit = fastreg.local_fit(x, 2 * x + (-1) ** x, bandwidth=5.0)
        >>> values, errors = fit.predict([0.0, 25.0], return_std=True)
        >>> values.round(1), errors.round(2)
        (array([ 0.2, 50. ]), array([0.59, 0.25]))
        """
        return self._predict("X", X, return_std, return_slopes, verbose)

    def _predict(
        self,
        name: str,
        X: ArrayLike,
        return_std: bool = False,
        return_slopes: bool = False,
        verbose: bool = False,
    ) -> Any:
        """As `predict`. An error calls X by `name`, which is the argument that the user passed."""
        width = len(self._smoothers[0].gains)
        query = self._query(X, width, None, name)
        points, averaging = query.with_each_level() if query.unseen else (query.X, None)
        points = points.astype(np.float64)
        require_finite(name, points, self.feature_names)
        wanted = Wanted(slopes=bool(return_slopes), variances=bool(return_std))
        with progress(verbose, len(points) * len(self._smoothers), "query") as advance:
            fits = [
                fit_with_bridges(smoother, self._window, self._gaps, points, wanted, advance)
                for smoother in self._smoothers
            ]
        results = [np.concatenate([fit.values for fit in fits], axis=1)]
        if empty := np.count_nonzero(np.isnan(results[0][:, 0])):
            warn(
                f"{empty} of {len(points)} queries have no training row within the bandwidth, and "
                "are NaN: widen it, or use a span or the Gaussian kernel",
                UserWarning,
            )
        if return_std:
            pairs = zip(fits, self._noise_variances, strict=True)
            variances = np.hstack([np.outer(fit.variances, noise) for fit, noise in pairs])
            results.append(np.sqrt(variances.clip(0.0)))
        if return_slopes:
            results.append(np.hstack([fit.slopes for fit in fits]))
        if averaging is not None:
            results = [
                (averaging @ r.reshape(len(r), -1)).reshape(-1, *r.shape[1:]) for r in results
            ]
            for unseen in query.unseen if return_std else ():  # A new level may lie anywhere.
                results[1][unseen.rows] = np.nan
        results = [query.restored(result) for result in results]
        if results[0].shape[1] == 1:
            results = [result[:, 0] for result in results]
        return tuple(results) if len(results) > 1 else results[0]
