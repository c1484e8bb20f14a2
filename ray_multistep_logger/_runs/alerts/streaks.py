"""`NotFinite` and `OutOfRange`, over the points of one attempt."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._base import limits
from ..._base.messages import POINTS
from ...alerts import NotFinite, OutOfRange
from ..journal.marks import Mark

PointRule = NotFinite | OutOfRange
_RANK = re.compile(r"(?<![^/])(rank_\d+|all_ranks)(?![^/])")


def are_bad(rule: PointRule, points: NDArray[Any]) -> NDArray[np.bool_]:
    values = points["value"]
    if isinstance(rule, NotFinite):
        return np.asarray(~np.isfinite(values))
    bounds = (
        -math.inf if rule.low is None else rule.low,
        math.inf if rule.high is None else rule.high,
    )
    with np.errstate(over="ignore"):  # rounded as the values were, so 0.1 is not over 0.1
        low, high = np.array(bounds, np.float32)
    bad: NDArray[np.bool_] = ~((values >= low) & (values <= high))
    return bad if rule.after_step is None else bad & (points["step"] > rule.after_step)


class Streak(NamedTuple):
    """As many bad points in a row as a rule needs."""

    rule: PointRule
    sub_run: str
    key: str
    first: Any  # two rows of `POINTS`
    last: Any
    is_final: bool  # the key will fire no more

    def comes_after(self, mark: Mark) -> bool:
        """Tell whether the mark's checkpoint was taken before the first bad point."""
        point = mark.curves.get(self.sub_run, {}).get(self.key)
        if not isinstance(point, bytes):  # this run had not logged the key
            return True
        saved = np.frombuffer(point, POINTS)
        # A bad one there may have begun the streak in an earlier attempt.
        return saved[0].item()[:2] < self.first.item()[:2] and not are_bad(self.rule, saved)[0]

    def describe(self) -> str:
        rule, (_, step, value) = self.rule, self.last.item()
        text = f"{self.key!r} is {value:.6g} at step {step}"
        if isinstance(rule, OutOfRange) and not math.isnan(value):
            is_low = rule.low is not None and value < rule.low
            text += f", below {rule.low:g}" if is_low else f", above {rule.high:g}"
        if rule.points > 1:
            text += f". That is {rule.points:,} bad points in a row, from step {self.first['step']}"
        return f"{text}." + " This rule will not fire again for the key." * self.is_final


class _Open(NamedTuple):
    points: int
    first: Any
    has_fired: bool


class Streaks:
    """One rule's. The ranks of a key fire as one: a NaN in one is soon in all."""

    def __init__(self, rule: PointRule) -> None:
        self._rule = rule
        self._open: dict[tuple[str, str], _Open] = {}  # curves whose last point is bad
        self._latest: dict[tuple[str, str], tuple[str, int]] = {}  # who fired, and was bad until
        self._fired: Counter[tuple[str, str]] = Counter()

    def is_open(self) -> bool:
        return bool(self._open)

    def add(self, sub_run: str, by_key: dict[str, bytes]) -> Iterator[Streak]:
        everything = np.frombuffer(b"".join(by_key.values()), POINTS)
        if are_bad(self._rule, everything).any():
            for key, data in by_key.items():
                yield from self._add_curve(sub_run, key, np.frombuffer(data, POINTS))
        elif self._open:
            for key in by_key:
                self._open.pop((sub_run, key), None)

    def _add_curve(self, sub_run: str, key: str, points: NDArray[Any]) -> Iterator[Streak]:
        rule, family = self._rule, (_RANK.sub("rank", sub_run), key)
        most = limits.ALERTS_PER_KEY
        earlier = self._open.pop((sub_run, key), None)
        edges = np.flatnonzero(np.diff(are_bad(rule, points), prepend=False, append=False))
        starts, ends = edges[::2], edges[1::2]
        matter = (ends - starts >= rule.points) | (starts == 0) | (ends == len(points))
        for start, end in zip(starts[matter].tolist(), ends[matter].tolist(), strict=True):
            if self._fired[family] >= most:
                return
            new = _Open(0, points[start].copy(), False)
            count, first, has_fired = earlier if earlier and start == 0 else new
            if count < rule.points <= count + end - start:
                last = points[start + rule.points - count - 1].copy()
                if has_fired := not self._another_rank_has_fired(family, sub_run, last["step"]):
                    self._fired[family] += 1
                    yield Streak(rule, sub_run, key, first, last, self._fired[family] == most)
            if has_fired:
                self._latest[family] = sub_run, points["step"][end - 1]
            if end == len(points):
                self._open[sub_run, key] = _Open(count + end - start, first, has_fired)

    def _another_rank_has_fired(self, family: tuple[str, str], sub_run: str, step: int) -> bool:
        other, until = self._latest.get(family, (sub_run, 0))
        still = self._open.get((other, family[1]))
        return other != sub_run and (step <= until or bool(still and still.has_fired))
