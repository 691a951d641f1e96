"""The results of the diagnostics."""

from typing import Any

from fastreg.jit.decorators import Array
from fastreg.public import Record, record


@record
class LearningCurve(Record):
    """The errors are sizes × folds."""

    train_sizes: Array
    train_rmse: Array
    validation_rmse: Array


@record
class BiasVariance(Record):
    """Numbers, or arrays along `param_range`. `error` is the mean squared error on unseen rows.

    Where `noise` is NaN it could not be told from bias, and `bias_squared` includes it. The parts
    add up to `error`, unless a `noise_variance` was given that is more than the data show.
    """

    bias_squared: Any
    variance: Any
    noise: Any
    error: Any
    param_name: str | None
    param_range: list[Any] | None
