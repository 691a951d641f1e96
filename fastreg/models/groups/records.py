"""The fits to every group of rows."""

from __future__ import annotations

import datetime
import functools
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.columns import READ
from fastreg.core.many import key_labels, models_frame, t_values
from fastreg.data.arrays import require_finite
from fastreg.data.categories import MISSING
from fastreg.data.keys import as_objects, read_keys
from fastreg.data.labels import Names, require_same_rows
from fastreg.data.reading import Fitted
from fastreg.docstrings import documented
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.groups.kernels import predict_groups
from fastreg.public import record

_INT64 = np.dtype(np.int64)


def _comparable(key: Any) -> Any:
    """One library's date is another's midnight."""
    if type(key) is tuple:
        return tuple(map(_comparable, key))
    return datetime.datetime.combine(key, datetime.time()) if type(key) is datetime.date else key


@documented()
@record
class GroupFits(Fitted):
    """The result of ``fit_groups``: a linear model for each group.

    With several targets, every array but ``keys`` has a target axis after that of the groups.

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
        The number of rows in each group, with those of zero weight and
        without any that were dropped.
    standard_errors : ndarray of shape (n_groups, n_columns), or None
        The classical standard errors of the coefficients, or None with a penalty. They are NaN for
        a coefficient that its group cannot determine, and for a group with no row to spare.
    intercept_standard_errors : ndarray of shape (n_groups,), or None
        The same for the intercepts. They are NaN if none was fitted.
    t_values : ndarray of shape (n_groups, n_columns), or None
        The coefficients over their standard errors.
    r_squared : ndarray of shape (n_groups,)
        The share of each group's variance that its fit explains. Without an intercept, it is the
        share of the sum of squares.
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
    r_squared: Array | None = field(default=None, repr=False)

    @property
    def t_values(self) -> Array | None:
        return t_values(self.coef, self.standard_errors)

    @functools.cached_property
    def _positions(self) -> dict[Any, int]:
        keys = map(_comparable, as_objects(np.asarray(self.keys)))
        return {key: position for position, key in enumerate(keys)}

    def _models(self) -> tuple[Array, Array, Array]:
        """The keys, coefficients and intercepts, as the kernel can safely read them."""
        keys, coef = np.asarray(self.keys), np.asarray(self.coef, np.float64)
        intercept = np.asarray(self.intercept, np.float64)
        is_matched = keys.shape == coef.shape[:1] and intercept.shape == coef.shape[:-1]
        if coef.ndim not in (2, 3) or not coef.size or not is_matched:
            raise ValueError(
                "GroupFits needs a row of coef and an intercept for each key, but keys, coef and "
                f"intercept have shapes {keys.shape}, {coef.shape} and {intercept.shape}"
            )
        return keys, coef if coef.strides[-1] == coef.itemsize else coef.copy(), intercept

    def _places(self, groups: ArrayLike, n: int) -> Array:
        """Where each row's key is among the fit's, or MISSING."""
        keys = read_keys(groups, n, self.key_names, self.missing == "drop")
        places = []
        for key in as_objects(keys.distinct()):
            places.append(self._positions.get(_comparable(key), MISSING))
            if places[-1] == MISSING:
                raise ValueError(f"groups holds {key!r}, which the fit never saw")
        return np.array([*places, MISSING])[keys.codes]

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
        ndarray of shape (n_rows,) or (n_rows, n_targets)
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
        query = self._query(X, coef.shape[-1], None)
        X, is_complete = query.X, query.is_complete
        n, work = len(X), READ * (X.size + 8 * len(X))
        run, tasks, out = predict_groups.sized(work), threads.task_count(work, n), np.empty(n)
        # The kernel finds integers among sorted keys by itself.
        is_direct = is_array and groups.shape == (n,) and groups.dtype == keys.dtype == _INT64
        is_direct = is_direct and coef.ndim == 2 and is_complete is None
        if is_direct and not run(X, groups, (keys, coef, intercept), out, tasks):
            return out
        places = self._places(groups, n if is_complete is None else len(is_complete))
        if is_complete is not None:  # With no complete row, X has one that stands in.
            places = places[is_complete] if is_complete.any() else places[:1]
        coefs = coef.reshape(len(keys), -1, coef.shape[-1]).swapaxes(0, 1)
        intercepts, out = intercept.reshape(len(keys), -1).T, np.empty((len(coefs), n))
        for t in range(len(coefs)):
            if run(X, places, (np.arange(len(keys)), coefs[t], intercepts[t]), out[t], tasks):
                require_finite("X", X, self.feature_names)
        return query.restored(out[0] if coef.ndim == 2 else out.T)

    @documented()
    def to_frame(self, backend: str = "pandas") -> Any:
        """List each coefficient of each group, with its statistics.

        Parameters
        ----------
        {backend}

        Returns
        -------
        data frame
            The key columns, any ``target``, then ``term``, ``coef``, ``standard_error``,
            ``t_value``, ``r_squared``, ``n_rows`` and ``status``. A penalised fit has no errors or
            t-values.

        Examples
        --------
        >>> import fastreg
        >>> fits = fastreg.fit_groups([1, 2, 3, 1, 2, 3], [3, 5, 7, 5, 4, 3], list("aaabbb"))
        >>> fits.to_frame()[["group", "term", "coef"]].round(3)
          group       term  coef
        0     a  intercept   1.0
        1     a         x0   2.0
        2     b  intercept   6.0
        3     b         x0  -1.0
        """
        labels = key_labels(self.keys, self.key_names, np.arange(len(self.keys)))
        return models_frame(self, labels, backend)
