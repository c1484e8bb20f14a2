"""The worker's side: ties a sender to the life of a plain Trainable.

Ray copies a Trainable's methods onto its actor class, so that is where we wrap them. The
callback greets the actor as each attempt starts, before Tune restores it or runs a step. Only
`setup()` comes earlier than that, so a call from there has to discover the Trainable by itself.
"""

import functools
import inspect
import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from .. import _limits, _ray_compat
from .._batch import IN_SETUP
from .._delivery import transport
from .._delivery.mailbox import Address, mailbox_name
from .._delivery.sender import Sender
from .._recording import router
from .._recording.recorder import Recorder
from .._recording.windows import Rules
from . import carrier

_WRAPPED = ("step", "log_result", "save_checkpoint", "load_checkpoint", "reset_config", "cleanup")
_NO_CALLBACK = Recorder(
    None,
    reason="this trial logs points, but its run has no MultiStepLoggerCallback, so nothing is "
    "kept. Pass callbacks=[MultiStepLoggerCallback()] to tune.RunConfig or tune.run.",
)


class _Phase(Enum):
    UNLINKED = auto()  # between trials, or in a run without our callback
    AWAITING_GREETING = auto()
    STARTED = auto()


_link: "_Link | None" = None
_linking = threading.RLock()


def discover(trainable: Any) -> None:
    """Called when a trial logs before any greeting."""
    with _linking:
        if _link is None:
            _link_to(trainable).prepare(_ray_compat.is_in_setup(trainable))


def greet(trainable: Any, greeting: dict[str, Any]) -> None:
    """Called by the driver, which may be of another release: keep the name and the keys."""
    with _linking:
        _link_to(trainable).start(greeting)


def _link_to(trainable: Any) -> "_Link":
    global _link
    if _link is None:
        _link = _Link(trainable)
    return _link


