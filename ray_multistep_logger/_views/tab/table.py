"""The table of runs, as JSON."""

import math
import time
from typing import Any

from ..._base import limits
from ..._reading.keys import is_shown_unasked
from ..._reading.names import natural_order
from ..._reading.overview import Row, differing, keys_by_name
from ..._reading.ranking import Ranking
from ..charts.legends import style
from .board import Board

_TROUBLE_FIRST = ["failed", "interrupted", "running", "paused", "finished"]


def to_table(board: Board, columns: list[str], sort: str, descending: bool) -> dict[str, Any]:
    """`columns` are the keys whose last values are wanted."""
    rows = list(board.rows.values())
    names = {row.run: name for name, row in board.rows.items()}
    keys = keys_by_name(rows)
    numbers = {name: number for number, name in enumerate(keys)}
    key_sets: dict[tuple[int, ...], int] = {}  # the runs of a sweep mostly share one
    runs = []
    for row in _sorted(board, rows, sort, descending):
        key_set = key_sets.setdefault(
            tuple(sorted(map(numbers.__getitem__, row.metrics))), len(key_sets)
        )
        runs.append(_describe(board, names[row.run], row, columns) | {"keySet": key_set})
    return {
        "keySets": list(key_sets),
        "keys": list(keys),
        "unasked": [name for name in keys if not is_shown_unasked(keys[name])],
        "configs": differing(rows),
        "columns": columns,
        "runs": runs,
        "mostRuns": limits.TAB_RUNS,  # in one chart
    }


def _describe(board: Board, name: str, row: Row, columns: list[str]) -> dict[str, Any]:
    colour, dash = style(board.numbers[name])
    files = (file for run in row.run.members.values() for file in run.folder.files.values())
    return {
        "name": name,
        "label": board.labels[name],
        "colour": colour,
        "dash": dash,
        "status": row.status,
        "diverged": bool(row.not_finite()),
        "age": row.last_time and time.time() - row.last_time,
        "config": [[key, str(value)] for key, value in row.config.items()],
        "values": [_to_json(row.value(key)) for key in columns],
        "alerts": len(row.alerts),
        "bytes": sum(file.taken for file in files),  # a chart is fetched again when this changes
    }


def _to_json(value: float | None) -> float | str | None:
    return value if value is None or math.isfinite(value) else str(value)


def _sorted(board: Board, rows: list[Row], sort: str, descending: bool) -> list[Row]:
    """`sort` is "run", "status", "age", "key:<key>" or "config:<name>"."""
    kind, _, name = sort.partition(":")
    if kind == "key":
        return [one.row for one in Ranking(name, descending, True).rank(rows, board.curves)]

    def place(row: Row) -> Any:
        if kind == "config":
            value = row.config.get(name, "")
            return isinstance(value, str), value
        if kind == "status":
            return not row.alerts, [*_TROUBLE_FIRST, row.status].index(row.status)
        return -(row.last_time or 0) if kind == "age" else natural_order(row.run.name)

    return sorted(rows, key=place, reverse=descending)
