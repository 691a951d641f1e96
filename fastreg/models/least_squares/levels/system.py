"""The normal equations of a table's levels alone: (DᵀWD + α·M)·x = b, for its indicators D.

The widest column's own block is diagonal, so it is eliminated exactly. The other levels and the
constant are left with its Schur complement, which is factored here, or iterated in `iterated.py`.
Where the levels leave a choice, x has the least xᵀMx.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg.core.cholesky import Cholesky, factor_matrix
from fastreg.core.kernels.triangular import project_rows
from fastreg.core.level_moments import LevelMoments, Sparse, by_width
from fastreg.core.moments import add_sparse_products, products_of
from fastreg.data.designs import Compressed
from fastreg.jit import threads
from fastreg.jit.decorators import Array

_LEAST_PIVOT = 1e-10  # Squared, and relative to the level's weight. Less is rounding.
_LEAST_DENSE = 0.15  # From this share of entries, the links are multiplied as a dense matrix.

Solver = Callable[[Array, Array], Array]
"""From columns of b to columns of x. Both have a row for each term, and then the constant's.

Each b is DᵀWz. The second argument has each zᵀWz, which tells an iteration what is rounding.
"""


class Levels:
    """The equations, split between the eliminated levels and the `others` that have any weight."""

    def __init__(self, moments: LevelMoments, has_constant: bool) -> None:
        self.column = int(by_width(moments.spans)[0])
        self.spans, self.eliminated = moments.spans, slice(*moments.spans[self.column])
        totals = np.append(moments.totals, moments.numbers.weight * has_constant)
        self.size, self.totals = len(totals), totals[self.eliminated].copy()
        totals[self.eliminated] = 0.0
        # With the heaviest last, a dependent level's pivot has only rounding of its own size.
        self.others = np.argsort(totals, kind="stable")[np.count_nonzero(totals == 0) :]
        self.other_totals = totals[self.others]
        self.links: Sparse = moments.pairs[self.eliminated][:, self.others]
        self._pairs = moments.pairs

    @functools.cached_property
    def among(self) -> Sparse:
        """The weight that each two of the others share, on one side of the diagonal."""
        rows = self._pairs[np.minimum(self.others, self.size - 2)][:, self.others]
        if len(self.others) and self.others[-1] == self.size - 1:  # The constant has no row.
            rows.data[rows.indptr[-2] :] = 0.0
        return rows

    def inverses(self, ridge: Array | float = 0.0) -> Array:
        """Of the eliminated levels' diagonal, and zero for a level with no weight."""
        return (self.totals > 0) / np.where(self.totals > 0, self.totals + ridge, 1.0)

    @functools.cached_property
    def compressed(self) -> Compressed:
        links = self.links
        indices, starts = links.indices.astype(np.uint32), links.indptr.astype(np.int64)
        return Compressed(links.data, indices, starts, *links.shape)

    def through_links(self, gains: Array) -> Array:
        """linksᵀ·diag(gains)·links."""
        links, size = self.links, len(self.others)
        if size > 32 and links.nnz > _LEAST_DENSE * size * len(gains):
            half = np.tril(products_of(links.toarray() * np.sqrt(gains)[:, None]))
        else:
            half = np.zeros((size, size))
            add_sparse_products(self.compressed, gains, half)
        whole = half + half.T
        np.fill_diagonal(whole, half.diagonal())
        return whole

    def solve(self, b: Array, ridge: Array, solve_others: Callable[[Array], Array]) -> Array:
        """`solve_others` solves with the Schur complement."""
        inverses = self.inverses(ridge[self.eliminated])[:, None]
        x, own = np.zeros(b.shape), b[self.eliminated]
        others = solve_others(b[self.others] - self.links.T @ (inverses * own))
        x[self.others], x[self.eliminated] = others, inverses * (own - self.links @ others)
        return x


class Blocks(NamedTuple):
    """The others' equations for x = (independent levels) + null·z, once z is eliminated."""

    factor: Cholesky  # Of the independent levels. It leaves the rest out.
    gains: Array  # What the penalty takes from the eliminated levels' inverses, over α.
    null_factor: Cholesky
    coupling: Array  # Null directions × others: what a unit of each level takes from z.


