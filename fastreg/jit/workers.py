"""Filling the cache from several processes, since Numba compiles on one thread.

They are plain subprocesses, because `multiprocessing` would run the caller's script again.
"""

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fastreg.jit import cache, threads
from fastreg.jit.decorators import compile_kernel
from fastreg.jit.processors import LEVELS, Target
from fastreg.jit.signatures import Signature, declared

_WORTH_A_PROCESS = 4  # Signatures. Each process imports the compiler, and types helpers afresh.
_DONE = "fastreg: compiled\n"


def serve() -> None:
    """Compile the signature that each line of input names."""
    by_label = {each.label: each for each in declared()}
    for line in sys.stdin:
        compile_kernel(*by_label[line.rstrip("\n")])
        print(_DONE, end="", flush=True)


def _run_worker(labels: Iterator[str], environment: dict[str, str]) -> None:
    command = [sys.executable, "-P", "-c", f"import {__name__} as workers; workers.serve()"]
    pipe, said = subprocess.PIPE, list[str]()
    with (
        contextlib.suppress(BrokenPipeError),  # The worker has failed, as its exit code shows.
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment, text=True
        ) as worker,
    ):
        assert worker.stdin
        assert worker.stdout
        for label in labels:
            print(label, file=worker.stdin, flush=True)
            said += itertools.takewhile(_DONE.__ne__, worker.stdout)
    if worker.wait():
        raise RuntimeError(f"a process that was compiling kernels failed:\n{''.join(said)}")


def compile_in_workers(wanted: Sequence[Signature], target: Target) -> None:
    """Store these signatures in the cache, compiled for a target."""
    # In a frozen application or an embedded Python, the executable is some other program.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if not is_python or (root := cache.writable_root()) is None:
        raise RuntimeError(
            "compiling for other processors needs a Python interpreter to start, and a cache to "
            "write to: set NUMBA_CACHE_DIR"
        )
    cache.announce_compiling()
    environment = {
        **os.environ,
        **target.environment,
        "NUMBA_CACHE_DIR": str(root),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path]),
    }
    count = max(1, min(threads.usable_cores(), len(wanted) // _WORTH_A_PROCESS))
    queue = iter(labels := [each.label for each in wanted])
    with ThreadPoolExecutor(count) as pool:
        try:
            list(pool.map(_run_worker, [queue] * count, [environment] * count))
        finally:
            labels.clear()  # After a fault or Ctrl-C, the other workers take no more.


def precompile(names: Sequence[str] = ()) -> None:
    """Store the named kernels, or all, for every instruction level. The wheel is built by this."""
    every = declared()
    if unknown := set(names) - {each.name for each in every}:
        raise ValueError(f"no kernel is named {' or '.join(sorted(unknown))}")
    for level in LEVELS:
        compile_in_workers([each for each in every if not names or each.name in names], level)
