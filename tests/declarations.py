"""Finds the compiled signatures that nobody declared, and writes the lines that would."""

import functools
import sys

from numba import types

from fastreg.jit import signatures
from fastreg.jit.decorators import ENTRY_POINTS, _widen
from fastreg.jit.signatures import Signature, _alternatives, _hints


def reached():
    """The signatures of fastreg's kernels that this process has compiled or loaded."""
    ours = (each for each in ENTRY_POINTS if each.py_func.__module__.startswith("fastreg."))
    return {Signature(dispatcher, kinds) for dispatcher in ours for kinds in dispatcher.overloads}


def home_of(signature):
    """The most specific package among those of the kernel and its named tuples."""
    own = signatures.package_of(signature.dispatcher.py_func.__module__)
    models = sorted(name for name in signature.packages if name.startswith("fastreg.models."))
    return own if own in models or not models else models[0]


def _names(home):
    """The types that have a name in the vocabulary, or in a package's declarations."""
    modules = ("fastreg.jit.signatures", "fastreg.data.signatures", f"{home}.signatures")
    return [
        (name, kinds[0])
        for module in modules
        for name, value in vars(sys.modules.get(module, signatures)).items()
        if name.isupper() and name[0] != "_" and len(kinds := _alternatives(value)) == 1
    ]


def spell(kind, names, borrowed):
    for name, known in names:
        if kind == (_widen(known) if borrowed else known):
            return name
    if isinstance(kind, types.BaseNamedTuple):
        parts = keywords(kind.instance_class, kind, names, borrowed)
        return f"fields({', '.join([kind.instance_class.__name__, *parts])})"
    if isinstance(kind, types.BaseTuple):
        return f"({', '.join(spell(part, names, borrowed) for part in kind)},)".replace(",)", ")")
    if isinstance(kind, types.Array):
        plain = kind.layout == "C" or (borrowed and kind.ndim == 2)
        options = f', "{kind.layout}"' * (not plain)
        options += ", readonly=True" * (not kind.mutable and not borrowed)
        return f'array("{kind.dtype}", {kind.ndim}{options})'
    return {"int64": "int", "float64": "float", "bool": "bool"}.get(str(kind), f"types.{kind}")


def keywords(owner, kinds, names, borrowed=False):
    return [
        f"{name}={spell(kind, names, borrowed or 'borrowed' in getattr(hint, '__metadata__', ()))}"
        for (name, hint), kind in zip(_hints(owner).items(), kinds, strict=True)
        if _alternatives(hint) != [kind]
    ]


def line_for(signature):
    home = home_of(signature)
    parts = keywords(signature.dispatcher.py_func, signature.kinds, _names(home))
    return f"{home.replace('.', '/')}/signatures.py: takes({', '.join([signature.name, *parts])})"


@functools.cache
def _declared():
    return set(signatures.declared())


def undeclared_lines(found):
    return sorted(set(map(line_for, found - _declared())))
