"""The one thing that crosses processes: a batch of columns, made of plain data."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

from . import _limits
from ._version import __version__

POINT = struct.Struct("<dqf")
"""One scalar: wall time, step, value. TensorBoard shows float32 only, so no more is carried."""

POINTS = np.dtype([("time", "<f8"), ("step", "<i8"), ("value", "<f4")])
"""The same bytes, as numpy sees them."""

STEP = struct.Struct("<8xq4x")
"""The same bytes, for the step alone."""

Item = tuple[int, float, bytes]
"""Anything but a scalar: step, wall time, serialized `Summary`."""

Column = tuple[str, str, str, Any]
"""Sub-run ("" for the run itself), key, kind and data.

The data of `SCALAR` is packed points in call order, and that of any other kind is one `Item`.
"""

SCALAR = "scalar"
ROW = "hparams"
"""The start or end of a row in the HParams tab, which has no step."""

Packed = tuple[Any, ...]
"""A batch on its way. The sender's release comes first, in every release."""

IN_SETUP = 0
"""The attempt of a trial that Tune has not started yet. Real attempts count from 1."""


class Origin(NamedTuple):
    run: str
    sender: str
    attempt: int | None  # None: whichever attempt is under way


class Batch(NamedTuple):
    """A sender numbers its points from 0, and a batch holds those from `start` up to `end`."""

    origin: Origin
    start: int
    end: int
    size: int
    columns: list[Column]

    def pack(self) -> Packed:
        return (__version__, tuple(self.origin), *self[1:])

    @classmethod
    def unpack(cls, packed: Packed) -> "Batch":
        return cls(Origin(*packed[1]), *packed[2:])


def pack_point(wall_time: float, step: int, value: float) -> bytes:
    try:
        return POINT.pack(wall_time, step, value)
    except OverflowError:  # too large for float32
        return POINT.pack(wall_time, step, math.copysign(math.inf, value))


def count_points(column: Column) -> int:
    return len(column[3]) // POINT.size if column[2] == SCALAR else 1


def count_bytes(column: Column) -> int:
    _, key, kind, data = column
    return _limits.OVERHEAD + len(key) + len(data if kind == SCALAR else data[2])


def join(*folders: str) -> str:
    """Nest sub-runs, any of which may be empty."""
    return "/".join(filter(None, folders))


def under(folder: str, columns: list[Column]) -> list[Column]:
    """Move columns into a sub-run."""
    return [(join(folder, sub_run), key, kind, data) for sub_run, key, kind, data in columns]
