"""What every estimator shares: frames, fitted attributes and prediction."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from fastreg import feedback
from fastreg.core.columns import mean_r_squared
from fastreg.core.records import Fit
from fastreg.data.arrays import (
    Data,
    as_frame,
    as_numbers,
    as_targets,
    as_weights,
    is_lazy,
    is_sparse,
    match_targets,
    target_names,
    text_columns,
)
from fastreg.data.labels import Names, by_label, require_same_rows
from fastreg.docstrings import documented
from fastreg.estimator_base.encoding import Encoding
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


class Regressor(RegressorMixin, BaseEstimator, metaclass=Public):
    """A fit changes the estimator only once it has succeeded, in `_keep`.

    `result_` is the function's record, and `encoding_` the frame's `Encoding` or None.
    """

    _takes_sparse = True
    _takes_several_targets = True
    result_: Any
    encoding_: Encoding | None
    fit_intercept: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        tags.target_tags.multi_output = self._takes_several_targets
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__dict__.pop("_format", 1) == 1:
            self._migrate_format_1()

    def _migrate_format_1(self) -> None:
        """Bring the attributes of an estimator that was pickled in format 1 up to date."""

    def _is_penalised(self) -> bool:
        """A penalised model keeps every level of a category, so that none is favoured."""
        return True

    @staticmethod
    def _as_table(X: Any) -> Any:
        X = X if hasattr(X, "shape") else as_numbers("X", X)
        if len(X.shape) != 2:
            raise ValueError(
                f"X must have 2 dimensions, not {len(X.shape)}. Reshape your data with "
                "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
            )
        return X

    def _encode(self, X: Any, **by_row: Any) -> tuple[Any, Encoding | None]:
        """Training data as numbers, and the encoding that made it so.

        `by_row` are the other arguments that have a row for each of X's. Encoding drops X's row
        labels, so theirs are checked here.
        """
        X = self._as_table(X)
        if type(X) is np.ndarray or is_lazy(X) or (frame := as_frame(X)) is None:
            return X, None
        if not (text := text_columns(frame)) or not len(frame):
            return X, None
        require_same_rows(X=X, **by_row)
        encoding = Encoding._learn(frame, text, not self._is_penalised(), self.fit_intercept)
        return encoding.transform(X), encoding

    def _by_column(self, encoding: Encoding | None) -> dict[str, Any]:
        """The options that have a value for each column, as they apply to the encoded X."""
        return {}

    def _columns_in(self) -> tuple[int, Names]:
        """The width and the column names of the X that was fitted."""
        if "result_" not in self.__dict__:
            check_is_fitted(self, "result_")
        return self.n_features_in_, self.result_.feature_names

    def _rows(self, X: Any, **by_row: Any) -> Any:
        """New data, encoded as in the fit. See `_encode` for `by_row`."""
        width, names = self._columns_in()
        X = self._as_table(X)
        if (encoding := self.__dict__.get("encoding_")) is not None:
            require_same_rows(X=X, **by_row)
            return encoding.transform(X)
        if X.shape[1] != width and not (names is not None and hasattr(X, "columns")):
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
            R², averaged over the targets, as scikit-learn's ``r2_score`` defines it.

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

            return distributed.mean_r_squared(self.predict, X, y, sample_weight)
        if is_lazy(y) or is_lazy(sample_weight):
            return self.score(X, *(v.compute() if is_lazy(v) else v for v in (y, sample_weight)))
        if len(predicted) < 2:
            return float(r2_score(y, predicted, sample_weight=sample_weight))
        n = len(predicted)
        data = Data(None, as_targets(y, n), as_weights(sample_weight, n), None)
        return mean_r_squared(data, predicted.reshape(n, -1))

    def _keep(
        self, result: Any, width: int, encoding: Encoding | None, y: Any, **attributes: Any
    ) -> Self:
        """Replace every fitted attribute, in one step."""
        columns = result.feature_names
        if encoding is not None:
            result = dataclasses.replace(result, feature_names=encoding.names)
            columns, width = encoding.columns, len(encoding.columns)
        if columns is not None and all(isinstance(name, str) for name in columns):
            attributes["feature_names_in_"] = np.array(columns, object)
        if (targets := target_names(y)) is not None:
            attributes["target_names_in_"] = targets
        state = dict(self.__dict__, result_=result, encoding_=encoding, n_features_in_=width)
        for name in _SOMETIMES_FITTED:
            state.pop(name, None)
        self.__dict__ = state | attributes
        return self


def on_numbers(model: Any, X: Any) -> tuple[Any, Any]:
    """X encoded once, and the model for that, so that no subset of the rows lacks a level.

    Anything but one of our estimators and a frame with text columns comes back unchanged.
    """
    if not isinstance(model, Regressor) or as_frame(X) is None:
        return model, X
    X, encoding = model._encode(X)
    return model if encoding is None else clone(model).set_params(**model._by_column(encoding)), X


class LinearRegressor(Regressor):
    """A model that is its `coef_` and `intercept_`."""

    coef_: Array
    intercept_: Any

    @property
    def term_names_(self) -> Array:
        """A readable name for each coefficient."""
        check_is_fitted(self, "result_")
        return np.array(self.result_.term_names, object)

    def _keep_fit(self, fit: Fit, encoding: Encoding | None, y: Any, **attributes: Any) -> Self:
        attributes = {"coef_": fit.coef, "intercept_": fit.intercept, **attributes}
        for name, value in attributes.items():
            if type(value) is float:  # scikit-learn's are NumPy's, with a shape and a dtype.
                attributes[name] = np.float64(value)
        return self._keep(fit, fit.n_features, encoding, y, **attributes)

    def _columns_in(self) -> tuple[int, Names]:
        if "result_" in self.__dict__:
            return self.n_features_in_, self.result_.feature_names
        check_is_fitted(self, ["coef_", "intercept_"])  # They may have been set by hand.
        names = self.__dict__.get("feature_names_in_")
        return np.atleast_1d(self.coef_).shape[-1], None if names is None else tuple(names)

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
        X, names = self._rows(X), self._columns_in()[1]
        coef: Any = self.coef_
        if type(coef) is not np.ndarray:
            coef = coef.toarray() if is_sparse(coef) else by_label("coef_", coef, names, X.shape[1])
        return Fit(np.atleast_1d(coef), self.intercept_, names).predict(X)
