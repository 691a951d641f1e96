"""A disk cache for compiled kernels that is safe to share, truncate or lose.

Numba's own cache ignores JIT options and helpers in other files, races on its index, and raises
when it cannot read or write. Here each compiled signature is one checksummed file, renamed into
place, and named after all the source that it can reach. A fault means compiling again and no more.

A precompiled wheel holds the same files, compiled for instruction levels.
"""

import contextlib
import functools
import hashlib
import importlib.machinery
import os
import pickle
import platform
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba

from fastreg.jit.numba_private import CompileResult, NullCache, dumps, rtsys, user_cache_dir
from fastreg.jit.processors import LOADABLE, TARGET, Target

_HOME = Path(__file__).parents[1]
_IMPORT = re.compile(r"\nfrom (fastreg[\w.]*) import (\([^)]*\)|.*)")
_CHECKSUM_BYTES = 32
# These decide when kernels run and where they are kept, so an edit to them changes no kernel.
_NO_KERNEL = {f"fastreg.jit.{name}" for name in ("cache", "layer", "numba_private", "threads")}


def _fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


_BUILD = (
    "fastreg-"
    + _fingerprint(
        importlib.machinery.EXTENSION_SUFFIXES[0],  # Python's binary interface, and the system.
        sys.version_info[:2],
        platform.machine(),
        numba.__version__,
        llvmlite.__version__,
        numba.config.BOUNDSCHECK,
        numba.config.OPT,
        numba.config.USING_SVML,
    )
)
_SHIPPED = _HOME / "precompiled" / _BUILD


@functools.cache
def _folders() -> list[Path]:
    """Where to look for compiled code, and to try writing it, in order."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / _BUILD]
    return [_HOME / "__pycache__" / _BUILD, Path(user_cache_dir("numba", appauthor=False)) / _BUILD]


def writable_root() -> Path | None:
    """Where compiled code will be stored, as `NUMBA_CACHE_DIR` would name it."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder.parent
    return None


@functools.cache
def _sources(module: str) -> frozenset[tuple[str, bytes | None]]:
    """A checksum of a loaded module, and of each of ours that it imports, however indirectly.

    It is None for a module with no source, as in a frozen application.
    """
    loader = getattr(sys.modules[module].__spec__, "loader", None)
    source = loader.get_source(module) if loader and hasattr(loader, "get_source") else None
    found = {(module, None if source is None else hashlib.sha256(source.encode()).digest())}
    for parent, names in _IMPORT.findall(f"\n{source}"):
        if hasattr(sys.modules.get(parent), "__path__"):  # A package, so the names are modules.
            imported = {f"{parent}.{name}" for name in re.findall(r"\w+", names)}
        else:
            imported = {parent}
        found.update(*(_sources(name) for name in imported - _NO_KERNEL if name in sys.modules))
    return frozenset(found)


def types_within(kinds: Any) -> Iterator[Any]:
    """These types, and those inside the tuples among them."""
    for kind in kinds:
        yield kind
        if isinstance(kind, numba.types.BaseTuple):
            yield from types_within(kind)


def tuple_modules(kinds: Any) -> set[str]:
    """Where the named tuples among these types are defined, with the bodies that they select."""
    named = numba.types.BaseNamedTuple
    return {k.instance_class.__module__ for k in types_within(kinds) if isinstance(k, named)}


@functools.cache
def announce_compiling() -> None:
    """Tell a person who is waiting, once. A log or a pipe gets nothing."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # No stream, or a closed one.
        if sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"):
            line = "fastreg is compiling. That takes a few seconds for each kind of fit"
            once = ", and happens only once" if writable_root() else ""
            print(f"{line}{once}.", file=sys.stderr, flush=True)


class _Warned:
    unwritable = False


def _warn_unwritable(reason: OSError) -> None:
    if not _Warned.unwritable:
        _Warned.unwritable = True
        warnings.warn(
            f"fastreg cannot store its compiled kernels in {_folders()[-1].parent} "
            f"({reason.strerror}), so every new process will compile them again: set "
            "NUMBA_CACHE_DIR to a folder that you can write to",
            stacklevel=1,
        )


def _pickled(compiled: Any) -> bytes:
    """Numba also stores LLVM code, for compiled callers to inline, and a kernel has none of those.

    That is most of the size, so an outline takes its place, with only the functions' names.
    """
    library, *rest, environments = compiled._replace(type_annotation="")._reduce()
    name, form, (machine_code, _) = library
    # An environment holds a function's Python constants. An empty one would only import its module.
    environments = tuple(each for each in environments if each.consts)
    functions = compiled.library.get_defined_functions()
    outline = "".join(f'define void @"{each.name}"() {{ unreachable }}\n' for each in functions)
    bitcode = llvmlite.binding.parse_assembly(outline).as_bitcode()
    return bytes(dumps(((name, form, (machine_code, bitcode)), *rest, environments)))


class KernelCache(NullCache):
    """The cache of one kernel."""

    def __init__(self, name: str, module: str) -> None:
        # Read at import, so that an upgrade under a running process cannot relabel its old code.
        self._name, self._sources = name, _sources(module)

    def _paths(self, kinds: Any, folders: list[Path], targets: list[Target]) -> list[Path]:
        sources = self._sources.union(*map(_sources, tuple_modules(kinds)))
        if any(checksum is None for _, checksum in sources):  # Stale code would look current.
            return []
        code = _fingerprint(sorted(sources), str(kinds))
        names = [f"{self._name}-{_fingerprint(code, *target)}" for target in targets]
        return [folder / name for folder in folders for name in names]

    def read(self, kinds: Any) -> bytes | None:
        """The stored code for these argument types, if it is there and whole."""
        for path in self._paths(kinds, [*_folders(), _SHIPPED], LOADABLE):
            with contextlib.suppress(OSError):
                stored = path.read_bytes()
                payload = stored[_CHECKSUM_BYTES:]
                if stored[:_CHECKSUM_BYTES] == hashlib.sha256(payload).digest():
                    return payload
        return None

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        payload = self.read(sig)
        if payload is None:
            announce_compiling()
            return None
        # All that stored code needs. Numba's `refresh` would import its whole compiler, and SciPy.
        rtsys.initialize(target_context)
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # Addresses in this process.
            return
        payload, fault = _pickled(cres), None
        for path in self._paths(sig, _folders(), [TARGET]):
            draft = path.with_name(os.urandom(16).hex())
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                os.replace(draft, path)
            except OSError as error:
                fault = error
                with contextlib.suppress(OSError):
                    draft.unlink()
            else:
                return
        if fault:
            _warn_unwritable(fault)
