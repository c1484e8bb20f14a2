"""Lays out what `multistep show` prints, within the terminal's size."""

import itertools
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from ..._base import limits
from ..._reading.names import natural_order
from ..._reading.overview import Row, differing, shown_name, trial_ids
from ..._reading.run import StoredRun
from ..charts.legends import short_names, shorten
from ..charts.stored import StoredTraces
from .curves import HEIGHT, draw_curves
from .text import count, printable, to_age, to_cell

_NAME, _CELL, _GAP = 22, 22, 2  # characters
_FEWEST_ROWS, _ALERTS = 5, 3
_STYLES = {"running": "green", "failed": "red", "paused": "yellow", "interrupted": "yellow"}


class Answer(NamedTuple):
    rows: list[Row]
    asked: list[str]  # keys that are never left out
    others: list[str]
    caption: str


class _Line(NamedTuple):
    label: str
    row: Row
    member: StoredRun | None = None  # a rank or fold, below its run's own line


class _Column(NamedTuple):
    name: str
    cells: list[str]
    is_number: bool = True

    def header(self) -> str:
        return printable(self.name).replace("/", "/\n")

    def width(self) -> int:
        return max(
            min(_CELL, max(map(cell_len, self.header().split("\n")))), *map(cell_len, self.cells)
        )


