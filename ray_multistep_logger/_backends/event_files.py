"""A run's entries as TensorBoard's records.

A curve is redrawn by writing a point at or below its last step. TensorBoard's default server drops
the later points by itself. Its Python readers do so tag by tag only while the file's version is
below 2, so such a point is wrapped in a block that lowers the version. (`SessionLog.START` would
purge every tag at that step, whatever its axis.)
"""

import time
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from .._batch import POINT, SCALAR, Item
from .._events import scalars
from .._events.folder import Folder, Records
from .._events.records import event_record, version_record
from .._storage.location import Location
from .._storage.store import Lane, Store
from .interface import Entry

_HIGHEST_STEP = 2**63 - 1


class EventFiles:
    """A folder of event files and the sub-runs below it, in each of several places."""

    def __init__(self, places: list[tuple[Store, Location]]) -> None:
        self._places = places
        self._lanes: dict[str, list[tuple[Store, Lane]]] = {}

    def write(self, entries: list[Entry]) -> None:
        for sub_run, group in groupby(sorted(entries, key=itemgetter(0)), itemgetter(0)):
            for records, points in _encode(group):
                for store, lane in self._lanes.get(sub_run) or self._open(sub_run):
                    store.put(lane, records, len(records.data), points, vital=records.whole)

    def _open(self, sub_run: str) -> list[tuple[Store, Lane]]:
        lanes = self._lanes[sub_run] = []
        for store, root in self._places:
            location = root.child(sub_run)
            lanes.append((store, Lane(location, Folder(location, store.trouble).write)))
        return lanes


def _encode(entries: Iterable[Entry]) -> Iterator[tuple[Records, int]]:
    """Give one folder's records, each lot with its number of points."""
    redraws: list[bytes] = []
    firsts: list[bytes] = []
    packed: list[tuple[str, bytes]] = []
    items: list[Item] = []
    for _, key, kind, new, redraw, first in entries:
        data = redraw or new
        if redraw or first:
            if kind == SCALAR:
                head, data = scalars.encode_few([(key, data[: POINT.size])]), data[POINT.size :]
            else:
                head, data = event_record(*data[0]), data[1:]
            (redraws if redraw else firsts).append(head)
        if kind != SCALAR:
            items += data
        elif data:
            packed.append((key, data))

    if firsts:  # only a store's thread may ask whether the folder has earlier files
        yield Records(_rewind_block(firsts), whole=True, if_history=True), 0
        yield Records(b"".join(firsts), if_history=False), len(firsts)
    if redraws:
        yield Records(_rewind_block(redraws), whole=True), len(redraws)
    for records, count in scalars.encode(packed):
        yield Records(records), count
    for item in items:
        yield Records(event_record(*item)), 1


def _rewind_block(records: list[bytes]) -> bytes:
    # A reader purges a tag when an event's step is below that of the event before it.
    ceiling = event_record(_HIGHEST_STEP, time.time(), b"")
    return version_record(1) + b"".join(ceiling + record for record in records) + version_record(2)
