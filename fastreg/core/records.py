"""The records that several models share: a linear fit, and a path of them."""

from dataclasses import field
from typing import Any

import numpy as np

from fastreg.core.columns import predict
from fastreg.data.arrays import as_query, is_lazy
from fastreg.data.designs import Design
from fastreg.data.labels import Names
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


@record
class Fit(Record):
    """A linear model. For several targets, `coef` has a row for each."""

    coef: Array
    intercept: PerTarget
    feature_names: Names = field(repr=False)

    @property
    def n_features(self) -> int:
        return int(np.shape(self.coef)[-1])

    @property
    def term_names(self) -> list[str]:
        """A label for each coefficient."""
        return column_labels(self.feature_names, self.n_features)

    def predict(self, X: Any) -> Any:
        """Predict new rows. A frame's columns are matched by name; a Dask collection stays lazy."""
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


@record
class Path(Record):
    """Fits at falling `alphas`: `coefs` is features × alphas, after any axis of targets.

    A ridge path is exact, and has no `dual_gaps` or `n_iter`.
    """

    alphas: Array
    coefs: Array
    intercepts: Array
    feature_names: Names = field(repr=False)
    dual_gaps: Array | None = field(default=None, repr=False)
    n_iter: Array | None = field(default=None, repr=False)

    @property
    def term_names(self) -> list[str]:
        return column_labels(self.feature_names, self.coefs.shape[-2])

    def at(self, index: int) -> Fit:
        """The fit at ``alphas[index]``."""
        return Fit(
            self.coefs[..., index].copy(), self.intercepts[..., index][()], self.feature_names
        )

    def predict(self, X: Any) -> Array:
        """Rows × alphas, with an axis of targets between them if there are several."""
        coefs = np.swapaxes(self.coefs, -1, -2)
        flat = np.ascontiguousarray(coefs.reshape(-1, coefs.shape[-1]))
        predicted = Fit(flat, self.intercepts.ravel(), self.feature_names).predict(X)
        return predicted.reshape(-1, *self.intercepts.shape)
