"""The writing side of a `log_to` block, or of a writer's own folder."""

import atexit
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._base import hparams, limits
from ..._base.messages import CheckpointReached, Message, Resume, Silence, State
from ..._delivery import transport
from ..._delivery.batch import Origin
from ..._delivery.mailbox import Address, mailbox_name
from ..._delivery.roll import Ask, call_roll, place_of_this_job
from ..._files.location import Location
from ..._recording.pulse import Pulse
from ..._recording.recorder import Recorder
from ..._recording.system.sampler import start_sampling
from ..._runs.alerts.stall import is_progress
from ..._runs.driver import Driver
from ..._runs.journal.marks import FOUND_BY
from ..._runs.journal.sharing import Combining
from ..._runs.options import Options
from ..._runs.run import Run
from ..._runs.trackers.tracker import RunInfo
from ...alerts import Alert
from .. import sigterm
from .checkpoints import find_checkpoint, read_history, ways_to_find

SECOND_BLOCK = "this Ray job already has an open log_to block with workers=True, and can have one"


class LocalRun:
    """A recorder, and the outlet that joins it straight to a run, in the recorder's thread.

    With no `options` it is a writer's own folder, of which nobody knows when its run is over.
    `on_failure` is told if a rule ends the run.
    """

    def __init__(
        self,
        directory: str,
        options: Options | None = None,
        *,
        config: list[hparams.Setting] | None = None,
        resume: str | None = None,
        on_failure: Callable[[Alert], None] = lambda alert: None,
        **recording: Any,
    ) -> None:
        home, interval = Location.parse(directory), limits.LOCAL_LIVE_INTERVAL
        self._driver = driver = Driver(home, options or Options(live_interval=interval))
        self._status, self._has_failed, self._on_failure = "interrupted", False, on_failure
        self._reason: str | None = None
        self._has_roll = False
        run_id = uuid.uuid4().hex
        if driver.options.trackers:
            run_id = driver.mark_files(home).run_id(resumes=resume is not None)
        info = RunInfo(run_id, home.name(), None, None)
        combining = Combining(lambda key: self.recorder.rules.find(key))
        self._run = Run(driver, info, own="" if options else None, combining=combining)
        resumed = self._begin(resume) if options else self._run.begin()
        self._run.configure(config or [], hparams.to_row(config) if config else None)
        self.recorder = Recorder(self, interval, home=directory, **recording)
        self.recorder.mark = lambda reached: self.recorder.then(partial(self._mark, reached))
        if resumed:
            self.recorder.resume(resumed)
        if timeout_s := driver.monitor.stall_timeout_s:
            count = self.recorder.buffer.logged
            self.recorder.pulse = Pulse(count, interval, timeout_s, driver.monitor.stall_keys)
        if driver.options.system_every:
            start_sampling(self.recorder, driver.options.system_every)
        # Exit handlers run last to first, and pyarrow has just added one that shuts S3 down.
        atexit.register(self.recorder.close)
        sigterm.watch(self.recorder.close)

    def open_to_workers(self) -> None:
        """Return when they can enrol."""
        address = self._run.address(mailbox_name(place := place_of_this_job()))
        self.recorder.then(partial(self._listen, place, address))
        if not self._has_roll:  # another has been quicker
            raise RuntimeError(SECOND_BLOCK)
        self.recorder.buffer.sub_runs[""].shared = True
        self.recorder.flush()

    def close_as(self, status: str, reason: str | None = None) -> None:
        self._status, self._reason = status, reason
        self.recorder.close()
        sigterm.unwatch(self.recorder.close)

    # The outlet.

    def add(self, messages: list[Message]) -> None:
        self._run.receive(messages)

    def send(self) -> None:
        """The run has passed everything on already."""

    def flush(self) -> None:
        self._catch_up(None)
        self._judge()
        self._driver.sync()

    def poll(self) -> int:
        if self._driver.receiver:
            self._driver.receiver.poll()
        set_step = self.recorder.buffer.sub_runs[""].current.step
        self._driver.complete_steps(partial(self._catch_up, Ask.SEND), set_step)
        if self._driver.monitor.rules:
            self._judge(self._driver.monitor.tick(limits.LONGEST_TURN))
        return 0

    def close(self) -> None:
        self._stop_listening()
        self._run.journal.complete_all()
        self._judge()
        self._run.finish("failed" if self._has_failed else self._status, self._reason)
        self._driver.close()
        atexit.unregister(self.recorder.close)

    def address(self, *, make: bool) -> Address | None:
        """With no workers, there is no mailbox until a sub-run is sent to a Ray task."""
        if make and not self._driver.receiver and transport.current.is_running():
            self._listen(uuid.uuid4().hex)
        return self._run.address() if self._driver.receiver else None

    def _begin(self, resume: str | None) -> Resume | None:
        driver, checkpoints = self._driver, self._run.checkpoints
        if resume is None:
            if not checkpoints.files.is_empty():
                checkpoints.files.note_start(0)
                driver.sync()
            return self._run.begin()
        mark = checkpoints.find_mark(checkpoint := find_checkpoint(driver, resume))
        history = None
        if checkpoints.files.note_start(mark.at):
            read = partial(read_history, driver.home, mark)
            history = driver.store.fetch(read, limits.SCAN_PATIENCE)
        driver.sync()
        step = (mark.steps or {}).get("", 0)
        return self._run.begin([""], checkpoint, mark=mark, restart=step, history=history)

    def _listen(self, place: str, roll: Address | None = None) -> None:
        receiver = self._driver.listen(place, lambda _: self._receive, roll)
        self._has_roll = roll is not None and receiver.mailbox == roll.mailbox
        stop = partial(self.recorder.then, self._stop_listening)
        self._unhook = transport.current.before_shutdown(stop)

    def _stop_listening(self) -> None:
        if receiver := self._driver.receiver:
            self._catch_up(Ask.END)
            self._driver.stop_listening()
            self._unhook()
            if self._has_roll:  # so that the next block can have its name
                wait_until_gone(receiver.mailbox, limits.COLLECT_PATIENCE)
            self._has_roll = False

    def _catch_up(self, ask: Ask | None) -> list[str]:
        """Take in what other processes have, and name those that do not answer."""
        if not (receiver := self._driver.receiver):
            return []
        silent: list[str] | None = []
        if ask and self._has_roll and (silent := call_roll(receiver.mailbox, ask)) is None:
            receiver.drain()  # which replaces a dead mailbox
            silent = call_roll(receiver.mailbox, ask)
        receiver.drain()
        return silent or []

    def _receive(self, origin: Origin, messages: list[Message]) -> None:
        """A worker that marks a checkpoint has called the roll itself."""
        for message in messages:
            if self.recorder.pulse and is_progress(message, ()):  # the script may never log itself
                self.recorder.pulse.end_start_up()
            if (
                isinstance(message, CheckpointReached)
                and origin.attempt == self._run.journal.attempt
            ):
                self._run.receive(messages[: (at := messages.index(message))], origin)
                self._store_mark(message)
                return self._receive(origin, messages[at + 1 :])
        self._run.receive(messages, origin)
        return None

    def _mark(self, reached: CheckpointReached) -> None:
        self._catch_up(Ask.MARK)
        self._store_mark(reached)

    def _store_mark(self, reached: CheckpointReached) -> None:
        self.recorder.pass_on()
        found_by = ways_to_find(reached, self._driver.home)
        self._run.receive([State(FOUND_BY, found_by), reached])
        self._run.checkpoint(str(reached.checkpoint))
        self._driver.sync()

    def _judge(self, seconds: float = 0) -> None:
        if self._run.judge(seconds, self._ask_where_all_are):
            ending = self._run.end_attempt(False, list, lambda good: None)
            assert ending
            self._has_failed = True
            self._on_failure(ending.alert)

    def _ask_where_all_are(self) -> bool:
        self._run.watch.hear([Silence(label, 0, False, []) for label in self._catch_up(Ask.STACKS)])
        return True


def wait_until_gone(mailbox: str, patience: float) -> bool:
    """Ray frees the name of an actor a little after its end."""
    deadline = time.monotonic() + patience
    while (exists := transport.current.exists(mailbox)) and time.monotonic() < deadline:
        time.sleep(limits.SEND_PAUSE / 10)
    return not exists
