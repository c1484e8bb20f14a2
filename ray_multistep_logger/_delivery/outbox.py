"""The buffer of a Ray worker, whose points leave in a result or through the mailbox."""

import threading
import time

from .._batch import IN_SETUP, MAX_UNDELIVERED, Column, Packed, under
from .._recording.buffer import SEND_EARLY, Buffer
from .._trouble import warn
from .courier import PATIENCE, Courier
from .ledger import Ledger
from .mailbox import Address

_PAUSE = 0.05

# Tune holds on to every result that an attempt has returned, so what rides in them stays in the
# driver's memory or the object store. Past this many bytes, only what is no larger than a result's
# own fields still rides.
_RIDE_BUDGET = 16 << 20
_SMALL = 1 << 10


class Outbox(Buffer):
    """`eager` is the number of logging calls that are sent before they return.

    That is for code whose process Ray may end without calling anything of ours.
    """

    def __init__(self, address: Address, *, sub_run: str = "", eager: float = 0) -> None:
        super().__init__(address.live_interval)
        self._address = address
        self._sub_run = sub_run
        self._eager = eager
        self._ledger = Ledger(address.run)
        self._courier = Courier(address.mailbox, self._ledger)
        self._sealing = threading.RLock()
        self._rode = 0  # the position up to which points have been put in results
        self._rode_at = 0.0
        self._ridden = 0  # bytes
        self._unreachable = False
        self._stuck_at = -1  # the confirmed position when a wait for room last ran out

    @property
    def address(self) -> Address:
        # Another process cannot tell when this one's setup ends.
        return self._address._replace(attempt=self._address.attempt or None)

    @property
    def used(self) -> bool:
        return bool(self._tracks.by_name)

    def redirect(self, address: Address) -> None:
        if address.mailbox != self._address.mailbox:
            self._courier = Courier(address.mailbox, self._ledger)
        self._address, self._live_interval, self._eager = address, address.live_interval, 0

    def forward(self, columns: list[Column]) -> None:
        """Pass on points that another process recorded, at the next `flush`."""
        self._ledger.add(columns, self._address.attempt)
        if self._ledger.size > SEND_EARLY:
            self._make_room()

    def ride(self) -> list[Packed]:
        """Give the batches for a result. They are kept until `arrived`: Ray may discard it."""
        now = time.monotonic()
        self._seal()
        batches = self._ledger.after(self._rode)
        size = sum(batch.size for batch in batches)
        if size > max(_SMALL, min(SEND_EARLY, _RIDE_BUDGET - self._ridden)) and self._send():
            return []
        self._ridden += size
        self._rode, self._rode_at = batches[-1].end if batches else self._rode, now
        return [batch.pack() for batch in batches]

    def arrived(self) -> None:
        """The driver has processed every result so far."""
        self._ledger.confirm(self._rode)
        self._sent_at = max(self._sent_at, self._rode_at)

    def flush(self) -> None:
        self._seal()
        if self._ledger.end > self._rode:
            self._insist()

    def close(self) -> None:
        self._stop()
        self._seal()
        if self._ledger.end == self._rode:
            self._send()  # in case Ray discarded the last result
            return
        self._unreachable = False
        if not self._insist(quiet=True):
            known = max(self._rode, self._ledger.confirmed, self._courier.held)
            warn(
                f"in {self._address.run}, up to {self._ledger.end - known:,} points were dropped: "
                "the mailbox could not be reached before the worker ended."
            )

    def abandon(self) -> None:
        self._stop()

    def _insist(self, *, quiet: bool = False) -> bool:
        """Send, allowing the time that the driver needs to replace a dead mailbox."""
        if self._address.attempt == IN_SETUP:  # there may be no callback, and so no mailbox
            return self._send()
        deadline = time.monotonic() + (0 if self._unreachable else PATIENCE)
        while not (sent := self._send()) and time.monotonic() < deadline:
            time.sleep(_PAUSE)
        self._unreachable = not sent
        if not sent and not quiet:
            self._trouble.warn_once(
                "unreachable",
                f"{self._address.run} cannot reach the mailbox. Its points are kept, for the next "
                "result or the next try.",
            )
        return sent

    def _seal(self) -> None:
        with self._sealing:
            columns = self._take()
            if self._sub_run:
                columns = under(self._sub_run, columns)
            self._ledger.add(columns, self._address.attempt)

    def _send(self) -> bool:
        self._seal()
        return self._courier.deliver()

    def _size(self) -> int:
        return super()._size() + self._ledger.size

    def _after_call(self, added: int) -> None:
        if self._eager > 0:
            self._eager -= 1
            self.open_tracks.clear()
            self.flush()
            self._crowded = self._ledger.size > MAX_UNDELIVERED
        super()._after_call(added)

    def _make_room(self) -> None:
        """Hold training back for as long as the driver is catching up, and no longer."""
        ledger = self._ledger
        self._send()
        while ledger.size > MAX_UNDELIVERED and self._stuck_at != ledger.confirmed:
            self._stuck_at = ledger.confirmed
            deadline = time.monotonic() + PATIENCE
            while self._stuck_at == ledger.confirmed and time.monotonic() < deadline:
                time.sleep(_PAUSE)
                self._courier.deliver()
        if ledger.shed(MAX_UNDELIVERED):
            self._trouble.warn_once(
                "full",
                f"{self._address.run} holds {MAX_UNDELIVERED >> 20} MiB of points that nothing "
                "is taking. Newer ones are dropped, and counted, until there is room.",
            )

    def _tick(self) -> None:
        if self._courier.held > self._ledger.confirmed:
            self._courier.deliver()  # learns what the driver has, or that the mailbox has died
        super()._tick()
