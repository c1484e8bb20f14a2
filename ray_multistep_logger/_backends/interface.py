"""All that a journal knows of what it writes to."""

from typing import Any, Protocol

Entry = tuple[str, str, str, Any, Any, bool]
"""Sub-run, key, kind, `new`, `redraw` and `first`: what has happened to one curve.

`new` is the points that no entry has had before. `redraw`, unless empty, is the whole curve from
some step on, which takes the place of what the curve had from there. Both are packed points for
scalars, and lists of items otherwise. `first` tells that the journal has not seen this curve
before: if the back end has one from an earlier process, `new` is a redraw of it.
"""


NOTE = "note"
"""The kind of an entry whose `new` is one text, for our own reader: see `Journal`."""


class Backend(Protocol):
    """One run's place in one destination. It raises for no trouble."""

    def write(self, entries: list[Entry]) -> None: ...
