"""Holds a shared key's points back from trackers and rules until their step is complete."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base import limits
from ..._base.messages import Combined, Update
from ..._base.points import from_array, to_array
from .order import in_order


class Gate:
    """Serves one key, with the curves that it is combined into. `stream` has its messages."""

    def __init__(self, stream: str, kind: str) -> None:
        self.stream, self.kind = stream, kind
        self.highest: int | None = None  # step
        self.is_own = True  # only the run's own process has logged it, so nothing is held
        self.waiting: dict[str, list[Any]] = {}
        self._gap = 1  # from the highest step before
        self._heard: dict[str | None, tuple[float, int]] = {}  # from each source lately
        self._remarks: dict[str, Combined] = {}
        self._told: dict[str, NDArray[np.int64]] = {}  # each curve's last steps

    def hear(self, who: str | None, step: int) -> None:
        """Take the highest step of a source's message."""
        self.is_own &= who is None
        self._heard[who] = time.monotonic(), step
        if self.highest is None or step > self.highest:
            self._gap, self.highest = 1 if self.highest is None else step - self.highest, step

    def is_quiet(self) -> bool:
        since = time.monotonic() - limits.STEP_PATIENCE
        self._heard = {who: heard for who, heard in self._heard.items() if heard[0] > since}
        return not self._heard

    def reached(self, set_step: int | None) -> int:
        """Give the step that the run has come to. Those before it are over.

        The script's set step counts only if it could be this key's next, as keys differ in axis.
        """
        assert self.highest is not None
        if not self.is_quiet():
            return min(step for _, step in self._heard.values())
        is_next = set_step is not None and 0 < set_step - self.highest <= self._gap
        return self.highest + is_next

    def hold(self, key: str, points: Any, made: Combined | None) -> None:
        self.waiting.setdefault(key, []).append(to_array(points))
        if made and (made.cut_short or made.not_finite):
            old = self._remarks.get(key, made._replace(cut_short=[], parts=None))
            cut_short, not_finite = old.cut_short + made.cut_short, old.not_finite | made.not_finite
            self._remarks[key] = old._replace(cut_short=cut_short, not_finite=not_finite)

    def drop(self, key: str, first: int) -> None:
        """Forget a curve's waiting points from a step on."""
        self.waiting[key] = [lot[lot["step"] < first] for lot in self.waiting.get(key, ())]
        if not self.waiting[key]:
            del self.waiting[key]

    def has_any(self, before: int | None) -> bool:
        lots = (lot for lots in self.waiting.values() for lot in lots)
        return any(_is_due(lot, before).any() for lot in lots)

    def release(self, sub_run: str, before: int | None) -> list[Update]:
        """Give the points before a step, or all. One that corrects an earlier is left out."""
        complete, remarks = {}, dict(self._remarks)
        for key in list(self.waiting):
            points = in_order(np.concatenate(self.waiting.pop(key)))
            if not (is_due := _is_due(points, before)).all():
                self.waiting[key] = [points[~is_due]]
            else:
                self._remarks.pop(key, None)
            told = self._told.get(key, np.empty(0, np.int64))
            if len(points := points[is_due & ~np.isin(points["step"], told)]):
                complete[key] = from_array(points)
                self._told[key] = np.append(told, points["step"])[-limits.LATE_POINTS :]
        return [Update(sub_run, self.kind, {}, {}, [], True, remarks, complete)] * bool(complete)


def _is_due(points: NDArray[Any], before: int | None) -> NDArray[np.bool_]:
    """No further value can make a NaN finite, and a rule should hear of it at once."""
    if before is None:
        return np.full(len(points), True)
    is_over = points["step"] < before
    return np.asarray(is_over if points.dtype.hasobject else is_over | np.isnan(points["value"]))
