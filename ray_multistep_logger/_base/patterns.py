"""Keys with `*` in them, as `aggregate`, Train's `reduce` and `read_scalars` take them."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TypeVar

T = TypeVar("T")


def matches(key: str, pattern: str) -> bool:
    """Only * is special: keys may hold brackets and question marks."""
    return fnmatchcase(key, pattern.replace("[", "[[]").replace("?", "[?]"))


def choose(key: str, rules: Mapping[str, T]) -> T | None:
    """An exact key wins, and then the first pattern that matches."""
    if key in rules:
        return rules[key]
    return next((rule for p, rule in list(rules.items()) if "*" in p and matches(key, p)), None)
