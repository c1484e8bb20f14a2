"""Long scalar columns travel as the differences between their times and steps, which loses nothing.

That is about a third of the bytes. It matters most in a result: Ray moves one of over 100 KiB
through its object store, which takes longer than the logging did.
"""

import numpy as np

from .. import _limits
from .._batch import POINT, SCALAR, Column

_BITS = np.dtype([("time", "<u8"), ("step", "<u8"), ("value", "<u4")])
_SQUEEZED = "squeezed"


def squeeze(column: Column) -> Column:
    """The data becomes two widths, the first point's time and step, the differences, and values."""
    sub_run, key, kind, data = column
    if kind != SCALAR or len(data) < _limits.SQUEEZE_FROM * POINT.size:
        return column
    points = np.frombuffer(data, _BITS)
    gaps = [np.diff(points[field]) for field in ("time", "step")]  # one that falls wraps round
    gaps = [gap.astype(f"<u{np.min_scalar_type(gap.max()).itemsize}") for gap in gaps]
    parts = [bytes(gap.itemsize for gap in gaps), data[:16], *gaps, points["value"].copy()]
    return sub_run, key, _SQUEEZED, b"".join(parts)  # type: ignore[arg-type]


def expand(column: Column) -> Column:
    sub_run, key, kind, data = column
    if kind != _SQUEEZED:
        return column
    widths, at = data[:2], 18
    points = np.empty((len(data) - at + sum(widths)) // (sum(widths) + 4), _BITS)
    for field, width, first in zip(("time", "step"), widths, (2, 10), strict=True):
        gaps = np.frombuffer(data, f"<u{width}", len(points) - 1, at)
        points[field] = np.append(np.frombuffer(data, "<u8", 1, first), gaps).cumsum()
        at += gaps.nbytes
    points["value"] = np.frombuffer(data, "<u4", offset=at)
    return sub_run, key, SCALAR, points.tobytes()
