"""The curvature of each group in a working set, which lets descent move the group at once."""

import numpy as np

from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.kernels import tables as t
from fastreg.models.elastic_net.kernels.storage import (
    CURVATURE,
    GROUP_ROWS,
    Grouped,
    Held,
    fill_blocks,
)
from fastreg.models.elastic_net.working_set import WorkingSet, grown

# Columns in a group that gets an eigendecomposition: any, and one whose columns share rows.
_ALWAYS_TURNED, _MOST_TURNED = 64, 2048
_WIDEST_SCALES = 1e9  # Past this ratio of a group's squares, its small eigenvalues are lost.


def _at_zero(held: Held) -> Held:
    moving = {"residual", "gradient", "shift"}.intersection(held._fields)
    return held._replace(**{name: np.zeros_like(getattr(held, name)) for name in moving})


class Blocks:
    """The parts of a `Grouped` storage, which grow with the working set."""

    def __init__(self, working_set: WorkingSet, labels: Array) -> None:
        """`labels` gives the group of each column of X."""
        self._set, self._labels = working_set, labels
        self._starts, self._offsets = np.zeros(1, np.int64), np.empty(0, np.int64)
        self._bases, self._rows = np.empty(0), np.zeros((GROUP_ROWS, 0))

    def around(self, held: Held, table: Array) -> Grouped:
        if self._starts[-1] < len(self._set.members):
            self._extend(held, table)
        return Grouped(held, self._starts, self._offsets, self._bases, self._rows)

    def _extend(self, held: Held, table: Array) -> None:
        members, first = self._set.members, self._starts.item(-1)
        starts = first + np.flatnonzero(
            np.diff(self._labels[members[first:]], prepend=-1, append=-1)
        )
        sizes, offsets = np.diff(starts), np.full(len(starts) - 1, -1)
        # Newton's system has a row for each column, each group and the intercept.
        self._rows = grown(self._rows, (GROUP_ROWS, 2 * len(members) + 2), 2 * len(members) + 2)
        for size in np.unique(sizes[sizes > 1]).tolist():
            groups = np.flatnonzero(sizes == size)
            places = starts[groups, None] + np.arange(size)
            is_turned = self._bound_by_diagonal(table, places)
            if is_turned.any():
                offsets[groups[is_turned]] = self._turn(held, table, places[is_turned])
        self._starts = np.append(self._starts, starts[1:])
        self._offsets = np.append(self._offsets, offsets)

    def _bound_by_diagonal(self, table: Array, places: Array) -> Array:
        """Set a curvature that needs no basis, for rows of places. Return which should have one."""
        size, overlaps = places.shape[1], np.full(len(places), places.shape[1])
        if size > _ALWAYS_TURNED:
            overlaps[:] = [self._set.overlap(self._set.members[own]) for own in places]
        squares = np.square(table[t.STORED_NORM, places] / table[t.L1, places])
        is_live = table[t.SQUARE, places] > 0
        self._rows[CURVATURE, places] = np.where(is_live, overlaps[:, None] * squares, 1.0)
        least = squares.min(axis=1, where=is_live, initial=np.inf)
        most = squares.max(axis=1, where=is_live, initial=0.0)
        return (
            (overlaps > 1) & (size <= _MOST_TURNED) & (most < _WIDEST_SCALES * least) & (most > 0)
        )

    def _turn(self, held: Held, table: Array, places: Array) -> Array:
        """Give groups of one size their eigenvectors as bases, and return where those are."""
        count, size = places.shape
        blocks = np.zeros((count, size, size))
        fill_blocks(_at_zero(held), table, places[:, 0].copy(), len(self._set.members), blocks)
        gains = (table[t.SQUARE, places] > 0) / table[t.L1, places]
        values, vectors = np.linalg.eigh(blocks * gains[:, :, None] * gains[:, None])
        self._rows[CURVATURE, places] = np.maximum(values, 1e-12 * values[:, -1:])
        offsets = len(self._bases) + size * size * np.arange(count)
        self._bases = np.append(self._bases, vectors.swapaxes(1, 2))
        return offsets
