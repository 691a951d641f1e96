"""How many threads the machine, the container and the host program allow."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numba


def born_of_fork() -> bool:
    """Whether Linux flags this process as forked without exec, perhaps before our import."""
    with contextlib.suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        return bool(flags & 0x40)
    return False


def is_spawned() -> bool:
    """Whether `multiprocessing` started this process, as it does for loky and Dask too."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's control groups and their parents, any of which may limit it."""
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                for own in (group, *group.parents):
                    yield root / "sys/fs/cgroup" / ("cpu" if controllers else "") / own


def cpu_quota(root: Path = Path("/")) -> float:
    """The processors' worth of time that the process may use, by cgroups of either version."""
    least = math.inf
    for folder in _control_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # No limit is "max", or -1.
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                least = min(least, quota / period if quota > 0 < period else math.inf)
    return least


def usable_cores() -> int:
    """The cores that the process may run on, and has the quota for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cpu_quota()))


def thread_limit() -> int:
    """The most threads for all of this process's calls together."""
    most: int = numba.config.NUMBA_NUM_THREADS
    if "NUMBA_NUM_THREADS" in os.environ:
        return most
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    asked = int(outermost) if outermost.isdecimal() else 0
    return min(asked or most, most, usable_cores())
