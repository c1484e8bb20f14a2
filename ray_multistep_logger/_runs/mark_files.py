"""The marks of one run's checkpoints, as small files beside those, so that they outlive us."""

import hashlib
import json
import time
import uuid
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from .._base import limits
from .._files.location import Location
from .._files.store import Lane, Store
from .journal.marks import Mark

FOLDER = "multistep_marks"
_HOLES = "unstored.json"
_ID = "run_id.txt"
_STARTED = "started.txt"
_STARTS = "starts.json"
_NO_MARKS = {_HOLES, _ID, _STARTED, _STARTS}


def name_of_file(checkpoint: str) -> str:
    return hashlib.sha256(checkpoint.encode(errors="backslashreplace")).hexdigest()[:24]


def marks_by_file(run_folder: Location) -> dict[str, Mark]:
    """Give the latest of each checkpoint, oldest first."""
    folder = run_folder.child(FOLDER)
    names = list(set(folder.names()) - _NO_MARKS)
    with ThreadPoolExecutor(limits.READ_THREADS) as pool:
        each: Any = map if folder.remote is None else pool.map
        marks = map(Mark.decode, each(Location.read, map(folder.child, names)))
        whole = [(name.partition(".")[0], m) for name, m in zip(names, marks, strict=True) if m]
    return dict(sorted(whole, key=lambda pair: (pair[1].at, pair[1].revision)))


def stored_marks(run_folder: Location) -> dict[str, Mark]:
    """Give them by name. Those of releases before 0.4 have none."""
    return {mark.name: mark for mark in marks_by_file(run_folder).values() if mark.name}


def stored_run_id(run_folder: Location) -> str | None:
    stored = run_folder.child(FOLDER).child(_ID).read()
    return stored.decode() if stored.isalnum() else None


class MarkFiles:
    def __init__(self, store: Store, run_folder: Location) -> None:
        self._store = store
        self._folder = run_folder.child(FOLDER)
        self._lane = Lane(self._folder)
        self._unstored: dict[str, Mark] = {}
        self.checkpoints: dict[str, int] = {}  # how often this process has put each one's mark

    def put(self, checkpoint: str, mark: Mark) -> None:
        def store() -> None:
            self._files(checkpoint)[count % 2].put(mark._replace(name=checkpoint).encode())
            if self._unstored.get(checkpoint) is mark:
                del self._unstored[checkpoint]

        count = self.checkpoints.setdefault(checkpoint, 0)
        self._unstored[checkpoint] = mark
        size = limits.OVERHEAD * sum(map(len, mark.curves.values()))
        if self._store.put(self._lane, store, size, vital=True):
            self.checkpoints[checkpoint] += 1
        else:
            del self._unstored[checkpoint]

    def find(self, checkpoint: str) -> Mark | None:
        """Give None if it is not there, is damaged, or cannot be read after a long time."""
        if mark := self._unstored.get(checkpoint):
            return mark
        files = self._files(checkpoint)
        stored = self._store.fetch(lambda: [file.read() for file in files], limits.MARK_PATIENCE)
        whole = filter(None, map(Mark.decode, stored or ()))
        return max(whole, key=lambda mark: (mark.at, mark.revision), default=None)

    def keep_only(self, checkpoints: Collection[str]) -> None:
        for dropped in set(self.checkpoints).difference(checkpoints):
            for file in self._files(dropped)[: self.checkpoints.pop(dropped)]:
                self._store.put(self._lane, file.discard, 0)

    def is_empty(self) -> bool:
        return not set(self._store.fetch(self._folder.names) or ()) - _NO_MARKS

    def run_id(self, *, resumes: bool) -> str:
        """Give trackers a name for a run that Ray has none for, which outlives a restart."""
        file = self._folder.child(_ID)
        if resumes and (stored := self._store.fetch(file.read) or b"").isalnum():
            return stored.decode()
        made = uuid.uuid4().hex
        self._store.put(self._lane, partial(file.put, made.encode()), 0)
        return made

    def first_start(self) -> float | None:
        """Give the time at which this was first called for the run, or None if it is unreadable."""
        file = self._folder.child(_STARTED)
        if (stored := self._store.fetch(file.read)) is None:
            return None
        if not (stored.endswith(b"\n") and stored[:-1].isdigit()):
            stored = b"%d\n" % time.time_ns()
            self._store.put(self._lane, partial(file.put, stored), 0)
        return int(stored) / 1e9

    def note_start(self, resumed: int) -> bool:
        """Take the `at` of the mark that an attempt resumes, or 0.

        Tell whether an attempt has gone back to before that mark since, and so hidden its curves.
        """
        file, starts = self._folder.child(_STARTS), []
        try:
            starts = json.loads(self._store.fetch(file.read) or b"[]")
        except ValueError:  # it was torn
            starts = [(time.time_ns(), 0)]
        data = json.dumps([*starts, (time.time_ns(), resumed)]).encode()
        self._store.put(self._lane, partial(file.put, data), len(data), vital=True)
        return any(its_mark < resumed < at for at, its_mark in starts)

    def put_holes(self, dropped: dict[str, tuple[int, int]]) -> None:
        """Say that events were not all stored when they had to be, and which were dropped."""
        data = json.dumps(dropped).encode()
        self._store.put(self._lane, partial(self._folder.child(_HOLES).put, data), len(data))

    def find_holes(self) -> dict[str, tuple[int, int]] | None:
        with suppress(ValueError):
            return dict(json.loads(self._store.fetch(self._folder.child(_HOLES).read) or b""))
        return None

    def _files(self, checkpoint: str) -> list[Location]:
        """A mark that is put again goes to the other file, so a torn write leaves one whole."""
        return [self._folder.child(name_of_file(checkpoint) + suffix) for suffix in ("", ".2")]
