"""What each point means for its curve, across attempts.

With no mark, a new sender's first point of a key supersedes that key's points from its step on.
With one, a resumed attempt also cuts every curve back to it.

For lineage, a folder gets a note ahead of its first points after each mark or start, so that a
reader can tell on which side of those a point was written. The run's own folder also says what each
attempt started from.
"""

import json
import time
from typing import Any

import numpy as np

from .. import _limits
from .._backends.interface import NOTE, Backend, Entry
from .._batch import (
    CONTROL,
    IN_SETUP,
    POINT,
    POINTS,
    RELAYED,
    SCALAR,
    SHARED,
    STATE,
    STEP,
    UNCOUNTED,
    UNSTEPPED,
    Column,
    below,
    count_points,
    join,
)
from .._trouble import Trouble
from .marks import Curve, Curves, Mark, counts_only
from .order import Tail
from .points import Points, steps_of, with_steps
from .strays import Strays

_REPLACED = "came late from an attempt that had been replaced"
_SURELY_FINITE = bytes(set(range(256)) - {0x7F, 0xFF})  # as the last byte of a float32


class Journal:
    """Serves one run, with its sub-runs."""

    def __init__(self, name: str, backends: list[Backend], trouble: Trouble) -> None:
        self.name = name
        self._backends = backends
        self._trouble = trouble
        self._attempt = 1
        self._at = 0  # of the last mark or start
        self._noted: dict[str, int] | None = None  # that of each folder's last note
        self._uncut: tuple[Curves, dict[str, Any] | None] | None = None  # until the attempt logs
        self.forget()

    def sibling(self) -> "Journal":
        """Give one for other curves of the same run, with attempts and marks of its own."""
        return Journal(self.name, self._backends, self._trouble)

    def forget(self) -> None:
        """Let go of all that is known about the curves."""
        self._curves: Curves = {}  # this attempt's
        self._older: Curves = {}
        self._inherited: Curves = {}  # from its mark, and not logged since
        self._states: dict[str, Any] = {}
        self._strays = Strays({}, self._trouble)
        self._tails: dict[tuple[str, str], Tail] = {}
        self._shared: dict[str, bool] = {}  # whether the last to send there may be retried
        self._relayed: set[tuple[str, str]] = set()

    def start(
        self, attempt: int, mark: Mark | None, *, own: bool, guessed: bool, note: Any = None
    ) -> None:
        """Begin an attempt. A mark that is not its `own` is a PBT donor's, and cuts nothing."""
        for sub_run, keys in self._curves.items():
            replaced = {key: curve for key, curve in keys.items() if curve[2] < attempt}
            self._older.setdefault(sub_run, {}).update(replaced)
            self._curves[sub_run] = {key: keys[key] for key in keys if key not in replaced}
        mark = mark or Mark(0, {}, {})
        self._attempt, self._at = attempt, max(self._at, mark.at)
        self._states, self._tails = dict(mark.states), {}
        self._inherited = {
            sub_run: counts_only({key: curve[0] for key, curve in keys.items()})
            for sub_run, keys in mark.curves.items()
        }
        self._strays = Strays({} if guessed else mark.curves, self._trouble)
        if note is not None and self._noted is None:
            self._noted = {}
        self._uncut = (mark.curves if own else {}, note)
        if not own:
            self._cut_back()

    def mark(self, folder: str = "") -> Mark:
        """Take the mark of this moment, for the whole run or for one sub-run and those in it."""
        self._cut_back()
        curves = {
            sub_run: self._inherited.get(sub_run, {}) | self._curves.get(sub_run, {})
            for sub_run in self._inherited | self._curves
            if below(folder, sub_run) is not None
        }
        states = {name: s for name, s in self._states.items() if below(folder, name) is not None}
        return Mark(self._advance(), curves, states)

    def write(self, columns: list[Column], sender: str, attempt: int) -> None:
        if attempt >= self._attempt:
            self._cut_back()
        entries: list[Entry] = []
        for column in columns:
            sub_run, key, kind, data = column
            if kind == SCALAR or not (kind in CONTROL or kind in UNSTEPPED):
                if entry := self._enter(column, sender, attempt):
                    entries.append(entry)
            elif kind in UNSTEPPED:
                entries.append((sub_run, key, kind, [data], None, False))
            elif kind == SHARED:
                self._shared[sub_run] = data
            elif kind == STATE and attempt >= self._attempt:
                self._states[sub_run] = data
        self._emit(entries)

    def relay(self, entries: list[Entry], attempt: int | None = None) -> None:
        """Pass on what another journal has decided. Its curves are no part of our marks."""
        if attempt is not None and attempt < self._attempt:
            self._trouble.lose(count_points(("", "", RELAYED, entries)), _REPLACED)
            return
        passed: list[Entry] = []
        for sub_run, key, kind, new, redraw, first in entries:
            again = first and (sub_run, key) in self._relayed
            self._relayed.add((sub_run, key))
            passed.append((sub_run, key, kind, new, redraw or (new if again else None), first))
        self._emit(passed)

    def _enter(self, column: Column, sender: str, attempt: int) -> Entry | None:
        sub_run, key, kind, data = column
        current = attempt >= self._attempt
        before = _find(sub_run, key, self._curves, self._older)
        if before and attempt < before[2]:
            if attempt != IN_SETUP:  # or else it is a mere repeat
                self._trouble.lose(count_points(column), _REPLACED)
            return None

        new: Points = data if kind == SCALAR else [data]
        redraw = None
        shared = sub_run in self._shared
        if shared:
            new = self._renumber(sub_run, key, new)
        if current and (sub_run, key) in self._strays.undecided:
            new = self._strays.screen((sub_run, key), new)
        if new and shared and current:
            new, redraw = self._put_in_order((sub_run, key), kind, new, sender)
        if not new:
            return None

        if kind == SCALAR and new[POINT.size - 1 :: POINT.size].translate(None, _SURELY_FINITE):
            self._watch(sub_run, key, new)
        shown: Points = redraw or new
        point = shown[-POINT.size :] if kind == SCALAR else None
        if before and before[3] != sender and steps_of(shown[: POINT.size])[0] <= before[0]:
            redraw = shown
        curve = (STEP.unpack(point)[0] if point else shown[-1][0], point, attempt, sender)
        (self._curves if current else self._older).setdefault(sub_run, {})[key] = curve
        return sub_run, key, kind, new, redraw, not before

    def _watch(self, sub_run: str, key: str, points: bytes) -> None:
        array = np.frombuffer(points, POINTS)
        for _, step, value in array[~np.isfinite(array["value"])][:1].tolist():
            if not key.startswith("ray/"):  # RLlib, for one, reports NaN as a matter of course
                self._trouble.warn_once(
                    ("not finite", self.name, sub_run, key),
                    f"{join(self.name, sub_run)}: {key!r} is {value} at step {step}. TensorBoard's "
                    "sample of the curve may not show that; plot_scalars does.",
                )

    def _renumber(self, sub_run: str, key: str, points: Points) -> Points:
        """Give the steps that a guest has counted their place after the curve's last."""
        steps = steps_of(points)
        counted = (steps > UNCOUNTED.start) & (steps < UNCOUNTED.stop)
        if not counted.any():
            return points
        last = _find(sub_run, key, self._curves, self._inherited)
        return with_steps(
            points, np.where(counted, (last[0] if last else -1) + counted.cumsum(), steps)
        )

    def _put_in_order(
        self, name: tuple[str, str], kind: str, points: Points, sender: str
    ) -> tuple[Points, Points]:
        if name not in self._tails:
            floor = self._strays.floors.get(name)
            self._tails[name] = Tail(join(self.name, *name), kind, floor, self._trouble)
        room = _limits.LATE_BYTES // len(self._tails)
        return self._tails[name].add(kind, points, sender, room, may_retry=self._shared[name[0]])

    def _cut_back(self) -> None:
        if self._uncut is None:
            return
        (marked, note), self._uncut = self._uncut, None
        entries: list[Entry] = []
        for sub_run, keys in marked.items():
            curves, older = self._curves.setdefault(sub_run, {}), self._older.get(sub_run, _NONE)
            for key, (step, point, _, _) in keys.items():
                if point and key not in curves:
                    curves[key] = (step, point, self._attempt, "")
                    if key not in older or older[key][1] != point:
                        entries.append((sub_run, key, SCALAR, b"", point, False))
        self._advance()  # the copies belong neither to the mark nor to the new attempt
        self._emit(entries)
        if note is not None:
            text = json.dumps({"at": self._advance(), **note})
            self._emit([("", "", NOTE, [text], None, False)])

    def _advance(self) -> int:
        self._at = max(time.time_ns(), self._at + 1)
        return self._at

    def _emit(self, entries: list[Entry]) -> None:
        if self._noted is not None:
            for sub_run in {entry[0] for entry in entries}:
                if self._noted.get(sub_run) != self._at:
                    self._noted[sub_run] = self._at
                    entries.insert(0, (sub_run, "", NOTE, [f'{{"at": {self._at}}}'], None, False))
        for backend in self._backends if entries else ():
            backend.write(entries)


_NONE: dict[str, Any] = {}


def _find(sub_run: str, key: str, first: Curves, second: Curves) -> Curve | None:
    return first.get(sub_run, _NONE).get(key) or second.get(sub_run, _NONE).get(key)
