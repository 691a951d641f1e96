"""Training and validation error against the number of training rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import model_selection
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from fastreg.core.folds import as_splits
from fastreg.data import options
from fastreg.data.labels import require_same_rows
from fastreg.diagnostics.records import LearningCurve
from fastreg.diagnostics.routes import Route, as_linear_problem, choose_route, grow_moments
from fastreg.docstrings import documented
from fastreg.estimator_base.regressor import on_numbers
from fastreg.feedback import progress
from fastreg.jit.decorators import Array


def _as_sizes(train_sizes: ArrayLike, most: int) -> Array:
    if isinstance(train_sizes, str):
        options.choice("train_sizes", train_sizes, ("all",))
        return np.arange(1, most + 1)
    if np.asarray(train_sizes).dtype.kind == "f":
        sizes = (options.several("train_sizes", train_sizes, 0.0, 1.0, above=True) * most).clip(1)
    else:
        sizes = options.several("train_sizes", train_sizes, 1, most)
    return np.unique(sizes.astype(np.int64))


@documented()
def learning_curve(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    *,
    train_sizes: ArrayLike = (0.1, 0.325, 0.55, 0.775, 1.0),
    cv: Any = None,
    groups: ArrayLike | None = None,
    shuffle: bool = False,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> LearningCurve:
    """Measure how a model's training and validation errors change as it gets more rows.

    For each fold, the model is fitted to the first so many training rows. Its root mean squared
    error is then measured on those rows and on the validation rows. The numbers are those of
    scikit-learn's ``learning_curve``. On dense X, fastreg's least squares, ridge, lasso, elastic
    net and polynomials add rows to their running sums and do not refit, so many sizes cost little.

    Parameters
    ----------
    estimator : regressor
        Any scikit-learn regressor. It is copied, and not changed.
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
        The columns to fit on, in any form that the estimator takes.
    {y}
    train_sizes : array-like or "all", default (0.1, 0.325, 0.55, 0.775, 1.0)
        Integers count rows, and floats are fractions of the first fold's training rows. "all"
        takes every size from one row up.
    {cv, groups/folds}
    shuffle : bool, default False
        Whether to shuffle each fold's training rows before taking the first so many.
    {random_state}
    n_jobs : int, optional
        How many processes share any refits, as in scikit-learn.
    {verbose}

    Returns
    -------
    LearningCurve
        The errors at each size in each fold. `fastreg.plot.learning_curve` draws them.

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> X = np.cos(np.arange(100.0)).reshape(-1, 1)
    >>> y = 3 * X[:, 0] + (-1) ** np.arange(100)
    >>> curve = fastreg.learning_curve(fastreg.Ridge(), X, y, train_sizes=[3, 10, 80])
    >>> curve.validation_rmse.mean(axis=1).round(1)
    array([1.7, 1. , 1. ])
    """
    require_same_rows(X=X, y=y, groups=groups)
    splits = list(model_selection.check_cv(cv).split(X, y, groups))
    estimator, X = on_numbers(estimator, X)
    first_train, _ = splits[0]
    sizes = _as_sizes(train_sizes, len(first_train))
    if options.flag("shuffle", shuffle):
        is_modern = isinstance(random_state, np.random.Generator)
        generator = random_state if is_modern else check_random_state(random_state)
        splits = [(generator.permutation(train), test) for train, test in splits]
    problem = as_linear_problem(estimator, X, y)
    splits = splits if problem is None else as_splits(splits, problem.data)
    route, errors = choose_route(problem, sizes[-1]), np.full((2, len(sizes), len(splits)), np.nan)
    with progress(verbose, len(splits), "fold") as advance:
        for k, (train, test) in enumerate(splits):
            own_sizes = np.minimum(sizes, len(train))
            if problem is not None and route is not Route.REFIT:
                errors[:, :, k] = grow_moments(problem, route, train, test, own_sizes)
            if (left := np.isnan(errors[0, :, k])).any():
                wanted, places = np.unique(own_sizes[left], return_inverse=True)
                _, *scores = model_selection.learning_curve(
                    estimator,
                    X,
                    y,
                    train_sizes=wanted,
                    cv=[(train, test)],
                    scoring="neg_root_mean_squared_error",
                    n_jobs=n_jobs,
                    error_score="raise",
                )
                errors[:, left, k] = -np.array(scores)[:, places, 0]
            advance(1)
    return LearningCurve(sizes, train_rmse=errors[0], validation_rmse=errors[1])
