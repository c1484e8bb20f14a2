"""The controller's side of one Train run."""

import posixpath
import time
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ..._base import hparams, limits
from ..._base.messages import (
    ROW,
    SCALAR,
    CheckpointReached,
    Item,
    Message,
    Points,
    State,
    Update,
    under,
)
from ..._base.trouble import Trouble, warn
from ..._delivery.batch import Origin
from ..._delivery.mailbox import Address
from ..._delivery.receiver import Receiver
from ..._files.location import Location, open_log_dir
from ..._runs.alerts.monitor import Monitor, OnAlert, Rule
from ..._runs.driver import Outputs
from ..._runs.journal.backend import Backend
from ..._runs.mark_files import MarkFiles
from ..._runs.run import without_row
from ..._runs.trackers.tracker import RunInfo, Tracker
from . import ray_api, reports
from .guard import Guard
from .ranks import RANK_COUNT, RANK_PREFIX, FirstRankOnly, rank_folder, with_new_ranks
from .reduce import Reducer
from .to_trial import ToTrial
from .worker import RankSetup

_ALL_RANKS = "all_ranks"
_REPORTS = "reports"  # the stream of what the ranks pass to `ray.train.report`
_FIRST_RANK = rank_folder(0)


class Options(NamedTuple):
    """Each has a default, for callbacks that were saved before it existed."""

    log_dir: str | None = None
    live_interval: float | None = limits.LIVE_INTERVAL
    ranks: str = "all"
    reduce: Mapping[str, str] = MappingProxyType({})
    hparams: str = "searched"
    trackers: tuple[Tracker, ...] = ()
    alerts: tuple[Rule, ...] = ()
    on_alert: OnAlert | None = None
    system_every: float | None = None


class EnclosingTrial(NamedTuple):
    """The Tune trial that made the trainer."""

    address: Address | None  # None if the Tune run lacks our callback
    name: str
    folder: Location


