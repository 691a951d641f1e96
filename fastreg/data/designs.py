"""The kinds of design matrix that kernels read: dense, sparse, polynomial and tables."""

from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, Self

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


class Numbers(np.ndarray[Any, Any]):
    """The address and the stride of each of some float64 `columns`, which it keeps alive.

    A frame holds each column apart, so this is how a kernel reads them all without a copy.
    """

    columns: list[Array]

    @classmethod
    def of(cls, columns: Iterable[Array]) -> Self:
        held = [np.asarray(column, np.float64) for column in columns]
        places = [(column.ctypes.data, column.strides[0]) for column in held]
        numbers = np.array(places, np.int64).reshape(-1, 2).view(cls)
        numbers.columns = held
        return numbers

    def __reduce__(self) -> Any:
        return self.of, (self.columns,)  # An address means nothing in another process.


class Table(NamedTuple):
    """Numeric columns beside categorical ones, each of whose levels is an indicator *term*.

    A categorical column's terms are adjacent, and all the terms follow the frame's order.
    """

    numbers: Numbers
    shifts: Array  # Taken from each numeric column as it is read.
    places: Array  # The term of each numeric column.
    codes: Array  # int32, categorical columns × rows: the term that is 1, or NO_TERM.
    spans: Array  # The start and stop of each categorical column's terms.
    n_rows: int
    n_columns: int  # Of terms.

    def take(self, rows: slice | Array) -> Self:
        """Some rows. A slice makes no copy."""
        numbers = Numbers.of(column[rows] for column in self.numbers.columns)
        codes = self.codes[:, rows] if isinstance(rows, slice) else self.codes.take(rows, 1)
        return self._replace(numbers=numbers, codes=codes, n_rows=codes.shape[1])

    def only_numbers(self) -> Self:
        """The numeric columns, as terms 0, 1 and so on."""
        count, codes, spans = len(self.places), self.codes[:0], self.spans[:0]
        return self._replace(places=np.arange(count), codes=codes, spans=spans, n_columns=count)

    def only_levels(self) -> Self:
        """The same terms, with zeros for the numeric ones."""
        return self._replace(numbers=Numbers.of([]), shifts=self.shifts[:0], places=self.places[:0])

    @property
    def n_entries(self) -> int:
        return self.n_rows * (len(self.places) + len(self.codes))


NO_TERM = -1
"""The code of a level that has no indicator, such as the reference."""

Design = Annotated[Any, BORROWED]
"""A dense 2-D array of float64 or float32, `Compressed` by rows, `Terms` or a `Table`."""


def shape_of(X: Design) -> tuple[int, int]:
    if type(X) is Compressed or type(X) is Table:
        return X.n_rows, X.n_columns
    if type(X) is Terms:
        return len(X.base), len(X.parent)
    return len(X), X.shape[1]


def entry_count(X: Design) -> int:
    """How many values a pass over X reads."""
    if type(X) is Compressed:
        return len(X.values)
    if type(X) is Table:
        return X.n_entries
    n, p = shape_of(X)
    return n * p


def row_range(X: Design, rows: slice) -> Design:
    """A run of rows, without a copy."""
    if type(X) is Compressed:
        starts = X.starts[rows.start : rows.stop + 1]
        return X._replace(starts=starts, n_rows=len(starts) - 1)
    if type(X) is Terms:
        return X._replace(base=X.base[rows])
    return X.take(rows) if type(X) is Table else X[rows]
