"""Long curves travel as the differences between their times and steps, which loses nothing.

That is about a third of the bytes. It matters most in a result: Ray moves one of over 100 KiB
through its object store, which takes longer than the logging did.
"""

from typing import Any

import numpy as np

from .. import _limits
from .._messages import POINT, SCALAR, Message, Points

_BITS = np.dtype([("time", "<u8"), ("step", "<u8"), ("value", "<u4")])


def squeezed(message: Message) -> Message:
    """Give what pickles smaller, and is the message again once it is unpickled."""
    if not (isinstance(message, Points) and message.kind == SCALAR):
        return message
    least = _limits.SQUEEZE_FROM * POINT.size
    long = {key: _Squeezed(data) for key, data in message.by_key.items() if len(data) >= least}
    return message._replace(by_key=message.by_key | long) if long else message


class _Squeezed:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        points = np.frombuffer(self._data, _BITS)
        gaps = [np.diff(points[field]) for field in ("time", "step")]  # one that falls wraps round
        gaps = [gap.astype(np.min_scalar_type(gap.max())) for gap in gaps]
        columns = [column.tobytes() for column in (*gaps, points["value"])]
        return _expand, (self._data[: POINT.size], *columns)


def _expand(first: bytes, times: bytes, steps: bytes, values: bytes) -> bytes:
    points = np.empty(len(values) // 4, _BITS)
    points["value"] = np.frombuffer(values, "<u4")
    for field, data in ("time", times), ("step", steps):
        gaps = np.frombuffer(data, f"<u{len(data) // (len(points) - 1)}")
        points[field] = np.append(np.frombuffer(first, _BITS)[field], gaps).cumsum()
    return points.tobytes()
