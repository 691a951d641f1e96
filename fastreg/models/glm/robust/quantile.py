"""Quantile regression, by an interior-point method whose steps are weighted least squares.

It is Mehrotra's predictor and corrector on the dual, after Portnoy and Koenker (1997). A row's dual
value lies from q - 1 to q, and those values are orthogonal to the columns. An L1 penalty is one
more row for each column, whose residual is that column's coefficient.
"""

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg.core.cholesky import cholesky
from fastreg.core.columns import describe, predict, scales
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.normal import REFINABLE
from fastreg.core.kernels.triangular import project_rows
from fastreg.core.moments import cross_products_of
from fastreg.data.arrays import Data, as_compressed, as_dense, as_design, as_scipy, take_rows
from fastreg.data.designs import UNWEIGHTED, Compressed, Design, Table
from fastreg.feedback import warn_unconverged
from fastreg.jit.decorators import Array
from fastreg.models.glm.quadratic import suits_gram
from fastreg.models.glm.robust.centring import Centred, typical
from fastreg.models.glm.samples import linear, products
from fastreg.models.least_squares.inference.rows import without_weightless
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve

_MOST_STEPS = 200
_EXACT, _ROUGH = 1e-11, 1e-4  # Duality gaps, as shares of a typical residual.
_TO_EDGE = 0.9995
_FEW_TERMS = 64  # A table with no more is written out.


class Route(enum.Enum):
    WHOLE = "Every step reads all the rows."
    BANDED = "A sample shows which rows are surely above or below the fit, and each side is merged."


class Pinball(NamedTuple):
    """Σ weight·pinball(r) + lasso·‖coef‖₁ + ½·ridge·‖coef‖², with at most one of the penalties."""

    data: Data
    q: float
    centred: bool
    lasso: float = 0.0
    ridge: float = 0.0
    rounded: float = (
        0.0  # The width of a parabola in place of the corner, which gives Huber's loss.
    )


class Found(NamedTuple):
    line: Array
    steps: int
    converged: bool


class _Program:
    """The data's rows, and after them any rows of the penalty, scaled as their columns are."""

    def __init__(self, problem: Pinball) -> None:
        data, (self.n, self.p) = problem.data, problem.data.shape
        self.problem, self.scales = problem, np.empty(0)
        if problem.lasso:
            columns = describe(data, problem.centred)
            self.scales = scales(columns.squares, columns.weight)
        weights = data.weights if len(data.weights) else np.ones(self.n)
        self.weights = np.append(weights, 2 * problem.lasso / self.scales)
        self.q = np.append(np.full(self.n, problem.q), np.full(len(self.scales), 0.5))
        self.y = np.append(data.y[:, 0], np.zeros(len(self.scales)))

    def fitted(self, line: Array) -> Array:
        fitted = linear(self.problem.data.X, line)
        return np.append(fitted, line[:-1] * self.scales) if len(self.scales) else fitted

    def solver(self, weights: Array) -> Callable[[Array], Array]:
        """For a target, the change in the line that fits it best."""
        (data, _, centred, lasso, ridge, _), n, p = self.problem, self.n, self.p
        diagonal = weights[n:] * self.scales**2 if lasso else np.full(p, ridge)
        data, factor = data._replace(weights=weights[:n]), None
        if suits_gram(data) and p <= n:
            moments = cross_products_of(data, centred)
            factor, means = cholesky(moments, diagonal), moments.means[:p]

        def step(target: Array) -> Array:
            aim = target[n:] / self.scales if lasso else np.zeros(p)  # Of the penalty.
            if factor is None or factor.condition > REFINABLE:
                y = target[:n] - linear(data.X, np.append(aim, 0.0))
                metric = np.sqrt(diagonal) if lasso or ridge else None
                objective = Objective(centred, float(metric is not None), metric)
                return solve(data._replace(y=y[:, None]), objective).pairs[0, HIGH] + [*aim, 0.0]
            pulls = data.weights * target[:n]
            total = pulls.sum() * centred
            change = factor.solve(products(data.X, pulls[None]) - total * means + diagonal * aim)[0]
            return np.append(change, total / moments.weight - (change * means).sum())

        return step

    def through(self, line: Array, is_exact: Array) -> Array:
        """The nearest line that fits these rows exactly, unless its objective is worse."""
        data, moved, n = self.problem.data, line.copy(), self.n
        moved[np.flatnonzero(is_exact[n:])] = 0.0
        free = np.flatnonzero(~is_exact[n:]) if self.problem.lasso else np.arange(self.p)
        if len(rows := np.flatnonzero(is_exact[:n])):
            X, y = take_rows(data, rows).rows[:2]
            misses = y - linear(X, moved)[:, None]
            if len(free):
                few = Data(
                    X if len(free) == self.p else _columns(X, free), misses, UNWEIGHTED, None
                )
                moved[np.append(free, -1)] += solve(few, Objective(self.problem.centred)).pairs[
                    0, HIGH
                ]
            elif self.problem.centred:
                moved[-1] = np.median(y)
        before, after = self.y - self.fitted(line), self.y - self.fitted(moved)
        rise = after * (self.q - (after < 0)) - before * (self.q - (before < 0))
        rounding = 1e-13 * (self.weights * np.abs(self.y)).sum()
        return moved if (self.weights * rise).sum() <= rounding else line


