"""One stray point never wipes a curve.

A resumed attempt's first point of a key, if it is before the mark, waits for the second. That shows
whether it was a repeat, such as a baseline at step 0, or whether training has started over.
"""

import numpy as np

from .._batch import join
from .._trouble import Trouble
from .marks import Curves
from .points import Points, pick, steps_of


class Strays:
    def __init__(self, marked: Curves, trouble: Trouble) -> None:
        self.undecided = {
            (sub_run, key): curve[0]
            for sub_run, keys in marked.items()
            for key, curve in keys.items()
        }
        self._trouble = trouble
        self._held: dict[tuple[str, str], Points] = {}

    def screen(self, name: tuple[str, str], points: Points, *, in_any_order: bool) -> Points:
        """Give what may be written now, of a curve that is `undecided`."""
        if type(held := self._held.pop(name, None)) is type(points):
            points = held + points
        mark, steps = self.undecided[name], steps_of(points)
        early = steps < mark
        if in_any_order or len(steps) == 1:
            if np.sum(early) == 1:
                self._held[name] = pick(points, early)
            if np.sum(early) <= 1 and (in_any_order or early[0]):
                return pick(points, ~early)
        del self.undecided[name]
        if not in_any_order:
            if not early[0]:
                return points
            # A loop may log the checkpoint's own step again, which is no fresh start.
            if steps[1] > mark or steps[0] + 1 < steps[1] == mark:
                return pick(points, slice(1, None))
        self._trouble.warn_once(
            "started over",
            f"a run resumed from a checkpoint at which {join(*name)!r} had reached step {mark}, "
            f"but logs it from step {steps.min()} again. That hides its earlier points from there "
            "on. Restore the step with the checkpoint, or leave it out, and it counts itself.",
        )
        return points
