"""The kernels that turn a distance into a weight. `u2` is a squared distance, in bandwidths."""

from fastreg.jit.decorators import inline
from fastreg.jit.simd import Vector, if_less, sqrt

KERNELS = ("gaussian", "exponential", "tricube", "epanechnikov")
GAUSSIAN, EXPONENTIAL, TRICUBE, EPANECHNIKOV = range(4)  # From TRICUBE on, a kernel is compact.
_LOG2_E = 1.4426950408889634


@inline
def decay(kernel: int, u2: Vector) -> Vector:
    """How many bits of weight an unbounded kernel loses at this distance."""
    return (u2 if kernel == GAUSSIAN else sqrt(u2)) * (_LOG2_E / 2)


@inline
def reach(kernel: int, bits: float) -> float:
    """The inverse of `decay`."""
    return bits * (2 / _LOG2_E) if kernel == GAUSSIAN else (bits * (2 / _LOG2_E)) ** 2


@inline
def compact(kernel: int, u2: Vector) -> Vector:
    """The weight that a compact kernel gives at this distance."""
    if kernel == EPANECHNIKOV:
        return if_less(u2, 1.0, 1.0 - u2, 0.0)
    inside = if_less(u2, 1.0, 1.0 - u2 * sqrt(u2), 0.0)
    return inside * inside * inside
