"""What local and remote event files have in common: their names, and a bound on the backlog."""

import re
import time
import uuid
from abc import ABC, abstractmethod

from .. import _limits
from .._storage.location import Location, run_bounded
from .._trouble import Trouble

_STAMP = re.compile(r"events\.out\.tfevents\.(\d{10})(\.|$)")
UNWRITTEN = "could not be written"


class Store(ABC):
    """All the folders of one experiment. Nothing here raises when storage fails."""

    def __init__(self, trouble: Trouble) -> None:
        self.trouble = trouble
        self.backlog = 0  # bytes
        self._listing_works = True

    @abstractmethod
    def open(self, folder: Location, copy: Location | None) -> "Folder":
        """`copy` is where Ray copies a staging folder to."""

    @abstractmethod
    def poll(self) -> None:
        """Try again what has failed. Cheap enough to call all the time."""

    @abstractmethod
    def close(self) -> None:
        """Finish within a bounded time, and count what is left."""

    def event_files(self, folder: Location) -> list[str] | None:
        """Name the event files in a folder, or give None if it cannot be listed."""
        names: list[str] = []
        if folder.remote is None:
            try:
                names = folder.names()
            except OSError:
                return None
        elif not self._listing_works or run_bounded(
            [lambda: names.extend(folder.names())], _limits.SEND_PATIENCE
        ):
            self._listing_works = False  # do not wait like this for every trial
            return None
        return [name for name in names if "tfevents" in name]

    def warn_failing(self, folder: Location, error: Exception) -> None:
        self.trouble.warn_once(
            "write",
            f"cannot write to {folder.path}: {error}. Training goes on. Up to "
            f"{_limits.UNDELIVERED >> 20} MiB of points wait in memory until writing works again.",
        )


class Folder(ABC):
    """The event files of one TensorBoard run."""

    def __init__(self, earlier: list[list[str] | None]) -> None:
        self.has_history = any(names != [] for names in earlier)
        matches = [_STAMP.match(name) for names in earlier for name in names or ()]
        self._stamp = max((int(match[1]) for match in matches if match), default=0)

    @abstractmethod
    def append(self, records: bytes, points: int, *, whole: bool = False) -> None:
        """Write now, or soon, or count as lost.

        `whole` records mean something only together: they are never dropped for lack of room, and
        after a partial write they are all written again.
        """

    def next_name(self) -> str:
        """Readers go by name, so a new file must sort last even if the clock has gone back."""
        self._stamp = max(int(time.time()), self._stamp + 1)
        return f"events.out.tfevents.{self._stamp:010d}.{uuid.uuid4().hex[:12]}.multistep"
