"""The levels' equations by conjugate gradients, for when two or more columns have many levels."""

import functools
from collections.abc import Callable

import numpy as np
import scipy

from fastreg.core.level_moments import Sparse
from fastreg.feedback import warn_unconverged
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.levels.system import Factored, Levels, Solver

_PRECISION = 1e-14
_LEAST_STEPS = 5000
_MOST_FACTORED = 8192  # Up to so many others, a factor takes over from a slow iteration.
_PLAIN_STEPS = 100  # After so many, the levels are taken to be poorly connected.
_MOST_PROBES = 256
_LEAST_TELLING_RIDGE = 1e-4  # Of a level's weight. Less leaves the null space to rounding.


class Entangled(ValueError):
    """The levels have too many dependencies to find by iteration."""


class Iterated:
    """The Schur complement is only ever multiplied, by way of the sparse links."""

    def __init__(self, levels: Levels) -> None:
        self.levels, self._among = levels, (levels.among + levels.among.T).tocsr()
        self._factored: Factored | None = None

    def _product(self, x: Array, diagonal: Array, inverses: Array) -> Array:
        links = self.levels.links
        return diagonal[:, None] * x + self._among @ x - links.T @ (inverses[:, None] * (links @ x))

    @functools.cached_property
    def _columns(self) -> Array:
        """Of each of the others. The constant's comes last."""
        return self.levels.spans[:, 1].searchsorted(self.levels.others, "right")

    def _by_tree(self, pivots: Array, inverses: Array) -> Callable[[Array], Array] | None:
        """Precondition by the strongest links that join the next column's levels without a cycle.

        Such a matrix factors with no fill (Vaidya, 1991), and is exact along a chain of levels.
        """
        from scipy.sparse import diags_array
        from scipy.sparse.csgraph import minimum_spanning_tree
        from scipy.sparse.linalg import splu

        is_next = self._columns == np.bincount(self._columns).argmax()
        links = self.levels.links @ diags_array(1.0 * is_next)
        if np.square(np.diff(links.indptr), dtype=float).sum() > 10 * links.nnz:
            return None
        tree = minimum_spanning_tree(-(links.T @ (links * inverses[:, None])))
        matrix = (tree + tree.T + diags_array(pivots * (1 + 1e-10))).tocsc()
        solve: Callable[[Array], Array] = splu(matrix).solve
        return solve

    def _iterate(self, right: Array, squares: Array, ridge: Array) -> Array:
        """Once a factor would have been quicker, this makes one, and its own result is void."""
        levels, count = self.levels, len(self.levels.others)
        diagonal = levels.other_totals + ridge[levels.others]
        inverses = levels.inverses(ridge[levels.eliminated])
        pivots = diagonal - levels.links.power(2).T @ inverses
        pivots, by_tree = np.where(pivots > 1e-10 * diagonal, pivots, diagonal), None
        steps = max(_LEAST_STEPS, count // 2)
        if count <= _MOST_FACTORED:
            steps = 50 + count**3 // (50 * (levels.links.nnz + self._among.nnz) * right.shape[1])
        (x, best, direction), residual = np.zeros((3, *right.shape)), right.copy()
        before, is_going = np.ones(right.shape[1]), np.ones(right.shape[1], bool)
        least, totals = np.full(right.shape[1], np.inf), levels.other_totals
        for step in range(steps):
            if step == _PLAIN_STEPS and (by_tree := self._by_tree(pivots, inverses)):
                direction[:] = 0.0
            floors = _PRECISION**2 * (squares + np.einsum("i,ij,ij->j", totals, x, x))
            sizes = np.einsum("i,ij,ij->j", 1 / totals, residual, residual)
            # Rounding in the null space cannot be solved away, and at last makes the steps diverge.
            np.copyto(best, x, where=sizes < least)
            least = np.minimum(least, sizes)
            is_going &= (sizes > floors) & ((least > 1e6 * floors) | (sizes < 1e3 * least))
            if not is_going.any():
                return best
            scaled = (by_tree(residual) if by_tree else residual / pivots[:, None]) * is_going
            now = np.einsum("ij,ij->j", scaled, residual)
            direction = scaled + now / np.where(is_going, before, 1.0) * direction
            image, before = self._product(direction, diagonal, inverses), now
            curvature = np.einsum("ij,ij->j", direction, image)
            is_going &= curvature > 0
            length = now * is_going / np.where(is_going, curvature, 1.0)
            x += length * direction
            residual -= length * image
        if count <= _MOST_FACTORED:
            self._factored = Factored(levels)
        else:
            warn_unconverged("the levels' effects did not converge: few rows connect them")
        return best

    @functools.cached_property
    def _groups(self) -> Sparse:
        """Columns that each mark those levels of one column which only meet each other's rows.

        The eliminated levels make up any such group, so these are null directions.
        """
        from scipy.sparse import csr_array, hstack
        from scipy.sparse.csgraph import connected_components

        levels, found = self.levels, []
        count, width = len(levels.others), len(levels.totals)
        columns = self._columns
        for places in (np.flatnonzero(columns == column) for column in np.unique(columns)):
            links, size = levels.links[:, places], width + len(places)
            starts = np.pad(links.indptr, (0, len(places)), "edge")
            graph = csr_array((links.data, links.indices + width, starts), (size, size))
            labels = connected_components(graph, directed=False)[1]
            # A group is open if some of its rows have a reference level, in either column.
            totals = np.append(levels.totals, levels.other_totals[places])
            is_open = np.append(links.sum(axis=1), links.sum(axis=0)) < (1 - 1e-10) * totals
            is_closed = ~np.isin(labels[width:], labels[is_open])
            names, groups = np.unique(labels[width:][is_closed], return_inverse=True)
            marks = np.ones(len(groups)), (places[is_closed], groups)
            found.append(csr_array(marks, (count, len(names))))
        return hstack(found, "csr")

    @functools.cached_property
    def _null(self) -> Sparse:
        """The groups, and any other null directions: what a solve cannot recover of random x."""
        from scipy.sparse import csr_array, hstack

        levels, groups = self.levels, self._groups
        if len(levels.spans) == 2 and groups.nnz == len(levels.others):
            return groups
        totals, zeros, rng = levels.other_totals, np.zeros(levels.size), np.random.default_rng(0)
        basis = np.empty((len(totals), 0))
        while basis.shape[1] <= _MOST_PROBES:
            probes = rng.standard_normal((len(totals), 8 if basis.size else 2))
            right = self._product(probes, totals, levels.inverses())
            lost = probes - self._iterate(right, totals @ probes**2, zeros)
            if self._factored:
                return groups
            lost -= groups @ ((groups.T @ lost) / groups.sum(axis=0)[:, None])
            for _ in range(2):
                lost -= basis @ (basis.T @ lost)
            q, r, _ = scipy.linalg.qr(lost, mode="economic", pivoting=True)
            found = np.count_nonzero(np.abs(r.diagonal()) > 1e-5)
            basis = np.hstack([basis, q[:, :found]])
            if found < probes.shape[1]:
                return hstack([groups, csr_array(basis)], "csr")
        if len(totals) > _MOST_FACTORED:
            raise Entangled(
                f"three or more columns with many levels overlap in over {_MOST_PROBES} ways, "
                "which is too many to count: leave out rows that are alone in their level"
            )
        self._factored = Factored(levels)
        return groups

    @property
    def rank(self) -> int:
        levels, nullity = self.levels, 0 if self._factored else self._null.shape[1]
        if self._factored:
            return self._factored.rank
        return int(np.count_nonzero(levels.totals)) + len(levels.others) - nullity

    def _least_norm(self, null: Sparse, metric: Array) -> Callable[[Array], Array]:
        from scipy.sparse import vstack
        from scipy.sparse.linalg import splu

        levels = self.levels
        null = vstack([null, (levels.links @ null) * -levels.inverses()[:, None]], "csr")
        terms = np.append(levels.others, np.arange(levels.size)[levels.eliminated])
        pulls = (null * metric[terms, None]).T.tocsr()
        factor = splu((pulls @ null).tocsc())

        def project(x: Array) -> Array:
            x[terms] -= null @ factor.solve(pulls @ x[terms])
            return x

        return project

    def solver(self, alpha: float, metric: Array | None) -> Solver:
        """As `Factored.solver`."""
        levels, project = self.levels, None
        ridge = np.zeros(levels.size) if metric is None else alpha * metric
        if metric is not None and not self._factored:
            is_weak = ridge[levels.others] < _LEAST_TELLING_RIDGE * levels.other_totals
            null = self._null if is_weak[levels.others < levels.size - 1].any() else self._groups
            project = self._least_norm(null, metric) if null.shape[1] else None

        def solve(b: Array, squares: Array) -> Array:
            if not self._factored:
                x = levels.solve(b, ridge, lambda right: self._iterate(right, squares, ridge))
            if self._factored:
                return self._factored.solver(alpha, metric)(b, squares)
            return project(x) if project else x

        return solve
