"""Training data for the models that can work from moments alone."""

from typing import Any

from fastreg.core.moments import Moments, QRFactor
from fastreg.data.arrays import Data, as_data, is_lazy
from fastreg.data.labels import Names

Source = Data | QRFactor


def as_source(
    X: Any, y: Any, sample_weight: Any, centred: bool, sparse: str = "csr"
) -> tuple[Source, Names]:
    """Data in memory, or the factored moments of Dask collections."""
    if not is_lazy(X):
        data = as_data(X, y, sample_weight, sparse)
        return data, data.names
    from fastreg.core import distributed

    (moments,) = distributed.moments_by_fold(X, y, sample_weight)
    return moments if centred else moments.uncentred(), distributed.names_of(X)


def size_of(source: Data | Moments) -> tuple[int, int]:
    """The numbers of columns and of targets."""
    if isinstance(source, Moments):
        return source.p, source.k
    return source.shape[1], source.y.shape[1]
