"""Polynomial regression."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.kernels.doubled import HIGH
from fastreg.core.records import per_target
from fastreg.data import options
from fastreg.data.reading import Reading, read
from fastreg.docstrings import documented
from fastreg.models.elastic_net.fitting import fit_elastic_net
from fastreg.models.least_squares.routes import solve
from fastreg.models.polynomial.records import PolynomialFit
from fastreg.models.polynomial.routes import Route, pose_problem


@documented()
def polynomial(
    X: ArrayLike,
    y: ArrayLike,
    degree: int = 2,
    *,
    interaction_only: bool = False,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    penalty: str | None = None,
    alpha: float | None = None,
    l1_ratio: float | None = None,
    standardize: bool = False,
    column_groups: Any = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    missing: str = "raise",
    unseen: str = "average",
) -> PolynomialFit:
    """Regress on every product of up to ``degree`` columns.

    This minimises ``Σ weight·(y - terms·coef - intercept)²``, where the terms are those of
    scikit-learn's ``PolynomialFeatures``. With a penalty, the answer is that of `ridge`, `lasso` or
    `elastic_net` on those terms. Without an L1 penalty, the powers of a year or a timestamp need
    no centring first.

    Parameters
    ----------
    {X/dense, y}
    degree : int, default 2
        The most columns in one product, counting repeats.
    interaction_only : bool, default False
        Whether to keep only products of distinct columns, and so no squares or higher powers.
    {fit_intercept, sample_weight}
    penalty : {"l2", "l1", "elasticnet"}, optional
        The penalty on the coefficients of the raw terms. Without a name, an ``l1_ratio`` means the
        elastic net, an ``alpha`` alone means "l2", and otherwise there is none.
    alpha : float, optional
        The strength of the penalty, which is 1 by default if there is one. "l2" adds
        ``alpha·‖coef‖²`` to the sum of squares. The others add
        ``alpha·(l1_ratio·‖coef‖₁ + (1 - l1_ratio)·‖coef‖²/2)`` to half the mean square.
    l1_ratio : float, optional
        The elastic net's share of L1, from 0 to 1. It is 0.5 by default.
    {standardize}
    column_groups : array-like of shape (n_columns,), dict, Series or "categories", optional
        With an L1 penalty, a label for each column of X, which gives the group lasso. Terms are
        kept or dropped together if their columns have the same set of labels, as x and x² do. Terms
        with a column that has no label must also have the same power of it.
    tol : float, default 1e-4
        With an L1 penalty, the duality gap at which to stop, relative to the variance of y.
    max_iter : int, default 1000
        With an L1 penalty, the most sweeps of coordinate descent.
    {missing, unseen}

    Returns
    -------
    PolynomialFit
        A coefficient for each term. Its ``predict`` takes the original columns.

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.polynomial([0, 1, 2, 3], [1, 6, 17, 34], degree=2)
    >>> fit.term_names, fit.coef.round(3), round(fit.intercept, 3)
    (['x0', 'x0^2'], array([2., 3.]), 1.0)
    """
    reading = Reading(
        missing, unseen, fit_intercept, options.is_penalised(penalty, alpha, l1_ratio), None
    )
    data, intake = read(X, y, sample_weight, reading)
    problem = pose_problem(
        data,
        intake,
        degree,
        interaction_only,
        fit_intercept,
        penalty,
        alpha,
        l1_ratio,
        standardize,
        column_groups,
        tol,
        max_iter,
    )
    objective, rank, sweeps = problem.objective, None, 1
    if problem.elastic_net:
        fit = fit_elastic_net(problem.data, None, problem.elastic_net, objective.alpha)
        sweeps = fit.n_iter
        shifted = raw = np.column_stack([np.atleast_2d(fit.coef), np.atleast_1d(fit.intercept)])
    else:
        solution = solve(problem.data, objective)
        shifted = raw = solution.pairs[:, HIGH]
        rank = solution.rank
        if problem.route is Route.SHIFTED:
            raw = problem.terms.expand(solution.pairs, problem.centre, problem.scale)
    fitted = PolynomialFit(
        coef=per_target(raw[:, :-1].copy()),
        intercept=per_target(raw[:, -1].copy()),
        feature_names=data.names,
        rank=rank,
        fit_intercept=objective.centred,
        is_unconstrained=not objective.alpha,
        degree=int(degree),
        interaction_only=bool(interaction_only),
        n_iter=sweeps,
        centre=problem.centre,
        scale=problem.scale,
        shifted_coef=shifted[:, :-1].copy(),
        shifted_intercept=shifted[:, -1].copy(),
    )
    return intake.stamp(fitted)
