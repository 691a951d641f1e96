"""A lasso or elastic-net fit."""

from fastreg.core.records import Fit, PerTarget
from fastreg.public import record


@record
class ElasticNetFit(Fit):
    """`dual_gap` bounds the distance of the objective from its minimum. `n_iter` counts sweeps."""

    dual_gap: PerTarget
    n_iter: PerTarget