def _dispatch(trainable: Any, name: str, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    original = method.__get__(trainable)
    return (
        _link.call(trainable, name, original, args, kwargs) if _link else original(*args, **kwargs)
    )


class _Link:
    def __init__(self, trainable: Any) -> None:
        self._trainable = trainable
        self._is_function = _ray_compat.is_function(trainable)
        self._phase = _Phase.UNLINKED
        self._sender: Sender | None = None  # None while unlinked
        self._task: str | None = None
        self._loaded: list[dict[str, Any]] = []  # the results of that task that carry batches
        self._from_setup: Rules | None = None  # for the later trials of a reused actor
        self._busy = False
        # On the class, which is this actor's own: users pickle `vars(self)` in checkpoints.
        actor_class = type(trainable)
        for name in _WRAPPED:
            method = inspect.getattr_static(actor_class, name)
            setattr(actor_class, name, functools.partialmethod(_dispatch, name, method))

    def call(self, trainable: Any, name: str, original: Any, args: Any, kwargs: Any) -> Any:
        """Act on Tune's calls only. A trial may call its own `cleanup`, or `step` to warm up."""
        if self._busy or trainable is not self._trainable or _ray_compat.is_in_setup(trainable):
            return original(*args, **kwargs)
        self._busy = True
        try:
            return getattr(self, f"_{name}")(original, *args, **kwargs)
        finally:
            self._busy = False

    def prepare(self, in_setup: bool = True) -> None:
        """Take what is logged before the greeting."""
        paths = _ray_compat.paths_of_trainable(self._trainable)
        mailbox = mailbox_name(paths.experiment)
        # A trial goes by its folder's name: RLlib's algorithms do not know their `trial_id`.
        address = Address(mailbox, paths.trial_folder, IN_SETUP, _limits.LIVE_INTERVAL)
        # A class that Tune sets up and never starts gets no greeting, and may log in `cleanup`.
        if in_setup or (not self._is_function and transport.current.exists(mailbox)):
            self._open(
                _Phase.AWAITING_GREETING, address, Rules(self._from_setup), _limits.EAGER_IN_SETUP
            )
        else:
            router.set_run(_NO_CALLBACK)

    def start(self, greeting: dict[str, Any]) -> None:
        address = Address(*(greeting[field] for field in Address._fields))
        rules = self._keep_rules()
        if self._sender and not greeting["resumes"]:
            self._sender.redirect(address)
            self._phase = _Phase.STARTED
            return
        if self._sender:
            self._sender.recorder.abandon()  # `setup()` logged all this in the first attempt
        recorder = self._open(_Phase.STARTED, address, rules)
        if resume := greeting.get("resume"):
            recorder.resume(resume)

    def _keep_rules(self) -> Rules:
        """Give the trial's rules. The first time, those are what `setup()` has made."""
        rules = self._sender.recorder.rules if self._sender else Rules()
        self._from_setup = self._from_setup or Rules(rules)
        return rules

    def _open(self, phase: _Phase, address: Address, rules: Rules, eager: int = 0) -> Recorder:
        self._phase, self._sender = phase, Sender(address, rules=rules, eager=eager)
        router.set_run(self._sender.recorder)
        return self._sender.recorder

    def _end(self, patience: float = _limits.TUNE_SHUTDOWN) -> None:
        awaiting = self._phase is _Phase.AWAITING_GREETING
        if awaiting and self._sender and not transport.current.exists(self._sender.address.mailbox):
            self._check_started()
        self._unload()
        if self._sender:
            self._sender.close(patience)
        self._phase, self._sender = _Phase.UNLINKED, None

    def _check_started(self) -> None:
        if self._phase is _Phase.AWAITING_GREETING and self._sender:
            if self._sender.recorder.buffer.tracks:
                _NO_CALLBACK.refuses()
            router.set_run(_NO_CALLBACK)
            self._sender.recorder.abandon()
            self._phase, self._sender = _Phase.UNLINKED, None

    def _is_new_task(self) -> bool:
        """With TUNE_RESULT_BUFFER_LENGTH, one task runs many steps and returns them together."""
        return transport.current.task_id() != self._task

    def _unload(self) -> None:
        """Ray keeps the last result, and would save it with the next checkpoint."""
        for result in self._loaded:
            carrier.unload(result)
        self._loaded.clear()

    def _step(self, original: Callable[[], Any]) -> Any:
        self._check_started()
        if self._sender is None:
            return original()
        if self._is_new_task():  # Tune asks for a step only when it has dealt with the last
            self._unload()
            self._sender.arrived()
        try:
            return original()
        except Exception:
            self._sender.recorder.flush(closing=True)  # ahead of the next attempt's points
            raise

    def _log_result(self, original: Callable[[Any], None], result: dict[str, Any]) -> None:
        original(result)
        self._check_started()
        if self._sender is not None:
            self._task = transport.current.task_id()
            if batches := self._sender.ride(
                closing=bool(_ray_compat.reported_checkpoint(self._trainable))
            ):
                carrier.load(result, batches)
                self._loaded.append(result)

    def _save_checkpoint(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        several = len(self._loaded) > 1  # then Tune may have discarded the later ones
        if self._is_new_task():  # or else an overridden `train` is saving, before it returns
            self._unload()
        try:
            return original(*args, **kwargs)
        finally:
            if self._sender is not None:  # a pause may follow, and then another actor
                self._sender.mark(self._trainable.training_iteration, even_if_all_rode=several)

    def _load_checkpoint(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs)  # wrapped so that what it calls counts as nested

    def _reset_config(self, original: Callable[[Any], bool], new_config: dict[str, Any]) -> bool:
        # A function's reset lets the old trial's thread finish. A class's sets up the new trial.
        if self._is_function and not original(new_config):
            return False
        self._keep_rules()
        self._end()
        self.prepare()
        return self._is_function or original(new_config)

    def _cleanup(self, original: Callable[[], None]) -> None:
        thread = _ray_compat.function_thread() if self._is_function else None
        deadline = time.monotonic() + _limits.TUNE_SHUTDOWN
        try:
            original()
        finally:
            if thread is not None and thread.is_alive():
                thread.join(_limits.FINALLY_PATIENCE)  # for the function's `finally:` blocks
            # If the trial's own `cleanup` has used the time up, Ray may not be counting at all.
            left = deadline - time.monotonic()
            self._end(left if left > 0 else _limits.SEND_PATIENCE)
