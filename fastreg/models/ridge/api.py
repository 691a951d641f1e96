"""Ridge regression, at one alpha or along a path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.moments import Moments
from fastreg.core.records import Fit, Path, per_target
from fastreg.core.sources import Source, as_source, size_of
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.data.labels import ByColumn, Names, by_label
from fastreg.data.options import as_grid
from fastreg.data.reading import Reading
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.api import as_objective, solve_source, unpack
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.routes import solve, solve_moments, solve_tall
from fastreg.models.ridge.path import fit_path
from fastreg.models.ridge.routes import Problem, Task


def ridge_record(solution: Solution) -> Fit:
    return Fit(*unpack(solution.pairs), None)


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
    source: Source, objective: Objective, alpha: ByColumn, targets: Names = None
) -> Solution:
    """Solve at an unchecked alpha, or at one for each target, by position or by their names."""
    if isinstance(alpha, float | int):
        centred, _, metric, standardize, positive, tol = objective  # `_replace` is slower.
        checked = Objective(
            centred, options.number("alpha", alpha), metric, standardize, positive, tol
        )
        return solve_source(source, checked)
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


def alpha_values(alpha: ByColumn) -> ArrayLike:
    """One alpha or one for each target, without any labels."""
    return list(alpha.values()) if isinstance(alpha, Mapping) else alpha


def is_penalised(alpha: ByColumn) -> bool:
    return alpha != 0 if type(alpha) is float else bool(np.any(alpha_values(alpha)))


def target_labels(y: Any) -> Names:
    """What the labels of an alpha for each target refer to."""
    return tuple(y.columns) if hasattr(type(y), "columns") else None


@documented()
def ridge(
    X: Any,
    y: ArrayLike,
    alpha: ByColumn = 1.0,
    *,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    standardize: bool = False,
    positive: bool = False,
    tol: float = 1e-4,
    missing: str = "raise",
    unseen: str = "average",
) -> Fit:
    """Fit ridge regression, which is least squares with a penalty on large coefficients.

    It minimises Σ weight·(y − X·coef − intercept)² + α·‖coef‖², where α is ``alpha``. The answer is
    exact, except on large sparse X, where it is within ``tol``.

    Parameters
    ----------
    {X/lazy, y}
    alpha : float, or array-like, dict or Series of shape (n_targets,), default 1.0
        The strength of the penalty, which is 0 or more. Each target may have its own, by position
        or by the column names of y. ``RidgeCV`` chooses it from the data.
    {fit_intercept, sample_weight, standardize, positive}
    {tol/sparse}
    {missing, unseen}

    Returns
    -------
    fit : Fit
        The coefficients and the intercept, with a ``predict`` method.

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.ridge([[1], [2], [3], [4]], [2, 4, 6, 8], alpha=5.0)
    >>> fit.coef.round(3), round(fit.intercept, 3)
    (array([1.]), 2.5)
    """
    objective = as_objective(fit_intercept, standardize, positive, tol)
    reading = Reading(missing, unseen, objective.centred, is_penalised(alpha))
    source, intake = as_source(X, y, sample_weight, reading)
    return intake.stamp(ridge_record(solve_ridge(source, objective, alpha, target_labels(y))))


@documented()
def ridge_path(
    X: Any,
    y: ArrayLike,
    *,
    alphas: ArrayLike = 100,
    eps: float = 1e-3,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    standardize: bool = False,
    missing: str = "raise",
    unseen: str = "average",
) -> Path:
    """Fit ridge regression at many alphas, for little more than the cost of one.

    At each α it minimises Σ weight·(y − X·coef − intercept)² + α·‖coef‖².

    Parameters
    ----------
    {X/lazy, y}
    alphas : int or array-like of shape (n_alphas,), default 100
        The penalties, or how many to take from the data, evenly spaced on a log scale. Sparse X
        with tens of thousands of columns needs a list.
    eps : float, default 1e-3
        A count of alphas runs from where the coefficients are shrunk to ``eps`` of their size, down
        to where they are shrunk by no more than ``eps``.
    {fit_intercept, sample_weight, standardize}
    {missing, unseen}

    Returns
    -------
    path : Path
        The alphas, from the greatest to the least, and the coefficients and intercept at each.

    Examples
    --------
    >>> import fastreg
    >>> path = fastreg.ridge_path([[1], [2], [3], [4]], [2, 4, 6, 8], alphas=[15.0, 5.0, 0.0])
    >>> path.coefs.round(3)
    array([[0.5, 1. , 2. ]])
    """
    objective = as_objective(fit_intercept, standardize)
    grid, is_count = as_grid(alphas, eps)
    source, intake = as_source(X, y, sample_weight, Reading(missing, unseen, objective.centred))
    p, k = size_of(source)
    options.require_room(len(grid) * p * k, f"a path of {len(grid):,} alphas")

    def spanning(eigenvalues: Array) -> Array:
        eigenvalues = eigenvalues if len(eigenvalues) else np.ones(1)
        return np.geomspace(eigenvalues.max() / eps, eigenvalues.min() * eps, len(grid))

    problem = Problem(source, objective, Task.PATH, None if is_count else grid)
    found, fits = fit_path(problem, spanning if is_count else grid)
    coefs, intercepts = per_target(fits.coefs.swapaxes(1, 2)), per_target(fits.intercepts)
    return intake.stamp(Path(found, coefs, intercepts, None, scales=problem.scales()))
