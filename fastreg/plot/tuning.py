"""Coefficients and errors along a range of penalties."""

from __future__ import annotations

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from fastreg.core.records import Path
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.stagewise.records import StagewiseFit
from fastreg.plot.drawing import SHARED, add_legend, labelled_axes, record_of

_MOST_NAMED = 10  # Lines of a path that get a colour and a name.
_COLOURS = [matplotlib.colormaps["tab20"](shade + 2 * hue) for shade in (0, 1) for hue in range(10)]
del _COLOURS[17], _COLOURS[7]  # Grey is for the lines with no name.
_TERM = "fastreg term: "


def _term_colours(ax: Axes, terms: list[str], named: list[int]) -> list[Any]:
    """A term keeps any colour that it has in the figure, or takes the first free from its place."""
    lines = [line for panel in ax.figure.axes for line in panel.lines]
    known = {line.get_gid(): line.get_color() for line in lines if _TERM in (line.get_gid() or "")}
    for j in sorted(named):
        turn = j % len(_COLOURS)
        choices = _COLOURS[turn:] + _COLOURS[:turn]
        here = [known.get(_TERM + terms[other]) for other in named]
        free = [c for c in choices if c not in known.values()] + [
            c for c in choices if c not in here
        ]
        known.setdefault(_TERM + terms[j], free[0])
    return [known[_TERM + terms[j]] for j in named]


def _alpha_axis(ax: Axes) -> None:
    """The penalty falls, and so the model grows, from left to right."""
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)


def _count_terms(ax: Axes, fits: Path) -> None:
    """Write along the top how many coefficients are not zero."""
    shown = np.flatnonzero(fits.alphas > 0)
    places = np.unique(
        shown[np.linspace(0, len(shown) - 1, min(8, len(shown))).round().astype(int)]
    )
    top = ax.secondary_xaxis("top")
    top.set_xticks(fits.alphas[places], np.count_nonzero(fits.coefs[:, places], axis=0).astype(str))
    top.set_xticks([], minor=True)
    top.set_xlabel("non-zero coefficients")
    ax.yaxis.set_major_formatter("{x:g}")  # A shared exponent would be written over the counts.


@documented(SHARED)
def path(model: Any, *, standardize: bool = False, ax: Axes | None = None) -> Axes:
    """Draw the coefficients as a penalty falls, or as a stagewise fit takes its steps.

    The ten terms that matter most are named, and the rest are grey. They are those that end largest
    once each is multiplied by its column's standard deviation. A term has one colour in all the
    panels of a figure. A cross-validated model's alpha is marked.

    Parameters
    ----------
    model : Path, StagewiseFit or fitted estimator
        A path of one target, a cross-validated model that has one as ``path_``, or a stagewise fit.
    standardize : bool, default False
        Whether to draw each coefficient times its column's standard deviation, which makes the
        heights of the lines comparable.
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
    result = model.path_ if hasattr(type(model), "path_") else result
    label = "standardised coefficient" if standardize else "coefficient"
    if isinstance(result, StagewiseFit):
        every = max(1, result.n_iter // 1000)
        coefs = np.column_stack([np.zeros(result.n_features), result.path(every)])
        x, scales = np.minimum(every * np.arange(coefs.shape[1]), result.n_iter), result.scales
    elif isinstance(result, Path) and result.coefs.ndim == 2:
        x, coefs, scales = result.alphas, result.coefs, result.scales
    else:
        raise TypeError("plot.path needs the Path of one target, or a stagewise fit")
    if scales is None and standardize:
        raise ValueError("this fit did not keep its columns' scales: fit it again to standardize")
    scaled = coefs if scales is None else coefs * scales[:, None]
    used = np.flatnonzero(coefs.any(axis=1))
    order = used[np.argsort(-np.abs(scaled[used, -1]), kind="stable")].tolist()
    coefs = scaled if standardize else coefs
    ax = labelled_axes(ax, "alpha" if isinstance(result, Path) else "step", label)
    if isinstance(result, Path):
        _alpha_axis(ax)
    if hasattr(model, "alpha_"):
        ax.axvline(model.alpha_, color="0.3", linestyle="--", linewidth=1)
    if order[_MOST_NAMED:]:
        ax.plot(x, coefs[order[_MOST_NAMED:]].T, color="0.8", linewidth=0.6)
    if named := order[:_MOST_NAMED]:
        terms = result.term_names
        lines = [
            ax.plot(x, coefs[j], color=colour, gid=_TERM + terms[j])[0]
            for j, colour in zip(named, _term_colours(ax, terms, named), strict=True)
        ]
        beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        add_legend(ax, lines, [terms[j] for j in named], frameon=False, fontsize="small", **beside)
    return ax


def _scores_of(model: Any) -> tuple[Array, Array, str]:
    """The alphas of the chosen L1 ratio, what each fold gave at them, and the name of that."""
    scoring = model.scoring
    if scoring is None and hasattr(model, "mse_path_"):
        scores, name = model.mse_path_, "cross-validated MSE"
    elif scoring is None and hasattr(model, "deviance_path_"):
        scores, name = model.deviance_path_, "cross-validated deviance"
    else:
        scores, is_by_row = model.cv_scores_, model.cv is None and not hasattr(model, "l1_ratio_")
        scoring = scoring or ("neg_mean_squared_error" if is_by_row else "r2")
        name = scoring if isinstance(scoring, str) else "score"
        name = {"r2": "R²", "neg_mean_squared_error": "neg_MSE"}.get(name, name)
        if name.startswith("neg_"):  # Draw a loss as the loss that it is.
            scores, name = -scores, name.removeprefix("neg_")
        name = f"{'leave-one-out' if is_by_row else 'cross-validated'} {name.replace('_', ' ')}"
    if scores.ndim == 2:
        return model.alphas_, scores, name
    if not hasattr(model, "l1_ratio_"):
        raise TypeError("plot.cv_curve needs a model that cross-validated one alpha or bandwidth")
    mix = list(model.l1_ratio).index(model.l1_ratio_)
    return model.alphas_[mix] if model.alphas_.ndim == 2 else model.alphas_, scores[mix], name


@documented(SHARED)
def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated error against alpha or the bandwidth, and mark the choice.

    With several folds, the curve is shaded by one standard error. Both the best alpha and the
    largest within one standard error of it are marked. Alpha falls from left to right, as in
    `plot.path`, and with an L1 penalty the top counts the coefficients that are not zero.

    Parameters
    ----------
    model : fitted estimator or LocalFit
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
        marks = {"chosen bandwidth": result.bandwidth[0]}
        first = "" if len(result.bandwidth) == 1 else " of the first column"
        ax = labelled_axes(ax, f"bandwidth{first}", "leave-one-out MSE")
        ax.set_xscale("log")
    elif any(hasattr(model, name) for name in ("cv_scores_", "mse_path_", "deviance_path_")):
        x, scores, name = _scores_of(model)
        marks = {"best alpha": model.alpha_min_, "1se alpha": model.alpha_1se_}
        marks = {key: alpha for key, alpha in marks.items() if alpha is not None}
        ax = labelled_axes(ax, "alpha", name)
        _alpha_axis(ax)
        if hasattr(model, "l1_ratio_") and (fits := getattr(model, "path_", None)):
            _count_terms(ax, fits)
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
        ax.axvline(value, color="C3", linestyle=style, label=f"{name} = {value:.3g}")
    ax.legend()
    return ax
