"""One run of one tracker: what waits for it, and the calls that send that."""

import time
from typing import Any

from ..._base import limits
from ..._base.hparams import Setting
from ..._base.messages import ATTACHED, NOTE, POINT, SCALAR, Update, bytes_in, count_in, pack_point
from .backlog import CONFIG, Backlog, Call
from .calls import RESTART, THINNED, make_call
from .feed import Feed, QueuedRun
from .names import Names
from .sent import Sent
from .thinning import Budget
from .tracker import Failure, RunInfo

_CLOSED = object()


class TrackedRun(QueuedRun):
    """A back end. `work` runs in the feed's thread, and the other methods only queue."""

    def __init__(self, feed: Feed, info: RunInfo, sent: Sent) -> None:
        super().__init__(info.name)
        self.sent = sent
        self.status = "interrupted"  # unless it is told otherwise
        self.ending = False
        self._feed = feed
        self._tracker = feed.tracker
        self._info = info
        self._handle: Any = _CLOSED
        self._thinned_at = time.monotonic()
        self._forget()

    def write(self, updates: list[Update]) -> None:
        # No tracker can take a point back, so redraws are left out.
        new = [u._replace(redraws={}) for u in updates if u.new and u.kind not in {NOTE, *ATTACHED}]
        size = sum(bytes_in(u.kind, u.new) + limits.OVERHEAD * len(u.new) for u in new)
        if new and not self._feed.put(self, new, size):
            self._feed.lose(self, _count(new))

    def configure(self, config: list[Setting]) -> None:
        self._feed.put(self, Call(CONFIG, config) if config else [], 0)

    def restart(self, step: int) -> None:
        self.write([Update("", SCALAR, {RESTART: pack_point(time.time(), step, 1)}, {}, [])])

    def end(self) -> None:
        if not self.ending:
            self.ending, self.work_at = True, 0.0
            self._feed.put(self, [], 0)

    def has_news(self) -> bool:
        """Tell whether `sent` should be stored. It must not claim what a client may yet lose."""
        return self.sent.has_changed and not self._unconfirmed()

    def unsent(self) -> int:
        queued = sum(_count(what) for what, _ in list(self.queue) if isinstance(what, list))
        waiting = sum(call.points() for call in self._backlog.waiting())
        return queued + waiting + self._budget.size() // POINT.size + self._unconfirmed()

    def work(self) -> bool:
        ending = self.ending
        self._sort_queue(ending)
        try:
            self._send(ending)
        except BaseException as error:
            failure = self._tracker._judge(error)
            if failure in (Failure.PASSING, Failure.UNKNOWN):
                raise
            if (failures := self.failures + 1) < limits.TRACKER_TRIES:
                return self._feed.try_later(self, failures)
            self._feed.refused(self, "the run", error)
            self._feed.lose(self, self._backlog.clear() + (self._unconfirmed() if ending else 0))
            if not ending:  # the next points may be taken, if somebody has acted
                return self._feed.try_later(self, failures)
        self.failures = 0
        if ending:
            self._handle = _CLOSED
            self._forget()
        return ending

    def measure(self) -> int:
        return self._budget.size() + sum(call.size() for call in self._backlog.waiting())

    def _forget(self) -> None:
        per_minute, rows = self._tracker.points_per_minute, self._tracker._rows_per_minute
        self._budget = Budget(per_minute, rows)
        self._backlog = Backlog(self._make, self._tracker._judge, self._drop)
        self._names = Names(self._tracker.rename, self._feed.warn)

    def _unconfirmed(self) -> int:
        return 0 if (handle := self._handle) is _CLOSED else self._tracker._unconfirmed(handle)

    def _sort_queue(self, ending: bool) -> None:
        for _ in range(len(self.queue)):
            what, size = self.queue[0]
            if isinstance(what, Call):
                self._backlog.calls.append(what)
            else:
                self._sort(what)
            self.queue.popleft()
            self.size += size
        now, budget = time.monotonic(), self._budget
        self._backlog.add_scalars(budget.take((now - self._thinned_at) / 60, last=ending))
        self._thinned_at = now
        if ending and (count := budget.thinned):
            budget.add(THINNED, pack_point(time.time(), 0, count))
            self._backlog.add_scalars(budget.take(0, last=True))
            budget.thinned = 0
            self._feed.warn(
                "thinned",
                f"was sent all but {count:,} points of {self._info.name}, which only the event "
                f"files have. Each run has its own count as {THINNED!r}. To send more, raise "
                "`points_per_minute`.",
            )

    def _sort(self, updates: list[Update]) -> None:
        # Renaming may hang, so all names come first, and no point is in two places meanwhile.
        named = [
            (self._names.of_key(update.sub_run, key), update.kind, new)
            for update in updates
            for key, new in update.new.items()
        ]
        for name, kind, new in named:
            if kind == SCALAR:
                self._budget.add(name, new)
            else:
                self._backlog.calls += [Call(kind, item, name) for item in new]

    def _send(self, ending: bool) -> None:
        if self._handle is _CLOSED:
            self._handle = self._tracker.open(self._info)
            self._feed.moved()
        self._backlog.send(self.failures, ending=ending)
        self._tracker._check(self._handle)
        if ending:
            self._tracker.close(self._handle, self.status)

    def _make(self, call: Call) -> None:
        self.sent.add(make_call(self._tracker, self._handle, call, self._names, self._feed.warn))
        self._feed.moved()

    def _drop(self, call: Call, error: BaseException) -> None:
        what = "the config" if call.kind == CONFIG else f"points of {call.keys()[0]!r}"
        self._feed.refused(self, f"{what} in the run", error)
        self._feed.lose(self, call.points())


def _count(updates: list[Update]) -> int:
    return sum(count_in(update.kind, update.new) for update in updates)
