"""One run in the writing process: its journal, and how it goes on from a checkpoint."""

import json
import time
from typing import Any

from .._base import limits
from .._base.folders import join
from .._base.hparams import ROW_TAGS, Setting
from .._base.messages import Attachment, Item, Message, Update
from .._base.trouble import warn
from .alerts.watch import Watch
from .event_files import EventFiles
from .journal.backend import NOTE
from .journal.journal import Journal
from .journal.marks import Mark, step_of
from .journal.system import SystemCurves
from .mark_files import MarkFiles
from .trackers.tracked_run import TrackedRun
from .trackers.tracker import RunInfo


def without_row(messages: list[Message]) -> list[Message]:
    """Leave out a framework's HParams row for the sender's own folder."""
    return [
        message
        for message in messages
        if not (isinstance(message, Attachment) and not message.sub_run and message.key in ROW_TAGS)
    ]


class Run:
    def __init__(
        self,
        journal: Journal,
        files: EventFiles,
        mark_files: MarkFiles,
        tracked: list[TrackedRun],
        watch: Watch,
        info: RunInfo,
    ) -> None:
        self.status: str | None = None
        self._info = info
        self.watch = watch
        self.journal = journal
        self.mark_files = mark_files
        self._files = files
        self._tracked = tracked
        self._config: list[Setting] | None = None

    def find_mark(self, checkpoint: str, donor: MarkFiles | None = None) -> Mark:
        """For a checkpoint that has none, give a guess: each curve's last stored step."""
        self.journal.marks.store_unfinished()
        if mark := (donor or self.mark_files).find(checkpoint):
            if not (donor or self.journal.attempt):
                self._warn_of_holes(mark)
            return mark
        if (steps := self._last_steps()) is not None:
            return Mark(0, steps, {})
        count_from = time.time_ns() // 1000  # beyond any count, and beyond an earlier such guess
        warn(
            f"{self.journal.name} resumes, but its earlier logs cannot be read. Keys that are "
            f"logged with no step go on after {count_from}, to hide no stored point."
        )
        return Mark(0, {}, {}, count_from)

    def good_checkpoints(self, names: list[str], since: int = 0) -> list[str]:
        """Give those that an alert's retry may resume, oldest first, less any from before `since`.

        One with no mark is from an earlier release or another run, and so from before the attempt.
        """
        self.journal.marks.store_unfinished()
        found = {}
        for name in names:
            if mark := self.mark_files.find(name):
                found[name] = mark.at if self.watch.is_good(mark) else -1
            elif name not in self.mark_files.checkpoints:
                found[name] = 0
        return sorted((name for name, at in found.items() if at >= since), key=found.__getitem__)

    def take_readings(self, around: MarkFiles | None = None) -> None:
        """Call it as each attempt starts. `around` are the files of a Train run's Tune trial."""
        if self.journal.system:
            return
        if (started := (around or self.mark_files).first_start()) is None:
            warn(f"{self.journal.name} has no system metrics, because its storage cannot be read.")
        else:
            self.journal.system = SystemCurves(started)

    def configure(self, config: list[Setting]) -> None:
        for tracked in self._tracked if config != self._config else ():
            tracked.configure(config)
        self._config = config

    def show_restart(self, step: int) -> None:
        """Plots mark it. Trackers keep a dead attempt's points, so they are told where it ended."""
        self._note(restart=step)
        for tracked in self._tracked:
            tracked.restart(step)

    def set_status(self, status: str) -> None:
        """The note also names the run, so that an export finds what the trackers have of it."""
        if status != self.status:
            self.status = status
            info = self._info if self._tracked else self._info._replace(id="")
            self._note(status=status, run=info._asdict())

    def finish(self, status: str) -> None:
        """`status` is "finished", "failed" or "interrupted"."""
        if self.status:  # a writer's own folder has none: nobody knows when its run is over
            self.set_status(status)
        self._files.finish()
        for tracked in self._tracked:
            tracked.status = status

    def release(self) -> None:
        """Hold nothing more for it. Points that still come are written all the same."""
        self.journal.marks.store_unfinished()
        self.journal.forget()
        for tracked in self._tracked:
            tracked.end()

    def _note(self, **fields: Any) -> None:
        note = Item(0, 0.0, json.dumps(fields | {"time": time.time()}))
        self.journal.emit([Update.of_item(self.watch.sub_run, "", NOTE, note)])

    def _last_steps(self) -> dict[str, dict[str, Any]] | None:
        from .._files.reader import FolderReader, Reading
        from .._files.tree import list_tree

        def scan() -> dict[str, dict[str, Any]]:
            steps, reading = {}, Reading(lambda key: False)
            for name, files in list_tree(self._files.location).files.items():
                if not (folder := FolderReader(reading)).follow(files):
                    raise FileNotFoundError(name)  # and the scan is tried again
                steps[name] = {
                    k: last.step for k, last in (folder.item_lasts | folder.lasts).items()
                }
            return steps

        self._files.store.sync()
        return self._files.store.fetch(scan, limits.SCAN_PATIENCE)

    def _warn_of_holes(self, mark: Mark) -> None:
        if (dropped := self.mark_files.find_holes()) is None:
            return
        holes = [f"{name!r} from step {low} to {high}" for name, (low, high) in dropped.items()]
        stored = self._last_steps() or {}
        for sub_run, keys in mark.curves.items():
            for key, point in keys.items():
                last, step = stored.get(sub_run, {}).get(key), step_of(point)
                if isinstance(point, bytes) and (last is None or last < step):
                    start = "its first step" if last is None else f"step {last + 1}"
                    holes.append(f"{join(sub_run, key)!r} from {start} to {step}")
        if holes:
            holes.sort(key=lambda hole: "ray/" in hole)  # the user's own keys first
            warn(
                f"{self._files.location.path} could not be written to before the checkpoint that "
                f"it now resumes from, so {len(holes):,} curves lack points: "
                f"{'; '.join(holes[:10])}."
            )
