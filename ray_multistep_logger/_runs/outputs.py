"""Everything that one experiment, Train run or `log_to` block writes to."""

from .._backends.event_files import EventFiles
from .._events.local import LocalStore
from .._events.remote import RemoteStore
from .._journal.journal import Journal
from .._storage.location import Location
from .._trouble import Trouble


class Outputs:
    def __init__(self, location: Location, trouble: Trouble) -> None:
        self._trouble = trouble
        self.store = LocalStore(trouble) if location.remote is None else RemoteStore(trouble)

    def open(self, location: Location, copy: Location | None = None) -> Journal:
        return Journal([EventFiles(self.store, location, copy)], self._trouble)

    def poll(self) -> None:
        self.store.poll()

    def close(self) -> None:
        self.store.close()
        self._trouble.report()
