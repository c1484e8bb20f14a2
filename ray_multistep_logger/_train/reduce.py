"""Combining the ranks' scalars, step by step, as they come. No Ray."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _limits
from .._batch import POINT, POINTS, SCALAR, Column
from .._trouble import Trouble, warn

OPERATIONS: dict[str, Any] = {"mean": np.mean, "sum": np.sum, "min": np.min, "max": np.max}


class Reducer:
    """Serves one attempt."""

    def __init__(self, rules: Mapping[str, str], ranks: int, trouble: Trouble) -> None:
        self._rules = rules
        self._ranks = ranks
        self._trouble = trouble
        self._operations: dict[str, str | None] = {}
        # Sub-run and key, then rank: the points that still wait for another rank.
        self._waiting: dict[tuple[str, str], list[bytearray]] = {}
        self._changed: set[tuple[str, str]] = set()
        self.size = 0

    def add(self, rank: int, columns: list[Column]) -> None:
        for sub_run, key, kind, data in columns:
            if kind == SCALAR and self._operation(key):
                name = (sub_run, key)
                if name not in self._waiting:
                    self._waiting[name] = [bytearray() for _ in range(self._ranks)]
                self._waiting[name][rank] += data
                self._changed.add(name)
                self.size += len(data)

    def combine(self) -> list[Column]:
        """Give the steps that every rank has now logged."""
        columns: list[Column] = []
        for sub_run, key in sorted(self._changed):
            queues = self._waiting[sub_run, key]
            while all(queues):
                if data := self._combine(key, queues):
                    columns.append((sub_run, key, SCALAR, data))
        self._changed.clear()
        while self.size > _limits.UNDELIVERED:
            self._give_up(max(self._waiting, key=lambda n: sum(map(len, self._waiting[n]))))
        return columns

    def close(self) -> None:
        """Call this if the ranks have finished. After a failure they just differ at the end."""
        for name in list(self._waiting):
            self._give_up(name)
        keys = list(self._operations)  # none if a resumed run had nothing left to do
        unused = [rule for rule in self._rules if not any(_matches(key, rule) for key in keys)]
        if keys and unused:
            warn(f"`reduce` has {unused}, which matched no scalar since the workers started.")

    def _operation(self, key: str) -> str | None:
        if key not in self._operations:
            matches = (how for pattern, how in self._rules.items() if _matches(key, pattern))
            self._operations[key] = self._rules.get(key) or next(matches, None)
        return self._operations[key]

    def _combine(self, key: str, queues: list[bytearray]) -> bytes:
        """Use up at least one point."""
        ranks = [np.frombuffer(bytes(queue), POINTS) for queue in queues]
        # Up to here each rank's steps grow, so a step that it has passed will not come.
        ranks = [points[: _growing(points["step"])] for points in ranks]
        horizon = min(points["step"][-1] for points in ranks)
        ranks = [points[points["step"] <= horizon] for points in ranks]
        for queue, points in zip(queues, ranks, strict=True):
            del queue[: len(points) * POINT.size]
            self.size -= len(points) * POINT.size

        steps, counts = np.unique(np.concatenate([p["step"] for p in ranks]), return_counts=True)
        for step in steps[counts < self._ranks][:1]:
            self._warn(key, next(r for r, p in enumerate(ranks) if step not in p["step"]), step)
        steps = steps[counts == self._ranks]
        rows = [points[np.searchsorted(points["step"], steps)] for points in ranks]
        combined = np.empty(len(steps), POINTS)
        combined["step"] = steps
        combined["time"] = np.max([row["time"] for row in rows], axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.array([row["value"] for row in rows], np.float64)
            combined["value"] = OPERATIONS[str(self._operation(key))](values, axis=0)
        return combined.tobytes()

    def _give_up(self, name: tuple[str, str]) -> None:
        queues = self._waiting.pop(name)
        self.size -= sum(map(len, queues))
        if any(queues) and not all(queues):
            step = POINT.unpack_from(max(queues, key=len))[1]
            self._warn(name[1], queues.index(bytearray()), step)

    def _warn(self, key: str, rank: int, step: int) -> None:
        self._trouble.warn_once(
            "reduce",
            f"rank {rank} did not log {key!r} at step {step}. The run all_ranks has only the steps "
            "that every rank logged. Log the key on every rank, or leave it out of `reduce`.",
        )


def _matches(key: str, pattern: str) -> bool:
    """Only * is special: keys may hold brackets and question marks."""
    return fnmatchcase(key, pattern.replace("[", "[[]").replace("?", "[?]"))


def _growing(steps: NDArray[np.int64]) -> int:
    falls = np.flatnonzero(steps[1:] <= steps[:-1])
    return int(falls[0]) + 1 if len(falls) else len(steps)
