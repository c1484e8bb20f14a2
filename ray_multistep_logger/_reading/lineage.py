"""The history of the weights that a trial ended with, from the notes in its event files."""

import itertools
import math
import posixpath
from bisect import bisect_left
from typing import Any, NamedTuple

from .._base.folders import nearest
from .._base.messages import is_system
from .._files.location import Location
from .._files.reader import FolderReader
from .curves import Span
from .run import StoredRun
from .runs import StoredRuns
from .sources import Source


class Piece(NamedTuple):
    """The events of a folder from one place up to another."""

    folder: FolderReader
    logged_by: str
    start: float = 0
    stop: float = math.inf
    is_last: bool = True
    owned: tuple[int | None, float] = (None, 0)  # points at that step count up to that place too

    def span(self, key: str) -> Span | None:
        if (log := self.folder.logs.get(key)) is None:
            return None
        if is_system(key):  # a donor's are of another process, and count from another start
            return Span(log) if self.is_last else None

        def index(place: float) -> int:
            return bisect_left(range(len(log)), place, key=lambda i: log.read(i, i + 1)["place"][0])

        start = index(self.start) if self.start else 0
        if self.stop == math.inf:
            return Span(log, start)
        stop, (step, place) = index(self.stop), self.owned
        while step is not None and stop < index(place) and log.read(stop, stop + 1)["step"] == step:
            stop += 1
        return Span(log, start, stop)


def turns_of(pieces: list[Piece]) -> list[tuple[float, str]]:
    """Give the trials of a lineage, each with the wall time from which on it has logged."""
    turns: list[tuple[float, str]] = []
    for piece in pieces if len({piece.logged_by for piece in pieces}) > 1 else ():
        keys = itertools.filterfalse(is_system, piece.folder.logs)
        spans = [span for span in map(piece.span, keys) if span and span.size()]
        firsts = [float(span.log.read(span.start, span.start + 1)["time"][0]) for span in spans]
        if firsts and not (turns and turns[-1][1] == piece.logged_by):
            turns.append((min(firsts), piece.logged_by))
    return turns


def restarts_of(run: StoredRun, pieces: list[Piece]) -> list[float] | None:
    """Give wall times. A lineage has one wherever another trial took the weights over."""
    return [time for time, _ in turns_of(pieces)[1:]] or run.restarts()


class Family:
    """The trials of an experiment. With `reach_out`, donors that were not asked for are read."""

    def __init__(self, stored: StoredRuns, *, reach_out: bool) -> None:
        self.warn = stored.reading.warn
        self._reading = stored.reading
        self._reach_out = reach_out
        self._trials: dict[str, StoredRun | None] = {r.location.path: r for r in stored.owners()}

    def lineage(
        self, owner: StoredRun, until: float = math.inf, steps: dict[str, int] | None = None
    ) -> dict[str, list[Piece]]:
        """Give each sub-run's pieces, oldest first: to the end, or to a mark's `at` and `steps`."""
        pieces: dict[str, list[Piece]] = {}
        trial: StoredRun | None = owner
        while trial:
            starts = trial.notes("from")
            start: dict[str, Any] = next((n for n in reversed(starts) if n["at"] < until), {})
            for sub_run, member in trial.members.items():
                who = (starts[0].get("trial") if starts else "") or trial.source.name or member.name
                first, stop = map(member.folder.place_of, (start.get("at", 0), until))
                owned = nearest(steps, sub_run), member.folder.place_of(until + 1)
                piece = Piece(member.folder, who, first, stop, until == math.inf, owned)
                pieces.setdefault(sub_run, []).insert(0, piece)
            if not start.get("from"):
                break
            # With no mark to go by, all that came before this start counts.
            until, steps = min(start["mark"] or start["at"], start["at"]), start.get("steps")
            if start["from"] != ".":  # as a block calls its own folder
                folder = trial.location.parent().child(start["from"])
                trial = self._trial(folder._replace(path=posixpath.normpath(folder.path)))
        return pieces

    def _trial(self, folder: Location) -> StoredRun | None:
        if folder.path not in self._trials:
            sources = [Source("", folder, folder)] * self._reach_out
            self._trials[folder.path] = StoredRuns(sources, self._reading).refresh().runs.get(".")
            if not self._trials[folder.path]:
                self.warn(
                    "a lineage lacks its start: a trial resumed another trial's checkpoint, and "
                    f"there is no event file in {folder.path}."
                )
        return self._trials[folder.path]
