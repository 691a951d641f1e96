"""The one place that sets Numba's options.

Python calls:
    @kernel      a prange loop, compiled threaded and as a serial twin
    @serial      a loop on one thread

Compiled code calls:
    @allocating  a function that may create arrays
    @helper      one that may not, and so pays for no atomic reference counts
    @inline      a helper that is always inlined
    @by_storage  an inlined helper with other bodies, given by ``@name.of(Storage)``, for when
                 its first argument is that named tuple; also @allocating_by_storage

No function uses fastmath: NaN must reach the sums that reveal it, and twins must agree to the
bit. Vector code is explicit, in `simd`.
"""

import functools
import gc
import inspect
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Generic, ParamSpec, TypeVar, cast

import numba
from numba.extending import lower_builtin
from numpy.typing import NDArray

from fastreg.jit import layer, threads
from fastreg.jit.cache import KernelCache
from fastreg.jit.linking import compile_helper
from fastreg.jit.numba_private import (
    AbstractTemplate,
    CPUDispatcher,
    global_compiler_lock,
    infer_global,
    signature,
)

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])

Array = NDArray[Any]
BORROWED = "borrowed"
Borrowed = Annotated[Array, BORROWED]
"""A user's array. One compiled version serves it read-only or not, and in any 2-D layout."""

if TYPE_CHECKING:
    prange, signed = range, int
else:
    # A parallel loop's index is unsigned, and would turn to float beside a signed integer.
    prange, signed = numba.prange, numba.int64

# The C callback wrapper is never called, and only adds to the time to compile.
_OPTIONS = {"error_model": "numpy", "fastmath": False, "nogil": True, "no_cfunc_wrapper": True}
_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "fusion", "inplace_binop", "numpy", "reduction", "setitem", "stencil"), False
)


def _widen(kind: Any) -> Any:
    if isinstance(kind, numba.types.BaseTuple):
        named = getattr(kind, "instance_class", None)
        return numba.types.BaseTuple.from_types([_widen(k) for k in kind], named)
    if isinstance(kind, numba.types.Array):
        return kind.copy(layout="A" if kind.ndim == 2 else kind.layout, readonly=True)
    return kind


def widened(dispatcher: Any, kinds: Iterable[Any]) -> tuple[Any, ...]:
    """The signature that is compiled for arguments of these types."""
    hints = dispatcher.py_func.__annotations__
    names = inspect.signature(dispatcher.py_func).parameters
    return tuple(
        _widen(kind) if BORROWED in getattr(hints.get(name), "__metadata__", ()) else kind
        for name, kind in zip(names, kinds, strict=True)
    )


def compile_kernel(dispatcher: Any, kinds: tuple[Any, ...]) -> Any:
    """Load or compile one signature."""
    with global_compiler_lock:
        # Compiling makes many objects and frees few, so looking for garbage only costs time.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return dispatcher.compile(kinds)
        finally:
            if collecting:
                gc.enable()


ENTRY_POINTS: list[Any] = []
"""The dispatcher of every kernel that has been imported."""


def _entry_point(function: Any, variant: str, **options: Any) -> Any:
    # Symbols are named after __qualname__, so twins that shared one would replace each other.
    twin = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    twin.__qualname__ = f"{function.__name__}_{variant}"
    twin.__doc__, twin.__annotations__ = function.__doc__, function.__annotations__
    dispatcher = numba.njit(twin, **_OPTIONS, **options)
    if not isinstance(dispatcher, CPUDispatcher):  # NUMBA_DISABLE_JIT is set.
        raise ImportError("fastreg's vector kernels need the JIT: unset NUMBA_DISABLE_JIT")

    def compile_for(*arguments: Any) -> Any:
        """Compile for the widened types, then file that code under the exact ones."""
        exact = tuple(numba.typeof(argument) for argument in arguments)
        kinds = widened(dispatcher, exact)
        with global_compiler_lock:
            code = compile_kernel(dispatcher, kinds)
            if exact not in filed and exact != kinds:
                filed.add(exact)
                dispatcher._insert([kind._code for kind in exact], code, False)
        return code

    # Numba has no public hook for either of these; test_jit.py and test_host.py cover them.
    filed: set[tuple[Any, ...]] = set()
    dispatcher._compile_for_args = compile_for
    dispatcher._cache = KernelCache(twin.__qualname__, function.__module__)
    ENTRY_POINTS.append(dispatcher)
    return dispatcher


class kernel(Generic[P, R]):
    """A prange loop with its serial twin. Call it as ``kernel.sized(work)(arguments)``."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.__doc__ = function.__doc__
        self.serial: Callable[P, R] = _entry_point(function, "serial")
        self.parallel: Callable[P, R] = _entry_point(
            function, "parallel", parallel={**_ONLY_PRANGE, "prange": True}
        )
        self._large = functools.partial(threads.run_large, self.serial, self.parallel)
        layer.own_twins.append(self.parallel)

    def sized(self, work: float) -> Callable[P, R]:
        """The twin to use for this many multiply-adds, here and now."""
        return self._large if threads.should_thread(work) else self.serial


def serial(function: Function) -> Function:
    return cast(Function, _entry_point(function, "serial"))


def declare(function: Any, result_of: Callable[..., Any]) -> None:
    """Let compiled code call `function`, whose result type is `result_of` its argument types."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, kinds: Any, _: Any) -> Any:
            kinds = tuple(map(numba.types.unliteral, kinds))
            result = result_of(*kinds)
            return None if result is None else signature(result, *kinds)

    infer_global(function, numba.types.Function(Template))


class _Helper:
    def __init__(self, function: Callable[..., Any], allocates: bool, inlined: bool) -> None:
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        self._bodies: dict[type | None, Callable[..., Any]] = {None: function}

        @functools.cache
        def compiled(kinds: tuple[Any, ...]) -> Any:
            body = self._bodies.get(getattr(kinds[0], "instance_class", None), self._bodies[None])
            return compile_helper(body, kinds, allocates, inlined)

        def lower(context: Any, builder: Any, called: Any, values: Any) -> Any:
            result = compiled(tuple(called.args))
            context.add_linking_libs([result.library, *result.library.callees])
            returned = context.call_internal(builder, result.fndesc, called, values)
            if context.enable_nrt and not allocates:  # The caller will release what it is given.
                context.nrt.incref(builder, called.return_type, returned)
            return returned

        declare(self, lambda *kinds: compiled(kinds).signature.return_type)
        lower_builtin(self, numba.types.VarArg(numba.types.Any))(lower)

    def of(self, storage: type) -> Callable[[Function], Function]:
        """Give the body to use when the first argument is this named tuple."""

        def register(body: Function) -> Function:
            self._bodies[storage] = body
            return body

        return register

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.__name__} runs only in compiled code")


def allocating(function: Function) -> Function:
    return cast(Function, _Helper(function, allocates=True, inlined=False))


def allocating_by_storage(function: Callable[..., Any]) -> _Helper:
    return _Helper(function, allocates=True, inlined=False)


def helper(function: Function) -> Function:
    return cast(Function, _Helper(function, allocates=False, inlined=False))


def inline(function: Function) -> Function:
    return cast(Function, _Helper(function, allocates=False, inlined=True))


def by_storage(function: Callable[..., Any]) -> _Helper:
    return _Helper(function, allocates=False, inlined=True)
