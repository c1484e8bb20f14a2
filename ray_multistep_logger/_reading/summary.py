"""`summarize` and `read_checkpoints`: a row for each run or checkpoint, and key."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from .._base import limits
from .._base.folders import join
from .._base.trouble import warn
from .._files.logs import Spill
from .._files.reader import Reading
from .checkpoints import REPORTED, checkpoints_of
from .curves import Curve, Span
from .keys import keys_to_show, to_names, to_patterns
from .runs import StoredRuns, describe_lack, read_runs
from .scalars import with_configs
from .sources import find_sources

_COLUMNS = {
    "run": str,
    "key": str,
    "status": str,
    "reason": object,
    "alert": object,
    "points": "int64",
    "not_finite": "int64",
    "last": float,
    "last_step": "int64",
    "min": float,
    "min_step": "Int64",
    "max": float,
    "max_step": "Int64",
    "wall_time": float,
}


def summarize(
    path: Any,
    keys: str | Iterable[str] | None = None,
    *,
    config: bool | str | Iterable[str] = False,
) -> pd.DataFrame:
    """Give a DataFrame with one row for each run and key. Its memory does not grow with the points.

    The columns are `run`, `key`, `status`, `reason` (why the run ended early), `alert` (its latest
    message), `points`, `not_finite`, `last`, `last_step`, `min`, `min_step`, `max`, `max_step` and
    `wall_time` (that of the last point). Only finite values count for `min` and `max`.

    Args:
        path: As for `read_scalars`.
        keys: As for `read_scalars`. By default, Ray's timings and system metrics are left out.
        config: As for `read_scalars`.
    """
    patterns = to_patterns(keys)
    config = config if isinstance(config, bool) else to_names(config, "config")
    stored = read_runs(path, patterns, Spill())
    chosen, runs = set(keys_to_show(stored.keys(), patterns)), stored.with_files()
    stored.warn_of_hidden(chosen)
    rows, indexes = [], []
    for index, run in enumerate(runs):
        alert = next((a["message"] for a in reversed(run.alerts())), None)
        of_run = stored.status(run), stored.reason(run), alert
        for key in sorted(chosen.intersection(run.folder.logs)):
            curve = Curve([Span(run.folder.logs[key])], limits.SUMMARY_BIN).update()
            points, last = curve.bins.points.sum(), run.folder.lasts[key]
            counts = points, points - curve.bins.finite.sum()
            extremes = *curve.extreme(highest=False), *curve.extreme(highest=True)
            rows.append(
                (run.name, key, *of_run, *counts, last.value, last.step, *extremes, last.time)
            )
            indexes.append(index)
    frame = pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
    return frame if config is False or not runs else with_configs(frame, runs, indexes, config)


def read_checkpoints(path: Any, keys: str | Iterable[str] | None = None) -> pd.DataFrame:
    """Give a DataFrame with a row for each checkpoint that still exists, and each key.

    The columns are `run`, `checkpoint` (its path or name) and `key`, and then the `step`, `value`
    and `wall_time` of that key's last point in the checkpoint. Each run's oldest comes first.
    Checkpoints that a retry has given up are left out.

    Args:
        path: As for `read_scalars`.
        keys: As for `summarize`.
    """
    patterns = to_patterns(keys)
    stored = StoredRuns(find_sources(path), Reading(lambda key: key.startswith(REPORTED))).refresh()
    if lack := describe_lack(stored, path, stored.keys(), patterns):
        warn(lack)
    chosen, rows = set(keys_to_show(stored.keys(), patterns)), []
    for owner in stored.owners():
        for checkpoint in checkpoints_of(owner):
            for sub_run, key, (time, step, value) in checkpoint.points():
                if key in chosen and sub_run in owner.members:
                    run = join(owner.source.name, owner.path, sub_run) or "."
                    rows.append((run, checkpoint.name, key, step, value, time))
    texts = dict.fromkeys(("run", "checkpoint", "key"), str)
    columns = texts | {"step": "int64", "value": float, "wall_time": float}
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)
