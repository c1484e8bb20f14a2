"""`plot_scalars`: figures that hide no spike."""

import math
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from ..._base import limits
from ..._base.checks import describe
from ..._base.extras import needs_extra
from ..._base.trouble import some_of
from ..._reading.keys import to_names, to_patterns
from ..._reading.scalars import read_scalars
from .axes import draw_chart
from .frames import Charts, to_charts
from .legends import shorten
from .traces import BANDS, View

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_AXES_SIZE = (5.6, 3.4)  # inches
_COLUMNS = 3


def plot_scalars(
    path: Any,
    keys: str | Iterable[str] | None = None,
    *,
    smoothing: float = 0.0,
    log_scale: bool = False,
    x: Literal["step", "time"] = "step",
    lineage: bool = False,
    group_by: str | Iterable[str] | None = None,
    ax: "Axes | None" = None,
    raw: bool = True,
    band: Literal["std", "range", "iqr"] | None = "std",
    ignore_outliers: bool = False,
) -> "Figure":
    """Give a matplotlib `Figure` with one axes for each key, and one colour for each run.

    A dense curve is a line within a band from its lowest to its highest value. A cross at the top
    marks a value that is not finite, a dotted line a restart, and a dashed one an alert. It needs
    no display, and leaves pyplot alone: call the figure's `savefig`.

    Args:
        path: What `read_scalars` takes, or a DataFrame that it gave.
        keys: As for `read_scalars`. By default, Ray's timings and system metrics are left out.
        smoothing: From 0 to below 1, as TensorBoard's slider.
        log_scale: Whether the y axis is logarithmic.
        x: "step", or "time" for the minutes since each run's first plotted point.
        lineage: As for `read_scalars`.
        group_by: A config value, or several. Runs that share them are drawn as their mean.
        ax: Your own axes, in which to draw one key. The figure of those axes is returned.
        raw: Whether the unsmoothed values, or their whole range, are drawn faintly too.
        band: What surrounds a group's mean: one standard deviation ("std"), its runs' "range",
            their quartiles ("iqr"), or nothing (None).
        ignore_outliers: Fit the y axis to most values. Triangles mark what lies beyond it.
    """
    require_matplotlib()
    from matplotlib.axes import Axes

    if not isinstance(smoothing, numbers.Real) or not 0 <= float(smoothing) < 1:
        raise ValueError(f"smoothing must be from 0 to below 1, got {smoothing!r}")
    if x not in ("step", "time"):
        raise ValueError(f'x must be "step" or "time", got {x!r}')
    if band not in (*BANDS, None):
        raise ValueError(f'band must be "std", "range", "iqr" or None, got {band!r}')
    if not isinstance(ax, Axes | None):
        raise TypeError(f"ax must be one matplotlib Axes, got {describe(ax)}")
    patterns = to_patterns(keys)
    names = [name.removeprefix("config/") for name in to_names(group_by or [], "group_by")]
    view = View(x == "time", float(smoothing), bool(log_scale), fit_below=bool(ignore_outliers))
    charts = to_charts(_frame(path, patterns, lineage, names), patterns, view, names, band)
    if ax and len(charts.traces) > 1:
        raise ValueError(f"ax takes one key, and there are {some_of(list(charts.traces))}")
    return draw_figure(charts, view, bool(names), ax=ax, raw=raw)


def require_matplotlib() -> None:
    with needs_extra("plot", "A figure"):
        import matplotlib  # noqa: F401


def draw_figure(
    charts: Charts, view: View, grouped: bool, *, ax: Any = None, raw: bool = True
) -> "Figure":
    from matplotlib.figure import Figure

    labels, columns = charts.labels, min(_COLUMNS, len(charts.traces))
    rows = math.ceil(len(charts.traces) / columns)
    across = max(1, min(len(labels), int(columns * 80 / (9 + max(map(len, labels))))))
    is_named = (grouped or len(labels) > 1) and len(labels) <= limits.LEGEND_ENTRIES
    height = _AXES_SIZE[1] * rows + 0.19 * math.ceil(len(labels) / across) * is_named
    figure = ax.figure if ax else Figure((_AXES_SIZE[0] * columns, height), layout="constrained")
    handles: dict[int, Any] = {}
    for index, (key, traces) in enumerate(charts.traces.items(), 1):
        axes = ax or figure.add_subplot(rows, columns, index)
        axes.set_title(shorten(key, 60), parse_math=False)
        axes.set_xlabel(view.x_label(key))
        for number, line in draw_chart(axes, traces, view, raw=raw).items():
            handles.setdefault(number, line)
            line.set_label(labels[number])
    if is_named:
        # Given as texts afterwards: matplotlib leaves out a label that starts with "_".
        entries = [handles[number] for number in range(len(labels))], [""] * len(labels)
        below = {"loc": "outside lower center", "ncols": across, "frameon": False}
        holder: Any = ax or figure
        legend = holder.legend(*entries, fontsize="small", **{} if ax else below)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, parse_math=False)
    return figure


def _frame(path: Any, patterns: Any, lineage: bool, group_by: list[str]) -> pd.DataFrame:
    frame = path
    if not isinstance(path, pd.DataFrame):
        frame = read_scalars(path, keys=patterns, lineage=lineage, config=group_by or False)
    needed = ["run", "key", "step", "value", "wall_time"]
    needed += ["logged_by"] * lineage + [f"config/{name}" for name in group_by]
    if missing := [column for column in needed if column not in frame]:
        raise ValueError(
            f"the DataFrame has no column {some_of(missing)}. "
            "read_scalars adds some only for `lineage` and `config`, and `group_by` takes single "
            "config values such as 'opt/lr'"
        )
    return frame
