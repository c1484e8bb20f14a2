"""One run's attempts: which one counts, what it cuts back, and the marks that it leaves.

For lineage, a folder gets a note ahead of its first points after each mark or start, so that a
reader can tell on which side of those a point was written. The run's own folder also says what each
attempt started from.
"""

import json
import time
from collections.abc import Callable, Iterable
from typing import Any

from ..._base.messages import (
    NOTE,
    POINT,
    SCALAR,
    Attachment,
    Backend,
    CheckpointReached,
    Item,
    Message,
    Points,
    Readings,
    Relayed,
    State,
    Update,
    Values,
    count_points,
)
from ..._base.trouble import Trouble
from .curves import AttemptCurves
from .mark_builder import MarkBuilder
from .marks import Curves, Mark, overlay, steps_of
from .sharing import Combining, Due, Sharing
from .system import SystemCurves

_REPLACED = "came late, from a worker or task that was started before a restart"
_CURRENT = object()


class Journal:
    """`store_mark` takes a checkpoint's name and its mark, and `hear` the messages that count.

    With `shows`, the back ends get only the sub-runs for which that is true. `norms` is as
    for `MarkBuilder`.
    """

    def __init__(
        self,
        name: str,
        backends: list[Backend],
        store_mark: Callable[[str, Mark], None],
        trouble: Trouble,
        hear: Callable[[list[Message]], None] | None = None,
        shows: Callable[[str], bool] | None = None,
        norms: Callable[[Curves], dict[str, Any]] = lambda curves: {},
        combining: Combining | None = None,
    ) -> None:
        self.name = name
        self._combining = combining or Combining()
        self._shows = shows
        self._norms = norms
        self._hear = hear
        self.attempt = 0  # the id of the one attempt whose messages count
        self.system: SystemCurves | None = None  # once it is known when the run first started
        self._backends = backends
        self._store_mark = store_mark
        self._trouble = trouble
        self._at = 0  # of the last mark or start
        self._noted: dict[str, int] | None = None  # that of each folder's last note
        self._uncut: tuple[Curves, dict[str, Any] | None] | None = None  # until the attempt logs
        self._earlier: Curves = {}
        self._relayed: set[tuple[str, str]] = set()
        self._begin(Mark(0, {}, {}), Mark(0, {}, {}), [""])

    def sibling(self) -> "Journal":
        """Give one for other curves of the same run, which no restart takes back."""
        return Journal(self.name, self._backends, self._store_mark, self._trouble)

    def start(
        self,
        streams: Iterable[str],
        mark: Mark | None,
        *,
        own: bool = True,
        note: dict[str, Any] | None = None,
        history: Curves | None = None,
    ) -> None:
        """Begin an attempt. A mark that is not its `own` is a PBT donor's, and cuts nothing.

        `history` has whole curves up to the mark, which are written again.

        The attempt's id is the time in nanoseconds, and is greater than its mark's and than every
        earlier id of this process. So a later driver's ids are other, and greater.
        """
        mark = mark or Mark(0, {}, {})
        self._at = max(self._at, mark.at)
        self.attempt = max(time.time_ns(), self.attempt + 1, self._at + 1)
        overlay(self._earlier, self._curves.last)
        self._begin(mark, mark if own else mark._replace(curves=steps_of(mark.curves)), streams)
        if note is not None and self._noted is None:
            self._noted = {}
        self._uncut = (mark.updated(Mark(0, history or {}, {})).curves if own else {}, note)
        if not own:
            self._cut_back()

    def forget(self) -> None:
        """Let go of nearly all that is known. Points that still come are written."""
        self._earlier.clear()
        self._relayed.clear()
        self._curves.forget()
        self._sharing: Sharing = Sharing(self._curves, self._draw, self._combining, self._trouble)
        streams = list(self.marks.streams)
        self.marks: MarkBuilder = MarkBuilder(
            Mark(0, {}, {}), streams, self._stamp, self._store_mark, self._norms
        )

    def write(
        self, messages: list[Message], stream: str = "", sender: str = "", attempt: Any = _CURRENT
    ) -> list[Update]:
        """Take one sender's messages. With no `attempt`, they are the current one's."""
        if attempt not in (_CURRENT, self.attempt):
            self._trouble.lose(count_points(messages), _REPLACED)
            return []
        if self._hear:
            self._hear(messages)
        readings = [message for message in messages if isinstance(message, Readings)]
        if len(readings) < len(messages) or not readings:
            self._cut_back()
        part, emitted = self.marks.streams[stream], 0
        updates: list[Update] = []
        for message in messages:
            match message:
                case Points() if not (message.shared or message.sub_run in self._curves.shared):
                    if (update := self._draw(message, stream, sender)).new or update.combined:
                        updates.append(update)
                case Points() | Values():
                    updates += self._sharing.add(message, stream, sender)
                case Attachment():
                    updates.append(Update.of_item(*message))
                case Relayed():  # those curves are no part of our marks
                    updates += map(self._as_ours, message.updates)
                case State():
                    part.states[message.sub_run] = message.state
                case CheckpointReached():
                    updates += self._sharing.cut(stream)
                    self.emit(updates[emitted:])
                    emitted = len(updates)
                    self.marks.reach(stream, message.checkpoint, steps=message.steps)
        self.emit(updates[emitted:])
        known = self._curves.last, self._earlier, self.marks.base.curves
        for one in readings:
            self.emit(self.system.add(one, known) if self.system else [])
        return updates

    def due(self, set_step: int | None) -> Due:
        """Give the steps of shared curves that seem to be over."""
        return self._sharing.due(set_step)

    def complete(self, due: Due) -> list[Update]:
        """Write and tell what was `due`, now that all which had been sent by then has come."""
        self.emit(updates := self._sharing.complete(due))
        return updates

    def complete_all(self, *, is_cut_off: bool = False) -> list[Update]:
        self.emit(updates := self._sharing.finish(is_cut_off=is_cut_off))
        return updates

    def emit(self, updates: list[Update]) -> None:
        """Hand updates to the back ends, as they are."""
        if self._shows:
            updates = [update for update in updates if self._shows(update.sub_run)]
        if self._noted is not None:
            for sub_run in {update.sub_run for update in updates}:
                if self._noted.get(sub_run) != self._at:
                    self._note(sub_run, {})
        for backend in self._backends if updates else ():
            backend.write(updates)

    def _begin(self, mark: Mark, base: Mark, streams: Iterable[str]) -> None:
        join_items = self._combining.join_items
        self._curves = AttemptCurves(self.name, mark, self._earlier, join_items, self._trouble)
        self._sharing = Sharing(self._curves, self._draw, self._combining, self._trouble)
        self.marks = MarkBuilder(base, streams, self._stamp, self._store_mark, self._norms)

    def _draw(self, points: Points, stream: str, sender: str) -> Update:
        update, last = self._curves.add(points, sender or stream)
        self.marks.add(stream, update, last)
        return update

    def _stamp(self) -> int:
        self._cut_back()
        return self._advance()

    def _as_ours(self, update: Update) -> Update:
        """A curve that is new to a Train run's journal may be one that we have passed on before."""
        again = [key for key in update.firsts if (update.sub_run, key) in self._relayed]
        self._relayed.update((update.sub_run, key) for key in update.firsts)
        return update._replace(redraws={key: update.new[key] for key in again} | update.redraws)

    def _cut_back(self) -> None:
        if self._uncut is None:
            return
        (marked, note), self._uncut = self._uncut, None
        updates = []
        for sub_run, keys in marked.items():
            is_new, shown = sub_run not in self._earlier, self._earlier.setdefault(sub_run, {})
            cut = {k: p for k, p in keys.items() if isinstance(p, bytes) and shown.get(k) != p}
            shown.update({key: points[-POINT.size :] for key, points in cut.items()})
            if cut or is_new:
                updates.append(Update(sub_run, SCALAR, {}, cut, []))
        self._advance()  # the copies belong neither to the mark nor to the new attempt
        self.emit(updates)
        if note is not None:
            self._advance()
            self._note("", note)

    def _note(self, sub_run: str, more: dict[str, Any]) -> None:
        if self._noted is not None:
            self._noted[sub_run] = self._at
        text = json.dumps({"at": self._at, **more})
        self.emit([Update.of_item(sub_run, "", NOTE, Item(0, 0.0, text))])

    def _advance(self) -> int:
        self._at = max(time.time_ns(), self._at + 1)
        return self._at
