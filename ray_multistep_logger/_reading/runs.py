"""The one reader behind `read_scalars`, tables, plots and exports. It follows growing folders."""

import json
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import filter as filter_names
from typing import Any

from .._base import limits
from .._base.folders import below, join
from .._base.trouble import some_of, warn
from .._files.folder import SUFFIX
from .._files.location import Location
from .._files.logs import Spill
from .._files.reader import FolderReader, Reading
from .._files.tree import File, Tree, list_tree
from .keys import describe_missing, wanted_by
from .names import natural_order
from .run import RANK, TIME, StoredRun, is_line_of
from .sources import Source, describe_no_files, find_sources

_RAYS_STATUSES = {
    "RUNNING": "running",
    "PENDING": "paused",
    "PAUSED": "paused",
    "TERMINATED": "finished",
    "ERROR": "failed",
}


class StoredRuns:
    """Nothing is read before `refresh`, and each byte is read once."""

    def __init__(self, sources: list[Source], reading: Reading) -> None:
        self.reading = reading
        self.runs: dict[str, StoredRun] = {}  # by name. A Train run's own folder has no files
        self.expect: Callable[[int], None] = lambda size: None  # is told the bytes to be read
        self.sources = sources
        self._rays_statuses: dict[str, dict[str, str]] = {}  # by experiment and trial folder

    def refresh(self) -> "StoredRuns":
        self._rays_statuses = {}
        remote = any(source.root.remote is not None for source in self.sources)
        with ThreadPoolExecutor(limits.READ_THREADS) as pool:
            each: Callable[..., Iterator[Any]] = pool.map if remote else map
            for _ in range(limits.LISTINGS):
                work = self._arrange(list(each(list_tree, [s.root for s in self.sources])))
                self.expect(sum(folder.unread(files) for folder, files in work))
                if all(list(each(lambda pair: pair[0].follow(pair[1]), work))):
                    break
        with self.reading.lock:
            self._find_owners()
        return self

    def with_files(self) -> list[StoredRun]:
        return [run for run in self.runs.values() if run.folder.files]

    def owners(self) -> list[StoredRun]:
        return [run for run in self.runs.values() if run.owner is run]

    def keys(self) -> set[str]:
        """Give those of all scalars, wanted or not."""
        return {key for run in self.runs.values() for key in run.folder.lasts}

    def all_keys(self) -> set[str]:
        """Also those of the texts and images that were read."""
        return self.keys().union(*(run.folder.items for run in self.runs.values()))

    def status(self, run: StoredRun) -> str:
        run = run.owner
        return run.stored_status() or self._rays_status(run) or run.row_status() or "unknown"

    def reason(self, run: StoredRun) -> str | None:
        """Say why a run has ended early. Earlier releases and other writers have not noted that."""
        if (noted := run.status_note().get("reason")) or self.status(run) != "failed":
            return noted
        acted = [alert["message"] for alert in run.alerts() if alert["action"] == "fail"]
        return acted[-1] if acted else run.owner.rays_error()

    def describe_hidden(self, runs: Iterable[StoredRun], keys: Collection[str]) -> str | None:
        """Count the points that TensorBoard hides where no restart of Ray's explains that."""
        hidden = {run.name: count for run in runs if (count := run.count_hidden(keys))}
        if not hidden:
            return None
        total = sum(hidden.values())
        return (
            f"in {some_of(list(hidden))}, {total:,} point{'s are' if total > 1 else ' is'} hidden "
            "by later points at the same or earlier steps, as when several runs log to one folder. "
            "read_scalars(include_superseded=True) gives them all."
        )

    def warn_of_hidden(self, keys: Collection[str]) -> None:
        if hidden := self.describe_hidden(self.runs.values(), keys):
            self.reading.warn(hidden)

    def _arrange(self, trees: list[Tree]) -> list[tuple[FolderReader, dict[str, File]]]:
        """Keep the readers of folders that still have every file that was read."""
        runs: dict[str, StoredRun] = {}
        work = {}
        for source, tree in zip(self.sources, trees, strict=True):
            heads = {
                posixpath.dirname(p) for p in tree.files if RANK.fullmatch(posixpath.basename(p))
            }
            heads |= {folder for path in tree.files for folder in _above(path)} & tree.trials
            heads |= _split_into_train_and_validation(tree)
            own: dict[str, StoredRun] = {}
            for path in sorted({*tree.files, *heads}, key=natural_order):
                run, files = (
                    StoredRun(source, path, FolderReader(self.reading)),
                    tree.files.get(path, {}),
                )
                known = self.runs.get(run.name)
                if known and known.folder.files.keys() <= files.keys():
                    run = run if known.folder.is_replaced else known
                if runs.setdefault(run.name, run) is run:
                    run.is_trial = path in tree.trials
                    run.parent = next((own[f] for f in _above(path) if f in own), None)
                    own[path], work[run.name] = run, (run.folder, files)
        self.runs = runs
        return list(work.values())

    def _find_owners(self) -> None:
        """Parents come before their children."""
        for run in self.runs.values():
            is_rank = RANK.fullmatch(posixpath.basename(run.path))
            has_notes = any("status" in note or "trial" in note for _, note in run.folder.notes)
            is_in_trial = run.parent and (run.parent.owner.is_trial or run.parent.notes("trial"))
            is_train_run = not run.folder.files and not is_in_trial
            is_head = run.is_trial or is_train_run or (has_notes and not is_rank)
            above = run.parent.owner if run.parent and not is_head else None
            run.owner, run.members = above if above and _takes(above, run) else run, {}
            run.owner.members[run.sub_run], run.noted = run, []
            if posixpath.basename(run.sub_run) in ("", "rank_0"):
                run.owner.noted.append(run)
        for run in self.owners():
            run.began_anew = run.find_new_block()

    def _rays_status(self, run: StoredRun) -> str | None:
        if not run.is_trial:
            return None
        experiment = run.location.parent()
        if experiment.path not in self._rays_statuses:
            self._rays_statuses[experiment.path] = _read_rays_statuses(experiment)
        return self._rays_statuses[experiment.path].get(run.location.name())


