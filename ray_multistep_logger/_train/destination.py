"""What stands between a Train run's journal and its back ends."""

from .. import _limits
from .._backends.interface import Backend
from .._delivery.mailbox import Address
from .._delivery.outbox import Outbox
from .._messages import Relayed, StoreNow, Update

RANK_PREFIX = "rank_"


def rank_folder(rank: int) -> str:
    return f"{RANK_PREFIX}{rank}"


class FirstRankOnly:
    """The journal still follows the other ranks, whose steps must resume for `reduce`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def write(self, updates: list[Update]) -> None:
        self._backend.write([u for u in updates if _is_shown(u.sub_run.partition("/")[0])])


def _is_shown(folder: str) -> bool:
    return folder == rank_folder(0) or not folder.startswith(RANK_PREFIX)


class ToTrial:
    """The Tune driver writes the updates as sub-runs of the trial, wherever its events go."""

    def __init__(self, address: Address) -> None:
        self._outbox = Outbox(address)

    def write(self, updates: list[Update]) -> None:
        self._outbox.add([Relayed(updates)])

    def poll(self) -> None:
        self._outbox.flush()

    def sync(self) -> None:
        self._outbox.add([StoreNow()])
        self._outbox.wait_for_receipt(_limits.REMOTE_PATIENCE)

    def close(self) -> None:
        self._outbox.close()
        self._outbox.warn_of_unsent()
