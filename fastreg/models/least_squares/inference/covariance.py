"""The covariance of a fit, and what of it can be estimated.

A *function* of the fit is a row: a factor for each slope, and then one for the fit at the means.
So a prediction is [row - means, 1], and the intercept is [-means, 1].

A robust covariance is a sandwich. Its bread is the whitening, and its *filling* is the covariance
of the orthonormal coordinates.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from fastreg.core.cholesky import cholesky
from fastreg.core.kernels.normal import EPS
from fastreg.core.kernels.triangular import project_rows
from fastreg.core.moments import CrossProducts
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.whitening import Route, Whitening

Functions = Any
"""A row for each function, dense or sparse."""

_MOST_FILLING_CONDITION = 1e8
_MOST_DENSE_FUNCTIONS = 200
# If a two-way filling is not positive, the most of a variance that the shared part may cancel.
_MOST_DEFICIT = 0.9


def term_functions(means: Array, expansion: Array | None, has_intercept: bool) -> Functions:
    """The coefficients as functions, after any `expansion`, with any intercept first."""
    p = len(means)
    if expansion is None and p > _MOST_DENSE_FUNCTIONS:
        from scipy import sparse

        rows = [np.append(-means, 1.0)[None], sparse.eye_array(p, p + 1)]
        return sparse.vstack(list(map(sparse.csr_array, rows[not has_intercept :])), "csr")
    if expansion is None:
        functions = np.zeros((p + 1, p + 1))
        functions[0, :p], functions.flat[p + 1 :: p + 2], functions[0, p] = -means, 1.0, 1.0
        return functions[not has_intercept :]
    functions = expansion.take(np.arange(-int(has_intercept), p), axis=0)
    functions[:, :-1] -= functions[:, -1:] * means
    return functions


def squared_lengths(rows: Array) -> Array:
    return np.vecdot(rows, rows) if len(rows) < 50 else np.einsum("ij,ij->i", rows, rows)


class Limits(NamedTuple):
    """What decides whether a function's error can be estimated."""

    whitening: Array  # The classical spread, for noise of variance 1.
    null: Array  # Changes that change no prediction, in units of their rounding.
    lone: Array  # How each row that is fitted exactly moves the fit, in units of what matters.
    floor: float  # A robust variance under this, for noise of variance 1, is rounding.
    deficit: Array | None = None  # The root of what two ways of clustering count twice.


class Variances(NamedTuple):
    values: Array
    # Within any limits: which values are NaN, which for lack of residuals, and which not positive.
    marks: tuple[Array, Array, Array] | None = None


class Covariance(NamedTuple):
    """Within the `limits`, a function's variance is ‖function·spread‖² - ‖function·deficit‖²."""

    means: Array
    spread: Array
    limits: Limits | None

    @classmethod
    def classical(cls, white: Whitening, deviation: float = 1.0) -> Self:
        limits = None
        if white.null is not None:
            limits = Limits(white.matrix, white.null, white.matrix[:, :0], 0.0)
        return cls(white.means, white.matrix * deviation, limits)

    @classmethod
    def robust(cls, white: Whitening, filling: "Filling", lone: Array) -> Self:
        """`lone` is as in `Limits`."""
        bread, limits = white.matrix, None
        if filling.floor is not None or lone.size or white.null is not None:
            deficit = None if filling.deficit is None else bread @ filling.deficit
            null = bread[:, :0] if white.null is None else white.null
            limits = Limits(bread, null, lone, filling.floor or 0.0, deficit)
        return cls(white.means, bread.dot(filling.root), limits)

    @property
    def deficit(self) -> Array:
        found = self.limits and self.limits.deficit
        return self.spread[:, :0] if found is None else found

    def moved(self, functions: Functions, errors: Array, moves: Array) -> Array:
        """How far each of the `moves` takes each function, or zero if that may be rounding.

        A direction is known only up to a change that the data can barely see. That moves a
        function in proportion to its classical error, whatever the units of the columns.
        """
        sizes, found = np.abs(moves), functions @ moves
        sizes[-1] += np.abs(self.means) @ sizes[:-1]
        return found * (np.abs(found) > errors[:, None] + 4 * EPS * (abs(functions) @ sizes))

    def variances(self, functions: Functions) -> Variances:
        values, limits = squared_lengths(functions @ self.spread), self.limits
        if limits is None:
            return Variances(values)
        plain = squared_lengths(functions @ limits.whitening)
        is_aliased, is_lone = (
            np.count_nonzero(self.moved(functions, np.sqrt(plain), moves), axis=1) > 0
            for moves in (limits.null, limits.lone)
        )
        deficits = squared_lengths(functions @ self.deficit)
        is_silent = is_aliased | is_lone | (values + deficits < limits.floor * plain)
        is_unknown = is_silent | (deficits > _MOST_DEFICIT * values)
        values = np.where(is_unknown, np.nan, values - deficits)
        return Variances(values, (is_unknown, is_silent & ~is_aliased, is_unknown & ~is_silent))

    def matrix(self, functions: Functions) -> Array:
        """The functions' covariances, with no regard to the limits."""
        root, deficit = functions @ self.spread, functions @ self.deficit
        return root @ root.T - deficit @ deficit.T if deficit.size else root @ root.T


