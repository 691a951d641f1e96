"""What every estimator shares: frames, fitted attributes and prediction."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from fastreg import feedback
from fastreg.core.columns import mean_r_squared
from fastreg.core.records import Fit
from fastreg.data.arrays import as_frame, as_numbers, is_lazy, is_sparse, match_targets
from fastreg.data.encoding import Encoding
from fastreg.data.labels import by_label, require_same_rows
from fastreg.data.reading import Intake, Reading, read, scored_rows
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.selection import refuse_categories_as_numbers, refuse_terms_as_columns
from fastreg.jit.decorators import Array
from fastreg.public import Public

FORMAT = 2
"""The version of pickled estimators. Format 1 has no mark."""
_SOMETIMES_FITTED = "feature_names_in_", "target_names_in_", "cv_results_"


class ConvergenceWarning(feedback.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Matched by a filter on either library's class."""


feedback.Categories.convergence = ConvergenceWarning


def shape_of(values: Any) -> tuple[Any, ...]:
    return values.shape if hasattr(values, "shape") else as_numbers("X or y", values).shape


def is_column(y: Any) -> bool:
    """Whether y, already accepted, is one target given as a column."""
    return shape_of(y)[1:] == (1,)


def warn_if_column(y: Any) -> None:
    if is_column(y):
        message = "A column-vector y was passed when a 1d array was expected."
        feedback.warn(message, exceptions.DataConversionWarning)


@with_parameters
class _SharedParameters(RegressorMixin, BaseEstimator, metaclass=Public):
    _: KW_ONLY
    missing: str = "raise"
    unseen: str = "average"


