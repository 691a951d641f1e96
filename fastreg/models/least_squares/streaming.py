"""`fit` and `partial_fit` of least squares and ridge, which keep the moments of the rows so far."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.cholesky import as_factored, cholesky
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import ORIGIN, TOTALS, packed_shape
from fastreg.core.kernels.normal import ONE_PASS, REUSABLE
from fastreg.core.moments import CrossProducts, Moments, QRFactor, cross_products_of, moments_of
from fastreg.core.room import require_dense_room
from fastreg.core.sources import Source, as_source
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.data.designs import UNWEIGHTED
from fastreg.data.encoding import Encoding
from fastreg.data.reading import Intake, read, read_more
from fastreg.docstrings import documented
from fastreg.estimator_base.regressor import LinearRegressor
from fastreg.models.least_squares.api import solve_source
from fastreg.models.least_squares.levels.stream import add_chunk
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.routes import MOST_DENSE_TERMS, solve_level_moments, solve_normal

MOST_KEPT_COLUMNS = 512  # Past this, the moments of a `fit` would bloat the stored model.
_MOST_QR_COLUMNS = 16  # Up to here, QR is as quick as cross-products are.
_CANNOT_CONTINUE = (
    "partial_fit cannot continue this fit exactly: its X was wide or ill-conditioned, or "
    "fit_intercept or alpha has changed. Give every chunk to partial_fit of a new estimator"
)


def _with_new_levels(seen: Moments, before: Encoding, after: Encoding) -> Moments:
    """The same rows' moments, for the terms of a later encoding."""
    mix, constants = after._from_terms_of(before)
    p, table = len(constants), seen.table
    if isinstance(seen, QRFactor):
        X = np.vstack([seen.triangle[: seen.p, : seen.p].T @ mix, np.zeros(p)])
        rows = Data(X, table[:, : seen.p + 1].T, UNWEIGHTED, None)
        moved: Moments = moments_of(QRFactor, rows, False)
        table = np.hstack([moved.table[:, : p + 1], table[:, seen.p + 1 :]])
    else:
        moved = CrossProducts(np.zeros(packed_shape(p + 1)), p, 1)
        moved.products[:p, :p] = mix.T @ seen.cross_products().gram() @ mix
        table = np.hstack([table[:, : seen.p] @ mix, table[:, seen.p :]])
    moved.packed[:TOTALS, :p] = seen.packed[:TOTALS, : seen.p] @ mix
    moved.packed[ORIGIN, :p] += constants
    moved.packed[TOTALS, :2] = seen.weight, seen.count
    return moved.with_table(table)


def _solve_products(products: CrossProducts, objective: Objective) -> Solution | None:
    """None unless this is accurate to about ten digits, and for least squares as accurate as QR.

    With every level's indicator, ridge's condition is a level's rows over alpha, whatever the data.
    QR's own error grows with the condition too, in proportion to the residual.
    """
    p, objective = products.p, objective.scaled_by(products)
    if (factor := cholesky(products, objective.ridge(p))).condition > REUSABLE:
        return None
    solution = solve_normal(products, objective, None, factor._replace(condition=1.0))
    if solution is None or factor.condition <= ONE_PASS or objective.alpha:
        return solution
    explained = np.vecdot(solution.pairs[:, HIGH, :p], products.table[:, :p])
    return solution if (explained < 0.99 * products.squares[p:]).all() else None


