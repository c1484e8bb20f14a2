"""Where a Train controller puts the points: in a folder, or with the Tune trial around it."""

from .._batch import Column
from .._delivery.mailbox import Address
from .._delivery.outbox import Outbox
from .._runs.outputs import Outputs
from .._storage.location import Location
from .._trouble import Trouble


class ToFolder:
    def __init__(self, location: Location, trouble: Trouble) -> None:
        self._outputs = Outputs(location, trouble)
        self._location = location
        self._journal = self._outputs.open()

    def has_events(self, sub_run: str) -> bool:
        return bool(self._outputs.store.fetch(self._location.child(sub_run).names))

    def write(self, columns: list[Column], sender: str, attempt: int) -> None:
        self._journal.write(columns, sender, attempt)

    def poll(self) -> None:
        """The store has threads of its own."""

    def close(self) -> None:
        self._outputs.close()


class ToTrial:
    """The Tune driver writes the points as sub-runs of the trial, wherever its events go."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._outbox = Outbox(address)
        self._attempt = 1

    def write(self, columns: list[Column], sender: str, attempt: int) -> None:
        if attempt > self._attempt:  # a new sender, so that the driver applies the restart rule
            self.close()
            self._outbox, self._attempt = Outbox(self._address), attempt
        self._outbox.add(columns)

    def poll(self) -> None:
        self._outbox.flush()

    def close(self) -> None:
        self._outbox.close()
        self._outbox.warn_of_unsent()
