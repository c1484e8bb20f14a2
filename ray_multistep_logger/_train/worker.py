"""One rank's side of a Train run."""

from contextlib import suppress
from typing import Any, NamedTuple

from .. import _limits
from .._batch import Resume
from .._delivery import transport
from .._delivery.mailbox import Address
from .._delivery.sender import Sender
from .._recording import router
from .destination import RANK_PREFIX


class Invitation(NamedTuple):
    address: Address  # each rank fills in its own run
    resume: Resume | None
    first_rank_only: bool


class Worker:
    """A checkpoint is the whole run's, though only some ranks may report it.

    Those raise a flag in the mailbox before the ranks meet, and the others look at it afterwards.
    """

    def __init__(self, invitation: Invitation, rank: int) -> None:
        self._address = invitation.address._replace(run=f"{RANK_PREFIX}{rank}")
        self._reports = 0
        self._has_checkpoint = False
        self._mailbox: Any = None
        self._unanswered: Any = None
        self.sender = None if rank and invitation.first_rank_only else Sender(self._address)
        if self.sender and invitation.resume:
            self.sender.recorder.resume(invitation.resume, self._address.run)
        router.set_run(self.sender.recorder if self.sender else router.MUTED)

    def before_report(self, has_checkpoint: bool) -> None:
        self._has_checkpoint = has_checkpoint
        if has_checkpoint:
            self._flag(raise_it=True)

    def after_meeting(self) -> None:
        if self.sender and (self._has_checkpoint or self._flag(raise_it=False)):
            self.sender.mark(self._reports + 1, even_if_all_rode=True)
        elif self.sender:
            self.sender.recorder.flush()
        self._reports += 1

    def close(self) -> None:
        if self.sender:
            self.sender.close(_limits.TRAIN_SHUTDOWN)

    def _flag(self, *, raise_it: bool) -> bool:
        ray, name = transport.current, (self._address.attempt, self._reports)
        self._mailbox = self._mailbox or ray.find(self._address.mailbox)
        try:
            with suppress(TimeoutError):
                if self._unanswered is not None:  # a stuck mailbox is waited for once
                    ray.result(self._unanswered, 0)
                if self._mailbox is not None:
                    self._unanswered = ray.call(self._mailbox, "flag", name, raise_it)
                    raised, self._unanswered = (
                        ray.result(self._unanswered, _limits.SEND_PATIENCE),
                        None,
                    )
                    return bool(raised)
        except ConnectionError:
            self._mailbox = self._unanswered = None
        return False
