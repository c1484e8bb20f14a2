"""Logging straight to a folder, with no Ray."""

import atexit
import os
import signal
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..._base import limits
from ..._base.messages import Message
from ..._delivery import transport
from ..._delivery.batch import Origin
from ..._delivery.mailbox import Address
from ..._files.location import Location, absolute
from ..._recording import router
from ..._recording.pulse import Pulse
from ..._recording.recorder import Recorder
from ..._recording.system.sampler import start_sampling
from ..._runs.alerts.monitor import OnAlert, Rule
from ..._runs.driver import Driver
from ..._runs.options import Options
from ..._runs.run import Run
from ..._runs.trackers.tracker import RunInfo, Tracker
from .. import sigterm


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
    options = Options.check(
        live_interval=limits.LOCAL_LIVE_INTERVAL,
        trackers=trackers,
        alerts=alerts,
        on_alert=on_alert,
        system_metrics=system_metrics,
    )
    if any(rule.action != "warn" for rule in options.alerts):
        raise ValueError('log_to has no run to end, so its alerts take only action="warn"')
    local = LocalRun(absolute(directory, "directory"), options)
    with router.block(local.recorder):
        try:
            yield
        except BaseException as error:
            local.close_as(_status_after(error))
            raise
        local.close_as("finished")


def _status_after(error: BaseException) -> str:
    if not isinstance(error, SystemExit):
        return "failed" if isinstance(error, Exception) else "interrupted"
    # A handler of SIGTERM exits with its number, or raises a class of its own, as Lightning's does.
    if error.code in (signal.SIGTERM, 128 + signal.SIGTERM) or type(error) is not SystemExit:
        return "interrupted"
    return "failed" if error.code else "finished"


class LocalRun:
    """A recorder, and the outlet that joins it straight to a run.

    With no `options` it is a writer's own folder, of which nobody knows when its run is over.
    """

    def __init__(self, directory: str, options: Options | None = None, **recording: Any) -> None:
        location, interval = Location.parse(directory), limits.LOCAL_LIVE_INTERVAL
        self._status = "interrupted"
        self._driver = Driver(location, options or Options(live_interval=interval))
        info = RunInfo(uuid.uuid4().hex, location.name(), None, None)
        self._run = Run(self._driver, info, own="" if options else None)
        self._run.begin()
        self._run.configure([])
        self.recorder = Recorder(self, interval, home=directory, **recording)
        if timeout_s := self._driver.monitor.stall_timeout_s:
            self.recorder.pulse = Pulse(
                self.recorder.buffer.logged, interval, timeout_s, self._driver.monitor.stall_keys
            )
        if options and options.system_every:
            start_sampling(self.recorder, options.system_every)
        # Exit handlers run last to first, and pyarrow has just added one that shuts S3 down.
        atexit.register(self.recorder.close)
        sigterm.watch(self.recorder.close)

    def close_as(self, status: str) -> None:
        self._status = status
        self.recorder.close()
        sigterm.unwatch(self.recorder.close)

    def add(self, messages: list[Message]) -> None:
        self._run.receive(messages)

    def send(self) -> None:
        """The run has passed everything on already."""

    def flush(self) -> None:
        if self._driver.receiver:
            self._driver.receiver.drain()
        self._run.judge()
        self._driver.sync()

    def poll(self) -> int:
        if self._driver.receiver:
            self._driver.receiver.poll()
        if self._driver.monitor.rules:
            self._run.judge(self._driver.monitor.tick(limits.LONGEST_TURN))
        return 0

    def close(self) -> None:
        self._stop_listening()
        self._run.finish(self._status)
        self._driver.close()
        atexit.unregister(self.recorder.close)

    def address(self, *, make: bool) -> Address | None:
        """There is no mailbox until a sub-run is sent to a Ray task."""
        if make and not self._driver.receiver and transport.current.is_running():
            self._driver.listen(uuid.uuid4().hex, lambda _: self._receive)
            stop = partial(self.recorder.then, self._stop_listening)
            self._unhook = transport.current.before_shutdown(stop)
        return self._run.address() if self._driver.receiver else None

    def _stop_listening(self) -> None:
        if self._driver.receiver:
            self._driver.stop_listening()
            self._unhook()

    def _receive(self, origin: Origin, messages: list[Message]) -> None:
        self._run.receive(messages, origin)
