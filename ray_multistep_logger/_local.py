"""Logging straight to a folder, with no Ray."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import _limits
from ._batch import Column
from ._recording import router
from ._recording.recorder import Recorder
from ._runs.outputs import Outputs
from ._storage.location import Location, absolute
from ._trouble import Trouble


@contextmanager
def log_to(directory: str | os.PathLike[str]) -> Iterator[None]:
    """Write what any thread logs inside the block to `directory`, a path or a URI.

    The same training code then runs in a plain script or a debugger, and shows live. A relative
    path is resolved on entry. If the folder has event files already, the first point of each key
    supersedes that key's earlier points from its step on. Blocks may nest: the innermost wins.
    """
    with router.block(record_to(absolute(directory, "directory"))):
        yield


def record_to(directory: str, eager: float = 0) -> Recorder:
    outlet = _ToJournal(Location.parse(directory))
    recorder = Recorder(outlet, _limits.LOCAL_LIVE_INTERVAL, eager=eager)
    # Exit handlers run last to first, and pyarrow has just added one that shuts S3 down.
    outlet.at_exit = atexit.register(recorder.close)
    return recorder


class _ToJournal:
    at_exit: Callable[[], None]

    def __init__(self, location: Location) -> None:
        self._outputs = Outputs(location, Trouble())
        self._journal = self._outputs.open()

    def add(self, columns: list[Column]) -> None:
        self._journal.write(columns, sender="local", attempt=1)

    def send(self) -> None:
        """The journal has passed everything on already."""

    def flush(self) -> None:
        self._outputs.sync()

    def poll(self) -> int:
        return 0

    def close(self) -> None:
        self._outputs.close()
        atexit.unregister(self.at_exit)

    def address(self) -> None:
        return None
