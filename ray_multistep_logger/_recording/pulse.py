"""For `Stalled`: shows that a recorder is being logged to, or else that its process is stuck.

Points alone would not do, since they may wait in a window or for a result.
"""

import math
import time
from collections.abc import Callable, Sequence

from .._base import limits, stacks
from .._base.messages import Keys, Message, Progress, Silence


def pulse_period(live_interval: float | None) -> float:
    """Give the longest that a pulse waits. Points wait as long."""
    return min(live_interval or limits.LOCAL_LIVE_INTERVAL, limits.LIVE_INTERVAL) / 2


class Pulse:
    """`count` changes with each point. With no `timeout_s`, the process never speaks of silence.

    For each of `of_keys`, it adds up the time in the user's code since a point of those keys.
    """

    def __init__(
        self,
        count: Callable[[Keys], int],
        live_interval: float | None,
        timeout_s: float | None,
        of_keys: Sequence[Keys] = (),
    ) -> None:
        self.beacon: stacks.Beacon | None = None
        self._count = count
        self._period = pulse_period(live_interval)
        self._timeout_s = timeout_s
        self._logged = self._told = count(())
        self._told_of = {keys: count(keys) for keys in of_keys}
        self._worked = dict.fromkeys(of_keys, 0.0)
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

    def end_start_up(self) -> None:
        self._is_first = False

    def note_report(self) -> None:
        self.end_start_up()
        self._start_over()

    def tick(self) -> list[Message]:
        now, messages = time.monotonic(), list[Message]()
        self._note_points()
        self._beat()
        if self._logged != self._told and now - self._sent_at >= self._period:
            counts = {keys: self._count(keys) for keys in self._told_of}
            moved = tuple(keys for keys, count in counts.items() if count != self._told_of[keys])
            self._told, self._told_of, self._sent_at = self._logged, counts, now
            self._worked |= dict.fromkeys(moved, 0)
            messages.append(Progress(moved))
        is_quiet = self._worked or now - self._silent_since >= self._period
        if self._timeout_s and is_quiet and now - self._looked_at >= self._period:
            self._looked_at = now
            if self._silent_since > now or not stacks.is_at_work(found := stacks.of_this_process()):
                self._start_over()
                return messages
            self._worked = {keys: seconds + self._period for keys, seconds in self._worked.items()}
            seconds = now - self._silent_since
            if max([seconds, *self._worked.values()]) >= self._timeout_s - self._period:
                messages.append(Silence("", seconds, self._is_first, found, dict(self._worked)))
        return messages

    def _note_points(self) -> None:
        if (logged := self._count(())) != self._logged:
            self._logged = logged
            self._is_first &= self._is_starting
            self._start_over()

    def _start_over(self) -> None:
        self._silent_since = max(time.monotonic(), self._silent_since)

    def _beat(self) -> None:
        if self.beacon:
            self.beacon.beat(self._silent_since, self._is_first)
