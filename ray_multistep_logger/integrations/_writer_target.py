"""Where a `SummaryWriter`'s points go, decided at each call by where it finds itself."""

import math
import os
import sys
import threading
import weakref
from functools import lru_cache
from typing import Any

from .. import _current
from .._batch import join
from .._local import FolderBuffer
from .._recording.recorder import Nowhere, Recorder

_opening = threading.Lock()


class Target:
    def __init__(self, directory: str, sub_run: str) -> None:
        self._directory = directory
        self._sub_run = sub_run
        self._address: Any = None  # of the run in which it was last pickled
        self._guest: Recorder | None = None
        self._own: FolderBuffer | None = None

    def __getstate__(self) -> dict[str, Any]:
        address = _current.recorder().address or self._address
        return vars(Target(self._directory, self._sub_run)) | {"_address": address}

    def find(self) -> tuple[Recorder, str]:
        """Give the recorder, and the sub-run in it."""
        recorder = _current.recorder()
        if not isinstance(recorder, Nowhere) or recorder in (_current.FORKED, _current.MUTED):
            return recorder, self._sub_run
        if self._address and self._guest is None and self._own is None:
            self._guest = _join(self._address)
        if self._guest is not None:
            return self._guest, self._sub_run
        if recorder is not _current.OUTSIDE:
            return recorder, self._sub_run
        with _opening:
            if self._own is None or self._own.pid != os.getpid():
                self._own = FolderBuffer(self._directory)
                self._finalizer = weakref.finalize(self, self._own.close)  # also at exit
            return self._own, ""

    def flush(self) -> None:
        if self._own is not None and self._own.pid == os.getpid():
            self._own.flush()
        _current.recorder().flush()

    def close(self) -> None:
        own, self._own = self._own, None
        if own is not None:
            self._finalizer()
        _current.recorder().flush()


def sub_run_name(*names: str) -> str:
    """Make folders of users' text, which must stay below the run's own."""
    parts = [part for name in names for part in name.split("/") if part]
    escaped = [part.replace("\\", "%5C").replace("\0", "%00") for part in parts]
    for part in escaped:
        if len(part.encode()) > 255:
            raise ValueError(f"{part[:60]!r}... names a folder, and is over 255 bytes long")
    return join(*(part.replace(".", "%2E") if part in (".", "..") else part for part in escaped))


def _join(address: Any) -> Recorder | None:
    """Give None if the run is over: the writer may have been saved with a model."""
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        return None
    from .._delivery.courier import mailbox_exists

    return _guest_outbox(address, _process_name()) if mailbox_exists(address.mailbox) else None


def _process_name() -> str:
    context = sys.modules["ray"].get_runtime_context()
    if actor_id := context.get_actor_id():
        return sub_run_name(f"actor_{context.get_actor_name() or actor_id[:8]}")
    return f"task_{context.get_worker_id()[:8]}"


@lru_cache(maxsize=32)
def _guest_outbox(address: Any, sub_run: str) -> Recorder:
    from .._delivery.outbox import Outbox

    # Ray tells nobody when a task ends or an actor is about to be killed, so nothing can wait.
    return Outbox(address, sub_run=sub_run, eager=math.inf)
