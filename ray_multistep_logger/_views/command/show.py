"""`multistep show`: which runs and keys answer the question, once or again and again."""

import json
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from ..._base import limits
from ..._base.trouble import some_of
from ..._files.logs import Spill
from ..._files.reader import Reading
from ..._reading.keys import choose_keys, describe_missing, is_shown_unasked
from ..._reading.overview import Row, keys_by_name, rank, to_rows
from ..._reading.runs import StoredRuns
from ..._reading.sources import describe_no_files
from ..charts.stored import StoredTraces
from .progress import read
from .screen import Answer, Screen
from .text import printable


class Question(NamedTuple):
    patterns: list[str] | None
    rank_by: str | None
    highest_first: bool


def show(paths: Sequence[str], question: Question, *, watch: bool, as_json: bool) -> None:
    stored, console, traces = (
        read(paths, Reading(lambda key: not as_json, Spill())),
        Console(),
        StoredTraces(),
    )
    if as_json:
        return print(
            json.dumps(_to_json(_answer(stored, paths, question)), indent=1, allow_nan=False)
        )
    if not watch:
        return console.print(Screen(_answer(stored, paths, question), traces, console).render())

    def render() -> RenderableType:
        try:
            return Screen(_answer(stored, paths, question), traces, console, watching=True).render()
        except ValueError as error:  # the trials may not have logged it yet
            return Text(f"Waiting, because {printable(str(error))}")

    with Live(render(), console=console, auto_refresh=False) as live:
        while True:
            if not console.is_terminal:
                console.print(live.renderable, "")
            time.sleep(limits.WATCH_EVERY)
            try:
                stored.refresh()
                live.update(render(), refresh=True)
            except OSError as error:
                live.update(Text(f"Trying again, because {printable(str(error))}"), refresh=True)


def _answer(stored: StoredRuns, paths: Sequence[str], question: Question) -> Answer:
    if not (rows := to_rows(stored)):
        raise ValueError(describe_no_files(paths))
    keys = keys_by_name(rows)

    def named(pattern: str) -> list[str]:
        """A sub-run's key can be typed with or without the sub-run."""
        bare = choose_keys(set(keys.values()), [pattern])
        if not (
            names := choose_keys(keys, [pattern]) or sorted(n for n in keys if keys[n] in bare)
        ):
            raise ValueError(describe_missing(keys, [pattern]))
        return names

    first, caption = [], ""
    if question.rank_by is not None:
        if len(first := named(question.rank_by)) > 1:
            raise ValueError(f"{question.rank_by!r} could be any of {some_of(first)}. Rank by one.")
        rows = rank(rows, first[0], highest_first=question.highest_first)
        caption = f"{'Highest' if question.highest_first else 'Lowest'} {first[0]} first."
    asked = list(dict.fromkeys(first + [n for p in question.patterns or () for n in named(p)]))
    others = [name for name in keys if is_shown_unasked(keys[name]) and name not in asked]
    return Answer(rows, asked, [] if question.patterns else others, caption)


def _to_json(answer: Answer) -> Any:
    def number(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    def describe(row: Row) -> dict[str, Any]:
        metrics = {
            name: row.metrics[name] for name in answer.asked + answer.others if name in row.metrics
        }
        sub_runs: dict[str, dict[str, Any]] = {}
        for metric in metrics.values():
            for run in [run for run in metric.folders if run.sub_run]:
                sub_runs.setdefault(run.sub_run, {})[metric.key] = number(
                    run.folder.lasts[metric.key].value
                )
        return {
            "run": row.run.name,
            "status": row.status,
            "diverged": row.has_diverged(),
            "last_point_time": row.last_time,
            "config": row.config,
            "last": {name: number(metric.value()) for name, metric in metrics.items()},
            "sub_runs": sub_runs,
            "alerts": [{name: number(value) for name, value in a.items()} for a in row.alerts],
        }

    return list(map(describe, answer.rows))