def _columns(X: Design, columns: Array) -> Design:
    X = as_compressed(X) if type(X) is Table else X
    return as_design(as_scipy(X, "csr")[:, columns])[0] if type(X) is Compressed else X[:, columns]


def _reach(*pairs: tuple[Array, Array]) -> float:
    """The share of each change, up to 1, that keeps its positive values positive."""
    return _TO_EDGE / max(_TO_EDGE, *(-float((change / value).min()) for value, change in pairs))


def interior_point(problem: Pinball, gap: float = _EXACT, start: Array | None = None) -> Found:
    """The residuals are `above` - `below`, and the dual values are `room` under q."""
    program, line = (
        _Program(problem),
        np.zeros(problem.data.shape[1] + 1) if start is None else start,
    )
    weights, q, is_quadratic = program.weights, program.q, problem.ridge or problem.rounded
    shares = weights / weights[: program.n].sum()
    # Barriers follow the weights, as for repeated rows, but a very light row's would jam the steps.
    barriers = (0.2 * typical(weights[: program.n]) / weights).clip(1.0, 1e30)
    residuals, size = program.y - program.fitted(line), typical(np.abs(problem.data.y[:, 0]))
    if not (margin := float(np.einsum("i,i", shares, np.abs(residuals)))):
        return Found(line, 0, True)
    above, below = ((side * residuals).clip(0.0) + margin * barriers for side in (1, -1))
    room, slack, total = q.copy(), 1 - q, (shares * barriers).sum()  # Room and slack sum to 1.
    for steps in range(_MOST_STEPS + 1):
        left = float(np.einsum("i,i", shares, above * room + below * slack))
        unit = max(typical(np.abs(residuals)), 1e-4 * (size or margin))
        if left <= gap * unit or steps == _MOST_STEPS:
            break
        up, down = above / room, below / slack
        stiffness, bent = up + down + problem.rounded, problem.rounded * (q - room)
        solver = program.solver(weights / stiffness)
        lift: Array | float = 0.0
        drop: Array | float = 0.0
        for is_predictor in (True, False):
            target = residuals - bent - lift + drop
            moves = program.fitted(step := solver(target))
            dual = (target - moves) / stiffness
            rise, fall = lift - above + up * dual, drop - below - down * dual
            ours, theirs = (
                _reach((above, rise), (below, fall)),
                _reach((room, -dual), (slack, dual)),
            )
            if is_quadratic:  # That ties the coefficients to the dual values.
                ours = theirs = min(ours, theirs)
            ahead = (
                above + ours * rise,
                below + ours * fall,
                room - theirs * dual,
                slack + theirs * dual,
            )
            if is_predictor:
                hoped = np.einsum("i,i", shares, ahead[0] * ahead[2] + ahead[1] * ahead[3])
                aim = barriers * ((hoped / left) ** 3 * left / (2 * total))
                lift, drop = (aim + rise * dual) / room, (aim - fall * dual) / slack
        (above, below, room, slack), line = ahead, line + ours * step
        residuals -= ours * moves
    if gap == _EXACT and not is_quadratic:
        line = program.through(line, above + below < unit * np.minimum(room, slack))
    return Found(line, steps, left <= gap * unit)


def _sample_size(data: Data) -> int:
    """It leaves about as many rows in doubt as it has."""
    n, p = data.shape
    return max(int((4 * n * (p + 1) ** 0.5) ** (2 / 3)), 20 * p, 2000)


