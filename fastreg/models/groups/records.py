"""The fits to every group of rows."""

from __future__ import annotations

import functools
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.columns import READ
from fastreg.data.arrays import as_query, require_finite
from fastreg.data.keys import as_keys
from fastreg.data.labels import Names, require_same_rows
from fastreg.data.reading import Fitted
from fastreg.docstrings import documented
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.groups.kernels import predict_groups
from fastreg.public import record

_INT64 = np.dtype(np.int64)


@documented()
@record
class GroupFits(Fitted):
    """The result of ``fit_groups``: a linear model for each group.

    Attributes
    ----------
    keys : ndarray of shape (n_groups,)
        The groups' keys, sorted. The other arrays follow this order.
    coef : ndarray of shape (n_groups, n_columns)
        The coefficients.
    intercept : ndarray of shape (n_groups,)
        The intercepts, which are 0 if none was fitted.
    status : ndarray of str, of shape (n_groups,)
        "ok"; "singular" or "too_few_rows", for a group that has the fit of least norm; "no_weight",
        for one whose fit is NaN; or "unconverged".
    n_rows : ndarray of shape (n_groups,)
        The number of rows in each group, with those of zero weight.
    standard_errors : ndarray of shape (n_groups, n_columns), or None
        The classical standard errors of the coefficients, or None with a penalty. They are NaN for
        a coefficient that its group cannot determine, and for a group with no row to spare.
    intercept_standard_errors : ndarray of shape (n_groups,), or None
        The same for the intercepts. They are NaN if none was fitted.
    {feature_names}
    {encoding, missing/fitted, target_names}
    key_names : tuple or None
        The names of the key columns, if they had any.

    Examples
    --------
    >>> import fastreg
    >>> fits = fastreg.fit_groups([1, 2, 3, 4, 5], [3.1, 4.9, 7.2, 8.8, 0.0], list("aaaab"))
    >>> fits.status.tolist(), fits.standard_errors.round(3).tolist()
    (['ok', 'too_few_rows'], [[0.091], [nan]])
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

    def _places(self, groups: ArrayLike, n: int, known: Array) -> Array:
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

    @documented()
    def predict(self, X: ArrayLike, groups: Any) -> Array:
        """Predict each row with the model of its group.

        Parameters
        ----------
        {X/new}
        groups : array-like or data frame of shape (n_rows,) or (n_rows, n_keys)
            The key of each row. A frame's columns are matched by name. A key that the fit never saw
            is an error.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions. They are NaN in a group that had no weight.

        Examples
        --------
        >>> import fastreg
        >>> fits = fastreg.fit_groups([1, 2, 3, 1, 2, 3], [2, 4, 6, 5, 4, 3], list("aaabbb"))
        >>> fits.predict([[4], [4]], ["b", "a"]).round(3)
        array([2., 8.])
        """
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
