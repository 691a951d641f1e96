"""A fit by gradient descent, and its history."""

from dataclasses import field
from typing import Any

from fastreg.core.records import Fit, PerTarget
from fastreg.jit.decorators import Array
from fastreg.public import Record, record


@record
class History(Record):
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
