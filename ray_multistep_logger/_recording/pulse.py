"""For `Stalled`: shows that a recorder is being logged to, or else that its process is stuck.

Points alone would not do, since they may wait in a window or for a result.
"""

import math
import time
from collections.abc import Callable

from .._base import limits, stacks
from .._base.messages import Message, Progress, Silence


def pulse_period(live_interval: float | None) -> float:
    """Give the longest that a pulse waits. Points wait as long."""
    return min(live_interval or limits.LOCAL_LIVE_INTERVAL, limits.LIVE_INTERVAL) / 2


class Pulse:
    """`count` changes with each point. With no `timeout_s`, the process never speaks of silence."""

    def __init__(
        self, count: Callable[[], int], live_interval: float | None, timeout_s: float | None
    ) -> None:
        self.beacon: stacks.Beacon | None = None
        self._count = count
        self._period = pulse_period(live_interval)
        self._timeout_s = timeout_s
        self._logged = self._told = count()
        self._sent_at = self._looked_at = -math.inf
        self._silent_since = time.monotonic()  # or infinity, while it is not in the user's code
        self._is_first, self._is_starting = True, False

    def begin_work(self, *, is_start_up: bool = False) -> None:
        self._silent_since, self._is_starting = time.monotonic(), is_start_up
        self._beat()

    def end_work(self) -> None:
        self._note_points()
        self._silent_since = math.inf
        self._beat()

    def note_report(self) -> None:
        self._is_first = False
        self._start_over()

    def tick(self) -> Message | None:
        now = time.monotonic()
        self._note_points()
        self._beat()
        if self._logged != self._told:
            if now - self._sent_at < self._period:
                return None
            self._told, self._sent_at = self._logged, now
            return Progress()
        if not self._timeout_s or now - max(self._looked_at, self._silent_since) < self._period:
            return None
        self._looked_at = now
        if not stacks.is_at_work(found := stacks.of_this_process()):
            self._start_over()
        seconds = now - self._silent_since
        is_nearly_due = seconds > 0 and seconds >= self._timeout_s - self._period
        return Silence("", seconds, self._is_first, found) if is_nearly_due else None

    def _note_points(self) -> None:
        if (logged := self._count()) != self._logged:
            self._logged = logged
            self._is_first &= self._is_starting
            self._start_over()

    def _start_over(self) -> None:
        self._silent_since = max(time.monotonic(), self._silent_since)

    def _beat(self) -> None:
        if self.beacon:
            self.beacon.beat(self._silent_since, self._is_first)
