"""Which points of different ranks belong together. Each class serves one curve."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _limits
from .._journal.order import in_order, joined
from .._messages import POINTS

OnGap = Callable[[int, int], None]
"""Is told of a rank, and a step that it has not logged though another rank has."""

_Place = tuple[int, int, int]
_PLACED = np.dtype([("lap", "<i8"), ("step", "<i8"), ("repeat", "<i8"), ("point", POINTS)])
_ORDER = ["lap", "step", "repeat"]


class _Queue:
    """One rank's points that wait for another rank.

    Each has a place that only grows: how often the steps have started again, the step, and how
    often that step has just come. Points of different ranks belong together if their places match.
    """

    def __init__(self) -> None:
        self.chunks: deque[NDArray[Any]] = deque()
        self.last: _Place = (0, -(2**63), -1)
        self.size = 0

    def add(self, points: NDArray[Any]) -> None:
        lap, step, repeat = self.last
        steps, index = points["step"], np.arange(len(points))
        before = np.append(np.int64(step), steps[:-1])
        chunk = np.empty(len(points), _PLACED)
        chunk["point"], chunk["step"] = points, steps
        chunk["lap"] = lap + np.cumsum(steps < before)
        chunk["repeat"] = index - np.maximum.accumulate(
            np.where(steps != before, index, -1 - repeat)
        )
        self.last = _place(chunk[-1])
        self.chunks.append(chunk)
        self.size += chunk.nbytes + _limits.OVERHEAD

    def take(self, horizon: _Place) -> NDArray[Any]:
        taken = [np.empty(0, _PLACED)]
        while self.chunks and _place(self.chunks[0][-1]) <= horizon:
            taken.append(self.chunks.popleft())
            self.size -= _limits.OVERHEAD
        if self.chunks:
            cut = bisect_right(self.chunks[0], horizon, key=_place)
            taken.append(self.chunks[0][:cut])
            self.chunks[0] = self.chunks[0][cut:]
        self.size -= sum(chunk.nbytes for chunk in taken)
        return np.concatenate(taken)


def _place(row: Any) -> _Place:
    return int(row["lap"]), int(row["step"]), int(row["repeat"])


class PairsInTurn:
    """For a curve whose points come in the order logged. Steps may repeat, or begin again."""

    def __init__(self, ranks: int, on_gap: OnGap) -> None:
        self._queues = [_Queue() for _ in range(ranks)]
        self._on_gap = on_gap
        self.size = 0

    def add(self, rank: int, points: NDArray[Any], reach: int) -> NDArray[Any]:
        """Give a row for each step that is now complete, with a column for each rank."""
        queues, ranks = self._queues, len(self._queues)
        self.size -= queues[rank].size
        queues[rank].add(points)
        self.size += queues[rank].size
        if not all(queue.chunks for queue in queues):
            return np.empty((0, ranks), POINTS)
        horizon = min(queue.last for queue in queues)  # a place that a rank has passed won't come
        taken = [queue.take(horizon) for queue in queues]
        self.size = sum(queue.size for queue in queues)

        rows = np.concatenate(taken)
        order = np.lexsort([rows[name] for name in reversed(_ORDER)])
        rows, owners = rows[order], np.repeat(np.arange(ranks), list(map(len, taken)))[order]
        starts = np.flatnonzero(np.append(True, rows[_ORDER][1:] != rows[_ORDER][:-1]))
        counts = np.diff(starts, append=len(rows))
        for group in np.flatnonzero(counts < ranks)[:1]:
            present = owners[starts[group] :][: counts[group]]
            self._on_gap(np.setdiff1d(np.arange(ranks), present)[0], rows["step"][starts[group]])
        return np.asarray(rows["point"][np.repeat(counts == ranks, counts)].reshape(-1, ranks))

    def give_up(self) -> None:
        if (ahead := max(self._queues, key=lambda queue: queue.size)).chunks:
            behind = next(rank for rank, queue in enumerate(self._queues) if not queue.chunks)
            self._on_gap(behind, ahead.chunks[0]["step"][0])
        for queue in self._queues:
            self.size = queue.size = 0
            queue.chunks.clear()


class PairsByStep:
    """For a curve of a shared sub-run, whose points come in any order, and may be replaced."""

    def __init__(self, ranks: int, on_gap: OnGap) -> None:
        self._held = [np.empty(0, POINTS)] * ranks
        self._on_gap = on_gap
        self.size = 0

    def add(self, rank: int, points: NDArray[Any], reach: int) -> NDArray[Any]:
        """As for `PairsInTurn`. A late point can go back `reach` points, so that many are kept."""
        held, steps = self._held, points["step"]
        is_late = len(held[rank]) and steps[0] <= held[rank]["step"][-1]
        held[rank] = joined(held[rank], points)
        held[rank] = in_order(held[rank]) if is_late else held[rank]
        rows = np.empty((0, len(held)), POINTS)
        if all(map(len, held)):
            rows = np.stack([h.take(h["step"].searchsorted(steps), mode="clip") for h in held], 1)
            rows = rows[(rows["step"] == steps[:, None]).all(axis=1)]
        if min(map(len, held)) > 2 * reach:
            self.give_up(before=min(own["step"][-reach] for own in held))
        self.size = sum(own.nbytes for own in self._held)
        return rows

    def give_up(self, before: int = 2**63 - 1) -> None:
        old = [own["step"][own["step"] < before] for own in self._held]
        all_steps = np.unique(np.concatenate(old))
        for rank in [rank for rank, steps in enumerate(old) if len(steps) < len(all_steps)][:1]:
            self._on_gap(rank, np.setdiff1d(all_steps, old[rank])[0])
        self._held = [own[len(steps) :].copy() for own, steps in zip(self._held, old, strict=True)]
        self.size = sum(own.nbytes for own in self._held)
