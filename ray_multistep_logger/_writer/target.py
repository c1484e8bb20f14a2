"""Where a `SummaryWriter`'s points go, decided at each call by where it finds itself."""

import math
import multiprocessing.util
import sys
import threading
import weakref
from typing import Any

from .. import _limits
from .._batch import join
from .._delivery import transport
from .._delivery.mailbox import Address
from .._delivery.sender import Sender
from .._local import record_to
from .._recording import router
from .._recording.recorder import FORKED, Recorder
from .._recording.scope import Scope

_opening = threading.RLock()
_guests: dict[Address, Sender] = {}


class Target:
    def __init__(self, directory: str, sub_run: str) -> None:
        self._directory = directory
        self._sub_run = sub_run
        self._address: Any = None  # of the run in which it was last pickled
        self._guest: Recorder | None = None
        self._own: Recorder | None = None

    def __getstate__(self) -> dict[str, Any]:
        address = router.scope().recorder.address() or self._address
        return vars(Target(self._directory, self._sub_run)) | {"_address": address}

    def find(self) -> Scope:
        scope = router.scope()
        if scope.recorder.is_open or scope.recorder.reason in (FORKED, None):
            return scope.child(self._sub_run)
        if self._address and self._own is None and not (self._guest and self._guest.is_open):
            self._guest = _join(self._address)
        if self._guest is not None:
            return self._guest.scope(self._sub_run)
        if scope.recorder is not router.OUTSIDE:
            return scope
        if self._own is None or not self._own.is_open:
            with _opening:
                if self._own is None or not self._own.is_open:
                    self._own = self._open_own()
        return self._own.root

    def flush(self) -> None:
        for recorder in (self._own, self._guest, router.scope().recorder):
            if recorder:
                recorder.flush()

    def close(self) -> None:
        own, self._own = self._own, None
        if own is not None:
            own.close()
        self.flush()

    def _open_own(self) -> Recorder:
        """A child process runs no exit handler, unless `multiprocessing` does that."""
        if multiprocessing.parent_process():
            own = record_to(self._directory, _limits.EAGER_IN_CHILD)
            multiprocessing.util.Finalize(self, own.close, exitpriority=0)
        else:
            own = record_to(self._directory, math.inf if router.forked else 0)
            weakref.finalize(self, own.close).atexit = False
        return own


def sub_run_name(*names: str) -> str:
    """Make folders of users' text, which must stay below the run's own."""
    parts = [part for name in names for part in name.split("/") if part]
    escaped = [part.replace("\\", "%5C").replace("\0", "%00") for part in parts]
    for part in escaped:
        if len(part.encode()) > _limits.FOLDER_NAME_BYTES:
            raise ValueError(f"{part[:60]!r}... names a folder, and is over 255 bytes long")
    return join(*(part.replace(".", "%2E") if part in (".", "..") else part for part in escaped))


def _join(address: Address) -> Recorder | None:
    """Give None if the run is over: the writer may have been saved with a model."""
    if not transport.current.exists(address.mailbox):
        return None
    if address not in _guests:
        if len(_guests) >= _limits.GUESTS:
            _guests.pop(next(iter(_guests))).close()
        # Ray tells nobody when a task ends or an actor is about to be killed, so nothing can wait.
        _guests[address] = Sender(address, sub_run=_process_name(), eager=math.inf)
    return _guests[address].recorder


def _process_name() -> str:
    context = sys.modules["ray"].get_runtime_context()
    if actor_id := context.get_actor_id():
        return sub_run_name(f"actor_{context.get_actor_name() or actor_id[:8]}")
    return f"task_{context.get_worker_id()[:8]}"
