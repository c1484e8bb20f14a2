"""A curve of any length, or a group of curves, as the few numbers that are drawn."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._base import limits
from ..._base.messages import is_system
from ..._reading.curves import Cells, Curve
from .x_axis import STEP, TIME, Axis

BANDS = ("std", "range", "iqr")
NOT_FINITE, RESTART, ALERT, ENDED = "not finite", "restart", "alert", "ended"
Floats = NDArray[np.float64]


class View(NamedTuple):
    x: str = STEP  # or TIME, or a key
    smoothing: float = 0.0
    log_scale: bool = False
    log_x: bool = False
    columns: int = limits.PLOT_COLUMNS
    start: float = -np.inf  # the range of x
    stop: float = np.inf
    fit_below: float = 0.0  # y is fitted to most values, if those would fill less than this share

    def x_label(self, key: str) -> str:
        if self.x == STEP:
            return "second" if is_system(key) else STEP
        return "minutes" if self.x == TIME else self.x

    def span(self) -> tuple[float, float]:
        """Give the range of x. A log axis has no place for 0."""
        return max(self.start, 1e-300) if self.log_x else self.start, self.stop


class Line(NamedTuple):
    cells: Cells
    key: str
    axis: Axis
    restarts: Sequence[float] = ()  # wall times
    rewinds: Sequence[int] = ()  # steps
    alerts: Sequence[
        tuple[str | None, Any, float, str]
    ] = ()  # each one's key, step, time and message


class Mark(NamedTuple):
    kind: str
    x: float
    text: str = ""
    y: float = np.nan  # for ENDED


class Trace(NamedTuple):
    """Each place along x stands for one point or for many. NaN is a gap."""

    x: Floats
    y: Floats  # the mean, smoothed
    raw: Floats  # the mean
    low: Floats
    high: Floats
    points: NDArray[Any]
    marks: list[Mark]
    is_group: bool = False  # then `points` counts runs
    band: tuple[Floats, Floats] | None = None  # a group's spread

    def alone(self) -> NDArray[np.bool_]:
        """Tell which places have a gap on both sides, so that no line would show them."""
        known = np.pad(~np.isnan(self.y), 1)
        return np.asarray(known[1:-1] & ~known[:-2] & ~known[2:])

    def some_places(self, shift: int) -> NDArray[np.bool_]:
        """Tell where markers go. Each line's are shifted, so as not to cover those of others."""
        stride = max(1, len(self.x) // 8)
        chosen = self.alone()
        chosen[shift * stride // 5 % stride :: stride] = True
        return chosen

    def is_dense(self) -> bool:
        return bool(np.any(self.points > 1))


def cells_in_view(curve: Curve, axis: Axis, view: View) -> Cells:
    """Read only the bins that are wider than a column, and so no more of a longer curve.

    One place beyond each end lets the line leave the view, and smoothing needs some earlier points.
    """
    (firsts, lasts), (start, end) = axis.ends(bins := curve.bins), view.span()
    first, stop = lasts.searchsorted(start), firsts.searchsorted(end, "right")
    lead = 1 + int(limits.SMOOTHING_REACH / (1 - view.smoothing)) // limits.BIN_POINTS
    near = slice(max(0, int(first) - lead), min(len(firsts), int(stop) + 1))
    left, right = max(start, firsts[0]), min(end, lasts[-1])
    width: Any = (right - left) / view.columns
    if view.log_x:  # columns grow wider. One point is no less than a 128th of the first bin
        lowest = max(left, lasts[min(int(first), len(lasts) - 1)] / limits.BIN_POINTS / 128, start)
        width = firsts[near] * np.log(max(right / lowest, 1)) / view.columns
    opened = (lasts[near] - firsts[near] > width) | (firsts[near] < start) | (lasts[near] > end)
    for edge in () if axis.steps is None else axis.steps[[0, -1]]:
        opened |= (bins.first_step[near] <= edge) & (edge <= bins.last_step[near])
    return curve.cells(np.flatnonzero(opened) + near.start, near.start, near.stop)


def to_trace(line: Line, view: View) -> Trace | None:
    """Give None if no point has a place along x."""
    cells = line.cells.take(line.axis.covered(line.cells))
    firsts, lasts = line.axis.ends(cells)
    if view.log_x and (placed := int(firsts.searchsorted(0, "right"))):
        cells, firsts, lasts = cells.take(slice(placed, None)), firsts[placed:], lasts[placed:]
    if not len(firsts):
        return None
    first, stop = lasts.searchsorted(view.start), firsts.searchsorted(view.stop, "right")
    starts = np.arange(first, stop) if stop - first <= view.columns else None
    if starts is None:
        spaced_out = np.geomspace if view.log_x else np.linspace
        edges = spaced_out(firsts[first], lasts[stop - 1], view.columns, endpoint=False)[1:]
        edges = np.ceil(edges).astype(firsts.dtype) if view.x == STEP else edges
        starts = np.union1d([first], firsts.searchsorted(edges).clip(first, stop - 1))
    starts = np.concatenate([np.arange(first), starts, np.arange(stop, len(firsts))[:1]])
    columns = cells.take(slice(stop + 1)).merge(starts)
    with np.errstate(invalid="ignore", divide="ignore"):  # the mean of a constant is that constant
        raw = np.clip(columns.total / columns.finite, columns.low, columns.high)
    y = _smooth(raw, view.smoothing**columns.finite) if view.smoothing else raw
    left, right = line.axis.ends(columns)
    shown = slice(max(0, first - 1), None)
    arrays = (left / 2 + right / 2, y, raw, columns.low, columns.high, columns.points)
    x, y, raw, low, high, points = (array[shown] for array in arrays)
    return Trace(x, y, raw, low, high, points, _marks(line._replace(cells=cells), view, firsts))


def combine(members: list[Trace], band: str | None, view: View) -> Trace:
    """Compare members at the same places. Each counts where it has points, and between them."""
    ends = [trace.x[np.isfinite(trace.y)][-1:] for trace in members]
    x = np.unique(np.concatenate([trace.x for trace in members]))
    x = np.union1d(
        x[np.linspace(0, len(x) - 1, view.columns).round().astype(int)], np.concatenate(ends)
    )

    def table(field: str) -> Floats:
        return np.array([np.interp(x, t.x, getattr(t, field), np.nan, np.nan) for t in members])

    rows, low, high = table("y"), np.fmin.reduce(table("low")), np.fmax.reduce(table("high"))
    for trace in members:  # a spike between two places is not lost
        np.fmin.at(low, places := x.searchsorted(trace.x), trace.low)
        np.fmax.at(high, places, trace.high)
    counts = np.isfinite(rows).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        mean = np.clip(np.nansum(rows, axis=0) / counts, np.fmin.reduce(rows), np.fmax.reduce(rows))
        spread = _spread(rows, mean, counts, band, view.log_scale)

    # Where a member ends, the mean jumps. The line is broken there, so that it shows no progress.
    gone = np.unique(x.searchsorted(np.concatenate(ends)))
    gone = gone[gone < np.flatnonzero(counts).max(initial=0)]
    marks = [mark for trace in members for mark in trace.marks]
    marks += [
        Mark(ENDED, x[i], f"{counts[i + 1]} of {len(members)} runs go on", mean[i]) for i in gone
    ]

    def broken(values: Floats) -> Floats:
        return np.insert(values, gone + 1, np.nan)

    points = np.insert(counts, gone + 1, 0)
    x, mean = np.insert(x, gone + 1, x[gone]), broken(mean)
    edges = spread and (broken(spread[0]), broken(spread[1]))
    return Trace(x, mean, mean, broken(low), broken(high), points, marks, True, edges)


def bulk(traces: list[Trace], view: View) -> tuple[float, float] | None:
    """Give a range of y that has most values of most runs, however far the others have gone."""
    extents, ends = [], []
    for trace in traces if view.fit_below else ():
        y = trace.y
        if len(values := np.log10(y[y > 0]) if view.log_scale else y[np.isfinite(y)]):
            distances = np.abs(values - _middle(values))
            early = distances[len(values) // 50]  # where a curve has come from is no outlier
            near = values[distances <= max(100 * (_middle(distances) or np.inf), early)]
            extents.append(np.quantile(near, [0.005, 0.995], method="nearest"))
            ends += [np.nanmin(trace.low), np.nanmax(trace.high)]
    if not extents:
        return None
    lows, highs = np.transpose(extents)
    low, high = sorted(extents, key=lambda pair: np.abs(pair).max())[(len(extents) - 1) // 2]
    reach = 4 * max(high - low, _middle(np.abs(highs - high)), _middle(np.abs(lows - low)))
    reach = reach or 10 * abs(high) or np.inf  # most curves are constants, or single points
    low, high = lows[lows >= low - reach].min(), highs[highs <= high + reach].max()
    size = max(high - low, abs(low), abs(high), 1)  # so that no good accuracy is left out unasked
    is_flat = not view.log_scale and size < view.fit_below * (max(ends) - min(ends))
    if view.fit_below < 1 and not is_flat:
        return None
    margin = 0.08 * ((high - low) or abs(high) or 1)
    low, high = low - margin, high + margin
    return (10**low, 10**high) if view.log_scale else (low, high)


def spaced(places: NDArray[Any], x: NDArray[Any], most: int = limits.MARKS) -> NDArray[Any]:
    """Keep so few of some places along `x` that their marks can be told apart."""
    span = max(float(x[-1]) - float(x[0]), 1e-9)
    return places[np.unique(((places - x[0]) / span * most).astype(int), return_index=True)[1]]


def _middle(values: Floats) -> float:
    return float(np.quantile(values, 0.5, method="lower"))


def _smooth(means: Floats, decays: Floats) -> Floats:
    """TensorBoard's moving average, in which a place weighs as much as all its points."""
    level = weight = 0.0
    smooth = []
    for mean, decay in zip(means.tolist(), decays.tolist(), strict=True):
        if is_known := mean == mean:
            weight = decay * weight + (1 - decay)
            level += (mean - level) * ((1 - decay) / weight)  # which keeps a constant exact
        smooth.append(level if is_known else mean)
    return np.array(smooth)


def _spread(
    rows: Floats, mean: Floats, counts: Any, band: str | None, log_scale: bool
) -> tuple[Floats, Floats] | None:
    lowest, highest = np.fmin.reduce(rows), np.fmax.reduce(rows)
    if band == "std":
        std = np.sqrt(np.nansum((rows - mean) ** 2, axis=0) / np.maximum(counts - 1, 1))
        # On a log scale, a band that nears 0 would reach far below any value.
        return np.maximum(mean - std, lowest) if log_scale else mean - std, mean + std
    if band == "iqr":
        ordered, places = np.sort(rows, axis=0), np.arange(len(mean))

        def quartile(share: float) -> Floats:
            at = share * np.maximum(counts - 1, 0)
            below, above = (
                ordered[rounded(at).astype(int), places] for rounded in (np.floor, np.ceil)
            )
            return np.asarray(below + (above - below) * (at % 1))

        return quartile(0.25), quartile(0.75)
    return (lowest, highest) if band else None


def _marks(line: Line, view: View, x: NDArray[Any]) -> list[Mark]:
    cells = line.cells

    def at_steps(steps: Sequence[int]) -> NDArray[Any]:
        if view.x != TIME:
            return line.axis.at(steps)
        return np.asarray(x[cells.last_step.searchsorted(steps).clip(max=len(x) - 1)])

    has_no_place = cells.finite < cells.points
    if view.log_scale:
        has_no_place |= cells.low <= 0
    after = cells.last_time.searchsorted(line.restarts)
    restarts = np.append(x[after[after < len(x)]], at_steps(line.rewinds))
    marks = [Mark(NOT_FINITE, place) for place in spaced(x[has_no_place], x).tolist()]
    marks += [Mark(RESTART, place) for place in spaced(restarts, x).tolist()]
    for key, step, time, message in line.alerts[-limits.MARKS :]:
        if key == line.key:
            marks.append(Mark(ALERT, float(at_steps([step])[0]), message))
        elif key is None:  # a stall
            before = x[max(0, int(cells.first_time.searchsorted(time, "right")) - 1)]
            marks.append(Mark(ALERT, float(before), message))
    return [mark for mark in marks if view.start <= mark.x <= view.stop]
