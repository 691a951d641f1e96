"""A local regression, which is its training data and a rule for weighting it."""

import functools
import math
import sys
from dataclasses import field
from typing import Any

import numpy as np

from fastreg.data import options
from fastreg.data.arrays import as_query, require_finite
from fastreg.data.labels import Names
from fastreg.feedback import progress, warn
from fastreg.jit.decorators import Array
from fastreg.models.local.gaps import fit_with_bridges, wide_gaps
from fastreg.models.local.kernels.tiles import VARIANCE
from fastreg.models.local.smoother import KERNELS, Shape, Smoother, Wanted, Window, noise_variance
from fastreg.public import Record, record

# See `Window`. The fit at a training row has a leverage of at most 1.
_MOST_AUTO_LEVERAGE, _MOST_SPAN_LEVERAGE = 2.0, 100.0


def _checked(name: str, values: Array, shape: tuple[int, ...], low: float, high: float) -> Array:
    """A field as float64, if it has this shape and range."""
    array = np.asarray(values, np.float64)
    if array.shape != shape or not array.size:
        raise ValueError(f"a LocalFit's {name} has shape {array.shape}: empty, or unlike its X")
    if not low <= array.item(array.argmin()) <= array.item(array.argmax()) <= high:
        raise ValueError(f"a LocalFit's {name} must lie from {low:.3g} to {high:.3g}")
    return array


def index_rows(
    X: Array, y: Array, weights: Array, bandwidth: Array | None, shape: Shape
) -> Smoother:
    if bandwidth is None:
        # A span sets its own scale. This one only keeps the distances in range.
        exponent = max(math.frexp(np.ptp(X, axis=0).max())[1], -1000)
        gains = np.full(X.shape[1], 2.0**-exponent)
    else:
        gains = bandwidth ** (-2.0 if shape.kernel == "exponential" else -1.0)
    return Smoother(X, y, weights, gains, shape)


@record
class LocalFit(Record):
    """`bandwidth` has one value a column, or is None with a `span`.

    After a search, `bandwidths` (candidates × columns, ascending) and `loo_errors` hold the
    leave-one-out curve. `robustness`, rows × targets, holds any weights that discount outliers.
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

    @functools.cached_property
    def _smoothers(self) -> list[tuple[Smoother, Smoother]]:
        """The (robust, plain) smoothers: one pair for all targets, or one for each.

        The kernels trust these, so the fields of a record made by hand are checked here.
        """
        if np.ndim(self.X) != 2 or np.ndim(self.y) != 2:
            raise ValueError("a LocalFit's X and y must each have 2 dimensions")
        X = _checked("X", self.X, np.shape(self.X), -1e140, 1e140)
        y = _checked("y", self.y, (len(X), np.shape(self.y)[1]), -1e140, 1e140)
        weights = _checked("weights", self.weights, (len(X),), math.ulp(0.0), sys.float_info.max)
        shape = Shape(
            options.choice("kernel", self.kernel, KERNELS),
            options.integer("degree", self.degree, 0, 2),
            options.flag("through_origin", self.through_origin),
        )
        if (self.bandwidth is None) == (self.span is None):
            raise ValueError("a LocalFit needs either a bandwidth or a span")
        widths = self.bandwidth
        if widths is not None:
            widths = _checked("bandwidth", widths, X.shape[1:], 1e-300, 1e300)
        if self.robustness is None:
            plain = index_rows(X, y, weights, widths, shape)
            return [(plain, plain)]
        robustness = _checked("robustness", self.robustness, y.shape, 0.0, 1.0)
        plains = [index_rows(X, target[:, None], weights, widths, shape) for target in y.T]
        return [(s.discounted(r[s.order]), s) for s, r in zip(plains, robustness.T, strict=True)]

    @functools.cached_property
    def _window(self) -> Window:
        """A bandwidth that the user gave is kept everywhere. A span is kept but in wide gaps."""
        if self.span is not None:
            span = options.number("span", self.span, 0.0, 1.0, above=True)
            return Window(span, _MOST_SPAN_LEVERAGE)
        return Window(None, math.inf if self.bandwidths is None else _MOST_AUTO_LEVERAGE)

    @functools.cached_property
    def _gaps(self) -> Array:
        return wide_gaps(self._smoothers[0][1], self._window)

    @functools.cached_property
    def _noise_variances(self) -> list[Array]:
        return [noise_variance(pair, self._window) for pair in self._smoothers]

    def predict(
        self,
        X: Any,
        *,
        return_std: bool = False,
        return_slopes: bool = False,
        verbose: bool = False,
    ) -> Any:
        """Predictions; on request a tuple, followed by standard errors and then by local slopes.

        A standard error is that of the fitted mean, and ignores the bias of smoothing.
        """
        return self._predict("X", X, return_std, return_slopes, verbose)

    def _predict(
        self, name: str, X: Any, return_std: bool, return_slopes: bool, verbose: bool
    ) -> Any:
        width = len(self._smoothers[0][0].gains)
        points = as_query(X, width, self.feature_names, None, name).astype(np.float64)
        require_finite(name, points, self.feature_names)
        wanted = Wanted(slopes=bool(return_slopes), variance=bool(return_std))
        with progress(verbose, len(points) * len(self._smoothers), "query") as advance:
            fits = [
                fit_with_bridges(pair, self._window, self._gaps, points, wanted, advance)
                for pair in self._smoothers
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
            variances = np.hstack(
                [np.outer(fit.errors[:, VARIANCE], noise) for fit, noise in pairs]
            )
            results.append(np.sqrt(variances.clip(0.0)))
        if return_slopes:
            results.append(np.hstack([fit.slopes for fit in fits]))
        if results[0].shape[1] == 1:
            results = [result[:, 0] for result in results]
        return tuple(results) if len(results) > 1 else results[0]
