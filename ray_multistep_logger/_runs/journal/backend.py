"""All that a journal knows of what it writes to."""

from typing import Protocol

from ..._base.messages import Update

NOTE = "note"
"""The kind of an update whose one item is text, for our own reader: see `Journal`."""


class Backend(Protocol):
    """One run's place in one destination. It raises for no trouble."""

    def write(self, updates: list[Update]) -> None: ...
