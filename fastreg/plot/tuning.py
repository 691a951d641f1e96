"""Coefficients and errors along a range of penalties."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastreg.core.records import Path
from fastreg.docstrings import documented
from fastreg.models.stagewise.records import StagewiseFit
from fastreg.plot.drawing import SHARED, add_legend, labelled_axes, record_of

_MOST_NAMED = 10  # Lines of a path that get a colour and a name.


@documented(SHARED)
def path(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the coefficients as a penalty falls, or as a stagewise fit takes its steps.

    The ten that end largest are named, and the rest are grey.

    Parameters
    ----------
    model : Path, StagewiseFit or StagewiseRegressor
        A ridge, lasso or elastic-net path of one target, or a stagewise fit.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import fastreg
    >>> X, y = [[1, 0], [2, 1], [3, 0], [4, 1]], [1, 5, 3, 7]
    >>> fastreg.plot.path(fastreg.lasso_path(X, y)).get_xlabel()
    'alpha'
    """
    result = record_of(model)
    if isinstance(result, StagewiseFit):
        every = max(1, result.n_iter // 1000)
        coefs = np.column_stack([np.zeros(result.n_features), result.path(every)])
        x = np.minimum(every * np.arange(coefs.shape[1]), result.n_iter)
        ax = labelled_axes(ax, "step", "coefficient")
    elif isinstance(result, Path) and result.coefs.ndim == 2:
        x, coefs, ax = result.alphas, result.coefs, labelled_axes(ax, "alpha", "coefficient")
        ax.set_xscale("log")
        ax.xaxis.set_inverted(True)
    else:
        raise TypeError("plot.path needs the Path of one target, or a stagewise fit")
    order = [j for j in np.argsort(-np.abs(coefs[:, -1]), kind="stable") if coefs[j].any()]
    if order[_MOST_NAMED:]:
        ax.plot(x, coefs[order[_MOST_NAMED:]].T, color="0.8", linewidth=0.6)
    if named := order[:_MOST_NAMED]:
        lines, terms = ax.plot(x, coefs[named].T), result.term_names
        beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        add_legend(ax, lines, [terms[j] for j in named], frameon=False, fontsize="small", **beside)
    return ax


@documented(SHARED)
def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated error against alpha or the bandwidth, and mark the choice.

    With several folds, the curve is shaded by one standard error. For the lasso and the elastic
    net, both the best alpha and the largest within one standard error of it are marked.

    Parameters
    ----------
    model : LassoCV, ElasticNetCV, RidgeCV, LocalRegression or LocalFit
        A fitted model that chose one alpha, or searched for its bandwidth.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> x = np.linspace(0, 6, 60)
    >>> fit = fastreg.local_fit(x, np.sin(x) + 0.3 * np.cos(1000 * x))
    >>> fastreg.plot.cv_curve(fit).get_ylabel()
    'leave-one-out MSE'
    """
    result = record_of(model)
    if getattr(result, "bandwidths", None) is not None:
        x, scores = result.bandwidths[:, 0], result.loo_errors[:, None]
        marks = {"chosen": result.bandwidth[0]}
        first = "" if len(result.bandwidth) == 1 else " of the first column"
        ax = labelled_axes(ax, f"bandwidth{first}", "leave-one-out MSE")
    elif hasattr(model, "mse_path_"):
        x, scores = model.alphas_, model.mse_path_
        if scores.ndim == 3:
            mix = list(model.l1_ratio).index(model.l1_ratio_)
            x, scores = x[mix] if x.ndim == 2 else x, scores[mix]
        marks = {"least error": model.alpha_min_, "one standard error": model.alpha_1se_}
        ax = labelled_axes(ax, "alpha", "cross-validated MSE")
    elif getattr(model, "cv_scores_", np.empty(0)).ndim == 2:
        x, scores, marks = model.alphas_, model.cv_scores_, {"chosen": model.alpha_}
        ax = labelled_axes(ax, "alpha", "cross-validated score")
    else:
        raise TypeError("plot.cv_curve needs a model that cross-validated one alpha or bandwidth")
    order = np.argsort(x)
    x, scores = x[order], scores[order][:, ~np.isnan(scores).all(axis=0)]
    mean, folds = scores.mean(axis=1), scores.shape[1]
    ax.plot(x, mean, ".-", markersize=3)
    if folds > 1:
        error = scores.std(axis=1, ddof=1) / np.sqrt(folds)
        ax.fill_between(x, mean - error, mean + error, alpha=0.2, linewidth=0)
    for (name, value), style in zip(marks.items(), ("--", ":"), strict=False):
        ax.axvline(value, color="C3", linestyle=style, label=f"{name}: {value:.3g}")
    ax.set_xscale("log")
    ax.legend()
    return ax
