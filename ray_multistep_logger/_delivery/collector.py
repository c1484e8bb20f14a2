"""The driver's side of the mailbox: makes it, empties it, and makes it again if it dies."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._batch import Packed
from .._trouble import Trouble
from .inbox import Inbox
from .mailbox import MultiStepMailbox, mailbox_name

POLL_EVERY = 0.1
PATIENCE = 10.0
_NAME_PATIENCE = 1.0  # for Ray to free a dead mailbox's name


class Collector:
    def __init__(
        self, storage_path: str, inbox: Inbox, receive: Callable[[Packed], None], trouble: Trouble
    ) -> None:
        self.name = mailbox_name(storage_path)
        self._inbox = inbox
        self._receive = receive
        self._trouble = trouble
        self._actor: Any = None
        self._call: Any = None  # the one `take` under way
        self._called_at = 0.0
        self._poll_at = 0.0
        if not self._create():  # another run has the same storage path, and so the same name
            self.name += f":{uuid.uuid4().hex[:8]}"
            self._create()

    def poll(self) -> None:
        """Take in what has arrived, without waiting."""
        if time.monotonic() >= self._poll_at:
            left = self._collect(timeout=0)
            self._poll_at = 0.0 if left else time.monotonic() + POLL_EVERY
            self._ask()

    def drain(self) -> None:
        """Take in everything that the mailbox holds now. A stuck mailbox is waited for once."""
        if self._call is not None:  # its answer may be older than what we are after
            self._collect(self._called_at + PATIENCE - time.monotonic())
        owed = None  # fixed by the first answer, so that a busy sender cannot keep us here
        while self._call is None and self._ask():
            left = self._collect(PATIENCE)
            owed = left if owed is None or left is None else min(owed - 1, left)
            if not owed:
                break
        if self._call is not None:
            self._trouble.warn_once(
                "mailbox",
                f"the mailbox actor has not answered for {PATIENCE:.0f} s. Until it does, only "
                "points that ride in a Tune result arrive, and workers keep the others.",
            )

    def close(self) -> None:
        if ray.is_initialized():
            self.drain()
            if self._actor is not None:
                with suppress(RayError):
                    ray.kill(self._actor)
        self._actor = self._call = None

    def _create(self) -> bool:
        if not ray.is_initialized():  # Ray's calls would start a cluster
            return False
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor_class: Any = ray.remote(MultiStepMailbox)
        try:
            self._actor = actor_class.options(
                name=self.name, num_cpus=0, scheduling_strategy=here
            ).remote()
        except (ValueError, RayError):  # the name is taken, or not yet free again
            return False
        return True

    def _replace(self) -> None:
        ray.kill(self._actor)  # if only its answer was lost, senders must still start over
        self._actor = self._call = None
        deadline = time.monotonic() + _NAME_PATIENCE
        while not self._create() and time.monotonic() < deadline:
            time.sleep(POLL_EVERY)

    def _ask(self) -> bool:
        if self._call is None and (self._actor is not None or self._create()):
            self._call = self._actor.take.remote(self._inbox.receipts())
            self._called_at = time.monotonic()
        return self._call is not None

    def _collect(self, timeout: float) -> int | None:
        """Take in the answer to `_ask`. Give the number of batches left, or None if no answer."""
        if self._call is None:
            return None
        try:
            batches, left = ray.get(self._call, timeout=max(0, timeout))
        except GetTimeoutError:
            return None
        except RayError as error:
            self._trouble.warn_once(
                "mailbox",
                f"the mailbox actor died ({type(error).__name__}) and is being replaced. "
                "Workers that are still running will send their points again.",
            )
            self._replace()
            return None
        self._call = None
        for packed in batches:
            self._receive(packed)
        return int(left)
