"""A run's entries as TensorBoard's records.

A curve is redrawn by writing a point at or below its last step. TensorBoard's default server drops
the later points by itself. Its Python readers do so tag by tag only while the file's version is
below 2, so such a point is wrapped in a block that lowers the version. (`SessionLog.START` would
purge every tag at that step, whatever its axis.)
"""

import time
from itertools import groupby
from operator import itemgetter

from .._batch import POINT, SCALAR, Item
from .._events import scalars
from .._events.records import event_record, version_record
from .._events.store import Folder, Store
from .._storage.location import Location
from .interface import Entry

_HIGHEST_STEP = 2**63 - 1


class EventFiles:
    """A folder of event files, and the sub-runs below it."""

    def __init__(self, store: Store, location: Location, copy: Location | None = None) -> None:
        self._store = store
        self._location = location
        self._copy = copy
        self._folders: dict[str, Folder] = {}

    def write(self, entries: list[Entry]) -> None:
        for sub_run, group in groupby(sorted(entries, key=itemgetter(0)), itemgetter(0)):
            folder = self._folder(sub_run)
            rewinds: list[bytes] = []
            packed: list[tuple[str, bytes]] = []
            items: list[Item] = []
            for _, key, kind, new, redraw, first in group:
                data = redraw or new
                rewind = bool(redraw or (first and folder.has_history))
                if kind == SCALAR:
                    if rewind:
                        rewinds.append(next(scalars.encode([(key, data[: POINT.size])]))[0])
                    packed.append((key, data[POINT.size :] if rewind else data))
                else:
                    rewinds += [event_record(*item) for item in data[:rewind]]
                    items += data[rewind:]

            if rewinds:
                folder.append(_rewind_block(rewinds), len(rewinds), whole=True)
            for records, count in scalars.encode(packed):
                if count:
                    folder.append(records, count)
            for item in items:
                folder.append(event_record(*item), 1)

    def _folder(self, sub_run: str) -> Folder:
        if sub_run not in self._folders:
            copy = self._copy and self._copy.child(sub_run)
            self._folders[sub_run] = self._store.open(self._location.child(sub_run), copy)
        return self._folders[sub_run]


def _rewind_block(records: list[bytes]) -> bytes:
    # A reader purges a tag when an event's step is below that of the event before it.
    ceiling = event_record(_HIGHEST_STEP, time.time(), b"")
    return version_record(1) + b"".join(ceiling + record for record in records) + version_record(2)