def choose_route(data: Data) -> Route:
    is_tall = type(data.X) is np.ndarray and 2.5 * _sample_size(data) < len(data.y)
    return Route.BANDED if is_tall else Route.WHOLE


class _Band:
    """Tall dense rows, with a sample of them. Several quantiles share it."""

    def __init__(self, data: Data, centred: bool) -> None:
        self.data, self.centred, n = data, centred, len(data.y)
        self.weights = data.weights if len(data.weights) else np.ones(n)
        self.count = _sample_size(data)
        chosen = np.random.default_rng(0).choice(n, self.count, replace=False, shuffle=False)
        self.sample = take_rows(data, np.sort(chosen))
        self.sample = self.sample._replace(X=np.asfortranarray(self.sample.X))

    @functools.cached_property
    def errors(self) -> Array:
        """For each row, the standard error of the sample's fit there, up to a factor."""
        X, p = self.data.X, self.data.shape[1]
        moments = cross_products_of(self.sample, self.centred)
        whitening = np.eye(p)
        project_rows(cholesky(moments, 1e-9 * moments.squares[:p]).lower, whitening)
        lines, variances = whitening.T.copy(), np.empty(len(X))
        shifts = -np.einsum("ij,j", lines, moments.means[:p])
        for start in range(0, len(X), 8192):
            scores = predict(X[start : start + 8192], lines, shifts)
            variances[start : start + 8192] = np.einsum("ij,ij->j", scores, scores)
        return np.sqrt(variances + 1 / moments.weight)

    def _merged(self, sides: Array) -> Data:
        """The rows whose side is 0, and one row at the mean of each other side."""
        data, rows = self.data, np.flatnonzero(sides == 0)
        shares = np.array([self.weights * (sides == side) for side in (-1, 1)])
        shares = shares[shares.any(axis=1)]
        shares /= (totals := shares.sum(axis=1))[:, None]
        X = np.asfortranarray(np.vstack([data.X[rows], products(data.X, shares)]))
        y = np.append(data.y[rows, 0], np.einsum("si,i", shares, data.y[:, 0]))
        return Data(X, y[:, None], np.append(self.weights[rows], totals), None)

    def fit(self, problem: Pinball) -> Found:
        data, count = self.data, self.count
        lasso = problem.lasso * self.sample.weight / data.weight
        rough = interior_point(problem._replace(data=self.sample, lasso=lasso), _ROUGH)
        residuals, steps = data.y[:, 0] - linear(data.X, rough.line), rough.steps
        distances, sides = np.abs(residuals) / self.errors, np.sign(residuals).astype(np.int8)
        while count < len(sides) / 2:
            sides[distances <= np.partition(distances, count)[count]] = 0
            found = interior_point(problem._replace(data=self._merged(sides)), start=rough.line)
            # The merged rows' loss is never more than their own, and is the same if none crossed.
            is_crossed = (data.y[:, 0] - linear(data.X, found.line)) * sides < 0
            steps, crossed = steps + found.steps, np.count_nonzero(is_crossed)
            if not crossed:
                return found._replace(steps=steps)
            if crossed < count / 10:
                sides[is_crossed] = 0
            count = int(count * (1.3 if crossed < count / 10 else 2.5))
        found = interior_point(problem, start=rough.line)
        return found._replace(steps=steps + found.steps)


def fit_quantiles(data: Data, qs: Array, alpha: float, centred: bool) -> tuple[Array, Array]:
    """A line and a count of steps for each q. `alpha` is beside the mean loss."""
    shifted = Centred.of(data, centred)
    data = shifted.data
    describe(data, centred)  # It refuses a value that is not finite, by its place among all.
    data = without_weightless(data, None)[0]
    if type(data.X) is Table and data.shape[1] <= _FEW_TERMS:
        data = data._replace(X=as_dense(data.X))
    fit = _Band(data, centred).fit if choose_route(data) is Route.BANDED else interior_point
    fits = [fit(Pinball(data, q, centred, alpha * data.weight)) for q in qs.tolist()]
    if not all(found.converged for found in fits):
        warn_unconverged(f"the interior-point method did not converge in {_MOST_STEPS} steps")
    lines = np.array([shifted.restored(found.line) for found in fits])
    return lines, np.array([found.steps for found in fits])
