"""What the pictures share."""

from __future__ import annotations

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fastreg.jit.decorators import Array

SHARED = """
model : record or fitted estimator
    Anything that has a ``predict`` method.
axes : matplotlib.axes.Axes
    The axes that were drawn on.
"""
LITERAL = {"parse_math": False, "usetex": False}


def labelled_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    ax.set_xlabel(xlabel, **LITERAL)
    ax.set_ylabel(ylabel, **LITERAL)
    return ax


def add_legend(ax: Axes, lines: list[Line2D], names: list[str], **placement: Any) -> None:
    # Set afterwards, since matplotlib drops a label that starts with an underscore.
    legend = ax.legend(lines, ["name"] * len(lines), **placement)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)


def record_of(model: Any) -> Any:
    """A fitted estimator's record, or the record itself."""
    if hasattr(model, "get_params"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
    return getattr(model, "result_", model)


def scatter(ax: Axes, x: Array, y: Array) -> None:
    opacity = float(np.clip(300 / len(x), 0.03, 0.6))
    ax.scatter(x, y, s=12, color="0.3", alpha=opacity, linewidths=0, rasterized=len(x) > 5000)


def name_of(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return default if name in (None, "") else str(name)
