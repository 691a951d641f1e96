"""Seeing that a sparse matrix is a one-hot encoding, whose dependencies slow an iteration down."""

import numpy as np

from fastreg.data.arrays import Data
from fastreg.data.designs import Compressed, Numbers, Table

_MOST_CATEGORICAL = 8  # For LEVELS, whose moments have a part for each pair of such columns.


def as_table(data: Data, most: float = _MOST_CATEGORICAL) -> Data | None:
    """The same data as a table, if each row has a 1 in each of up to `most` ranges of columns.

    Any other column must have an entry in every row.
    """
    X, (n, p) = data.X, data.shape
    if type(X) is not Compressed or not (width := int(X.starts[1] - X.starts[0])):
        return None
    stored = slice(X.starts[0], X.starts[-1])
    terms, values = X.indices[stored], X.values[stored]
    if (np.diff(X.starts) != width).any() or np.count_nonzero(
        terms[:width] != terms[-width:]
    ) > most:
        return None
    terms = terms.reshape(n, width).T.astype(np.int32, "C")
    lows, highs = terms.min(axis=1).astype(np.int64), terms.max(axis=1)
    is_number, columns = lows == highs, values.reshape(n, width).T
    categorical = np.flatnonzero(~is_number)
    if not 0 < len(categorical) <= most or (highs[:-1] >= lows[1:]).any():
        return None
    # A range takes in the empty columns beside it, which are levels that no row has.
    edges = np.r_[0, np.where(is_number[:-1], lows[:-1] + 1, lows[1:]), p]
    if (np.diff(edges)[is_number] > 1).any() or any((columns[j] != 1).any() for j in categorical):
        return None
    numbers, places = Numbers.of(columns[j] for j in np.flatnonzero(is_number)), lows[is_number]
    spans = np.column_stack([edges[categorical], edges[categorical + 1]])
    return data._replace(
        X=Table(numbers, np.zeros(len(places)), places, terms[categorical], spans, n, p)
    )
