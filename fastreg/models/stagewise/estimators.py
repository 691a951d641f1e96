"""Forward stagewise regression as an estimator."""

from typing import Any, Self

from fastreg.estimator_base.regressor import LinearRegressor, warn_if_column
from fastreg.models.stagewise.api import stagewise


class StagewiseRegressor(LinearRegressor):
    """As `fastreg.stagewise`. ``result_.path()`` gives the coefficients after each step."""

    _takes_sparse = _takes_several_targets = False

    def __init__(
        self,
        step: float | str = "auto",
        *,
        n_steps: int | None = None,
        standardize: bool = True,
        fit_intercept: bool = True,
    ) -> None:
        self.step = step
        self.n_steps = n_steps
        self.standardize = standardize
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
        fit = stagewise(
            X,
            y,
            step=self.step,
            n_steps=self.n_steps,
            standardize=self.standardize,
            fit_intercept=self.fit_intercept,
            sample_weight=sample_weight,
        )
        warn_if_column(y)
        return self._keep_fit(fit, encoding, y, n_iter_=fit.n_iter)
