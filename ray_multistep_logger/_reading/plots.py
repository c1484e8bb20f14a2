"""`plot_scalars`: figures that hide no spike."""

import math
import numbers
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .. import _limits
from .._recording.checks import describe
from .._trouble import some_of
from .lines import Line, draw_group, draw_line, split_into_lines
from .scalars import choose_keys, read_scalars, to_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AXES_SIZE = (5.6, 3.4)  # inches
_RAYS_OWN = ("/time_this_iter_s", "_since_restore", "/done", "/should_checkpoint")
_COLUMNS = 3
_NAMED_RUNS = 10  # more than this are told apart along a colour map


def plot_scalars(
    path: Any,
    keys: str | Iterable[str] | None = None,
    *,
    smoothing: float = 0.0,
    log_scale: bool = False,
    x: Literal["step", "time"] = "step",
    lineage: bool = False,
    group_by: str | None = None,
) -> "Figure":
    """Give a matplotlib `Figure` with one axes for each key, and one colour for each run.

    A dense curve is a line within a band from its lowest to its highest value. Values that are not
    finite are marked with a cross at the top, and restarts with a dotted line. It needs no display,
    and leaves pyplot alone: call the figure's `savefig`.

    Args:
        path: What `read_scalars` takes, or a DataFrame that it gave.
        keys: As for `read_scalars`. By default all, less Ray's own timings and flags.
        smoothing: From 0 to below 1, as TensorBoard's slider. The band keeps the raw values.
        log_scale: For the values.
        x: "step", or "time" for the minutes since each run's first point.
        lineage: As for `read_scalars`.
        group_by: A config value. Runs that share it are drawn as their mean, within a band of one
            standard deviation.
    """
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError(
            'plot_scalars needs matplotlib. Install the `plot` extra: pip install ".[plot]"'
        ) from error
    if not isinstance(smoothing, numbers.Real) or not 0 <= float(smoothing) < 1:
        raise ValueError(f"smoothing must be from 0 to below 1, got {smoothing!r}")
    if x not in ("step", "time"):
        raise ValueError(f'x must be "step" or "time", got {x!r}')
    if not isinstance(group_by, str | None):
        raise TypeError(f"group_by must be the name of a config value, got {describe(group_by)}")
    patterns = None if keys is None else to_names(keys, "keys")
    group_by = group_by and group_by.removeprefix("config/")

    frame = _frame(path, patterns, lineage, group_by)
    lines = split_into_lines(
        frame, by_time=x == "time", group_column=group_by and f"config/{group_by}"
    )
    shown = _keys_to_show({line.key for line in lines}, patterns)
    lines = [line for line in lines if line.key in shown]
    labels = _labels(lines, group_by)
    colours = dict(zip(labels, _colours(len(labels)), strict=True))

    columns = min(_COLUMNS, len(shown))
    rows = math.ceil(len(shown) / columns)
    legend_columns = max(
        1, min(len(labels), int(columns * 70 / (8 + max(map(len, labels.values())))))
    )
    named = 1 < len(labels) <= _limits.LEGEND_ENTRIES or bool(group_by)
    extra = 0.19 * math.ceil(len(labels) / legend_columns) * named
    figure = Figure((_AXES_SIZE[0] * columns, _AXES_SIZE[1] * rows + extra), layout="constrained")
    handles = {}
    for index, key in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set_title(_short(key), parse_math=False)
        axes.set(
            xlabel="step" if x == "step" else "minutes", yscale="log" if log_scale else "linear"
        )
        axes.grid(alpha=0.25)
        axes.locator_params(axis="x", nbins=6, integer=x == "step")
        for name, colour in colours.items():
            if own := [line for line in lines if line.key == key and line.group == name]:
                draw = draw_group if group_by else draw_line
                handles[name] = draw(axes, own, colour, float(smoothing), crowd=len(labels))
                handles[name].set_label(labels[name])
    if named:
        # Given as texts afterwards: matplotlib leaves out a label that starts with "_".
        entries = [handles[name] for name in labels]
        legend = figure.legend(
            entries,
            [""] * len(entries),
            loc="outside lower center",
            ncols=legend_columns,
            frameon=False,
            fontsize="small",
        )
        for text, label in zip(legend.get_texts(), labels.values(), strict=True):
            text.set(text=label, parse_math=False)
    return figure


def _frame(path: Any, patterns: Any, lineage: bool, group_by: str | None) -> pd.DataFrame:
    if not isinstance(path, pd.DataFrame):
        return read_scalars(path, keys=patterns, lineage=lineage, config=group_by or False)
    needed = ["run", "key", "step", "value", "wall_time"]
    needed += ["logged_by"] * lineage + [f"config/{group_by}"] * bool(group_by)
    if missing := [column for column in needed if column not in path]:
        raise ValueError(
            f"the DataFrame has no column {some_of(missing)}. "
            "Make it with read_scalars, which adds some only for `lineage` and `config`"
        )
    return path


def _keys_to_show(found: set[str], patterns: list[str] | None) -> list[str]:
    if patterns is None:
        shown = {key for key in found if not (key.startswith("ray/") and key.endswith(_RAYS_OWN))}
    else:
        shown = choose_keys(found, patterns)
    if not shown:
        wanted = "" if patterns is None else f" named {some_of(patterns)}"
        raise ValueError(f"there is no scalar{wanted} to plot")
    if len(shown) > _limits.PLOTTED_KEYS:
        example = min(shown).partition("/")[0][:20] + "*"
        raise ValueError(
            f"there are {len(shown):,} keys, and a figure takes {_limits.PLOTTED_KEYS}. Choose by "
            f"`keys`: a list, or a pattern such as {example!r}. They are {some_of(sorted(shown))}"
        )
    return sorted(shown)


def _labels(lines: list[Line], group_by: str | None) -> dict[Any, str]:
    names = list(dict.fromkeys(line.group for line in lines))
    if group_by:
        names.sort(key=lambda name: (isinstance(name[0], str), name))
        return {(v, sub): f"{group_by} = {v}" + f", {sub}" * bool(sub) for v, sub in names}
    texts = [str(name) for name in names]
    if len(names) > _NAMED_RUNS:  # Ray's long names are then cut to what tells them apart
        start = os.path.commonprefix(texts).rfind("_") + 1  # noqa: RUF071 (names, not paths)
        cut = [re.sub(r"_\d{4}(-\d\d){2}_\d\d(-\d\d){2}", "", text[start:]) for text in texts]
        if len(set(cut)) == len(names):
            return {
                name: "\u2026" * bool(start) + _short(c) for name, c in zip(names, cut, strict=True)
            }
    return {name: _short(text) for name, text in zip(names, texts, strict=True)}


def _short(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:28]}...{text[-28:]}"


def _colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    if count <= _NAMED_RUNS:
        return list(colormaps["tab10"](range(count)))
    return list(colormaps["turbo"](np.linspace(0.04, 0.96, count)))
