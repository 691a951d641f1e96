"""Ridge regression, at one alpha or along a path."""

from typing import Any

import numpy as np

from fastreg.core.moments import Moments
from fastreg.core.records import Fit, Path, per_target
from fastreg.core.sources import Source, as_source, size_of
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.data.labels import Names, by_label
from fastreg.data.options import as_grid
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.api import as_objective, solve_source, unpack
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.routes import solve, solve_moments, solve_tall
from fastreg.models.ridge.path import fit_path


def ridge_record(solution: Solution, names: Names) -> Fit:
    return Fit(*unpack(solution.pairs), names)


def _solve_some(
    source: Source, moments: Moments | None, objective: Objective, targets: Array
) -> Array:
    """The `pairs` of some targets, with the help of any moments of them all."""
    if not isinstance(source, Data):
        return solve_moments(source.select(targets), objective).pairs
    some = source._replace(y=source.y[:, targets])
    if moments is None:
        return solve(some, objective).pairs
    return solve_tall(some, moments.select(targets).cross_products(), objective).pairs


def solve_ridge(
    source: Source, objective: Objective, alpha: Any, targets: Names = None
) -> Solution:
    """Solve at an unchecked alpha, or at one for each target, by position or by their names."""
    if isinstance(alpha, float | int):
        return solve_source(
            source, Objective(objective[0], options.number("alpha", alpha), *objective[2:])
        )
    k = size_of(source)[1]
    alphas = options.several("alpha", by_label("alpha", alpha, targets, k, of="y"))
    if len(alphas) not in (1, k):
        raise ValueError(
            "alpha: Number of targets and number of penalties do not correspond: "
            f"{len(alphas)} != {k}"
        )
    order = np.argsort(alphas)
    solution = solve_ridge(source, objective, alphas.item(order[0]))
    for equal in np.split(order, np.flatnonzero(np.diff(alphas[order])) + 1)[1:]:
        own = objective._replace(alpha=alphas.item(equal[0]))
        solution.pairs[equal] = _solve_some(source, solution.moments, own, equal)
    return solution


def target_labels(y: Any) -> Names:
    """What the labels of an alpha for each target refer to."""
    return tuple(y.columns) if hasattr(type(y), "columns") else None


def ridge(
    X: Any,
    y: Any,
    alpha: Any = 1.0,
    *,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: bool = False,
    positive: bool = False,
) -> Fit:
    """Ridge regression: minimise RSS + alpha·‖coef‖², by the routes of `ols`.

    `alpha` is a number, or one for each target: a list, or a dict or Series by the columns of y.
    With `standardize`, the penalty applies to the coefficients of unit-variance columns; the result
    is still in the units of X.
    """
    objective = as_objective(fit_intercept, standardize, positive)
    source, names = as_source(X, y, sample_weight, objective.centred)
    return ridge_record(solve_ridge(source, objective, alpha, target_labels(y)), names)


def ridge_path(
    X: Any,
    y: Any,
    *,
    alphas: Any = 100,
    eps: float = 1e-3,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    standardize: bool = False,
) -> Path:
    """`ridge` at many alphas, for little more than the cost of one. It has no `positive`.

    `alphas` is a list, or a count. A count runs from where every coefficient is shrunk to `eps` of
    its size, down to where none is shrunk by more than `eps`.
    """
    objective = as_objective(fit_intercept, standardize)
    grid, relative = as_grid(alphas, eps)
    source, names = as_source(X, y, sample_weight, objective.centred)
    p, k = size_of(source)
    options.require_room(len(grid) * p * k, f"a path of {len(grid):,} alphas")

    def spanning(squares: Array) -> Array:
        squares = squares if len(squares) else np.ones(1)
        return np.geomspace(squares.max() / eps, squares.min() * eps, len(grid))

    found, coefs, intercepts = fit_path(source, objective, spanning if relative else grid)
    return Path(found, per_target(coefs.swapaxes(1, 2)), per_target(intercepts), names)