def read_runs(
    path: Any, patterns: list[str] | None, spill: Spill | None = None, items: Collection[str] = ()
) -> StoredRuns:
    """Read once, and warn of what is missing."""
    reading = Reading(wanted_by(patterns), spill, items)
    stored = StoredRuns(find_sources(path), reading).refresh()
    if lack := describe_lack(stored, path, stored.all_keys(), patterns):
        warn(lack)
    return stored


def describe_lack(
    stored: StoredRuns, path: Any, found: Collection[str], patterns: list[str] | None
) -> str | None:
    """Say that there is no event file, or which of the keys that were asked for are missing."""
    return describe_missing(found, patterns) if stored.runs else describe_no_files(path)


def _takes(owner: StoredRun, run: StoredRun) -> bool:
    """Other writers know no sub-runs, but make folders for `add_hparams` and `add_scalars`."""
    is_ours = not owner.folder.files or any(name.endswith(SUFFIX) for name in owner.folder.files)
    keys, path = list(run.folder.lasts), below(owner.path, run.path) or ""
    is_a_line = len(keys) == 1 and is_line_of(keys[0], path)
    return is_ours or owner.is_trial or is_a_line or bool(TIME.fullmatch(run.location.name()))


def _split_into_train_and_validation(tree: Tree) -> set[str]:
    """Give the folders of runs that have no events of their own, as Keras leaves them."""
    theirs = {path for path, files in tree.files.items() if not any(SUFFIX in f for f in files)}
    above = (posixpath.dirname(path) for path in theirs if posixpath.basename(path) == "train")
    others = "validation", "val", "eval", "test"
    return {folder for folder in above if any(join(folder, name) in theirs for name in others)}


def _above(path: str) -> Iterator[str]:
    while path:
        yield (path := posixpath.dirname(path))


def _read_rays_statuses(experiment: Location) -> dict[str, str]:
    with suppress(ValueError, KeyError, TypeError, OSError):  # none, or Ray is writing it
        newest = max(filter_names(experiment.names(), "experiment_state-*.json"))
        stored = json.loads(experiment.child(newest).read())["trial_data"]
        trials = [json.loads(trial) for trial, _ in stored]
        return {trial["relative_logdir"]: _RAYS_STATUSES[trial["status"]] for trial in trials}
    return {}
