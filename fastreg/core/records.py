"""The records that several models share: a linear fit, and a path of them."""

from dataclasses import field
from typing import Any

import numpy as np

from fastreg.core.columns import predict
from fastreg.data.arrays import as_query, is_lazy
from fastreg.data.designs import Design
from fastreg.data.labels import Names
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.public import Record, record

PerTarget = Any
"""A number for one target, and an array for several."""


def column_labels(names: Names, count: int) -> list[str]:
    return [f"x{j}" for j in range(count)] if names is None else [str(name) for name in names]


def per_target(values: Array) -> Any:
    """Drop the first axis, of targets, if there is only one."""
    if len(values) > 1:
        return values
    return values[0] if values.ndim > 1 else values.item()


def as_lines(coef: Any, intercept: Any, width: int) -> tuple[Array, Array]:
    """A row of coefficients and an intercept for each target, in the form that kernels trust.

    Users can build a record by hand, or set an estimator's attributes, so nothing is assumed.
    """
    coef, intercepts = np.ascontiguousarray(coef, float), np.array(intercept, float, ndmin=1)
    if coef.ndim > 2 or coef.shape[-1] != width or not coef.size:
        raise ValueError(f"coef must have {width} values for each target, not shape {coef.shape}")
    coef = coef.reshape(-1, width)
    if intercepts.shape == (len(coef),):
        return coef, intercepts
    if intercepts.size != 1:
        raise ValueError(
            f"intercept must be one number, or one for each of the {len(coef)} targets, "
            f"not shape {intercepts.shape}"
        )
    return coef, np.full(len(coef), intercepts.item())


@documented()
@record
class Fit(Record):
    """A linear model.

    Attributes
    ----------
    coef : ndarray of shape (n_terms,) or (n_targets, n_terms)
        The coefficients, in the units of X.
    intercept : float or ndarray of shape (n_targets,)
        The intercept, which is 0 if none was fitted.
    {feature_names}

    Examples
    --------
    >>> import fastreg
    >>> fit = fastreg.ridge([1, 2, 3], [2, 4, 6], alpha=2.0)
    >>> fit.term_names, fit.coef.round(3), round(fit.intercept, 3)
    (['x0'], array([1.]), 2.0)
    """

    coef: Array
    intercept: PerTarget
    feature_names: Names = field(repr=False)

    @property
    def n_features(self) -> int:
        """The number of columns of X."""
        return int(np.shape(self.coef)[-1])

    @property
    def term_names(self) -> list[str]:
        """A label for each coefficient."""
        return column_labels(self.feature_names, self.n_features)

    @documented()
    def predict(self, X: Any) -> Any:
        """Predict new rows.

        Parameters
        ----------
        {X/new}

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            The predictions. For a Dask collection they are a lazy array.

        Examples
        --------
        >>> import fastreg
        >>> fastreg.ols([1, 2, 3], [3, 5, 7]).predict([10, 20]).round(3)
        array([21., 41.])
        """
        if is_lazy(X):
            from fastreg.core import distributed

            return distributed.map_rows(self.predict, X, self.n_features, np.shape(self.coef)[:-1])
        predicted = predict(self._design(X), *self._working(), self.feature_names)
        return predicted[0] if np.ndim(self.coef) == 1 else predicted.T

    def _design(self, X: Any) -> Design:
        return as_query(X, self.n_features, self.feature_names)

    def _working(self) -> tuple[Array, Array]:
        """The coefficients of `_design`'s columns, a row a target, and the intercepts."""
        return as_lines(self.coef, self.intercept, self.n_features)

    def _expansion(self) -> Array | None:
        """The matrix that takes working coefficients to `coef`, intercept last, if they differ."""
        return None


@documented()
@record
class Path(Record):
    """Ridge, lasso or elastic-net fits at many alphas.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The alphas, largest first.
    coefs : ndarray of shape (n_columns, n_alphas) or (n_targets, n_columns, n_alphas)
        The coefficients, in the units of X.
    intercepts : ndarray of shape (n_alphas,) or (n_targets, n_alphas)
        The intercepts.
    {feature_names}
    dual_gaps : ndarray or None
        For each fit, a bound on how far its objective is above the minimum. Ridge has none.
    n_iter : ndarray or None
        For each fit, the sweeps of coordinate descent. Ridge has none.

    Examples
    --------
    >>> import fastreg
    >>> fastreg.ridge_path([1, 2, 3], [2, 4, 6], alphas=[2, 6]).coefs.round(3)
    array([[0.5, 1. ]])
    """

    alphas: Array
    coefs: Array
    intercepts: Array
    feature_names: Names = field(repr=False)
    dual_gaps: Array | None = field(default=None, repr=False)
    n_iter: Array | None = field(default=None, repr=False)

    @property
    def term_names(self) -> list[str]:
        """A label for each coefficient."""
        return column_labels(self.feature_names, self.coefs.shape[-2])

    def at(self, index: int) -> Fit:
        """Take one fit from the path.

        Parameters
        ----------
        index : int
            Its place in ``alphas``. The smallest alpha is at -1.

        Returns
        -------
        Fit
            The fit at that alpha.

        Examples
        --------
        >>> import fastreg
        >>> fastreg.ridge_path([1, 2, 3], [2, 4, 6], alphas=[2, 6]).at(-1).coef.round(3)
        array([1.])
        """
        return Fit(
            self.coefs[..., index].copy(), self.intercepts[..., index][()], self.feature_names
        )

    @documented()
    def predict(self, X: Any) -> Array:
        """Predict new rows at every alpha.

        Parameters
        ----------
        {X/new}

        Returns
        -------
        ndarray of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
            The predictions.

        Examples
        --------
        >>> import fastreg
        >>> fastreg.ridge_path([1, 2, 3], [2, 4, 6], alphas=[2, 6]).predict([4]).round(3)
        array([[5., 6.]])
        """
        coefs = np.swapaxes(self.coefs, -1, -2)
        flat = np.ascontiguousarray(coefs.reshape(-1, coefs.shape[-1]))
        predicted = Fit(flat, self.intercepts.ravel(), self.feature_names).predict(X)
        return predicted.reshape(-1, *self.intercepts.shape)
