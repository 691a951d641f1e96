"""Local regression as an estimator."""

from typing import Any, Self

from fastreg.estimator_base.encoding import Encoding
from fastreg.estimator_base.regressor import Regressor
from fastreg.models.local.api import local_fit


class LocalRegression(Regressor):
    """As `fastreg.local_fit`. It keeps a copy of its training rows.

    `bandwidth_` has a value for each column. After a search, `bandwidths_` and `loo_errors_` hold
    the leave-one-out curve.
    """

    _takes_sparse = False

    def __init__(
        self,
        bandwidth: Any = "auto",
        *,
        kernel: str = "gaussian",
        degree: int = 1,
        span: float | None = None,
        iterations: int = 0,
        fit_intercept: bool = True,
        verbose: bool = False,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.degree = degree
        self.span = span
        self.iterations = iterations
        self.fit_intercept = fit_intercept
        self.verbose = verbose

    def _by_column(self, encoding: Encoding | None) -> dict[str, Any]:
        return {"bandwidth": encoding._spread("bandwidth", self.bandwidth)} if encoding else {}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
        settings = self.get_params() | self._by_column(encoding)
        fit = local_fit(X, y, sample_weight=sample_weight, **settings)
        curve = {"bandwidths_": fit.bandwidths, "loo_errors_": fit.loo_errors}
        return self._keep(fit, X.shape[1], encoding, y, bandwidth_=fit.bandwidth, **curve)

    def predict(self, X: Any, return_std: bool = False, return_slopes: bool = False) -> Any:
        """Predictions; on request a tuple, followed by standard errors and then by local slopes."""
        X = self._rows(X)
        return self.result_.predict(
            X, return_std=return_std, return_slopes=return_slopes, verbose=self.verbose
        )
