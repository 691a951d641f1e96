"""A projection, not a measurement, of a call's speed-up on more cores than the machine has.

The call runs on one thread, cut into the tasks that it would have on those cores. Each large kernel
call is then credited with the speed-up that its count of tasks allows, and all the rest stays
serial. Tasks are taken to be equal, and memory to keep up, so the figure is an upper estimate.
"""

import contextlib
import heapq
import math
import sys
import time
import types
from collections import Counter
from unittest import mock

from numba.extending import is_jitted

from fastreg.jit import decorators, layer, threads

REGION_SECONDS = 2e-5  # To start and join the threads, for each parallel loop.


def _loop_lengths(twin, arguments):
    """The tasks in each of a kernel's loops, from running its Python with the helpers left out."""
    function, lengths = twin.py_func, []
    scope = {
        name: (lambda *_: 0) if isinstance(value, decorators._Helper) else value
        for name, value in function.__globals__.items()
    }
    scope["prange"] = lambda count: lengths.append(count) or ()
    types.FunctionType(function.__code__, scope)(*arguments)
    return [length for length in lengths if length]


class _Clock:
    """Stands in for the threads, and keeps the time that the call would have taken."""

    def __init__(self, cores):
        self.cores, self.saved, self.compiled, self.own = cores, 0.0, 0.0, 0.0
        self.projected = Counter()  # By kernel.

    def now(self):
        return time.thread_time() - self.own - self.saved

    def timed(self, dispatcher):
        def call(*arguments):
            start = time.thread_time()
            result = dispatcher(*arguments)
            self.compiled += (seconds := time.thread_time() - start)
            self.projected[dispatcher.__name__] += seconds
            return result

        return call

    def run(self, serial, _, arguments, cores):
        start = time.thread_time()
        result = serial(*arguments)
        end = time.thread_time()
        lengths, projected = _loop_lengths(serial, arguments), end - start
        if lengths and self.cores > 1:
            shares = [math.ceil(length / self.cores) / length for length in lengths]
            projected = projected * sum(shares) / len(shares) + REGION_SECONDS * len(shares)
        self.saved += end - start - projected
        self.compiled += projected
        self.projected[serial.__name__] += projected
        self.own += time.thread_time() - end
        return result

    def map_threads(self, function, items):
        """Jobs go to the first free thread, but only one thread at a time runs Python."""
        cores, start, compiled, results = self.cores, self.now(), self.compiled, []
        ends = [0.0] * max(1, min(cores, len(items)))
        self.cores = cores // len(ends)
        for item in items:
            began = self.now()
            results.append(function(item))
            heapq.heapreplace(ends, ends[0] + self.now() - began)
        self.cores, in_turn = cores, self.now() - start
        self.saved += in_turn - max(*ends, in_turn - (self.compiled - compiled))
        return iter(results)


def _run_once(call, cores):
    clock = _Clock(cores)
    with contextlib.ExitStack() as stack:

        def patch(owner, name, value):
            stack.enter_context(mock.patch.object(owner, name, value))

        patch(threads, "thread_count", lambda: clock.cores)
        patch(threads._budget, "limit", cores)
        patch(threads, "map_threads", clock.map_threads)
        patch(layer, "run", clock.run)
        for module in [m for name, m in sys.modules.items() if name.startswith("fastreg.")]:
            for name, value in list(vars(module).items()):
                if is_jitted(value):
                    patch(module, name, clock.timed(value))
                elif isinstance(value, decorators.kernel) and is_jitted(value.serial):
                    patch(value, "serial", clock.timed(value.serial))
        start = clock.now()
        call()
        return clock.now() - start, clock.projected


def project(call, cores, repeats=3):
    """The seconds on one thread, the projected seconds on the cores, and those by kernel."""
    with threads.threaded_from(math.inf):
        call()
    alone = min(_run_once(call, 1)[0] for _ in range(repeats))
    seconds, by_kernel = min((_run_once(call, cores) for _ in range(repeats)), key=lambda r: r[0])
    return alone, seconds, by_kernel
