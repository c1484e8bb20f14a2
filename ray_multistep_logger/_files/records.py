"""The framing of an event file: length, its checksum, a serialized `Event`, its checksum.

An `Event` has so few fields that they are spelt out here. Writing then imports nothing, which
matters in a background thread, and at exit, when tensorboardX can no longer be imported.
"""

import struct
import time
from functools import lru_cache

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

HEADER_SIZE = 12
FOOTER_SIZE = 4
MASK_DELTA = 0xA282EAD8
NOTE_PREFIX = "multistep "
UINT32 = struct.Struct("<I")
UINT64 = struct.Struct("<Q")


def checksum(data: bytes) -> bytes:
    crc = crc32c(data)
    return UINT32.pack(((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF)


def mask(crcs: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Turn CRCs into checksums, as `checksum` does one."""
    return np.asarray((crcs >> 15 | crcs << 17) + np.uint32(MASK_DELTA), np.uint32)


@lru_cache(maxsize=4096)
def header(size: int) -> bytes:
    length = UINT64.pack(size)
    return length + checksum(length)


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def step_field(step: int) -> bytes:
    return b"\x10" + varint(step % 2**64) if step else b""


def event_record(step: int, wall_time: float, summary: bytes) -> bytes:
    return _record(wall_time, step_field(step) + b"\x2a" + varint(len(summary)) + summary)


def version_record(version: int) -> bytes:
    text = b"brain.Event:%d" % version
    return _record(time.time(), b"\x1a" + varint(len(text)) + text)


def note_record(text: str) -> bytes:
    """`SessionLog(status=CHECKPOINT, msg=text)`, which TensorBoard's readers all pass over."""
    message = (NOTE_PREFIX + text).encode()
    session_log = b"\x08\x03\x1a" + varint(len(message)) + message
    return _record(time.time(), b"\x3a" + varint(len(session_log)) + session_log)


def whole_records(data: bytes) -> int:
    """Count the bytes of the records that are complete in `data`."""
    size = 0
    while size + HEADER_SIZE <= len(data):
        end = size + HEADER_SIZE + UINT64.unpack_from(data, size)[0] + FOOTER_SIZE
        if end > len(data):
            break
        size = end
    return size


def record(event: bytes) -> bytes:
    return header(len(event)) + event + checksum(event)


def _record(wall_time: float, other_fields: bytes) -> bytes:
    return record(struct.pack("<cd", b"\x09", wall_time) + other_fields)
