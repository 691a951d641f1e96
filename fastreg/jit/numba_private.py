"""Every name that fastreg takes from outside Numba's public interface.

tests/jit covers what each is trusted to do. Besides these, `decorators` overrides three methods of
`JITCodeLibrary`, and replaces a dispatcher's `_cache` and `_compile_for_args`.
"""

from numba.core import cgutils
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import CompileResult, Flags, compile_extra
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.serialize import dumps
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.misc.appdirs import user_cache_dir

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
    "signature",
    "user_cache_dir",
]
