"""Everything that one experiment, Train run or `log_to` block writes to."""

import math
from collections.abc import Callable, Sequence

from .._base import limits
from .._base.trouble import Trouble
from .._files.location import Location
from .._files.store import Lane, Store
from .alerts.monitor import Monitor
from .alerts.watch import Watch
from .event_files import EventFiles
from .journal.backend import Backend
from .journal.journal import Journal
from .mark_files import MarkFiles
from .pointer import put_pointer
from .run import Run
from .trackers.feed import Feed
from .trackers.sent import Sent
from .trackers.tracked_run import TrackedRun
from .trackers.tracker import RunInfo, Tracker


class Outputs:
    """Each run has a folder of one name below `events`, `marks` and `live_copy`.

    `live_copy` is a second place for the events, so what is missing there is not lost.
    """

    def __init__(
        self,
        events: Location,
        trouble: Trouble,
        *,
        live_interval: float | None = limits.LOCAL_LIVE_INTERVAL,
        marks: Location | None = None,
        live_copy: Location | None = None,
        trackers: Sequence[Tracker] = (),
        monitor: Monitor | None = None,
    ) -> None:
        self.monitor = monitor or Monitor()
        live = limits.WRITE_SHARE * min(live_interval or math.inf, limits.LIVE_INTERVAL)
        self.store = Store(events, trouble, limits.LIVE_INTERVAL if live_copy else live)
        self._trouble = trouble
        self._marks = (Store(marks, trouble, 0), marks) if marks else (self.store, events)
        self._places = [(self.store, events)]
        if live_copy:
            self._places.append((Store(live_copy, Trouble(), live), live_copy))
        self._feeds = [Feed(tracker, trouble) for tracker in trackers]
        self._mark_files: dict[str, MarkFiles] = {}
        self._runs: list[Run] = []
        self._tracked: list[tuple[TrackedRun, Lane]] = []
        self._files: dict[str, EventFiles] = {}

    def open(
        self,
        info: RunInfo,
        folder: str = "",
        *,
        instead: Backend | None = None,
        through: Callable[[Backend], Backend] = lambda backend: backend,
    ) -> Run:
        """`instead` takes the place of the event files, and `through` goes before each back end."""
        places = [(store, root.child(folder)) for store, root in self._places]
        files = self._files[folder] = EventFiles(places)
        tracked = [
            TrackedRun(feed, info, Sent(files.location, feed.destination, info.id))
            for feed in self._feeds
        ]
        self._tracked += [(one, Lane(one.sent.folder)) for one in tracked]
        marks = self.mark_files(folder)
        watch = Watch(info.name, folder, self.monitor, self._trouble)
        backends = [instead or files, *tracked, *[watch] * bool(self.monitor.point_rules)]
        hear = watch.hear if self.monitor.stall_rules else None
        journal = Journal(info.name, list(map(through, backends)), marks.put, self._trouble, hear)
        watch.emit = journal.emit
        self._runs.append(run := Run(journal, files, marks, tracked, watch, info))
        return run

    def point_to(self, log_dir: str | None) -> None:
        put_pointer(*self._marks, log_dir)

    def mark_files(self, folder: str) -> MarkFiles:
        store, root = self._marks
        return self._mark_files.get(folder) or self._mark_files.setdefault(
            folder, MarkFiles(store, root.child(folder))
        )

    def sync(self) -> None:
        """Bring storage up to date. Where that fails, a later resume is told."""
        for run in self._runs:
            run.journal.marks.store_unfinished()
        self._store_what_was_sent()
        self.store.sync()
        for folder, files in self._files.items():
            if self._mark_files[folder].checkpoints and files.has_new_holes():
                self._mark_files[folder].put_holes(files.dropped)
        self._marks[0].sync()

    def close(self) -> None:
        for run in self._runs:
            run.watch.settle()
        for feed in self._feeds:
            feed.end()
        self.sync()
        for feed in self._feeds:
            feed.wait()
        self._store_what_was_sent()
        for store in {self._marks[0], *(store for store, _ in self._places)}:
            store.close()
        self.monitor.close()
        self._trouble.report()

    def _store_what_was_sent(self) -> None:
        for tracked, lane in self._tracked:
            if tracked.has_news():
                self.store.put(lane, tracked.sent.store, 0)
