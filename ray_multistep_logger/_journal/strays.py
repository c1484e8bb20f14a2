"""One stray point never wipes a curve.

A resumed attempt's first point of a key, if it is before the mark, waits for the second. That shows
whether it was a repeat, such as a baseline at step 0, or whether training has started over.
"""

from .._batch import join
from .._trouble import Trouble
from .marks import Curves
from .points import Points, pick, steps_of


class Strays:
    def __init__(self, marked: Curves, trouble: Trouble) -> None:
        # The mark's step, of each curve that has not started over.
        self.floors = {
            (sub_run, key): curve[0]
            for sub_run, keys in marked.items()
            for key, curve in keys.items()
        }
        self.undecided = set(self.floors)
        self._trouble = trouble
        self._held: dict[tuple[str, str], Points] = {}

    def screen(self, name: tuple[str, str], points: Points) -> Points:
        """Give what may be written now, of a curve that is `undecided`."""
        if type(held := self._held.pop(name, None)) is type(points):
            points = held + points
        mark, steps = self.floors[name], steps_of(points)
        if len(steps) == 1 and steps[0] < mark:
            self._held[name] = points
            return None
        self.undecided.remove(name)
        if steps[0] >= mark:
            return points
        # A loop may log the checkpoint's own step again, which is no fresh start.
        if steps[1] > mark or steps[0] + 1 < steps[1] == mark:
            return pick(points, slice(1, None))
        del self.floors[name]
        self._trouble.warn_once(
            "started over",
            f"a run resumed from a checkpoint at which {join(*name)!r} had reached step {mark}, "
            f"but logs it from step {steps.min()} again. That hides its earlier points from there "
            "on. Restore the step with the checkpoint, or leave it out, and it counts itself.",
        )
        return points
