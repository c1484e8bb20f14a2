"""Drawing one curve, or the mean of several, at any number of points."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .. import _limits
from .._trouble import warn_once

Floats = NDArray[np.float64]


class Line(NamedTuple):
    key: str
    group: Any  # its run, or else the config value that it is grouped by and its sub-run
    x: NDArray[Any]
    y: Floats
    restarts: NDArray[Any]  # on the x axis


def split_into_lines(frame: pd.DataFrame, *, by_time: bool, group_column: str | None) -> list[Line]:
    """`read_scalars` leaves in `frame.attrs` the wall times of restarts, and sub-runs' names."""
    if "superseded" in frame:
        frame = frame[~frame["superseded"]]
    starts = _starts(frame)
    if len(starts) > len(frame.iloc[starts[:-1]].groupby(["run", "key"], observed=True)) + 1:
        frame = frame.sort_values(["run", "key", "step"], kind="stable")  # somebody has mixed them
        starts = _starts(frame)
    steps, times = frame["step"].to_numpy(), frame["wall_time"].to_numpy()
    values, heads = frame["value"].to_numpy(np.float64), frame.iloc[starts[:-1]]
    parts = list(map(slice, starts[:-1], starts[1:]))
    began = pd.Series([times[part].min() for part in parts], heads["run"].to_numpy(), float)
    groups = list(heads["run"])
    if group_column:
        chosen, sub_runs = heads[group_column].astype(object), frame.attrs.get("sub_runs", {})
        pairs = zip(chosen.fillna("none"), heads["run"], strict=True)
        groups = [(value, sub_runs.get(run, "")) for value, run in pairs]
    lines = []
    for part, run, key, group in zip(parts, heads["run"], heads["key"], groups, strict=True):
        if np.any(steps[part][1:] <= steps[part][:-1]) and not pd.Index(steps[part]).is_unique:
            warn_once(
                ("one run", run),
                f"the run {run!r} has several values of {key!r} at one step, and is drawn as one "
                "line. If the DataFrame joins several reads, give each its own name in `run`.",
            )
        x = (times[part] - began[[run]].min()) / 60 if by_time else steps[part]
        order = np.argsort(x, kind="stable") if np.any(x[1:] < x[:-1]) else slice(None)
        moments = frame.attrs.get("restarts", {}).get(run, [])
        after = np.searchsorted(np.maximum.accumulate(times[part]) if moments else [], moments)
        restarts = np.unique(x[after[(after > 0) & (after < len(x))]])
        lines.append(Line(key, group, x[order], values[part][order], restarts))
    return lines


def _starts(frame: pd.DataFrame) -> NDArray[np.intp]:
    """Give the first row of each stretch of one run and key, and the end."""
    runs, keys = frame["run"].array, frame["key"].array
    changes = np.asarray(runs[1:] != runs[:-1], bool) | np.asarray(keys[1:] != keys[:-1], bool)
    return np.unique([0, *np.flatnonzero(changes) + 1, len(frame)])


def draw_line(axes: Any, lines: list[Line], colour: Any, smoothing: float, *, crowd: int) -> Any:
    [line] = lines
    x, low, mean, high = _columns(line)
    if len(x) < len(line.x):
        _band(axes, x, low, high, colour, 0.25)
    elif smoothing:
        axes.plot(x, mean, color=colour, alpha=0.35, linewidth=0.7)
    _mark(axes, line, colour)
    return _plot(axes, x, _smooth(mean, smoothing ** (len(line.x) / len(x))), colour, crowd)


