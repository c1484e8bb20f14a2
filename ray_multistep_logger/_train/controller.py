"""The controller's side of one Train run."""

import posixpath
import time
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from .. import _limits, _ray_compat
from .._backends.interface import Backend
from .._backends.tracker import RunInfo, Tracker
from .._batch import MARK, ROW, SHARED, Column, Origin, under
from .._delivery.mailbox import Address
from .._delivery.receiver import Receiver, Write
from .._events import hparams
from .._journal.marks import Mark
from .._runs.outputs import Outputs
from .._runs.run import Checkpoint
from .._storage.location import Location, open_log_dir
from .._trouble import Trouble, warn
from . import reports
from .destination import RANK_PREFIX, FirstRankOnly, ToTrial
from .reduce import Reducer
from .worker import Invitation

_ALL_RANKS = "all_ranks"
_FIRST_RANK = f"{RANK_PREFIX}0"


class Options(NamedTuple):
    """Each has a default, for callbacks that were saved before it existed."""

    log_dir: str | None = None
    live_interval: float | None = _limits.LIVE_INTERVAL
    ranks: str = "all"
    reduce: Mapping[str, str] = MappingProxyType({})
    hparams: str = "searched"
    trackers: tuple[Tracker, ...] = ()


class EnclosingTrial(NamedTuple):
    """The Tune trial that made the trainer."""

    address: Address | None  # None if the Tune run lacks our callback
    name: str
    folder: Location


