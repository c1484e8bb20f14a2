"""The tab's requests. They only read, and they name runs and keys, never paths."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from werkzeug import Request, Response

from ..._base import limits
from ..charts.plotly_figure import find_plotly
from ..charts.traces import View
from .board import Board
from .chart import to_chart
from .table import to_table

_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/plain"}


class Routes:
    def __init__(self, logdir: str, logdir_spec: str) -> None:
        self._board = Board(logdir, logdir_spec)
        files = [*Path(__file__).with_name("static").iterdir(), find_plotly()]
        self._files = {file.name: file for file in files if file}
        self._questions = {"runs": self._runs, "chart": self._chart, "alerts": self._alerts}

    def answer(self, environ: Any) -> Response:
        request = Request(environ)
        route = request.path.rpartition("/plugin/multistep/")[2]
        if request.method not in ("GET", "HEAD"):
            return _respond(f"{request.method} is not allowed: the tab only reads.", 405)
        if route in self._questions:
            try:
                answer = self._questions[route](request.args)
            except ValueError as error:
                return _respond(str(error), 400)
            return _respond(json.dumps(answer, allow_nan=False), 200, "application/json")
        if not (file := self._files.get(route.removeprefix("static/"))):
            return _respond("There is no such file.", 404)
        response = _respond(file.read_bytes(), 200, _TYPES[file.suffix])
        response.add_etag()
        return response.make_conditional(request)

    def _runs(self, given: Any) -> dict[str, Any]:
        columns, board = _several(given, "column", limits.TAB_TABLE_KEYS), self._board
        sort, descending = given.get("sort", "run"), _flag(given, "descending")
        if not re.fullmatch("run|status|age|(key|config):.*", sort, re.DOTALL):
            raise ValueError("sort must be run, status, age, key:<key> or config:<name>.")
        if not board.catch_up():
            return {"loading": board.bytes_read / max(1, board.bytes_to_read)}
        with board.lock:
            state = {"folder": board.folder, "failure": board.failure}
            return (
                state
                | {"problems": list(board.problems)}
                | to_table(board, columns, sort, descending)
            )

    def _chart(self, given: Any) -> dict[str, Any]:
        names, board = _several(given, "run", limits.TAB_RUNS), self._board
        view = View(
            x="time" if _flag(given, "time") else "step",
            smoothing=_number(given, "smoothing", 0, 0, limits.TAB_SMOOTHING),
            log_scale=_flag(given, "log"),
            columns=int(_number(given, "columns", 500, 1, limits.PLOT_COLUMNS)),
            start=_number(given, "start", -math.inf, -1e19, 1e19),
            stop=_number(given, "stop", math.inf, -1e19, 1e19),
            fit_below=limits.FLAT_SHARE * _flag(given, "fit"),
        )
        key, lineage = given.get("key"), _flag(given, "lineage")
        if view.start >= view.stop:
            raise ValueError("start must be below stop.")
        with self._holding(names):
            if not any(key in row.metrics for row in board.rows.values()):
                raise ValueError(f"key: no run has a scalar named {key!r}.")
            if (group := given.get("group")) and not any(
                group in row.config for row in board.rows.values()
            ):
                raise ValueError(f"group: no run's config has {group!r}.")
            return to_chart(board, key, names, view, group, lineage)

    def _alerts(self, given: Any) -> dict[str, Any]:
        """Their stacks are too long to be in the table, which is fetched every few seconds."""
        with self._holding([name := given.get("run")]):
            fields, alerts = ("message", "stacks", "wall_time"), self._board.rows[name].alerts
            return {"alerts": [{field: alert[field] for field in fields} for alert in alerts]}

    @contextmanager
    def _holding(self, names: list[str]) -> Iterator[None]:
        """Keep the board as it is, and check that it has these runs."""
        if not self._board.rows:  # TensorBoard has been started again under an open page
            self._board.catch_up()
        with self._board.lock:
            if unknown := [name for name in names if name not in self._board.rows]:
                raise ValueError(f"run: there is no run named {unknown[0]!r}.")
            yield


def _several(given: Any, name: str, most: int) -> list[str]:
    if len(values := given.getlist(name)) > most:
        raise ValueError(f"{name} is given {len(values):,} times, and the limit is {most}.")
    return list(dict.fromkeys(values))


def _flag(given: Any, name: str) -> bool:
    if (value := given.get(name, "false")) not in ("true", "false"):
        raise ValueError(f"{name} must be true or false.")
    return bool(value == "true")


def _number(given: Any, name: str, default: float, low: float, high: float) -> float:
    if name not in given:
        return default
    if not low <= (value := given.get(name, math.nan, type=float)) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}.")
    return float(value)


def _respond(body: str | bytes, status: int, kind: str = "text/plain") -> Response:
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}
    return Response(body, status, headers, mimetype=kind)
