"""A forward stagewise fit, and its steps."""

from dataclasses import field

import numpy as np

from fastreg.core.records import Fit
from fastreg.data.options import integer, require_room
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.public import record


@documented()
@record
class StagewiseFit(Fit):
    """A linear model fitted by ``stagewise``, with every step that led to it.

    Attributes
    ----------
    coef : ndarray of shape (n_columns,)
        The coefficients, in the units of X.
    intercept : float
        The intercept, which is 0 if none was fitted.
    {feature_names}
    {encoding, missing/fitted, n_rows, target_names}
    n_iter : int
        The number of steps taken.
    moves : ndarray of shape (n_iter,)
        Step i changed column ``abs(moves[i]) - 1``, in the direction of the sign of ``moves[i]``.
    steps : ndarray of shape (n_stages,)
        The size of the steps in each stage. A new stage begins when an "auto" step is halved.
    stage_ends : ndarray of shape (n_stages,)
        The number of steps taken by the end of each stage.
    units : ndarray of shape (n_columns,)
        A step changes its column's coefficient by ``steps[stage] * units[column]``.
    scales : ndarray of shape (n_columns,) or None
        Each column's standard deviation, or without an intercept its root mean square.

    Examples
    --------
    >>> import fastreg
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> fastreg.stagewise(X, X @ [2, -1], 0.7, n_steps=4).moves.tolist()
    [1, 1, -2, 1]
    """

    n_iter: int
    moves: Array = field(repr=False)
    steps: Array = field(repr=False)
    stage_ends: Array = field(repr=False)
    units: Array = field(repr=False)
    scales: Array | None = field(default=None, repr=False, kw_only=True)

    def path(self, every: int = 1) -> Array:
        """Trace the coefficients through the steps.

        Parameters
        ----------
        every : int, default 1
            The number of steps from one point to the next. The last step always gives a point.

        Returns
        -------
        coefs : ndarray of shape (n_columns, n_points)
            The coefficients at each point, in the units of X.

        Examples
        --------
        >>> import fastreg
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> fit = fastreg.stagewise(X, X @ [2, -1], 0.5, n_steps=6, standardize=False)
        >>> fit.path(every=2)
        array([[ 1. ,  1.5,  2. ],
               [ 0. , -0.5, -1. ]])
        """
        every, p = integer("every", every), self.n_features
        count = -(-self.n_iter // every)
        require_room(count * p, f"a path of {count:,} points (raise `every`)")
        sizes = np.repeat(self.steps, np.diff(self.stage_ends, prepend=0))
        columns = np.abs(np.asarray(self.moves, np.int64)) - 1
        in_range = columns.min(initial=0) >= 0 and columns.max(initial=0) < p
        if not (in_range and columns.shape == sizes.shape == (self.n_iter,)):
            raise ValueError("moves and stage_ends must describe n_iter steps on the fit's columns")
        cells = np.arange(self.n_iter) // every * p + columns
        changes = np.bincount(cells, np.copysign(sizes, self.moves), count * p)
        return (changes.reshape(count, p).cumsum(axis=0) * self.units).T
