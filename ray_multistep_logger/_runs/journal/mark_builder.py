"""Builds a checkpoint's mark from the checkpoint messages of an attempt's streams.

A stream is the messages of one trial or rank, with those of its tasks; or what the writing process
adds itself, such as results. Each reaches a checkpoint in its own time, and where it stood then is
its part of the mark. A stream that has not reached the checkpoint has sent nothing from after it,
so all that it has sent can stand in for its part.

A checkpoint owns its step. A loop may save at step 50 and only then log that step's loss, and the
mark is then stored again, with that point.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..._base import limits
from ..._base.folders import nearest
from ..._base.messages import POINT, POINTS, Update
from ..._base.points import first_step
from .marks import Curves, Mark


class MarkBuilder:
    """`base` is what the attempt resumed, and `store` takes a checkpoint's name and its mark.

    `stamp` gives the `at` of a mark that is being made, and `norms` its field for some curves.
    """

    def __init__(
        self,
        base: Mark,
        streams: Iterable[str],
        stamp: Callable[[], int],
        store: Callable[[str, Mark], None],
        norms: Callable[[Curves], dict[str, Any]],
    ) -> None:
        self.base = base
        self.streams = {stream: Mark(0, {}, {}) for stream in streams}  # where each stands now
        self._stamp = stamp
        self._store = store
        self._norms = norms
        # Of checkpoints that some stream has still to reach, oldest first.
        self._parts: dict[str | int, dict[str, Mark]] = {}
        self._names: dict[str | int, str] = {}
        self._stored: set[str | int] = set()  # as far as they were known
        self._reached: dict[str, tuple[str | int, Mark]] = {}  # each stream's latest, and its part
        self._finished: tuple[str | int, str, Mark] | None = None  # the latest, with its name

    def reached_by(self, checkpoint: str | int) -> set[str]:
        """Give nothing for a checkpoint whose mark is finished."""
        return set(self._parts.get(checkpoint, ()))

    def is_waiting(self) -> bool:
        return bool(self._names)

    def add(self, stream: str, update: Update, last: dict[str, Any]) -> None:
        """Take a stream's points, and where each of their curves now ends."""
        now = self.streams[stream].curves.setdefault(update.sub_run, {})
        checkpoint, part = self._reached.get(stream, ("", self.streams[stream]))
        if (step := nearest(part.steps, update.sub_run)) is not None:
            saved = part.curves.setdefault(update.sub_run, {})
            owned = {
                key: _last_at(step, new)
                for key, new in update.new.items()
                if now.get(key) == saved.get(key) and first_step(new) == step
            }
            saved |= owned
            if owned and self._finished and self._finished[0] == checkpoint:
                _, name, mark = self._finished
                mark = mark.updated(Mark(0, {update.sub_run: owned}, {}, steps=mark.steps))
                self._finished = checkpoint, name, mark._replace(revision=mark.revision + 1)
                self._store(*self._finished[1:])
        now.update(last)

    def reach(
        self,
        stream: str,
        checkpoint: str | int,
        name: str | None = None,
        steps: dict[str, int] | None = None,
    ) -> None:
        """The stream that hears of the checkpoint from Ray gives its `name` too."""
        parts = self._parts.setdefault(checkpoint, {})
        now = self.streams[stream].updated()
        parts[stream] = now._replace(steps=steps, norms=self._norms(now.curves))
        self._reached[stream] = checkpoint, parts[stream]
        if name is not None:
            self._names[checkpoint] = name
        if len(parts) == len(self.streams):
            while checkpoint in self._parts:  # streams are in order, so older ones get no more
                self._finish_oldest()
        elif len(self._parts) > limits.MARKS_AWAITED:
            self._finish_oldest()

    def store_unfinished(self) -> None:
        """Store the marks as far as they are known. Each is stored again once it is finished."""
        newest = next(reversed(self._names), None)
        for checkpoint in [c for c in self._names if c not in self._stored or c == newest]:
            self._build(checkpoint)
        self._stored = set(self._names)

    def _finish_oldest(self) -> None:
        oldest = next(iter(self._parts))
        if oldest in self._names:
            self._finished = oldest, self._names[oldest], self._build(oldest)
            del self._names[oldest]
        del self._parts[oldest]

    def _build(self, checkpoint: str | int) -> Mark:
        parts = self.streams | self._parts[checkpoint]
        mark = self.base.updated(*parts.values())._replace(at=self._stamp())
        self._store(self._names[checkpoint], mark)
        return mark


def _last_at(step: int, points: Any) -> bytes | int:
    """Give the last of the points that a curve begins with at one step, as a mark holds it."""
    if not isinstance(points, bytes):
        return step
    count = int(np.append(np.frombuffer(points, POINTS)["step"] != step, True).argmax())
    return points[(count - 1) * POINT.size : count * POINT.size]
