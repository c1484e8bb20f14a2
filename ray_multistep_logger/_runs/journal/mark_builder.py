"""Builds a checkpoint's mark from the checkpoint messages of an attempt's streams.

A stream is the messages of one trial or rank, with those of its tasks; or what the writing process
adds itself, such as results. Each reaches a checkpoint in its own time, and where it stood then is
its part of the mark. A stream that has not reached the checkpoint has sent nothing from after it,
so all that it has sent can stand in for its part.
"""

from collections.abc import Callable, Iterable

from ..._base import limits
from .marks import Mark


class MarkBuilder:
    """`base` is what the attempt resumed, and `store` takes a checkpoint's name and its mark."""

    def __init__(
        self, base: Mark, streams: Iterable[str], store: Callable[[str, Mark], None]
    ) -> None:
        self.base = base
        self.streams = {stream: Mark(0, {}, {}) for stream in streams}  # where each stands now
        self._store = store
        # Of checkpoints that some stream has still to reach, oldest first.
        self._parts: dict[str | int, dict[str, Mark]] = {}
        self._names: dict[str | int, str] = {}
        self._stored: set[str | int] = set()  # as far as they were known

    def reached_by(self, checkpoint: str | int) -> set[str]:
        """Give nothing for a checkpoint whose mark is finished."""
        return set(self._parts.get(checkpoint, ()))

    def is_waiting(self) -> bool:
        return bool(self._names)

    def reach(self, stream: str, checkpoint: str | int, name: str | None = None) -> None:
        """The stream that hears of the checkpoint from Ray gives its `name` too."""
        parts = self._parts.setdefault(checkpoint, {})
        parts[stream] = self.streams[stream].updated()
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
            self._build(oldest)
            del self._names[oldest]
        del self._parts[oldest]

    def _build(self, checkpoint: str | int) -> None:
        parts = self.streams | self._parts[checkpoint]
        self._store(self._names[checkpoint], self.base.updated(*parts.values()))
