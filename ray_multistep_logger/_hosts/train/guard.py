"""Has the rules judge a Train run, and ends an attempt that they say to."""

import posixpath
from collections.abc import Callable
from typing import Any

from ..._base import limits
from ..._base.messages import Message, Points, Progress, Reservation
from ..._delivery.mailbox import Address
from ..._delivery.outbox import Outbox
from ..._delivery.receiver import Receiver
from ..._runs.alerts.monitor import Monitor
from ..._runs.alerts.watch import NO_GOOD_CHECKPOINT
from ..._runs.run import Run
from .ranks import rank_folder


class Guard:
    """A `trial` around the run may have a `Stalled` rule too, and is then told how the run does."""

    def __init__(
        self, monitor: Monitor, run: Run, receiver: Receiver, ray: Any, trial: Address | None
    ) -> None:
        allowances = filter(None, [monitor.allowance, trial and trial.allowance])
        self.allowance: float | None = min(allowances, default=None)
        self._monitor = monitor
        self._run = run
        self._receiver = receiver
        self._ray = ray
        self._to_trial = Outbox(trial) if trial else None
        self._trial_may_stall = bool(trial and trial.allowance)
        self._has_news = self._is_starting = False
        run.watch.sub_run = rank_folder(0)
        if monitor.rules:
            monitor.warn_if_no_retries(ray.retries_left())
        self._tell_trial(is_waiting=True)

    def start_attempt(self, ranks: int) -> None:
        self._run.watch.begin([rank_folder(rank) for rank in range(ranks)])
        self._is_starting = True
        self._tell_trial(is_waiting=True)

    def hear(self, messages: list[Message]) -> None:
        if self._trial_may_stall:
            self._has_news |= any(isinstance(m, (Points, Progress)) for m in messages)

    def note_report(self) -> None:
        self._run.watch.clock.note_progress()
        self._has_news = True

    def after_poll(self, status: Any, flush_rank: Callable[[], None]) -> None:
        """Ray acts on `status` next."""
        watch, is_over = self._run.watch, bool(status.finished or status.errors)
        if self._is_starting and self._to_trial:
            self._to_trial.add([Reservation(self._ray.placement_group())])
            self._to_trial.flush()
        if self._is_starting or self._has_news:
            self._tell_trial(is_waiting=False)
        if self._monitor.rules:
            # A rank that cannot answer makes Ray wait as long again.
            seconds = self._monitor.tick(2 * self._ray.poll_interval + limits.LONGEST_TURN)
            if not (is_over or self._is_starting):
                watch.advance(seconds, self._receiver)
            if is_over and self._monitor.acts:
                self._ray.on_every_rank(flush_rank, limits.TRAIN_SHUTDOWN)
                self._receiver.drain()
            if watch.action() == "warn" and not status.errors:
                watch.settle()
            elif ending := watch.conclude(self._ray.retries_left() > 0, self._rewind):
                self._ray.fail(status, *ending)
        self._is_starting = self._has_news = False

    def close(self) -> None:
        self._run.watch.settle()
        self._tell_trial(is_waiting=False)

    def _rewind(self) -> str | None:
        if not (latest := self._ray.latest_checkpoint()):
            return None
        paths = {posixpath.basename(path): path for path in [*self._ray.kept_checkpoints(), latest]}
        if not (good := self._run.good_checkpoints(list(paths))):
            return NO_GOOD_CHECKPOINT
        self._ray.rewind([paths[name] for name in good])
        return None

    def _tell_trial(self, *, is_waiting: bool) -> None:
        if self._to_trial and self._trial_may_stall:
            self._to_trial.add([Progress(is_waiting, self._monitor.lag + self._ray.poll_interval)])
            self._to_trial.flush()
