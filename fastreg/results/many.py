"""Many models at once: one for each group, or for each window."""

import functools
from dataclasses import field
from typing import Any

import numpy as np

from fastreg.algebra.columns import READ
from fastreg.inputs import as_query, require_finite
from fastreg.kernels import threads
from fastreg.kernels.jit import Array
from fastreg.kernels.predict import predict_groups
from fastreg.keys import as_keys
from fastreg.labels import Names
from fastreg.results.base import record

_INT64 = np.dtype(np.int64)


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

    def _places(self, groups: Any, n: int) -> Array:
        """Where each row's key is in `keys`."""
        keys, codes = as_keys(groups, n)
        if keys.dtype.kind == self.keys.dtype.kind == "M":
            keys = keys.astype(self.keys.dtype)
        try:
            return np.array([self._positions[key] for key in keys.tolist()])[codes]
        except KeyError as error:
            raise ValueError(f"groups holds {error.args[0]!r}, which the fit never saw") from None

    def predict(self, X: Any, groups: Any) -> Array:
        """Predict each row with the model of its group."""
        X = as_query(X, self.coef.shape[1], self.feature_names, sparse=None)
        n, keys, given, work = len(X), self.keys, groups, READ * (X.size + 8 * len(X))
        if not (
            type(groups) is np.ndarray
            and groups.shape == (n,)
            and groups.dtype == keys.dtype == _INT64
        ):
            keys, given = np.arange(len(keys)), self._places(groups, n)
        models, out = (keys, self.coef, self.intercept), np.empty(n)
        if predict_groups.sized(work)(X, given, models, out, threads.task_count(work, n)):
            require_finite("X", X, self.feature_names)
            self._places(groups, n)  # Refuses an unknown key.
        return out


@record
class RollingFits:
    """Row i of `coef` and `intercept` is the fit to the window that ends at row i, or NaN."""

    coef: Array
    intercept: Array
    feature_names: Names = field(repr=False)
