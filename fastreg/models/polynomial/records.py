"""A fitted polynomial."""

from dataclasses import field, replace
from typing import Any, Self

import numpy as np

from fastreg.core.records import PerTarget, as_lines, column_labels
from fastreg.core.terms import MAX_DEGREE, Monomials, monomials
from fastreg.data.arrays import as_query
from fastreg.data.designs import Design
from fastreg.data.options import integer
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.public import record


@record
class PolynomialFit(LeastSquaresFit):
    """`coef` is for the raw terms, in `PolynomialFeatures` order, without the constant.

    Predictions use `shifted_coef` and `shifted_intercept`, for the terms of (x - centre)·scale,
    because raw powers of a year or a timestamp cancel.
    """

    degree: int
    interaction_only: bool
    n_iter: PerTarget = field(repr=False)  # Sweeps, with an L1 penalty; otherwise 1.
    centre: Array = field(repr=False)
    scale: Array = field(repr=False)
    shifted_coef: Array = field(repr=False)
    shifted_intercept: Array = field(repr=False)

    @property
    def n_features(self) -> int:
        return len(self.centre)

    @property
    def term_names(self) -> list[str]:
        return self._monomials().names(column_labels(self.feature_names, self.n_features))

    def _with_raw(self, coef: Any, intercept: Any) -> Self:
        """The same terms, with other coefficients for the raw ones."""
        centre = np.zeros(self.n_features)
        shifted = {"shifted_coef": coef, "shifted_intercept": intercept}
        return replace(
            self, coef=coef, intercept=intercept, centre=centre, scale=centre + 1, **shifted
        )

    def _units(self) -> tuple[Array, Array]:
        centre, scale = (np.ascontiguousarray(part, float) for part in (self.centre, self.scale))
        if centre.ndim != 1 or scale.shape != centre.shape:
            raise ValueError("centre and scale must each have a value for each column")
        return centre, scale

    def _monomials(self) -> Monomials:
        return monomials(
            self.n_features, integer("degree", self.degree, 1, MAX_DEGREE), self.interaction_only
        )

    def _design(self, X: Any) -> Design:
        base = as_query(X, self.n_features, self.feature_names, sparse=None)
        return self._monomials().over(base, *self._units())

    def _working(self) -> tuple[Array, Array]:
        return as_lines(self.shifted_coef, self.shifted_intercept, len(self._monomials().factors))

    def _expansion(self) -> Array | None:
        if not self.centre.any() and (self.scale == 1).all():
            return None
        return self._monomials().expansion(*self._units())
