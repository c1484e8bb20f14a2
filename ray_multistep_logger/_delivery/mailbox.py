"""The actor that holds batches with no result to ride in, until the driver takes them.

A plain class here. It never looks inside a batch, so it can pass on one of any format.
"""

import hashlib
from collections import deque
from typing import NamedTuple

from .. import _limits
from .._batch import Packed

Envelope = tuple[int, int, Packed]
"""A batch's end, its size, and the batch."""


class Address(NamedTuple):
    """All that a process needs in order to send to a run. Pickled writers name it."""

    mailbox: str
    run: str
    attempt: int | None
    live_interval: float | None


def mailbox_name(storage_path: str) -> str:
    digest = hashlib.sha256(storage_path.encode(errors="backslashreplace")).hexdigest()
    return f"ray_multistep_logger:{digest[:24]}"


class MultiStepMailbox:
    def __init__(self) -> None:
        self._queue: deque[tuple[int, Packed]] = deque()
        self._size = 0
        self._held: dict[str, int] = {}
        self._confirmed: dict[str, int] = {}
        self._flags: deque[object] = deque(maxlen=16)  # ranks are a report apart at most

    def flag(self, name: object, raise_it: bool) -> bool:
        """Tell whether any sender has raised the flag."""
        if raise_it and name not in self._flags:
            self._flags.append(name)
        return name in self._flags

    def put(self, sender: str, envelopes: list[Envelope]) -> tuple[int, int]:
        """Take what fits. Tell how far the driver has got with this sender, and how far we have."""
        held = self._held.get(sender, 0)
        for end, size, packed in envelopes:
            if end <= held:
                continue
            if self._size + size > _limits.UNDELIVERED and self._queue:
                break
            self._queue.append((size, packed))
            self._size += size
            held = self._held[sender] = end
        return self._confirmed.get(sender, 0), held

    def take(self, receipts: dict[str, int]) -> tuple[list[Packed], int]:
        """Give the oldest batches, and the number that are left."""
        self._confirmed.update(receipts)
        batches: list[Packed] = []
        taken = 0
        while self._queue and taken < _limits.TRANSFER_BYTES:
            size, packed = self._queue.popleft()
            batches.append(packed)
            taken += size
        self._size -= taken
        return batches, len(self._queue)
