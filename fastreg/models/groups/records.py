"""The fits to every group of rows."""

import functools
from dataclasses import field
from typing import Any

import numpy as np

from fastreg.core.columns import READ
from fastreg.data.arrays import as_query, require_finite
from fastreg.data.keys import as_keys
from fastreg.data.labels import Names, require_same_rows
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.groups.kernels import predict_groups
from fastreg.public import Record, record

_INT64 = np.dtype(np.int64)


@record
class GroupFits(Record):
    """A row of `coef` and an entry of the other arrays for each of `keys`, which are sorted.

    `status` is "ok"; "singular" or "too_few_rows", with the fit of least norm; "no_weight", with
    NaN; or "unconverged". Standard errors are for least squares. They are NaN for a coefficient
    that its group cannot determine, for an intercept that was not fitted, and for a group with no
    row to spare.
    """

    keys: Array
    coef: Array
    intercept: Array
    status: Array
    n_rows: Array
    standard_errors: Array | None = field(repr=False)
    intercept_standard_errors: Array | None = field(repr=False)
    feature_names: Names = field(repr=False)
    key_names: Names = field(default=None, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"key_names": None} | state)

    @functools.cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(np.asarray(self.keys).tolist())}

    def _models(self) -> tuple[Array, Array, Array]:
        """The keys, coefficients and intercepts, as the kernel can safely read them."""
        keys, coef = np.asarray(self.keys), np.asarray(self.coef, np.float64)
        intercept = np.asarray(self.intercept, np.float64)
        if coef.ndim != 2 or not coef.size or not keys.shape == intercept.shape == coef.shape[:1]:
            raise ValueError(
                "GroupFits needs a row of coef and an intercept for each key, but keys, coef and "
                f"intercept have shapes {keys.shape}, {coef.shape} and {intercept.shape}"
            )
        return keys, coef if coef.strides[1] == coef.itemsize else coef.copy(), intercept

    def _places(self, groups: Any, n: int, known: Array) -> Array:
        """Where each row's key is among the `known` ones."""
        keys, codes = as_keys(groups, n, self.key_names)
        if keys.dtype.kind == known.dtype.kind and keys.dtype.kind in "mM":
            given, keys = keys, keys.astype(known.dtype)
            if len(rounded := given[keys.astype(given.dtype) != given]):
                raise ValueError(f"groups holds {rounded[0]!r}, which the fit never saw")
        try:
            return np.array([self._positions[key] for key in keys.tolist()])[codes]
        except KeyError as error:
            raise ValueError(f"groups holds {error.args[0]!r}, which the fit never saw") from None

    def predict(self, X: Any, groups: Any) -> Array:
        """Predict each row with the model of its group. Frames' columns are matched by name."""
        keys, coef, intercept = self._models()
        if not (is_array := type(groups) is np.ndarray):
            require_same_rows(X=X, groups=groups)
        X = as_query(X, coef.shape[1], self.feature_names, sparse=None)
        n, work = len(X), READ * (X.size + 8 * len(X))
        run, tasks, out = predict_groups.sized(work), threads.task_count(work, n), np.empty(n)
        # The kernel finds integers among sorted keys by itself.
        is_direct = is_array and groups.shape == (n,) and groups.dtype == keys.dtype == _INT64
        if not is_direct or run(X, groups, (keys, coef, intercept), out, tasks):
            places = self._places(groups, n, keys)
            if run(X, places, (np.arange(len(keys)), coef, intercept), out, tasks):
                require_finite("X", X, self.feature_names)
        return out
