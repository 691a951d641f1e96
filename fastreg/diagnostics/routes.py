"""Learning curves of linear models, which add rows to their moments in place of refitting."""

import enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.cholesky import as_factored, cholesky
from fastreg.core.folds import moments_of_rows
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.moments import CrossProducts, Moments, QRFactor, cross_products_of
from fastreg.data import options
from fastreg.data.arrays import Data, is_sparse
from fastreg.data.reading import Reading, read
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.estimators import ElasticNet, Lasso
from fastreg.models.elastic_net.path import Descent
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.working_set import GramRows
from fastreg.models.least_squares.api import as_objective
from fastreg.models.least_squares.estimators import LinearRegression
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve_moments, solve_normal
from fastreg.models.polynomial import routes as polynomial
from fastreg.models.polynomial.estimators import PolynomialRegression
from fastreg.models.ridge.estimators import Ridge

_MOMENT_MODELS = LinearRegression, Ridge, Lasso, ElasticNet, PolynomialRegression
_LEAST_UNEXPLAINED = 1e-5  # With less of y's variance left over, cross-products lose the error.


class Route(enum.Enum):
    CROSS_PRODUCTS = enum.auto()
    QR = enum.auto()  # It takes twice the time, and keeps twice the digits.
    REFIT = enum.auto()  # It also takes each size that the other two could not solve.


class LinearProblem(NamedTuple):
    data: Data
    objective: Objective
    elastic_net: Penalty | None  # If set, it is solved at the objective's alpha in its place.


def as_linear_problem(model: Any, X: ArrayLike, y: ArrayLike) -> LinearProblem | None:
    """What the model would solve, or None if moments cannot stand in for its rows."""
    if type(model) not in _MOMENT_MODELS or is_sparse(X) or model.missing != "raise":
        return None
    alpha, standardize = getattr(model, "alpha", 0.0), getattr(model, "standardize", False)
    if isinstance(alpha, dict) or np.ndim(alpha) or getattr(model, "absorb", None) is not None:
        return None
    data, intake = read(X, y, None, model._reading(None))
    if isinstance(model, PolynomialRegression):
        settings = {k: v for k, v in model.get_params().items() if k not in Reading._fields}
        posed = polynomial.pose_problem(data, intake, **settings)
        if standardize and not posed.elastic_net:  # Its scales came from all the rows.
            return None
        return LinearProblem(posed.data, posed.objective, posed.elastic_net)
    objective = as_objective(model.fit_intercept, standardize, model.positive)
    objective = objective._replace(alpha=options.number("alpha", alpha))
    if not isinstance(model, ElasticNet):
        return LinearProblem(data, objective, None)
    penalty = model._penalty(data.shape[1], intake, model.l1_ratio)
    return LinearProblem(data, objective, penalty) if alpha * penalty.l1_ratio else None


def choose_route(problem: LinearProblem | None, most_rows: int) -> Route:
    if problem is None or most_rows <= problem.data.shape[1] + 1:
        return Route.REFIT
    data, objective, elastic_net = problem
    if not elastic_net and (objective.positive or objective.couples_columns):
        return Route.QR
    if (factor := as_factored(cross_products_of(data, True))) is None:
        return Route.QR
    is_noisy = factor.residual_norms**2 > _LEAST_UNEXPLAINED * factor.squares[factor.p :]
    return Route.CROSS_PRODUCTS if is_noisy.all() else Route.QR


def _solve(problem: LinearProblem, centred: Moments) -> Array | None:
    """A row for each target, with the intercept last. None where only a refit is accurate."""
    _, objective, elastic_net = problem
    moments = centred if objective.centred else centred.uncentred()
    if elastic_net:
        # `fit_elastic_net` would warn of a shortfall, which a refit from the rows may yet make up.
        descents = (Descent(GramRows(moments.target(t)), elastic_net) for t in range(moments.k))
        paths = [descent.path(np.array([objective.alpha])) for descent in descents]
        if not all(path.converged[0] for path in paths):
            return None
        return np.array([np.append(path.dense(moments.p), path.intercepts) for path in paths])
    if isinstance(moments, CrossProducts):
        solution = solve_normal(moments, objective.scaled_by(moments))
        return None if solution is None else solution.pairs[:, HIGH]
    assert isinstance(moments, QRFactor)
    if objective.couples_columns:
        # A polynomial's shift suits all the rows, and a narrow run of them may need its own.
        _, condition, _ = cholesky(moments.cross_products(), np.zeros(moments.p))
        if condition > 1e12:
            return None
    return solve_moments(moments, objective).pairs[:, HIGH]


def _rmse(moments: Moments, fits: Array) -> Array:
    """The error of each fit, averaged over the targets. `fits` stacks results of `_solve`."""
    fits = fits.swapaxes(0, 1)
    errors = moments.squared_errors(fits[:, :, :-1], fits[:, :, -1], slice(None))
    return np.sqrt(errors / moments.weight).mean(axis=0)


def grow_moments(
    problem: LinearProblem, route: Route, train: Array, test: Array, sizes: Array
) -> Array:
    """The training and the validation RMSE at each size, as two rows. NaN marks a size to refit."""
    errors, fits, data = np.full((2, len(sizes)), np.nan), {}, problem.data
    kind: type[Moments] = QRFactor if route is Route.QR else CrossProducts
    seen, done = None, 0
    for index, size in enumerate(sizes.tolist()):
        if size <= data.shape[1] + 1:
            continue
        if size > done:
            added = moments_of_rows(kind, data, train[done:size])
            seen, done = added if seen is None else seen.merged(added), size
        assert seen is not None
        if (fit := _solve(problem, seen)) is not None:
            fits[index] = fit
            errors[0, index] = _rmse(seen, fit[None])[0]
    if fits:
        held_out = moments_of_rows(kind, data, test)
        errors[1, list(fits)] = _rmse(held_out, np.array(list(fits.values())))
    return errors
