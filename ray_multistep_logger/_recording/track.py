"""One key's unsent scalars.

A point is added by one append, and taken by cutting off the head. Each is atomic, so logging needs
no lock, and a signal handler may log in the middle of a call.
"""

from typing import Any

import numpy as np

from .._base.checks import STEP_LIMIT
from .._base.messages import POINT, POINTS

NO_STEP = -STEP_LIMIT - 1
pack = POINT.pack


class Track(bytearray):
    """Keys of other kinds have one too, which stays empty."""

    __slots__ = ("count_from", "key", "kind", "last_cut", "last_step", "room", "taken", "window")

    def __init__(self, key: str, kind: str) -> None:
        self.key = key
        self.kind = kind
        self.last_step = NO_STEP
        self.last_cut = b""  # the last point that was taken
        # After a resume, the step to count on from, until the key's own points are past doubt.
        self.count_from: int | None = None
        self.room = 0  # up to this length, `log` may append a point that repeats the last step
        self.taken = 0  # bytes that were cut, or items
        self.window: Any = None  # the `Window` that takes its points since `aggregate`

    def next_step(self) -> int:
        if self.count_from is not None:
            return self.count_from + 1
        return 0 if self.last_step == NO_STEP else self.last_step + 1

    def cut(self) -> bytes:
        """One thread at a time, while any number go on logging."""
        data = bytes(self)
        del self[: len(data)]
        self.taken, self.last_cut = self.taken + len(data), data[-POINT.size :]
        return data

    def take_back(self, step: int | None, *, also_sent: bool) -> bytes:
        """Give the points that it ends in at a step, or else the last, which has left already."""
        if step != self.last_step:
            return b""
        steps = np.frombuffer(data := bytes(self), POINTS)["step"]
        first = int(np.flatnonzero(np.append(True, steps != step))[-1]) * POINT.size
        del self[first:]
        return data[first:] or self.last_cut * also_sent


def pack_many(times: Any, steps: Any, values: Any) -> bytes:
    points = np.empty(len(values), POINTS)
    points["time"], points["step"], points["value"] = times, steps, values
    return points.tobytes()
