"""`mark_checkpoint`, and finding the mark that `resume=` means."""

import os
from typing import Any

import numpy as np

from ..._base import checks
from ..._base.credentials import without_credentials
from ..._base.messages import POINTS, CheckpointReached
from ..._base.trouble import some_of, warn
from ..._files.location import Location
from ..._files.logs import ROW
from ..._recording import router
from ..._runs.checkpoints import Checkpoint
from ..._runs.driver import Driver
from ..._runs.journal.marks import FOUND_BY, Curves, Mark
from ..._runs.mark_files import stored_marks


def mark_checkpoint(name: str | os.PathLike[str], *, step: Any = None) -> None:
    """Say that the program is about to save a checkpoint, which `log_to(resume=name)` can resume.

    When it returns, every point that any process of the block has logged is in storage. In a trial
    or a Train worker it does nothing, because Ray's checkpoints have marks.

    Args:
        name: The checkpoint's path, or any text.
        step: Points at this step belong to the checkpoint, even if they are logged just after this
            call. By default it is that of `set_step`.
    """
    typed = to_text(name, "a checkpoint's name")
    step = None if step is None else checks.to_step("mark_checkpoint", step)
    recorder = router.scope().recorder
    if not recorder.refuses() and recorder.mark:
        steps = recorder.buffer.steps_now() if step is None else {"": step}
        recorder.mark(CheckpointReached(to_whole_name(typed), steps, without_credentials(typed)))


def to_text(name: object, what: str) -> str:
    text = os.fspath(name) if isinstance(name, os.PathLike) else name
    if not isinstance(text, str):
        raise TypeError(f"{what} must be text or a path, got {checks.describe(name)}")
    if not text.strip() or "\0" in text:
        raise ValueError(f"{what} must be text or a path, got {text!r}")
    return text


def to_whole_name(text: str) -> str:
    """Give the same for every spelling of one path."""
    if "://" in text:
        return without_credentials(text).rstrip("/")
    return os.path.realpath(os.path.expanduser(text))


def ways_to_find(reached: CheckpointReached, home: Location) -> dict[str, str | None]:
    return {"typed": reached.typed, "path": _from_run(str(reached.checkpoint), home)}


def _from_run(name: str, home: Location) -> str | None:
    is_here = home.remote is None and "://" not in name
    return os.path.relpath(name, os.path.realpath(home.path)) if is_here else None


def find_checkpoint(driver: Driver, typed: str) -> Checkpoint:
    """A relative name also finds the latest that ends with it, as from another directory.

    A run's folder may have been moved together with its checkpoints.
    """
    if driver.mark_files(driver.home).find(whole := to_whole_name(typed)):
        return Checkpoint(whole)
    marks = driver.store.fetch(lambda: stored_marks(driver.home)) or {}
    names = sorted(marks, key=lambda name: marks[name].at, reverse=True)
    ways = {name: marks[name].states.get(FOUND_BY, {}).get("path") for name in names}
    same = [name for name in names if name.endswith(os.sep + os.path.normpath(typed))]
    if same := same or [n for n in names if ways[n] and ways[n] == _from_run(whole, driver.home)]:
        return Checkpoint(same[0])
    shown = [name.removeprefix(os.path.realpath(".") + os.sep) for name in names]
    warn(
        f"resume={without_credentials(typed)!r} has no mark in {driver.home.path}, which has "
        f"{some_of(shown) or 'none'}. So no curve is cut back to that checkpoint."
    )
    return Checkpoint(whole)


def read_history(folder: Location, mark: Mark) -> Curves:
    """Give the whole curves that led to a mark, though they may be hidden."""
    from ..._files.reader import Reading
    from ..._reading.curves import survives
    from ..._reading.lineage import Family
    from ..._reading.runs import StoredRuns
    from ..._reading.sources import Source

    stored = StoredRuns([Source("", folder, folder)], Reading(lambda key: True)).refresh()
    history: Curves = {}
    if "." not in stored.runs:
        return history
    lineage = Family(stored, reach_out=False).lineage(stored.runs["."], mark.at, mark.steps)
    for sub_run, keys in mark.curves.items():
        for key, last in keys.items():
            if isinstance(last, bytes):
                spans = filter(None, (piece.span(key) for piece in lineage.get(sub_run, ())))
                parts = (p for s in spans for p in s.log.parts(s.start, s.start + s.size()))
                rows = np.frombuffer(b"".join(parts), ROW)[["time", "step", "value"]]
                points = np.append(rows.astype(POINTS), np.frombuffer(last, POINTS))
                history.setdefault(sub_run, {})[key] = points[survives(points["step"])].tobytes()
    return history


def mark_if_in_a_block(name: str | os.PathLike[str]) -> None:
    """For an adapter, which may as well be in a trial, or in no run at all."""
    if router.scope().recorder.mark:
        mark_checkpoint(name)
