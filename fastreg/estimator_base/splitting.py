"""From a `cv` argument to folds."""

from collections.abc import Callable
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from sklearn import get_config
from sklearn.model_selection import KFold, PredefinedSplit, check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastreg.core.folds import Folds, Split, as_splits, is_partition, partition_folds
from fastreg.core.moments import QRFactor
from fastreg.data.arrays import Data, is_lazy
from fastreg.data.designs import UNWEIGHTED
from fastreg.data.keys import read_keys
from fastreg.data.labels import require_same_rows
from fastreg.data.reading import Intake, Reading
from fastreg.estimator_base.regressor import LinearRegressor, shape_of
from fastreg.jit.decorators import Array


class CrossValidated(LinearRegressor):
    """An estimator that routes the metadata of `fit` to its splitter, as scikit-learn's do."""

    cv: Any
    __metadata_request__fit: ClassVar = {"groups": False}  # The splitter asks, if it needs them.

    def get_metadata_routing(self) -> MetadataRouter:
        """Where `fit` sends each piece of metadata, for scikit-learn's meta-estimators."""
        # An iterable of splits would be used up by `check_cv`, and asks for nothing.
        splitter = self.cv if hasattr(self.cv, "split") else KFold()
        mapping = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(splitter=splitter, method_mapping=mapping)

    def _routed(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, params: dict[str, Any]
    ) -> Any:
        """The metadata for each consumer, or None if scikit-learn's routing is off."""
        require_same_rows(X=X, y=y, groups=groups, cv=self.cv, **params)
        if get_config()["enable_metadata_routing"]:
            given = {"sample_weight": sample_weight, "groups": groups, **params}
            return process_routing(self, "fit", **{k: v for k, v in given.items() if v is not None})
        if params:
            raise ValueError(
                f"passing {sorted(params)} to {type(self).__name__}.fit is only supported if "
                "enable_metadata_routing=True"
            )
        return None


def split_metadata(routed: Any, groups: Any) -> dict[str, Any]:
    """What the splitter gets, given the result of `_routed`."""
    return routed.splitter.split if routed else {} if groups is None else {"groups": groups}


def rows_of(metadata: dict[str, Any], kept: Array | None) -> dict[str, Any]:
    """Metadata with a value for each of the user's rows, for those that were `kept`."""
    if kept is None:
        return metadata
    return {k: _safe_indexing(v, kept) if np.ndim(v) else v for k, v in metadata.items()}


def _is_fold_ids(cv: Any) -> bool:
    """Whether `cv` has a label for each row, rather than pairs of training and test rows."""
    if hasattr(cv, "split") or not hasattr(cv, "__len__"):
        return False
    return is_lazy(cv) or not any(np.iterable(v) and not isinstance(v, str) for v in islice(cv, 1))


def _fold_codes(ids: Any, n: int, kept: Array | None = None) -> Array:
    """The fold of each of the `kept` rows, from 0 in the order of the labels."""
    ids = ids.compute() if is_lazy(ids) else ids
    if len(ids) != n:
        raise ValueError(f"cv has {len(ids)} fold labels, but X has {n} rows")
    codes = read_keys(ids, n, drops=True).codes
    codes = codes if kept is None else codes[kept]
    if codes.min() < 0:
        row = codes.argmin() if kept is None else kept[codes.argmin()]
        raise ValueError(f"cv has no fold label for row {row}")
    is_used = np.bincount(codes) > 0
    if is_used.sum() < 2:
        raise ValueError("cv must name at least two folds, but gives every row the same label")
    return (is_used.cumsum() - 1)[codes]


def split_rows(
    cv: Any, X: Any, data: Data, metadata: dict[str, Any], kept: Array | None
) -> list[Split]:
    """Splits of the data, which holds only the `kept` rows of X if some had gaps."""
    if _is_fold_ids(cv) and len(cv):
        codes = _fold_codes(cv, len(data.y) if kept is None else shape_of(X)[0], kept)
        return as_splits(((codes != k, codes == k) for k in range(codes.max() + 1)), data)
    y, splitter = data.y[:, 0] if data.y.shape[1] == 1 else data.y, check_cv(cv)
    if kept is None:
        return as_splits(splitter.split(X, y, **metadata), data)
    if isinstance(cv, PredefinedSplit) or not (splitter is cv or isinstance(splitter, KFold)):
        whole = Data(
            None, np.empty(shape_of(X)[:1]), UNWEIGHTED, None
        )  # These list the user's rows.
        listed = as_splits(splitter.split(X), whole)
        return as_splits(
            ([kept.searchsorted(r[np.isin(r, kept)]) for r in s] for s in listed), data
        )
    return as_splits(splitter.split(np.empty((len(y), 0)), y, **rows_of(metadata, kept)), data)


def lazy_folds(
    cv: Any, X: Any, y: Any, sample_weight: Any, metadata: dict[str, Any], reading: Reading
) -> tuple[Folds[QRFactor], Intake]:
    """The folds of a k-fold splitter, or of fold labels, over Dask collections."""
    from fastreg.core import distributed

    splitter = None if _is_fold_ids(cv) else check_cv(cv)

    def labels_of(n: int) -> Array:
        if splitter is None:
            return _fold_codes(cv, n)
        splits = list(splitter.split(np.empty((n, 0)), None, **metadata))
        if not is_partition(splits, n):
            raise ValueError("with Dask, cv must test each row once and train on all the others")
        labels = np.empty(n, np.min_scalar_type(len(splits)))
        for fold, (_, test) in enumerate(splits):
            labels[test] = fold
        return labels

    rule: int | Callable[[int], Array] = labels_of
    if splitter and type(splitter) is KFold and not splitter.shuffle:
        rule = splitter.n_splits  # This needs no list of the rows.
    labels = distributed.fold_labels(X, rule, any_order=type(splitter) is KFold)
    groups = cv if is_lazy(cv) else metadata.get("groups")
    parts, intake = distributed.moments_by_fold(X, y, sample_weight, reading, labels, groups)
    return partition_folds(parts, reading.centred), intake
