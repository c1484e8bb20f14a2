"""A sender's calls to the mailbox."""

import threading
import time
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from .ledger import Ledger
from .mailbox import TRANSFER_SIZE, Envelope

PATIENCE = 5.0


def mailbox_exists(name: str) -> bool:
    return name in ray.util.list_named_actors()


class Courier:
    def __init__(self, mailbox: str, ledger: Ledger) -> None:
        self.held = 0  # the position up to which the living mailbox has been given our points
        self._mailbox = mailbox
        self._ledger = ledger
        self._actor: Any = None
        self._call: Any = None  # the one `put` under way
        self._called_at = 0.0
        self._lock = threading.RLock()

    def deliver(self) -> bool:
        """Hand over all that is in the ledger. A stuck mailbox is waited for once."""
        goal = self._ledger.end
        with self._lock:
            misses = 0  # one is normal: an old call's answer, or a mailbox since replaced
            while self._ledger.confirmed < goal and misses < 2:
                before = self.held
                if self._exchange() and self.held >= goal:
                    return True
                misses += self.held <= before
        return self._ledger.confirmed >= goal

    def _exchange(self) -> bool:
        if not ray.is_initialized():  # Ray's calls would start a cluster
            return False
        try:
            if self._actor is None:
                self._actor = ray.get_actor(self._mailbox)
            if self._call is None:
                self._call = self._actor.put.remote(self._ledger.sender, self._envelopes())
                self._called_at = time.monotonic()
            timeout = max(0, self._called_at + PATIENCE - time.monotonic())
            confirmed, self.held = ray.get(self._call, timeout=timeout)
        except GetTimeoutError:
            return False
        except (ValueError, RayError):  # there is no mailbox, or it has died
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
            if size >= TRANSFER_SIZE:
                break
        return envelopes
