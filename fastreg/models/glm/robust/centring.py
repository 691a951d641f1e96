"""What both robust fits do to their data first."""

from typing import NamedTuple, Self

import numpy as np

from fastreg.data.arrays import Data, require_finite
from fastreg.jit.decorators import Array
from fastreg.models.glm.samples import far_origins, recentred, restored


def typical(values: Array) -> float:
    """The median of a few hundred of them."""
    few = values[:: len(values) // 256 | 1]
    return float(np.partition(few, len(few) // 2)[len(few) // 2])


class Centred(NamedTuple):
    """Data for a robust fit, moved near zero if there is an intercept to make up for that."""

    data: Data
    origins: Array
    level: float
    size: float  # Of a typical y, once moved. It is never zero.

    @classmethod
    def of(cls, data: Data, centred: bool) -> Self:
        require_finite("y", data.y)
        y = data.y[data.weights > 0, 0] if len(data.weights) else data.y[:, 0]
        origins, level = (
            (far_origins(data), typical(y)) if centred else (np.zeros(data.shape[1]), 0)
        )
        sizes = np.abs(y - level)
        if sizes.max() > 1e140:
            data.refuse_values()
        moved = data._replace(X=recentred(data.X, origins), y=data.y - level)
        return cls(moved, origins, level, typical(sizes) or float(sizes.mean()) or 1.0)

    def restored(self, line: Array) -> Array:
        return restored(line, self.origins, self.level)
