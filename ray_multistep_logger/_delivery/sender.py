"""The one way to join a run from another process: a recorder with an outbox behind it."""

import time
from functools import partial
from typing import Any

from .. import _limits
from .._batch import Packed
from .._recording.recorder import Recorder
from .mailbox import Address
from .outbox import Outbox


class Sender:
    """`options` are the recorder's."""

    def __init__(self, address: Address, *, sub_run: str = "", **options: Any) -> None:
        self._outbox = Outbox(address, sub_run)
        self._rode_at = 0.0
        self.address = address
        self.open(**options)

    def open(self, **options: Any) -> None:
        """Begin a recorder. After `close`, a new one goes on with the same outbox."""
        self.recorder = Recorder(
            self._outbox, self.address.live_interval, home=self.address.run, **options
        )

    def redirect(self, address: Address) -> None:
        """The run has started, and its address is final."""
        self.recorder.then(lambda: self._outbox.redirect(address))
        self.address = address
        self.recorder.live_interval, self.recorder.eager = address.live_interval, 0

    def ride(self, *, closing: bool) -> list[Packed]:
        """Give the batches for a result. One that has a checkpoint is `closing` the windows."""
        batches: list[Packed] = []
        self._rode_at = time.monotonic()
        self.recorder.then(lambda: batches.extend(self._outbox.ride()), closing=closing)
        return batches

    def mark(self, number: int, *, even_if_all_rode: bool) -> None:
        mark = partial(self._outbox.mark, number, even_if_all_rode=even_if_all_rode)
        self.recorder.then(mark, closing=True)

    def arrived(self) -> None:
        """The driver has processed every result so far."""
        self._outbox.arrived()
        self.recorder.sent_at = max(self.recorder.sent_at, self._rode_at)

    def close(self, patience: float = _limits.FLUSH_PATIENCE) -> bool:
        """Tell whether the recorder has finished with the outbox."""
        done = self.recorder.close(patience)
        self._outbox.warn_of_unsent()
        return done
