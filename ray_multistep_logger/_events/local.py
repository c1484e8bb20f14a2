"""Event files on a local disk: one growing file for each folder, open only during a write."""

import os
import shutil
import time
from collections import deque
from functools import partial

from .. import _limits
from .._storage.location import Location, run_bounded
from .._trouble import Trouble
from .records import version_record, whole_records
from .store import UNWRITTEN, Folder, Store

_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)


class LocalStore(Store):
    def __init__(self, trouble: Trouble) -> None:
        super().__init__(trouble)
        self.failing: set[LocalFolder] = set()
        self._staged: list[tuple[LocalFolder, Location]] = []
        self._retry_at = 0.0

    def open(self, folder: Location, copy: Location | None) -> Folder:
        earlier = [self.event_files(place) for place in (folder, copy) if place]
        opened = LocalFolder(self, folder, earlier)
        if copy:
            self._staged.append((opened, copy))
        return opened

    def poll(self) -> None:
        if self.failing and time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + _limits.RETRY_AFTER
            for folder in list(self.failing):
                folder.catch_up()

    def close(self) -> None:
        self._retry_at = 0.0
        self.poll()
        for folder in self.failing:
            self.trouble.lose(sum(points for _, points, _ in folder.waiting), UNWRITTEN)
        self._copy_staged()

    def _copy_staged(self) -> None:
        """Ray's last sync comes before the last points do, and not at all after some errors."""
        files = [
            (path, os.path.getsize(path), copy.child(os.path.basename(path)))
            for folder, copy in self._staged
            for path in folder.paths
            if os.path.exists(path)
        ]
        patience = _limits.REMOTE_PATIENCE + (max((size for _, size, _ in files), default=0) >> 20)
        if error := run_bounded([partial(_copy, *file) for file in files], patience):
            staging = os.path.commonpath([os.path.dirname(path) for path, _, _ in files])
            self.trouble.warn_once(
                "copy",
                f"cannot copy the last points to the storage path: {error}. "
                f"The whole event files are still in {staging}.",
            )


class LocalFolder(Folder):
    def __init__(
        self, store: LocalStore, location: Location, earlier: list[list[str] | None]
    ) -> None:
        super().__init__(earlier)
        self.waiting: deque[tuple[bytes, int, bool]] = deque()
        self.paths: list[str] = []
        self._store = store
        self._location = location
        self._current: str | None = None
        self._empty = True

    def append(self, records: bytes, points: int, *, whole: bool = False) -> None:
        if self.waiting and not whole and self._store.backlog + len(records) > _limits.UNDELIVERED:
            self._store.trouble.lose(points, UNWRITTEN)
            return
        self.waiting.append((records, points, whole))
        self._store.backlog += len(records)
        if self not in self._store.failing:
            self.catch_up()

    def catch_up(self) -> None:
        try:
            descriptor = self._open()
            try:
                while self.waiting:
                    self._write_next(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            self._store.failing.add(self)
            self._store.warn_failing(self._location, error)
        else:
            self._store.failing.discard(self)

    def _open(self) -> int:
        if self._current:
            try:
                return os.open(self._current, _APPEND)
            except FileNotFoundError:
                self._current = None
                self._store.trouble.warn_once(
                    "removed",
                    f"the event file in {self._location.path} was removed, with the points in it. "
                    "Later points go to a new one.",
                )
        os.makedirs(self._location.path, exist_ok=True)
        path = os.path.join(self._location.path, self.next_name())
        descriptor = os.open(path, _APPEND | os.O_CREAT | os.O_EXCL, 0o666)
        self._current, self._empty = path, True
        self.paths.append(path)
        return descriptor

    def _write_next(self, descriptor: int) -> None:
        records, points, whole = self.waiting[0]
        opening = version_record(2) if self._empty else b""
        data = memoryview(opening + records)
        written = 0
        try:
            while written < len(data):
                written += os.write(descriptor, data[written:])
        except OSError:
            if written:
                self._current = None  # readers stop at a torn record, so nothing may follow it
            if written > len(opening) and not whole:
                count, size = whole_records(records[: written - len(opening)])
                self.waiting[0] = (records[size:], points - count, whole)
                self._store.backlog -= size
            raise
        self._empty = False
        self.waiting.popleft()
        self._store.backlog -= len(records)


def _copy(path: str, size: int, target: Location) -> None:
    if target.remote is None:
        os.makedirs(os.path.dirname(target.path), exist_ok=True)
        # Only the missing end: a live TensorBoard stops reading a file that was cut or replaced.
        with open(path, "rb") as source, open(target.path, "ab") as sink:
            source.seek(sink.tell())
            shutil.copyfileobj(source, sink)
    elif target.remote.get_file_info(target.path).size != size:
        with open(path, "rb") as source, target.create() as sink:
            shutil.copyfileobj(source, sink, 8 << 20)
