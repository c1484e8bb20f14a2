"""Reading the scalars of event files, whoever wrote them and however damaged they are."""

import json
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import compress
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c

from .. import _limits
from .._trouble import warn
from .hparams import START
from .parsing import Event, parse_plain_scalars
from .records import FOOTER_SIZE, HEADER_SIZE, NOTE_PREFIX, UINT64, header, mask
from .stretches import Stretch, find_stretch

_LOT = 512  # events that are parsed together, before the next look for a stretch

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
    """The wanted scalars of one folder, as columns in the order of its files."""

    def __init__(self, wanted: Callable[[str], bool]) -> None:
        self.keys: list[str] = []  # the wanted ones, by their codes
        self.key_codes = array("i")
        self.steps = array("q")
        self.values = array("d")
        self.times = array("d")
        self.last_steps: dict[str, int] = {}  # of every key, of any kind
        self.notes: list[tuple[int, dict[str, Any]]] = []  # each with the number of rows before it
        self.row: bytes | None = None  # the first of the HParams tab
        self.redrawn = False  # then some rows may be copies of earlier ones
        self._wanted = wanted
        self._codes: dict[str, int] = {}  # -1 if not wanted
        self._tensor_tags: set[bytes] = set()  # only a tag's first value need name its plugin

    def read(self, source: BinaryIO, name: str) -> None:
        """Add one file. A torn last record is normal: its writer may be at work, or was killed."""
        try:
            for offset, events in _records(source):
                if isinstance(events, Stretch):
                    self._add_stretch(events)
                elif columns := parse_plain_scalars(events):
                    self._add(*columns)
                else:
                    self._add_one_by_one(offset, events)
        except _Corrupt as corrupt:
            warn(
                f"{name} is corrupt at byte {corrupt}. "
                "The points before that are read, and the rest are not."
            )

    def _code(self, key: str) -> int:
        if key not in self._codes:
            self._codes[key] = len(self.keys) if self._wanted(key) else -1
            if self._codes[key] >= 0:
                self.keys.append(key)
        return self._codes[key]

    def _add_stretch(self, stretch: Stretch) -> None:
        self.last_steps[stretch.key] = int(stretch.steps[-1])
        if (code := self._code(stretch.key)) >= 0:
            self.key_codes.frombytes(np.full(len(stretch.steps), code, np.intc).tobytes())
            self.steps.frombytes(stretch.steps.tobytes())
            with np.errstate(invalid="ignore"):  # a signalling NaN
                self.values.frombytes(stretch.values.astype(np.float64).tobytes())
            self.times.frombytes(stretch.times.tobytes())

    def _add(
        self, tags: list[str], steps: list[int], values: list[float], times: list[float]
    ) -> None:
        last_steps = dict(zip(tags, steps, strict=True))
        self.last_steps |= last_steps
        all_wanted = min(map(self._code, last_steps)) >= 0
        codes = list(map(self._codes.__getitem__, tags))
        wanted = [] if all_wanted else [code >= 0 for code in codes]
        stored: list[Any] = [self.key_codes, self.steps, self.values, self.times]
        columns: list[Any] = [codes, steps, values, times]
        for column, more in zip(stored, columns, strict=True):
            column.fromlist(more if all_wanted else list(compress(more, wanted)))

    def _add_one_by_one(self, offset: int, events: list[bytes]) -> None:
        for data in events:
            try:
                event = Event.FromString(data)
            except DecodeError:
                raise _Corrupt(offset) from None
            offset += HEADER_SIZE + len(data) + FOOTER_SIZE
            if not (values := event.summary.value):
                self._add_other(event)
            for value in values:
                key = value.tag.decode(errors="replace")
                self.last_steps[key] = event.step
                plain = value.HasField("simple_value")
                number = value.simple_value if plain else self._tensor_scalar(value)
                if number is not None and (code := self._code(key)) >= 0:
                    self.key_codes.append(code)
                    self.steps.append(event.step)
                    self.values.append(number)
                    self.times.append(event.wall_time)
                elif key == START and self.row is None:
                    self.row = value.metadata.plugin_data.content

    def _add_other(self, event: Any) -> None:
        self.redrawn |= event.file_version == b"brain.Event:1"
        if (text := event.session_log.msg.decode(errors="replace")).startswith(NOTE_PREFIX):
            with suppress(ValueError):
                if "at" in (note := json.loads(text[len(NOTE_PREFIX) :])):
                    self.notes.append((len(self.steps), note))

    def _tensor_scalar(self, value: Any) -> float | None:
        if value.metadata.plugin_data.plugin_name == b"scalars":
            self._tensor_tags.add(value.tag)
        tensor = value.tensor
        if value.tag not in self._tensor_tags or tensor.dtype not in _TENSOR_TYPES:
            return None
        dtype, field = _TENSOR_TYPES[tensor.dtype]
        numbers = getattr(tensor, field)
        if len(tensor.tensor_content) == np.dtype(dtype).itemsize:
            numbers = np.frombuffer(tensor.tensor_content, dtype)
        return float(numbers[0]) if len(numbers) == 1 else None


def _records(source: BinaryIO) -> Iterator[tuple[int, Stretch | list[bytes]]]:
    """Give checked records a lot at a time, each lot with its offset.

    Memory grows only with bytes that are really there, whatever a length claims.
    """
    data, offset = b"", 0
    while block := source.read(max(_limits.READ_BLOCK, len(data))):
        data, at = data + block, 0
        while True:
            if stretch := find_stretch(data, at):
                yield offset + at, stretch
                at += stretch.size
                continue
            events, starts, broken = _split(data, at)
            footers = np.array(starts[1:], np.intp)[:, None] + np.arange(-FOOTER_SIZE, 0)
            stored = np.frombuffer(data, np.uint8)[footers].view("<u4").ravel()
            wrong = np.flatnonzero(mask(np.fromiter(map(crc32c, events), np.uint32)) != stored)
            good = int(wrong[0]) if len(wrong) else len(events)
            if good:
                yield offset + at, events[:good]
            if broken or len(wrong):
                raise _Corrupt(offset + starts[good])
            at = starts[-1]
            if len(events) < _LOT:
                break
        data, offset = data[at:], offset + at


def _split(data: bytes, at: int) -> tuple[list[bytes], list[int], bool]:
    """Give whole events, where each record and the rest start, and if a bad header follows."""
    events: list[bytes] = []
    starts = [at]
    sizes: dict[bytes, int] = {}
    last = len(data) - FOOTER_SIZE
    for _ in range(_LOT):
        if len(head := data[at : (start := at + HEADER_SIZE)]) < HEADER_SIZE:
            break
        if (size := sizes.get(head)) is None:
            size = sizes[head] = UINT64.unpack_from(head)[0]
            if head != header(size):
                return events, starts, True
        if (end := start + size) > last:
            break
        events.append(data[start:end])
        starts.append(at := end + FOOTER_SIZE)
    return events, starts, False
