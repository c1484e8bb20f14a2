"""A worker's unconfirmed points, which leave in a result or through the mailbox."""

import time
from enum import Enum, auto

from .. import _limits
from .._batch import IN_SETUP, MARK, Column, Packed, under
from .._trouble import Trouble, warn_once
from . import transport
from .courier import Courier
from .ledger import Ledger
from .mailbox import Address


class _Mailbox(Enum):
    WORTH_WAITING_FOR = auto()
    UNREACHABLE = auto()  # it has been waited for once, and is now only tried


class Outbox:
    def __init__(self, address: Address, sub_run: str = "") -> None:
        self._address = address
        self._sub_run = sub_run
        self._trouble = Trouble()
        self._ledger = Ledger(address.run)
        self._courier = Courier(address.mailbox, self._ledger)
        self._mailbox = _Mailbox.WORTH_WAITING_FOR
        self._shared = False  # whether other processes may be sending to the run too
        self._rode = 0  # the position up to which points have been put in results
        self._arrived = 0  # and up to which those results have been processed
        self._ridden = 0  # bytes
        self._stuck_at = -1  # the confirmed position when a wait for room last ran out

    def address(self, *, make: bool = False) -> Address:
        self._shared = True
        # Another process cannot tell when this one's setup ends.
        return self._address._replace(attempt=self._address.attempt or None)

    def redirect(self, address: Address) -> None:
        if address.mailbox != self._address.mailbox:
            self._courier = Courier(address.mailbox, self._ledger)
        self._address = address

    def add(self, columns: list[Column]) -> None:
        self._ledger.confirm(self._arrived)
        moved = under(self._sub_run, columns) if self._sub_run else columns
        self._ledger.add(moved, self._address.attempt)

    def ride(self) -> list[Packed]:
        """Give the batches for a result. They are kept until `arrived`: Ray may discard it."""
        batches = self._ledger.after(self._rode)
        size = sum(batch.size for batch in batches)
        room = min(_limits.SEND_EARLY, _limits.RIDE_BUDGET - self._ridden)
        if size > max(_limits.SMALL_RIDE, room) and self._courier.deliver():
            return []
        self._ridden += size
        self._rode = batches[-1].end if batches else self._rode
        return [batch.pack() for batch in batches]

    def mark(self, number: int, *, even_if_all_rode: bool) -> None:
        """Tell the driver that a checkpoint comes after all that was added."""
        if even_if_all_rode or self._shared or self._ledger.end > self._rode:
            self.add([("", "", MARK, number)])
            self.flush()

    def arrived(self) -> None:
        """The driver has processed every result so far. Any thread may call this one."""
        self._arrived = self._rode

    def send(self) -> None:
        """Wait for room for as long as the driver is catching up, and no longer."""
        ledger = self._ledger
        self._courier.deliver()
        while ledger.size > _limits.UNDELIVERED and self._stuck_at != ledger.confirmed:
            self._stuck_at = ledger.confirmed
            deadline = time.monotonic() + _limits.SEND_PATIENCE
            while self._stuck_at == ledger.confirmed and time.monotonic() < deadline:
                time.sleep(_limits.SEND_PAUSE)
                self._courier.deliver()
        if ledger.shed(_limits.UNDELIVERED):
            self._trouble.warn_once(
                "full",
                f"{self._address.run} holds {_limits.UNDELIVERED >> 20} MiB of points that "
                "nothing is taking. Newer ones are dropped, and counted, until there is room.",
            )

    def flush(self) -> None:
        """What is in a result is sent too: Tune may hold several back, or discard them."""
        if self._ledger.end > self._courier.held and not self._insist():
            self._trouble.warn_once(
                "unreachable",
                f"{self._address.run} cannot reach the mailbox. Its points are kept, for the next "
                "result or the next try.",
            )
        if self._ledger.size > _limits.UNDELIVERED:
            self.send()

    def wait_for_receipt(self, patience: float) -> None:
        """Wait until the driver has dealt with everything."""
        deadline = time.monotonic() + patience
        while self._insist() and self._ledger.size and time.monotonic() < deadline:
            time.sleep(_limits.SEND_PAUSE)

    def poll(self) -> int:
        self._ledger.confirm(self._arrived)
        if self._courier.held > self._ledger.confirmed:
            self._courier.deliver()  # learns what the driver has, or that the mailbox has died
        return self._ledger.size

    def close(self) -> None:
        # If all of it rode, one try is enough: that is only in case Ray discarded the last result.
        self._courier.deliver() if self._ledger.end == self._rode else self._insist()

    def warn_of_unsent(self) -> None:
        if unsent := self._ledger.end - max(self._rode, self._ledger.confirmed, self._courier.held):
            warn_once(
                ("unsent", self._address),
                f"in {self._address.run}, up to {unsent:,} points were dropped: "
                "its mailbox could not be reached. The run may be over.",
            )

    def _insist(self) -> bool:
        """Send, allowing the time that the driver needs to replace a dead mailbox."""
        if self._address.attempt == IN_SETUP:  # there may be no callback, and so no mailbox
            self._courier.deliver()
            return True
        may_come = self._mailbox is _Mailbox.WORTH_WAITING_FOR and transport.current.is_running()
        patience = _limits.SEND_PATIENCE if may_come else 0
        deadline = time.monotonic() + patience
        while not (sent := self._courier.deliver()) and time.monotonic() < deadline:
            time.sleep(_limits.SEND_PAUSE)
        self._mailbox = _Mailbox.WORTH_WAITING_FOR if sent else _Mailbox.UNREACHABLE
        return sent
