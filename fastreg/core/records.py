"""The records that several models share: a linear fit, and a path of them."""

from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from fastreg.core.columns import predict
from fastreg.core.reports import as_text, column_labels, long_frame, shortened, with_intercept
from fastreg.data.arrays import is_lazy
from fastreg.data.designs import Design, Table
from fastreg.data.labels import Names
from fastreg.data.reading import Fitted, Query
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.public import record

PerTarget = Any
"""A number for one target, and an array for several."""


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
class Fit(Fitted):
    """A linear model.

    Attributes
    ----------
    coef : ndarray of shape (n_terms,) or (n_targets, n_terms)
        The coefficients, in the units of X.
    intercept : float or ndarray of shape (n_targets,)
        The intercept, which is 0 if none was fitted.
    {feature_names}
    {encoding, missing/fitted, n_rows, target_names}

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
    n_rows: int | None = field(default=None, kw_only=True)

    _sparse: ClassVar[str | None] = "csr"  # None if new rows must be dense.

    @property
    def n_features(self) -> int:
        """The number of columns of X, counting each indicator."""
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

            width = len(self.encoding.columns) if self.encoding else self.n_features
            return distributed.map_rows(self.predict, X, width, np.shape(self.coef)[:-1])
        query = self._query(X, self.n_features, self._sparse)
        predicted = self._predict(query)
        return query.restored(predicted[0] if np.ndim(self.coef) == 1 else predicted.T)

    def _predict(self, query: Query) -> Array:
        """Targets × rows."""
        coefs, intercepts = self._working()
        predicted = predict(self._design(query.X), coefs, intercepts, self.feature_names)
        for rows, terms, shares in query.unseen if type(query.X) is Table else ():
            predicted[:, rows] += np.einsum("tj,j", coefs[:, terms], shares)[:, None]
        return predicted

    def _design(self, X: Design) -> Design:
        """What the working coefficients multiply, given the columns of X."""
        return X

    def _lines(self) -> tuple[list[str] | None, list[str], Array]:
        """The targets, if there are several, and the terms and values with the intercept first."""
        terms = self.term_names
        coefs, intercepts = as_lines(self.coef, self.intercept, len(terms))
        targets = column_labels(self.target_names, len(coefs), "y") if len(coefs) > 1 else None
        return targets, with_intercept(terms), np.column_stack([intercepts, coefs])

    @documented()
    def to_frame(self, backend: str = "pandas") -> Any:
        """List each coefficient beside its name.

        Parameters
        ----------
        {backend}

        Returns
        -------
        data frame
            The columns ``term`` and ``coef``, with the intercept in the first row. With several
            targets, a column ``target`` comes first.

        Examples
        --------
        >>> import fastreg
        >>> fastreg.ols([1, 2, 3], [3, 5, 7]).to_frame().round(3)
                term  coef
        0  intercept   1.0
        1         x0   2.0
        """
        targets, terms, values = self._lines()
        return long_frame({"target": targets, "term": terms}, {"coef": values}, backend)

    def _text(self) -> str:
        targets, terms, values = self._lines()
        heads = (targets or ["coef"])[:6]
        rows = [
            ["...", *[""] * len(heads)]
            if j is None
            else [terms[j], *map("{:.6g}".format, values[:6, j])]
            for j in shortened(len(terms))
        ]
        more = f"\n... and {len(values) - 6:,} more targets" * (len(values) > 6)
        return as_text([["", *heads], *rows]) + more

    def __repr__(self) -> str:
        return f"{self._heading(('coef', 'intercept'))}\n{self._text()}"

    def _working(self) -> tuple[Array, Array]:
        """The coefficients of `_design`'s columns, a row a target, and the intercepts."""
        return as_lines(self.coef, self.intercept, self.n_features)

    def _terms_of(self, columns: list[bool]) -> Array:
        """The places in `coef` of the terms that use any of the marked columns."""
        return np.flatnonzero(columns)

    def _expansion(self) -> Array | None:
        """The matrix that takes working coefficients to `coef`, intercept last, if they differ."""
        return None


@documented()
@record
class Path(Fitted):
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
    {encoding, missing/fitted, n_rows, target_names}
    dual_gaps : ndarray or None
        For each fit, a bound on how far its objective is above the minimum. Ridge has none.
    n_iter : ndarray or None
        For each fit, the sweeps of coordinate descent. Ridge has none.
    scales : ndarray of shape (n_columns,) or None
        Each column's standard deviation, or without an intercept its root mean square.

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
    scales: Array | None = field(default=None, repr=False, kw_only=True)
    n_rows: int | None = field(default=None, kw_only=True)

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
        coef, intercept = self.coefs[..., index].copy(), self.intercepts[..., index][()]
        return self._intake().stamp(Fit(coef, intercept, None))

    @documented()
    def to_frame(self, backend: str = "pandas") -> Any:
        """List each coefficient at each alpha.

        Parameters
        ----------
        {backend}

        Returns
        -------
        data frame
            The columns ``alpha``, ``term`` and ``coef``, with the intercept first at each alpha.
            With several targets, a column ``target`` comes first.

        Examples
        --------
        >>> import fastreg
        >>> fastreg.ridge_path([1, 2, 3], [2, 4, 6], alphas=[2]).to_frame().round(3)
           alpha       term  coef
        0    2.0  intercept   2.0
        1    2.0         x0   1.0
        """
        values = np.concatenate([self.intercepts[..., None], self.coefs.swapaxes(-1, -2)], axis=-1)
        targets = column_labels(self.target_names, len(values), "y") if values.ndim > 2 else None
        axes = {"target": targets, "alpha": self.alphas, "term": with_intercept(self.term_names)}
        return long_frame(axes, {"coef": values}, backend)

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
        predicted = self._intake().stamp(Fit(flat, self.intercepts.ravel(), None)).predict(X)
        if self.intercepts.ndim == 1:  # Dask cannot reshape rows that it has not counted.
            return predicted
        return predicted.reshape(-1, *self.intercepts.shape)
