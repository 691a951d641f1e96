"""When a call may use threads without harming the host, and how it stays interruptible."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from fastreg.jit import host, layer
from fastreg.jit.host import usable_cores as usable_cores
from fastreg.jit.layer import start_pool as start_pool
from fastreg.jit.numba_private import global_compiler_lock, numba_thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in vectorised multiply-adds, of which a core does about 1e10 a second.
PARALLEL_WORK = 3e6
CALL_WORK = 4e9  # Ctrl-C waits for the running kernel, so no call does much more than this.
_CROWD_SECONDS = 0.1  # Callers that overlapped are taken to be busy for this long afterwards.


class _Process:
    serial = {"": None, "0": False}.get(os.environ.get("FASTREG_SERIAL", ""), True)
    forked = host.born_of_fork()  # GNU OpenMP kills a forked child that enters a parallel region.


class _Worker(threading.local):
    cancelled: threading.Event | None = None
    parallel_work = PARALLEL_WORK
    cores = 0  # What `map_threads` has set aside for this thread's job.


class _Budget:
    """The process's cores, shared among the threads that are in large calls."""

    def __init__(self) -> None:
        self._held: dict[object, int] = {}
        self._lock = threading.RLock()  # A signal handler may fit too.
        self._crowd, self._crowded_until = 1, 0.0

    @functools.cached_property
    def limit(self) -> int:
        return host.thread_limit()

    def fair_share(self) -> int:
        """The cores that one more caller could have."""
        crowd = self._crowd if time.monotonic() < self._crowded_until else 1
        return max(1, min(self.limit - sum(self._held.copy().values()), self.limit // crowd))

    def take(self, claim: object, wanted: int) -> int:
        """Hold up to so many cores, and return how many."""
        with self._lock:
            callers, now = len(self._held) + 1, time.monotonic()
            # Busy callers are often between kernels, and soon want their cores back.
            if callers >= self._crowd or now > self._crowded_until:
                self._crowd, self._crowded_until = callers, now + _CROWD_SECONDS
            cores = self._held[claim] = min(wanted, self.fair_share())
        return cores

    def give_back(self, claim: object) -> None:
        self._held.pop(claim, None)


_worker, _budget = _Worker(), _Budget()


def _enter_child() -> None:
    _Process.forked = True
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread's lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=_enter_child,
    )


def set_serial(serial: bool = True) -> None:
    """Keep fastreg's kernels on the calling thread, and never start Numba's thread pool.

    Setting ``FASTREG_SERIAL`` to 1 or 0 before the import does the same as True or False here.

    Parameters
    ----------
    serial : bool, default True
        False lets large calls use threads, even in a spawned worker process, which is otherwise
        serial.

    Examples
    --------
    >>> import fastreg
    >>> fastreg.set_serial()
    >>> fastreg.set_serial(False)
    """
    _Process.serial = bool(serial)


def thread_count() -> int:
    """How many threads a large call from this thread may use, if no other call is running."""
    if _Process.serial or _Process.forked or (_Process.serial is None and host.is_spawned()):
        return 1
    return _worker.cores or min(_budget.limit, numba_thread_count())


def cores_for(work: float) -> int:
    """How many threads a kernel call is likely to get now. No result may depend on it."""
    if work < _worker.parallel_work or (count := thread_count()) == 1 or layer.is_closed():
        return 1
    return _worker.cores or min(count, _budget.fair_share())


def may_use_threads() -> bool:
    """Whether the caller may ask for more threads. The first yes starts Numba's pool."""
    return thread_count() > 1 and bool(start_pool())


def run_large(serial: Callable[..., Result], parallel: Any, *arguments: Any) -> Result:
    """Call one of a kernel's twins, on as many cores as are free."""
    claim = object()
    try:
        cores = _worker.cores or _budget.take(claim, thread_count())
        return layer.run(serial, parallel, arguments, cores)
    finally:
        _budget.give_back(claim)


def should_thread(work: float) -> bool:
    """Whether a kernel call of this size should ask for more threads."""
    stop_if_cancelled()
    return work >= _worker.parallel_work and may_use_threads()


@contextlib.contextmanager
def threaded_from(work: float) -> Iterator[None]:
    """Move this thread's threshold for the parallel twins, to compile or test one kind."""
    before, _worker.parallel_work = _worker.parallel_work, work
    try:
        yield
    finally:
        _worker.parallel_work = before


def beside_blas() -> contextlib.AbstractContextManager[None]:
    """Keep short kernels serial. BLAS's threads spin after a call, and would stall ours."""
    return threaded_from(100 * _worker.parallel_work)


def stop_if_cancelled() -> None:
    """End a `map_threads` worker whose caller has been interrupted."""
    if _worker.cancelled is not None and _worker.cancelled.is_set():
        raise CancelledError


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map in order over Python threads, for jobs that each make many kernel calls.

    With fewer jobs than cores, each job's kernels get an equal share of the cores.
    """
    claim, cancelled = object(), threading.Event()

    def run(item: Item) -> Result:
        _worker.cancelled, _worker.cores = cancelled, cores // workers
        return function(item)

    try:
        if len(items) > 1 and thread_count() > 1 and not _worker.cores:
            cores = _budget.take(claim, thread_count())
            if (workers := min(cores, len(items))) > 1:
                with ThreadPoolExecutor(workers) as pool:
                    try:
                        yield from pool.map(run, items)
                    finally:
                        cancelled.set()
                return
    finally:
        _budget.give_back(claim)
    yield from map(function, items)


def spans(count: int, work_each: float, at_least: int = 1) -> list[slice]:
    """Cut `count` items into near-equal runs, each short enough for one kernel call."""
    calls = min(int(count * work_each / CALL_WORK), count // at_least - 1) + 1
    if calls <= 1:
        return [slice(0, count)]
    return [slice(count * i // calls, count * (i + 1) // calls) for i in range(calls)]


def paced(count: int, worst_work_each: float, unit: int) -> Iterator[slice]:
    """Like `spans`, for items of unknown cost: runs, in multiples of `unit`, follow the clock.

    Each run has a whole number of units for every free core.
    """
    start, units = 0, int(CALL_WORK / 4 / worst_work_each / unit)
    while start < count:
        cores = cores_for((count - start) * worst_work_each)
        units = max(cores, units - units % cores)
        began, stop = time.perf_counter(), min(start + units * unit, count)
        yield slice(start, stop)
        start = stop
        units = int(units * min(4.0, 0.1 / (time.perf_counter() - began + 1e-6)))


def task_count(work: float, most: int) -> int:
    """How many tasks to cut work into: a power of two, set by the work and never by the threads.

    Sums are formed per task and added in order, so they have the same bits on any thread count.
    """
    wanted = min(64, most, int(2 * work / PARALLEL_WORK))
    return 1 << (wanted.bit_length() - 1) if wanted > 1 else 1
