"""A DataFrame of points, as the traces of one chart for each key."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._base.trouble import warn_once
from ..._reading.curves import Cells
from ..._reading.keys import check_fits_a_figure, describe_missing, keys_to_show
from .groups import NO_VALUE, Group, Groups
from .legends import short_names
from .traces import Line, Trace, View, to_trace


class Charts(NamedTuple):
    labels: list[str]  # of the runs or groups. Each one's index is its number for `style`
    traces: dict[str, dict[int, Trace]]  # by key, and by that number


def to_charts(
    frame: pd.DataFrame,
    patterns: list[str] | None,
    view: View,
    group_by: list[str],
    band: str | None,
) -> Charts:
    """`read_scalars` leaves restarts, alerts and the names of sub-runs in `frame.attrs`."""
    attrs = frame.attrs
    if "superseded" in frame:
        frame = frame[~frame["superseded"]]
    starts = _starts(frame)
    if len(starts) > len(frame.iloc[starts[:-1]].groupby(["run", "key"], observed=True)) + 1:
        frame = frame.sort_values(["run", "key", "step"], kind="stable")  # somebody has mixed them
        starts = _starts(frame)
    heads, parts = frame.iloc[starts[:-1]], list(map(slice, starts[:-1], starts[1:]))
    if not (keys := keys_to_show(found := set(heads["key"]), patterns)):
        raise ValueError(describe_missing(found, patterns) or "there is no scalar to plot")
    check_fits_a_figure(keys)

    steps, times = frame["step"].to_numpy(), frame["wall_time"].to_numpy(np.float64)
    values, runs = frame["value"].to_numpy(np.float64), list(heads["run"])
    began = (
        pd.Series([times[part].min() for part in parts], dtype=float)
        .groupby(np.array(runs, object))
        .min()
    )
    groups: list[Any] = runs
    if group_by:
        chosen = heads[[f"config/{name}" for name in group_by]].astype(object)
        rows = chosen.where(chosen.notna(), NO_VALUE).itertuples(index=False, name=None)
        groups = [
            Group(row, attrs.get("sub_runs", {}).get(run, ""))
            for row, run in zip(rows, runs, strict=True)
        ]

    members: dict[str, list[tuple[Any, Trace]]] = {key: [] for key in sorted(keys)}
    for part, run, key, group in zip(parts, runs, heads["key"], groups, strict=True):
        if key in members:
            order = _order(steps[part], run, key)
            line = Line(
                Cells.of_points(steps[part][order], values[part][order], times[part][order]),
                key,
                began[run],
                attrs.get("restarts", {}).get(run, []),
                attrs.get("rewinds", {}).get(run, {}).get(key, []),
                attrs.get("alerts", {}).get(run, []),
            )
            members[key].append((group, to_trace(line, view)))

    shown = {group for pairs in members.values() for group, _ in pairs}
    if group_by:
        every = Groups(group_by, shown)
        return Charts(every.labels, {k: every.combine(of, band, view) for k, of in members.items()})
    numbers = {run: n for n, run in enumerate(filter(shown.__contains__, dict.fromkeys(runs)))}
    traces = {key: {numbers[run]: trace for run, trace in of} for key, of in members.items()}
    return Charts(short_names(list(map(str, numbers))), traces)


def _starts(frame: pd.DataFrame) -> NDArray[np.intp]:
    """Give the first row of each stretch of one run and key, and the end."""
    runs, keys = frame["run"].array, frame["key"].array
    changes = np.asarray(runs[1:] != runs[:-1], bool) | np.asarray(keys[1:] != keys[:-1], bool)
    return np.unique([0, *np.flatnonzero(changes) + 1, len(frame)])


def _order(steps: NDArray[Any], run: Any, key: str) -> Any:
    if np.all(steps[1:] > steps[:-1]):
        return slice(None)
    if not pd.Index(steps).is_unique:
        warn_once(
            ("one run", run),
            f"the run {run!r} has several values of {key!r} at one step, and is drawn as one "
            "line. If the DataFrame joins several reads, give each its own name in `run`.",
        )
    return np.argsort(steps, kind="stable")
