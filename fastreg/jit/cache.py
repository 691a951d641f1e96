"""A disk cache for compiled kernels that is safe to share, truncate or lose.

Numba's own cache ignores JIT options and helpers in other files, races on its index, and raises
when it cannot read or write. Here each compiled signature is one checksummed file, renamed into
place, and named after all the source that it can reach. A fault means compiling again and no more.

Numba has no public hook for this; tests/jit/test_host.py covers the private names used.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from fastreg.jit.numba_private import CompileResult, NullCache, dumps, user_cache_dir

_HOME = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from (fastreg[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = 32


def _fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


_BUILD = _fingerprint(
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
    if numba.config.CACHE_DIR:
        roots = [Path(numba.config.CACHE_DIR)]
    else:
        roots = [_HOME / "__pycache__", Path(user_cache_dir("numba", appauthor=False))]
    return [root / f"fastreg-{_BUILD}" for root in roots]


@functools.cache
def _sources(module: str) -> frozenset[str | None]:
    """A fingerprint of a loaded module, and of each of ours that it imports, however indirectly.

    It is None for a module with no source, as in a frozen application.
    """
    loader = getattr(sys.modules[module].__spec__, "loader", None)
    source = loader.get_source(module) if loader and hasattr(loader, "get_source") else None
    found = {None if source is None else _fingerprint(source)}
    for parent, names in _IMPORT.findall(source or ""):
        if hasattr(sys.modules.get(parent), "__path__"):  # A package, so the names are modules.
            imported = [f"{parent}.{name}" for name in re.findall(r"\w+", names)]
        else:
            imported = [parent]
        found.update(*(_sources(name) for name in imported if name in sys.modules))
    return frozenset(found)


def _tuple_modules(kinds: Any) -> Iterator[str]:
    """Where the named tuples among these types are defined, with the bodies that they select."""
    for kind in kinds:
        if isinstance(kind, numba.types.BaseTuple):
            yield from _tuple_modules(kind)
        if isinstance(kind, numba.types.BaseNamedTuple):
            yield kind.instance_class.__module__


class KernelCache(NullCache):
    """The cache of one variant of one kernel."""

    def __init__(self, name: str, module: str) -> None:
        # Read at import, so that an upgrade under a running process cannot relabel its old code.
        self._name, self._sources = name, _sources(module)

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        sources = self._sources.union(*map(_sources, _tuple_modules(signature)))
        if None in sources:  # Nothing would tell stale code from current.
            return []
        key = _fingerprint(
            sorted(sources, key=str), str(signature), context.codegen().magic_tuple()
        )
        return [folder / f"{self._name}-{key}" for folder in _folders()]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for path in self._paths(sig, target_context):
            with contextlib.suppress(OSError):
                stored = path.read_bytes()
                payload = stored[_CHECKSUM_BYTES:]
                if stored[:_CHECKSUM_BYTES] == hashlib.sha256(payload).digest():
                    return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # Addresses in this process.
            return
        payload = dumps(cres._reduce())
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
