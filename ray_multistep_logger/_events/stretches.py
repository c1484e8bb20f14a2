"""Many of our own scalar records at once.

Those of one key have one length, and differ only in time, step, value and checksum. So numpy can
take a stretch of them as the rows of a table.
"""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from .records import FOOTER_SIZE, HEADER_SIZE, MASK_DELTA, UINT32, UINT64, header
from .scalars import summary_field

_SHORTEST = 64  # fewer records than this do not repay numpy's overhead
_TIME, _STEP = HEADER_SIZE + 1, HEADER_SIZE + 10
_VALUE_SIZE = 4


class Stretch(NamedTuple):
    key: str
    size: int  # bytes
    times: NDArray[Any]
    steps: NDArray[Any]
    values: NDArray[Any]


def find_stretch(data: bytes, at: int) -> Stretch | None:
    """Give the like records from `at` on, unless they are few or one of them is damaged."""
    if not (layout := _layout(data, at)):
        return None
    key, stride, width = layout
    first = data[at : at + stride]
    value_at = stride - FOOTER_SIZE - _VALUE_SIZE
    middle = first[_STEP + width : value_at]

    def differs(row: int) -> bool:
        return not data.startswith(middle, at + row * stride + _STEP + width)

    most = (len(data) - at) // stride
    if most < _SHORTEST or differs(_SHORTEST - 1):
        return None
    count = _SHORTEST
    while count < most and not differs(min(2 * count, most) - 1):
        count = min(2 * count, most)
    count = bisect_left(range(min(2 * count, most)), True, count, key=differs)

    # That was a guess from a few rows. The bits that must agree are now compared in all.
    fixed = bytearray(b"\xff" * stride)
    fixed[_TIME : _TIME + 8] = fixed[value_at:] = bytes(8)
    fixed[_STEP : _STEP + width] = b"\x80" * width
    wrong = np.zeros(count, np.uint64)
    for offset in (*range(0, value_at - 8, 8), value_at - 8):
        words = np.ndarray(count, "<u8", data, at + offset, (stride,))
        wrong |= (words ^ words[0]) & np.uint64(UINT64.unpack_from(fixed, offset)[0])
    count = int(np.argmax(wrong != 0)) or count
    if count < _SHORTEST or not _checksums_hold(data[at : at + count * stride], stride):
        return None

    def column(offset: int, dtype: str) -> NDArray[Any]:
        return np.ndarray(count, dtype, data, at + offset, (stride,))

    steps = np.zeros(count, np.uint64)
    for index in range(width):
        steps |= (column(_STEP + index, "u1") & 0x7F).astype(np.uint64) << np.uint64(7 * index)
    times, values = column(_TIME, "<f8"), column(value_at, "<f4")
    return Stretch(key, count * stride, times, steps.view(np.int64), values)


def _layout(data: bytes, at: int) -> tuple[str, int, int] | None:
    """If the record is as we write a scalar, give its key, its size and that of its step."""
    head = data[at : at + _STEP + 10]
    if len(head) < _STEP + 10 or head[HEADER_SIZE] != 0x09 or head[_STEP - 1] != 0x10:
        return None
    size = UINT64.unpack_from(head)[0]
    width = next((n + 1 for n, byte in enumerate(head[_STEP:]) if byte < 0x80), 0)
    if not width or size * _SHORTEST > len(data) - at or not head.startswith(header(size)):
        return None
    middle = data[at + _STEP + width : at + HEADER_SIZE + size - _VALUE_SIZE]
    for start in range(6, 10):  # each of three lengths takes one byte or two
        key = middle[start:-1].decode(errors="replace")
        if middle == summary_field.__wrapped__(key):
            return key, HEADER_SIZE + size + FOOTER_SIZE, width
    return None


def _checksums_hold(records: bytes, stride: int) -> bool:
    """Check them all with two calls.

    An event followed by its plain CRC has the same effect on a running CRC as any other of its
    length. So whole records have the CRC of as many copies of one that is known to be right.
    """
    plain = bytearray(records)
    footers = np.ndarray(len(plain) // stride, "<u4", plain, stride - FOOTER_SIZE, (stride,))
    rotated = footers - np.uint32(MASK_DELTA)
    footers[:] = rotated << 15 | rotated >> 17
    right = records[: stride - FOOTER_SIZE]
    right += UINT32.pack(crc32c(right[HEADER_SIZE:]))
    return bool(crc32c(bytes(plain)) == crc32c(right * len(footers)))
