"""The lasso and the elastic net, at one alpha or along a path."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from fastreg.core.records import Path
from fastreg.core.sources import as_source, size_of
from fastreg.data.labels import ByColumn
from fastreg.data.options import as_grid
from fastreg.data.reading import Reading
from fastreg.docstrings import documented
from fastreg.models.elastic_net.fitting import fit_elastic_net, fit_path
from fastreg.models.elastic_net.penalty import as_penalty
from fastreg.models.elastic_net.records import ElasticNetFit


@documented()
def elastic_net(
    X: Any,
    y: ArrayLike,
    alpha: float = 1.0,
    *,
    l1_ratio: float = 0.5,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    standardize: bool = False,
    penalty_factor: ByColumn | None = None,
    positive: bool = False,
    bounds: Any = None,
    column_groups: Any = None,
    coef_init: ByColumn | None = None,
    missing: str = "raise",
    unseen: str = "average",
) -> ElasticNetFit:
    """Fit a linear model with both L1 and L2 penalties.

    It minimises RSS/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², where α is ``alpha`` and r is
    ``l1_ratio``. With weights, RSS is weighted and n is their sum. The solver is coordinate descent
    (Friedman, Hastie and Tibshirani, 2010) with Newton steps.

    Parameters
    ----------
    {X/lazy, y}
    alpha : float, default 1.0
        The strength of the penalty. At 0 the fit is least squares.
    l1_ratio : float, default 0.5
        The L1 share of the penalty: 1 is the lasso, and 0 is ridge.
    {fit_intercept, sample_weight}
    tol : float, default 1e-4
        The solver stops once each coefficient's error, times its column's standard deviation, is
        under ``tol`` of the residual's, and the duality gap is under ``tol`` times the variance of
        y. Below 1e-6 it tightens only the gap.
    max_iter : int, default 1000
        The most sweeps at one alpha. A fit that stops there issues a ``ConvergenceWarning``.
    {standardize}
    penalty_factor : array-like of shape (n_columns,), dict or Series, optional
        A multiplier of each column's penalty, where 0 leaves it unpenalised and infinity excludes
        it. Labels are matched to the columns, and a column that is left out gets 1.
    {positive}
    bounds : (lower, upper) or dict, optional
        Limits on the coefficients. Each side is None, a number, a value for each column, or a dict
        or Series by column. One dict of a (lower, upper) pair for each column works too.
    column_groups : array-like of shape (n_columns,), dict, Series or "categories", optional
        A label for each column, which gives the group lasso: ‖coef‖₁ becomes the sum over groups of
        √size·‖their coefficients‖, so a group is kept or dropped whole. "categories" makes a group
        of each categorical column. A column with no label is alone, and only then may have bounds.
    coef_init : array-like, dict or Series, optional
        The coefficients to start from, which saves time if they are near the answer.
    {missing, unseen}

    Returns
    -------
    ElasticNetFit
        The coefficients and intercept, with the duality gap and the count of sweeps.

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> fastreg.elastic_net(X, y, 0.1, l1_ratio=0.9).coef[:4].round(1)
    array([ 23.6,  -3. , 133.4,  92.6])
    """
    reading = Reading(missing, unseen, fit_intercept, alpha != 0, "csc")
    source, intake = as_source(X, y, sample_weight, reading)
    limits = standardize, penalty_factor, positive, bounds
    penalty = as_penalty(
        size_of(source)[0], l1_ratio, fit_intercept, tol, max_iter, *limits, intake, column_groups
    )
    start = intake.by_term(coef_init, "coef_init", 0.0)
    return intake.stamp(fit_elastic_net(source, intake.names, penalty, alpha, start))


@documented(elastic_net)
def lasso(
    X: Any,
    y: ArrayLike,
    alpha: float = 1.0,
    *,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    standardize: bool = False,
    penalty_factor: ByColumn | None = None,
    positive: bool = False,
    bounds: Any = None,
    column_groups: Any = None,
    coef_init: ByColumn | None = None,
    missing: str = "raise",
    unseen: str = "average",
) -> ElasticNetFit:
    """Fit a linear model with an L1 penalty, which sets weak coefficients to zero.

    It minimises RSS/2n + α·‖coef‖₁, where α is ``alpha``. With weights, RSS is weighted and n is
    their sum.

    Parameters
    ----------
    {X/lazy, y, alpha}
    {fit_intercept, sample_weight, tol, max_iter, standardize, penalty_factor, positive, bounds}
    {column_groups}
    {coef_init}
    {missing, unseen}

    Returns
    -------
    ElasticNetFit
        The coefficients and intercept, with the duality gap and the count of sweeps.

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> fastreg.lasso(X, y, 1.0).coef.nonzero()
    (array([2, 3, 8]),)
    """
    reading = Reading(missing, unseen, fit_intercept, alpha != 0, "csc")
    source, intake = as_source(X, y, sample_weight, reading)
    limits = standardize, penalty_factor, positive, bounds
    penalty = as_penalty(
        size_of(source)[0], 1.0, fit_intercept, tol, max_iter, *limits, intake, column_groups
    )
    start = intake.by_term(coef_init, "coef_init", 0.0)
    return intake.stamp(fit_elastic_net(source, intake.names, penalty, alpha, start))


@documented(elastic_net)
def elastic_net_path(
    X: Any,
    y: ArrayLike,
    *,
    alphas: int | ArrayLike = 100,
    eps: float = 1e-3,
    l1_ratio: float = 0.5,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    standardize: bool = False,
    penalty_factor: ByColumn | None = None,
    positive: bool = False,
    bounds: Any = None,
    column_groups: Any = None,
    missing: str = "raise",
    unseen: str = "average",
) -> Path:
    """Fit the elastic net at many alphas, for little more than the cost of the smallest.

    At each α it minimises RSS/2n + α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², where r is ``l1_ratio``.
    Several targets share the alphas and nothing else.

    Parameters
    ----------
    {X/lazy, y}
    alphas : int or array-like, default 100
        The alphas, or how many to take. A count falls geometrically from the alpha that first
        zeroes every coefficient.
    eps : float, default 1e-3
        With a count of alphas, the last over the first.
    {l1_ratio}
    {fit_intercept, sample_weight, tol, max_iter, standardize, penalty_factor, positive, bounds}
    {column_groups}
    {missing, unseen}

    Returns
    -------
    Path
        The fits, from the largest alpha down.

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> fastreg.elastic_net_path(X, y, alphas=20).coefs.shape
    (10, 20)
    """
    reading = Reading(missing, unseen, fit_intercept, True, "csc")
    source, intake = as_source(X, y, sample_weight, reading)
    limits = standardize, penalty_factor, positive, bounds
    penalty = as_penalty(
        size_of(source)[0], l1_ratio, fit_intercept, tol, max_iter, *limits, intake, column_groups
    )
    return intake.stamp(fit_path(source, intake.names, penalty, *as_grid(alphas, eps)))


@documented(elastic_net_path)
def lasso_path(
    X: Any,
    y: ArrayLike,
    *,
    alphas: int | ArrayLike = 100,
    eps: float = 1e-3,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    standardize: bool = False,
    penalty_factor: ByColumn | None = None,
    positive: bool = False,
    bounds: Any = None,
    column_groups: Any = None,
    missing: str = "raise",
    unseen: str = "average",
) -> Path:
    """Fit the lasso at many alphas, for little more than the cost of the smallest.

    At each α it minimises RSS/2n + α·‖coef‖₁. Several targets share the alphas and nothing else.

    Parameters
    ----------
    {X/lazy, y, alphas, eps}
    {fit_intercept, sample_weight, tol, max_iter, standardize, penalty_factor, positive, bounds}
    {column_groups}
    {missing, unseen}

    Returns
    -------
    Path
        The fits, from the largest alpha down.

    Examples
    --------
    >>> import fastreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> (fastreg.lasso_path(X, y, alphas=4).coefs != 0).sum(axis=0)
    array([ 0,  5,  8, 10])
    """
    reading = Reading(missing, unseen, fit_intercept, True, "csc")
    source, intake = as_source(X, y, sample_weight, reading)
    limits = standardize, penalty_factor, positive, bounds
    penalty = as_penalty(
        size_of(source)[0], 1.0, fit_intercept, tol, max_iter, *limits, intake, column_groups
    )
    return intake.stamp(fit_path(source, intake.names, penalty, *as_grid(alphas, eps)))
