"""Where a curve's points lie along x: by their step, by their time, or by another key."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._reading.curves import Cells

STEP, TIME = "step", "time"


class NoAxis(ValueError):
    """A run cannot be drawn against a key. The message goes on from the run's name."""


class Axis(NamedTuple):
    """With no fields, x is the step."""

    began: float | None = None  # x is the minutes since then
    steps: NDArray[Any] | None = None  # x is `values` at these, and interpolated between them
    values: NDArray[Any] | None = None

    @classmethod
    def of_key(cls, key: str, cells: Cells | None, falls_at: int | None) -> "Axis":
        if cells is None or not (known := cells.finite > 0).any():
            raise NoAxis(f"has no {key!r}")
        if falls_at is not None:
            raise NoAxis(f"has a {key!r} that goes back at step {falls_at:,}")
        cells = cells if known.all() else cells.take(known)
        if cells.first_step is cells.last_step:
            return cls(None, cells.first_step, cells.low)
        pairs = (cells.first_step, cells.last_step), (cells.low, cells.high)
        return cls(None, *(np.column_stack(pair).ravel() for pair in pairs))

    def covered(self, cells: Cells) -> slice:
        """Tell which cells have a place: those from the key's first step to its last."""
        if self.steps is None:
            return slice(0, len(cells.points))
        first = cells.first_step.searchsorted(self.steps[0])
        return slice(int(first), int(cells.last_step.searchsorted(self.steps[-1], "right")))

    def ends(self, cells: Cells) -> tuple[NDArray[Any], NDArray[Any]]:
        """Give where each cell begins and ends."""
        if self.began is not None:
            return (cells.first_time - self.began) / 60, (cells.last_time - self.began) / 60
        firsts = self.at(cells.first_step)
        return firsts, firsts if cells.last_step is cells.first_step else self.at(cells.last_step)

    def at(self, steps: Any) -> NDArray[Any]:
        if self.steps is None or self.values is None:
            return np.asarray(steps)
        is_same = np.array_equal(steps, self.steps)
        return self.values if is_same else np.asarray(np.interp(steps, self.steps, self.values))