class Streaming(LinearRegressor):
    """`moments_` holds, as plain values, what `partial_fit` needs of the rows so far."""

    moments_: dict[str, Any] | None
    positive: bool

    def _objective(self) -> Objective:
        """With the least alpha, if the targets have their own."""
        raise NotImplementedError

    def _has_one_objective(self) -> bool:
        return True

    def _solve(self, source: Source, y: ArrayLike) -> Solution:
        return solve_source(source, self._objective())

    def _keep_solution(self, solution: Solution, intake: Intake, y: ArrayLike) -> Self:
        raise NotImplementedError

    @documented()
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to these rows, and forget any earlier ones.

        Parameters
        ----------
        {X/table, y, sample_weight}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> model = fastreg.LinearRegression().fit([[1], [2], [3]], [5, 7, 9])
        >>> model.coef_.round(3)
        array([2.])
        """
        source, intake = as_source(self._as_table(X), y, sample_weight, self._reading())
        solution = self._solve(source, y)
        if (kept := solution.moments) and kept.p > MOST_KEPT_COLUMNS and isinstance(source, Data):
            solution = solution._replace(moments=None)
        return self._keep_solution(solution, intake, y)

    def _stored(self, moments: Moments | None) -> dict[str, Any] | None:
        if moments is None:
            return None
        return {
            "summary": moments.packed,
            "p": moments.p,
            "k": moments.k,
            "factored": moments.is_factor,
            "centred": self.fit_intercept,
        }

    def _seen(self) -> Moments | None:
        """The moments of the rows so far, if they were kept."""
        if self.moments_ is None or ("levels" in self.moments_ and "summary" not in self.moments_):
            return None
        *targets, p = self.result_.coef.shape
        stored, k = self.moments_, math.prod(targets)
        try:
            if (stored["p"], stored["k"]) != (p, k):
                raise ValueError(f"it is not of {p} columns and {k} targets")
            kind = QRFactor if stored["factored"] else CrossProducts
            return kind.checked(stored["summary"], p, k)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"moments_ does not belong to this fit: {error}") from None

    def _factored(self, seen: Moments, most_condition: float) -> QRFactor | None:
        """None if cross-products are too inaccurate to stand for the factor."""
        if isinstance(seen, QRFactor):
            return seen
        ridge = self._objective().scaled_by(seen).ridge(seen.p)
        return as_factored(seen.cross_products(), most_condition, ridge if ridge.any() else None)

    def _add_rows(self, seen: Moments | None, data: Data, y: ArrayLike) -> Solution:
        """By cross-products if they are accurate, which is far quicker for indicators."""
        centred = self.fit_intercept
        # A `fit` keeps cross-products even if it needed its rows to make up for their rounding.
        is_doubtful = isinstance(seen, CrossProducts) and not (self.moments_ or {}).get("streamed")
        factor = self._factored(seen, REUSABLE) if seen and is_doubtful else None
        if (
            data.shape[1] > _MOST_QR_COLUMNS
            and self._has_one_objective()
            and (factor or not is_doubtful)
        ):
            products = cross_products_of(data, centred)
            products = seen.cross_products().merged(products) if seen else products
            if solution := _solve_products(products, self._objective()):
                return solution
        if seen and not (factor := factor or self._factored(seen, REUSABLE)):
            raise ValueError(_CANNOT_CONTINUE)
        return self._solve(moments_of(QRFactor, data, centred, onto=factor), y)

    def _add_chunk(self, data: Data, before: Encoding | None, intake: Intake, y: ArrayLike) -> Self:
        """A table keeps both kinds of moments until its terms are too many for the dense ones."""
        is_first, after, by_level = "result_" not in self.__dict__, intake.encoding, None
        stored = {} if is_first else self.moments_ or {}
        suits_levels = after and after.levels and self._has_one_objective() and not self.positive
        if after and suits_levels and (is_first or "levels" in stored):
            by_level, moments = add_chunk(stored.get("levels"), before, data, after)
        if by_level and data.shape[1] > MOST_DENSE_TERMS:
            solution = solve_level_moments(moments, self._objective())._replace(moments=None)
        else:
            solution = self._add_rows(
                None if is_first else self._seen_as(data, before, after), data, y
            )
        self._keep_solution(solution, intake, y)
        self.moments_ = (self.moments_ or {}) | {"centred": self.fit_intercept, "streamed": True}
        if by_level:
            self.moments_["levels"] = by_level
        return self

    def _seen_as(self, data: Data, before: Encoding | None, after: Encoding | None) -> Moments:
        """The moments of the rows so far, with the terms of the next chunk."""
        if (seen := self._seen()) is None:
            raise ValueError(_CANNOT_CONTINUE)
        if before and after and before.levels != after.levels:
            require_dense_room(data.X, data.shape[1], data.shape[1], "cross-products")
            seen = _with_new_levels(seen, before, after)
        if data.shape[1] != seen.p:
            raise ValueError(f"X has {data.shape[1]} features, but earlier calls had {seen.p}")
        return seen

    @documented()
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to the fit. However they are cut into chunks, the fit is that to all of them.

        Memory does not grow with the rows. This can also continue a ``fit``, unless its X was wide
        or ill-conditioned, was large and sparse, or had more than 512 columns.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
            The next rows, in memory. A categorical column may bring new levels.
        {y, sample_weight}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> model = fastreg.LinearRegression().partial_fit([[1], [2]], [3.1, 4.9])
        >>> model.partial_fit([[3], [4]], [7.2, 8.8]).coef_.round(2)
        array([1.94])
        """
        centred = options.flag("fit_intercept", self.fit_intercept)
        if "result_" not in self.__dict__:
            first, intake = read(self._as_table(X), y, sample_weight, self._reading())
            return self._add_chunk(first, None, intake, y)
        before, y = self._intake()[1], self._targets(y)
        if self.moments_ is None or self.moments_.get("centred") != centred:
            raise ValueError(_CANNOT_CONTINUE)
        if not before.n_rows and (seen := self._seen()):  # Format 1 has no count.
            before = before._replace(n_rows=seen.count)
        data, intake = read_more(self._rows(X), y, sample_weight, before)
        if data is None:
            return self
        if data.y.shape[1] != (k := np.size(self.result_.intercept)):
            raise ValueError(f"y has {data.y.shape[1]} targets, but earlier calls had {k}")
        return self._add_chunk(data, before.encoding, intake, y)
