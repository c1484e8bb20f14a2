"""The runs below TensorBoard's log folder, read in the background while somebody is looking."""

import re
import threading
import time

from ..._base import limits
from ..._base.credentials import redact, without_credentials
from ..._base.summaries import to_utf8
from ..._files.location import Location, absolute
from ..._files.logs import Spill
from ..._files.reader import Reading
from ..._reading.curves import Curves
from ..._reading.overview import Row, shown_name, to_rows, trial_ids
from ..._reading.runs import StoredRuns
from ..._reading.sources import Source
from ..charts.legends import short_names


class Board:
    """Hold `lock` to use anything that has been read."""

    def __init__(self, logdir: str, logdir_spec: str) -> None:
        self._folders = [("", logdir)] if logdir else list(map(_named, logdir_spec.split(",")))
        self.folder = ", ".join(without_credentials(path) for _, path in self._folders)
        self.lock = threading.Lock()
        self.stored: StoredRuns | None = None
        self.curves = Curves()
        self.rows: dict[str, Row] = {}  # by name
        self.labels: dict[str, str] = {}
        self.numbers: dict[str, int] = {}  # in the order first seen, so that a run keeps its colour
        self.problems: dict[str, None] = {}
        self.failure: str | None = None  # of the last refresh
        self.bytes_read = self.bytes_to_read = 0
        self._reader: threading.Thread | None = None
        self._starting = threading.Lock()
        self._refresh_at = 0.0

    def catch_up(self) -> bool:
        """Read what is new, unless that has just been done. Tell whether it has finished."""
        with self._starting:
            is_idle = not (self._reader and self._reader.is_alive())
            if not self._reader or (is_idle and time.monotonic() >= self._refresh_at):
                self._reader = threading.Thread(target=self._refresh, daemon=True)
                self._reader.start()
            reader = self._reader
        reader.join(limits.TAB_PATIENCE)
        return not reader.is_alive()

    def _refresh(self) -> None:
        began, is_first = time.monotonic(), not self.rows
        with self.lock:
            try:
                self.stored = self.stored or self._open()
                self._name(to_rows(self.stored.refresh()))
                self.failure = None
            except Exception as error:  # a store may raise anything
                self.failure = redact(f"{type(error).__name__}: {error}", [])
        # A folder that is slow to list leaves most of the time to the charts.
        rest = 0 if is_first else 3 * (time.monotonic() - began)
        self._refresh_at = time.monotonic() + max(limits.TAB_PATIENCE, rest)

    def _open(self) -> StoredRuns:
        """A `log_dir` that a folder names is not followed, since it is not below that folder."""
        roots = ((name, Location.parse(absolute(path, "logdir"))) for name, path in self._folders)
        reading = Reading(lambda key: True, Spill())
        stored = StoredRuns([Source(name, root, root) for name, root in roots], reading)
        reading.warn, reading.advance, stored.expect = self._warn, self._advance, self._expect
        return stored

    def _name(self, rows: list[Row]) -> None:
        self.rows = {to_utf8(row.run.name): row for row in rows}
        names = [to_utf8(shown_name(row.run)) for row in self.rows.values()]
        self.labels = dict(zip(self.rows, trial_ids(names) or short_names(names), strict=True))
        for name in self.rows:
            self.numbers.setdefault(name, len(self.numbers))

    def _warn(self, message: str) -> None:
        if len(self.problems) < limits.TAB_PROBLEMS:
            self.problems[message] = None

    def _expect(self, size: int) -> None:
        self.bytes_read, self.bytes_to_read = 0, size

    def _advance(self, size: int) -> None:
        self.bytes_read += size


def _named(part: str) -> tuple[str, str]:
    """`--logdir_spec` has `name:path` or `path`."""
    named = re.fullmatch(r"([^:/]+):(?!//)(.*)", part)
    return (named[1], named[2]) if named else (without_credentials(part).strip("/"), part)
