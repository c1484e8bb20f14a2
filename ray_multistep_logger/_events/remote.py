"""Event files in a store that cannot append: finished segments, sent by one thread."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from .. import _limits
from .._storage.location import Location
from .._trouble import Trouble
from .records import version_record
from .store import UNWRITTEN, Folder, Store


@dataclass
class _Segment:
    folder: Folder
    target: Location
    parts: list[bytes] = field(default_factory=lambda: [version_record(2)])
    size: int = 0
    points: int = 0


class RemoteStore(Store):
    def __init__(self, trouble: Trouble) -> None:
        super().__init__(trouble)
        self._changed = threading.Condition()
        self._growing: dict[RemoteFolder, _Segment] = {}
        self._finished: deque[_Segment] = deque()
        self._uploads = 0
        self._stuck_at = -1  # `_uploads` when a wait last ran out
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="multistep-upload", daemon=True)
        self._thread.start()

    def open(self, folder: Location, copy: Location | None) -> Folder:
        return RemoteFolder(self, folder, [self.event_files(folder)])

    def poll(self) -> None:
        """The thread does its own retrying."""

    def add(self, folder: "RemoteFolder", records: bytes, points: int, whole: bool) -> None:
        with self._changed:
            if not whole and self.backlog and self.backlog + len(records) > _limits.UNDELIVERED:
                room = max(0, _limits.UNDELIVERED - len(records))
                if self._stuck_at == self._uploads or not self._upload_until(
                    lambda: self.backlog <= room
                ):
                    self.trouble.lose(points, UNWRITTEN)
                    return
            if folder not in self._growing:
                self._growing[folder] = _Segment(folder, folder.location.child(folder.next_name()))
            segment = self._growing[folder]
            segment.parts.append(records)
            segment.size += len(records)
            segment.points += points
            self.backlog += len(records)
            if segment.size >= _limits.UPLOAD_BYTES:
                self._finished.append(self._growing.pop(folder))
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._upload_until(lambda: not self._finished)
            self.trouble.lose(sum(segment.points for segment in self._finished), UNWRITTEN)
            self._closed = True
            self._changed.notify_all()
        self._thread.join(timeout=1)

    def _finish_segments(self) -> None:
        self._finished.extend(self._growing.values())
        self._growing.clear()

    def _upload_until(self, done: Callable[[], bool]) -> bool:
        """Wait for as long as uploads keep succeeding."""
        self._finish_segments()
        self._changed.notify_all()
        while not done():
            self._stuck_at = self._uploads
            if not self._changed.wait_for(
                lambda: self._uploads != self._stuck_at, _limits.REMOTE_PATIENCE
            ):
                silence = TimeoutError(f"no answer in {_limits.REMOTE_PATIENCE:.0f} s")
                self.warn_failing(self._finished[0].target, silence)
                return False
        return True

    def _run(self) -> None:
        due = time.monotonic() + _limits.UPLOAD_EVERY
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._closed or self._finished, max(0, due - time.monotonic())
                )
                if self._closed:
                    return
                if time.monotonic() >= due:
                    due = time.monotonic() + _limits.UPLOAD_EVERY
                    self._finish_segments()
                if not self._finished:
                    continue
                segment = self._finished[0]
            self._upload(segment)

    def _upload(self, segment: _Segment) -> None:
        try:
            # Always under the same name, so an upload that only seemed to fail doubles nothing.
            with segment.target.create() as sink:
                sink.write(b"".join(segment.parts))
        except Exception as error:  # pyarrow and fsspec raise many kinds
            self.warn_failing(segment.target, error)
            with self._changed:
                # The other folders go first now. Each folder's own segments keep their order.
                ordered = sorted(self._finished, key=lambda other: other.folder is segment.folder)
                self._finished = deque(ordered)
                self._changed.wait_for(lambda: self._closed, _limits.RETRY_AFTER)
            return
        with self._changed:
            self._finished.popleft()
            self.backlog -= segment.size
            self._uploads += 1
            self._changed.notify_all()


class RemoteFolder(Folder):
    def __init__(
        self, store: RemoteStore, location: Location, earlier: list[list[str] | None]
    ) -> None:
        super().__init__(earlier)
        self.location = location
        self._store = store

    def append(self, records: bytes, points: int, *, whole: bool = False) -> None:
        self._store.add(self, records, points, whole)
