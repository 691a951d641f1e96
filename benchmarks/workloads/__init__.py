"""The one table of workloads, which asv, pytest-benchmark and `compare` all read.

Importing it needs only fastreg's own dependencies: each other peer is imported when it is called.
"""

from . import (  # noqa: F401
    descent,
    glm,
    inference,
    lasso,
    least_squares,
    local,
    many,
    penalties,
    sparse,
    streams,
    sweep,
    tables,
    throughput,
)
from .case import TABLE

__all__ = ["TABLE"]
