"""A lasso or elastic-net fit."""

from fastreg.core.records import Fit, PerTarget
from fastreg.docstrings import documented
from fastreg.public import record


@documented(Fit)
@record
class ElasticNetFit(Fit):
    """A lasso or elastic-net fit.

    Attributes
    ----------
    {coef, intercept, feature_names}
    {encoding, missing/fitted, n_rows, target_names}
    dual_gap : float or ndarray of shape (n_targets,)
        A bound on how far the objective is above its minimum.
    n_iter : int or ndarray of shape (n_targets,)
        The sweeps of coordinate descent over the columns in play.

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.lasso([1, 2, 3, 4], [2, 4, 6, 8], 0.25)
    >>> fit.coef.round(3), fit.dual_gap < 1e-12
    (array([1.8]), True)
    """

    dual_gap: PerTarget
    n_iter: PerTarget
