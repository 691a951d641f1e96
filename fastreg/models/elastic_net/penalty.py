"""What defines an elastic-net fit, apart from its data and alpha."""

from typing import NamedTuple

from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.kernels.small import Rules


class Penalty(NamedTuple):
    """All of an elastic-net fit but the data and alpha. Arrays have an entry for each column."""

    centred: bool
    l1_ratio: float
    tol: float
    max_iter: int
    standardize: bool = False
    factors: Array | None = None
    bounds: tuple[Array, Array] | None = None

    def rules(self, alpha: float) -> Rules:
        """`tol` bounds both the gap and the errors, each down to what float64 can show."""
        return Rules(alpha, self.l1_ratio, max(self.tol, 1e-14), max(self.tol, 1e-6), self.max_iter)
