"""Least squares and ridge on a table, in two steps (Frisch, Waugh and Lovell).

Each numeric column and target is fitted on the levels alone. What those fits leave is a small
dense problem, whose answer gives the levels' own coefficients.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from fastreg.core.cholesky import Cholesky, factor_matrix
from fastreg.core.columns import scales
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import TOTALS
from fastreg.core.kernels.normal import ONE_PASS
from fastreg.core.level_moments import LevelMoments
from fastreg.core.levels import SCATTER, level_sums
from fastreg.core.moments import CrossProducts, QRFactor, moments_of
from fastreg.data.arrays import Data
from fastreg.data.designs import UNWEIGHTED, Numbers
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import dependencies, residual_noise
from fastreg.models.least_squares.levels.iterated import Iterated
from fastreg.models.least_squares.levels.kernels import subtract_levels
from fastreg.models.least_squares.levels.system import Factored, Levels, Solver
from fastreg.models.least_squares.objective import Objective, Route, Solution

MOST_FACTORED = 1200  # Levels outside the widest column. More are iterated.
_MOST_PLAIN = 1e8  # Past this condition, the levels may make up some of the numbers exactly.
_LEAST_SHARE = 1e-12  # Without the rows, less of a direction's square is rounding.

Solve = Callable[[Data, Objective], Solution]


class Step(NamedTuple):
    """The first step at one alpha."""

    objective: Objective  # Of the numbers alone.
    ridge: Array  # For each term, and the constant.
    solver: Solver
    effects: Array  # The fits to [numbers y], with a row for each term and the constant.
    factor: Cholesky  # Of the second step, with the condition that the first one adds.
    cross: Array  # Its right sides, targets × numbers.


class Left(NamedTuple):
    """What the levels leave of the numbers and targets, as dense data with no intercept."""

    data: Data
    null: Array  # Rows of coefficients of the numbers that the levels make up for.


class LevelProblem:
    """A table's moments and any rows, to solve at any alpha.

    With `absorbs`, there is no penalty, and the levels have no part in the least norm.
    """

    def __init__(
        self, source: Data | LevelMoments, objective: Objective, absorbs: bool = False
    ) -> None:
        self.data = source if isinstance(source, Data) else None
        moments = LevelMoments.of(source, CrossProducts) if isinstance(source, Data) else source
        self.moments, numbers, centred = moments, moments.numbers, objective.centred
        self.numbers, self.levels = numbers, Levels(moments, centred)
        self.sums = np.vstack([moments.sums, np.zeros(moments.sums.shape[1])])
        if not centred:
            self.numbers = numbers.uncentred()
            self.sums[:-1] += np.outer(moments.totals, numbers.means)
        metric = np.ones(moments.p) if objective.metric is None else objective.metric
        if objective.standardize:
            metric = metric * scales(moments.squares(centred), numbers.weight)
        self.objective = objective._replace(metric=metric, standardize=False)
        self.squared_metric = None if absorbs else np.append(metric**2, 0.0)

    @functools.cached_property
    def system(self) -> Factored | Iterated:
        is_few = len(self.levels.others) <= MOST_FACTORED
        return Factored(self.levels) if is_few else Iterated(self.levels)

    @functools.cached_property
    def _products(self) -> Array:
        """Of [numbers y] with the numbers."""
        products = self.numbers.cross_products()
        return np.vstack([products.gram(), products.table[:, : products.p]])

    def first_step(self, alpha: float) -> Step:
        places, metric, count = self.moments.places, self.squared_metric, self.numbers.p
        solver = self.system.solver(alpha, metric)
        effects = solver(self.sums, self.numbers.squares)
        ridge = np.zeros(len(effects)) if metric is None else alpha * metric
        left = self._products - np.einsum("ij,ik->jk", effects, self.sums[:, :count])
        left[:count] += np.diag(ridge[places])
        factor = Cholesky(np.empty((0, 0)), 1.0, 0)
        if count:
            squares = self._products.diagonal() + ridge[places]
            factor = factor_matrix(left[:count], np.where(self.numbers.live, 0.0, np.inf))
            inverse = factor.solve(np.eye(count)).diagonal()
            is_whole = factor.rank == np.count_nonzero(self.numbers.live)
            condition = max(factor.condition, (inverse * squares).max()) if is_whole else np.inf
            factor = factor._replace(condition=condition)
        assert self.objective.metric is not None
        own = Objective(False, alpha, self.objective.metric[places], False, self.objective.positive)
        return Step(own, ridge, solver, effects, factor, left[count:])

    def _subtract(self, data: Data, centres: Array, effects: Array, left: Array) -> None:
        work = data.y.shape[0] * len(left) * SCATTER * len(data.X.codes) / 2
        padded = np.ascontiguousarray(np.pad(effects.T, ((0, 0), (1, 0))))
        tasks = threads.task_count(work, len(data.y))
        subtract_levels.sized(work)(data.X, data.responses, centres, padded, left, tasks)

    def _left_of_rows(self, data: Data, step: Step) -> Data:
        """The rows, and then a row for each level's penalty. This may sharpen `step.effects`."""
        n, count, effects = len(data.y), self.numbers.p, step.effects
        penalised = np.flatnonzero(step.ridge[:-1] * self.moments.totals)
        left = np.empty((effects.shape[1], n + len(penalised)))
        self._subtract(data, self.numbers.header, effects, left)
        if step.factor.condition > _MOST_PLAIN:  # Then the first fits' rounding would show.
            X = data.X._replace(numbers=Numbers.of(left[:count, :n]), shifts=np.zeros(count))
            again, zeros = data._replace(X=X, y=left[count:, :n].T), np.zeros((2, len(left)))
            sums = level_sums(X, again.y, data.weights, zeros)[:, 1:]
            weighted = left[:, :n] * data.weights if len(data.weights) else left[:, :n]
            pulls = step.ridge[:, None] * effects
            squares = np.einsum("ji,ji->j", weighted, left[:, :n]) + (pulls * effects).sum(axis=0)
            change = step.solver(np.vstack([sums, weighted.sum(axis=1)]) - pulls, squares)
            self._subtract(again, zeros, change, left)
            effects += change
        left[:, n:] = effects[penalised].T * np.sqrt(step.ridge[penalised])
        weights = np.append(data.weights, np.ones(len(penalised))) if len(data.weights) else None
        return Data(
            left[:count].T, left[count:].T, UNWEIGHTED if weights is None else weights, None
        )

    def _left_of_moments(self, step: Step) -> Data:
        """A few rows with the same products. The numbers are whitened before anything cancels."""
        numbers, count = self.numbers, self.numbers.p
        assert isinstance(numbers, QRFactor)
        upper, noise = numbers.triangle[:count, :count].T, self._noise
        u, singular, vt = np.linalg.svd(upper * numbers.live / noise)
        u, singular, vt = u[:, singular > 1], singular[singular > 1], vt[singular > 1]
        sums = self.sums[:, :count] @ (vt.T * (numbers.live / noise)[:, None] / singular)
        shares, turn = np.linalg.eigh(
            np.eye(len(singular)) - sums.T @ step.solver(sums, np.ones(len(singular)))
        )
        roots, turn = np.sqrt(shares[shares > _LEAST_SHARE, None]), turn[:, shares > _LEAST_SHARE].T
        cross = (numbers.table[:, :count] @ u).T - sums.T @ step.effects[:, count:]
        rows = np.zeros((count + 1, count + numbers.k))
        rows[: len(roots), :count] = roots * turn @ (singular[:, None] * vt) * noise * numbers.live
        rows[: len(roots), count:] = turn @ cross / roots
        return Data(rows[:, :count], rows[:, count:], UNWEIGHTED, None)

    @property
    def _noise(self) -> Array:
        numbers = self.numbers
        noise = residual_noise(np.sqrt(numbers.squares[: numbers.p]), numbers.header)
        return np.where(noise > 0, noise, 1.0)

    def left(self, step: Step) -> Left:
        """With no penalty, any dependency that only rounding hides is made exact."""
        data = self._left_of_rows(self.data, step) if self.data else self._left_of_moments(step)
        count, X = self.numbers.p, data.X
        X[:, ~self.numbers.live] = 0.0
        if step.factor.condition <= _MOST_PLAIN:
            return Left(data, np.empty((0, count)))
        if step.objective.alpha:
            return Left(data, self._null_numbers)
        upper = moments_of(QRFactor, data.target(0), False).triangle[:count, :count].T
        noise = self._noise * (1 if self.data else 8)
        r, pivots = scipy.linalg.qr(upper / noise, mode="r", pivoting=True)
        rank = int(np.count_nonzero(np.abs(r.diagonal()) > 1.0))
        kept, rest = pivots[:rank], pivots[rank:]
        mix = dependencies(r, rank) if rank else np.empty((0, count))
        # Each column has rounding of one unit, which its fit on the others must not follow.
        mix[np.abs(mix) * np.abs(r.diagonal())[:rank, None] < 1.0] = 0.0
        mix *= noise[rest] / noise[kept, None]
        X[:, rest] = X[:, kept] @ mix
        null = np.zeros((len(rest), count))
        null[:, kept], null[:, rest] = -mix.T, np.eye(len(rest))
        return Left(data, null)

    @functools.cached_property
    def _unpenalised(self) -> Step:
        return self.first_step(0.0)

    @functools.cached_property
    def _null_numbers(self) -> Array:
        return self.left(self._unpenalised).null

    def _with_least_norm(self, coefs: Array, null: Array, step: Step) -> Array:
        """Share each dependency between the numbers and the levels that make them up."""
        effects = (self._unpenalised if step.objective.alpha else step).effects[:, : null.shape[1]]
        moves = -effects @ null.T
        moves[np.abs(moves) < 1e-10 * (np.abs(effects).max(axis=0) @ np.abs(null.T))] = 0.0
        moves[self.moments.places] = null.T
        assert self.squared_metric is not None
        metric = np.sqrt(self.squared_metric)[:, None]
        moves /= np.linalg.norm(moves * metric, axis=0)
        return coefs - moves @ np.linalg.lstsq(moves * metric, coefs * metric)[0]

    def second_step(self, step: Step, solve: Solve, most_condition: float = ONE_PASS) -> Solution:
        """`solve` takes the dense problem, if the moments alone would lose too many digits."""
        count, places, null = self.numbers.p, self.moments.places, None
        if step.factor.condition <= most_condition and not step.objective.positive:
            slopes, rank = step.factor.solve(step.cross.copy()), step.factor.rank
        else:
            data, null = self.left(step)
            inner = solve(data, step.objective)
            slopes, rank = inner.pairs[:, HIGH, :-1], inner.rank or 0
        coefs = step.effects[:, count:] - np.einsum("ij,tj->it", step.effects[:, :count], slopes)
        coefs[places] = slopes.T
        if null is not None and len(null) and self.squared_metric is not None:
            coefs = self._with_least_norm(coefs, null, step)
        means = self.numbers.header[:TOTALS, : count + self.numbers.k]
        intercepts = coefs[-1] + (means[:, count:] - means[:, :count] @ coefs[places]).sum(axis=0)
        if self.squared_metric is not None and not step.objective.alpha:
            rank += self.system.rank - self.objective.centred
        return Solution.of(coefs[:-1].T, intercepts, rank, Route.LEVELS)

    def solve(self, alpha: float, solve: Solve, most_condition: float = ONE_PASS) -> Solution:
        with threads.beside_blas():
            return self.second_step(self.first_step(alpha), solve, most_condition)
