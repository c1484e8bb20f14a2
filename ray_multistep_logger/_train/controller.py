"""The controller's side of one Train run."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from .. import _limits, _ray_compat
from .._batch import Column, Origin, under
from .._delivery.mailbox import Address
from .._delivery.receiver import Receiver, Write
from .._storage.location import Location, open_log_dir
from .._trouble import Trouble, warn
from .destination import ToFolder, ToTrial
from .reduce import Reducer
from .reports import ReportCount, report_columns

RANK_PREFIX = "rank_"


class Options(NamedTuple):
    """Each has a default, for callbacks that were saved before it existed."""

    log_dir: str | None = None
    live_interval: float | None = _limits.LIVE_INTERVAL
    ranks: str = "all"
    reduce: Mapping[str, str] = MappingProxyType({})


class EnclosingTrial(NamedTuple):
    """The Tune trial that made the trainer."""

    address: Address | None  # None if the Tune run lacks our callback
    name: str
    folder: Location


class Controller:
    def __init__(self, options: Options, run_context: Any, trial: EnclosingTrial | None) -> None:
        filesystem, folder, snapshot = _ray_compat.train_folder(run_context)
        self._options = options
        self._trouble = Trouble()
        self._reports = ReportCount(filesystem, folder, snapshot)
        self._destination = self._choose(Location.on(filesystem, folder), trial)
        self._receiver = Receiver(f"train:{folder}", self._find, self._trouble)
        self._reducer = Reducer({}, 0, self._trouble)
        self._last_report: object = None
        self._attempt = 0

    def start_attempt(self, ranks: int) -> Address:
        """Give the workers' address. Each fills in its own run."""
        if self._attempt:
            self.poll()  # the old workers are gone, so this is the last of their points
        self._attempt += 1
        self._reducer = Reducer(self._options.reduce, ranks, self._trouble)
        self._reports.rewind()
        return Address(self._receiver.mailbox, "", self._attempt, self._options.live_interval)

    def add_report(self, metrics: list[dict[str, Any]], *, with_checkpoint: bool) -> None:
        if metrics is self._last_report:  # the callback was given twice
            return
        self._last_report = metrics
        self._reports.add(with_checkpoint=with_checkpoint)
        for rank, reported in enumerate(metrics):
            columns = report_columns(reported, self._reports.count)
            self._write(rank, columns, f"reports {self._attempt}", self._attempt)

    def poll(self) -> None:
        self._receiver.drain()
        self._combine()
        self._destination.poll()

    def close(self, *, finished: bool) -> None:
        self._receiver.close()
        self._combine()
        if finished:
            self._reducer.close()
        self._destination.close()
        self._trouble.report()

    def _choose(self, folder: Location, trial: EnclosingTrial | None) -> ToFolder | ToTrial:
        if log_dir := open_log_dir(self._options.log_dir, self._trouble):
            if trial:
                return ToFolder(log_dir.child(trial.name), self._trouble)
            return self._to_log_dir(log_dir)
        if trial and trial.address:
            return ToTrial(trial.address)
        return ToFolder(trial.folder if trial else folder.child("tensorboard"), self._trouble)

    def _to_log_dir(self, log_dir: Location) -> ToFolder:
        destination = ToFolder(log_dir, self._trouble)
        if not self._reports.has_checkpoint and destination.has_events(f"{RANK_PREFIX}0"):
            warn(
                f"{log_dir.path} already holds a Train run, and this one starts afresh, so its "
                "curves will hide the earlier ones. Give each run a log_dir of its own."
            )
        return destination

    def _find(self, origin: Origin) -> Write:
        rank, attempt = int(origin.run.removeprefix(RANK_PREFIX)), origin.attempt or self._attempt
        return lambda columns: self._write(rank, columns, origin.sender, attempt)

    def _write(self, rank: int, columns: list[Column], sender: str, attempt: int) -> None:
        if self._options.ranks == "all" or rank == 0:
            self._destination.write(under(f"{RANK_PREFIX}{rank}", columns), sender, attempt)
        if attempt == self._attempt:
            self._reducer.add(rank, columns)

    def _combine(self) -> None:
        if columns := self._reducer.combine():
            sender = f"reduce {self._attempt}"
            self._destination.write(under("all_ranks", columns), sender, self._attempt)
