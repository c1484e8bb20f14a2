"""Step order for sub-runs' curves, in whatever order their points come."""

import numpy as np

from .. import _limits
from .._batch import POINT, SCALAR
from .._trouble import Trouble
from .points import Points, pick, steps_of

_TOO_LATE = "came to a sub-run too late to be put in order"
_OTHER_KIND = "were of another kind than their key's first"


class Tail:
    """The end of one curve, as far as this attempt has written it.

    `floor` is the first step that can be redrawn without hiding points that are not held here.
    """

    def __init__(self, name: str, kind: str, floor: int | None, trouble: Trouble) -> None:
        self._name = name
        self._kind = kind
        self._floor = -(2**63) if floor is None else floor
        self._trouble = trouble
        self._points: Points = b"" if kind == SCALAR else []
        self._sender = ""  # of the last points

    def add(
        self, kind: str, new: Points, sender: str, room: int, *, may_retry: bool
    ) -> tuple[Points, Points]:
        """Give the points that count, and the redraw if one is needed."""
        held, steps = steps_of(self._points), steps_of(new)
        if kind != self._kind:  # a task cannot know what others have logged
            self._trouble.warn_once(
                ("kind", self._name),
                f"{self._name!r} was logged as {self._kind} and now as {kind}, which is dropped: "
                "TensorBoard would show neither. Give each kind its own key.",
            )
            self._trouble.lose(len(steps), _OTHER_KIND)
            return None, None
        goes_on, self._sender = sender == self._sender, sender
        if np.all(steps[1:] > steps[:-1]) and (
            steps[0] > held[-1] if len(held) else steps[0] >= self._floor
        ):
            self._keep(self._points + new, room)
            return new, None
        if not may_retry:
            self._warn_of_replaced(held, steps, goes_on)
        self._trouble.lose(int(np.sum(steps < self._floor)), _TOO_LATE)
        if not (new := _in_order(pick(new, steps >= self._floor))):
            return None, None
        merged = _in_order(self._points + new)
        self._keep(merged, room)
        return new, pick(merged, steps_of(merged) >= steps_of(new)[0])

    def _warn_of_replaced(self, held: Points, steps: Points, goes_on: bool) -> None:
        """A sender that gives one step twice in a row knows that, and has warned itself."""
        moves = np.append(not (goes_on and steps[0] in held[-1:]), steps[1:] != steps[:-1])
        found, counts = np.unique(np.append(held, steps[moves]), return_counts=True)
        for step in found[counts > 1][:1]:
            self._trouble.warn_once(
                ("replaced", self._name),
                f"{self._name!r} has a second point at step {step}, which replaces the first. Use "
                "a step that keeps growing. If tasks log the key too, give every point its step.",
            )

    def _keep(self, points: Points, room: int) -> None:
        if self._kind == SCALAR:
            kept = POINT.size * max(1, min(_limits.LATE_POINTS, room // POINT.size))
        else:
            sizes = np.cumsum([len(item[2]) + _limits.OVERHEAD for item in reversed(points)])
            kept = max(1, int(np.searchsorted(sizes, room)))
        self._points = points[-kept:]
        if len(points) > kept:
            self._floor = int(steps_of(self._points)[0])


def _in_order(points: Points) -> Points:
    """Of several points at one step, such as those of a task that was retried, the last stays."""
    steps = steps_of(points)
    _, from_end = np.unique(steps[::-1], return_index=True)
    return pick(points, len(steps) - 1 - from_end)
