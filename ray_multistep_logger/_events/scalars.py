"""Packed scalars to records, byte for byte as protobuf would write them, but much faster.

The events of one key differ in three places only:

    09 <wall time, 8 bytes>  10 <step, a varint>  <summary up to the value> <value, 4 bytes>

Protobuf leaves the step out when it is 0.
"""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from .._messages import POINT, POINTS
from .records import HEADER_SIZE, MASK_DELTA, UINT32, header, mask, step_field, varint

_BULK_FROM = 96  # fewer points than this do not repay numpy's overhead
_CHUNK = 8192  # points at a time: fits the CPU's cache, and bounds memory
_RAW_POINT = struct.Struct("<8sq4s")
_VARINT_LIMITS = np.array([1 << 7 * width for width in range(10)], np.uint64)


def encode(columns: Iterable[tuple[str, bytes]]) -> Iterator[tuple[bytes, int]]:
    """Give the records of all `(key, packed points)`, in order, as chunks with their counts."""
    few: list[tuple[str, bytes]] = []
    size = 0
    for column in columns:
        key, data = column
        bulk = len(data) >= _BULK_FROM * POINT.size
        if few and (bulk or size >= _CHUNK * POINT.size):
            yield encode_few(few), size // POINT.size
            few, size = [], 0
        if bulk:
            points = np.frombuffer(data, POINTS)
            for start in range(0, len(points), _CHUNK):
                chunk = points[start : start + _CHUNK]
                yield _encode_bulk(key, chunk), len(chunk)
        else:
            few.append(column)
            size += len(data)
    if few:
        yield encode_few(few), size // POINT.size


@lru_cache(maxsize=1 << 15)
def summary_field(key: str) -> bytes:
    """`summary { value { tag: key  simple_value:`, without the four bytes of the number."""
    tag = key.encode()
    field = b"\x0a" + varint(len(tag)) + tag + b"\x15"
    for field_key in (b"\x0a", b"\x2a"):
        field = field_key + varint(len(field) + 4) + field
    return field


def encode_few(columns: list[tuple[str, bytes]]) -> bytes:
    parts: list[bytes] = []
    last_step, step_bytes = 0, b""
    unpack, pack = _RAW_POINT.iter_unpack, UINT32.pack
    for key, data in columns:
        middle = summary_field(key)
        for wall_time, step, value in unpack(data):
            if step != last_step:
                last_step, step_bytes = step, step_field(step)
            event = b"".join((b"\x09", wall_time, step_bytes, middle, value))
            crc = crc32c(event)
            footer = pack(((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF)
            parts += header(len(event)), event, footer
    return b"".join(parts)


def _encode_bulk(key: str, points: NDArray[Any]) -> bytes:
    steps = points["step"].astype(np.uint64)
    bounds = np.array([steps.min(), steps.max()])
    narrowest, widest = np.searchsorted(_VARINT_LIMITS, bounds, "right")
    if narrowest == widest:
        return _encode_rows(key, points, steps, int(widest))
    widths = np.searchsorted(_VARINT_LIMITS, steps, "right")
    cuts = [0, *(np.flatnonzero(np.diff(widths)) + 1), len(points)]
    if len(cuts) > 32:  # steps that jump back and forth
        return encode_few([(key, points.tobytes())])
    return b"".join(
        _encode_rows(key, points[a:b], steps[a:b], int(widths[a]))
        if b - a >= _BULK_FROM
        else encode_few([(key, points[a:b].tobytes())])
        for a, b in pairwise(cuts)
    )


def _encode_rows(key: str, points: NDArray[Any], steps: NDArray[np.uint64], width: int) -> bytes:
    """Encode points whose steps all take `width` bytes, by filling in copies of one record.

    A CRC is linear: that of an event is that of the template, XOR one table entry for each byte
    that differs from the template.
    """
    step_bytes = b"\x10" + bytes(width) if width else b""
    event = b"\x09" + bytes(8) + step_bytes + summary_field(key) + bytes(4)
    template = header(len(event)) + event + bytes(4)
    records = bytearray(template) * len(points)

    def column(offset: int, dtype: str) -> NDArray[Any]:
        return np.ndarray(len(points), dtype, records, HEADER_SIZE + offset, (len(template),))

    value_at = len(event) - 4
    column(1, "<u8")[:] = points["time"].view("<u8")
    column(value_at, "<u4")[:] = points["value"].view("<u4")
    for index in range(width):
        low_bits = (steps >> np.uint64(7 * index)).astype(np.uint8)
        column(10 + index, "u1")[:] = low_bits | 0x80 if index < width - 1 else low_bits

    crc = np.full(len(points), crc32c(event), np.uint32)
    for offset in (*range(1, 9), *range(10, 10 + width), *range(value_at, len(event))):
        crc ^= _crc_table(len(event) - 1 - offset).take(column(offset, "u1"), mode="clip")
    column(len(event), "<u4")[:] = mask(crc)
    return bytes(records)


@lru_cache(maxsize=2048)
def _crc_table(distance: int) -> NDArray[np.uint32]:
    """How each byte changes a CRC when `distance` more bytes follow it."""
    tail = bytes(distance)
    crcs = np.array([crc32c(bytes([byte]) + tail) for byte in range(256)], np.uint32)
    table: NDArray[np.uint32] = crcs ^ crcs[0]
    return table
