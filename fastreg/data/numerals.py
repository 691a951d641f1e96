"""Columns of numbers that were read as text, and would otherwise be fitted as categories."""

import re
from collections.abc import Iterable
from typing import Any

_NUMERAL = re.compile(
    r"""[-+−(<>~]? \s* [$€£¥₹]? \s* [-+−]?
        (\d+ (,\d\d)* ([.,'’_\s]\d{3})* ([.,]\d*)? | [.,]\d+)  # In any country's grouping.
        ([eE][-+]?\d+)? \s* [%$€£¥₹]? [-)]?""",
    re.VERBOSE,
)
_GAP = re.compile(r"\W*|\#?n\W?a\W?|nan|null|none|missing|unknown|<na>", re.IGNORECASE)
_LEAST_SHARE = 0.8  # Of a column's distinct values, leaving out marks for a gap.


def _parses(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def refuse_numbers_as_text(name: Any, labels: Iterable[str | None]) -> None:
    """Refuse a column of strings, with these distinct values, if it is plainly numbers."""
    levels = [label for label in labels if label is not None]
    if sum(level[:1].isalpha() for level in levels) > len(levels) / 2 + 50:
        return  # A few of these words may mark a gap, but not so many.
    values = [level for level in levels if not _GAP.fullmatch(level.strip())]
    numerals = [value for value in values if _NUMERAL.fullmatch(value.strip())]
    if len(numerals) > _LEAST_SHARE * len(values):
        strays = sorted(set(levels).difference(numerals))
        example = next((text for text in (*strays, *numerals) if not _parses(text)), numerals[0])
        raise ValueError(
            f"column {name!r} holds numbers as text, such as {example!r}: convert it to "
            "numbers or, if its values are levels, give it a categorical dtype"
        )
