"""One key of some runs, as a figure for plotly.js."""

from typing import Any

from ..._base import limits
from ..._reading.lineage import Family
from ..charts.groups import NO_VALUE, Group, Groups
from ..charts.legends import DASHES, Drawn, style
from ..charts.plotly_figure import to_plotly
from ..charts.stored import stored_trace
from ..charts.traces import View
from .board import Board


def to_chart(
    board: Board, key: str, names: list[str], view: View, group: str | None, lineage: bool
) -> dict[str, Any]:
    """A run that is alone shows all its ranks or folds. Among others, it shows its leading ones."""
    assert board.stored
    rows = {name: board.rows[name] for name in names if key in board.rows[name].metrics}
    is_alone, room = len(rows) == 1 and not group, limits.TAB_CURVES
    family = Family(board.stored, reach_out=False) if lineage else None
    lines: dict[str, list[Drawn]] = {}
    notes = []
    for name, row in rows.items():
        pieces = family.lineage(row.run) if family else {}
        colour, dash = style(board.numbers[name])
        folders = row.metrics[key].folders if is_alone else row.metrics[key].leading()
        if len(folders) > room:
            notes.append(f"Only {limits.TAB_CURVES} curves are drawn. Tick fewer runs")
        for index, run in enumerate(folders[:room]):
            own = pieces.get(run.sub_run)
            if trace := stored_trace(
                board.curves, run, row.metrics[key].key, view, pieces
            ):
                label = " ".join(filter(None, [board.labels[name], run.sub_run]))
                drawn = Drawn(label, colour, (dash + index) % DASHES, trace)
                lines.setdefault(name, []).append(drawn)
            if own and is_alone and not index:
                trials = [piece.logged_by for piece in own]
                steps = (b for a, b in zip([None, *trials], trials, strict=False) if a != b)
                notes.append("Weights from trial " + " \u2192 ".join(steps))
        if (room := room - len(folders)) < 0:
            break
    shown = (
        _grouped(board, lines, group, view) if group else [d for ds in lines.values() for d in ds]
    )
    figure = to_plotly(key, shown, view)
    figure["layout"]["showlegend"] = bool(group) or len(shown) <= limits.TAB_LEGEND
    if "range" in figure["layout"]["yaxis"]:
        notes.append('Some values are off the chart. Untick "Ignore outliers" to see them')
    return figure | {"note": ". ".join(notes) if shown else "None of the chosen runs has this key"}


def _grouped(board: Board, lines: dict[str, list[Drawn]], group: str, view: View) -> list[Drawn]:
    of = {name: Group((row.config.get(group, NO_VALUE),)) for name, row in board.rows.items()}
    groups = Groups([group], ((one, None) for one in of.values()))
    members = ((of[name], drawn.trace) for name, own in lines.items() for drawn in own)
    combined = groups.combine(members, "std", view).items()
    return [Drawn(groups.labels[number], *style(number), trace) for number, trace in combined]
