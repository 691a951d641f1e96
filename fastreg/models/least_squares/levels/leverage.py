"""Each row's leverage from a table's levels and the constant, at a cost that follows the rows."""

import numpy as np
import scipy

from fastreg.core.cholesky import Cholesky
from fastreg.core.room import has_dense_room
from fastreg.data.designs import Table
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.levels.kernels import Forms, gather_leverages, level_forms
from fastreg.models.least_squares.levels.problem import LevelProblem
from fastreg.models.least_squares.levels.system import Factored, FactoredSolver

_MOST_SUBSTITUTED = 400  # Up to here, LAPACK's threads would cost more than they save.


def _inverse(factor: Cholesky) -> Array:
    if len(factor.lower) <= _MOST_SUBSTITUTED:
        return factor.solve(np.eye(len(factor.lower)))
    inverse, kept = np.zeros(factor.lower.shape), np.flatnonzero(factor.lower.diagonal() < np.inf)
    if len(kept):
        half = np.tril(scipy.linalg.lapack.dpotri(factor.lower[np.ix_(kept, kept)], lower=1)[0])
        inverse[np.ix_(kept, kept)] = half + np.tril(half, -1).T
    return inverse


class Leverages:
    """Makes a problem's `system` a factored one. `cure` is for when there is no room for that."""

    def __init__(self, X: Table, problem: LevelProblem, cure: str) -> None:
        levels, size = problem.levels, len(problem.levels.others)
        if not has_dense_room(X, size, size):
            raise ValueError(
                f"leverages need a dense matrix for the {size:,} levels outside X's widest column, "
                f"which is too large: {cure}"
            )
        if not isinstance(problem.system, Factored):
            problem.system = Factored(levels)
        self._slots = np.full(levels.size + 1, -1, np.int32)
        self._slots[levels.others] = np.arange(size)
        # Only a row of no weight can lack a level or a link, so for it any place will do.
        own = (X.codes[levels.column] - levels.eliminated.start).clip(0)
        slots = self._slots.clip(0)[np.delete(X.codes, levels.column, axis=0)]
        numbered = levels.links.copy()
        numbered.data = np.arange(numbered.nnz)
        numbered.sort_indices()
        places = [numbered.nnz + own, *(numbered[own, others] for others in slots)]
        self._rows = np.array(places, np.uint32), slots.astype(np.uint32)
        lengths = np.diff(levels.compressed.starts)
        self._ends = np.append(0.0, np.cumsum(lengths * (np.minimum(8 * lengths, size) + 100)))

    def _forms(self, solver: FactoredSolver) -> Forms:
        levels, alpha, blocks = solver.levels, float(solver.alpha), solver.blocks
        inverse, count = _inverse(blocks.factor), len(blocks.coupling) if alpha else 0
        own, constant = inverse.diagonal().copy(), self._slots.item(-2)
        if constant >= 0:
            own += 2 * inverse[constant] * (np.arange(len(own)) != constant)
        coupling, null = blocks.coupling[:count], np.ascontiguousarray(solver.null[:count])
        moved = blocks.factor.solve(coupling.copy()).T.copy()
        null_form = _inverse(blocks.null_factor)[:count, :count] + alpha * np.einsum(
            "mj,jn", coupling, moved
        )
        inverses = levels.inverses(solver.ridge[levels.eliminated])
        return Forms(inverse, own, constant, null, moved, null_form, inverses, blocks.gains, alpha)

    def of(self, solver: object) -> Array:
        """Over each row's weight, at the alpha of one of the problem's solvers."""
        assert isinstance(solver, FactoredSolver)
        links, forms, ends = solver.levels.compressed, self._forms(solver), self._ends
        parts, work = np.empty(len(links.values) + links.n_rows), ends.item(-1)
        for span in threads.spans(links.n_rows, work / links.n_rows):
            marks = np.linspace(ends[span.start], ends[span.stop], threads.task_count(work, 16) + 1)
            cuts = np.r_[span.start, ends.searchsorted(marks[1:-1]).clip(span.start), span.stop]
            level_forms.sized(work)(links, forms, cuts, parts[len(links.values) :], parts)
        (count, n), found = self._rows[0].shape, np.empty(self._rows[0].shape[1])
        work = 10.0 * n * count**2
        tasks = threads.task_count(work, n)
        gather_leverages.sized(work)(*self._rows, parts, forms.inverse, found, tasks)
        return found

    def shrunk_shares(self, solver: object, X: Table, weights: Array, terms: Array) -> Array:
        """For levels with one row each: their penalty times the inverse matrix's diagonal.

        X has just those rows. Nothing here cancels as alpha vanishes.
        """
        assert isinstance(solver, FactoredSolver)
        levels, (factor, _, null_factor, coupling) = solver.levels, solver.blocks
        moves = np.eye(len(levels.others)) - solver.null.T @ coupling
        form = solver.alpha * moves @ _inverse(factor) @ moves.T
        form = np.pad(form + solver.null.T @ _inverse(null_factor) @ solver.null, (0, 1))
        slots = self._slots[np.vstack([X.codes, np.full(X.n_rows, -2)])]
        ridge, own = solver.ridge[terms], self._slots[terms]
        through = form[slots[:, None], slots].sum(axis=(0, 1)) * (weights / (weights + ridge)) ** 2
        scaled = np.where(own < 0, solver.alpha / (weights + ridge) + through, form[own, own])
        return scaled * ridge / solver.alpha
