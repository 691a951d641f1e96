"""What all result records share."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import numpy as np

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Pickle the class as ``fastreg.Name``, so that moving it never breaks a stored model."""
    cls.__module__ = "fastreg"
    return cls


def _describe(self: Any) -> str:
    with np.printoptions(threshold=12, edgeitems=2, precision=5):
        shown = (field.name for field in dataclasses.fields(self) if field.repr)
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in shown)})"


def _stored_fields(self: Any) -> dict[str, Any]:
    return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def record(cls: Class) -> Class:
    """A frozen, public dataclass that pickles its fields and nothing that it has cached."""
    for name, method in (("__repr__", _describe), ("__getstate__", _stored_fields)):
        if name not in vars(cls):
            setattr(cls, name, method)
    dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    return public(cls)
