"""What makes a name public: it pickles as ``fastreg.Name``, wherever its code lives."""

import abc
import copyreg
import dataclasses
import sys
from collections.abc import Collection
from typing import Any, TypeVar, dataclass_transform

import numpy as np

Class = TypeVar("Class", bound=type)


class Public(abc.ABCMeta):
    """The metaclass of records and estimators.

    Setting their `__module__` would pickle them as well, but hide their source from `inspect`.
    """


def _reduce_class(cls: type) -> Any:
    package = sys.modules["fastreg"]
    if cls.__name__ in package.__all__ and getattr(package, cls.__name__) is cls:
        return package._public, (cls.__name__,)
    return cls.__qualname__  # A user's subclass goes by its own name.


copyreg.pickle(Public, _reduce_class)


class Record(metaclass=Public):
    """A result. It pickles its fields, and nothing that it has cached."""

    def _fields(self: Any) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(self)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in self._fields()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A field that was added after the record was stored takes its default."""
        defaults = {
            f.name: f.default for f in self._fields() if f.default is not dataclasses.MISSING
        }
        vars(self).update(defaults | state)

    def _heading(self, hidden: Collection[str] = ()) -> str:
        names = [field.name for field in self._fields() if field.repr and field.name not in hidden]
        with np.printoptions(threshold=12, edgeitems=2, precision=5):
            return f"{type(self).__name__}({', '.join(f'{k}={getattr(self, k)!r}' for k in names)})"

    def __repr__(self) -> str:
        return self._heading()


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def record(cls: Class) -> Class:
    """Make a subclass of `Record` a frozen dataclass."""
    dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    return cls
