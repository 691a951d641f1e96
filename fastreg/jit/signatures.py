"""The argument types that each kernel is called with, so that it can be compiled ahead of time.

Each package declares them in its `signatures.py`, which no fit imports::

    takes(fit_small, X=DESIGNS, y=F2, weights=F1, packed=F2, solution=F3)

`F2` is a float64 array of two dimensions. `I` is int64, `U` is uint32 and `B` is bool. A tuple
stands for a tuple, and `fields` for a named one. A list holds alternatives, and every combination
is compiled. Leave out what an annotation already says: numbers, and tuples of numbers.
"""

import importlib.util
import inspect
import itertools
import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from fastreg.jit.cache import tuple_modules
from fastreg.jit.decorators import widened

Kind = Any
"""A Numba type, `int`, `float`, `bool`, a tuple of kinds, or a list of alternative kinds."""

_NUMBERS = {int: types.int64, float: types.float64, bool: types.boolean}


def array(dtype: str, ndim: int, layout: str = "C", readonly: bool = False) -> Kind:
    """The layout is "C", "F", or "A" for any strides. A `Borrowed` array needs neither option."""
    return types.Array(from_dtype(np.dtype(dtype)), ndim, layout, readonly=readonly)


F1, F2, F3, F4 = (array("float64", ndim) for ndim in (1, 2, 3, 4))
I1, I2 = array("int64", 1), array("int64", 2)
U1, U2 = array("uint32", 1), array("uint32", 2)
B1 = array("bool", 1)


def _alternatives(kind: Kind) -> list[Any]:
    """Every Numba type that a kind or an annotation stands for: none, if it leaves that open."""
    if isinstance(kind, types.Type):
        return [kind]
    if isinstance(kind, list):
        return [each for part in kind for each in _alternatives(part)]
    if isinstance(kind, tuple):
        return _tuples(kind)
    if getattr(kind, "__origin__", None) is tuple:
        return _tuples(kind.__args__)
    if isinstance(kind, type) and hasattr(kind, "_fields"):
        return _tuples([kind.__annotations__.get(name) for name in kind._fields], kind)
    return [known for number, known in _NUMBERS.items() if kind is number]


def _tuples(parts: Any, named: type | None = None) -> list[Any]:
    combinations = itertools.product(*map(_alternatives, parts))
    return [types.BaseTuple.from_types(list(each), named) for each in combinations]


def _hints(owner: Any) -> dict[str, Any]:
    """The annotations of a function's parameters or a named tuple's fields, in order."""
    return {name: each.annotation for name, each in inspect.signature(owner).parameters.items()}


def _complete(owner: Any, given: Mapping[str, Kind]) -> list[list[Any]]:
    hints = _hints(owner)
    kinds = {name: _alternatives(kind) for name, kind in {**hints, **given}.items()}
    if unknown := sorted(given.keys() - hints.keys()):
        raise TypeError(f"{owner.__name__} has no {', '.join(unknown)}: update its declaration")
    if untyped := [name for name in hints if not kinds[name]]:
        raise TypeError(f"the declaration of {owner.__name__} needs {', '.join(untyped)}")
    return list(kinds.values())


def fields(named: type, /, **kinds: Kind) -> Kind:
    """A named tuple, with the types of its fields."""
    return _tuples(_complete(named, kinds), named)


class Signature(NamedTuple):
    dispatcher: Any
    kinds: tuple[Any, ...]

    @property
    def name(self) -> str:
        return str(self.dispatcher.py_func.__name__)

    @property
    def label(self) -> str:
        """What names it to another process. Twins sort together."""
        return f"{self.dispatcher.py_func.__module__}.{self.name}{self.kinds} {self.is_parallel}"

    @property
    def is_parallel(self) -> bool:
        return "parallel" in self.dispatcher.targetoptions

    @property
    def packages(self) -> set[str]:
        """Those that define the kernel and its named tuples."""
        return set(
            map(package_of, {self.dispatcher.py_func.__module__, *tuple_modules(self.kinds)})
        )


def package_of(module: str) -> str:
    """The package whose `signatures.py` covers a module."""
    return ".".join(module.split(".")[: 3 if module.startswith("fastreg.models.") else 2])


_DECLARED: dict[Signature, None] = {}


def takes(kernel: Any, /, **kinds: Kind) -> None:
    """Declare the types of a kernel's arguments. Do it again to add other combinations."""
    twins = (kernel.serial, kernel.parallel) if hasattr(kernel, "serial") else (kernel,)
    for combination in itertools.product(*_complete(twins[0].py_func, kinds)):
        for twin in twins:
            _DECLARED[Signature(twin, widened(twin, combination))] = None


def declaring_modules() -> list[str]:
    models = pkgutil.iter_modules(importlib.import_module("fastreg.models").__path__)
    packages = ["data", "core", *(f"models.{model.name}" for model in models)]
    names = (f"fastreg.{package}.signatures" for package in packages)
    return [name for name in names if importlib.util.find_spec(name)]


def declared() -> list[Signature]:
    """Every declared signature. Neighbours share helpers."""
    for module in declaring_modules():
        importlib.import_module(module)
    return sorted(_DECLARED, key=lambda each: each.label)
