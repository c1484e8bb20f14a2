"""Which points of different ranks belong together: those that have the same place in their curve.

A place is how often the steps have begun again, the step, and how often that step has just come.
In a shared sub-run, where points come in any order and replace each other, it is the step alone.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.messages import POINTS
from ..._runs.journal.order import in_order

# Plain bytes sort and copy several times as quickly as fields. A place's numbers are big-endian.
_ROW = np.dtype([("place", "S24"), ("point", "V24")])


class Pairing:
    """Serves one curve. `on_gap` is told of a rank, and a step that only other ranks logged."""

    def __init__(self, ranks: int, shared: bool, on_gap: Callable[[int, int], None]) -> None:
        self._held = [bytearray() for _ in range(ranks)]  # rows, in order
        self._last = [(0, -(2**63), -1)] * ranks
        self._shared = shared
        self._on_gap = on_gap

    def size(self) -> int:
        return sum(map(len, self._held))

    def add(self, rank: int, points: NDArray[Any], reach: int) -> NDArray[Any]:
        """Give a row for each place that is now complete, with a column for each rank.

        In a shared sub-run, a late point can go back `reach` points, so that many are kept.
        """
        places = self._hold(rank, points)
        if not all(self._held):
            return np.empty((0, len(self._held)), POINTS)
        found = [self._find(rank, places) for rank in range(len(self._held))]
        complete = np.flatnonzero(np.all([matches for _, matches in found], axis=0))
        rows = np.stack([own for own, _ in found], axis=1).take(complete, axis=0)
        kept = reach if self._shared else 0
        if min(map(len, self._held)) > 2 * kept * _ROW.itemsize:  # no rank can go back further
            self.give_up(min(self._rows(r)["place"][-1 - kept] for r in range(len(self._held))))
        return rows.view(POINTS)

    def give_up(self, until: bytes = b"\xff") -> None:
        """Forget the places up to one, or all, and tell of the first that a rank lacks."""
        old = []
        for rank, held in enumerate(self._held):
            size = bisect_right(self._rows(rank)["place"], until) * _ROW.itemsize
            old.append(np.frombuffer(held[:size], _ROW))
            del held[:size]
        if len({rows["place"].tobytes() for rows in old}) > 1:
            every = in_order(np.concatenate(old), "place")
            rank = next(rank for rank, rows in enumerate(old) if len(rows) < len(every))
            missing = every["point"][~np.isin(every["place"], old[rank]["place"])]
            self._on_gap(rank, missing.view(POINTS)["step"][0])

    def _rows(self, rank: int) -> NDArray[Any]:
        return np.frombuffer(self._held[rank], _ROW)

    def _find(self, rank: int, places: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Give a point of the rank's for each place, and whether it really is at that place."""
        rows = self._rows(rank)
        first = min(bisect_left(rows["place"], places[0]), len(rows) - 1)
        rows = rows[first : bisect_right(rows["place"], places[-1]) + 1]
        if rows["place"][: len(places)].tobytes() == places.tobytes():  # as a rule
            return rows["point"][: len(places)].copy(), np.ones(len(places), bool)
        rows = rows.take(rows["place"].searchsorted(places), mode="clip")
        return rows["point"], rows["place"] == places

    def _hold(self, rank: int, points: NDArray[Any]) -> NDArray[Any]:
        steps, parts = points["step"], np.zeros((len(points), 3), ">u8")
        parts[:, 1] = steps.view("<u8") ^ np.uint64(2**63)
        if not self._shared:
            lap, step, repeat = self._last[rank]
            before, index = np.append(np.int64(step), steps[:-1]), np.arange(len(points))
            parts[:, 0] = lap + np.cumsum(steps < before)
            parts[:, 2] = index - np.maximum.accumulate(
                np.where(steps != before, index, -1 - repeat)
            )
            self._last[rank] = int(parts[-1, 0]), int(steps[-1]), int(parts[-1, 2])
        rows = np.empty(len(points), _ROW)
        rows["place"], rows["point"] = parts.view("S24")[:, 0], points.view("V24")
        is_late = self._held[rank] and rows["place"][0] <= self._rows(rank)["place"][-1]
        self._held[rank] += rows.tobytes()
        if is_late:
            self._held[rank] = bytearray(in_order(self._rows(rank), "place").tobytes())
        return np.ascontiguousarray(rows["place"])
