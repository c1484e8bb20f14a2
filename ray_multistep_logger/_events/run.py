"""A run's writer, and the restart rule.

A new sender's first point of a key, at step k, supersedes that key's earlier points from k on.
TensorBoard's default server does that by itself. Its Python readers do it tag by tag only while
the file's version is below 2, so such points are wrapped in a block that lowers the version.
(`SessionLog.START` would purge every tag at that step, whatever its axis.)
"""

import struct
import time
from itertools import groupby
from operator import itemgetter

from .._batch import IN_SETUP, POINT, Column, Item, count_points
from .._trouble import Trouble
from . import scalars
from .local import LocalStore
from .location import Location
from .records import event_record, version_record
from .remote import RemoteStore
from .store import Folder, Store

_STEP = struct.Struct("<8xq4x")
_HIGHEST_STEP = 2**63 - 1
_LATE = "came late from an attempt that had been replaced"


def store_for(location: Location, trouble: Trouble) -> Store:
    return LocalStore(trouble) if location.remote is None else RemoteStore(trouble)


class Run:
    """A folder of event files, and the sub-runs below it."""

    def __init__(self, store: Store, location: Location, copy: Location | None = None) -> None:
        self._store = store
        self._location = location
        self._copy = copy
        self._folders: dict[str, Folder] = {}
        # Sub-run, then key: the attempt and sender that wrote it last, and at which step.
        self._latest: dict[str, dict[str, tuple[int, str, int]]] = {}

    def write(self, columns: list[Column], sender: str, attempt: int) -> None:
        for sub_run, group in groupby(sorted(columns, key=itemgetter(0)), itemgetter(0)):
            folder = self._folder(sub_run)
            latest = self._latest.setdefault(sub_run, {})
            rewinds: list[bytes] = []
            packed: list[tuple[str, bytes]] = []
            items: list[Item] = []
            for _, key, data in group:
                before = latest.get(key)
                if before is None:
                    rewind = folder.has_history
                elif before[1] == sender:
                    rewind = False
                elif attempt < before[0]:
                    if attempt != IN_SETUP:  # or else it is a mere repeat
                        self._store.trouble.lose(count_points(data), _LATE)
                    continue
                else:
                    first = _STEP.unpack_from(data)[0] if isinstance(data, bytes) else data[0]
                    rewind = first <= before[2]

                if isinstance(data, bytes):
                    latest[key] = (attempt, sender, _STEP.unpack_from(data, -POINT.size)[0])
                    if rewind:
                        rewinds.append(next(scalars.encode([(key, data[: POINT.size])]))[0])
                        data = data[POINT.size :]
                    packed.append((key, data))
                else:
                    latest[key] = (attempt, sender, data[0])
                    if rewind:
                        rewinds.append(event_record(*data))
                    else:
                        items.append(data)

            if rewinds:
                folder.append(_rewind_block(rewinds), len(rewinds), whole=True)
            for records, count in scalars.encode(packed):
                if count:
                    folder.append(records, count)
            for item in items:
                folder.append(event_record(*item), 1)

    def write_summary(self, summary: bytes) -> None:
        """Write something that has no step."""
        self._folder("").append(event_record(0, time.time(), summary), 1)

    def _folder(self, sub_run: str) -> Folder:
        if sub_run not in self._folders:
            copy = self._copy and self._copy.child(sub_run)
            self._folders[sub_run] = self._store.open(self._location.child(sub_run), copy)
        return self._folders[sub_run]


def _rewind_block(records: list[bytes]) -> bytes:
    # A reader purges a tag when an event's step is below that of the event before it.
    ceiling = event_record(_HIGHEST_STEP, time.time(), b"")
    return version_record(1) + b"".join(ceiling + record for record in records) + version_record(2)
