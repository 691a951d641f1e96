"""The one table of workloads, which asv, pytest-benchmark and `compare` all read."""

from . import descent, lasso, least_squares, local, sweep, throughput  # noqa: F401
from .case import TABLE

TRACKED = [name for name, workload in TABLE.items() if workload.tracked]
