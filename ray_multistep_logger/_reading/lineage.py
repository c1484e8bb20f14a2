"""The history of the weights that a trial ended with, from the notes in its event files."""

import math
from collections.abc import Callable
from typing import Any

from .._events.reader import Scalars
from .._events.tree import event_files, read_folder
from .._folders import below
from .._storage.location import Location
from .._trouble import warn
from .curves import Piece

Folders = dict[str, Scalars]
"""By their paths from one trial's folder."""


def starts_of(scalars: Scalars | None) -> list[dict[str, Any]]:
    """Give the note of each attempt, which only a trial's own folder has."""
    return [note for _, note in scalars.notes if "trial" in note] if scalars else []


class Family:
    """The trials of an experiment. A donor that was not asked for is read when it is needed."""

    def __init__(self, wanted: Callable[[str], bool]) -> None:
        self._wanted = wanted
        self._trials: dict[str, Folders] = {}  # by path

    def add(self, root: Location, folders: Folders) -> dict[str, Location]:
        """Take what has been read below `root`, and give the trials in it."""
        names = [name for name, scalars in folders.items() if starts_of(scalars)]
        trials = {name: root.child(name) for name in names}
        for name, folder in trials.items():
            inside = ((below(name, path), scalars) for path, scalars in folders.items())
            self._trials[folder.path] = {sub: s for sub, s in inside if sub is not None}
        return trials

    def lineage(self, trial: Location) -> dict[str, list[Piece]]:
        """Give each sub-run's pieces, oldest first."""
        pieces: dict[str, list[Piece]] = {}
        until = math.inf
        while True:
            folders = self._read(trial)
            starts = starts_of(folders.get(""))
            start: dict[str, Any] = next(
                (note for note in reversed(starts) if note["at"] < until), {}
            )
            who = starts[0]["trial"] if starts else trial.name()
            for sub_run, scalars in folders.items():
                rows = slice(_row_at(scalars, start.get("at", 0)), _row_at(scalars, until))
                pieces.setdefault(sub_run, []).insert(0, Piece(scalars, rows, who))
            if not start.get("from"):
                return pieces
            # With no mark to go by, all that came before this start counts.
            trial, until = trial.parent().child(start["from"]), start["mark"] or start["at"]

    def _read(self, trial: Location) -> Folders:
        if trial.path not in self._trials:
            found = event_files(trial).items()
            self._trials[trial.path] = {name: read_folder(f, self._wanted) for name, f in found}
            if not found:
                warn(f"a lineage lacks its start, because there is no event file in {trial.path}.")
        return self._trials[trial.path]


def _row_at(scalars: Scalars, moment: float) -> int:
    """Give the first row that was written after a mark or a start."""
    rows = (row for row, note in scalars.notes if note["at"] >= moment)
    return next(rows, len(scalars.steps)) if moment else 0
