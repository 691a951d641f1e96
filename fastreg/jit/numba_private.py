"""Every name that fastreg takes from outside Numba's public interface, checked at import.

If Numba renamed a method that we override, ours would never be called, and nothing would fail:
kernels would just compile on every run. So a missing name stops the import. tests/jit covers what
each is trusted to do.
"""

from typing import Any

import numba

TESTED_VERSIONS = ">=0.68,<0.69"  # As in pyproject.toml.


def _unsupported(lack: object) -> ImportError:
    return ImportError(
        f"fastreg cannot use Numba {numba.__version__}, whose internals differ from those it "
        f"knows ({lack}): upgrade fastreg-kernels, or run: pip install 'numba{TESTED_VERSIONS}'"
    )


try:
    from numba.core import cgutils
    from numba.core.caching import NullCache
    from numba.core.codegen import JITCodeLibrary, JitEngine, get_host_cpu_features
    from numba.core.compiler import CompileResult, Flags, compile_extra
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import CPUDispatcher, cpu_target
    from numba.core.runtime import rtsys
    from numba.core.serialize import dumps
    from numba.core.typing.templates import AbstractTemplate, infer_global, signature
    from numba.misc.appdirs import user_cache_dir
    from numba.np.ufunc import parallel
except ImportError as error:
    raise _unsupported(error) from error

# The attributes that we call or override.
_ATTRIBUTES = {
    CPUDispatcher: "_compile_for_args _insert",
    CompileResult: "_rebuild _reduce type_annotation",
    JITCodeLibrary: "_finalized _get_module_for_linking add_ir_module add_linking_library finalize"
    " get_defined_functions",
    type(rtsys): "initialize library",
    numba.types.float64: "_code",
    global_compiler_lock: "_lock",
    parallel: "NUM_THREADS _is_initialized",
}
# Those that only instances have, beside a method of Numba's that must still use them.
_USES: dict[tuple[Any, str], str] = {
    (CPUDispatcher, "compile"): "_cache load_overload save_overload",
    (JITCodeLibrary, "finalize"): "_final_module _get_module_for_linking",
    (JITCodeLibrary, "get_pointer_to_function"): "_engine",
    (JitEngine, "_load_defined_symbols"): "_defined_symbols",
    (parallel, "_load_threading_functions"): "_get_num_threads _set_num_threads",
}


def _check() -> None:
    for owner, names in _ATTRIBUTES.items():
        for name in names.split():
            if not hasattr(owner, name):
                raise _unsupported(f"{owner} has no {name}")
    for (owner, method), names in _USES.items():
        code = getattr(getattr(owner, method, None), "__code__", None)
        for name in names.split():
            if code is None or name not in code.co_names:
                raise _unsupported(f"{owner.__name__}.{method} does not use {name}")


_check()

__all__ = [
    "AbstractTemplate",
    "CPUDispatcher",
    "CompileResult",
    "Flags",
    "JITCodeLibrary",
    "NullCache",
    "cgutils",
    "compile_extra",
    "cpu_target",
    "dumps",
    "get_host_cpu_features",
    "global_compiler_lock",
    "infer_global",
    "rtsys",
    "signature",
    "user_cache_dir",
]


def numba_thread_count() -> int:
    """`numba.get_num_threads`, without starting Numba's pool or taking its lock across forks."""
    return int(parallel._get_num_threads() if parallel._is_initialized else parallel.NUM_THREADS)


def set_numba_thread_count(count: int) -> None:
    """`numba.set_num_threads`, likewise, once the pool has started."""
    parallel._set_num_threads(count)


def loaded_symbols() -> set[str]:
    """The names of all the functions that Numba has compiled or loaded. The set only grows."""
    symbols: set[str] = cpu_target.target_context.codegen()._engine._defined_symbols
    return symbols


def symbols_of(compiled: Any) -> set[str]:
    """Those of the `loaded_symbols` that came with one compiled signature."""
    return {function.name for function in compiled.library._get_module_for_linking().functions}


bare_compiler_lock = global_compiler_lock._lock  # It can be tried without waiting.
