"""Ridge at many alphas on a table with many levels, which share the table's moments."""

import functools

import numpy as np

from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import TOTALS
from fastreg.core.kernels.triangular import project_rows
from fastreg.core.moments import QRFactor, moments_of
from fastreg.data.arrays import Data
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.least_squares.levels.iterated import Entangled
from fastreg.models.least_squares.levels.leverage import Leverages
from fastreg.models.least_squares.levels.problem import LevelProblem, Step
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve, solve_as_sparse
from fastreg.models.ridge.kernels.levels import RowModel, sum_left_out
from fastreg.models.ridge.spectrum import Fits

_LEAST_FREEDOM = 1e-10  # Its error is a few times EPS.
_MOST_WHITENED = 1e9  # Past this condition, the numbers' leverages need their rows.
_MOST_REMEMBERED = 2**16  # Coefficients of each alpha.


class LevelPath:
    """Moments serve without the rows up to `most_condition`."""

    def __init__(self, data: Data, objective: Objective, most_condition: float) -> None:
        self.data, self.problem = data, LevelProblem(data, objective)
        self._most_condition, self._is_entangled = most_condition, False
        self._lines: dict[float, Array] = {}

    def eigenvalue_guesses(self) -> Array:
        """The terms' own squares stand in, since no decomposition is made."""
        problem = self.problem
        assert problem.squared_metric is not None
        squares = problem.moments.squares(problem.objective.centred) / problem.squared_metric[:-1]
        return squares[squares > 0]

    def _line(self, alpha: float, step: Step | None = None) -> Array:
        """Targets × (coefficients, intercept)."""
        if alpha in self._lines:
            return self._lines[alpha]
        problem = self.problem
        if self._is_entangled:
            solution = solve_as_sparse(self.data, problem.objective._replace(alpha=alpha))
        else:
            try:
                with threads.beside_blas():
                    step = step or problem.first_step(alpha)
                    solution = problem.second_step(step, solve, self._most_condition)
            except Entangled:
                self._is_entangled = True
                return self._line(alpha)
        line = solution.pairs[:, HIGH].copy()
        if line.size <= _MOST_REMEMBERED:
            self._lines[alpha] = line
        return line

    def fits(self, alphas: Array) -> Fits:
        """As `Spectrum.fits`."""
        alphas = np.broadcast_to(alphas, (self.data.y.shape[1], alphas.shape[-1]))
        lines = np.empty((*alphas.shape, self.data.shape[1] + 1))
        for alpha in np.unique(alphas).tolist():
            targets, places = np.nonzero(alphas == alpha)
            lines[targets, places] = self._line(alpha)[targets]
        return Fits(lines[:, :, :-1], lines[:, :, -1])

    @functools.cached_property
    def _leverages(self) -> Leverages:
        return Leverages(self.data.X, self.problem, "in place of leave-one-out, use cv=5")

    def _whitening(self, step: Step) -> Array:
        """Takes what the levels leave of a row's numbers to scores."""
        count, lower = self.problem.numbers.p, step.factor.lower
        if step.factor.condition > _MOST_WHITENED:
            left = self.problem.left(step).data.target(0)
            upper = moments_of(QRFactor, left, False).triangle[:count, :count].T
            penalty = np.diag(np.sqrt(step.objective.ridge(count)))
            lower = np.linalg.qr(np.vstack([upper, penalty])).R.T.copy()
        whitening = np.eye(count)
        project_rows(lower, whitening)
        return whitening * self.problem.numbers.live[:, None]

    def left_out(self, alpha: float, doubtful: Array, kept: Array) -> Array:
        """Each target's weighted squared residuals. See `RowModel` for the other arguments."""
        (X, y, weights), problem, leverages = self.data.rows, self.problem, self._leverages
        count, k, centres = len(X.places), y.shape[1], problem.numbers.header[:TOTALS].copy()
        with threads.beside_blas():
            step = problem.first_step(alpha)
            coefs, whitening = self._line(alpha, step)[:, :-1].T, self._whitening(step)
        from_levels = leverages.of(step.solver)
        width = count + k + -(count + k) % LANES
        slopes, effects = np.zeros((count, width)), np.zeros((X.n_columns + 2, width))
        slopes[:, :count], slopes[:, count : count + k] = whitening, coefs[X.places]
        effects[1:, :count] = np.einsum("ij,jk", step.effects[:, :count], -whitening)
        effects[1:-1, count : count + k] = coefs
        if problem.objective.centred:  # Unlike the intercept, this has nothing large to cancel.
            shares = problem.moments.totals / problem.numbers.weight
            effects[-1, count : count + k] = -np.einsum("i,it", shares, coefs)
        model = RowModel(centres, slopes, effects, from_levels, _LEAST_FREEDOM, doubtful, kept)
        work = len(y) * (100.0 + width * (count + 8 * len(X.codes)))
        parts = np.zeros((threads.task_count(work, len(y)), k))
        sum_left_out.sized(work)(X, (y, weights), model, parts)
        rows, residuals = self._lone_residuals(step, model, coefs)
        doubtful[rows] = False
        if kept.size:
            kept[:, rows] = residuals
        return parts.sum(axis=0) + np.square(residuals).sum(axis=1)

    def _lone_residuals(self, step: Step, model: RowModel, coefs: Array) -> tuple[Array, Array]:
        """The doubtful rows that are alone in a level, and their residuals times √weight.

        To leave out such a row is to take away its level's coefficient.
        """
        X, rows = self.data.X, np.flatnonzero(model.doubtful)
        weights = self.data.weights[rows] if len(self.data.weights) else np.ones(len(rows))
        is_lone = self.problem.moments.totals[X.codes[:, rows]] == weights
        if not (is_found := is_lone.any(axis=0)).any():
            return rows[:0], np.empty((coefs.shape[1], 0))
        rows, weights = rows[is_found], weights[is_found]
        terms = X.codes[is_lone.argmax(axis=0)[is_found], rows]
        shares = self._leverages.shrunk_shares(step.solver, X.take(rows), weights, terms)
        shares += step.ridge[terms] * np.square(model.effects[terms + 1, : len(X.places)]).sum(1)
        return rows, coefs[terms].T * np.sqrt(weights) / (1 - shares)
