"""The driver's first word to a trial's actor, as each attempt starts."""

import importlib
from collections import deque
from typing import Any

from .. import _ray_compat
from .._delivery import transport
from .._delivery.receiver import Receiver


class Greeter:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._answers: deque[Any] = deque()

    def greet(self, trial: Any, greeting: dict[str, Any]) -> None:
        def greet(trainable: Any, greeting: dict[str, Any]) -> str | None:
            """Pickled whole, so that it runs where we are not installed too."""
            try:
                ours = importlib.import_module("ray_multistep_logger")
            except ImportError:
                return None
            importlib.import_module("ray_multistep_logger._tune.trial").greet(trainable, greeting)
            return str(ours.__version__)

        if (ticket := _ray_compat.call_in_actor(trial, greet, greeting)) is not None:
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
