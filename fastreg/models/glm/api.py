"""Generalised linear models, and Huber and quantile regression."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.data import options
from fastreg.data.arrays import require_one_target
from fastreg.data.labels import ByColumn
from fastreg.data.reading import Reading, read
from fastreg.docstrings import documented
from fastreg.models.elastic_net.api import elastic_net, elastic_net_path
from fastreg.models.elastic_net.fitting import as_starts
from fastreg.models.elastic_net.penalty import as_penalty
from fastreg.models.glm.families import as_family, row_count
from fastreg.models.glm.fitting import Fitter, Problem, read_problem, report_shortfall
from fastreg.models.glm.newton import Solved
from fastreg.models.glm.records import GLMFit, GLMPath, HuberFit, QuantileFit
from fastreg.models.glm.robust.huber import fit_huber
from fastreg.models.glm.robust.quantile import fit_quantiles
from fastreg.models.glm.samples import restored


def path_record(problem: Problem, fits: list[Solved], centred: bool) -> GLMPath:
    report_shortfall(fits)
    lines = np.array([restored(solved.line, problem.origins) for solved in fits])
    path = GLMPath(
        np.array([solved.alpha for solved in fits]),
        lines[:, :-1].T,
        lines[:, -1].copy(),
        None,
        n_iter=np.array([solved.steps for solved in fits]),
        scales=problem.rows.columns(centred)[1],
        family=problem.family.name,
        power=problem.family.power,
    )
    return problem.intake.stamp(path)


@documented(elastic_net)
def glm(
    X: Any,
    y: ArrayLike,
    family: str,
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    offset: ArrayLike | None = None,
    *,
    power: float | None = None,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-8,
    max_iter: int = 100,
    standardize: bool = False,
    penalty_factor: ByColumn | None = None,
    positive: bool = False,
    bounds: Any = None,
    column_groups: Any = None,
    coef_init: ByColumn | None = None,
    missing: str = "raise",
    unseen: str = "average",
) -> GLMFit:
    """Fit a logistic, Poisson, gamma or Tweedie regression, with or without a penalty.

    It minimises D/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², where D is the weighted deviance, n is
    the sum of the weights, α is ``alpha`` and r is ``l1_ratio``. The columns need no scaling. If
    unpenalised columns separate y, so that no finite fit is best, it raises a ``ValueError``.

    Parameters
    ----------
    {X/lazy, y/one}
    family : {"binomial", "poisson", "gamma", "tweedie"}
        "binomial" has the logit link, and takes booleans, or shares from 0 to 1 with the trials as
        weights. The others have the log link. They take y from 0 up, or for gamma above 0.
    alpha : float, default 0.0
        The strength of the penalty. At 0 the fit is by maximum likelihood.
    l1_ratio : float, default 0.0
        The L1 share of the penalty: 1 is the lasso, and 0 is ridge.
    offset : array-like of shape (n_rows,) or float, optional
        A known term of each row's linear predictor, such as the log of its exposure.
    power : float, optional
        For "tweedie", y's variance goes as its mean to this power, which is at least 1 and by
        default 1.5. From 2 up, y must be above 0.
    {fit_intercept, sample_weight}
    tol : float, default 1e-8
        The solver stops once each coefficient's error, times its column's standard deviation, is
        under ``tol``, and under ``tol`` of the working residuals' standard deviation. With no
        penalty it is never looser than 1e-8.
    max_iter : int, default 100
        The most Newton steps at one alpha. A fit that stops there issues a ``ConvergenceWarning``.
    {standardize, penalty_factor, positive, bounds, column_groups, coef_init}
    {missing, unseen}

    Returns
    -------
    GLMFit
        The coefficients and intercept, with ``predict`` and ``summary``.

    See Also
    --------
    GLMRegressor : The same fit, as a scikit-learn estimator.

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.glm([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, 1, 1], "binomial")
    >>> fit.coef.round(3), fit.predict([3.5]).round(3)
    (array([1.214]), array([0.5]))
    """
    alpha, kind = options.number("alpha", alpha), as_family(family, power)
    reading = Reading(missing, unseen, options.flag("fit_intercept", fit_intercept), alpha != 0)
    problem = read_problem(X, y, sample_weight, offset, kind, reading)
    (rows, intake), limits = (problem.rows, problem.intake), (penalty_factor, positive, bounds)
    penalty = as_penalty(
        rows.p, l1_ratio, fit_intercept, tol, max_iter, standardize, *limits, intake, column_groups
    )
    start = intake.by_term(coef_init, "coef_init", 0.0)
    start = None if start is None else as_starts(start, intake.names, 1, rows.p)[0]
    (solved,) = Fitter(rows, penalty, alpha, start).path(np.array([alpha]))
    report_shortfall([solved])
    line, is_free = restored(solved.line, problem.origins), not (alpha or penalty.bounds)
    facts = kind.name, kind.power, solved.steps, penalty.centred, is_free
    return intake.stamp(GLMFit(line[:-1], line.item(-1), None, *facts))


@documented(glm, elastic_net_path)
def glm_path(
    X: Any,
    y: ArrayLike,
    family: str,
    l1_ratio: float = 1.0,
    *,
    alphas: int | ArrayLike = 100,
    eps: float = 1e-3,
    offset: ArrayLike | None = None,
    power: float | None = None,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-4,
    max_iter: int = 100,
    standardize: bool = False,
    penalty_factor: ByColumn | None = None,
    positive: bool = False,
    bounds: Any = None,
    column_groups: Any = None,
    missing: str = "raise",
    unseen: str = "average",
) -> GLMPath:
    """Fit a penalised GLM at many alphas, each starting from the last.

    At each α it minimises D/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², as ``glm`` does.

    Parameters
    ----------
    {X/lazy, y/one, family}
    l1_ratio : float, default 1.0
        The L1 share of the penalty: 1 is the lasso, and 0 is ridge.
    {alphas, eps, offset, power, fit_intercept, sample_weight}
    tol : float, default 1e-4
        The solver stops once each coefficient's error, times its column's standard deviation, is
        under ``tol``, and under ``tol`` of the working residuals' standard deviation.
    {max_iter, standardize, penalty_factor, positive, bounds, column_groups}
    {missing, unseen}

    Returns
    -------
    GLMPath
        The fits, from the largest alpha down.

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> path = fastreg.glm_path(X, y, "binomial", alphas=4, standardize=True)
    >>> (path.coefs != 0).sum(axis=0)
    array([ 0,  5, 13, 22])
    """
    kind, (grid, is_relative) = as_family(family, power), options.as_grid(alphas, eps)
    reading = Reading(missing, unseen, options.flag("fit_intercept", fit_intercept))
    problem = read_problem(X, y, sample_weight, offset, kind, reading)
    (rows, intake), limits = (problem.rows, problem.intake), (penalty_factor, positive, bounds)
    penalty = as_penalty(
        rows.p, l1_ratio, fit_intercept, tol, max_iter, standardize, *limits, intake, column_groups
    )
    fitter = Fitter(rows, penalty)
    fits = fitter.path(grid * fitter.largest_alpha() if is_relative else grid)
    return path_record(problem, fits, penalty.centred)


@documented()
def huber(
    X: Any,
    y: ArrayLike,
    *,
    epsilon: float = 1.35,
    alpha: float = 0.0,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-8,
    max_iter: int = 100,
    missing: str = "raise",
    unseen: str = "average",
) -> HuberFit:
    """Fit a linear model that outliers in y barely move, and the scale of its residuals.

    It minimises Σ weight·σ·(1 + H(r/σ)) + α·‖coef‖² over the coefficients and the scale σ, where r
    is the residual, and H(z) is z² up to ``epsilon`` and goes on as a straight line (Owen, 2007).

    Parameters
    ----------
    {X, y/one}
    epsilon : float, default 1.35
        How many scales from the fit an outlier begins. It is at least 1. Smaller is more robust.
    alpha : float, default 0.0
        The strength of the ridge penalty.
    {fit_intercept, sample_weight}
    tol : float, default 1e-8
        The solver stops once each coefficient's error, times its column's standard deviation, is
        under ``tol`` of the scale.
    max_iter : int, default 100
        The most Newton steps, up to 30. Then a slower interior-point method finishes the fit.
    {missing, unseen}

    Returns
    -------
    HuberFit
        The coefficients and intercept, with the scale and the outliers.

    Examples
    --------
    >>> import fastreg
    >>> fastreg.huber([1, 2, 3, 4, 5, 6], [1.1, 1.9, 3.1, 40, 5.1, 5.9]).coef.round(1)
    array([1.])
    """
    epsilon, alpha = options.number("epsilon", epsilon, 1.0), options.number("alpha", alpha)
    penalty = as_penalty(0, 0.0, fit_intercept, tol, max_iter)
    data, intake = read(X, y, sample_weight, Reading(missing, unseen, penalty.centred, alpha != 0))
    require_one_target(data.y, "huber")
    found, outliers = fit_huber(data, epsilon, alpha, penalty), np.zeros(row_count(y), bool)
    outliers[slice(None) if intake.kept is None else intake.kept] = found.outliers
    coef, intercept = found.line[:-1], found.line.item(-1)
    return intake.stamp(HuberFit(coef, intercept, None, found.scale, outliers, found.steps))


@documented()
def quantile(
    X: Any,
    y: ArrayLike,
    q: float | ArrayLike = 0.5,
    *,
    alpha: float = 0.0,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    missing: str = "raise",
    unseen: str = "average",
) -> QuantileFit:
    """Fit a quantile of y, such as its median, as a linear function of X.

    It minimises the weighted mean of r·(q − [r < 0]), plus α·‖coef‖₁, where r is the residual. The
    answer is exact. If several fits are equally good, it gives one from the middle of them, as the
    median of an even count is.

    Parameters
    ----------
    {X, y/one}
    q : float or list of float, default 0.5
        The quantile, or several, each between 0 and 1.
    alpha : float, default 0.0
        The strength of the L1 penalty.
    {fit_intercept, sample_weight}
    {missing, unseen}

    Returns
    -------
    QuantileFit
        The coefficients and intercept. For a list of quantiles, there is a row for each.

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.quantile([1, 2, 3, 4, 5], [3, 5, 70, 9, 11], 0.5)
    >>> fit.coef.round(9), round(fit.intercept, 9)
    (array([2.]), 1.0)
    """
    qs, alpha = options.several("q", q, 0.0, 1.0, above=True), options.number("alpha", alpha)
    if qs.max() == 1:
        raise ValueError("q must be below 1, not 1.0")
    centred = options.flag("fit_intercept", fit_intercept)
    data, intake = read(X, y, sample_weight, Reading(missing, unseen, centred, alpha != 0))
    require_one_target(data.y, "quantile")
    lines, steps = fit_quantiles(data, qs, alpha, centred)
    if not np.ndim(q):
        return intake.stamp(
            QuantileFit(lines[0, :-1], lines.item(-1), None, qs.item(), steps.item())
        )
    fit = QuantileFit(lines[:, :-1].copy(), lines[:, -1].copy(), None, qs, steps)
    return intake._replace(targets=tuple(f"q={own:g}" for own in qs)).stamp(fit)
