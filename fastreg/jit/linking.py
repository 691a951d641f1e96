"""How helpers become part of a kernel.

Numba optimises and emits every function by itself, at each level of the call tree, which triples
the time to compile. Here a helper is only typed and lowered. Its code is linked once into each
kernel that reaches it, and optimised there.
"""

from typing import Any

import llvmlite.binding as llvm

from fastreg.jit.numba_private import Flags, JITCodeLibrary, compile_extra, cpu_target, rtsys


class HelperLibrary(JITCodeLibrary):
    """LLVM code that is linked and optimised only as part of a kernel."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.callees: dict[Any, None] = {}
        """All that it reaches, callers first: a function is linked only once something calls it."""

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:  # Every kernel links this itself, last.
            self.callees[library] = None

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and not function.linkage:
                function.linkage = "linkonce_odr"  # Dropped once it has been inlined.
        self._final_module = llvm.parse_assembly(str(module))

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


def compile_helper(body: Any, kinds: tuple[Any, ...], allocates: bool, inlined: bool) -> Any:
    """Type and lower a function for these argument types. Its library is a `HelperLibrary`."""
    flags = Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.nrt, flags.forceinline = "numpy", allocates, inlined
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = HelperLibrary(body.__name__)
    return compile_extra(typing, target, body, kinds, None, flags, {}, library=library)
