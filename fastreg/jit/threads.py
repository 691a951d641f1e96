"""When a call may use threads without harming the host, and how it stays interruptible."""

import contextlib
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numba

from fastreg.jit.numba_private import global_compiler_lock

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in vectorised multiply-adds, of which a core does about 1e10 a second.
PARALLEL_WORK = 3e6
CALL_WORK = 4e9  # Ctrl-C waits for the running kernel, so no call does much more than this.


def _born_of_fork() -> bool:
    """Whether Linux flags this process as forked without exec, perhaps before our import."""
    with contextlib.suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        return bool(flags & 0x40)
    return False


class _Process:
    serial_only = os.environ.get("FASTREG_SERIAL", "0") not in ("", "0")
    forked = _born_of_fork()  # GNU OpenMP kills a forked child that enters a parallel region.
    layer = ""


class _Worker(threading.local):
    cancelled: threading.Event | None = None
    parallel_work = PARALLEL_WORK


_worker = _Worker()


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

    Setting ``FASTREG_SERIAL=1`` before the import does the same.

    Parameters
    ----------
    serial : bool, default True
        False lets large calls use threads again.

    Examples
    --------
    >>> import fastreg
    >>> fastreg.set_serial()
    >>> fastreg.set_serial(False)
    """
    _Process.serial_only = bool(serial)


def may_use_threads() -> bool:
    """Whether the caller may enter a parallel kernel. The first yes starts Numba's pool."""
    if _Process.serial_only or _Process.forked or numba.config.NUMBA_NUM_THREADS == 1:
        return False
    if threading.current_thread() is not threading.main_thread():
        return False
    if not _Process.layer:
        # Starting the pool fixes multiprocessing's start method, which is the host's to choose.
        start_method = multiprocessing.get_start_method(allow_none=True)
        numba.get_num_threads()
        multiprocessing.set_start_method(start_method, force=True)
        _Process.layer = numba.threading_layer()
    # Workqueue aborts the process when two threads enter it, and the host may be using it too.
    return _Process.layer != "workqueue" or threading.active_count() == 1


def should_thread(work: float) -> bool:
    """Whether a kernel call of this size should take its parallel twin."""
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
    """Map in order over Python threads, for jobs that each make many kernel calls."""
    if len(items) < 2 or not may_use_threads():
        yield from map(function, items)
        return
    cancelled = threading.Event()

    def run(item: Item) -> Result:
        _worker.cancelled = cancelled
        return function(item)

    with ThreadPoolExecutor(numba.get_num_threads()) as pool:
        try:
            yield from pool.map(run, items)
        finally:
            cancelled.set()


def spans(count: int, work_each: float, at_least: int = 1) -> list[slice]:
    """Cut `count` items into near-equal runs, each short enough for one kernel call."""
    calls = min(int(count * work_each / CALL_WORK), count // at_least - 1) + 1
    if calls <= 1:
        return [slice(0, count)]
    return [slice(count * i // calls, count * (i + 1) // calls) for i in range(calls)]


def paced(count: int, worst_work_each: float, unit: int) -> Iterator[slice]:
    """Like `spans`, for items of unknown cost: runs, in multiples of `unit`, follow the clock."""
    start, units = 0, max(2, int(CALL_WORK / 4 / worst_work_each / unit))
    while start < count:
        began, stop = time.perf_counter(), min(start + units * unit, count)
        yield slice(start, stop)
        start = stop
        units = max(2, int(units * min(4.0, 0.1 / (time.perf_counter() - began + 1e-6))))


def task_count(work: float, most: int) -> int:
    """How many tasks to cut work into: a power of two, set by the work and never by the threads.

    Sums are formed per task and added in order, so they have the same bits on any thread count.
    """
    wanted = min(64, most, int(2 * work / PARALLEL_WORK))
    return 1 << (wanted.bit_length() - 1) if wanted > 1 else 1
