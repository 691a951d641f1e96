"""Gradient descent as an estimator."""

from __future__ import annotations

import functools
import inspect
import operator
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastreg.data import options
from fastreg.data.labels import ByColumn, Names, require_names
from fastreg.data.reading import Intake, read, read_more
from fastreg.docstrings import documented
from fastreg.estimator_base.parameters import with_parameters
from fastreg.estimator_base.regressor import LinearRegressor
from fastreg.jit.decorators import Array
from fastreg.models.sgd.api import sgd
from fastreg.models.sgd.inputs import Seed, as_start, is_penalised
from fastreg.models.sgd.kernels.state import STEPS
from fastreg.models.sgd.records import SGDFit
from fastreg.models.sgd.settings import DEFAULT_L1_RATIO, Schedule, Settings, as_settings, is_list
from fastreg.models.sgd.state import spread, with_new_columns
from fastreg.models.sgd.training import train_on_chunk


def _as_options(values: tuple[object, ...]) -> dict[str, Any]:
    """The values of _OPTIONS by name."""
    given: dict[str, Any] = dict(zip(_OPTIONS, values, strict=True))
    if is_list(given["eta0"]) or is_list(given["alpha"]):
        raise TypeError("eta0 and alpha must be single values: sgd() searches lists")
    return given


@functools.lru_cache(64, typed=True)
def _stream_settings(*values: object) -> Settings:
    """Check the values of _OPTIONS. This is cached, since it costs more than a step on one row."""
    # Chunks are not epochs over the same rows, so their losses must not cut the rate.
    return as_settings(_as_options(values) | {"tol": None})


def _same_bits(first: ArrayLike, second: ArrayLike) -> bool:
    """A test of equality that costs far less than a step on one row."""
    return np.asarray(first).tobytes() == np.asarray(second).tobytes()


def _places(name: str, found: Names, fitted: Names, role: str) -> list[int] | slice:
    """Where each of a frame's columns stood in the last fit."""
    if found is None or fitted is None or found == fitted:
        return slice(None)
    require_names(f"for a warm start, {name}", found, fitted, role)
    places = {label: j for j, label in enumerate(fitted)}
    return [places[label] for label in found]


