"""The one way to join a run from another process: a recorder with an outbox behind it."""

import time

from .. import _limits
from .._batch import Packed
from .._recording.recorder import Recorder
from .mailbox import Address
from .outbox import Outbox


class Sender:
    def __init__(self, address: Address, *, sub_run: str = "", eager: float = 0) -> None:
        self._outbox = Outbox(address, sub_run)
        self._rode_at = 0.0
        self.mailbox = address.mailbox
        self.recorder = Recorder(self._outbox, address.live_interval, eager=eager)

    def redirect(self, address: Address) -> None:
        """The run has started, and its address is final."""
        self.recorder.then(lambda: self._outbox.redirect(address))
        self.mailbox = address.mailbox
        self.recorder.live_interval, self.recorder.eager = address.live_interval, 0

    def ride(self) -> list[Packed]:
        """Give the batches for a result."""
        batches: list[Packed] = []
        self._rode_at = time.monotonic()
        self.recorder.then(lambda: batches.extend(self._outbox.ride()))
        return batches

    def arrived(self) -> None:
        """The driver has processed every result so far."""
        self._outbox.arrived()
        self.recorder.sent_at = max(self.recorder.sent_at, self._rode_at)

    def close(self, patience: float = _limits.SEND_PATIENCE) -> None:
        self.recorder.close(patience)
        self._outbox.warn_of_unsent()
