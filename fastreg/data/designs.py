"""The kinds of design matrix that kernels read: dense, sparse and polynomial."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from fastreg.jit.decorators import BORROWED, Array

EVERY = np.empty(0, np.int64)
"""In place of a list of rows or columns: all of them, in order."""
UNWEIGHTED = np.empty(0)


class Compressed(NamedTuple):
    """A CSR or CSC matrix with sorted, distinct indices. Each use says which it takes."""

    values: Array
    indices: Array  # uint32, so that indexing with them needs no wrap-around test
    starts: Array
    n_rows: int
    n_columns: int


class Terms(NamedTuple):
    """Monomials of t = (base - centre)·scale, formed block by block.

    Term j is term `parent[j]` times term `factor[j]`; the first terms are t itself. The scale is
    a power of two, so t is exact in doubled precision.
    """

    base: Array
    centre: Array
    scale: Array
    parent: Array
    factor: Array


Design = Annotated[Any, BORROWED]
"""A dense 2-D array of float64 or float32, `Compressed` by rows, or `Terms`."""


def shape_of(X: Design) -> tuple[int, int]:
    if type(X) is Compressed:
        return X.n_rows, X.n_columns
    if type(X) is Terms:
        return len(X.base), len(X.parent)
    return len(X), X.shape[1]


def row_range(X: Design, rows: slice) -> Design:
    """A run of rows, without a copy."""
    if type(X) is Compressed:
        starts = X.starts[rows.start : rows.stop + 1]
        return X._replace(starts=starts, n_rows=len(starts) - 1)
    if type(X) is Terms:
        return X._replace(base=X.base[rows])
    return X[rows]
