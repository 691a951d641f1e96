"""Checks of scalar options, and the limit on how much memory a request may ask for."""

import math
import numbers
import secrets
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from fastreg.feedback import warn
from fastreg.jit.decorators import Array

Choice = TypeVar("Choice")

MAX_ELEMENTS = 2**31
"""The most numbers in any one array that a fit creates: 16 GiB."""


def number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False
) -> float:
    """A finite number from `low` to `high`; with `above`, not `low` itself."""
    if type(value) is not float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}")
        value = float(value)
    if not (low <= value <= high and math.isfinite(value)) or (above and value == low):
        bound = f"above {low:g}" if above else f"at least {low:g}"
        bound += f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be finite and {bound}, not {value!r}")
    return value


def integer(name: str, value: Any, low: int = 1, high: int = 2**62) -> int:
    if type(value) is not int and (
        isinstance(value, bool) or not isinstance(value, numbers.Integral)
    ):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    value = int(value)
    if not low <= value <= high:
        bound = f"at least {low}" if value < low else f"at most {high}"
        raise ValueError(f"{name} must be {bound}, not {value}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if value is not True and value is not False and not isinstance(value, np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: Any, allowed: Collection[Choice]) -> Choice:
    if not (value is None or isinstance(value, str)) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value  # type: ignore[return-value]


def several(
    name: str,
    values: Any,
    low: float = 0.0,
    high: float = math.inf,
    *,
    above: bool = False,
    length: int | None = None,
) -> Array:
    """One `number` or a list of them, as an array. With `length`, one number is repeated."""
    try:
        array = np.array(values, ndmin=1)
        array = array.astype(np.float64, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or a list of numbers, not {values!r}") from None
    if array.ndim != 1 or not len(array):
        raise ValueError(f"{name} must be a number or a flat, non-empty list of numbers")
    for extreme in array.argmin(), array.argmax():  # These find any NaN.
        number(name, array.item(extreme), low, high, above=above)
    if length is None or len(array) == length:
        return array
    if np.ndim(values):
        raise ValueError(f"{name} has {len(array)} values, but {length} are needed")
    return np.full(length, array[0])


PENALTIES = (None, "l2", "l1", "elasticnet")


def optional_penalty(penalty: Any, alpha: Any, l1_ratio: Any) -> tuple[str | None, float, float]:
    """The name, alpha and L1 ratio of an optional penalty.

    Without a name, an `l1_ratio` means the elastic net, and an alpha alone means ridge.
    """
    penalty = choice("penalty", penalty, PENALTIES)
    ratio = None if l1_ratio is None else number("l1_ratio", l1_ratio, 0.0, 1.0)
    if penalty is None:
        penalty = "elasticnet" if ratio is not None else "l2" if alpha is not None else None
    alpha = float(penalty is not None) if alpha is None else number("alpha", alpha)
    if penalty == "elasticnet":
        return penalty, alpha, 0.5 if ratio is None else ratio
    if ratio not in (None, float(penalty == "l1")):
        warn(f"l1_ratio={ratio} has no effect with penalty={penalty!r}", UserWarning)
    return penalty, alpha, float(penalty == "l1")


def is_penalised(penalty: Any, alpha: Any, l1_ratio: Any) -> bool:
    """Whether the unchecked options of `optional_penalty` ask for one."""
    return bool(penalty is not None or l1_ratio is not None if alpha is None else alpha != 0)


def require_room(elements: float, what: str) -> None:
    """Refuse a request for an array past MAX_ELEMENTS, before any work is done."""
    if elements > MAX_ELEMENTS:
        raise ValueError(
            f"{what} would need an array of more than {MAX_ELEMENTS:,} numbers (16 GiB), "
            "which is fastreg's limit"
        )


def seed_from(random_state: Any) -> int:
    """A 63-bit seed from None, an integer, or either kind of NumPy generator."""
    if random_state is None:
        return secrets.randbits(63)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(8)) >> 1
    return integer("random_state", random_state, 0, 2**63 - 1)


def as_grid(alphas: Any, eps: Any) -> tuple[Array, bool]:
    """Falling alphas, and whether they are fractions of a largest one that the data must give."""
    eps = number("eps", eps, 0.0, 1.0, above=True)
    if isinstance(alphas, int | np.integer):
        count = integer("alphas", alphas, 1, 10**6)
        return eps ** np.linspace(0.0, 1.0, count), True
    grid = several("alphas", alphas)
    grid[::-1].sort()
    return grid, False
