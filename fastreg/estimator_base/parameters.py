"""An estimator's parameters, declared once as annotated attributes."""

import dataclasses
import inspect
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type[Any])


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def with_parameters(cls: Class) -> Class:
    """Give a class the `__init__` that a dataclass would have, which only stores its arguments.

    The class does not become a dataclass, because Dask and others would then take its parameters
    for its whole state, and mistake one fitted model for another.
    """
    annotations = inspect.get_annotations(cls)
    declared = {name: vars(cls)[name] for name in annotations if name in vars(cls)}
    inherited = (vars(base)["_parameters"] for base in cls.__mro__ if "_parameters" in vars(base))
    own = {"__annotations__": annotations, "__module__": cls.__module__}
    stand_in = type(cls.__name__, tuple(inherited), own | declared)
    cls._parameters = dataclasses.dataclass(stand_in)
    for name in ("__init__", *declared):
        setattr(cls, name, getattr(cls._parameters, name))
    return cls
