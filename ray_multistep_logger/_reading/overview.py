"""A table of runs: one row for each trial, Train run or `log_to` block."""

import math
import posixpath
import re
import statistics
from collections import Counter
from typing import Any, NamedTuple

from .._base.folders import join
from .keys import is_shown_unasked
from .names import natural_order
from .run import StoredRun
from .runs import StoredRuns

# Such as rank_0, fold 1, seed2, or the time in `add_hparams`'s folder. Not top5 or cifar10.
_NUMBERED = re.compile(r"(^|/)(all_ranks|([^/]*[_ =-]|fold|split|seed|run|\d+\.)?\d+)(?=/|$)")
_TRIAL_ID = re.compile(r"(?<=_)([0-9a-f]{5}_\d{5}|[0-9a-f]{8})_\d+_.*_\d\d-\d\d-\d\d")


class Metric(NamedTuple):
    """A key of some folders that stand for the same thing, such as ranks or folds."""

    key: str
    folders: list[StoredRun]

    def value(self) -> float:
        """Give the last value: the run's own, or that of `all_ranks`, or else the mean."""
        values = [run.folder.lasts[self.key].value for run in self.leading()]
        return statistics.fmean(values) if all(map(math.isfinite, values)) else sum(values)

    def leading(self) -> list[StoredRun]:
        own = [r for r in self.folders if not _NUMBERED.search(r.sub_run.removeprefix("all_ranks"))]
        return own[:1] or self.folders


class Row(NamedTuple):
    run: StoredRun
    status: str
    last_time: float | None  # of its latest point
    config: dict[str, Any]
    metrics: dict[str, Metric]  # by key, after the name of any sub-run that is not numbered
    alerts: list[dict[str, Any]]

    def value(self, name: str) -> float | None:
        return self.metrics[name].value() if name in self.metrics else None

    def has_diverged(self) -> bool:
        """Tell whether a curve of the user's ends in NaN or an infinity."""
        shown = (metric for metric in self.metrics.values() if is_shown_unasked(metric.key))
        return not all(math.isfinite(metric.value()) for metric in shown)


def to_rows(stored: StoredRuns) -> list[Row]:
    rows = []
    for run in stored.owners():
        metrics = metrics_of(run)
        last_time = max(
            (last.time for _, last in run.lasts() if math.isfinite(last.time)), default=None
        )
        rows.append(Row(run, stored.status(run), last_time, run.config(), metrics, run.alerts()))
    return sorted(rows, key=lambda row: natural_order(row.run.name))


def metrics_of(run: StoredRun) -> dict[str, Metric]:
    metrics: dict[str, Metric] = {}
    for sub_run, member in sorted(run.members.items(), key=lambda pair: natural_order(pair[0])):
        prefix = _NUMBERED.sub("", sub_run).lstrip("/")
        for key in member.folder.lasts:
            if (name := join(prefix, key)) in metrics and metrics[name].key != key:
                name = f"{prefix}: {key}"  # the run has a key of that name itself
            metrics.setdefault(name, Metric(key, [])).folders.append(member)
    return metrics


def keys_by_name(rows: list[Row]) -> dict[str, str]:
    """Give the key of each metric's name. What was logged comes before what Ray was told."""
    keys = {name: metric.key for row in rows for name, metric in row.metrics.items()}
    return dict(sorted(keys.items(), key=lambda p: (p[1].startswith("ray/"), natural_order(p[0]))))


def rank(rows: list[Row], name: str, *, highest_first: bool) -> list[Row]:
    """Failed and diverged runs come last, however good their last value."""

    def place(row: Row) -> tuple[bool, bool, float]:
        value = row.value(name)
        score = math.inf if value is None or value != value else -value if highest_first else value
        return row.status == "failed" or row.has_diverged(), value is None, score

    return sorted(rows, key=place)


def differing(rows: list[Row]) -> list[str]:
    """Name the config values that are not the same in all runs that have a config."""
    configs = [row.config for row in rows if row.config]
    counts = Counter(pair for config in configs for pair in config.items())
    return list(dict.fromkeys(name for (name, _), count in counts.items() if count < len(configs)))


def shown_name(run: StoredRun) -> str:
    """A Train run's events are in its folder `tensorboard`, which is no name for it."""
    if run.is_in_train_folder():
        return posixpath.dirname(run.name) or run.location.parent().name()
    return run.location.name() if run.name == "." else run.name


def trial_ids(names: list[str]) -> list[str] | None:
    """Give the id in each of Ray's own folder names, if all have one. A table shows the rest."""
    ids = [found[1] for found in map(_TRIAL_ID.search, names) if found]
    return ids if len(set(ids)) == len(names) else None
