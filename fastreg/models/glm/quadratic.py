"""A Newton step: the penalised minimum of the loss's quadratic model, by the existing solvers."""

import abc
import enum
import functools
from typing import NamedTuple

import numpy as np

from fastreg.core.cholesky import Cholesky, cholesky
from fastreg.core.columns import describe
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.normal import REFINABLE
from fastreg.core.moments import cross_products_of
from fastreg.data.arrays import Data
from fastreg.data.designs import entry_count
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.column_groups import Groups
from fastreg.models.elastic_net.path import Descent
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.routes import working_sets
from fastreg.models.elastic_net.working_set import WHOLE_GRAM, GramRows
from fastreg.models.glm.samples import Point, Rows, Sample, linear
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve, solve_moments

_MOST_SWEEPS = 1000


class Route(enum.Enum):
    GRAM = "The Gram matrix under one point's curvatures serves many steps, and many alphas."
    ROWS = "Each step is a whole least-squares fit: for wide, ill-conditioned or lazy X."


def suits_gram(data: Data) -> bool:
    """Whether the Gram matrix is small, or no larger than X."""
    return data.shape[1] <= WHOLE_GRAM or data.shape[1] ** 2 <= entry_count(data.X)


def choose_route(rows: Rows, penalty: Penalty) -> Route:
    if isinstance(rows, Sample) and suits_gram(rows.data):
        return Route.GRAM if rows.p <= len(rows.y) or penalty.l1_ratio else Route.ROWS
    return Route.ROWS


class Charges(NamedTuple):
    """The penalty on each coefficient, at an alpha of 1 and for a total weight of 1."""

    penalty: Penalty
    l1: Array
    l2: Array

    @classmethod
    def of(cls, penalty: Penalty, p: int) -> "Charges":
        factors = np.ones(p) if penalty.factors is None else penalty.factors
        scale, groups = 1.0 if penalty.scales is None else penalty.scales, penalty.groups
        l1 = (
            penalty.l1_ratio
            * factors
            * scale
            * (groups.sizes[groups.labels] ** 0.5 if groups else 1)
        )
        return cls(penalty, l1, (1 - penalty.l1_ratio) * factors * scale**2)

    def take(self, columns: Array) -> "Charges":
        """Of only these columns, which are whole groups."""
        own = self.penalty
        factors, scale = (None if v is None else v[columns] for v in (own.factors, own.scales))
        bounds = own.bounds and (own.bounds[0][columns], own.bounds[1][columns])
        groups = own.groups and Groups.of(own.groups.labels[columns])
        own = own._replace(factors=factors, scales=scale, bounds=bounds, groups=groups)
        return self.of(own, len(columns))

    def sizes(self, values: Array) -> Array:
        """For each column, the norm of its group's values."""
        groups = self.penalty.groups
        return groups.norms(values)[..., groups.labels] if groups else np.abs(values)

    def value(self, coef: Array) -> float:
        groups, scaled = self.penalty.groups, coef * self.l1
        norms = groups.norms(scaled) if groups else np.abs(scaled)
        return float(norms.sum() + (self.l2 * coef * coef).sum() / 2)

    def entries(self, gradients: Array) -> Array:
        """The alpha at which each column would leave zero, or 0 if no L1 term holds it there."""
        if self.penalty.bounds:
            lower, upper = self.penalty.bounds
            gradients = gradients * np.where(gradients > 0, upper > 0, lower < 0)
        return self.sizes(gradients / np.where(self.l1 > 0, self.l1, np.inf))

    def needs_descent(self, alpha: float) -> bool:
        return bool(self.penalty.bounds or (alpha and not self.penalty.is_ridge))


class Step(NamedTuple):
    line: Array
    length: float  # The most that one term moves the linear predictor, as a standard deviation.
    is_solved: bool = True


class Quadratic(abc.ABC):
    """The model takes its curvatures from the point that it was made `at`."""

    cost: float  # Of making it anew, in passes over the rows.
    means: Array
    spreads: Array

    def __init__(self, rows: Rows, charges: Charges, at: Point) -> None:
        self.rows, self.charges, self.at = rows, charges, at
        self.penalty = charges.penalty._replace(max_iter=_MOST_SWEEPS)

    @abc.abstractmethod
    def step(self, point: Point, alpha: float) -> Step: ...

    def _step_to(self, line: Array, point: Point, is_solved: bool = True) -> Step:
        change = line - point.line
        level = abs(change[-1] + (self.means * change[:-1]).sum())
        return Step(line, max(level, (np.abs(change[:-1]) * self.spreads).max()), is_solved)


