"""A least-squares fit."""

from dataclasses import field
from typing import Any

from fastreg.core.records import Fit
from fastreg.models.least_squares.summary import Summary, summarise_fit
from fastreg.public import record


@record
class LeastSquaresFit(Fit):
    """`rank` is that of the centred X, or None for large sparse X."""

    rank: int | None
    fit_intercept: bool = field(repr=False)
    is_unconstrained: bool = field(repr=False)

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        cov_type: str = "classical",
        level: float = 0.95,
    ) -> Summary:
        """Standard errors, tests and intervals, given the data that was fitted.

        `cov_type` is "classical", or "HC0" to "HC3" for errors of unequal variance.
        """
        if not self.is_unconstrained:
            raise ValueError("summary needs a fit without a penalty and with positive=False")
        return summarise_fit(self, X, y, sample_weight, cov_type, level)
