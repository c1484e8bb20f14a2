"""The checkpoints that a run has left, and where each lies on its curves."""

import math
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from .._base.folders import join
from .._base.messages import POINT
from .._files.location import Location
from .._runs.journal.marks import FOUND_BY, Mark
from .._runs.mark_files import marks_by_file, name_of_file
from .run import StoredRun

VALIDATION, REPORTED = "validation", "ray/train/"
_SCHEMES = {"s3": "s3://", "gcs": "gs://"}


class Point(NamedTuple):
    time: float
    step: int
    value: float  # as the event files have it


class StoredCheckpoint(NamedTuple):
    name: str  # its path, or the text that it was marked with
    mark: Mark
    prefix: str  # the sub-run of the Train run that saved it, if that is inside a trial
    later: dict[str, Point]  # what its validation returned afterwards

    def point(self, sub_run: str, key: str) -> Point | None:
        inside = sub_run.removeprefix(self.prefix).lstrip("/") if self.prefix else sub_run
        if inside == VALIDATION and key in self.later:
            return self.later[key]
        last = (
            self.mark.curves.get(inside, {}).get(key) if sub_run.startswith(self.prefix) else None
        )
        return _to_point(last) if isinstance(last, bytes) else None

    def points(self) -> Iterator[tuple[str, str, Point]]:
        """Give each curve's sub-run, key and last point."""
        for sub_run, keys in self.mark.curves.items():
            for key, last in keys.items():
                if isinstance(last, bytes):
                    yield join(self.prefix, sub_run), key, _to_point(last)
        yield from ((join(self.prefix, VALIDATION), *pair) for pair in self.later.items())


def checkpoints_of(owner: StoredRun) -> list[StoredCheckpoint]:
    """Give those that still exist, and that no restart has given up, oldest first."""
    holder = owner if owner.folder.files or owner.is_trial else owner.members.get("rank_0", owner)
    homes = [(owner.home(), holder)]
    inner = (run for run in owner.noted if run not in (owner, holder))  # Train runs in a trial
    homes += [(home, run) for run in inner if (home := run.way_home())]
    found = []
    for home, run in homes:
        notes, prefix = [note for _, note in run.folder.notes], posixpath.dirname(run.sub_run)
        validation = owner.members.get(join(prefix, VALIDATION)) if run.sub_run else None
        spans = _surviving_spans(notes, home.name())
        for name, mark in _existing(home).items():
            is_kept = any(start < mark.at <= stop for start, stop in spans)
            if is_kept and not (run.sub_run and _train_went_back(notes, mark)):
                found.append(StoredCheckpoint(name, mark, prefix, _validated(validation, mark)))
    return sorted(found, key=lambda checkpoint: checkpoint.mark.at)


def _to_point(data: bytes) -> Point:
    time, step, value = POINT.unpack(data)
    return Point(time, step, float(np.float32(value)) if abs(value) < 3e38 else value)


def _existing(home: Location) -> dict[str, Mark]:
    """Ray's checkpoints are beside the marks, which before 0.4 had only a hash of their names."""
    if not (marks := marks_by_file(home)):
        return {}
    beside = {name_of_file(name): name for name in home.names()}
    scheme = _SCHEMES.get(getattr(home.remote, "type_name", ""), "")
    found = {scheme + home.child(beside[f]).path: marks[f] for f in marks.keys() & beside.keys()}
    of_a_block = [mark for mark in marks.values() if FOUND_BY in mark.states]
    paths = {mark.name: _find(home, mark) for mark in of_a_block}
    folders = {posixpath.dirname(name) for name, path in paths.items() if path}
    for mark in of_a_block:
        typed = mark.states[FOUND_BY]["typed"]
        # A name with no folder is just text, unless other such names have turned out to be paths.
        is_text = "/" not in typed and posixpath.dirname(mark.name) not in folders
        if name := paths[mark.name] or typed * is_text:
            found[name] = mark
    return found


def _find(home: Location, mark: Mark) -> str | None:
    """The run's folder may have been moved together with its checkpoints."""
    if "://" in mark.name:
        uri = urlsplit(mark.name)
        with suppress(ValueError, OSError):  # only the user's code may be able to reach it
            place = home._replace(path=uri.netloc + uri.path)
            is_beside = home.remote is not None and home.path.startswith(f"{uri.netloc}/")
            return (
                mark.name if (place if is_beside else Location.parse(mark.name)).exists() else None
            )
        return mark.name
    from_run = mark.states[FOUND_BY]["path"] if home.remote is None else None
    paths = [posixpath.normpath(home.child(from_run).path)] if from_run else []
    return next((path for path in [*paths, mark.name] if Location(path).exists()), None)


def _surviving_spans(notes: list[dict[str, Any]], folder: str) -> list[tuple[float, float]]:
    """Give the times whose marks no later start has gone behind. PBT's exploits give none up."""
    starts, spans, until = [note for note in notes if "from" in note], [], math.inf
    while start := next((note for note in reversed(starts) if note["at"] < until), None):
        spans.append((start["at"], until))
        if start["from"] is None:
            return spans
        until = min(start["mark"] or start["at"], start["at"])
        if start["from"] not in (".", folder):
            until = next(note["at"] for note in starts if note.get("mark") == start["mark"])
    return [*spans, (0, until)]


def _train_went_back(notes: list[dict[str, Any]], mark: Mark) -> bool:
    """A Train run's restart is noted with the number of reports that it has kept."""
    later = (note for note in notes if "restart" in note and note["time"] * 1e9 > mark.at)
    return any(note["restart"] < mark.states.get("", 0) for note in later)


def _validated(run: StoredRun | None, mark: Mark) -> dict[str, Point]:
    found = {}
    for key, log in run.folder.logs.items() if run else ():
        rows = log.read(0, len(log)) if key.startswith(REPORTED) else ()
        for row in [row for row in rows if row["step"] == mark.states.get("")][-1:]:
            found[key] = Point(float(row["time"]), int(row["step"]), float(row["value"]))
    return found