def draw_group(axes: Any, lines: list[Line], colour: Any, smoothing: float, *, crowd: int) -> Any:
    """Each run counts where it has points, and between them."""
    curves = [_columns(line) for line in lines]
    grid = np.unique(np.concatenate([x for x, *_ in curves]))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, _limits.PLOT_COLUMNS).round().astype(int))]
    rows, lowest, highest = [], np.full(len(grid), np.nan), np.full(len(grid), np.nan)
    for line, (x, low, mean, high) in zip(lines, curves, strict=True):
        smooth = _smooth(mean, smoothing ** (len(line.x) / len(x)))
        rows.append(np.interp(grid, x, smooth, left=np.nan, right=np.nan))
        np.fmin.at(lowest, places := np.searchsorted(grid, x), low)
        np.fmax.at(highest, places, high)
        _mark(axes, line, colour)
    _band(axes, grid, lowest, highest, colour, 0.08)
    table = pd.DataFrame(rows)
    middle, spread = table.mean().to_numpy(), table.std().fillna(0).to_numpy()
    axes.fill_between(grid, middle - spread, middle + spread, color=colour, alpha=0.3, linewidth=0)
    return _plot(axes, grid, middle, colour, crowd)


def _band(axes: Any, x: Any, low: Floats, high: Floats, colour: Any, alpha: float) -> None:
    """Its outline draws a spike that is narrower than a pixel."""
    fill, outline = (*colour[:3], alpha), (*colour[:3], alpha + 0.25)
    axes.fill_between(x, low, high, facecolor=fill, edgecolor=outline, linewidth=0.7)


def _columns(line: Line) -> tuple[Any, Floats, Floats, Floats]:
    """Give x, and the lowest, mean and highest finite value, for each of a few thousand places."""
    finite = np.isfinite(line.y)
    y = line.y if (all_finite := finite.all()) else np.where(finite, line.y, np.nan)
    if len(y) <= _limits.PLOT_COLUMNS:
        return line.x, y, y, y
    edges = np.linspace(line.x[0], line.x[-1], _limits.PLOT_COLUMNS, endpoint=False)
    starts = np.unique(np.searchsorted(line.x, edges[1:].astype(line.x.dtype)))
    starts = np.union1d([0], starts[starts < len(y)])
    ends = np.append(starts[1:], len(y))
    counts = ends - starts if all_finite else np.add.reduceat(finite, starts, dtype=np.intp)
    with np.errstate(invalid="ignore"):
        mean = np.add.reduceat(y if all_finite else np.where(finite, y, 0), starts) / counts
    x = line.x[starts] / 2 + line.x[ends - 1] / 2
    return x, np.fmin.reduceat(y, starts), mean, np.fmax.reduceat(y, starts)


def _smooth(y: Floats, weight: float) -> Floats:
    if weight < 1e-6:
        return y
    smooth = pd.Series(y).ewm(alpha=1 - weight, ignore_na=True).mean().to_numpy()
    return np.where(np.isnan(y), np.nan, smooth)


def _plot(axes: Any, x: Any, y: Floats, colour: Any, crowd: int) -> Any:
    known = np.pad(~np.isnan(y), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]  # no line would show these
    dots = {"marker": ".", "markevery": list(alone)} if alone.any() else {}
    return axes.plot(x, y, color=colour, linewidth=1.4 if crowd <= 10 else 0.8, **dots)[0]


def _mark(axes: Any, line: Line, colour: Any) -> None:
    """Mark what has no place on the axes, and restarts."""
    hidden, edge = ~np.isfinite(line.y), axes.get_xaxis_transform()
    if axes.get_yscale() == "log":
        hidden |= line.y <= 0
    if len(x := line.x[hidden]):
        span = max(float(line.x[-1]) - float(line.x[0]), 1e-9)
        x = x[np.unique(((x - line.x[0]) / span * 200).astype(int), return_index=True)[1]]
        axes.plot(
            x, np.ones(len(x)), "x", color=colour, transform=edge, clip_on=False, gid="not finite"
        )
    if len(x := np.repeat(line.restarts, 3)):
        y = np.tile([0, 1, np.nan], len(line.restarts))
        axes.plot(x, y, ":", color=colour, transform=edge, linewidth=0.8, alpha=0.7, gid="restart")
