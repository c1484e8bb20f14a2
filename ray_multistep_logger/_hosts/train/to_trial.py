"""What a Train run tells the Tune trial around it."""

from typing import Any

from ..._base import limits
from ..._base.messages import Progress, Relayed, Reservation, StoreNow, Update
from ..._delivery.mailbox import Address
from ..._delivery.outbox import Outbox


class ToTrial:
    """As a back end, it has the Tune driver write the updates as sub-runs of the trial.

    The trial may have a `Stalled` rule, and then hears how the run does, up to `lag` seconds late.
    """

    def __init__(self, address: Address, sub_run: str, lag: float) -> None:
        self.stall_timeout_s = address.stall_timeout_s
        self._outbox = Outbox(address, sub_run)
        self._lag = lag

    def write(self, updates: list[Update]) -> None:
        self._outbox.add([Relayed(updates)])

    def tell_of_progress(self, *, is_waiting: bool = False) -> None:
        if self.stall_timeout_s:
            self._outbox.add([Progress(is_waiting, self._lag)])
            self._outbox.flush()

    def tell_of_workers(self, placement_group: Any) -> None:
        self._outbox.add([Reservation(placement_group)])
        self._outbox.flush()

    def poll(self) -> None:
        self._outbox.flush()

    def sync(self) -> None:
        self._outbox.add([StoreNow()])
        self._outbox.wait_for_receipt(limits.REMOTE_PATIENCE)

    def close(self) -> None:
        self.tell_of_progress()
        self._outbox.close()
        self._outbox.warn_of_unsent()
