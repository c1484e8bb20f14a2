"""Step order for a sub-run's curve, in whatever order its points come."""

import numpy as np

from .. import _limits
from .._batch import POINT
from .points import Points, pick, steps_of


class Tail:
    """The end of one curve, as far as this attempt has written it."""

    def __init__(self, empty: Points) -> None:
        self._points = empty
        self._whole = True  # nothing has been let go of yet

    def add(self, new: Points, room: int) -> tuple[Points, Points, int]:
        """Give the points that count, the redraw if one is needed, and how many came too late."""
        held, steps = steps_of(self._points), steps_of(new)
        if np.all(steps[1:] > steps[:-1]) and (not len(held) or steps[0] > held[-1]):
            self._keep(self._points + new, room)
            return new, None, 0
        placeable = np.ones(len(steps), bool) if self._whole else steps >= held[0]
        late = int(np.sum(~placeable))
        if not (new := _in_order(pick(new, placeable))):
            return new, None, late
        merged = _in_order(self._points + new)
        self._keep(merged, room)
        return new, pick(merged, steps_of(merged) >= steps_of(new)[0]), late

    def _keep(self, points: Points, room: int) -> None:
        if isinstance(points, bytes):
            kept = POINT.size * max(1, min(_limits.LATE_POINTS, room // POINT.size))
        else:
            sizes = np.cumsum([len(item[2]) + _limits.OVERHEAD for item in reversed(points)])
            kept = max(1, int(np.searchsorted(sizes, room)))
        self._whole &= len(points) <= kept
        self._points = points[-kept:]


def _in_order(points: Points) -> Points:
    """Of several points at one step, such as those of a task that was retried, the last stays."""
    steps = steps_of(points)
    _, from_end = np.unique(steps[::-1], return_index=True)
    return pick(points, len(steps) - 1 - from_end)