class Controller:
    """`ray` is Ray's own controller, as `ray_api.TrainController` shows it."""

    def __init__(
        self, options: Options, run_context: Any, trial: EnclosingTrial | None, ray: Any
    ) -> None:
        self.options = options
        self._ray = ray
        self._trouble = Trouble()
        self._folder = ray_api.folder_of(run_context)
        events, self._trial = self._choose(trial)
        self._outputs = Outputs(
            events,
            self._trouble,
            live_interval=options.live_interval,
            marks=self._folder,
            trackers=options.trackers,
            monitor=(monitor := Monitor(options.alerts, options.on_alert, options.live_interval)),
        )
        self._outputs.point_to(None if trial else options.log_dir)
        name, resumes = run_context.run_config.name, bool(ray.latest_checkpoint())
        run_id = self._outputs.mark_files("").run_id(resumes=resumes) if options.trackers else ""
        info = RunInfo(run_id, name, name, None)
        self._run = self._outputs.open(info, instead=self._trial, through=self._in_front_of)
        self._journal, self._validations = self._run.journal, self._run.journal.sibling()
        self._receiver = Receiver(
            f"train:{self._folder.path}", lambda _: self._receive, self._trouble
        )
        self.guard = Guard(monitor, self._run, self._receiver, ray, trial and trial.address)
        self._around = trial and MarkFiles(self._outputs.store, trial.folder)
        self._reducer = Reducer({}, 0, self._trouble)
        self._senders = self._reports = self._reports_before = 0
        self._last_report: object = None
        self._validating: list[tuple[int, dict[str, Any], dict[str, Any]]] = []

        hidden: list[str] = []
        config = hparams.settings_or_warn(
            run_context.train_loop_config or {}, self._trouble, hidden
        )
        self._run.configure(config)
        # Inside Tune, the trial's own row has what was searched.
        self._has_row = bool(config) and options.hparams in ("all", None if trial else "searched")
        if options.log_dir and not trial and not resumes:
            self._warn_if_in_use(events)
        if self._has_row or options.trackers:
            hparams.warn_hidden(hidden)
        self._run.set_status("running")
        if self._has_row:
            self._write_row(hparams.START, hparams.start(hparams.to_row(config)))

    def start_attempt(self, ranks: int) -> RankSetup:
        if restarts := bool(self._journal.attempt):
            self.poll()  # the old workers are gone, so this is the last of their points
        needs_all = self.options.ranks == "all" or self.options.reduce or self.guard.allowance
        self._senders = ranks if needs_all else 1
        self.guard.start_attempt(ranks)
        self._reducer = Reducer(self.options.reduce, ranks, self._trouble)
        path, store = self._ray.latest_checkpoint(), self._outputs.store
        mark = self._run.find_mark(posixpath.basename(path)) if path else None
        mark = mark and with_new_ranks(mark, self._senders)
        self._journal.start([_REPORTS, _ALL_RANKS, *map(rank_folder, range(self._senders))], mark)
        resume = mark.for_senders() if mark else None
        count = reports.count_at(resume, self._run.mark_files, store, self._folder) if resume else 0
        self._reports = self._reports_before = count
        if resume or restarts:
            self._run.show_restart(count)
        if system_every := self.options.system_every:
            self._run.take_readings(self._around)
        mailbox, interval = self._receiver.mailbox, self.options.live_interval
        stalls = self.guard.allowance, self._outputs.monitor.kills_stalled
        address = Address(mailbox, "", self._journal.attempt, interval, *stalls, system_every)
        return RankSetup(address, resume, self._senders)

    def add_report(self, metrics: list[dict[str, Any]], report: Any) -> None:
        if metrics is self._last_report:  # the callback was given twice
            return
        self._last_report = metrics
        self._reports += 1
        self.guard.note_report()
        for rank, reported in zip(self._ray.reporting_ranks(len(metrics)), metrics, strict=False):
            points = reports.report_points(reported, self._reports)
            updates = self._journal.write(under(rank_folder(rank), [points]), _REPORTS)
            self._combine(rank, updates, _REPORTS)
        if ray_api.has_validation(report):
            self._validating.append((self._reports, report.metrics, dict(report.metrics)))
        if report.checkpoint:
            self._keep_mark(posixpath.basename(report.checkpoint.path))

    def poll(self) -> None:
        self._receiver.drain()
        self._plot_validations()
        if self._trial:
            self._trial.poll()

    def close(self, status: str) -> None:
        """`status` is "finished", "failed" or "interrupted"."""
        self.poll()
        self._receiver.close()
        self.guard.close()
        if status == "finished":
            self._reducer.close()
        if self._has_row and status != "interrupted":
            self._write_row(hparams.END, hparams.end(failed=status == "failed"))
        self._run.finish(status)
        if self._trial:
            self._trial.close()
        self._outputs.close()

    def _choose(self, trial: EnclosingTrial | None) -> tuple[Location, ToTrial | None]:
        if log_dir := open_log_dir(self.options.log_dir, self._trouble):
            return log_dir.child(trial.name if trial else ""), None
        if trial:
            return trial.folder, ToTrial(trial.address) if trial.address else None
        return self._folder.child("tensorboard"), None

    def _in_front_of(self, backend: Backend) -> Backend:
        return backend if self.options.ranks == "all" else FirstRankOnly(backend)

    def _warn_if_in_use(self, log_dir: Location) -> None:
        names = self._outputs.store.fetch(log_dir.child(_FIRST_RANK).names) or []
        if any("tfevents" in name for name in names):
            warn(
                f"{log_dir.path} already holds a Train run, and this one starts afresh, so its "
                "curves will hide the earlier ones. Give each run a log_dir of its own."
            )

    def _receive(self, origin: Origin, messages: list[Message]) -> None:
        if self._has_row:  # then that is ours, whatever a framework would put there
            messages = without_row(messages)
        folder, marks = origin.run, self._journal.marks
        self.guard.hear(messages)
        updates = self._journal.write(
            under(folder, messages), folder, origin.sender, origin.attempt
        )
        self._combine(int(folder.removeprefix(RANK_PREFIX)), updates, _ALL_RANKS)
        match messages[-1:]:
            case [CheckpointReached(number)] if origin.attempt == self._journal.attempt:
                if len(marks.reached_by(number) - {_REPORTS}) == self._senders:
                    marks.reach(_ALL_RANKS, number)  # nothing later can have been combined yet

    def _combine(self, rank: int, updates: list[Update], stream: str) -> None:
        combined: list[Message] = []
        for update in updates:
            if update.kind == SCALAR:
                shared, sub_run = (
                    self._journal.is_shared(update.sub_run),
                    update.sub_run.partition("/")[2],
                )
                combined += self._reducer.add(rank, Points(sub_run, SCALAR, update.new, shared))
        if combined:
            self._journal.write(under(_ALL_RANKS, combined), stream)

    def _keep_mark(self, checkpoint: str) -> None:
        """Ray records the checkpoint next, so its points and its mark have to be stored now."""
        self.poll()
        self._journal.write([State("", self._reports), State(RANK_COUNT, self._senders)], _REPORTS)
        self._journal.marks.reach(_REPORTS, self._reports - self._reports_before, checkpoint)
        kept = [*self._ray.kept_checkpoints(), self._ray.latest_checkpoint() or ""]
        self._run.mark_files.keep_only([checkpoint, *map(posixpath.basename, kept)])
        if self._trial:
            self._trial.sync()
        self._outputs.sync()

    def _plot_validations(self) -> None:
        """Ray adds what a validation returns to its report's metrics, in any order."""
        for waiting in self._validating[:]:
            step, metrics, before = waiting
            if added := {k: v for k, v in metrics.items() if before.get(k, before) is not v}:
                self._validating = [other for other in self._validating if other is not waiting]
                points = reports.report_points(added, step)
                self._validations.write(
                    [points._replace(sub_run="validation", shared=True, may_repeat=True)]
                )

    def _write_row(self, tag: str, summary: bytes) -> None:
        self._journal.emit([Update.of_item(_FIRST_RANK, tag, ROW, Item(0, time.time(), summary))])
