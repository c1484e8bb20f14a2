"""The back end of a Train run inside a Tune trial."""

from ..._base import limits
from ..._base.messages import Relayed, StoreNow, Update
from ..._delivery.mailbox import Address
from ..._delivery.outbox import Outbox


class ToTrial:
    """The Tune driver writes the updates as sub-runs of the trial, wherever its events go."""

    def __init__(self, address: Address) -> None:
        self._outbox = Outbox(address)

    def write(self, updates: list[Update]) -> None:
        self._outbox.add([Relayed(updates)])

    def poll(self) -> None:
        self._outbox.flush()

    def sync(self) -> None:
        self._outbox.add([StoreNow()])
        self._outbox.wait_for_receipt(limits.REMOTE_PATIENCE)

    def close(self) -> None:
        self._outbox.close()
        self._outbox.warn_of_unsent()
