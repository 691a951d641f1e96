"""A forward stagewise fit, and its steps."""

from dataclasses import field

import numpy as np

from fastreg.core.records import Fit
from fastreg.data.options import integer, require_room
from fastreg.jit.decorators import Array
from fastreg.models.stagewise.kernels import trace
from fastreg.public import record


@record
class StagewiseFit(Fit):
    """Step i changed column ``abs(moves[i]) - 1`` by ``±steps[stage]·units[column]``.

    Its sign is that of ``moves[i]``, and stage s ends after `stage_ends[s]` steps in all.
    """

    n_iter: int
    moves: Array = field(repr=False)
    steps: Array = field(repr=False)
    stage_ends: Array = field(repr=False)
    units: Array = field(repr=False)

    def path(self, every: int = 1) -> Array:
        """The coefficients after each `every` steps, and after the last: features × points."""
        every = integer("every", every)
        count = -(-self.n_iter // every)
        require_room(count * self.n_features, f"a path of {count:,} points (raise `every`)")
        stops = np.minimum(every * np.arange(1, count + 1), self.n_iter)
        sizes = np.repeat(self.steps, np.diff(self.stage_ends, prepend=0))
        moves, changes = (
            np.ascontiguousarray(self.moves, np.int32),
            np.zeros((count, self.n_features)),
        )
        in_range = moves.all() and np.abs(moves, dtype=np.int64).max(initial=0) <= self.n_features
        if not (in_range and moves.shape == sizes.shape == (self.n_iter,)):
            raise ValueError("moves and stage_ends must describe n_iter steps on the fit's columns")
        trace.sized(20 * self.n_iter)(moves, sizes, stops, changes)
        return (changes.cumsum(axis=0) * self.units).T
