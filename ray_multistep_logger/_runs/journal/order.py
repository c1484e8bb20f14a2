"""Step order for sub-runs' curves, in whatever order their points come."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base import limits
from ..._base.points import count_that_fit
from ..._base.trouble import Trouble

_TOO_LATE = "came to a sub-run too late to be put in order"


class OrderedTail:
    """The end of one curve, as far as this attempt has written it.

    `floor` is the first step that can be redrawn without hiding points that are not held here.
    """

    def __init__(self, name: str, kind: str, floor: int | None, trouble: Trouble) -> None:
        self.kind = kind
        self._name = name
        self._floor = -(2**63) if floor is None else floor
        self._trouble = trouble
        self._held: NDArray[Any] | None = None
        self._sender = ""  # of the last points

    def add(
        self, new: NDArray[Any], sender: str, room: int, *, may_repeat: bool
    ) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """Give the points that count, and the redraw if one is needed."""
        held, steps = new[:0] if self._held is None else self._held, new["step"]
        goes_on, self._sender = sender == self._sender, sender
        if np.all(steps[1:] > steps[:-1]) and (
            steps[0] > held["step"][-1] if len(held) else steps[0] >= self._floor
        ):
            self._keep(_joined(held, new), room)
            return new, None
        if not may_repeat:
            self._warn_of_replaced(held["step"], steps, goes_on)
        self._trouble.lose(int(np.sum(steps < self._floor)), _TOO_LATE)
        if not len(new := in_order(new[steps >= self._floor])):
            return new, None
        merged = in_order(_joined(held, new))
        self._keep(merged, room)
        return new, merged[merged["step"] >= new["step"][0]]

    def _warn_of_replaced(self, held: NDArray[Any], steps: NDArray[Any], goes_on: bool) -> None:
        """A sender that gives one step twice in a row knows that, and has warned itself."""
        moves = np.append(not (goes_on and steps[0] in held[-1:]), steps[1:] != steps[:-1])
        found, counts = np.unique(np.append(held, steps[moves]), return_counts=True)
        for step in found[counts > 1][:1]:
            self._trouble.warn_once(
                ("replaced", self._name),
                f"{self._name!r} has a second point at step {step}, which replaces the first. Use "
                "a step that keeps growing. If tasks log the key too, give every point its step.",
            )

    def _keep(self, points: NDArray[Any], room: int) -> None:
        kept = max(1, min(limits.LATE_POINTS, count_that_fit(points, room)))
        self._held = points
        if len(points) > kept:
            self._held = points[-kept:].copy()
            self._floor = int(self._held["step"][0])


def _joined(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    if first.dtype.hasobject:
        return np.concatenate([first, second])
    return np.frombuffer(first.tobytes() + second.tobytes(), first.dtype)  # ten times as quick


def in_order(points: NDArray[Any], field: str = "step") -> NDArray[Any]:
    """Of several points at one step, such as those of a task that was retried, the last stays."""
    _, from_end = np.unique(points[field][::-1], return_index=True)
    return points[len(points) - 1 - from_end]
