"""A sender's calls to the mailbox."""

import time
from typing import Any

from .. import _limits
from . import transport
from .ledger import Ledger
from .mailbox import Envelope


class Courier:
    def __init__(self, mailbox: str, ledger: Ledger) -> None:
        self.held = 0  # the position up to which the living mailbox has been given our points
        self._mailbox = mailbox
        self._ledger = ledger
        self._actor: Any = None
        self._call: Any = None  # the one `put` under way
        self._called_at = 0.0

    def deliver(self) -> bool:
        """Hand over all that is in the ledger. A stuck mailbox is waited for once."""
        goal = self._ledger.end
        misses = 0  # one is normal: an old call's answer, or a mailbox since replaced
        while self._ledger.confirmed < goal and misses < 2:
            before = self.held
            if self._exchange() and self.held >= goal:
                return True
            misses += self.held <= before
        return self._ledger.confirmed >= goal

    def _exchange(self) -> bool:
        ray = transport.current
        if self._actor is None:
            self._actor = ray.find(self._mailbox)
        if self._actor is None:
            return False
        if self._call is None:
            self._call = ray.call(self._actor, "put", self._ledger.sender, self._envelopes())
            self._called_at = time.monotonic()
        try:
            timeout = self._called_at + _limits.SEND_PATIENCE - time.monotonic()
            confirmed, self.held = ray.result(self._call, timeout)
        except TimeoutError:
            return False
        except ConnectionError:
            self._actor = self._call = None
            self.held = 0
            return False
        self._call = None
        self._ledger.confirm(confirmed)
        return True

    def _envelopes(self) -> list[Envelope]:
        envelopes: list[Envelope] = []
        size = 0
        for batch in self._ledger.after(self.held):
            envelopes.append((batch.end, batch.size, batch.pack()))
            size += batch.size
            if size >= _limits.TRANSFER_BYTES:
                break
        return envelopes
