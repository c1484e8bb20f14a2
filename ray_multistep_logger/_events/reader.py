"""Reading the scalars of event files, whoever wrote them and however damaged they are."""

from array import array
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c

from .. import _limits
from .._trouble import warn
from .merged_events import parse_plain_scalars
from .records import FOOTER_SIZE, HEADER_SIZE, UINT64, header, mask

# TensorFlow's dtype: how `tensor_content` holds it, and the field that holds it otherwise.
_TENSOR_TYPES = {
    1: ("<f4", "float_val"),
    2: ("<f8", "double_val"),
    3: ("<i4", "int_val"),
    9: ("<i8", "int64_val"),
}


class _Corrupt(Exception):
    """Its argument is the offset of the record."""


class Scalars:
    """The scalars of one run, as columns in the order of its files."""

    def __init__(self) -> None:
        self.keys: dict[str, int] = {}
        self.key_codes = array("q")
        self.steps = array("q")
        self.values = array("d")
        self.times = array("d")
        self._tensor_tags: set[str] = set()  # only a tag's first value need name its plugin

    def read(self, source: BinaryIO, name: str) -> None:
        """Add one file. A torn last record is normal: its writer may be at work, or was killed."""
        try:
            for offset, events in _records(source):
                if columns := parse_plain_scalars(events):
                    self._add(*columns)
                else:
                    self._add_one_by_one(offset, events)
        except _Corrupt as corrupt:
            warn(
                f"{name} is corrupt at byte {corrupt}. "
                "The points before that are read, and the rest are not."
            )

    def _add(
        self, tags: list[str], steps: list[int], values: list[float], times: list[float]
    ) -> None:
        for tag in dict.fromkeys(tags):
            self.keys.setdefault(tag, len(self.keys))
        self.key_codes.fromlist(list(map(self.keys.__getitem__, tags)))
        self.steps.fromlist(steps)
        self.values.fromlist(values)
        self.times.fromlist(times)

    def _add_one_by_one(self, offset: int, events: list[bytes]) -> None:
        from tensorboardX.proto.event_pb2 import Event

        for data in events:
            try:
                event = Event.FromString(data)
            except DecodeError:
                raise _Corrupt(offset) from None
            offset += HEADER_SIZE + len(data) + FOOTER_SIZE
            for value in event.summary.value:
                plain = value.HasField("simple_value")
                number = value.simple_value if plain else self._tensor_scalar(value)
                if number is not None:
                    self.key_codes.append(self.keys.setdefault(value.tag, len(self.keys)))
                    self.steps.append(event.step)
                    self.values.append(number)
                    self.times.append(event.wall_time)

    def _tensor_scalar(self, value: Any) -> float | None:
        if value.metadata.plugin_data.plugin_name == "scalars":
            self._tensor_tags.add(value.tag)
        tensor = value.tensor
        if value.tag not in self._tensor_tags or tensor.dtype not in _TENSOR_TYPES:
            return None
        dtype, field = _TENSOR_TYPES[tensor.dtype]
        numbers = getattr(tensor, field)
        if len(tensor.tensor_content) == np.dtype(dtype).itemsize:
            numbers = np.frombuffer(tensor.tensor_content, dtype)
        return float(numbers[0]) if len(numbers) == 1 else None


def _records(source: BinaryIO) -> Iterator[tuple[int, list[bytes]]]:
    """Give checked events a block at a time, each block with its offset.

    Memory grows only with bytes that are really there, whatever a length claims.
    """
    data, offset = b"", 0
    while block := source.read(max(_limits.READ_BLOCK, len(data))):
        data += block
        events, starts, broken = _split(data)
        footers = np.array(starts[1:], np.intp)[:, None] + np.arange(-FOOTER_SIZE, 0)
        stored = np.frombuffer(data, np.uint8)[footers].view("<u4").ravel()
        wrong = np.flatnonzero(mask(np.fromiter(map(crc32c, events), np.uint32)) != stored)
        good = int(wrong[0]) if len(wrong) else len(events)
        if good:
            yield offset, events[:good]
        if broken or len(wrong):
            raise _Corrupt(offset + starts[good])
        data, offset = data[starts[-1] :], offset + starts[-1]


def _split(data: bytes) -> tuple[list[bytes], list[int], bool]:
    """Give the whole events, where each record and the rest start, and if a bad header follows."""
    events: list[bytes] = []
    starts = [0]
    sizes: dict[bytes, int] = {}
    at, last = 0, len(data) - FOOTER_SIZE
    while len(head := data[at : (start := at + HEADER_SIZE)]) == HEADER_SIZE:
        if (size := sizes.get(head)) is None:
            size = sizes[head] = UINT64.unpack_from(head)[0]
            if head != header(size):
                return events, starts, True
        if (end := start + size) > last:
            break
        events.append(data[start:end])
        starts.append(at := end + FOOTER_SIZE)
    return events, starts, False
