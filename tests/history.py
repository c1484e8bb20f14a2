"""The oracle's plain model: what a model's weights have been through, and so what must show."""

from dataclasses import dataclass, field
from typing import NamedTuple

WINDOW = 3
"""The key "window" is summed over this many steps."""
ITEMS = ("text", "image")


class Point(NamedTuple):
    step: int
    value: int  # rank r logs r + 1 times this
    serial: int  # grows with each call
    ranks: int  # how many logged it


@dataclass
class History:
    """A checkpoint holds a copy, and a resumed attempt goes on with that."""

    curves: dict = field(default_factory=dict)  # by sub-run and key, then by step
    windows: dict = field(default_factory=dict)  # the open ones, each as its point so far
    begun: list = field(default_factory=list)  # each window as it stood before a later value
    saved_steps: dict = field(default_factory=dict)  # each curve's last at the latest checkpoint
    set_step: int | None = None
    owned_step: int | None = None  # the one that was set at this attempt's latest checkpoint

    def last_step(self, curve):
        if curve in self.windows:
            return self.windows[curve].step
        return max(self.curves.get(curve, ()), default=-1)

    def add(self, curve, point):
        if curve[1] != "window":
            self.curves.setdefault(curve, {})[point.step] = point
            return
        held = self.windows.get(curve)
        if held and held.step // WINDOW == point.step // WINDOW:
            point = point._replace(value=held.value + point.value)
            self.begun.append((curve, held))
        else:
            self.close(curve)
        self.windows[curve] = point

    def close(self, *curves):
        for curve in curves or list(self.windows):
            if point := self.windows.pop(curve, None):
                self.curves.setdefault(curve, {})[point.step] = point

    def save(self):
        self.close()
        self.begun.clear()
        self.owned_step = self.set_step
        self.saved_steps = {curve: self.last_step(curve) for curve in self.curves}

    def serials(self):
        return {point.serial for points in self.curves.values() for point in points.values()}

    def leftovers(self, resumed):
        """Give the points of this dead attempt, each with the ranks whose curves are cut back.

        TensorBoard cannot empty a curve or hide a step before the first that is written again, and
        we cut no image or text back. A window's last values may have died with their worker.
        """
        self.close()
        for curve, points in self.curves.items():
            kept = resumed.curves.get(curve, {})
            cut = kept[max(kept)].ranks if kept and curve[1] not in ITEMS else 0
            for point in [*points.values(), *(p for c, p in self.begun if c == curve)]:
                if kept.get(point.step) != point:
                    yield curve, point, cut if point.step >= min(kept, default=0) else 0


def seen_by(rank, point):
    """Give the step and value that a rank shows, or with None, the sum of all."""
    factor = sum(range(point.ranks + 1)) if rank is None else rank + 1
    return point.step, point.value * factor


def expected(history, rank):
    found = {
        curve: [seen_by(rank, p) for _, p in sorted(points.items()) if p.ranks > (rank or 0)]
        for curve, points in history.curves.items()
        if rank is not None or curve[1] not in ITEMS
    }
    return {curve: points for curve, points in found.items() if points}


def tolerated(history, leftovers, rank):
    """A dead attempt's point may stay until a later one of its key is at or before its step."""
    return {
        (curve, *seen_by(rank, dead))
        for curve, dead, cut in leftovers
        if cut <= (rank or 0)
        and not any(
            point.serial > dead.serial and point.step <= dead.step and point.ranks > (rank or 0)
            for point in history.curves.get(curve, {}).values()
        )
    }
