"""The back end of a Train run inside a Tune trial."""

from .. import _limits
from .._delivery.mailbox import Address
from .._delivery.outbox import Outbox
from .._messages import Relayed, StoreNow, Update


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
        self._outbox.wait_for_receipt(_limits.REMOTE_PATIENCE)

    def close(self) -> None:
        self._outbox.close()
        self._outbox.warn_of_unsent()
