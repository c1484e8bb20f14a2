"""One chart's traces as the JSON that plotly.js draws. It reads tags, so all text is escaped."""

import base64
import html
import importlib.util
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from .legends import Drawn
from .traces import ALERT, ENDED, NOT_FINITE, RESTART, Trace, View, bulk
from .x_axis import TIME

_DASHES = ("solid", "dash", "dot", "dashdot", "longdashdot", "longdash")
_MARKERS = ("circle", "square", "cross", "triangle-up", "star", "hexagon", "triangle-left")
_SYMBOLS = {NOT_FINITE: "x", RESTART: "triangle-down", ALERT: "diamond", ENDED: "circle-open"}
_HEIGHTS = {NOT_FINITE: 0.98, RESTART: 0.03, ALERT: 0.92}  # on an axis of their own, from 0 to 1
_TEXTS = {NOT_FINITE: "NaN or infinite, or on a log axis 0 or below", RESTART: "Restart"}


def find_plotly() -> Path | None:
    """Find plotly.js in the `plotly` wheel, without importing that."""
    spec = importlib.util.find_spec("plotly")
    return Path(spec.origin).parent / "package_data/plotly.min.js" if spec and spec.origin else None


def to_plotly(key: str, drawn: list[Drawn], view: View, *, raw: bool = True) -> dict[str, Any]:
    bands: list[dict[str, Any]] = []
    lines: list[dict[str, Any]] = []
    for number, (label, colour, dash, trace, marker) in enumerate(drawn):
        shared = {"name": _text(label), "legendgroup": str(number), "showlegend": False}
        edges = [((trace.low, trace.high), 0.07 if trace.is_group else 0.22), (trace.band, 0.22)]
        edges = edges if raw else edges[1:]
        if trace.is_dense() or trace.is_group:
            bands += [
                shared | _band(trace, pair, colour, alpha, view) for pair, alpha in edges if pair
            ]
        elif view.smoothing and raw:
            faint = {"line": {"color": _faded(colour, 0.3), "width": 1}, "hoverinfo": "skip"}
            bands.append(
                shared | faint | {"x": _array(trace.x), "y": _array(trace.raw), "mode": "lines"}
            )
        lines.append(shared | _line(trace, colour, _DASHES[dash], key, view))
        if marker is not None:
            sizes = _array(7 * trace.some_places(marker))
            look = {"symbol": _MARKERS[marker % len(_MARKERS)], "size": sizes, "line": {"width": 0}}
            lines[-1] |= {"mode": "lines+markers", "marker": look | {"opacity": 1}}
        lines += [shared | marks for kind in _SYMBOLS for marks in _marks(trace, kind, colour)]
    y_axis: dict[str, Any] = {"type": "log" if view.log_scale else "linear", "zeroline": False}
    if limits := bulk([one.trace for one in drawn], view):
        y_axis["range"] = (np.log10(limits) if view.log_scale else np.array(limits)).tolist()
    layout = {
        "xaxis": {
            "title": {"text": _text(view.x_label(key)), "standoff": 6},
            "zeroline": False,
            "type": "log" if view.log_x else "linear",
        },
        "yaxis": y_axis | {"exponentformat": "e", "automargin": True},
        "yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        "hovermode": "x" if len(drawn) <= 3 else "closest",
        "margin": {"l": 50, "r": 15, "t": 10, "b": 40},
    }
    return {"data": bands + lines, "layout": layout}


def _text(text: str) -> str:
    return html.escape(text, quote=False)


def _faded(colour: str, alpha: float) -> str:
    return "rgba({},{},{},{})".format(*bytes.fromhex(colour[1:]), alpha)


def _array(values: Any) -> dict[str, str]:
    """plotly.js takes doubles as base64, which is quicker than JSON's digits, and has NaN."""
    array = np.asarray(values, "<f8")
    data = np.where(np.isfinite(array), array, np.nan).astype("<f8").tobytes()
    shape = ",".join(map(str, array.shape))
    return {"dtype": "f8", "bdata": base64.b64encode(data).decode(), "shape": shape}


def _line(trace: Trace, colour: str, dash: str, key: str, view: View) -> dict[str, Any]:
    place = "%{x:.2f} min" if view.x == TIME else "%{xaxis.title.text} %{x:,.12~g}"
    details = ["%{y:.6~g} at " + place]
    extra: list[Any] = []
    if trace.is_dense() or trace.is_group:
        what = "runs" if trace.is_group else "points"
        details.append(
            "%{customdata[0]:,} " + what + ", %{customdata[1]:.6~g} to %{customdata[2]:.6~g}"
        )
        extra = [trace.points, trace.low, trace.high]
    elif view.smoothing:
        details.append("%{customdata[0]:.6~g} before smoothing")
        extra = [trace.raw]
    has_dots = len(trace.x) <= 60 or trace.alone().any()
    return {
        "x": _array(trace.x),
        "y": _array(trace.y),
        "customdata": _array(np.column_stack(extra)) if extra else [],
        "mode": "lines+markers" if has_dots else "lines",
        "marker": {"size": 4},
        "line": {"color": colour, "dash": dash, "width": 1.5},
        "hovertemplate": "<br>".join(["%{fullData.name}", *details]) + "<extra></extra>",
        "showlegend": True,
    }


def _band(trace: Trace, edges: Any, colour: str, alpha: float, view: View) -> dict[str, Any]:
    """Give a closed shape for each stretch between gaps. Its outline draws a narrow spike."""
    low, high = edges
    known = np.isfinite(low) & np.isfinite(high)
    if view.log_scale:
        low, known = (
            np.where(low > 0, low, np.fmin(high, np.where(trace.y > 0, trace.y, high))),
            known & (high > 0),
        )
    places = np.flatnonzero(known)
    parts = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    x = _array(np.concatenate([[*trace.x[p], *trace.x[p[::-1]], np.nan] for p in parts]))
    y = _array(np.concatenate([[*high[p], *low[p[::-1]], np.nan] for p in parts]))
    look = {
        "fill": "toself",
        "fillcolor": _faded(colour, alpha),
        "mode": "lines",
        "hoverinfo": "skip",
    }
    return look | {"x": x, "y": y, "line": {"color": _faded(colour, alpha + 0.35), "width": 1}}


def _marks(trace: Trace, kind: str, colour: str) -> list[dict[str, Any]]:
    if not (marks := [mark for mark in trace.marks if mark.kind == kind]):
        return []
    texts = (textwrap.wrap(mark.text or _TEXTS[kind], 60) for mark in marks)
    drawn = {
        "meta": kind,
        "x": [float(mark.x) for mark in marks],
        "y": _array([_HEIGHTS.get(kind, mark.y) for mark in marks]),
        "yaxis": "y2" if kind in _HEIGHTS else "y",
        "text": ["<br>".join(map(_text, lines)) for lines in texts],
        "mode": "markers",
        "marker": {"symbol": _SYMBOLS[kind], "color": colour, "size": 9},
        "cliponaxis": False,
        "hovertemplate": "%{fullData.name}<br>%{text}<br>at %{x:,.9~g}<extra></extra>",
    }
    if kind in (RESTART, ALERT):  # an error bar is a line across the chart
        bar = {"type": "constant", "value": 1, "width": 0, "thickness": 1}
        drawn["error_y"] = bar | {"color": _faded(colour, 0.45)}
    return [drawn]