@documented(sgd)
@with_parameters
class SGDRegressor(LinearRegressor):
    """A linear model fitted by gradient descent, as a scikit-learn estimator.

    It minimises the mean loss of the rows plus α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², where α is
    ``alpha`` and r is the L1 share that ``penalty`` sets. It takes sparse X and several targets,
    but not Dask collections: give ``partial_fit`` their chunks. Each of scikit-learn's parameters
    has an effect. A fit that diverges raises a ``ValueError``.

    By default the update is automatic, and X needs no scaling: the solver centres and scales the
    columns as it goes, sets its own steps, and finishes with L-BFGS. A numeric ``eta0``, or a
    schedule that does not use ``eta0``, gives scikit-learn's textbook update and stopping rule.

    Parameters
    ----------
    {loss, epsilon, penalty}
    alpha : float, default 1e-4
        The strength of the penalty.
    {l1_ratio, fit_intercept, learning_rate}
    eta0 : "auto" or float, default "auto"
        The first rate. "auto" chooses the automatic update, which fits the schedule's rate and
        time scale to the data.
    {power_t, t0, t1, average, batch_size, shuffle, replace, random_state}
    {max_iter, tol, n_iter_no_change, early_stopping, validation_fraction}
    warm_start : bool, default False
        Whether ``fit`` starts from ``coef_`` and ``intercept_``. Columns are matched by name.
    {keep_coefs, verbose}
    {missing, unseen}

    Attributes
    ----------
    {coef_}
    intercept_ : ndarray of shape (n_targets,)
        The intercept, which is 0 if none was fitted.
    {term_names_}
    n_iter_ : int
        The number of epochs that the last call ran.
    t_ : float
        One more than the number of steps taken, as in scikit-learn.
    history_ : History
        The losses of each epoch of the last call, and any coefficients that were kept.
    best_epoch_ : int, ndarray of shape (n_targets,) or None
        After early stopping, the index in the history of the epoch whose weights the model holds.
    {result_, encoding_, n_features_in_, feature_names_in_, target_names_in_}

    Examples
    --------
    >>> import fastreg
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = fastreg.SGDRegressor(loss="huber", random_state=0).fit(X, X @ [2, -1] + 5)
    >>> model.predict([[1, 1]]).round(1)
    array([6.])
    """

    loss: str = "squared_error"
    _: KW_ONLY
    penalty: str | None = "l2"
    alpha: float = 1e-4
    l1_ratio: float | None = DEFAULT_L1_RATIO
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    verbose: int = 0
    epsilon: float = 0.1
    random_state: Seed = None
    learning_rate: str | Schedule = "invscaling"
    eta0: float | str = "auto"
    power_t: float = 0.25
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    average: bool | int = False
    batch_size: int | str = 1
    t0: float = 5.0
    t1: float = 50.0
    replace: bool = False
    keep_coefs: bool = False

    def _is_penalised(self) -> bool:
        return is_penalised(self.penalty, self.alpha)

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

    def _warm_start(self, intake: Intake) -> tuple[Array, Array]:
        """`coef_` and `intercept_`, in the order of the columns of a new X and y."""
        columns = _places("X", intake.names, self._intake()[1].names, "feature")
        rows = _places("y", intake.targets, self.__dict__.get("target_names_in_"), "target")
        try:
            return np.atleast_2d(self.coef_)[rows][:, columns], np.atleast_1d(self.intercept_)[rows]
        except IndexError:
            raise ValueError("coef_ and intercept_ must keep the shapes of the fit") from None

    def _set_by_hand(self, previous: SGDFit) -> Array | None:
        """`coef_` and `intercept_` as a start, unless they are as the last call left them."""
        coef, intercept = self.coef_, self.intercept_
        if _same_bits(coef, previous.coef) and _same_bits(intercept, previous.intercept):
            return None
        return as_start(
            np.atleast_2d(previous.coef).shape, previous._intake(), coef, intercept, "_"
        )

    @documented(sgd)
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        coef_init: ByColumn | None = None,
        intercept_init: ByColumn | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the model, stopping early on ``X_val`` and ``y_val`` if they are given.

        Parameters
        ----------
        {X/table, y, coef_init, intercept_init, sample_weight, X_val, y_val, sample_weight_val}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> y = X @ [2, -1] + 5
        >>> model = fastreg.SGDRegressor(random_state=0)
        >>> model.fit(X[:150], y[:150], X_val=X[150:], y_val=y[150:]).coef_.round(1)
        array([ 2., -1.])
        """
        given = _as_options(_read_options(self.__dict__))
        X = self._as_table(X)
        if options.flag("warm_start", self.warm_start) and "coef_" in self.__dict__:
            coef, intercept = self._warm_start(read(X, y, sample_weight, self._reading())[1])
            coef_init = coef if coef_init is None else coef_init
            intercept_init = intercept if intercept_init is None else intercept_init
        fit = sgd(
            X,
            y,
            sample_weight=sample_weight,
            random_state=self.random_state,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
            coef_init=coef_init,
            intercept_init=intercept_init,
            verbose=bool(self.verbose),
            missing=self.missing,
            unseen=self.unseen,
            **given,
        )
        return self._keep_fit(fit, **self._attributes(fit))

    @documented()
    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Run one epoch on a chunk of rows, carrying on from the last call.

        The schedule and the columns' scales carry on too, and a ``coef_`` or ``intercept_`` set by
        hand becomes the starting point. Without shuffling, chunks of whole batches equal one pass
        over all their rows. ``max_iter`` and ``tol`` play no part, and ``early_stopping`` must be
        off. A categorical column may bring new levels.

        Parameters
        ----------
        {X/table, y, sample_weight}

        Returns
        -------
        {self/fitted}

        Examples
        --------
        >>> import fastreg
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> model = fastreg.SGDRegressor(random_state=0)
        >>> for chunk in np.split(X, 4):
        ...     model = model.partial_fit(chunk, chunk @ [2, -1] + 5)
        >>> model.coef_.round(1)
        array([ 2., -1.])
        """
        if self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit")
        values, previous = _read_options(self.__dict__), self.__dict__.get("result_")
        try:
            settings = _stream_settings(*values)
        except TypeError:  # A value may be unhashable.
            settings = _stream_settings.__wrapped__(*values)
        if previous is None:
            first, intake = read(self._as_table(X), y, sample_weight, self._reading())
            start = None
            if "coef_" in self.__dict__:
                start = as_start(
                    (first.y.shape[1], first.shape[1]), intake, *self._warm_start(intake), "_"
                )
            fit = train_on_chunk(first, None, settings, self.random_state, start)
            return self._keep_fit(intake.stamp(fit), **self._attributes(fit))
        data, intake = read_more(self._rows(X), self._targets(y), sample_weight, previous._intake())
        if data is None:
            return self
        if len(data.weights) and not data.weights.any():
            data.require_finite()
            return self
        start, before, after = self._set_by_hand(previous), previous.encoding, intake.encoding
        if before and after and before.levels != after.levels:
            places = after._places_of(before)
            previous = replace(
                previous, state=with_new_columns(previous.state, places, data.shape[1])
            )
            if start is not None:
                start = np.column_stack(
                    [spread(start[:, :-1], places, data.shape[1]), start[:, -1]]
                )
        fit = train_on_chunk(data, previous, settings, self.random_state, start)
        self.__dict__.update(self._attributes(fit), result_=intake.stamp(fit), encoding_=after)
        return self


_OPTIONS = sorted(
    inspect.signature(SGDRegressor).parameters.keys()
    - {"missing", "random_state", "unseen", "verbose", "warm_start"}
)
"""The parameters that go to `sgd` as they are, and that can be a key in a cache."""
_read_options = operator.itemgetter(*_OPTIONS)
