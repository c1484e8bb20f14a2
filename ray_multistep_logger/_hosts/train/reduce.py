"""Combining the ranks' scalars, step by step, as they come. No Ray."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ..._base import limits
from ..._base.messages import POINTS, SCALAR, Combined, Points, Source, Update
from ..._base.parts import is_percentile
from ..._base.patterns import choose, matches
from ..._base.trouble import Trouble, warn
from ..._recording.track import pack_many
from .pairing import Pairing


class Reducer:
    """Serves one attempt."""

    def __init__(self, rules: Mapping[str, str], ranks: int, trouble: Trouble) -> None:
        self._rules = rules
        self._ranks = ranks
        self._trouble = trouble
        self._operations: dict[str, str | None] = {}
        self._pairings: dict[tuple[str, str, bool], Pairing] = {}
        self._unchecked: dict[tuple[str, str, bool], float] = {}  # with when each was first logged
        self.size = 0

    def add(self, rank: int, update: Update) -> list[Points]:
        """Take a rank's scalars, and give the steps that every rank has now logged."""
        combined, made = {}, update.combined or {}
        for key in update.new | made:
            statistic, lot = self._plan(key, made.get(key))
            if not statistic or not len(
                lot := lot or np.frombuffer(update.new.get(key, b""), POINTS)
            ):
                continue
            if (curve := (update.sub_run, key, update.shared)) not in self._pairings:
                self._pairings[curve] = Pairing(
                    self._ranks, update.shared, partial(self._gap, curve)
                )
                self._unchecked[curve] = time.monotonic()
            pairing, curves = self._pairings[curve], self._ranks * len(self._pairings)
            reach = min(
                limits.LATE_POINTS, limits.LATE_BYTES * len(lot) // lot.nbytes // curves + 1
            )
            self.size -= pairing.size()
            parts = pairing.add(rank, lot, reach, samples=is_percentile(statistic))
            self.size += pairing.size()
            if parts and (parts := parts[parts.rows["count"] > 0]):
                rows = parts.rows
                combined[key] = pack_many(rows["time"], rows["step"], parts.statistic(statistic))
        while self.size > limits.UNDELIVERED:
            largest = max(self._pairings.values(), key=Pairing.size)
            self.size -= largest.size()
            largest.give_up()
        # If a rank's tasks may yet correct a point, trackers and rules wait as they do for a task.
        source = None if update.complete is None or update.complete else Source("ranks")
        points = Points(update.sub_run, SCALAR, combined, update.shared, True, None, source)
        return [points] * bool(combined)

    def poll(self) -> None:
        for curve, since in list(self._unchecked.items()):
            if time.monotonic() >= since + limits.RANK_PATIENCE:
                del self._unchecked[curve]
                for rank in self._pairings[curve].silent_ranks()[:1]:
                    self._gap(curve, rank, 0)

    def close(self) -> None:
        """Call this if the ranks have finished. After a failure they just differ at the end."""
        for pairing in self._pairings.values():
            pairing.give_up()
        keys = list(self._operations)  # none if a resumed run had nothing left to do
        unused = [rule for rule in self._rules if not any(matches(key, rule) for key in keys)]
        if keys and unused:
            warn(f"`reduce` has {unused}, which matched no scalar since the workers started.")

    def _plan(self, key: str, made: Combined | None) -> tuple[str | None, Any]:
        """Give a curve's statistic, and the parts that it is of, unless it is of the ranks' points.

        So "sum" of the ranks' means adds those, but "mean" of their p95 is that of all values.
        """
        asked = self._operation(key)
        if made is None or not (asked or self._operation(made.key)):
            return asked, None
        if made.how == "rate":
            return asked or "sum", None
        has_no_mean = made.how == "std" or is_percentile(made.how)
        if made.how is None or asked in (None, made.how) or (asked == "mean" and has_no_mean):
            return made.how or asked, made.parts
        return asked, None

    def _operation(self, key: str) -> str | None:
        if key not in self._operations:
            self._operations[key] = choose(key, self._rules)
        return self._operations[key]

    def _gap(self, curve: tuple[str, str, bool], rank: int, step: int) -> None:
        message = (
            f"rank {rank} did not log {curve[1]!r} at step {step}. The run all_ranks has only the "
            "steps that every rank logged. Log the key on every rank, or leave it out of `reduce`."
        )
        if rank in self._pairings[curve].silent_ranks():
            message = (
                f"`reduce` has {curve[1]!r}, but rank {rank} has not logged that key at all, so "
                "all_ranks has no such curve. transformers and Lightning log on rank 0 only, and "
                "transformers' loss there is the mean of all ranks already. Leave such a key out "
                "of `reduce`."
            )
        self._trouble.warn_once("reduce", message)
