"""A local regression, which is its training data and a rule for weighting it."""

import functools
from dataclasses import field
from typing import Any

import numpy as np

from fastreg.algebra.local import Fitted, Shape, Smoother, Window, fit_at, noise_variance
from fastreg.feedback import progress, warn
from fastreg.inputs import as_query, require_finite
from fastreg.kernels.jit import Array
from fastreg.kernels.local import VARIANCE
from fastreg.labels import Names
from fastreg.results.base import record


def index_rows(
    X: Array, y: Array, weights: Array, bandwidth: Array | None, shape: Shape
) -> Smoother:
    if bandwidth is None:
        # A span sets its own scale. This one only keeps the distances in range.
        gains = np.full(X.shape[1], np.exp2(-np.frexp(np.ptp(X, axis=0).max())[1].astype(float)))
    else:
        gains = bandwidth ** (-2.0 if shape.kernel == "exponential" else -1.0)
    return Smoother(X, y, weights, gains, shape)


@record
class LocalFit:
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
        """The (robust, plain) smoothers: one pair for all targets, or one for each."""
        shape = self.bandwidth, Shape(self.kernel, self.degree, self.through_origin)
        if self.robustness is None:
            plain = index_rows(self.X, self.y, self.weights, *shape)
            return [(plain, plain)]
        plains = [index_rows(self.X, y[:, None], self.weights, *shape) for y in self.y.T]
        return [
            (s.discounted(r[s.order]), s) for s, r in zip(plains, self.robustness.T, strict=True)
        ]

    def _fit_at(self, points: Array, **wanted: Any) -> list[Fitted]:
        return [fit_at(pair, Window(1.0, self.span), points, **wanted) for pair in self._smoothers]

    @functools.cached_property
    def _noise_variances(self) -> list[Array]:
        fits = self._fit_at(self.X, errors=True)
        if self.robustness is None:
            return [noise_variance(fits[0], self.y, self.weights)]
        parts = zip(fits, self.y.T, self.robustness.T, strict=True)
        return [noise_variance(fit, y[:, None], self.weights * r) for fit, y, r in parts]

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
        points = as_query(X, self.X.shape[1], self.feature_names, None, name).astype(np.float64)
        require_finite(name, points, self.feature_names)
        with progress(verbose, len(points) * len(self._smoothers), "query") as advance:
            fits = self._fit_at(
                points, slopes=bool(return_slopes), errors=bool(return_std), advance=advance
            )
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
        if self.y.shape[1] == 1:
            results = [result[:, 0] for result in results]
        return tuple(results) if len(results) > 1 else results[0]
