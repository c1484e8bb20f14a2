"""One run in the writing process: its journal, and how it goes on from a checkpoint."""

from typing import Any, NamedTuple

from .. import _limits
from .._backends.tracked_run import TrackedRun
from .._batch import Resume, join
from .._journal.journal import Journal
from .._journal.marks import Mark, counts_only
from .._storage.location import Location
from .._storage.store import Store
from .._trouble import warn
from .shelf import Shelf


class Checkpoint(NamedTuple):
    shelf: Shelf  # another run's, after a PBT exploit
    name: str


class Run:
    def __init__(
        self,
        journal: Journal,
        events: Location,
        store: Store,
        shelf: Shelf,
        tracked: list[TrackedRun],
    ) -> None:
        self.journal = journal
        self.shelf = shelf
        self.events = events
        self._store = store
        self._tracked = tracked
        self._config: dict[str, Any] | None = None
        self._attempts = 0

    def start(
        self, checkpoint: Checkpoint | None, note: dict[str, Any] | None = None
    ) -> Resume | None:
        """Begin the next attempt. Give what its senders need, if it resumes."""
        self._attempts += 1
        own = checkpoint is not None and checkpoint.shelf is self.shelf
        mark = checkpoint.shelf.find(checkpoint.name) if checkpoint else None
        guessed = checkpoint is not None and mark is None
        if guessed:
            mark = Mark(0, {name: counts_only(s) for name, s in self._last_steps().items()}, {})
        elif mark and own and self._attempts == 1:
            self._warn_of_holes(mark)
        if note is not None and mark:
            note = note | {"mark": mark.at or None}
        self.journal.start(self._attempts, mark, own=own, guessed=guessed, note=note)
        return mark.for_senders(guessed=guessed) if mark else None

    def configure(self, config: dict[str, Any]) -> None:
        for tracked in self._tracked if config != self._config else ():
            tracked.configure(config)
        self._config = config

    def show_restart(self, step: int) -> None:
        """Trackers keep a dead attempt's points, so they are told where it ended."""
        for tracked in self._tracked:
            tracked.restart(step)

    def finish(self, status: str) -> None:
        for tracked in self._tracked:
            tracked.status = status

    def release(self) -> None:
        """Hold nothing more for it. Points that still come are written all the same."""
        self.journal.forget()
        for tracked in self._tracked:
            tracked.end()

    def _last_steps(self) -> dict[str, dict[str, int]]:
        from .._events.tree import event_files, read_folder

        def scan() -> dict[str, dict[str, int]]:
            folders = event_files(self.events).items()
            return {name: read_folder(files, lambda _: False).last_steps for name, files in folders}

        self._store.sync()
        return self._store.fetch(scan, _limits.SCAN_PATIENCE) or {}

    def _warn_of_holes(self, mark: Mark) -> None:
        if (dropped := self.shelf.find_holes()) is None:
            return
        holes = [f"{name!r} from step {low} to {high}" for name, (low, high) in dropped.items()]
        stored = self._last_steps()
        for sub_run, keys in mark.curves.items():
            for key, (step, point, _, _) in keys.items():
                last = stored.get(sub_run, {}).get(key)
                if point and (last is None or last < step):
                    start = "its first step" if last is None else f"step {last + 1}"
                    holes.append(f"{join(sub_run, key)!r} from {start} to {step}")
        if holes:
            holes.sort(key=lambda hole: "ray/" in hole)  # the user's own keys first
            warn(
                f"{self.events.path} could not be written to before the checkpoint that it now "
                f"resumes from, so {len(holes):,} curves lack points: {'; '.join(holes[:10])}."
            )
