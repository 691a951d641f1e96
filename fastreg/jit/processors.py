"""What code is compiled for, and whose code this processor can run."""

import platform
from typing import NamedTuple

from llvmlite.binding import get_host_cpu_name
from numba import config

from fastreg.jit.numba_private import get_host_cpu_features


class Target(NamedTuple):
    """A processor model or an instruction level, in LLVM's words."""

    name: str
    features: str

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make a new process compile for it."""
        return {"NUMBA_CPU_NAME": self.name, "NUMBA_CPU_FEATURES": self.features}


_V3 = (
    "+cx16,+sahf,+popcnt,+sse3,+ssse3,+sse4.1,+sse4.2,"
    "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
)
_V4 = f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"

LEVELS = (
    (Target("x86-64-v3", _V3), Target("x86-64-v4", _V4))
    if platform.machine().lower() in ("x86_64", "amd64")
    else (Target("generic", ""),)
)
"""The instruction levels of this architecture, each of which serves many processor models."""


def level_of(processor: Target) -> Target | None:
    """The level whose code this processor can run, and can mix with code of its own."""
    offered = set(processor.features.split(","))
    for level in LEVELS:
        needed = set(filter(None, level.features.split(",")))
        # AVX-512 sets the width of vectors, on which all kernels and their callers must agree.
        if needed <= offered and ("+avx512f" in needed) == ("+avx512f" in offered):
            return level
    return None


TARGET = Target(
    get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME,
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES,
)
"""What this process compiles for."""

LOADABLE = [TARGET, *filter(None, [level_of(TARGET)])]
"""The targets whose code this process may load."""
