"""Curves in a terminal."""

import numpy as np
from rich.console import Console
from rich.text import Text
from uniplot import plot_to_string

from ..._base import limits
from ..._reading.run import StoredRun
from ..charts.legends import shorten
from ..charts.stored import StoredTraces
from ..charts.traces import View, bulk
from .text import printable

HEIGHT = 12  # lines, with the title, the frame and the x axis
_COLOURS = ("blue", "magenta", "green", "yellow")
_LABELS = 14  # characters beside the frame
_LONGEST_LABEL = 1e8  # with its commas and sign, a smaller value fits there


def draw_curves(
    name: str, curves: list[tuple[str, StoredRun, str]], traces: StoredTraces, console: Console
) -> Text:
    """Draw the first few. With no colours to tell them apart, draw only the first."""
    width = max(20, console.width - _LABELS)
    shown = curves[: len(_COLOURS) if console.color_system and not console.no_color else 1]
    each = (traces.trace(run, key, View(columns=2 * width)) for _, run, key in shown)
    pairs = zip(_COLOURS, each, strict=False)
    by_colour = {colour: t for colour, t in pairs if t and np.isfinite(t.y).any()}
    drawn = list(by_colour.values())
    title = Text(
        f"\n{shorten(printable(name), width // 2)}:", "bold", no_wrap=True, overflow="ellipsis"
    )
    for (label, _, _), colour in zip(shown, _COLOURS, strict=False):
        title.append(f" {label}", f"not bold {colour}")
    if not drawn:
        return title.append(" has no finite value", "not bold")
    bounds = bulk(drawn, View(fit_below=limits.FLAT_SHARE)) if len(drawn) > 1 else None
    low, high = min(np.nanmin(t.low) for t in drawn), max(np.nanmax(t.high) for t in drawn)
    if low == high != 0:  # the library would draw any constant from 0 to 1
        bounds = low - abs(low) / 10, high + abs(high) / 10
    unit = _unit(max(map(abs, bounds or (low, high))))
    if unit > 1:
        title.append(f" (times {unit:.0e})", "not bold")
    options = {"y_min": bounds[0] / unit, "y_max": bounds[1] / unit} if bounds else {}
    if (first := min(t.x[0] for t in drawn)) == max(t.x[-1] for t in drawn):
        margin = max(1, abs(first) / 10)  # the library's own margin of 1 is lost in a vast step
        options |= {"x_min": first - margin, "x_max": first + margin}
    # A line through each column's lowest and highest value hides no spike.
    picture = plot_to_string(
        xs=[trace.x.repeat(2) for trace in drawn],
        ys=[np.column_stack([trace.low, trace.high]).ravel() / unit for trace in drawn],
        color=list(by_colour),
        lines=True,
        width=width,
        height=HEIGHT - 4,
        x_gridlines=[],
        y_gridlines=[],
        line_length_hard_cap=console.width,
        character_set="ascii" if console.options.ascii_only else "block",
        **options,
    )
    return Text("\n", no_wrap=True).join([title, Text.from_ansi(picture)])


def _unit(largest: float) -> float:
    """The library writes out every digit of a label, and a diverged loss can have 38."""
    return float(10 ** np.floor(np.log10(largest))) if largest >= _LONGEST_LABEL else 1
