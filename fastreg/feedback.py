"""What a running fit tells its caller: warnings and progress bars."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from fastreg.jit.decorators import Array


class ConvergenceWarning(UserWarning):
    """An iterative fit stopped before it met its tolerance."""


class Categories:
    convergence: type[Warning] = ConvergenceWarning
    """The estimators narrow this to a subclass that scikit-learn's filters match too."""


def outside_caller() -> tuple[FrameType | None, int]:
    """The frame that called into fastreg, and how far up the stack it is."""
    level = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fastreg."):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into fastreg."""
    warnings.warn(message, category, stacklevel=outside_caller()[1])


def warn_unconverged(message: str) -> None:
    warn(message, Categories.convergence)


Advance = Callable[[int], object]
_SILENT = contextlib.nullcontext(bool)


@contextlib.contextmanager
def _bar(total: int, unit: str) -> Iterator[Advance]:
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit) as bar:
        yield bar.update


def progress(verbose: object, total: int, unit: str) -> contextlib.AbstractContextManager[Advance]:
    """Yields a function that advances a progress bar, which shows only if `verbose`."""
    return _bar(total, unit) if verbose else _SILENT


def warn_if_at_edge(alpha: Any, alphas: Array, cure: str, may_rise: bool = True) -> None:
    """Warn if the chosen alpha, or any of them, is at an end of a grid that the user set."""
    low, high = alphas.min(), alphas.max()
    for edge, side in ((low, "smallest"), (high * may_rise, "largest")):
        if low < high and edge and np.count_nonzero(alpha == edge):
            warn(
                f"the best alpha, {edge:.3g}, is the {side} of the alphas, at the edge of the "
                f"grid, so a better one may lie beyond: {cure}",
                UserWarning,
            )
