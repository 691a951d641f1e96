"""Fitted linear models, and paths of them."""

from dataclasses import field, replace
from typing import Any, Self

import numpy as np

from fastreg.algebra import columns
from fastreg.algebra.terms import MAX_DEGREE, Monomials, monomials
from fastreg.inputs import as_query, is_lazy
from fastreg.kernels.jit import Array
from fastreg.kernels.stagewise import trace
from fastreg.kernels.storage import Design
from fastreg.labels import Names
from fastreg.options import integer, require_room
from fastreg.results.base import record
from fastreg.results.summary import Summary, summarise_fit

PerTarget = Any
"""A number for one target, and an array for several."""


def column_labels(names: Names, count: int) -> list[str]:
    return [f"x{j}" for j in range(count)] if names is None else [str(name) for name in names]


def per_target(values: Array) -> Any:
    """Drop the first axis, of targets, if there is only one."""
    if len(values) > 1:
        return values
    return values[0] if values.ndim > 1 else values.item()


def _as_lines(coef: Any, intercept: Any, width: int) -> tuple[Array, Array]:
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
class Fit:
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
            from fastreg import distributed

            return distributed.map_rows(self.predict, X, self.n_features, np.shape(self.coef)[:-1])
        predicted = columns.predict(self._design(X), *self._working(), self.feature_names)
        return predicted[0] if np.ndim(self.coef) == 1 else predicted.T

    def _design(self, X: Any) -> Design:
        return as_query(X, self.n_features, self.feature_names)

    def _working(self) -> tuple[Array, Array]:
        """The coefficients of `_design`'s columns, a row a target, and the intercepts."""
        return _as_lines(self.coef, self.intercept, self.n_features)

    def _expansion(self) -> Array | None:
        """The matrix that takes working coefficients to `coef`, intercept last, if they differ."""
        return None


@record
class LeastSquaresFit(Fit):
    """`rank` is that of the centred X, or None for large sparse X."""

    rank: int | None
    fit_intercept: bool = field(repr=False)
    is_unconstrained: bool = field(repr=False)

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        cov_type: str = "classical",
        level: float = 0.95,
    ) -> Summary:
        """Standard errors, tests and intervals, given the data that was fitted.

        `cov_type` is "classical", or "HC0" to "HC3" for errors of unequal variance.
        """
        if not self.is_unconstrained:
            raise ValueError("summary needs a fit without a penalty and with positive=False")
        return summarise_fit(self, X, y, sample_weight, cov_type, level)


@record
class PolynomialFit(LeastSquaresFit):
    """`coef` is for the raw terms, in `PolynomialFeatures` order, without the constant.

    Predictions use `shifted_coef` and `shifted_intercept`, for the terms of (x - centre)·scale,
    because raw powers of a year or a timestamp cancel.
    """

    degree: int
    interaction_only: bool
    n_iter: PerTarget = field(repr=False)  # Sweeps, with an L1 penalty; otherwise 1.
    centre: Array = field(repr=False)
    scale: Array = field(repr=False)
    shifted_coef: Array = field(repr=False)
    shifted_intercept: Array = field(repr=False)

    @property
    def n_features(self) -> int:
        return len(self.centre)

    @property
    def term_names(self) -> list[str]:
        return self._monomials().names(column_labels(self.feature_names, self.n_features))

    def _with_raw(self, coef: Any, intercept: Any) -> Self:
        """The same terms, with other coefficients for the raw ones."""
        centre = np.zeros(self.n_features)
        shifted = {"shifted_coef": coef, "shifted_intercept": intercept}
        return replace(
            self, coef=coef, intercept=intercept, centre=centre, scale=centre + 1, **shifted
        )

    def _units(self) -> tuple[Array, Array]:
        centre, scale = (np.ascontiguousarray(part, float) for part in (self.centre, self.scale))
        if centre.ndim != 1 or scale.shape != centre.shape:
            raise ValueError("centre and scale must each have a value for each column")
        return centre, scale

    def _monomials(self) -> Monomials:
        return monomials(
            self.n_features, integer("degree", self.degree, 1, MAX_DEGREE), self.interaction_only
        )

    def _design(self, X: Any) -> Design:
        base = as_query(X, self.n_features, self.feature_names, sparse=None)
        return self._monomials().over(base, *self._units())

    def _working(self) -> tuple[Array, Array]:
        return _as_lines(self.shifted_coef, self.shifted_intercept, len(self._monomials().factors))

    def _expansion(self) -> Array | None:
        if not self.centre.any() and (self.scale == 1).all():
            return None
        return self._monomials().expansion(*self._units())


@record
class ElasticNetFit(Fit):
    """`dual_gap` bounds the distance of the objective from its minimum. `n_iter` counts sweeps."""

    dual_gap: PerTarget
    n_iter: PerTarget


@record
class Path:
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


@record
class History:
    """What gradient descent saw, with epochs along the first axis.

    `train_loss` is the mean loss of each row as it was visited. `coef` and `intercept` are kept on
    request, and begin with the starting point. A chain that has stopped has NaN losses.
    ``history["train_loss"]`` works too.
    """

    train_loss: Array
    validation_loss: Array | None
    coef: Array | None
    intercept: Array | None

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@record
class SGDFit(Fit):
    """`best_epoch` indexes the history at the least validation loss, if there was any."""

    n_iter: int
    best_epoch: PerTarget | None
    history: History = field(repr=False)
    state: dict[str, Any] = field(repr=False)  # What `sgd_step` continues from.


@record
class StagewiseFit(Fit):
    """Step i changed column ``abs(moves[i]) - 1`` by ``±steps[stage]·units[column]``.

    Its sign is that of ``moves[i]``, and stage s ends after `stage_ends[s]` steps in all.
    """

    n_iter: int
    moves: Array = field(repr=False)
    steps: Array = field(repr=False)
    stage_ends: Array = field(repr=False)
    units: Array = field(repr=False)

    def path(self, every: int = 1) -> Array:
        """The coefficients after each `every` steps, and after the last: features × points."""
        every = integer("every", every)
        count = -(-self.n_iter // every)
        require_room(count * self.n_features, f"a path of {count:,} points (raise `every`)")
        stops = np.minimum(every * np.arange(1, count + 1), self.n_iter)
        sizes = np.repeat(self.steps, np.diff(self.stage_ends, prepend=0))
        moves, changes = (
            np.ascontiguousarray(self.moves, np.int32),
            np.zeros((count, self.n_features)),
        )
        in_range = moves.all() and np.abs(moves, dtype=np.int64).max(initial=0) <= self.n_features
        if not (in_range and moves.shape == sizes.shape == (self.n_iter,)):
            raise ValueError("moves and stage_ends must describe n_iter steps on the fit's columns")
        trace.sized(20 * self.n_iter)(moves, sizes, stops, changes)
        return (changes.cumsum(axis=0) * self.units).T