class Factored:
    """The equations by Cholesky factors.

    The null directions have equations of their own, divided by α, so no α is too small.
    """

    def __init__(self, levels: Levels) -> None:
        self.levels, totals = levels, levels.other_totals
        self._schur = levels.among.toarray()
        self._schur += self._schur.T + np.diag(totals) - levels.through_links(levels.inverses())
        self._factor = _factor(self._schur, _LEAST_PIVOT * totals)
        self._is_dependent = np.isinf(self._factor.lower.diagonal())
        self.rank = int(np.count_nonzero(levels.totals)) + self._factor.rank

    @functools.cached_property
    def null(self) -> Array:
        """Rows of changes to the others that the eliminated levels can make up for."""
        null = -self._factor.solve(self._schur[self._is_dependent])
        null[np.arange(len(null)), self._is_dependent] = 1.0
        return np.where(np.abs(null - null.round()) < 1e-7, null.round(), null)  # Most are whole.

    @functools.cached_property
    def sparse_null(self) -> Sparse:
        """Its products are quicker than BLAS's, and do not depend on the number of threads."""
        from scipy.sparse import csr_array

        return csr_array(self.null)

    def _blocks(self, alpha: float, metric: Array | None) -> Blocks:
        levels = self.levels
        if metric is None:
            none = np.empty((0, len(levels.others)))
            return Blocks(self._factor, levels.totals * 0, _factor(none[:, :0]), none)
        own = metric[levels.eliminated]
        gains = own * levels.inverses() * levels.inverses(alpha * own)
        penalty = levels.through_links(gains) + np.diag(metric[levels.others])
        pulls = self.sparse_null @ penalty
        null_factor = _factor(np.ascontiguousarray(self.sparse_null @ pulls.T))
        pulls[:, self._is_dependent] = 0.0
        coupling = null_factor.solve(pulls.T.copy()).T
        if not alpha:
            return Blocks(self._factor, gains, null_factor, coupling)
        if len(pulls):  # Take away pullsᵀ·coupling, in the lower triangle.
            project_rows(null_factor.lower, halves := pulls.T.copy())
            penalty -= products_of(halves.T)
        matrix = self._schur + alpha * penalty
        factor = _factor(matrix, np.where(self._is_dependent, np.inf, 0.0))
        return Blocks(factor, gains, null_factor, coupling)

    def solver(self, alpha: float, metric: Array | None) -> "FactoredSolver":
        """With no `metric`, which is M's diagonal, α is zero and any of the solutions will do."""
        with threads.beside_blas():
            return FactoredSolver(self, alpha, metric, self._blocks(alpha, metric))


def _factor(matrix: Array, floors: Array | None = None) -> Cholesky:
    if not len(matrix):
        return Cholesky(np.empty((0, 0)), 1.0, 0)
    return factor_matrix(matrix, np.zeros(len(matrix)) if floors is None else floors)


class FactoredSolver:
    """A `Solver` at one α."""

    def __init__(self, system: Factored, alpha: float, metric: Array | None, blocks: Blocks):
        self.levels, self.alpha, self.blocks = system.levels, alpha, blocks
        self.null = blocks.coupling if metric is None else system.null
        self.ridge = np.zeros(system.levels.size) if metric is None else alpha * metric

    def _solve_others(self, eliminated: Array, right: Array) -> Array:
        factor, gains, null_factor, coupling = self.blocks
        if not len(coupling):
            return factor.solve(right.T.copy()).T
        pulls = (self.levels.links.T @ (gains[:, None] * eliminated)).T
        pulls = np.einsum("tj,mj->tm", pulls, self.null, order="C")
        x = factor.solve(
            np.ascontiguousarray(right.T - self.alpha * np.einsum("tm,mj->tj", pulls, coupling))
        )
        z = null_factor.solve(pulls) - np.einsum("tj,mj->tm", x, coupling)
        return (x + np.einsum("tm,mj->tj", z, self.null)).T

    def __call__(self, b: Array, squares: Array) -> Array:
        solve_others = functools.partial(self._solve_others, b[self.levels.eliminated])
        return self.levels.solve(b, self.ridge, solve_others)
