"""Plain errors for scikit-learn's feature selectors, which take each column for one coefficient.

They have no hook for this, so the estimator looks at who is calling it.
"""

import sys
from typing import Any

from fastreg.data.arrays import as_frame
from fastreg.data.encoding import Encoding
from fastreg.data.frames import is_categorical
from fastreg.feedback import outside_caller

_SELECTORS = "sklearn.feature_selection"
_ENCODE = "encode X first with OneHotEncoder or pandas.get_dummies"


def _selector_locals() -> dict[str, Any]:
    """The variables of a selector's `fit`, if that is calling through scikit-learn alone."""
    frame = outside_caller()[0] if _SELECTORS in sys.modules else None
    while frame is not None and (module := frame.f_globals.get("__name__", "")).startswith(
        "sklearn"
    ):
        if module.startswith(_SELECTORS) and frame.f_code.co_name == "fit":
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def refuse_terms_as_columns(model: object, encoding: Encoding) -> None:
    """SelectFromModel would fail later, on a mismatch of shapes."""
    selector = _selector_locals().get("self")
    is_automatic = getattr(selector, "importance_getter", None) == "auto"
    if (
        is_automatic
        and getattr(selector, "estimator_", None) is model
        and set(encoding.widths) != {1}
    ):
        raise ValueError(
            f"column {next(iter(encoding.levels))!r} has a coefficient for each level: to select "
            'whole columns, pass importance_getter="column_importances_"; to select levels, '
            + _ENCODE
        )


def refuse_categories_as_numbers(model: object) -> None:
    """RFE makes an array of X, in which text fails and a category of numbers is a number."""
    found = _selector_locals()
    selector, frame = found.get("self"), as_frame(found.get("X"))
    if (
        frame is not None
        and hasattr(selector, "step")
        and getattr(selector, "estimator", None) is model
    ):
        for column in filter(is_categorical, frame.iter_columns()):
            raise ValueError(
                f"{type(selector).__name__} turns X into numbers, but column {column.name!r} holds "
                f"categories: {_ENCODE}, or select whole columns with SelectFromModel"
            )
