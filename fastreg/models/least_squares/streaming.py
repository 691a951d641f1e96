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
from fastreg.core.sources import Source, as_source
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.data.designs import UNWEIGHTED
from fastreg.data.encoding import Encoding
from fastreg.data.reading import Intake, read, read_more
from fastreg.docstrings import documented
from fastreg.estimator_base.regressor import LinearRegressor
from fastreg.models.least_squares.api import solve_source
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.routes import solve_normal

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
        if self.moments_ is None:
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

    def _keep_streamed(self, solution: Solution, intake: Intake, y: ArrayLike) -> Self:
        self._keep_solution(solution, intake, y)
        assert self.moments_ is not None
        self.moments_["streamed"] = True
        return self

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
            return self._keep_streamed(self._add_rows(None, first, y), intake, y)
        seen, before, y = self._seen(), self._intake()[1], self._targets(y)
        if seen is None or self.moments_ is None or self.moments_.get("centred") != centred:
            raise ValueError(_CANNOT_CONTINUE)
        data, intake = read_more(self._rows(X), y, sample_weight, before)
        if data is None:
            return self
        if before.encoding and intake.encoding and before.encoding.levels != intake.encoding.levels:
            seen = _with_new_levels(seen, before.encoding, intake.encoding)
        if data.shape[1] != seen.p:
            raise ValueError(f"X has {data.shape[1]} features, but earlier calls had {seen.p}")
        if data.y.shape[1] != seen.k:
            raise ValueError(f"y has {data.y.shape[1]} targets, but earlier calls had {seen.k}")
        intake = (
            intake if before.n_rows else intake._replace(n_rows=seen.count + intake.n_rows)
        )  # Format 1 has no count.
        return self._keep_streamed(self._add_rows(seen, data, y), intake, y)