class Regressor(_SharedParameters):
    """A fit changes the estimator only once it has succeeded, in `_keep`.

    `result_` is the function's record, and `encoding_` the frame's `Encoding` or None.
    """

    _takes_sparse = True
    _takes_several_targets = True
    result_: Any
    encoding_: Encoding | None
    fit_intercept: bool

    def __sklearn_tags__(self) -> Any:
        refuse_categories_as_numbers(self)  # This is all that RFE asks before it converts X.
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        tags.input_tags.allow_nan = self.missing == "drop"
        tags.target_tags.multi_output = self._takes_several_targets
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__dict__.pop("_format", 1) == 1:
            self.missing, self.unseen = "raise", "average"
            if "result_" in state:
                targets, encoding = state.get("target_names_in_"), state["encoding_"]
                vars(self.result_).update(encoding=encoding, target_names=targets)
            self._migrate_format_1()

    def _migrate_format_1(self) -> None:
        """Bring the attributes of an estimator that was pickled in format 1 up to date."""

    def _is_penalised(self) -> bool:
        """A penalised model keeps every level of a category, so that none is favoured."""
        return True

    @staticmethod
    def _as_table(X: Any) -> Any:
        if hasattr(type(X), "columns"):
            return X
        X = X if hasattr(X, "shape") else as_numbers("X", X)
        if len(X.shape) != 2:
            raise ValueError(
                f"X must have 2 dimensions, not {len(X.shape)}. Reshape your data with "
                "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
            )
        return X

    def _reading(self, sparse: str | None = "csr") -> Reading:
        return Reading(self.missing, self.unseen, self.fit_intercept, self._is_penalised(), sparse)

    def _by_term(self, intake: Intake) -> dict[str, Any]:
        """The options that have a value for each column of a frame, as they apply to its terms."""
        return {}

    def _intake(self) -> tuple[int, Intake]:
        """The width of the X that was fitted, and how it was read."""
        if "result_" not in self.__dict__:
            check_is_fitted(self, "result_")
        return self.n_features_in_, self.result_._intake()

    def _rows(self, X: Any) -> Any:
        """New data, once it has passed scikit-learn's checks of its shape."""
        state = self.__dict__
        is_plain = type(X) is np.ndarray and state.get("encoding_", True) is None
        if is_plain and X.shape[1:] == (state["n_features_in_"],):
            return X
        (width, intake), X = self._intake(), self._as_table(X)
        if intake.names is not None and hasattr(X, "columns"):
            return X
        if intake.encoding and intake.encoding.levels:
            column = next(iter(intake.encoding.levels))
            raise TypeError(f"X must be a data frame, as in the fit: {column!r} is categorical")
        if X.shape[1] != width:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{width} features as input."
            )
        return X

    def _targets(self, y: Any) -> Any:
        """New targets, in the order of the fit's."""
        return match_targets(y, self.__dict__.get("target_names_in_"))

    @documented()
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the share of y's variance that the predictions explain.

        Parameters
        ----------
        {X/new, y, sample_weight}

        Returns
        -------
        float
            R², averaged over the targets, as scikit-learn's ``r2_score`` defines it. With
            ``missing="drop"``, it leaves out the rows that have a gap.

        Examples
        --------
        >>> import fastreg
        >>> X, y = [[1], [2], [3]], [2, 4, 6]
        >>> round(fastreg.Ridge(2.0).fit(X, y).score(X, y), 3)
        0.75
        """
        require_same_rows(X=X, y=y, sample_weight=sample_weight)
        predicted, y = self.predict(X), self._targets(y)
        if is_lazy(predicted):
            from fastreg.core import distributed

            return distributed.mean_r_squared(self.predict, X, y, sample_weight, self.missing)
        if is_lazy(y) or is_lazy(sample_weight):
            return self.score(X, *(v.compute() if is_lazy(v) else v for v in (y, sample_weight)))
        data = scored_rows(predicted, y, sample_weight, self.missing)
        return float(r2_score(data.y, data.X)) if len(data.y) < 2 else mean_r_squared(data)

    def _keep(self, result: Any, width: int, **attributes: Any) -> Self:
        """Replace every fitted attribute, in one step. `width` counts the terms of X."""
        columns, encoding = result.feature_names, result.encoding
        if encoding is not None:
            columns, width = encoding.columns, len(encoding.columns)
            refuse_terms_as_columns(self, encoding)
        if columns is not None and all(isinstance(name, str) for name in columns):
            attributes["feature_names_in_"] = np.array(columns, object)
        if result.target_names is not None:
            attributes["target_names_in_"] = result.target_names
        state = dict(self.__dict__, result_=result, encoding_=encoding, n_features_in_=width)
        for name in _SOMETIMES_FITTED:
            state.pop(name, None)
        self.__dict__ = state | attributes
        return self


def on_numbers(model: Any, X: Any) -> tuple[Any, Any]:
    """X encoded once, and the model for that, so that no subset of the rows lacks a level.

    Anything but one of our estimators and a frame with text or times comes back unchanged.
    """
    if not isinstance(model, Regressor) or (frame := as_frame(X)) is None:
        return model, X
    data, intake = read(X, np.zeros(len(frame)), None, model._reading(None), keeps_gaps=True)
    if intake.encoding is None:
        return model, X
    return clone(model).set_params(**model._by_term(intake)), data.X


class LinearRegressor(Regressor):
    """A model that is its `coef_` and `intercept_`."""

    coef_: Array
    intercept_: Any

    @property
    def term_names_(self) -> Array:
        """A readable name for each coefficient."""
        check_is_fitted(self, "result_")
        return np.array(self.result_.term_names, object)

    @property
    def column_importances_(self) -> Array:
        """For each column of X, the summed sizes of its coefficients, for ``SelectFromModel``."""
        fit = self._fit()
        sizes = np.abs(np.atleast_2d(fit.coef)).sum(axis=0)
        if fit.encoding is None:
            return sizes
        columns, owners = fit.encoding.columns, fit.encoding._owners()
        is_reported = np.array([name not in getattr(fit, "absorbed", ()) for name in columns])
        return np.bincount(owners[is_reported[owners]], sizes, len(columns))

    def _keep_fit(self, fit: Fit, **attributes: Any) -> Self:
        attributes = {"coef_": fit.coef, "intercept_": fit.intercept, **attributes}
        for name, value in attributes.items():
            if type(value) is float:  # scikit-learn's are NumPy's, with a shape and a dtype.
                attributes[name] = np.float64(value)
        return self._keep(fit, fit.n_features, **attributes)

    def _intake(self) -> tuple[int, Intake]:
        if "result_" in self.__dict__:
            return super()._intake()
        check_is_fitted(self, ["coef_", "intercept_"])  # They may have been set by hand.
        names = self.__dict__.get("feature_names_in_")
        intake = Intake(None if names is None else tuple(names), None, self.missing, 0)
        return np.atleast_1d(self.coef_).shape[-1], intake

    def _fit(self) -> Fit:
        """The model as `coef_` and `intercept_` stand, which users may set."""
        fit = self.__dict__.get("result_")
        is_unchanged = fit and self.coef_ is fit.coef and type(self.intercept_) is np.float64
        if fit and is_unchanged and self.intercept_ == fit.intercept:
            return fit
        width, intake = self._intake()
        coef: Any = self.coef_
        if type(coef) is not np.ndarray:
            count = width if intake.names is None else len(intake.names)
            coef = (
                coef.toarray() if is_sparse(coef) else by_label("coef_", coef, intake.names, count)
            )
        return intake.stamp(Fit(np.atleast_1d(coef), self.intercept_, None))

    @documented(Fit.to_frame)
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
        >>> fastreg.LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).to_frame().round(3)
                term  coef
        0  intercept   1.0
        1         x0   2.0
        """
        return self._fit().to_frame(backend)

    def __str__(self) -> str:
        return f"{self!r}\n{self._fit()._text()}" if "result_" in self.__dict__ else repr(self)

    @documented()
    def predict(self, X: Any) -> Any:
        """Predict new rows from ``coef_`` and ``intercept_``.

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
        >>> fastreg.LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).predict([[10]]).round(3)
        array([21.])
        """
        return self._fit().predict(self._rows(X))