class Controller:
    """`ray` is Ray's own controller, as `_ray_compat.TrainController` shows it."""

    def __init__(
        self, options: Options, run_context: Any, trial: EnclosingTrial | None, ray: Any
    ) -> None:
        self.options = options
        self._ray = ray
        self._trouble = Trouble()
        self._folder = Location.on(*_ray_compat.train_folder(run_context))
        events, self._trial = self._choose(trial)
        self._outputs = Outputs(
            events,
            self._trouble,
            live_interval=options.live_interval,
            marks=self._folder,
            trackers=options.trackers,
        )
        self._outputs.point_to(None if trial else options.log_dir)
        name, resumes = run_context.run_config.name, bool(ray.latest_checkpoint())
        run_id = self._outputs.shelf("").run_id(resumes=resumes) if options.trackers else ""
        info = RunInfo(run_id, name, name, None)
        self._run = self._outputs.open(info, instead=self._trial, through=self._in_front_of)
        self._validations = self._run.journal.sibling()  # no restart takes those back
        self._receiver = Receiver(f"train:{self._folder.path}", self._find, self._trouble)
        self._reducer = Reducer({}, 0, self._trouble)
        self._attempt = self._ranks = self._reports = self._reports_before = 0
        self._last_report: object = None
        # By the number of a report in this attempt, then run: where its curves stood then.
        self._marks: dict[int, dict[str, Mark]] = {}
        self._validating: list[tuple[int, dict[str, Any], dict[str, Any]]] = []

        hidden: list[str] = []
        config = hparams.flatten_or_warn(run_context.train_loop_config or {}, self._trouble, hidden)
        self._run.configure(config)
        # Inside Tune, the trial's own row has what was searched.
        self._has_row = bool(config) and options.hparams in ("all", None if trial else "searched")
        if options.log_dir and not trial and not resumes:
            self._warn_if_in_use(events)
        if self._has_row or options.trackers:
            hparams.warn_hidden(hidden)
        if self._has_row:
            self._write_row(hparams.START, hparams.start(config))

    def start_attempt(self, ranks: int) -> Invitation:
        if self._attempt:
            self.poll()  # the old workers are gone, so this is the last of their points
        self._attempt, self._ranks, self._marks = self._attempt + 1, ranks, {}
        self._reducer = Reducer(self.options.reduce, ranks, self._trouble)
        path, shelf = self._ray.latest_checkpoint(), self._run.shelf
        resume = self._run.start(Checkpoint(shelf, posixpath.basename(path)) if path else None)
        count = reports.count_at(resume, shelf, self._outputs.store, self._folder) if resume else 0
        self._reports = self._reports_before = count
        if resume or self._attempt > 1:
            self._run.show_restart(count)
        address = Address(self._receiver.mailbox, "", self._attempt, self.options.live_interval)
        return Invitation(address, resume, self.options.ranks != "all" and not self.options.reduce)

    def add_report(self, metrics: list[dict[str, Any]], report: Any) -> None:
        if metrics is self._last_report:  # the callback was given twice
            return
        self._last_report = metrics
        self._reports += 1
        for rank, reported in zip(self._ray.reporting_ranks(len(metrics)), metrics, strict=False):
            columns = reports.report_columns(reported, self._reports)
            self._write(rank, columns, f"reports {self._attempt}", self._attempt)
        if _ray_compat.has_validation(report):
            self._validating.append((self._reports, report.metrics, dict(report.metrics)))
        if report.checkpoint:
            self._keep_mark(posixpath.basename(report.checkpoint.path))

    def poll(self) -> None:
        self._receiver.drain()
        self._combine()
        self._plot_validations()
        if self._trial:
            self._trial.poll()

    def close(self, status: str) -> None:
        """`status` is "finished", "failed" or "interrupted"."""
        self.poll()
        self._receiver.close()
        self._combine()
        self._run.finish(status)
        if status == "finished":
            self._reducer.close()
        if self._has_row and status != "interrupted":
            self._write_row(hparams.END, hparams.end(failed=status == "failed"))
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

    def _find(self, origin: Origin) -> Write:
        rank, attempt = int(origin.run.removeprefix(RANK_PREFIX)), origin.attempt or self._attempt
        return lambda columns: self._write(rank, columns, origin.sender, attempt)

    def _write(self, rank: int, columns: list[Column], sender: str, attempt: int) -> None:
        folder, journal = f"{RANK_PREFIX}{rank}", self._run.journal
        if self._has_row:  # then that is ours, whatever a framework would put there
            columns = [
                column for column in columns if column[0] or column[1] not in hparams.ROW_TAGS
            ]
        journal.write(under(folder, columns), sender, attempt)
        if attempt != self._attempt:
            return
        self._reducer.add(rank, columns)
        for _, _, kind, number in columns[-1:]:
            if kind == MARK:
                marks = self._marks.setdefault(number, {})
                marks[folder] = journal.mark(folder)
                if len(marks) == self._ranks:  # nothing later can have been combined yet
                    self._combine()
                    marks[_ALL_RANKS] = journal.mark(_ALL_RANKS)

    def _keep_mark(self, checkpoint: str) -> None:
        """Reports come seconds late, when the ranks have logged on: so each has left its mark."""
        self.poll()
        mark, number = self._run.journal.mark(), self._reports - self._reports_before
        earlier = self._marks.get(number, {})
        self._marks = {n: marks for n, marks in self._marks.items() if n > number}
        mark = mark.select(
            lambda sub_run, key: (
                key.startswith(reports.PREFIX) or sub_run.partition("/")[0] not in earlier
            )
        )
        states = {n: s for n, s in mark.states.items() if n not in earlier} | {"": self._reports}
        mark = mark._replace(states=states)
        for part in earlier.values():
            mark = mark.updated(part.select(lambda _, key: not key.startswith(reports.PREFIX)))
        self._run.shelf.put(checkpoint, mark)
        kept = [*self._ray.kept_checkpoints(), self._ray.latest_checkpoint() or ""]
        self._run.shelf.keep_only([checkpoint, *map(posixpath.basename, kept)])
        if self._trial:
            self._trial.sync()
        self._outputs.sync()

    def _combine(self) -> None:
        if columns := self._reducer.combine():
            sender = f"reduce {self._attempt}"
            self._run.journal.write(under(_ALL_RANKS, columns), sender, self._attempt)

    def _plot_validations(self) -> None:
        """Ray adds what a validation returns to its report's metrics, in any order."""
        for waiting in self._validating[:]:
            step, metrics, before = waiting
            if added := {k: v for k, v in metrics.items() if before.get(k, before) is not v}:
                self._validating = [other for other in self._validating if other is not waiting]
                columns = [("", "", SHARED, True), *reports.report_columns(added, step)]
                self._validations.write(under("validation", columns), "validation", 1)

    def _write_row(self, tag: str, summary: bytes) -> None:
        self._run.journal.relay([(_FIRST_RANK, tag, ROW, [(0, time.time(), summary)], None, False)])
