"""A disk cache for compiled kernels that is safe to share, truncate or lose.

Numba's own cache ignores JIT options and helpers in other files, races on its index, and raises
when it cannot read or write. Here each compiled signature is one checksummed file, renamed into
place, in a folder named after every kernel source. A fault means compiling again and no more.

Numba has no public hook for this; tests/test_host.py covers the private names used.
"""

import contextlib
import functools
import hashlib
import importlib.resources
import os
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir  # Where Numba itself falls back to.

_HOME = Path(__file__).parent
_FILES = sorted(importlib.resources.files(__package__).iterdir(), key=str)
_SOURCES = [file.read_bytes() for file in _FILES if file.name.endswith(".py")]
_CHECKSUM_BYTES = 32


def _fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


# Read at import, so that an upgrade under a running process cannot relabel its old code.
_BUILD = _fingerprint(
    _SOURCES,
    sys.version,
    numba.__version__,
    llvmlite.__version__,
    np.__version__,
    numba.config.BOUNDSCHECK,
    numba.config.OPT,
)


@functools.cache
def _folders() -> list[Path]:
    """Where to look for compiled code, and to try writing it, in order."""
    if not _SOURCES:  # A frozen application: nothing would tell stale code from current.
        return []
    if numba.config.CACHE_DIR:
        roots = [Path(numba.config.CACHE_DIR)]
    else:
        roots = [_HOME / "__pycache__", Path(user_cache_dir("numba", appauthor=False))]
    return [root / f"fastreg-{_BUILD}" for root in roots]


class KernelCache(caching.NullCache):
    """The cache of one variant of one kernel."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        key = _fingerprint(str(signature), context.codegen().magic_tuple())
        return [folder / f"{self._name}-{key}" for folder in _folders()]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for path in self._paths(sig, target_context):
            with contextlib.suppress(OSError):
                stored = path.read_bytes()
                payload = stored[_CHECKSUM_BYTES:]
                if stored[:_CHECKSUM_BYTES] == hashlib.sha256(payload).digest():
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # Addresses in this process.
            return
        payload = serialize.dumps(cres._reduce())
        for path in self._paths(sig, cres.target_context):
            draft = path.with_name(uuid.uuid4().hex)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                os.replace(draft, path)
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
            else:
                return
