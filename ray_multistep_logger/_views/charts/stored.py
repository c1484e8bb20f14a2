"""Traces of stored curves, which are kept and brought up to date as their folders grow."""

from collections import OrderedDict

from ..._base import limits
from ..._reading.curves import Curve
from ..._reading.lineage import Piece, restarts_of
from ..._reading.run import StoredRun
from .traces import Line, Trace, View, cells_in_view, to_trace


class StoredTraces:
    def __init__(self) -> None:
        self._curves: OrderedDict[object, Curve] = OrderedDict()  # the last used come last
        self._bins = 0  # of all those

    def trace(
        self, run: StoredRun, key: str, view: View, pieces: list[Piece] | None = None
    ) -> Trace | None:
        """`pieces` are those of a lineage. Give None for a key that has no point."""
        pieces = pieces or [Piece(run.folder, "")]
        spans = [span for piece in pieces if (span := piece.span(key))]
        if not any(span.size() for span in spans):
            return None
        curve = self._curves.pop(identity := tuple(spans), None) or Curve(spans)
        self._bins -= len(curve.bins.points)
        self._curves[identity] = curve.update()
        self._bins += len(curve.bins.points)
        while self._bins + _CURVE * len(self._curves) > limits.KEPT_BINS and len(self._curves) > 1:
            self._bins -= len(self._curves.popitem(last=False)[1].bins.points)
        restarts = restarts_of(run, pieces)
        folders = [p.folder for p in pieces] + [r.folder for r in run.owner.members.values()]
        began = min(folder.began for folder in folders)
        rewinds = curve.rewinds if restarts is None else []
        cells = cells_in_view(curve, began, view)
        return to_trace(Line(cells, key, began, restarts or [], rewinds, run.alert_marks()), view)


_CURVE = 30  # a curve's own objects take as much memory as so many bins
