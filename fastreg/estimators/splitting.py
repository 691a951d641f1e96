"""From a `cv` argument to folds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, check_cv

from fastreg.algebra.folds import Split, as_splits, is_partition
from fastreg.algebra.moments import QRFactor
from fastreg.inputs import Data
from fastreg.kernels.jit import Array
from fastreg.solvers.tuning import Folds, partition_folds


def split_rows(cv: Any, X: Any, data: Data, groups: Any) -> list[Split]:
    y = data.y[:, 0] if data.y.shape[1] == 1 else data.y
    return as_splits(check_cv(cv).split(X, y, groups), data)


def lazy_folds(
    cv: Any, X: Any, y: Any, sample_weight: Any, groups: Any, centred: bool
) -> Folds[QRFactor]:
    """The folds of a k-fold splitter over Dask collections."""
    from fastreg import distributed

    splitter = check_cv(cv)

    def labels_of(n: int) -> Array:
        splits = list(splitter.split(np.empty((n, 0)), None, groups))
        if not is_partition(splits, n):
            raise ValueError("with Dask, cv must test each row once and train on all the others")
        labels = np.empty(n, np.min_scalar_type(len(splits)))
        for fold, (_, test) in enumerate(splits):
            labels[test] = fold
        return labels

    rule: int | Callable[[int], Array] = labels_of
    if type(splitter) is KFold and not splitter.shuffle:
        rule = splitter.n_splits  # This needs no list of the rows.
    parts = distributed.summarise_folds(X, y, sample_weight, distributed.fold_labels(X, rule))
    return partition_folds(parts, centred)
