"""The sender's half of exactly-once delivery. No Ray.

A sender keeps each batch until it knows that the receiver has it, and on either route it sends
its batches in order, from the first that the route may lack. So the receiver sees repeats but never
has to wait: a gap means that the sender itself dropped those points.
"""

import threading
import uuid
from collections import deque
from collections.abc import Iterator
from itertools import takewhile

from .._batch import POINT, Batch, Column, count_bytes, count_points

BATCH_SIZE = 1 << 20


class Ledger:
    """One sender's unconfirmed batches. A position is a number of points since its first."""

    def __init__(self, run: str) -> None:
        self.sender = uuid.uuid4().hex
        self.end = 0
        self.confirmed = 0
        self.size = 0
        self._run = run
        self._batches: deque[Batch] = deque()
        self._lock = threading.RLock()

    def add(self, columns: list[Column], attempt: int | None) -> None:
        with self._lock:
            for group, size in _split(columns):
                start = self.end
                self.end += sum(count_points(data) for _, _, data in group)
                self.size += size
                self._batches.append(
                    Batch(self._run, self.sender, attempt, start, self.end, size, group)
                )

    def after(self, position: int) -> list[Batch]:
        """The unconfirmed batches that somebody who has got to `position` lacks."""
        with self._lock:
            return list(takewhile(lambda b: b.end > position, reversed(self._batches)))[::-1]

    def confirm(self, position: int) -> None:
        with self._lock:
            self.confirmed = max(self.confirmed, position)
            while self._batches and self._batches[0].end <= position:
                self.size -= self._batches.popleft().size

    def shed(self, limit: int) -> bool:
        """Drop the newest batches until `limit` bytes are left, and tell whether any had to go."""
        with self._lock:
            if self.size <= limit:
                return False
            newest = self._batches[-1]
            while self.size > limit or (self._batches and not self._batches[-1].columns):
                self.size -= self._batches.pop().size
            # An empty batch beyond the gap lets the receiver count what is missing.
            self._batches.append(newest._replace(start=self.end, size=0, columns=[]))
            return True


def _split(columns: list[Column]) -> Iterator[tuple[list[Column], int]]:
    """Group columns by about `BATCH_SIZE` bytes, so that nobody has to take much at once."""
    stride = BATCH_SIZE - BATCH_SIZE % POINT.size
    group: list[Column] = []
    size = 0
    for column in columns:
        sub_run, key, data = column
        pieces = [column]
        if isinstance(data, bytes) and len(data) > stride:
            pieces = [(sub_run, key, data[at : at + stride]) for at in range(0, len(data), stride)]
        for piece in pieces:
            group.append(piece)
            size += count_bytes(piece)
            if size >= stride:
                yield group, size
                group, size = [], 0
    if group:
        yield group, size