class Reweighted(Quadratic):
    """Its curvatures are always those of the point that it steps from."""

    cost = 0.0

    def step(self, point: Point, alpha: float) -> Step:
        rows, penalty, coef = self.rows, self.penalty, point.line[:-1]
        needs_descent = self.charges.needs_descent(alpha)
        source = rows.working(point, "csc" if needs_descent else "csr")
        if needs_descent:
            (columns,) = working_sets(source, penalty)
            self.means = columns.means + columns.shifts
            self.spreads = np.sqrt(columns.squares / columns.weight)
            alphas = np.array([alpha * rows.weight / columns.weight])
            solved = Descent(columns, penalty, coef).path(alphas)
            line = np.append(solved.dense(rows.p), solved.intercepts)
            return self._step_to(line, point, bool(solved.converged.all()))
        metric = np.sqrt(self.charges.l2) if alpha else None
        objective = Objective(penalty.centred, alpha * rows.weight, metric)
        if isinstance(source, Data):
            found, solution = (
                describe(source, penalty.centred),
                solve(source, objective, coef[None]),
            )
            self.means, squares = found.means, found.squares
        else:
            solution = solve_moments(source, objective)
            self.means, squares = source.means[:-1], source.squares[:-1]
        self.spreads = np.sqrt(squares / point.curvature)
        return self._step_to(solution.pairs[0, HIGH], point)


class Hessian(Quadratic):
    """It steps from any point, by scaling its curvatures to that point's total."""

    def __init__(self, rows: Sample, charges: Charges, at: Point) -> None:
        super().__init__(rows, charges, at)
        data, p = rows.data, rows.p
        weighted = data._replace(weights=rows.linked(at.line)[1][1])
        self._moments = moments = cross_products_of(weighted, self.penalty.centred)
        self.means = moments.means[:p]
        self.spreads = np.sqrt(moments.squares[:p] * moments.live / moments.weight)
        entries = entry_count(data.X)
        self.cost = 2 + (entries / len(rows.y) + p**3 / 3 / (entries + 1e5)) / 25
        self._factor: tuple[float, Cholesky] | None = None
        self._descent: Descent | None = None

    @functools.cached_property
    def _gram(self) -> Array:
        return self._moments.gram()

    def step(self, point: Point, alpha: float) -> Step:
        coef, gradient, weight = point.line[:-1], point.gradient, self._moments.weight
        pulls = (gradient[:-1] - gradient[-1] * self.means) * (weight / point.curvature)
        strength, is_solved = alpha * self.rows.weight / point.curvature, True
        if self.charges.needs_descent(alpha):
            moved, is_solved = self._descend(point, pulls, strength)
        else:
            if self._factor is None or self._factor[0] != strength:
                self._factor = (
                    strength,
                    cholesky(self._moments, strength * weight * self.charges.l2),
                )
            if (factor := self._factor[1]).condition > REFINABLE:
                self.cost = 0.0
                return Reweighted(self.rows, self.charges, point).step(point, alpha)
            pulls -= strength * weight * self.charges.l2 * coef
            moved = (coef + factor.solve(pulls[None])[0]) * (self.spreads > 0)
        shift = gradient[-1] / point.curvature - (self.means * (moved - coef)).sum()
        line = np.append(moved, point.line[-1] + shift * self.penalty.centred)
        return self._step_to(line, point, is_solved)

    def _descend(self, point: Point, pulls: Array, strength: float) -> tuple[Array, bool]:
        """Pose the model as least squares, with a target that has these pulls at the point."""
        coef, moments, p = point.line[:-1], self._moments, self.rows.p
        cross = (pulls + linear(self._gram, np.append(coef, 0.0))) * (self.spreads > 0)
        y_square = (coef * (cross + pulls)).sum() + point.pearson * moments.weight / point.curvature
        if self._descent is None:
            self._descent = Descent(GramRows(moments), self.penalty, coef)
        self._descent.retarget(cross, y_square)
        solved = self._descent.path(np.array([strength]))
        return solved.dense(p)[0], bool(solved.converged.all())


def quadratic(rows: Rows, charges: Charges, at: Point) -> Quadratic:
    if choose_route(rows, charges.penalty) is Route.GRAM and isinstance(rows, Sample):
        return Hessian(rows, charges, at)
    return Reweighted(rows, charges, at)
