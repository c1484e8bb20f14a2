"""What stands between a Train run's journal and its back ends."""

from .. import _limits
from .._backends.interface import Backend, Entry
from .._batch import MARK, RELAYED
from .._delivery.mailbox import Address
from .._delivery.outbox import Outbox

RANK_PREFIX = "rank_"


class FirstRankOnly:
    """The journal still follows the other ranks, whose steps must resume for `reduce`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def write(self, entries: list[Entry]) -> None:
        self._backend.write([entry for entry in entries if _is_shown(entry[0].partition("/")[0])])


def _is_shown(folder: str) -> bool:
    return folder == f"{RANK_PREFIX}0" or not folder.startswith(RANK_PREFIX)


class ToTrial:
    """The Tune driver writes the entries as sub-runs of the trial, wherever its events go."""

    def __init__(self, address: Address) -> None:
        self._outbox = Outbox(address)

    def write(self, entries: list[Entry]) -> None:
        self._outbox.add([("", "", RELAYED, entries)])

    def poll(self) -> None:
        self._outbox.poll()
        self._outbox.flush()

    def sync(self) -> None:
        self._outbox.add([("", "", MARK, None)])
        self._outbox.wait_for_receipt(_limits.REMOTE_PATIENCE)

    def close(self) -> None:
        self._outbox.close()
        self._outbox.warn_of_unsent()
