"""`aggregate`: its rules, and the windows that combine a key's values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._base import checks, limits
from .._base.messages import POINT, POINTS, RELATIVE, SCALAR
from .._base.patterns import choose
from .._base.points import is_relative
from .track import Track, pack_many

_OPERATIONS = ("mean", "sum", "min", "max", "last", "rate")


class Rule(NamedTuple):
    how: tuple[str, ...]
    every: int
    keep: bool

    @classmethod
    def check(cls, how: Any, every: Any, keep: Any) -> "Rule":
        names = checks.to_several(how, "how")
        if len(set(names)) < len(names) or not set(names) <= set(_OPERATIONS):
            raise ValueError(f"how must be one of {_OPERATIONS}, or several once each; got {how!r}")
        if isinstance(every, bool) or not isinstance(every, (int, np.integer)):
            raise TypeError(f"every must be a whole number of steps, got {checks.describe(every)}")
        if not 0 < every < checks.STEP_LIMIT:
            raise ValueError(f"every must be at least 1, and fit in 64 bits; got {every}")
        if not isinstance(keep, (bool, np.bool_)):
            raise TypeError(f"keep must be True or False, got {checks.describe(keep)}")
        return cls(tuple(map(str, names)), int(every), bool(keep))

    def keys(self, key: str) -> list[str]:
        """Name the curve of each of `how`."""
        return [f"{key}/{how}" if index or self.keep else key for index, how in enumerate(self.how)]


class Rules:
    """`defaults` may be overridden. They come to a task from its trial, and to the later trials of
    a reused actor from `setup()`, which is not run again. Pickled ones serve as defaults only.
    """

    def __init__(self, defaults: "Rules | None" = None) -> None:
        self.given: dict[str, Rule] = {}
        self._defaults: dict[str, Rule] = defaults._defaults | defaults.given if defaults else {}
        # Keys are looked up, and only these are tried in turn.
        self._patterns: dict[str, Rule] = {}
        self._default_patterns = {key: rule for key, rule in self._defaults.items() if "*" in key}

    def add(self, patterns: list[str], rule: Rule, in_use: Mapping[str, Rule]) -> None:
        """Raise, and change nothing, if a pattern or a key that is in use has another rule."""
        for key in patterns:
            if (earlier := self.given.get(key) or in_use.get(key, rule)) != rule:
                raise ValueError(
                    f"{key!r} is aggregated with how={list(earlier.how)}, every={earlier.every} "
                    f"and keep={earlier.keep} already, and that cannot be changed"
                )
        self.given |= dict.fromkeys(patterns, rule)
        self._patterns |= {key: rule for key in patterns if "*" in key}

    def find(self, key: str) -> Rule | None:
        if not (self.given or self._defaults):
            return None
        given = self.given.get(key) or choose(key, self._patterns)
        return given or self._defaults.get(key) or choose(key, self._default_patterns)


class _Open(NamedTuple):
    """All that is held of a window, however many values went into it."""

    last: bytes  # its last point
    values: int
    total: float
    low: float
    high: float
    since: float  # the time of the previous window's last point. NaN for an attempt's first
    carried: float  # the sum of windows just before it that took no time, and so gave no rate
    written: bool  # a checkpoint has closed it, and only more of the same step opens it again


class Window(Track):
    """Takes a key's raw values, at full precision, until they are folded."""

    __slots__ = ("_open", "_partial", "rule")

    def __init__(self, source: Track, rule: Rule) -> None:
        super().__init__(source.key, SCALAR)
        self.rule = rule
        self.last_step, self.count_from = source.last_step, source.count_from
        self.room = limits.WINDOW_BYTES
        self._open: _Open | None = None
        self._partial: int | None = None  # the number of a window whose start is not in `_open`

    def take(self, closing: bool, cut_short: dict[str, list[int]]) -> dict[str, bytes]:
        """`cut_short` gets the steps of sums that may lack a part of their window."""
        data, held = self.cut(), self._open
        if not data and (held is None or held.written or not closing):
            return {}
        raw = np.frombuffer(data, POINTS)
        by_key = (
            {self.key: self._pack(self.key, raw, raw["value"])} if self.rule.keep and data else {}
        )
        since, carried = (held.since, held.carried) if held else (np.nan, 0.0)
        if held and held.written and raw["step"][0] != (end := POINT.unpack(held.last))[1]:
            since, carried, held = end[0], carried + held.total if end[0] <= since else 0.0, None

        # The open window goes in front, as one point that has a value for each operation.
        points = np.frombuffer(held.last + data, POINTS) if held else raw
        steps, every = points["step"], self.rule.every
        if steps[0] < RELATIVE.stop:  # a task's first counted point begins a window
            steps = steps - is_relative(steps) * (RELATIVE[1] % every)
        windows = steps // every
        starts = np.flatnonzero(np.append(True, windows[1:] != windows[:-1]))
        counts = np.diff(starts, append=len(points))
        lasts = points[starts + counts - 1]
        if not held and steps[0] % every:  # after a start or a checkpoint
            self._partial = int(windows[0])
        values, folded = points["value"].copy(), []
        with np.errstate(over="ignore", invalid="ignore"):
            for operation, field in (np.add, "total"), (np.minimum, "low"), (np.maximum, "high"):
                values[0] = getattr(held, field, values[0])
                folded.append(operation.reduceat(values, starts))
        total, low, high = folded
        counts[0] += held.values - 1 if held else 0
        begins = np.append(since, lasts["time"][:-1])
        seconds, rates = lasts["time"] - begins, total
        if "rate" in self.rule.how:
            rates, carried = _rates(total, seconds, carried)
        state = counts[-1], total[-1], low[-1], high[-1], begins[-1], carried
        self._open = _Open(lasts[-1].tobytes(), *state, closing)

        last = np.where(np.isnan(low), np.nan, lasts["value"])  # a NaN shows in every point
        results = {"mean": total / counts, "sum": total, "min": low, "max": high, "last": last}
        if closed := len(starts) - (not closing):
            for key, how in zip(self.rule.keys(self.key), self.rule.how, strict=True):
                at, values = lasts[:closed], results.get(how, rates)[:closed]
                if how == "rate":  # which needs a start, and some time since
                    at, values = at[known := seconds[:closed] > 0], values[known]
                if how == "sum":
                    is_cut = windows[starts[:closed]] == self._partial
                    is_cut[-1] |= closing and bool((steps[-1] + 1) % every)
                    cut_short[key] = at["step"][is_cut].tolist()
                if len(at):
                    by_key[key] = self._pack(key, at, values)
        return by_key

    def _pack(self, key: str, at: Any, values: Any) -> bytes:
        return pack_many(at["time"], at["step"], values)


def _rates(totals: Any, seconds: Any, carried: float) -> tuple[Any, float]:
    """A window that took no time, as in `log_series`, adds its sum to the next one's.

    Give each window's rate, and what was carried into the last window.
    """
    firsts = np.flatnonzero(np.append(True, ~(seconds[:-1] <= 0)))
    sums = totals.copy()
    with np.errstate(all="ignore"):
        sums[0] += carried
        carried = totals[firsts[-1] : -1].sum() + (carried if len(firsts) == 1 else 0.0)
        sums[np.append(firsts[1:], len(sums)) - 1] = np.add.reduceat(sums, firsts)
        return sums / seconds, carried
