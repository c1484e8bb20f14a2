"""A trial waits while Tune handles its result. So the encoding is left until its next step runs."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .._backends.interface import Backend, Entry


class Postponed:
    """Keeps all that its back ends are given in order."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Backend, list[Entry]]] = deque()
        self._holding = False

    def in_front_of(self, backend: Backend) -> Backend:
        return _Gate(self, backend)

    @contextmanager
    def holding(self) -> Iterator[None]:
        self._holding = True
        try:
            yield
        finally:
            self._holding = False

    def add(self, backend: Backend, entries: list[Entry]) -> None:
        self._waiting.append((backend, entries))
        if not self._holding:
            self.catch_up()

    def catch_up(self) -> None:
        while self._waiting:
            backend, entries = self._waiting.popleft()
            backend.write(entries)


class _Gate(NamedTuple):
    postponed: Postponed
    backend: Backend

    def write(self, entries: list[Entry]) -> None:
        self.postponed.add(self.backend, entries)
