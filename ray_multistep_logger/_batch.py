"""The one thing that crosses processes: a batch of points, made of plain data."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

FORMAT = 1
"""Raise this when `Batch` or a column changes. It stays the first element of a packed batch."""

MAX_UNDELIVERED = 256 << 20
"""Bytes that one sender, mailbox or store holds while the next in line takes nothing."""

POINT = struct.Struct("<dqf")
"""One scalar: wall time, step, value. TensorBoard shows float32 only, so no more is carried."""

POINTS = np.dtype([("time", "<f8"), ("step", "<i8"), ("value", "<f4")])
"""The same bytes, as numpy sees them."""

Item = tuple[int, float, bytes]
"""Anything but a scalar: step, wall time, serialized `Summary`."""

Column = tuple[str, str, bytes | Item]
"""Sub-run ("" for the run itself), key, and packed scalars in call order or one item."""

Packed = tuple[Any, ...]
"""A batch on its way: `FORMAT`, then the fields of `Batch`."""

IN_SETUP = 0
"""The attempt of a trial that Tune has not started yet. Real attempts count from 1."""


class Batch(NamedTuple):
    """A sender numbers its points from 0, and a batch holds those from `start` up to `end`."""

    run: str
    sender: str
    attempt: int | None  # None: whichever attempt is under way
    start: int
    end: int
    size: int
    columns: list[Column]

    def pack(self) -> Packed:
        return (FORMAT, *self)


def pack_point(wall_time: float, step: int, value: float) -> bytes:
    try:
        return POINT.pack(wall_time, step, value)
    except OverflowError:  # too large for float32
        return POINT.pack(wall_time, step, math.copysign(math.inf, value))


def count_points(data: bytes | Item) -> int:
    return len(data) // POINT.size if isinstance(data, bytes) else 1


def count_bytes(column: Column) -> int:
    _, key, data = column
    return len(key) + len(data if isinstance(data, bytes) else data[2])


def join(*folders: str) -> str:
    """Nest sub-runs, any of which may be empty."""
    return "/".join(filter(None, folders))


def under(folder: str, columns: list[Column]) -> list[Column]:
    """Move columns into a sub-run."""
    return [(join(folder, sub_run), key, data) for sub_run, key, data in columns]
