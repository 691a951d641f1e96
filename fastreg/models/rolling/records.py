"""The fits to every window of rows."""

from dataclasses import field

from fastreg.data.labels import Names
from fastreg.data.reading import Fitted
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.public import record


@documented()
@record
class RollingFits(Fitted):
    """The result of ``fit_rolling``: a linear model for the window that ends at each row.

    A window includes its last row, so a forecast of row i should use the fit of row i - 1.

    Attributes
    ----------
    coef : ndarray of shape (n_rows, n_columns)
        The coefficients of each window. They are NaN where it has too few rows.
    intercept : ndarray of shape (n_rows,)
        The intercepts, which are NaN at the same rows, and otherwise 0 if none was fitted.
    {feature_names}
    {encoding, missing/fitted, target_names}

    Examples
    --------
    >>> import fastreg
    >>> fits = fastreg.fit_rolling([1, 2, 3, 4], [3, 5, 9, 10], window=2)
    >>> fits.intercept.round(3)
    array([nan,  1., -3.,  6.])
    """

    coef: Array
    intercept: Array
    feature_names: Names = field(repr=False)
