"""Reading the scalars of one event file, whoever wrote it and however damaged it is."""

from array import array
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c
from tensorboardX.proto.event_pb2 import Event

from .._trouble import warn
from .records import FOOTER_SIZE, HEADER_SIZE, MASK_DELTA, UINT32, UINT64, header

_BLOCK = 4 << 20

# TensorFlow's dtype: how `tensor_content` holds it, and the field that holds it otherwise.
_TENSOR_TYPES = {
    1: ("<f4", "float_val"),
    2: ("<f8", "double_val"),
    3: ("<i4", "int_val"),
    9: ("<i8", "int64_val"),
}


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
        keys, parse = self.keys, Event.FromString
        add_key, add_step = self.key_codes.append, self.steps.append
        add_value, add_time = self.values.append, self.times.append
        try:
            for offset, data in _records(source):  # noqa: B007 (for the warning)
                event = parse(data)
                for value in event.summary.value:
                    number = value.simple_value
                    if not number and not value.HasField("simple_value"):
                        number = self._tensor_scalar(value)
                        if number is None:
                            continue
                    add_key(keys.setdefault(value.tag, len(keys)))
                    add_step(event.step)
                    add_value(number)
                    add_time(event.wall_time)
        except _Corrupt as corrupt:
            _warn_corrupt(name, corrupt.args[0])
        except DecodeError:
            _warn_corrupt(name, offset)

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


class _Corrupt(Exception):
    pass


def _warn_corrupt(name: str, offset: int) -> None:
    warn(f"{name} is corrupt at byte {offset}. The points before that are read, the rest are not.")


def _records(source: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Memory grows only with bytes that are really there, whatever a length claims."""
    sizes: dict[bytes, int] = {}
    unpack = UINT32.unpack_from
    data, base, wanted = b"", 0, _BLOCK
    while block := source.read(wanted):
        data += block
        at, limit = 0, len(data)
        while (start := at + HEADER_SIZE) <= limit:
            head = data[at:start]
            size = sizes.get(head)
            if size is None:
                size = sizes[head] = UINT64.unpack_from(head)[0]
                if head != header(size):
                    raise _Corrupt(base + at)
            end = start + size
            if end + FOOTER_SIZE > limit:
                break
            event = data[start:end]
            crc = crc32c(event)
            if ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF != unpack(data, end)[0]:
                raise _Corrupt(base + at)
            yield base + at, event
            at = end + FOOTER_SIZE
        data, base = data[at:], base + at
        wanted = max(_BLOCK, len(data))
