"""What a workload is, and the table that holds them all."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Case:
    """A call of ours and its rivals, on data that is already made.

    `verify(ours)` asserts that our answer is right, and `accepts(theirs)` says whether a peer's is.
    A peer is a call, or a list of calls at falling tolerances, the first accepted being timed.
    `limits` are the bare BLAS or memory work that the job needs, timed where a peer is within 2×.
    """

    ours: Callable
    verify: Callable
    peers: dict = field(default_factory=dict)
    accepts: Callable = lambda result: True
    limits: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    """`make(size)` builds the case; `size` shrinks a row or column count for quick runs.

    `targets` gives the least ratio to a named peer, or to the fastest as "best".
    """

    make: Callable
    targets: dict
    tracked: bool  # By asv, beside the peer named "numpy" or else "sklearn".

    def case(self, small=False):
        return self.make((lambda n: min(n, max(n // 200, 60))) if small else (lambda n: n))


TABLE: dict[str, Workload] = {}


def add(name, make, tracked=False, **targets):
    TABLE[name] = Workload(make, targets, tracked)


def close(found, expected, tolerance=1e-8):
    """Assert agreement relative to the largest expected value."""
    scale = np.abs(expected).max()
    np.testing.assert_allclose(np.ravel(found), np.ravel(expected), rtol=0, atol=tolerance * scale)


def sklearn_model(name, **settings):
    import sklearn.linear_model

    return getattr(sklearn.linear_model, name)(**settings)
