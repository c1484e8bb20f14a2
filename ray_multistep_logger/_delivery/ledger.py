"""The sender's half of exactly-once delivery. No Ray.

A sender keeps each batch until it knows that the receiver has it, and on either route it sends
its batches in order, from the first that the route may lack. So the receiver sees repeats but never
has to wait: a gap means that the sender itself dropped those points.
"""

import uuid
from collections import deque
from collections.abc import Iterator
from itertools import takewhile

from .. import _limits
from .._batch import POINT, SCALAR, Batch, Column, Origin, count_bytes, count_points
from .squeeze import squeeze


class Ledger:
    """One sender's unconfirmed batches. A position is a number of points since its first."""

    def __init__(self, run: str) -> None:
        self.sender = uuid.uuid4().hex
        self.end = 0
        self.confirmed = 0
        self.size = 0
        self._run = run
        self._batches: deque[Batch] = deque()

    def add(self, columns: list[Column], attempt: int | None) -> None:
        origin = Origin(self._run, self.sender, attempt)
        for group in _split(columns):
            start = self.end
            self.end += sum(map(count_points, group))
            squeezed = list(map(squeeze, group))
            size = _limits.OVERHEAD + sum(map(count_bytes, squeezed))
            self.size += size
            self._batches.append(Batch(origin, start, self.end, size, squeezed))

    def after(self, position: int) -> list[Batch]:
        """The unconfirmed batches that somebody who has got to `position` lacks."""
        return list(takewhile(lambda batch: batch.end > position, reversed(self._batches)))[::-1]

    def confirm(self, position: int) -> None:
        self.confirmed = max(self.confirmed, position)
        while self._batches and self._batches[0].end <= position:
            self.size -= self._batches.popleft().size

    def shed(self, limit: int) -> bool:
        """Drop the newest batches until `limit` bytes are left, and tell whether any had to go."""
        if self.size <= limit:
            return False
        newest = self._batches[-1]
        while self.size > limit or (self._batches and not self._batches[-1].columns):
            self.size -= self._batches.pop().size
        # An empty batch beyond the gap lets the receiver count what is missing.
        self._batches.append(newest._replace(start=self.end, size=0, columns=[]))
        return True


def _split(columns: list[Column]) -> Iterator[list[Column]]:
    """Group columns into batches."""
    stride = _limits.BATCH_BYTES - _limits.BATCH_BYTES % POINT.size
    group: list[Column] = []
    size = _limits.OVERHEAD
    for column in columns:
        sub_run, key, kind, data = column
        pieces = [column]
        if kind == SCALAR and len(data) > stride:
            pieces = [
                (sub_run, key, kind, data[at : at + stride]) for at in range(0, len(data), stride)
            ]
        for piece in pieces:
            group.append(piece)
            size += count_bytes(piece)
            if size >= stride:
                yield group
                group, size = [], _limits.OVERHEAD
    if group:
        yield group
