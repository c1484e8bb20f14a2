"""Numbers in a table's column."""

import math
from collections.abc import Sequence
from typing import Any


def to_texts(values: Sequence[Any]) -> list[str]:
    """Give floats four digits, or up to eight if that is what tells them apart."""
    floats = {value for value in values if isinstance(value, float) and math.isfinite(value)}
    enough = (n for n in range(4, 8) if len({_to_text(v, n) for v in floats}) == len(floats))
    digits = next(enough, 8)
    return [_to_text(value, digits) for value in values]


def _to_text(value: Any, digits: int) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if 1e4 <= abs(value) < 1e12:
        return f"{value:,.{max(digits, len(str(round(abs(value)))))}g}"
    return f"{value:.{digits}g}"
