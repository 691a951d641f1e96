"""Gradient descent as an estimator."""

import functools
import operator
from typing import Any, Self

import numpy as np

from fastreg.data import options
from fastreg.data.arrays import Data, as_data, as_frame, target_names
from fastreg.data.labels import Names, as_labelled, require_names, require_same_rows
from fastreg.estimator_base.encoding import Encoding
from fastreg.estimator_base.regressor import LinearRegressor
from fastreg.jit.decorators import Array
from fastreg.models.sgd.api import Settings, as_settings, as_start, sgd, sgd_step
from fastreg.models.sgd.kernels.state import STEPS
from fastreg.models.sgd.records import SGDFit

_SETTINGS = tuple(as_settings.__kwdefaults__ or ())

_read_settings = operator.itemgetter(*_SETTINGS)


@functools.lru_cache(64, typed=True)
def _check_settings(endless: bool, *values: Any) -> Settings:
    """Cached, because checking costs more than a step on one row."""
    given = dict(zip(_SETTINGS, values, strict=True))
    if endless:  # Chunks are not epochs over the same rows, so their losses must not cut the rate.
        given["tol"] = None
    settings = as_settings(**given)
    if settings.is_search:
        raise TypeError("eta0 and alpha must be single values")
    return settings


def _bytes(values: Any) -> bytes:
    """For a test of equality that costs far less than a step on one row."""
    return np.asarray(values).tobytes()


def _places(name: str, found: Names, fitted: Names, role: str) -> list[int] | slice:
    """Where each of a frame's columns stood in the last fit."""
    if found is None or fitted is None or found == fitted:
        return slice(None)
    require_names(f"for a warm start, {name}", found, fitted, role)
    places = {label: j for j, label in enumerate(fitted)}
    return [places[label] for label in found]


class SGDRegressor(LinearRegressor):
    """As `fastreg.sgd`, at one `eta0` and `alpha`.

    `history_` has the losses of each epoch. After early stopping the model holds the weights of
    the best epoch, whose index in the history is `best_epoch_`.
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: Any = "invscaling",
        eta0: float | str = "auto",
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        batch_size: int | str = 1,
        t0: float = 5.0,
        t1: float = 50.0,
        replace: bool = False,
        keep_coefs: bool = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.epsilon = epsilon
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.average = average
        self.batch_size = batch_size
        self.t0 = t0
        self.t1 = t1
        self.replace = replace
        self.keep_coefs = keep_coefs

    def _is_penalised(self) -> bool:
        return bool(self.penalty and self.alpha)

    def _checked(self, endless: bool = False) -> Settings:
        values = endless, *_read_settings(self.__dict__)
        try:
            return _check_settings(*values)
        except TypeError:
            if np.ndim(self.eta0) or np.ndim(self.alpha):
                raise TypeError(
                    "eta0 and alpha must be single values: sgd() searches lists"
                ) from None
            return _check_settings.__wrapped__(*values)

    @staticmethod
    def _attributes(fit: SGDFit) -> dict[str, Any]:
        return {
            "coef_": fit.coef.copy(),  # So that an edit in place shows against the record.
            "intercept_": np.array(fit.intercept, ndmin=1),
            "n_iter_": fit.n_iter,
            "t_": fit.state["states"].item(0, STEPS) + 1,
            "history_": fit.history,
            "best_epoch_": fit.best_epoch,
        }

    def _warm_start(self, X: Any, encoding: Encoding | None, y: Any) -> tuple[Array, Array]:
        """`coef_` and `intercept_`, in the order of the columns of a new X and y."""
        names = None if (frame := as_frame(X)) is None else tuple(frame.columns)
        columns = _places(
            "X", encoding.names if encoding else names, self._columns_in()[1], "feature"
        )
        rows = _places("y", target_names(y), self.__dict__.get("target_names_in_"), "target")
        try:
            return np.atleast_2d(self.coef_)[rows][:, columns], np.atleast_1d(self.intercept_)[rows]
        except IndexError:
            raise ValueError("coef_ and intercept_ must keep the shapes of the fit") from None

    def _set_by_hand(self, data: Data, previous: SGDFit) -> Array | None:
        """`coef_` and `intercept_` as a start, unless they are as the last call left them."""
        coef, intercept = self.coef_, self.intercept_
        if _bytes(coef) == _bytes(previous.coef) and _bytes(intercept) == _bytes(
            previous.intercept
        ):
            return None
        return as_start(data, self.__dict__.get("target_names_in_"), coef, intercept, "_")

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit. Given `X_val` and `y_val`, stop early on them."""
        self._checked()
        X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
        if encoding is not None:
            require_same_rows(X_val=X_val, y_val=y_val, sample_weight_val=sample_weight_val)
            X_val = None if X_val is None else encoding.transform(X_val)
            if as_labelled(coef_init, encoding.columns) is not None:
                coef_init = dict(enumerate(encoding._spread("coef_init", coef_init, 0.0)))
        if options.flag("warm_start", self.warm_start) and "coef_" in self.__dict__:
            coef, intercept = self._warm_start(X, encoding, y)
            coef_init = coef if coef_init is None else coef_init
            intercept_init = intercept if intercept_init is None else intercept_init
        fit = sgd(
            X,
            y,
            sample_weight=sample_weight,
            random_state=self.random_state,
            early_stopping=self.early_stopping,
            validation_fraction=self.validation_fraction,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
            coef_init=coef_init,
            intercept_init=intercept_init,
            keep_coefs=self.keep_coefs,
            verbose=bool(self.verbose),
            **dict(zip(_SETTINGS, _read_settings(self.__dict__), strict=True)),
        )
        return self._keep_fit(fit, encoding, y, **self._attributes(fit))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run one epoch on these rows, carrying on from `coef_` and `intercept_` if it has them."""
        if self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit")
        settings, previous = self._checked(endless=True), self.__dict__.get("result_")
        if previous is None:
            X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
            data, start = as_data(X, y, sample_weight), None
            if "coef_" in self.__dict__:
                start = as_start(data, None, *self._warm_start(X, encoding, y), "_")
            fit = sgd_step(data, None, settings, self.random_state, start)
            return self._keep_fit(fit, encoding, y, **self._attributes(fit))
        X, y = self._rows(X, y=y, sample_weight=sample_weight), self._targets(y)
        data = as_data(X, y, sample_weight, "csr", True, previous.feature_names)
        if len(data.weights) and not data.weights.any():
            data.require_finite()
            return self
        fit = sgd_step(
            data, previous, settings, self.random_state, self._set_by_hand(data, previous)
        )
        self.__dict__.update(self._attributes(fit), result_=fit)
        return self
