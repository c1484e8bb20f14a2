"""`summarize`: one row for each run and key."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from .._base import limits
from .._files.logs import Spill
from .curves import Curve, Span
from .keys import keys_to_show, to_names, to_patterns
from .runs import read_runs
from .scalars import with_configs

_COLUMNS = {
    "run": str,
    "key": str,
    "status": str,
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

    The columns are `run`, `key`, `status`, `alert` (the run's latest message), `points`,
    `not_finite`, `last`, `last_step`, `min`, `min_step`, `max`, `max_step` and `wall_time` (that of
    the last point). Only finite values count for `min` and `max`.

    Args:
        path: As for `read_scalars`.
        keys: As for `read_scalars`. By default, Ray's timings and system metrics are left out.
        config: As for `read_scalars`.
    """
    patterns = to_patterns(keys)
    config = config if isinstance(config, bool) else to_names(config, "config")
    stored = read_runs(path, patterns, Spill())
    chosen, runs = set(keys_to_show(stored.keys(), patterns)), stored.with_files()
    rows, indexes = [], []
    for index, run in enumerate(runs):
        of_run = stored.status(run), next((a["message"] for a in reversed(run.alerts())), None)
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
