"""Exact dependencies among sparse columns: full sets of indicators, or words that go together."""

import numpy as np

from fastreg.data.arrays import Data, as_scipy
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.sparse.indicators import as_table

_MOST_WORK = 500  # Multiply-adds for each entry of X: about the time of a hundred passes.
_ROUNDING, _PLAINLY_DISTINCT = 1e-14, 1e-3  # Singular values, of columns of unit norm.


def null_space(data: Data, columns: Array, means: Array, gains: Array) -> Array | None:
    """Orthonormal rows that span the null space of some columns, each centred and times its gain.

    None if the columns are too many, or if any dependency among them is close but not exact.
    """
    count = len(columns)
    if 2 * count > data.shape[1] and means.any() and (table := as_table(data, np.inf)):
        starts, stops = table.X.spans.T[:, :, None]  # Centred, each set of indicators sums to 0.
        members = (starts <= columns) & (columns < stops)
        sets = members[members @ means > 1 - 1e-12] / gains
        return sets / np.linalg.norm(sets, axis=1, keepdims=True) if len(sets) else None
    part = as_scipy(data.X, "csr")[:, columns]
    is_used, weights = np.diff(part.indptr) > 0, data.weights
    if (np.count_nonzero(is_used) + count) * count**2 > _MOST_WORK * len(data.X.values):
        return None
    # The empty rows are all alike, so one stands for them.
    weights = weights if len(weights) else np.ones(len(is_used))
    roots = np.sqrt(np.append(weights[is_used], weights[~is_used].sum()))[:, None]
    rows = (np.vstack([part[is_used].toarray(), np.zeros(count)]) - means) * gains * roots
    _, singular, directions = np.linalg.svd(np.linalg.qr(rows, mode="r"))
    rank = np.count_nonzero(singular > _PLAINLY_DISTINCT)
    return directions[rank:] if rank < count and (singular[rank:] < _ROUNDING).all() else None
