"""Least squares, ridge and the ridge path."""

from typing import Any

import numpy as np

from fastreg import options
from fastreg.algebra.least_squares import Objective, Solution, solve, solve_moments, solve_tall
from fastreg.algebra.moments import Moments
from fastreg.algebra.ridge_path import fit_path
from fastreg.inputs import Data
from fastreg.kernels.doubled import HIGH
from fastreg.kernels.jit import Array
from fastreg.labels import Names, by_label
from fastreg.results.linear import Fit, LeastSquaresFit, Path, per_target
from fastreg.solvers.sources import Source, as_source, size_of


def as_objective(fit_intercept: Any, standardize: Any = False, positive: Any = False) -> Objective:
    return Objective(
        options.flag("fit_intercept", fit_intercept),
        0.0,
        None,
        options.flag("standardize", standardize),
        options.flag("positive", positive),
    )


def solve_source(source: Source, objective: Objective) -> Solution:
    return (
        solve(source, objective) if isinstance(source, Data) else solve_moments(source, objective)
    )


def _unpack(pairs: Array) -> tuple[Array, Any]:
    if len(pairs) == 1:
        return pairs[0, HIGH, :-1], pairs.item(0, HIGH, -1)
    return pairs[:, HIGH, :-1].copy(), pairs[:, HIGH, -1].copy()


def ols_record(solution: Solution, names: Names, objective: Objective) -> LeastSquaresFit:
    coef, intercept = _unpack(solution.pairs)
    return LeastSquaresFit(
        coef, intercept, names, solution.rank, objective.centred, not objective.positive
    )


def ridge_record(solution: Solution, names: Names) -> Fit:
    return Fit(*_unpack(solution.pairs), names)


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


def ols(
    X: Any, y: Any, *, fit_intercept: bool = True, sample_weight: Any = None, positive: bool = False
) -> LeastSquaresFit:
    """Ordinary least squares: minimise Σ weight·(y - X·coef - intercept)².

    One pass solves the normal equations where a condition estimate shows that to be accurate.
    Otherwise refinement in doubled precision follows, after QR if need be. Where the data leave a
    choice, the coefficients have the least norm. `positive` keeps them at or above zero.
    """
    objective = as_objective(fit_intercept, False, positive)
    source, names = as_source(X, y, sample_weight, objective.centred)
    return ols_record(solve_source(source, objective), names, objective)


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


def as_grid(alphas: Any, eps: Any) -> tuple[Array, bool]:
    """Falling alphas, and whether they are fractions of a largest one that the data must give."""
    eps = options.number("eps", eps, 0.0, 1.0, above=True)
    if isinstance(alphas, int | np.integer):
        count = options.integer("alphas", alphas, 1, 10**6)
        return eps ** np.linspace(0.0, 1.0, count), True
    grid = options.several("alphas", alphas)
    grid[::-1].sort()
    return grid, False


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
