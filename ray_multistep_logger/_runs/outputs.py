"""Everything that one experiment, Train run or `log_to` block writes to."""

from .._backends.event_files import EventFiles
from .._journal.journal import Journal
from .._storage.location import Location
from .._storage.store import Store
from .._trouble import Trouble


class Outputs:
    """`live_copy` is a second place for the events. What is missing there is not lost."""

    def __init__(self, root: Location, trouble: Trouble, live_copy: Location | None = None) -> None:
        self.store = Store(root, trouble)
        self._trouble = trouble
        self._places = [(self.store, root)]
        if live_copy:
            self._places.append((Store(live_copy, Trouble()), live_copy))

    def open(self, folder: str = "") -> Journal:
        places = [(store, root.child(folder)) for store, root in self._places]
        return Journal([EventFiles(places)], self._trouble)

    def sync(self) -> None:
        self.store.sync()

    def close(self) -> None:
        for store, _ in reversed(self._places):
            store.close()
        self._trouble.report()
