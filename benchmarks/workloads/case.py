"""What a workload is, and the table that holds them all."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace


@dataclass
class Case:
    """A call of ours and its rivals, on data that is already made.

    `verify(ours)` asserts that our answer is right, and `accepts(theirs)` says whether a peer's is.
    Where old releases promised less, `verify_any_release` holds them to that, so asv can run them.
    A peer is a call, or a list of calls at falling tolerances, the first accepted being timed.
    `limits` are the bare BLAS work that the job needs, timed where a peer is within 2×.
    """

    ours: Callable
    verify: Callable
    peers: dict = field(default_factory=dict)
    accepts: Callable = lambda result: True
    limits: dict = field(default_factory=dict)
    verify_any_release: Callable | None = None

    def for_any_release(self):
        return replace(self, verify=self.verify_any_release or self.verify)


@dataclass(frozen=True)
class Workload:
    """`make(size)` builds the case; `size` shrinks a row or column count for quick runs.

    `targets` gives the least ratio to a named peer, or to the fastest as "best".
    """

    make: Callable
    targets: dict

    def case(self, small=False):
        return self.make((lambda n: min(n, max(n // 200, 60))) if small else (lambda n: n))


TABLE: dict[str, Workload] = {}


def add(name, make, **targets):
    assert name not in TABLE, f"two workloads are named {name!r}"
    TABLE[name] = Workload(make, targets)
