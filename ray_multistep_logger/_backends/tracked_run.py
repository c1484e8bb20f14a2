"""One run of one tracker: what waits for it, and the calls that send that."""

import hashlib
import time
from collections import deque
from typing import Any

from .. import _limits
from .._events import summaries
from .._folders import join
from .._messages import ATTACHED, POINT, SCALAR, Item, Update, bytes_in, count_in, pack_point
from .feed import Feed, QueuedRun
from .interface import NOTE
from .thinning import Budget
from .tracker import RunInfo

RESTART = "multistep/restart"
THINNED = "multistep/points_only_in_event_files"
_CLOSED = object()
_CONFIG = "config"


class TrackedRun(QueuedRun):
    """A back end. `work` runs in the feed's thread, and the other methods only queue."""

    def __init__(self, feed: Feed, info: RunInfo) -> None:
        super().__init__()
        self.status = "interrupted"  # unless it is told otherwise
        self.ending = False
        self._feed = feed
        self._info = info
        self._handle: Any = _CLOSED
        self._thinned_at = time.monotonic()
        self._forget()

    def write(self, updates: list[Update]) -> None:
        # No tracker can take a point back, so redraws are left out.
        new = [u._replace(redraws={}) for u in updates if u.new and u.kind not in {NOTE, *ATTACHED}]
        size = sum(bytes_in(u.kind, u.new) + _limits.OVERHEAD * len(u.new) for u in new)
        if new and not self._feed.put(self, new, size):
            self._feed.lose(_count(new))

    def configure(self, config: dict[str, Any]) -> None:
        self._feed.put(self, config, 0)

    def restart(self, step: int) -> None:
        self.write([Update("", SCALAR, {RESTART: pack_point(time.time(), step, 1)}, {}, [])])

    def end(self) -> None:
        if not self.ending:
            self.ending, self.work_at = True, 0.0
            self._feed.put(self, [], 0)

    def unsent(self) -> int:
        queued = sum(_count(what) for what, _ in list(self.queue) if isinstance(what, list))
        ready = sum(len(points) for _, points in list(self._ready))
        items = sum(kind != _CONFIG for _, kind, _ in list(self._items))
        return queued + ready + items + self._budget.size() // POINT.size

    def work(self) -> bool:
        tracker, ending = self._feed.tracker, self.ending
        self._sort_queue(ending)
        if self._handle is _CLOSED:
            self._handle = tracker.open(self._info)
        while self._ready:
            self._send_scalars()
        while self._items:
            self._send_item()
        if ending:
            tracker.close(self._handle, self.status)
            self._handle = _CLOSED
            self._forget()
        return ending

    def measure(self) -> int:
        ready = sum(points.nbytes + _limits.OVERHEAD for _, points in self._ready)
        return ready + self._budget.size() + sum(len(item.data) for *_, item in self._items)

    def _forget(self) -> None:
        self._budget = Budget(self._feed.tracker.points_per_minute)
        self._ready: deque[tuple[str, Any]] = deque()
        self._items: deque[tuple[str, str, Item]] = deque()  # a config goes as one too
        self._tries = 0  # of the first of those
        self._names: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()

    def _sort_queue(self, ending: bool) -> None:
        for _ in range(len(self.queue)):
            what, size = self.queue.popleft()
            self.size += size
            if isinstance(what, dict):
                self._items += [("", _CONFIG, Item(0, 0.0, what))] if what else []
                continue
            for sub_run, kind, by_key, _, _ in what:
                for key, new in by_key.items():
                    if kind == SCALAR:
                        self._budget.add(self._name(sub_run, key), new)
                    else:
                        self._items += [(self._name(sub_run, key), kind, item) for item in new]
        now, budget = time.monotonic(), self._budget
        self._ready += budget.take((now - self._thinned_at) / 60, last=ending)
        self._thinned_at = now
        if ending and (count := budget.thinned):
            budget.add(THINNED, pack_point(time.time(), 0, count))
            self._ready += budget.take(0, last=True)
            budget.thinned = 0
            self._feed.warn(
                "thinned",
                f"was sent all but {count:,} points of {self._info.name}, which only the event "
                f"files have. Each run has its own count as {THINNED!r}. To send more, raise "
                "`points_per_minute`.",
            )

    def _name(self, sub_run: str, key: str) -> str:
        if (name := self._names.get((sub_run, key))) is None:
            name = self._names[sub_run, key] = self._free_name(join(sub_run, key), sub_run)
            self._taken.add(name)
        return name

    def _free_name(self, typed: str, sub_run: str | None) -> str:
        """`sub_run` is None for the name of a config value."""
        name = self._feed.tracker.rename(typed)
        if name == typed and (sub_run is None or name not in self._taken):
            return name
        name = f"{name[:200]}-{hashlib.sha256(repr((sub_run, typed)).encode()).hexdigest()[:8]}"
        self._feed.warn(
            "renamed", f"cannot take some names: {typed!r}, for one, is {name!r} there."
        )
        return name

    def _send_scalars(self) -> None:
        batch: list[tuple[str, float, int, float]] = []
        used = []
        for key, points in self._ready:
            part = points[: _limits.TRACKER_BATCH - len(batch)].tolist()
            batch += [(key, value, step, wall_time) for wall_time, step, value in part]
            used.append(len(part))
            if len(batch) == _limits.TRACKER_BATCH:
                break
        self._feed.tracker.log_scalars(self._handle, batch)
        self._feed.moved()
        for count in used:
            key, points = self._ready.popleft()
            if count < len(points):
                self._ready.appendleft((key, points[count:]))

    def _send_item(self) -> None:
        tracker, (key, kind, (step, _, data)) = self._feed.tracker, self._items[0]
        self._tries += 1
        try:
            if kind == _CONFIG:
                config = {self._free_name(name, None): value for name, value in data.items()}
                tracker.log_config(self._handle, config)
            elif (value := summaries.decode(kind, data)) is None:
                kind = "video" if kind == "image" else kind
                raise NotImplementedError
            else:
                tracker.log_item(self._handle, key, kind, value, step)
        except NotImplementedError:
            self._feed.warn(kind, f"takes no {kind}, such as {key!r}. The event files have those.")
        except Exception:
            if self._tries < (2 if self.ending else _limits.TRACKER_TRIES):
                raise
            self._feed.lose(int(kind != _CONFIG))
        self._feed.moved()
        self._items.popleft()
        self._tries = 0


def _count(updates: list[Update]) -> int:
    return sum(count_in(update.kind, update.new) for update in updates)
