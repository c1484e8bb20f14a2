"""Logging straight to a folder, with no Ray."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from . import _current
from ._events.location import Location, absolute
from ._events.run import Run, store_for
from ._recording.buffer import Buffer

_LIVE_INTERVAL = 2.0


@contextmanager
def log_to(directory: str | os.PathLike[str]) -> Iterator[None]:
    """Write what any thread logs inside the block to `directory`, a path or a URI.

    The same training code then runs in a plain script or a debugger, and shows live. A relative
    path is resolved on entry. If the folder has event files already, the first point of each key
    supersedes that key's earlier points from its step on. Blocks may nest: the innermost wins.
    """
    buffer = FolderBuffer(absolute(directory, "directory"))
    try:
        with _current.use(buffer):
            yield
    finally:
        buffer.close()


class FolderBuffer(Buffer):
    def __init__(self, directory: str) -> None:
        super().__init__(_LIVE_INTERVAL)
        self.pid = os.getpid()
        location = Location.parse(directory)
        self._store = store_for(location, self._trouble)
        self._writer = Run(self._store, location)
        self._writing = threading.RLock()
        self.start()

    def close(self) -> None:
        if self.pid != os.getpid():
            return  # a forked child's copy: the points are the parent's to write
        self._stop()
        with self._writing:
            self._send()
            self._store.close()
        self._trouble.report()

    def _send(self) -> bool:
        with self._writing:
            self._store.poll()
            self._writer.write(self._take(), sender="local", attempt=1)
        return True
