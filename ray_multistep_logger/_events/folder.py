"""The event files of one folder. Stored bytes are never cut, and nothing follows a torn record.

Every method here waits for storage, and so runs in a store's thread.
"""

import re
import time
import uuid
from contextlib import suppress
from typing import NamedTuple

from .. import _limits
from .._storage.location import Location
from .._trouble import Trouble
from .records import version_record, whole_records

SUFFIX = ".multistep"
_STAMP = re.compile(r"events\.out\.tfevents\.(\d{10})(\.|$)")


class Records(NamedTuple):
    data: bytes
    whole: bool = False  # they mean something only together, so a torn write repeats them all
    if_history: bool | None = None  # write them only if the folder had, or had not, earlier files


class Folder:
    def __init__(self, location: Location, trouble: Trouble) -> None:
        self._location = location
        self._trouble = trouble
        self._appends = not location.is_object_store()
        self._has_history: bool | None = None
        self._stamp = 0
        self._file: Location | None = None
        self._opening = b""  # its first record
        self._size = 0  # of that file, after the last write that succeeded
        self._left: list[Records] | None = None  # of the write under way

    def write(self, parts: list[Records]) -> None:
        """After a failure, call it again with the same parts."""
        if self._has_history is None:
            self._look_at_earlier_files()
        is_retry = self._left is not None
        if self._left is None:
            self._left = [part for part in parts if part.if_history in (None, self._has_history)]
        if self._appends:
            try:
                self._append(self._left)
            except NotImplementedError:
                self._appends = False
        if not self._appends:
            self._replace(self._left, is_retry)
        self._left = None

    def _look_at_earlier_files(self) -> None:
        self._has_history = True  # if it cannot be listed, it may still be written to
        with suppress(OSError):
            names = [name for name in self._location.names() if "tfevents" in name]
            self._has_history = bool(names)
            self._stamp = max((int(m[1]) for m in map(_STAMP.match, names) if m), default=0)

    def _append(self, parts: list[Records]) -> None:
        if self._file and (found := self._file.size()) != self._size:
            if found < self._size:
                self._warn_removed()
            else:  # the last try was torn
                opening = 0 if self._size else len(self._opening)
                parts = self._left = _after(parts, max(0, found - self._size - opening))
            self._file = None
        if parts:
            file = self._file or self._begin_file()
            if not self._size:
                file.make_parent()
            data = [b"" if self._size else self._opening, *(part.data for part in parts)]
            file.append(*data)
            self._size += sum(map(len, data))

    def _replace(self, parts: list[Records], is_retry: bool) -> None:
        """Put the last file again, longer. A retry keeps its name, so that nothing is doubled."""
        if self._size > _limits.REWRITE_BYTES and not is_retry:
            self._file = None
        earlier = self._file.read()[: self._size] if self._file and self._size else b""
        if self._file and len(earlier) < self._size:
            self._warn_removed()
            self._file, earlier = None, b""
        file = self._file or self._begin_file()
        data = b"".join([earlier or self._opening, *(part.data for part in parts)])
        file.put(data)
        self._size = len(data)

    def _begin_file(self) -> Location:
        """Readers go by name, so a new file must sort last even if the clock has gone back."""
        self._stamp = max(int(time.time()), self._stamp + 1)
        name = f"events.out.tfevents.{self._stamp:010d}.{uuid.uuid4().hex[:12]}{SUFFIX}"
        self._file, self._opening, self._size = self._location.child(name), version_record(2), 0
        return self._file

    def _warn_removed(self) -> None:
        self._trouble.warn_once(
            "removed",
            f"the event file in {self._location.path} was removed, with the points in it. "
            "Later points go to a new one.",
        )


def _after(parts: list[Records], written: int) -> list[Records]:
    """Give what is left to write, when a file has the first `written` bytes of the parts."""
    for index, part in enumerate(parts):
        if written < len(part.data):
            kept = 0 if part.whole else whole_records(part.data[:written])
            return [part._replace(data=part.data[kept:]), *parts[index + 1 :]]
        written -= len(part.data)
    return []
