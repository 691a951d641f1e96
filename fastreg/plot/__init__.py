"""Pictures. Each function takes a record or a fitted estimator, and returns the axes it drew on.

Needs the `plot` extra. Names are drawn as typed, and never read as formulas.
"""

from fastreg.plot.errors import bias_variance, learning_curve
from fastreg.plot.fitted import fit
from fastreg.plot.misfit import residuals
from fastreg.plot.training import descent, history
from fastreg.plot.tuning import cv_curve, path

__all__ = [
    "bias_variance",
    "cv_curve",
    "descent",
    "fit",
    "history",
    "learning_curve",
    "path",
    "residuals",
]
