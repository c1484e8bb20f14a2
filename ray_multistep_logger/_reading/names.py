"""The order of names."""

import re
from typing import Any

_NUMBER = re.compile(r"((?<==)[0-9]+\.[0-9]+|[0-9]{1,15})")


def natural_order(name: str) -> list[Any]:
    """Numbers go by their value, and a folder comes just before those in it."""
    parts = _NUMBER.split(name.replace("/", "\0"))
    return [*(float(part) if i % 2 else part for i, part in enumerate(parts)), -1, name]
