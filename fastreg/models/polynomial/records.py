"""A fitted polynomial."""

from __future__ import annotations

from dataclasses import field, replace
from typing import Self

import numpy as np

from fastreg.core.records import PerTarget, as_lines
from fastreg.core.reports import column_labels
from fastreg.core.terms import MAX_DEGREE, Monomials, monomials
from fastreg.data.designs import Design
from fastreg.data.labels import unused_names
from fastreg.data.options import integer
from fastreg.data.reading import Query
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.public import record


@documented()
@record
class PolynomialFit(LeastSquaresFit):
    """A fitted polynomial, from `polynomial`. Its ``predict`` takes the original columns.

    Raw powers of a year or a timestamp cancel, so predictions use a second set of coefficients,
    for the terms of ``(x - centre) * scale``.

    Attributes
    ----------
    coef : ndarray of shape (n_terms,) or (n_targets, n_terms)
        The coefficients of the raw terms, which ``term_names`` lists. Their order is that of
        scikit-learn's ``PolynomialFeatures``, without the constant.
    intercept : float or ndarray of shape (n_targets,)
        The constant term, which is 0 if none was fitted.
    {feature_names}
    {encoding, missing/fitted, n_rows, target_names}
    rank : int or None
        The rank of the centred terms. It is None with an L1 penalty.
    fit_intercept : bool
        Whether an intercept was fitted.
    is_unconstrained : bool
        Whether the fit has no penalty, which ``summary`` needs.
    absorbed, level_effects : tuple, None
        Empty, since a polynomial absorbs no fixed effects.
    degree : int
        The most columns in one term, counting repeats.
    interaction_only : bool
        Whether the terms are only products of distinct columns.
    n_iter : int or ndarray of shape (n_targets,)
        The sweeps of coordinate descent with an L1 penalty, and otherwise 1.
    centre, scale : ndarray of shape (n_columns,)
        What shifts each column to about [-1, 1]. They are 0 and 1 if the raw terms were fitted.
    shifted_coef : ndarray of shape (n_targets, n_terms)
        The coefficients of the shifted terms.
    shifted_intercept : ndarray of shape (n_targets,)
        The intercept that goes with them.

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.polynomial([2020, 2021, 2022, 2023], [0, 1, 4, 9], degree=2)
    >>> fit.predict([2030]).round(3)
    array([100.])
    """

    degree: int
    interaction_only: bool
    n_iter: PerTarget = field(repr=False)
    centre: Array = field(repr=False)
    scale: Array = field(repr=False)
    shifted_coef: Array = field(repr=False)
    shifted_intercept: Array = field(repr=False)

    _sparse = None

    @property
    def n_features(self) -> int:
        """The number of columns of X, and not of terms."""
        return len(self.centre)

    @property
    def term_names(self) -> list[str]:
        """A label for each coefficient, such as "x0^2 x1"."""
        columns = column_labels(self.feature_names, self.n_features)
        return unused_names(self._monomials().names(columns), set())

    def _with_raw(self, coef: Array, intercept: PerTarget) -> Self:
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
        degree = integer("degree", self.degree, 1, MAX_DEGREE)
        return monomials(self.n_features, degree, self.interaction_only)

    def _design(self, X: Design) -> Design:
        return self._monomials().over(X, *self._units())

    def _predict(self, query: Query) -> Array:
        if not query.unseen:
            return super()._predict(query)
        X, averaging = query.with_each_level()
        return (averaging @ super()._predict(Query(X)).T).T

    def _working(self) -> tuple[Array, Array]:
        return as_lines(self.shifted_coef, self.shifted_intercept, len(self._monomials().factors))

    def _terms_of(self, columns: list[bool]) -> Array:
        return np.flatnonzero([any(columns[j] for j in t) for t in self._monomials().factors])

    def _expansion(self) -> Array | None:
        if not self.centre.any() and (self.scale == 1).all():
            return None
        return self._monomials().expansion(*self._units())
