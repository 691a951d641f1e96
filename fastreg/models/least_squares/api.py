"""Ordinary least squares."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.kernels.doubled import HIGH
from fastreg.core.records import PerTarget, per_target
from fastreg.core.sources import Source, as_source
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.data.reading import Intake, Reading
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.levels.absorb import as_absorbed, fit_absorbed
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.models.least_squares.routes import solve, solve_moments


def as_objective(
    fit_intercept: bool, standardize: bool = False, positive: bool = False, tol: float | None = None
) -> Objective:
    """Check the user's options. The objective has no penalty yet."""
    centred = options.flag("fit_intercept", fit_intercept)
    standardize = options.flag("standardize", standardize)
    tol = 0.0 if tol is None else options.number("tol", tol)
    return Objective(centred, 0.0, None, standardize, options.flag("positive", positive), tol)


def solve_source(source: Source, objective: Objective) -> Solution:
    if isinstance(source, Data):
        return solve(source, objective)
    return solve_moments(source, objective)


def unpack(pairs: Array) -> tuple[Array, PerTarget]:
    """A `Solution`'s coefficients and intercepts, with no axis of targets if there is one."""
    if len(pairs) == 1:
        return pairs[0, HIGH, :-1], pairs.item(0, HIGH, -1)
    fits = np.ascontiguousarray(pairs[:, HIGH])
    return fits[:, :-1], fits[:, -1]


def ols_record(solution: Solution, intake: Intake, objective: Objective) -> LeastSquaresFit:
    (coef, intercept), is_free = unpack(solution.pairs), not objective.positive
    fit = LeastSquaresFit(coef, intercept, None, solution.rank, objective.centred, is_free)
    return intake.stamp(fit)


@documented()
def ols(
    X: ArrayLike,
    y: ArrayLike,
    *,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    positive: bool = False,
    absorb: Any = None,
    tol: float = 1e-4,
    missing: str = "raise",
    unseen: str = "average",
) -> LeastSquaresFit:
    """Fit ordinary least squares, which minimises Σ weight·(y - X·coef - intercept)².

    The columns need no scaling or centring. If they are nearly collinear, the fit is refined until
    it is accurate. If the data leave a choice, as with a repeated column or with more columns than
    rows, the coefficients are those of least norm.

    Parameters
    ----------
    {X/lazy, y, fit_intercept, sample_weight, positive}
    absorb : list, optional
        Columns of X to treat as fixed effects: names for a frame, or positions for an array. Each
        distinct value gets an effect, which ``predict`` uses and ``coef`` leaves out. The fit's
        ``effects`` method lists them. X must be in memory.
    {tol/sparse}
    {missing, unseen}

    Returns
    -------
    LeastSquaresFit
        The coefficients, the intercept and the rank, with ``predict`` and ``summary``.

    See Also
    --------
    LinearRegression : The same fit, as a scikit-learn estimator.

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
    >>> fit.coef.round(2), round(fit.intercept, 2)
    (array([1.94]), 1.15)
    >>> fit.predict([[5]]).round(2)
    array([10.85])
    """
    objective = as_objective(fit_intercept, False, positive, tol)
    reading = Reading(missing, unseen, objective.centred, False)
    if absorb is not None and (absorbed := as_absorbed(absorb)):
        reading = reading._replace(categorical=absorbed)
        solution, intake, absorbed, effects = fit_absorbed(X, y, sample_weight, reading, positive)
        fit = ols_record(solution, intake, objective)
        return dataclasses.replace(fit, absorbed=absorbed, level_effects=per_target(effects))
    source, intake = as_source(X, y, sample_weight, reading)
    return ols_record(solve_source(source, objective), intake, objective)
