"""A fit by gradient descent, and its history."""

from dataclasses import field
from typing import TypedDict

from fastreg.core.records import Fit, PerTarget
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.public import Record, record


class StoredState(TypedDict):
    """A plain dict of what `partial_fit` continues from. `kernels.state` names the slots."""

    vectors: Array  # Targets × vectors × columns.
    states: Array  # Targets × scalars.
    levels: Array | None  # What is subtracted from sparse columns that lie far from zero.
    setting: tuple[float, float, float]


@record
class History(Record):
    """What gradient descent saw in each epoch.

    With several targets, each array has an axis of targets after its first, and a target that has
    stopped has NaN losses. ``history["train_loss"]`` is the same as ``history.train_loss``.

    Attributes
    ----------
    train_loss : ndarray of shape (n_iter,)
        The mean loss of the rows, each taken just before its step. It leaves out the penalty.
    validation_loss : ndarray of shape (n_iter,) or None
        The mean loss of the validation rows after each epoch, if there were any.
    coef : ndarray of shape (n_iter + 1, n_columns) or None
        With ``keep_coefs``, the starting coefficients and then those after each epoch.
    intercept : ndarray of shape (n_iter + 1,) or None
        With ``keep_coefs``, the intercepts that go with ``coef``.

    Examples
    --------
    >>> import fastreg
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> history = fastreg.sgd(X, X @ [2, -1], max_iter=3, tol=None, keep_coefs=True).history
    >>> history.train_loss.shape, history.coef.shape
    ((3,), (4, 2))
    """

    train_loss: Array
    validation_loss: Array | None
    coef: Array | None
    intercept: Array | None

    def __getitem__(self, name: str) -> Array | None:
        return vars(self)[name]


@documented()
@record
class SGDFit(Fit):
    """A linear model fitted by ``sgd``, with its history.

    Attributes
    ----------
    coef : ndarray of shape (n_columns,) or (n_targets, n_columns)
        The coefficients, in the units of X. After early stopping they are the best epoch's.
    intercept : float or ndarray of shape (n_targets,)
        The intercept, which is 0 if none was fitted.
    {feature_names}
    {encoding, missing/fitted, n_rows, target_names}
    n_iter : int
        The number of epochs. Any L-BFGS steps count as part of the last.
    best_epoch : int, ndarray of shape (n_targets,) or None
        The index in the history of the least validation loss, if there was validation.
    history : History
        The losses of each epoch, and any coefficients that were kept.
    state : dict
        The solver's own arrays, from which ``SGDRegressor.partial_fit`` continues.

    Examples
    --------
    >>> import fastreg
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> fit = fastreg.sgd(X, X @ [2, -1] + 5, max_iter=10, tol=None, random_state=0)
    >>> fit.n_iter, fit.predict([[1, 1]]).round(1)
    (10, array([6.]))
    """

    n_iter: int
    best_epoch: PerTarget | None
    history: History = field(repr=False)
    state: StoredState = field(repr=False)
