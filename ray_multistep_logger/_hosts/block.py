"""Logging straight to a folder, with no Ray."""

import atexit
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._base import limits
from .._base.messages import Config, Message
from .._base.trouble import Trouble
from .._delivery import transport
from .._delivery.batch import Origin
from .._delivery.mailbox import Address
from .._delivery.receiver import Receiver
from .._files.location import Location, absolute
from .._recording import router
from .._recording.pulse import Pulse
from .._recording.recorder import Recorder
from .._recording.system.sampler import check_system_metrics, start_sampling
from .._runs.alerts.monitor import Monitor, OnAlert, Rule, check_alerts
from .._runs.driver import Outputs
from .._runs.trackers.tracker import RunInfo, Tracker, check_trackers


@contextmanager
def log_to(
    directory: str | os.PathLike[str],
    *,
    trackers: Sequence[Tracker] | None = None,
    alerts: Sequence[Rule] | None = None,
    on_alert: OnAlert | None = None,
    system_metrics: bool | float = False,
) -> Iterator[None]:
    """Write what any thread logs inside the block to `directory`, a path or a URI.

    The same training code then runs in a plain script or a debugger, and shows live. A relative
    path is resolved on entry. If the folder has event files already, the first point of each key
    supersedes that key's earlier points from its step on. Blocks may nest, and a thread uses the
    innermost one that it has entered itself, or else the latest one. Each block is a new run of
    each of `trackers`. The rules in `alerts` can only warn, and call `on_alert`. With
    `system_metrics`, the block logs what this process and its children use of the machine.
    """
    system_every = check_system_metrics(system_metrics)
    monitor = Monitor(check_alerts(alerts, on_alert), on_alert, limits.LOCAL_LIVE_INTERVAL)
    if monitor.acts:
        raise ValueError('log_to has no run to end, so its alerts take only action="warn"')
    local = LocalRun(absolute(directory, "directory"), check_trackers(trackers), monitor)
    local.run.set_status("running")
    if system_every:
        local.run.take_readings()
        start_sampling(local.recorder, system_every)
    with router.block(local.recorder):
        try:
            yield
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                has_failed = isinstance(error, (Exception, SystemExit))
                local.outcome = "failed" if has_failed else "interrupted"
            raise


class LocalRun:
    """A recorder, and the outlet that joins it straight to a journal."""

    def __init__(
        self,
        directory: str,
        trackers: Sequence[Tracker] = (),
        monitor: Monitor | None = None,
        **options: Any,
    ) -> None:
        location = Location.parse(directory)
        self._info = RunInfo(uuid.uuid4().hex, location.name(), None, None)
        self._trouble = Trouble()
        self._outputs = Outputs(location, self._trouble, trackers=trackers, monitor=monitor)
        self._monitor = self._outputs.monitor
        self._receiver: Receiver | None = None  # once a sub-run has been sent to a Ray task
        self.run = self._outputs.open(self._info)
        self.run.journal.start([""], None)
        self._config: dict[tuple[str, ...], Any] = {}
        self.run.configure([])
        self.outcome = "finished"
        self.recorder = Recorder(self, limits.LOCAL_LIVE_INTERVAL, home=directory, **options)
        if self._monitor.allowance:
            self.recorder.pulse = Pulse(limits.LOCAL_LIVE_INTERVAL, self._monitor.allowance)
        # Exit handlers run last to first, and pyarrow has just added one that shuts S3 down.
        atexit.register(self.recorder.close)

    def add(self, messages: list[Message]) -> None:
        self.run.journal.write(messages)
        for message in messages:
            if isinstance(message, Config):
                self._config |= {setting.names: setting for setting in message.settings}
                self.run.configure(list(self._config.values()))

    def send(self) -> None:
        """The journal has passed everything on already."""

    def flush(self) -> None:
        if self._receiver:
            self._receiver.drain()
        self.run.watch.settle()
        self._outputs.sync()

    def poll(self) -> int:
        if self._receiver:
            self._receiver.poll()
        if self._monitor.rules:
            self.run.watch.advance(self._monitor.tick(limits.LONGEST_TURN), self._receiver)
            self.run.watch.settle()
        return 0

    def close(self) -> None:
        if self._receiver:
            self._receiver.close()
        self.run.finish(self.outcome)
        self._outputs.close()
        atexit.unregister(self.recorder.close)

    def address(self, *, make: bool) -> Address | None:
        if make and not self._receiver and transport.current.is_running():
            self._receiver = Receiver(self._info.id, lambda _: self._write, self._trouble)
        if not self._receiver:
            return None
        attempt, interval = self.run.journal.attempt, limits.LOCAL_LIVE_INTERVAL
        return Address(
            self._receiver.mailbox, self._info.name, attempt, interval, self._monitor.allowance
        )

    def _write(self, origin: Origin, messages: list[Message]) -> None:
        self.run.journal.write(messages, "", origin.sender, origin.attempt)
