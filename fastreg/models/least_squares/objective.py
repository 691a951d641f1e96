"""What least squares and ridge minimise, and the form of their answer."""

from typing import NamedTuple

import numpy as np

from fastreg.core.columns import describe, scales
from fastreg.core.moments import Moments
from fastreg.data.arrays import Data
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import measured


class Objective(NamedTuple):
    """RSS + α‖metric·w‖². A vector stands for a diagonal metric, and None for the identity."""

    centred: bool
    alpha: float = 0.0
    metric: Array | None = None
    standardize: bool = False
    positive: bool = False

    def scaled(self, squares: Array, weight: float) -> "Objective":
        """With `standardize` folded into the metric."""
        scale, metric = scales(squares, weight), self.metric
        if metric is not None:
            scale = measured(metric, scale) if metric.ndim == 2 else scale * metric
        return self._replace(metric=scale, standardize=False)

    def scaled_by(self, moments: Moments) -> "Objective":
        if not self.standardize:
            return self
        return self.scaled(moments.squares[: moments.p] * moments.live, moments.weight)

    def scaled_for(self, data: Data) -> "Objective":
        if not self.standardize:
            return self
        columns = describe(data, self.centred)
        return self.scaled(columns.squares, columns.weight)

    @property
    def is_plain(self) -> bool:
        return self.metric is None and not (self.standardize or self.positive)

    @property
    def couples_columns(self) -> bool:
        return self.metric is not None and self.metric.ndim == 2

    def ridge(self, p: int) -> Array:
        """What the penalty adds to the diagonal, unless it couples the columns."""
        if self.metric is None or not self.alpha:
            return np.zeros(p) + self.alpha
        return self.alpha * self.metric**2

    def pull(self, coef: Array) -> Array:
        """Half the penalty's gradient, for each row of coefficients."""
        if self.metric is not None and self.couples_columns:
            return self.alpha * (coef @ self.metric.T) @ self.metric
        return self.alpha * coef * (1.0 if self.metric is None else self.metric**2)


class Solution(NamedTuple):
    """Targets × 2 × (columns + 1): high and low parts, with the intercept last."""

    pairs: Array
    rank: int | None
    moments: Moments | None = None  # If the route formed them.
