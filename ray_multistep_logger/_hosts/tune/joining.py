"""Tells a trial's actor of its run, as each attempt starts."""

import importlib
from collections import deque
from typing import Any

from ..._base.messages import Resume
from ..._delivery import transport
from ..._delivery.mailbox import Address
from ..._delivery.receiver import Receiver
from ..._version import __version__
from . import ray_api


class TrialJoiner:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._answers: deque[Any] = deque()  # each will be a worker's release

    def join(self, trial: Any, address: Address, resume: Resume | None) -> None:
        def join(trainable: Any, release: str, *plain: Any) -> str | None:
            """Pickled whole, so that it runs where we are not installed, or another release is."""
            try:
                ours = importlib.import_module("ray_multistep_logger")
            except ImportError:
                return None
            if ours.__version__ == release:
                importlib.import_module("ray_multistep_logger._hosts.tune.trial").join(
                    trainable, *plain
                )
            return str(ours.__version__)

        plain = tuple(address), resume and tuple(resume)
        if (ticket := ray_api.call_in_actor(trial, join, __version__, *plain)) is not None:
            self._answers.append(ticket)

    def poll(self) -> None:
        """Look at the answers that have come, without waiting."""
        while self._answers:
            try:
                self._receiver.check_release(transport.current.result(self._answers[0], 0))
            except TimeoutError:
                self._answers.rotate(-1)
                return
            except ConnectionError:
                pass  # the actor has died, which Tune reports
            self._answers.popleft()
