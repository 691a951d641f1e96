"""The rows of a fit with fixed effects.

With the effects taken out of X and y, the other terms have the same estimates, residuals and scores
(Frisch and Waugh, 1933). Only the degrees of freedom and the leverages need the effects.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference import scores
from fastreg.models.least_squares.inference.rows import Errors, InMemory, centred_squares
from fastreg.models.least_squares.inference.scores import Line, RowValues
from fastreg.models.least_squares.inference.whitening import Whitening
from fastreg.models.least_squares.levels.absorb import Within, is_nested

_LEAST_OWN_LEVERAGE = 0.01  # Under it, a row that is fitted exactly owes that to the effects.


def _rank(columns: list[Array]) -> int:
    """Of the indicators of these columns of codes. Past two columns it may be too high."""
    from scipy.sparse import coo_array, csgraph

    first, *others = columns
    rank, size = int(np.count_nonzero(np.bincount(first))), int(first.max()) + 1
    for other in others:
        nodes = size + int(other.max()) + 1
        links = coo_array((np.ones(len(first), bool), (first, size + other)), (nodes, nodes))
        parts = csgraph.connected_components(links, directed=False)[1][first]
        rank += int(np.count_nonzero(np.bincount(other)) - np.count_nonzero(np.bincount(parts)))
    return rank


class Absorbed(InMemory):
    def __init__(self, within: Within, errors: Errors, X: Any, y: Any) -> None:
        plain = InMemory.of(within.data, within.kept, errors, X, y)
        super().__init__(plain.data, errors, plain.ways)
        self._within, self.n_absorbed = within, within.rank
        is_whole = len(self.data.y) == len(within.data.y)
        self._used = slice(None) if is_whole else np.flatnonzero(within.data.weights)
        if self.ways:
            columns = within.codes[:, self._used]
            nested = [
                own
                for own in columns
                if any(is_nested(own, way.codes, int(own.max())) for way in self.ways[:2])
            ]
            if nested:  # The constant still counts.
                is_all = len(nested) == len(columns)
                self.n_nested = (within.rank if is_all else min(_rank(nested), within.rank)) - 1

    @functools.cached_property
    def _leverages(self) -> Array:
        """From the effects."""
        return self._within.leverage()[self._used]

    def overall_squares(self) -> Array:
        """Each target's squares about its mean, with the effects left in."""
        return centred_squares(self._within.original)

    def whiten(self, centred: bool) -> Whitening:
        white = super().whiten(centred)
        return white._replace(freedom=white.freedom - self.n_absorbed)

    def row_values(self, line: Line, with_leverages: bool) -> RowValues:
        found = super().row_values(line, with_leverages)
        return (
            found._replace(leverages=found.leverages + self._leverages) if with_leverages else found
        )

    def find_lone(self, line: Line, residuals: Array) -> Array:
        rows, own = scores.quiet_rows(self.data, line, residuals)
        rows, own = rows[own > _LEAST_OWN_LEVERAGE], own[own > _LEAST_OWN_LEVERAGE]
        if len(rows):
            rows = rows[own + self._leverages[rows] > 1 - 2 * line.lone_margin]
        return scores.lone_moves(self.data, line, rows)
