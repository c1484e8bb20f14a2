"""`multistep plot` and `multistep export`."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._base import limits
from ..._files.logs import Spill
from ..._files.reader import Reading
from ..._reading.keys import check_fits_a_figure, choose_keys, keys_to_show
from ..._reading.runs import StoredRuns
from .choosing import read_chosen
from .progress import tracking
from .text import count, printable


def plot(paths: Sequence[str], patterns: list[str] | None, output: str) -> None:
    from ..._reading.scalars import to_frame
    from ..charts.figure import draw_figure, require_matplotlib
    from ..charts.frames import to_charts
    from ..charts.page import require_plotly, to_page
    from ..charts.traces import View

    kind = _kind(output, ("png", "pdf", "svg", "html"), "-o takes a .png, .pdf, .svg or .html file")
    require_plotly() if kind == "html" else require_matplotlib()
    view = View(fit_below=limits.FLAT_SHARE)
    with _replacing(output) as file:
        stored, chosen = read_chosen(paths, patterns, Reading)
        check_fits_a_figure(keys := keys_to_show(stored.keys(), chosen), "--keys")
        charts = to_charts(to_frame(stored, keys, False, False, False), chosen, view, [], None)
        if kind == "html":
            file.write_text(to_page(charts, view), "utf-8", "backslashreplace")
        else:
            figure = draw_figure(charts, view, False)
            figure.savefig(file, format=kind, dpi=150)
    print(f"Wrote {count(len(keys), 'chart')} to {printable(output)}.")


def to_table(paths: Sequence[str], patterns: list[str] | None, to: str) -> None:
    from .tables import write_table

    kind = _kind(to, ("csv", "parquet"), "--to takes mlflow, wandb, FILE.csv or FILE.parquet")
    with _replacing(to) as file:
        stored, chosen = read_chosen(paths, patterns, lambda wanted: Reading(wanted, Spill()))
        with tracking("Writing") as track:
            points = write_table(stored, choose_keys(stored.keys(), chosen), file, kind, track)
    print(f"Wrote {count(points, 'point')} to {printable(to)}.")


def to_tracker(paths: Sequence[str], patterns: list[str] | None, tracker: Any, name: str) -> None:
    from ..._reading.export import export_runs

    stored, chosen = read_chosen(
        paths, patterns, lambda wanted: Reading(wanted, Spill(), items=True), StoredRuns.all_keys
    )
    try:
        with tracking("Sending") as track:
            points = export_runs(stored, [tracker], chosen, track)
    except Exception as error:
        cause = re.sub(r"\s+", " ", tracker._describe(error))
        raise OSError(f"the export stopped. Run it again to send the rest. {cause}") from error
    print(f"Sent {count(points, 'new point')} of {count(len(stored.owners()), 'run')} to {name}.")


def _kind(name: str, kinds: Sequence[str], rule: str) -> Any:
    if (kind := Path(name).suffix[1:].lower()) not in kinds or "://" in name:
        raise ValueError(f"{rule} on this machine, and not {name!r}")
    return kind


@contextmanager
def _replacing(name: str) -> Iterator[Path]:
    """A file of that name is either left as it was, or replaced by a whole one."""
    if not (file := Path(name).expanduser()).parent.is_dir():
        raise FileNotFoundError(f"cannot write {name}, because there is no folder {file.parent}")
    draft = file.with_name(f".multistep_{os.getpid()}{file.suffix}")
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
