"""Many models at once: one for each group, or for each window."""

import functools
from dataclasses import field
from typing import Any

import numpy as np

from fastreg.inputs import Names, as_query, require_finite
from fastreg.kernels.jit import Array
from fastreg.keys import as_keys
from fastreg.results.base import record


@record
class GroupFits:
    """A row of `coef` and an entry of the other arrays for each of `keys`, which are sorted.

    `status` is "ok"; "singular" or "too_few_rows", with the fit of least norm; "no_weight", with
    NaN; or "unconverged". Standard errors are for least squares, and NaN unless the status is "ok".
    """

    keys: Array
    coef: Array
    intercept: Array
    status: Array
    n_rows: Array
    standard_errors: Array | None = field(repr=False)
    intercept_standard_errors: Array | None = field(repr=False)
    feature_names: Names = field(repr=False)

    @functools.cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self.keys.tolist())}

    def predict(self, X: Any, groups: Any) -> Array:
        """Predict each row with the model of its group."""
        X = as_query(X, self.coef.shape[1], self.feature_names, sparse=None)
        require_finite("X", X, self.feature_names)
        keys, codes = as_keys(groups, len(X))
        if keys.dtype.kind == self.keys.dtype.kind == "M":
            keys = keys.astype(self.keys.dtype)
        try:
            chosen = np.array([self._positions[key] for key in keys.tolist()])[codes]
        except KeyError as error:
            raise ValueError(f"groups holds {error.args[0]!r}, which the fit never saw") from None
        return np.einsum("ij,ij->i", X, self.coef[chosen]) + self.intercept[chosen]


@record
class RollingFits:
    """Row i of `coef` and `intercept` is the fit to the window that ends at row i, or NaN."""

    coef: Array
    intercept: Array
    feature_names: Names = field(repr=False)
