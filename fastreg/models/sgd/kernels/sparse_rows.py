"""The entries of a row of CSR X or of a table, so that one loop steps on either."""

import numpy as np

from fastreg.core.kernels.storage import entries, number_at
from fastreg.data.designs import Compressed, Table
from fastreg.jit.decorators import by_storage

Sparse = Compressed | Table


@by_storage
def row_entries(X: Compressed, i: int) -> range:
    """The values of k for `entry`."""
    return entries(X, i)


@row_entries.of(Table)
def _table_entries(X: Table, i: int) -> range:
    return range(len(X.places) + len(X.codes))


@by_storage
def entry(X: Compressed, i: int, k: int) -> tuple[int, float]:
    """The column and value of an entry of row i. Skip it if the column is negative."""
    return X.indices[k], X.values[k]


@entry.of(Table)
def _table_entry(X: Table, i: int, k: int) -> tuple[int, float]:
    if k < len(X.places):
        return X.places[k], number_at(X, k, np.int64(i))  # type: ignore[arg-type]
    return np.int64(X.codes[np.uint64(k - len(X.places)), np.uint64(i)]), 1.0  # type: ignore[return-value]
