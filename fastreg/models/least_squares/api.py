"""Ordinary least squares."""

from typing import Any

from fastreg.core.kernels.doubled import HIGH
from fastreg.core.sources import Source, as_source
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.data.labels import Names
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.models.least_squares.routes import solve, solve_moments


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


def unpack(pairs: Array) -> tuple[Array, Any]:
    if len(pairs) == 1:
        return pairs[0, HIGH, :-1], pairs.item(0, HIGH, -1)
    return pairs[:, HIGH, :-1].copy(), pairs[:, HIGH, -1].copy()


def ols_record(solution: Solution, names: Names, objective: Objective) -> LeastSquaresFit:
    coef, intercept = unpack(solution.pairs)
    return LeastSquaresFit(
        coef, intercept, names, solution.rank, objective.centred, not objective.positive
    )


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