class Screen:
    """A terminal gets the runs that fit its height, and a pipe gets all."""

    def __init__(
        self, answer: Answer, traces: StoredTraces, console: Console, *, watching: bool = False
    ) -> None:
        self._answer, self._traces, self._console = answer, traces, console
        self._is_one_screen = watching and console.is_terminal
        self._left_out: list[str] = []
        names = [shown_name(row.run) for row in answer.rows]
        labels = trial_ids(names) or short_names(list(map(printable, names)), _NAME)
        self._labels = {row.run: label for row, label in zip(answer.rows, labels, strict=True)}

    def render(self) -> RenderableType:
        answer, height = self._answer, self._console.height
        statuses = Counter(row.status for row in answer.rows).most_common()
        tally = ", ".join(f"{number:,} {status}" for status, number in statuses)
        title = Text(
            printable(f"{count(len(answer.rows), 'run')}: {tally}. {answer.caption}".strip()),
            "bold",
        )
        alerts, keys = self._alerts(), (answer.asked or answer.others[:1])[: limits.PLOTTED_KEYS]
        room = height - len(alerts) - 8  # for the title, the header and what is left out
        if self._is_one_screen:
            keys = keys[: max(0, room - min(_FEWEST_ROWS, len(answer.rows))) // (HEIGHT + 1)]
        self._leave_out(len(answer.asked) - len(keys), "curve")
        room -= (HEIGHT + 1) * (len(keys) if self._is_one_screen else bool(keys))
        tables = self._tables(self._lines(max(room, _FEWEST_ROWS * (2 - self._is_one_screen))))
        curves = [
            draw_curves(key, self._curves_of(key), self._traces, self._console) for key in keys
        ]
        advice = "Choose with --keys, or see all runs with --json."
        left_out = [Text(f"Left out: {', '.join(self._left_out)}. {advice}", "dim")] * bool(
            self._left_out
        )
        return Group(title, *tables, *alerts, *left_out, *curves)

    def _leave_out(self, number: int, noun: str) -> None:
        self._left_out += [count(number, noun)] * (number > 0)

    def _lines(self, room: int) -> list[_Line]:
        rows, names = self._answer.rows, self._answer.asked + self._answer.others
        lines = []
        for row in rows:
            lines.append(_Line(self._labels[row.run], row))
            split = (row.metrics[name].folders for name in names if name in row.metrics)
            members = {
                run for folders in split if len(folders) > 1 for run in folders if run.sub_run
            }
            for member in sorted(members, key=lambda run: natural_order(run.sub_run)):
                lines.append(
                    _Line("  " + shorten(printable(member.sub_run), _NAME - 2), row, member)
                )
        if self._console.is_terminal and len(lines) > room:
            shown = (
                lines[:room] if len(rows) == 1 else [one for one in lines if not one.member][:room]
            )
            runs = sum(not line.member for line in shown)
            self._leave_out(len(rows) - runs, "run")
            self._leave_out(len(lines) - len(rows) - len(shown) + runs, "sub-run")
            return shown
        return lines

    def _tables(self, lines: list[_Line]) -> list[Table]:
        """Keys that were asked for go on in further tables. Other columns are left out."""
        answer, now = self._answer, time.time()

        def of_runs(name: str, cell: Callable[[Row], str], *, is_number: bool = False) -> _Column:
            return _Column(
                name, ["" if line.member else cell(line.row) for line in lines], is_number
            )

        def of_key(name: str) -> _Column:
            return _Column(name, [to_cell(_value(line, name)) for line in lines])

        def of_config(name: str) -> _Column:
            return of_runs(name, lambda row: shorten(to_cell(row.config.get(name)), 14))

        def width(columns: list[_Column]) -> int:
            return sum(column.width() + _GAP for column in columns) - _GAP

        run = _Column("run", [line.label for line in lines], False)
        first = [run, of_runs("status", lambda row: printable(row.status))]
        first += [
            of_runs(
                "age", lambda r: to_age(now - r.last_time) if r.last_time else "", is_number=True
            )
        ]
        troubles = [column for column in [of_runs("trouble", _trouble)] if any(column.cells)]
        configs: list[_Column] = []
        keys = list(map(of_key, answer.asked[:1]))
        names = differing(answer.rows)
        optional = itertools.zip_longest(names, answer.others)
        for config, key in optional:
            for chosen, column in (
                (configs, config and of_config(config)),
                (keys, key and of_key(key)),
            ):
                if (
                    column
                    and width([*first, *troubles, *configs, *keys, column]) <= self._console.width
                ):
                    chosen.append(column)
        self._leave_out(len(names) - len(configs), "config value")
        self._leave_out(len(answer.asked[:1] + answer.others) - len(keys), "key")
        tables = [[*first, *troubles, *configs, *keys]]
        for column in map(of_key, answer.asked[1:]):
            if width([*tables[-1], column]) > self._console.width:
                tables.append([run])
            tables[-1].append(column)
        return list(map(_to_table, tables))

    def _alerts(self) -> list[Text]:
        alerts = sorted(
            (row.alerts[-1] for row in self._answer.rows if row.alerts),
            key=lambda a: a["wall_time"],
        )
        shown = alerts[-_ALERTS:] if self._console.is_terminal else alerts
        self._leave_out(sum(len(row.alerts) for row in self._answer.rows) - len(shown), "alert")
        return [
            Text(
                f"Alert: {printable(a['message'])}",
                "red",
                no_wrap=self._is_one_screen,
                overflow="ellipsis" if self._is_one_screen else "fold",
            )
            for a in shown
        ]

    def _curves_of(self, name: str) -> list[tuple[str, StoredRun, str]]:
        """Give a label, a folder and a key for each run, or for each rank of the only run."""
        metrics = [(row.run, row.metrics[name]) for row in self._answer.rows if name in row.metrics]
        return [
            (f"{self._labels[owner]} {printable(run.sub_run)}".strip(), run, metric.key)
            for owner, metric in metrics
            for run in (metric.folders if len(metrics) == 1 else metric.leading()[:1])
        ]


def _value(line: _Line, name: str) -> float | None:
    metric = line.row.metrics.get(name)
    if line.member is None or metric is None:
        return line.row.value(name)
    return line.member.folder.lasts[metric.key].value if line.member in metric.folders else None


def _trouble(row: Row) -> str:
    return "diverged" if row.has_diverged() else count(len(row.alerts), "alert") * bool(row.alerts)


def _to_table(columns: list[_Column]) -> Table:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        justify: Any = "right" if column.is_number else "left"
        table.add_column(
            Text(column.header()), justify=justify, width=column.width(), overflow="fold"
        )
    for cells in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in cells))
    return table
