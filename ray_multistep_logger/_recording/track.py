"""One key's unsent scalars.

A point is added by one append, and taken by cutting off the head. Each is atomic, so logging needs
no lock, and a signal handler may log in the middle of a call.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.checks import STEP_LIMIT
from .._base.messages import POINT, POINTS
from .._base.trouble import Trouble

NO_STEP = -STEP_LIMIT - 1

EXACT_POINT = struct.Struct("<dqd")
EXACT_POINTS = np.dtype([("time", "<f8"), ("step", "<i8"), ("value", "<f8")])
"""As `POINT` and `POINTS`, with the value at full precision."""


class Track(bytearray):
    """Keys of other kinds have one too, which stays empty."""

    __slots__ = ("count_from", "key", "kind", "last_step", "pack", "room", "taken", "window")

    def __init__(self, key: str, kind: str, *, exact: bool) -> None:
        self.key = key
        self.kind = kind
        self.pack = (EXACT_POINT if exact else POINT).pack
        self.last_step = NO_STEP
        # After a resume, the step to count on from, until the key's own points are past doubt.
        self.count_from: int | None = None
        self.room = 0  # up to this length, `log` may append a point that repeats the last step
        self.taken = 0  # bytes that were cut, or items
        self.window: Any = None  # the `Window` that takes its points since `aggregate`

    @property
    def exact(self) -> bool:
        return self.pack == EXACT_POINT.pack

    def next_step(self) -> int:
        if self.count_from is not None:
            return self.count_from + 1
        return 0 if self.last_step == NO_STEP else self.last_step + 1

    def cut(self) -> bytes:
        """One thread at a time, while any number go on logging."""
        data = bytes(self)
        del self[: len(data)]
        self.taken += len(data)
        return data


def pack_many(
    key: str, times: Any, steps: Any, values: NDArray[Any], exact: bool, trouble: Trouble
) -> bytes:
    points = np.empty(len(values), EXACT_POINTS if exact else POINTS)
    points["time"], points["step"] = times, steps
    with np.errstate(over="ignore"):
        points["value"] = values
    infinite = values[np.isinf(points["value"])]
    for value in infinite[np.isfinite(infinite)][:1]:
        trouble.warn_once(
            ("too large", key),
            f"key {key!r}: a value of {value:.3g} is too large for TensorBoard's float32, "
            "and is written as infinity.",
        )
    return points.tobytes()
