"""Combining the ranks' scalars, step by step, as they come. No Ray."""

from bisect import bisect_right
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _limits
from .._messages import POINTS, SCALAR, Points
from .._patterns import choose, matches
from .._trouble import Trouble, warn

OPERATIONS: dict[str, Any] = {"mean": np.mean, "sum": np.sum, "min": np.min, "max": np.max}


_Place = tuple[int, int, int]
_PLACED = np.dtype([("lap", "<i8"), ("step", "<i8"), ("repeat", "<i8"), ("point", POINTS)])
_ORDER = ["lap", "step", "repeat"]


class _Queue:
    """One rank's points of one key that wait for another rank.

    Each has a place that only grows: how often the steps have started again, the step, and how
    often that step has just come. Points of different ranks belong together if their places match.
    """

    def __init__(self) -> None:
        self.chunks: deque[NDArray[Any]] = deque()
        self.last: _Place = (0, -(2**63), -1)
        self.size = 0

    def add(self, data: bytes) -> None:
        points = np.frombuffer(data, POINTS)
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


class Reducer:
    """Serves one attempt."""

    def __init__(self, rules: Mapping[str, str], ranks: int, trouble: Trouble) -> None:
        self._rules = rules
        self._ranks = ranks
        self._trouble = trouble
        self._operations: dict[str, str | None] = {}
        # By sub-run and key, then rank.
        self._waiting: dict[tuple[str, str], list[_Queue]] = {}
        self.size = 0

    def add(self, rank: int, points: Points) -> list[Points]:
        """Take a rank's scalars, and give the steps that every rank has now logged."""
        combined = {}
        for key, data in points.by_key.items():
            if self._operation(key):
                name = (points.sub_run, key)
                if name not in self._waiting:
                    self._waiting[name] = [_Queue() for _ in range(self._ranks)]
                queues = self._waiting[name]
                self.size -= queues[rank].size
                queues[rank].add(data)
                self.size += queues[rank].size
                if all(queue.chunks for queue in queues) and (data := self._combine(key, queues)):
                    combined[key] = data
        while self.size > _limits.UNDELIVERED:
            self._give_up(max(self._waiting, key=lambda n: sum(q.size for q in self._waiting[n])))
        return [Points(points.sub_run, SCALAR, combined, points.shared, True)] * bool(combined)

    def close(self) -> None:
        """Call this if the ranks have finished. After a failure they just differ at the end."""
        for name in list(self._waiting):
            self._give_up(name)
        keys = list(self._operations)  # none if a resumed run had nothing left to do
        unused = [rule for rule in self._rules if not any(matches(key, rule) for key in keys)]
        if keys and unused:
            warn(f"`reduce` has {unused}, which matched no scalar since the workers started.")

    def _operation(self, key: str) -> str | None:
        if key not in self._operations:
            self._operations[key] = choose(key, self._rules)
        return self._operations[key]

    def _combine(self, key: str, queues: list[_Queue]) -> bytes:
        horizon = min(queue.last for queue in queues)  # a place that a rank has passed won't come
        self.size -= sum(queue.size for queue in queues)
        taken = [queue.take(horizon) for queue in queues]
        self.size += sum(queue.size for queue in queues)

        rows = np.concatenate(taken)
        order = np.lexsort([rows[name] for name in reversed(_ORDER)])
        rows, ranks = rows[order], np.repeat(np.arange(self._ranks), list(map(len, taken)))[order]
        starts = np.flatnonzero(np.append(True, rows[_ORDER][1:] != rows[_ORDER][:-1]))
        counts = np.diff(starts, append=len(rows))
        for group in np.flatnonzero(counts < self._ranks)[:1]:
            present = ranks[starts[group] :][: counts[group]]
            absent = np.setdiff1d(np.arange(self._ranks), present)
            self._warn(key, absent[0], rows["step"][starts[group]])

        points = rows["point"][np.repeat(counts == self._ranks, counts)].reshape(-1, self._ranks)
        combined = points[:, 0].copy()
        combined["time"] = points["time"].max(axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            values = points["value"].astype(np.float64)
            combined["value"] = OPERATIONS[str(self._operation(key))](values, axis=1)
        return bytes(combined.tobytes())

    def _give_up(self, name: tuple[str, str]) -> None:
        queues = self._waiting[name]
        ahead = max(queues, key=lambda queue: queue.size)
        if ahead.chunks:
            behind = next(rank for rank, queue in enumerate(queues) if not queue.chunks)
            self._warn(name[1], behind, ahead.chunks[0]["step"][0])
        for queue in queues:
            self.size -= queue.size
            queue.size = 0
            queue.chunks.clear()

    def _warn(self, key: str, rank: int, step: int) -> None:
        self._trouble.warn_once(
            "reduce",
            f"rank {rank} did not log {key!r} at step {step}. The run all_ranks has only the steps "
            "that every rank logged. Log the key on every rank, or leave it out of `reduce`.",
        )
