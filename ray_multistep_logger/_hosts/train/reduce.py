"""Combining the ranks' scalars, step by step, as they come. No Ray."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base import limits
from ..._base.messages import POINTS, SCALAR, Points
from ..._base.patterns import choose, matches
from ..._base.trouble import Trouble, warn
from .pairing import Pairing

OPERATIONS: dict[str, Any] = {"mean": np.mean, "sum": np.sum, "min": np.min, "max": np.max}


class Reducer:
    """Serves one attempt."""

    def __init__(self, rules: Mapping[str, str], ranks: int, trouble: Trouble) -> None:
        self._rules = rules
        self._ranks = ranks
        self._trouble = trouble
        self._operations: dict[str, str | None] = {}
        self._pairings: dict[tuple[str, str, bool], Pairing] = {}
        self.size = 0

    def add(self, rank: int, points: Points) -> list[Points]:
        """Take a rank's scalars, and give the steps that every rank has now logged."""
        combined = {}
        for key, data in points.by_key.items():
            if not (operation := self._operation(key)):
                continue
            if (
                pairing := self._pairings.get(curve := (points.sub_run, key, points.shared))
            ) is None:
                on_gap = partial(self._warn, key)
                pairing = self._pairings[curve] = Pairing(self._ranks, points.shared, on_gap)
            room = limits.LATE_BYTES // (POINTS.itemsize * self._ranks * len(self._pairings))
            self.size -= pairing.size()
            rows = pairing.add(rank, np.frombuffer(data, POINTS), min(limits.LATE_POINTS, room + 1))
            self.size += pairing.size()
            if len(rows):
                combined[key] = _combine(rows, operation)
        while self.size > limits.UNDELIVERED:
            largest = max(self._pairings.values(), key=Pairing.size)
            self.size -= largest.size()
            largest.give_up()
        return [Points(points.sub_run, SCALAR, combined, points.shared, True)] * bool(combined)

    def close(self) -> None:
        """Call this if the ranks have finished. After a failure they just differ at the end."""
        for pairing in self._pairings.values():
            pairing.give_up()
        keys = list(self._operations)  # none if a resumed run had nothing left to do
        unused = [rule for rule in self._rules if not any(matches(key, rule) for key in keys)]
        if keys and unused:
            warn(f"`reduce` has {unused}, which matched no scalar since the workers started.")

    def _operation(self, key: str) -> str | None:
        if key not in self._operations:
            self._operations[key] = choose(key, self._rules)
        return self._operations[key]

    def _warn(self, key: str, rank: int, step: int) -> None:
        self._trouble.warn_once(
            "reduce",
            f"rank {rank} did not log {key!r} at step {step}. The run all_ranks has only the steps "
            "that every rank logged. Log the key on every rank, or leave it out of `reduce`.",
        )


def _combine(rows: NDArray[Any], operation: str) -> bytes:
    combined = rows[:, 0].copy()
    combined["time"] = rows["time"].max(axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        combined["value"] = OPERATIONS[operation](rows["value"], axis=1)
    return bytes(combined.tobytes())
