"""The one thing that crosses processes: a batch of columns, made of plain data."""

import math
import pickle
import re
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

The data of `SCALAR` is packed points in call order, that of `CONTROL` kinds is plain values, and
that of any other kind is one `Item`.
"""

SCALAR = "scalar"
ROW = "hparams"
"""The start or end of a row in the HParams tab, which has no step."""

LAYOUT = "layout"
"""Of custom scalars. The latest counts."""
EVENT = "event"
"""In place of a `Summary`, the item has a whole serialized `Event`, such as a graph."""
FILE = "file"
PROJECTOR = "projector"
"""The item has a file, or text to add to one, and the key is its path in the sub-run's folder."""
UNSTEPPED = frozenset((ROW, LAYOUT, EVENT, FILE, PROJECTOR))

MARK = "mark"
"""The sender has reached a checkpoint. The data is its iteration or the count of reports.

With None, it is one of a Train run inside the trial, which waits for storage.
"""
STATE = "state"
"""What the sender needs back after a resume, besides its steps. The data is a dict."""
SHARED = "shared"
"""Several processes may send to this sub-run, so its points are to be put in order.

The data tells whether the sender may be retried, so that a replaced point is no surprise.
"""
RELAYED = "relayed"
"""A list of entries from a Train run's journal, for the Tune trial around it."""
CONFIG = "config"
"""The values of a `ROW`, with their own types, for the trackers of a run that has no config."""
CONTROL = frozenset((MARK, STATE, SHARED, RELAYED, CONFIG))

UNCOUNTED = range(-(2**63) + 2**48, -(2**63) + 2**49)
"""A sender that cannot know a key's last step counts in here, and the journal renumbers."""

Resume = dict[str, Any]
"""For a sender that resumes: "steps" and "states" by sub-run, and "guessed" if it had no mark."""

Packed = tuple[Any, ...]
"""A batch on its way. The sender's release comes first, in every release."""

IN_SETUP = 0
"""The attempt of a trial that Tune has not started yet. Real attempts count from 1."""

_UNSAFE = re.compile(r"\A\.\.?\Z|[\\\x00\ud800-\udfff]|%(?=2E|5C|00|25|D[89A-F])")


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
    if column[2] == RELAYED:
        return max(1, sum(len(e[3]) // (POINT.size if e[2] == SCALAR else 1) for e in column[3]))
    return len(column[3]) // POINT.size if column[2] == SCALAR else 1


def count_bytes(column: Column) -> int:
    _, key, kind, data = column
    if kind in CONTROL:
        return _limits.OVERHEAD + len(pickle.dumps(data))
    return _limits.OVERHEAD + len(key) + len(data if isinstance(data, bytes) else data[2])


def join(*folders: str) -> str:
    """Nest sub-runs, any of which may be empty."""
    return "/".join(filter(None, folders))


def to_folders(*names: str) -> str:
    """Make a sub-run of users' text. It stays below the run, and no two texts give the same."""
    parts = [_UNSAFE.sub(_escape, part) for name in names for part in name.split("/") if part]
    for part in parts:
        if len(part.encode()) > _limits.FOLDER_NAME_BYTES:
            raise ValueError(f"{part[:60]!r}... names a folder, and is over 255 bytes long")
    return join(*parts)


def _escape(found: re.Match[str]) -> str:
    return "".join(f"%{ord(character):02X}" for character in found[0])


def below(folder: str, sub_run: str) -> str | None:
    """Give a sub-run's path from `folder`, or None if it is not that or in it."""
    if folder and not f"{sub_run}/".startswith(f"{folder}/"):
        return None
    return sub_run[len(folder) :].lstrip("/")


def under(folder: str, columns: list[Column]) -> list[Column]:
    """Move columns into a sub-run."""
    return [(join(folder, sub_run), key, kind, data) for sub_run, key, kind, data in columns]
