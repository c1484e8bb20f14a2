"""Traces of stored curves."""

from collections.abc import Callable

import numpy as np

from ..._reading.curves import Curve, Curves
from ..._reading.lineage import Piece, restarts_of
from ..._reading.run import StoredRun
from .traces import Line, Trace, View, cells_in_view, to_trace
from .x_axis import STEP, TIME, Axis

Lineage = Callable[[StoredRun], list[Piece] | None]


def stored_trace(
    curves: Curves, run: StoredRun, key: str, view: View, lineage: Lineage = lambda run: None
) -> Trace | None:
    """Give None for a key that has no point there. It may raise `NoAxis`."""

    def curve_of(holder: StoredRun, name: str) -> Curve | None:
        pieces = lineage(holder) or [Piece(holder.folder, "")]
        spans = [span for piece in pieces if (span := piece.span(name))]
        return curves.get(spans) if any(span.size() for span in spans) else None

    if (curve := curve_of(run, key)) is None:
        return None
    pieces, axis = lineage(run) or [Piece(run.folder, "")], Axis()
    if view.x == TIME:
        folders = [p.folder for p in pieces] + [r.folder for r in run.owner.members.values()]
        axis = Axis(min(folder.began for folder in folders))
    elif view.x != STEP:
        found = (curve_of(holder, view.x) for holder in run.and_above())
        axis = _key_axis(next(filter(None, found), None), view)
    restarts = restarts_of(run, pieces)
    rewinds = curve.rewinds if restarts is None else []
    cells = cells_in_view(curve, axis, view)
    return to_trace(Line(cells, key, axis, restarts or [], rewinds, run.alert_marks()), view)


def _key_axis(curve: Curve | None, view: View) -> Axis:
    """It is exact at the ends of the curve's bins, and inside those wider than a column."""
    if curve is None:
        return Axis.of_key(view.x, None, None)
    if Axis not in curve.memo:
        curve.memo[Axis] = Axis.of_key(view.x, curve.bins, curve.falls_at)
    coarse: Axis = curve.memo[Axis]
    cells = cells_in_view(curve, coarse, view)
    if not cells.finite.any():
        return coarse
    _, steps, values = Axis.of_key(view.x, cells, None)
    assert steps is not None and values is not None and coarse.steps is not None
    before, after = (
        coarse.steps.searchsorted(steps[0]),
        coarse.steps.searchsorted(steps[-1], "right"),
    )
    pairs = (coarse.steps, steps), (np.asarray(coarse.values), values)
    return Axis(None, *(np.concatenate([old[:before], new, old[after:]]) for old, new in pairs))
