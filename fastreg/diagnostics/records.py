"""The results of the diagnostics."""

from typing import Any

from fastreg.jit.decorators import Array
from fastreg.public import Record, record


@record
class LearningCurve(Record):
    """A model's errors against its number of training rows, from `learning_curve`.

    Attributes
    ----------
    train_sizes : ndarray of shape (n_sizes,)
        The numbers of training rows, in ascending order.
    train_rmse : ndarray of shape (n_sizes, n_folds)
        The root mean squared error on the rows that were fitted, averaged over any targets.
    validation_rmse : ndarray of shape (n_sizes, n_folds)
        The same on each fold's validation rows.

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> X = np.arange(50.0).reshape(-1, 1)
    >>> curve = fastreg.learning_curve(fastreg.Ridge(), X, X[:, 0], train_sizes=[0.5, 1.0])
    >>> curve.train_sizes, curve.validation_rmse.shape
    (array([20, 40]), (2, 5))
    """

    train_sizes: Array
    train_rmse: Array
    validation_rmse: Array


@record
class BiasVariance(Record):
    """The parts of a model's squared error, from `bias_variance`.

    Each is a number, or an array along ``param_range``. The parts add up to ``error``, unless a
    ``noise_variance`` was given that is more than the data show.

    Attributes
    ----------
    bias_squared : float or ndarray
        The mean squared distance of the average fit from the truth. It includes the noise if that
        is unknown.
    variance : float or ndarray
        How much the predictions vary from one training sample to another.
    noise : float or ndarray
        The error that no model can remove. It is NaN if it could not be told from the bias.
    error : float or ndarray
        The mean squared error on unseen rows.
    param_name : str or None
        The parameter that was varied, if any.
    param_range : list or None
        Its values.

    Examples
    --------
    >>> import numpy as np, fastreg
    >>> X = np.linspace(0, 1, 200).reshape(-1, 1)
    >>> y = X[:, 0] + 0.5 * (-1) ** np.arange(200)
    >>> parts = fastreg.bias_variance(fastreg.Ridge(), X, y, noise_variance=0.25, random_state=0)
    >>> round(parts.bias_squared, 1), parts.noise, round(parts.error, 1)
    (0.0, 0.25, 0.3)
    """

    bias_squared: float | Array
    variance: float | Array
    noise: float | Array
    error: float | Array
    param_name: str | None
    param_range: list[Any] | None
