"""What least squares and ridge minimise, and the form of their answer."""

from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from fastreg.core.columns import describe, scales
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.moments import Moments
from fastreg.data.arrays import Data
from fastreg.jit.decorators import Array


def measured(basis: Array, metric: Array | None) -> Array:
    """metric·basis."""
    if metric is None:
        return basis
    return metric @ basis if metric.ndim == 2 else metric[:, None] * basis


class Objective(NamedTuple):
    """RSS + α‖metric·w‖². A vector stands for a diagonal metric, and None for the identity."""

    centred: bool
    alpha: float = 0.0
    metric: Array | None = None
    standardize: bool = False
    positive: bool = False
    tol: float = 0.0  # The scaled error at which an iteration may stop, if it can prove as much.

    def scaled(self, squares: Array, weight: float) -> Self:
        """With `standardize` folded into the metric."""
        scale, metric = scales(squares, weight), self.metric
        if metric is not None:
            scale = measured(metric, scale) if metric.ndim == 2 else scale * metric
        return self._replace(metric=scale, standardize=False)

    def scaled_by(self, moments: Moments) -> Self:
        if not self.standardize:
            return self
        return self.scaled(moments.squares[: moments.p] * moments.live, moments.weight)

    def scaled_for(self, data: Data) -> Self:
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


class Route(Enum):
    """A way to solve. `routes.py` describes each, and chooses among them."""

    SMALL = auto()
    NORMAL = auto()
    REFINED = auto()
    DEPENDENT = auto()
    MANY_TARGETS = auto()
    DUAL = auto()
    ITERATED = auto()
    LEVELS = auto()
    QR = auto()
    POSITIVE = auto()


class Solution(NamedTuple):
    pairs: Array  # Targets × 2 × (columns + 1): high and low parts, with the intercept last.
    rank: int | None
    route: Route  # The one that gave the answer.
    moments: Moments | None = None  # If the route formed them.

    @classmethod
    def of(cls, coefs: Array, intercepts: Array, rank: int | None, route: Route) -> Self:
        """From a route that works in ordinary precision."""
        pairs = np.zeros((len(coefs), 2, coefs.shape[1] + 1))
        pairs[:, HIGH, :-1], pairs[:, HIGH, -1] = coefs, intercepts
        return cls(pairs, rank, route)
