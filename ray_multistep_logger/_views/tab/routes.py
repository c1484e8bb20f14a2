"""The tab's requests. They only read, and they name runs and keys, never paths."""

import json
import math
import re
from pathlib import Path
from typing import Any

from werkzeug import Request, Response

from ..._base import limits
from ..._base.credentials import redact
from ..._reading.meaning import is_higher_better
from ..._reading.ranking import Ranking
from ..charts.groups import EXPERIMENT
from ..charts.legends import DASHES
from ..charts.plotly_figure import find_plotly
from ..charts.traces import View
from ..charts.x_axis import STEP
from ..wording import to_texts
from .board import Board
from .chart import Chart, to_figure
from .listing import Entry
from .query import Query
from .table import to_table
from .texts import to_text
from .traces import Traces

_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/plain"}


class Routes:
    def __init__(self, logdir: str, logdir_spec: str) -> None:
        self._board = Board(logdir, logdir_spec)
        files = [*Path(__file__).with_name("static").iterdir(), find_plotly()]
        self._files = {file.name: file for file in files if file}
        self._questions = {"runs": self._runs, "chart": self._chart, "best": self._best}
        self._questions |= {"alerts": self._alerts, "text": self._text}

    def answer(self, environ: Any) -> Response:
        request = Request(environ)
        route = request.path.rpartition("/plugin/multistep/")[2]
        if request.method not in ("GET", "HEAD"):
            return _respond(f"{request.method} is not allowed: the tab only reads.", 405)
        if route in self._questions:
            try:
                answer = self._questions[route](Query(request.args))
            except ValueError as error:
                return _respond(str(error), 400)
            except OSError as error:
                return _respond(redact(f"The checkpoints cannot be read. {error}", []), 503)
            return _respond(json.dumps(answer, allow_nan=False), 200, "application/json")
        if not (file := self._files.get(route.removeprefix("static/"))):
            return _respond("There is no such file.", 404)
        return _respond(file.read_bytes(), 200, _TYPES[file.suffix])

    def _runs(self, query: Query) -> dict[str, Any]:
        """With `known`, it answers at once from what has been read."""
        keys, sort = query.several("column", limits.TAB_TABLE_KEYS), query.text("sort", "run")
        board, ranking, reverse = self._board, _ranking(query), query.flag("reverse")
        if not (query.flag("known") and board.listing.entries):
            board.catch_up()
        state = {"loading": board.loading(), "failure": board.failure, "missing": board.missing}
        state |= {"folder": board.folder, "problems": board.listing.problems}
        with board.lock:
            return state | to_table(board, keys, sort, ranking, reverse=reverse)

    def _chart(self, query: Query) -> dict[str, Any]:
        view, names, board = _view(query), query.several("key", DASHES) or [""], self._board
        entries, listing = self._entries(query.several("run", limits.TAB_RUNS)), board.listing
        if unknown := [name for name in names if name not in listing.keys]:
            raise ValueError(f"key: no run has a scalar named {unknown[0]!r}.")
        configs = (entry.row.config for entry in listing.entries.values())
        group = query.text("group")
        if group not in ("", EXPERIMENT) and not any(group in config for config in configs):
            raise ValueError(f"group: no run's config has {group!r}.")
        chart = Chart(names, entries, view, group, query.flag("statistics"))
        marked = entries if query.flag("checkpoints") and not group else []
        checkpoints = {entry.id: board.checkpoints(entry) for entry in marked}
        with board.lock:
            traces = Traces(
                board, view, checkpoints, _ranking(query), lineage=query.flag("lineage")
            )
            return to_figure(chart, listing, traces)

    def _best(self, query: Query) -> dict[str, Any]:
        """Name a run's best checkpoint for the ranked key, and say if its best value is luck."""
        entry, ranking, board = self._entry(query), _ranking(query), self._board
        if not ranking or not (metric := entry.row.metrics.get(ranking.name)):
            raise ValueError("sort must be a key that the run has.")
        path, best = ranking.best_checkpoint(metric, board.checkpoints(entry)) or (None, None)
        with board.lock:
            luck = ranking.describe_luck(ranking.rank([entry.row], board.curves)[0], board.curves)
        sentence = best and (
            f"The best checkpoint of {entry.label} has {ranking.name} {to_texts([best.value])[0]}, "
            f"from step {best.step:,}:"
        )
        return {"sentence": sentence, "path": path, "luck": luck}

    def _alerts(self, query: Query) -> dict[str, Any]:
        """Their stacks are too long to be in the table, which is fetched every few seconds."""
        fields, alerts = ("message", "stacks", "wall_time"), self._entry(query).row.alerts
        return {"alerts": [{field: alert[field] for field in fields} for alert in alerts]}

    def _text(self, query: Query) -> dict[str, Any]:
        entry, step = self._entry(query), query.number("step", math.inf)
        assert self._board.stored
        with self._board.lock:
            return to_text(self._board.stored.reading, entry, query.text("key"), step)

    def _entry(self, query: Query) -> Entry:
        return self._entries([query.text("run")])[0]

    def _entries(self, ids: list[str]) -> list[Entry]:
        if not self._board.listing.entries:  # TensorBoard has been started again under an open page
            self._board.catch_up()
        entries = self._board.listing.entries
        if unknown := [one for one in ids if one not in entries]:
            raise ValueError(f"run: there is no run with the id {unknown[0]!r}.")
        return [entries[one] for one in ids]


def _view(query: Query) -> View:
    view = View(
        x=query.text("x", STEP),
        smoothing=query.number("smoothing", 0, 0, limits.TAB_SMOOTHING),
        log_scale=query.flag("log"),
        log_x=query.flag("logX"),
        columns=int(query.number("columns", 500, 1, limits.PLOT_COLUMNS)),
        start=query.number("start", -math.inf),
        stop=query.number("stop", math.inf),
        fit_below=limits.FLAT_SHARE * query.flag("fit"),
    )
    if view.span()[0] >= view.stop:
        raise ValueError("start must be below stop.")
    return view


def _ranking(query: Query) -> Ranking | None:
    """A key's name says which end is the better one, and `reverse` asks for the other."""
    if not re.fullmatch(
        "run|status|age|step|(key|config):.*", sort := query.text("sort", "run"), re.DOTALL
    ):
        raise ValueError("sort must be run, status, age, step, key:<key> or config:<name>.")
    kind, _, name = sort.partition(":")
    highest_first = is_higher_better(name) != query.flag("reverse")
    return Ranking(name, highest_first, query.flag("last")) if kind == "key" else None


def _respond(body: str | bytes, status: int, kind: str = "text/plain") -> Response:
    """TensorBoard warns of a 304, which has no content type, so nothing is cached."""
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return Response(body, status, headers, mimetype=kind)
