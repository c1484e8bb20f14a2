"""Draws one chart's traces into matplotlib's axes."""

from typing import Any

import numpy as np

from .legends import style
from .traces import ALERT, ENDED, NOT_FINITE, RESTART, Trace, View, bulk, spaced

_DASHES = ("-", (0, (4, 1.5)), "-.", (0, (1, 1)), (0, (7, 1, 1, 1, 1, 1)), (0, (10, 2)))


def draw_chart(axes: Any, traces: dict[int, Trace], view: View, *, raw: bool) -> dict[int, Any]:
    """Give each trace's main line."""
    if view.log_scale:
        axes.set_yscale("log")
    axes.grid(alpha=0.25)
    if axes.get_xscale() == "linear":
        axes.locator_params(axis="x", nbins=6, integer=not view.by_time)
    limits = bulk(list(traces.values()), view)
    if limits:
        axes.set_ylim(limits)
    lines = {}
    for number, trace in traces.items():
        colour, dash = style(number)
        if raw:
            _draw_raw(axes, trace, colour, bool(view.smoothing))
        if trace.band:
            axes.fill_between(trace.x, *trace.band, color=colour, alpha=0.25, linewidth=0)
        _draw_marks(axes, trace, colour, limits, raw)
        alone = trace.alone()
        dots = {"marker": ".", "markevery": list(alone)} if alone.any() else {}
        width = 1.4 if len(traces) <= 10 else 1.0
        [lines[number]] = axes.plot(
            trace.x, trace.y, color=colour, linestyle=_DASHES[dash], linewidth=width, **dots
        )
    return lines


def _draw_raw(axes: Any, trace: Trace, colour: str, is_smoothed: bool) -> None:
    from matplotlib.colors import to_rgba

    if trace.is_dense() or trace.is_group:  # the outline draws a spike narrower than a pixel
        alpha = 0.06 if trace.is_group else 0.25
        fill, outline = to_rgba(colour, alpha), to_rgba(colour, alpha + 0.2)
        axes.fill_between(
            trace.x, trace.low, trace.high, facecolor=fill, edgecolor=outline, linewidth=0.7
        )
    elif is_smoothed:
        axes.plot(trace.x, trace.raw, color=colour, alpha=0.35, linewidth=0.7)


def _draw_marks(
    axes: Any, trace: Trace, colour: str, limits: tuple[float, float] | None, raw: bool
) -> None:
    def draw(kind: str, x: Any, y: Any, shape: str, **more: Any) -> None:
        if len(x):
            placed = {"transform": axes.get_xaxis_transform(), "clip_on": False} | more
            axes.plot(x, np.resize(y, len(x)), shape, color=colour, gid=kind, **placed)

    def places(kind: str) -> list[float]:
        return [mark.x for mark in trace.marks if mark.kind == kind]

    draw(NOT_FINITE, places(NOT_FINITE), 1, "x")
    draw(RESTART, np.repeat(places(RESTART), 3), [0, 1, np.nan], ":", linewidth=0.8, alpha=0.7)
    flag = {"marker": "D", "markevery": (1, 3), "markersize": 4, "linewidth": 0.9}
    draw(ALERT, np.repeat(places(ALERT), 3), [0, 0.94, np.nan], "--", **flag)
    heights = [mark.y for mark in trace.marks if mark.kind == ENDED]
    on_curve = {"transform": axes.transData, "clip_on": True}
    draw(
        ENDED,
        places(ENDED),
        heights,
        "o",
        markerfacecolor="white",
        markersize=4,
        zorder=3,
        **on_curve,
    )
    if limits:
        low, high = (trace.low, trace.high) if raw else (trace.y, trace.y)
        for y, shape, beyond in (0, "v", low < limits[0]), (1, "^", high > limits[1]):
            draw("beyond", spaced(trace.x[beyond], trace.x, 30), y, shape, markersize=4)
