"""A run's entries as TensorBoard's records.

A curve is redrawn by writing a point at or below its last step. TensorBoard's default server drops
the later points by itself. Its Python readers do so tag by tag only while the file's version is
below 2, so such a point is wrapped in a block that lowers the version. (`SessionLog.START` would
purge every tag at that step, whatever its axis.)
"""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter

from .._batch import EVENT, FILE, POINT, PROJECTOR, SCALAR, STEP, Item, join
from .._events import scalars
from .._events.folder import Folder, Records
from .._events.records import event_record, note_record, record, version_record
from .._storage.location import Location
from .._storage.store import Lane, Store
from .interface import NOTE, Entry

_HIGHEST_STEP = 2**63 - 1


class EventFiles:
    """A folder of event files and the sub-runs below it, in each of several places."""

    def __init__(self, places: list[tuple[Store, Location]]) -> None:
        self._places = places
        self.dropped: dict[str, tuple[int, int]] = {}  # each curve's first and last dropped step
        self._file_lanes = [Lane(root) for _, root in places]
        self._told: object = None
        self._lanes: dict[str, list[tuple[Store, Lane]]] = {}

    def write(self, entries: list[Entry]) -> None:
        for sub_run, group in groupby(sorted(entries, key=itemgetter(0)), itemgetter(0)):
            batch = list(group)
            (store, lane), *copies = self._lanes.get(sub_run) or self._open(sub_run)
            for records, points in _encode(batch[:]):
                if not store.put(lane, records, len(records.data), points, vital=records.whole):
                    self._note_dropped(batch)
                for other, copy in copies:
                    other.put(copy, records, len(records.data), vital=records.whole)
        for sub_run, path, kind, new, _, _ in entries:
            if kind in (FILE, PROJECTOR):
                for (store, root), lane in zip(self._places, self._file_lanes, strict=True):
                    file, data = root.child(sub_run).child(path), new[0][2]
                    job = partial(file.put, data) if kind == FILE else partial(_add_to, file, data)
                    store.put(lane, job, len(data), 1)

    def has_new_holes(self) -> bool:
        """Call it after a sync. Tell if storage lacks points, and this has not said so yet."""
        behind = any(lanes[0][1].waiting for lanes in self._lanes.values())
        told, self._told = self._told, dict(self.dropped) if behind or self.dropped else self._told
        return told != self._told

    def _note_dropped(self, entries: list[Entry]) -> None:
        while entries:
            sub_run, key, kind, new, _, _ = entries.pop()
            if kind == SCALAR and new:
                steps = [STEP.unpack_from(new, at)[0] for at in (0, -POINT.size)]
                steps += self.dropped.get(name := join(sub_run, key), ())
                self.dropped[name] = min(steps), max(steps)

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
        if kind == NOTE:
            yield Records(note_record(new[0]), whole=True), 0
            continue
        if kind in (EVENT, FILE, PROJECTOR):  # the projector looks in folders with an event file
            yield Records(record(new[0][2]) if kind == EVENT else b""), 1
            continue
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


def _add_to(file: Location, text: bytes) -> None:
    if text not in (earlier := file.read()):
        file.append(text) if earlier and file.remote is None else file.put(earlier + text)


def _rewind_block(records: list[bytes]) -> bytes:
    # A reader purges a tag when an event's step is below that of the event before it.
    ceiling = event_record(_HIGHEST_STEP, time.time(), b"")
    return version_record(1) + b"".join(ceiling + record for record in records) + version_record(2)
