"""Numba's threading layer, which fastreg shares with its host: starting it, and entering it safely.

Any number of threads may enter OpenMP or TBB. Workqueue aborts the process if two do.
"""

import contextlib
import ctypes
import functools
import importlib
import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numba

from fastreg.jit import numba_private

Result = TypeVar("Result")

own_twins: list[Any] = []  # Every kernel's parallel twin.


@contextlib.contextmanager
def _keeping_openmp_count() -> Iterator[None]:
    """Numba sets OpenMP's default count as it starts, though its own loops never use that."""
    try:
        module = importlib.import_module("numba.np.ufunc.omppool")
        # A library's handle also finds what it links to, except on Windows.
        openmp = ctypes.CDLL("vcomp140" if sys.platform == "win32" else module.__file__)
        restore = functools.partial(openmp.omp_set_num_threads, openmp.omp_get_max_threads())
    except (ImportError, OSError, AttributeError):  # There is no OpenMP.
        restore = None
    yield
    if restore:
        restore()


@functools.cache
def start_pool() -> str:
    """Start Numba's threads, leaving the host's settings as they were. Return the layer's name."""
    with numba_private.global_compiler_lock, _keeping_openmp_count():  # A fork waits for the lock.
        # Starting the pool fixes multiprocessing's start method, which is the host's to choose.
        start_method = multiprocessing.get_start_method(allow_none=True)
        numba.get_num_threads()
        multiprocessing.set_start_method(start_method, force=True)
    return str(numba.threading_layer())


def _parallel_loops(symbols: set[str]) -> set[str]:
    """Numba wraps each parallel loop as a gufunc, and launches that or a ufunc from a ".kernel"."""
    wrappers = (name for name in symbols if name.startswith(("__gufunc__", ".kernel.")))
    return {name.rpartition("__gufunc__")[2] for name in wrappers}


class _Workqueue:
    """Who else could enter the workqueue. Ask only with the compiler's lock held."""

    def __init__(self) -> None:
        self._symbols_seen, self.is_shared = 0, False
        self._own: dict[tuple[Any, Any], set[str]] = {}

    def host_has_kernels(self) -> bool:
        """Whether the process holds any parallel loop or ufunc that is not ours."""
        symbols = numba_private.loaded_symbols()
        if not self.is_shared and len(symbols) != self._symbols_seen:
            for twin in own_twins:
                for kinds, compiled in twin.overloads.items():
                    if (twin, kinds) not in self._own:
                        self._own[twin, kinds] = _parallel_loops(numba_private.symbols_of(compiled))
            self.is_shared = bool(_parallel_loops(symbols).difference(*self._own.values()))
            self._symbols_seen = len(symbols)
        return self.is_shared


_workqueue = _Workqueue()


def is_closed() -> bool:
    """Whether the workqueue has been left to the host."""
    return _workqueue.is_shared and threading.active_count() > 1


def _run_on(cores: int, parallel: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    if (before := numba_private.numba_thread_count()) == cores:
        return parallel(*arguments)
    try:
        numba_private.set_numba_thread_count(cores)  # For this thread only.
        return parallel(*arguments)
    finally:
        numba_private.set_numba_thread_count(before)


def run(
    serial: Callable[..., Result],
    parallel: Callable[..., Result],
    arguments: tuple[Any, ...],
    cores: int,
) -> Result:
    """Call the parallel twin on so many cores, or the serial one if that is not safe."""
    if cores > 1 and start_pool() != "workqueue":
        return _run_on(cores, parallel, arguments)
    # The compiler's lock keeps out our other threads, and stops the host from loading a kernel.
    if cores > 1 and numba_private.bare_compiler_lock.acquire(blocking=False):
        try:
            if threading.active_count() == 1 or not _workqueue.host_has_kernels():
                return _run_on(cores, parallel, arguments)
        finally:
            numba_private.bare_compiler_lock.release()
    return serial(*arguments)
