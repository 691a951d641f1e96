"""The fits to every window of rows."""

from dataclasses import field

from fastreg.data.labels import Names
from fastreg.jit.decorators import Array
from fastreg.public import Record, record


@record
class RollingFits(Record):
    """Row i of `coef` and `intercept` is the fit to the window that ends at row i, or NaN."""

    coef: Array
    intercept: Array
    feature_names: Names = field(repr=False)
