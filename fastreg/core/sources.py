"""Training data for the models that can work from moments alone."""

from typing import Any

from fastreg.core.moments import Moments, QRFactor
from fastreg.data.arrays import Data, is_lazy
from fastreg.data.reading import Intake, Reading, read

Source = Data | QRFactor


def as_source(X: Any, y: Any, sample_weight: Any, reading: Reading) -> tuple[Source, Intake]:
    """Data in memory, or the factored moments of Dask collections."""
    if not is_lazy(X):
        return read(X, y, sample_weight, reading)
    from fastreg.core import distributed

    (moments,), intake = distributed.moments_by_fold(X, y, sample_weight, reading)
    return moments if reading.centred else moments.uncentred(), intake


def size_of(source: Data | Moments) -> tuple[int, int]:
    """The numbers of columns and of targets."""
    if isinstance(source, Moments):
        return source.p, source.k
    return source.shape[1], source.y.shape[1]