def wald(root: Array, deficit: Array, floor: float, rows: Array) -> Array:
    """For each of `rows`, its squared length under the covariance root·rootᵀ - deficit·deficitᵀ.

    NaN unless every direction is within the `Limits`.
    """
    variances, directions = np.linalg.eigh(root @ root.T)
    if not (variances > floor).all():
        return np.full(len(rows), np.nan)
    directions /= np.sqrt(variances)
    rows, taken = rows @ directions, directions.T @ deficit
    if not deficit.size:
        return squared_lengths(rows)
    shares, directions = np.linalg.eigh(taken @ taken.T)
    if shares[-1] > _MOST_DEFICIT:
        return np.full(len(rows), np.nan)
    return np.square(rows @ directions) @ (1 / (1 - shares))


def _pivoted_root(matrix: Array, noise: float) -> Array:
    """Of a matrix that may be singular, whose entries are uncertain by `noise`."""
    upper, pivots, rank, _ = scipy.linalg.lapack.dpstrf(matrix.T, noise)
    return np.triu(upper[:rank]).T[pivots.argsort()]


class Filling(NamedTuple):
    """The robust covariance of the orthonormal coordinates, with the intercept's last."""

    root: Array
    floor: float | None  # As in `Limits`. None if `root` is Cholesky's, and far from singular.
    deficit: Array | None = None

    @classmethod
    def of(
        cls, products: CrossProducts, white: Whitening, least: float, twice: Array | None
    ) -> Self:
        """A variance under `least` is rounding. Any part counted `twice` has been taken off."""
        root, condition, _ = cholesky(products, np.zeros(products.p))
        # Without an intercept its score is zero, and so is left out.
        squares = products.squares.tolist()[: products.p - (not white.centred)]
        largest = max(map(abs, squares), default=0.0)
        noise = largest * (white.rounding / 16 if white.route is Route.LEVELS else 4 * EPS)
        floor = max(64 * EPS * sum(map(abs, squares)), 16 * noise, least)
        if condition <= _MOST_FILLING_CONDITION and min(squares, default=0.0) > floor * condition:
            if not white.centred:
                root[-1, -1] = 0.0
            return cls(root, None)
        if twice is None:
            return cls(_pivoted_root(products.symmetric(), noise), floor)
        noise += noise / (largest or 1.0) * twice.max()
        root, deficit = (_pivoted_root(own, noise) for own in (products.symmetric() + twice, twice))
        return cls(root, max(floor, 16 * noise), deficit)

    def wald(self, coordinates: Array, free: Array | None) -> float:
        """Tests that the coordinates are zero, but for the unit direction `free`."""
        if free is not None:
            coordinates = coordinates - coordinates.dot(free) * free
        if self.floor is None:
            rows = np.array([coordinates] if free is None else [coordinates, free])
            project_rows(self.root, rows)
            tested, other = rows[0], rows[-1]
            if free is not None:
                tested -= tested.dot(other) / other.dot(other) * other
            return float(tested.dot(tested))
        if self.root.shape[1] < len(coordinates) - (free is not None):
            return math.nan
        root = self.root[:-1]
        deficit = root[:, :0] if self.deficit is None else self.deficit[:-1]
        if free is not None:
            across = scipy.linalg.null_space(free[None]).T
            root, deficit, coordinates = across @ root, across @ deficit, across @ coordinates
        return float(wald(root, deficit, self.floor, coordinates[None])[0])
