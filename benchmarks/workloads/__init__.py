"""The one table of workloads, which asv, pytest-benchmark and `compare` all read.

Importing it needs only fastreg's own dependencies: each other peer is imported when it is called.
"""

from . import descent, lasso, least_squares, local, sweep, throughput  # noqa: F401
from .case import TABLE

__all__ = ["TABLE"]
