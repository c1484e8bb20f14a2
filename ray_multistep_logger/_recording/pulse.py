"""For `Stalled`: shows that a recorder is being logged to, or else where its process is stuck.

Points alone would not do, since they may wait in a window or for a result.
"""

import time

from .._base import limits, stacks
from .._base.messages import Message, Progress, Silence


def pulse_period(live_interval: float | None) -> float:
    """Give the longest that a pulse waits. Points wait as long."""
    return min(live_interval or limits.LOCAL_LIVE_INTERVAL, limits.LIVE_INTERVAL) / 2


class Pulse:
    """`timeout_s` is the shortest of any rule. With None, the process's stacks are of no use."""

    def __init__(self, live_interval: float | None, timeout_s: float | None) -> None:
        self.beacon: stacks.Beacon | None = None
        self._period = pulse_period(live_interval)
        self._timeout_s = timeout_s
        self._logged = self._told = 0
        self._active_at = self._sent_at = time.monotonic()

    def note_report(self) -> None:
        self._active_at = time.monotonic()

    def tick(self, logged: int) -> Message | None:
        """`logged` changes with each point."""
        now = time.monotonic()
        if self.beacon:
            self.beacon.beat()
        if logged != self._logged:
            self._logged, self._active_at = logged, now
        if now - self._sent_at < self._period:
            return None
        if logged != self._told:
            self._told, self._sent_at = logged, now
            return Progress()
        if self._timeout_s and now - self._active_at >= self._timeout_s - self._period:
            self._sent_at = now
            return Silence(stacks.of_this_process())
        return None
