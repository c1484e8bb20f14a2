"""A key whose values are combined, in the process that logs them."""

import struct
from typing import Any

import numpy as np

from .._base import limits
from .._base.messages import POINTS, SCALAR
from .._base.parts import Parts, starts_of
from .combiner import Combiner, Lot, Pace
from .track import Track

pack_weighted = struct.Struct("<dqdd8xd").pack
"""A point, and then its weight as another, whose time is NaN. One append adds both."""


class Window(Track):
    """Takes a key's raw values until they are folded, or sent as they are if it `is_pooled`."""

    __slots__ = ("_is_written", "_open", "_pace", "_partial", "combiner", "is_pooled")

    def __init__(self, source: Track, combiner: Combiner, *, is_pooled: bool) -> None:
        super().__init__(source.key, SCALAR)
        self.combiner, self.is_pooled = combiner, is_pooled
        self.last_step, self.count_from = source.last_step, source.count_from
        self.room = limits.WINDOW_BYTES
        self._open: Parts | None = None  # the last window
        self._is_written = False  # by a checkpoint. Only more of the same step opens it again
        self._pace = Pace()
        self._partial: int | None = None  # the number of a window whose start is not in `_open`

    def fold(self, lot: Lot, closing: bool) -> None:
        """Add the points of the windows that are over. With `closing`, all are."""
        (points, weights), held, rule = self.cut_values(), self._open, self.combiner.rule
        if not len(points) and (held is None or self._is_written or not closing):
            return
        lots, done, steps = [held] if held else [], 0, points["step"]
        if len(points):
            if rule.keep:
                self.combiner.add_raw(lot, points, weights)
            starts = starts_of(steps // rule.every if rule.every > 1 else steps)
            lots.append(new := self.combiner.to_parts(points, starts, weights))
            size = 1 if self._is_written else rule.every
            if held and held.rows["step"][0] // size == steps[0] // size:
                lots = [Parts.joined([held, new[:1]]).merged([0]), new[1:]]
            elif not held or self._is_written:
                done = len(lots) - 1
                if steps[0] % rule.every:  # after a start or a checkpoint
                    self._partial = int(steps[0] // rule.every)
        parts = Parts.joined(lots) if len(lots) > 1 else lots[0]
        self._open, self._is_written = parts[-1:], closing
        over, rates = slice(done, len(parts) - (not closing)), None
        if "rate" in rule.how:
            values, known, self._pace = self._pace.rates(parts.rows)
            rates = values[over], known[over]
        if over.start < over.stop:
            is_cut = parts.rows["step"] // rule.every == self._partial
            is_cut[-1] |= (parts.rows["step"][-1] % rule.every) < rule.every - 1
            self.combiner.add_points(lot, parts[over], is_cut[over], rates)

    def cut_values(self) -> tuple[Any, Any]:
        """Give the points, and their weights unless all are 1."""
        points = np.frombuffer(self.cut(), POINTS)
        if not (is_weight := np.isnan(points["time"])).any():
            return points, None
        if is_weight[1::2].all() and not len(points) % 2:  # as a rule
            return points[::2], points["value"][1::2].copy()
        weights = np.where(np.append(is_weight[1:], False), np.roll(points["value"], -1), 1)
        return points.view("V24")[~is_weight].view(POINTS), weights[~is_weight]
