"""One stored folder, and what its files say of the run that it belongs to."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from posixpath import dirname
from typing import Any

from .._base import hparams
from .._base.folders import below, join
from .._base.messages import is_system
from .._base.trouble import Trouble
from .._files import parsing
from .._files.reader import FolderReader, Last
from .._files.tree import CONFIG_FILE
from .sources import Source

RANK = re.compile(r"rank_\d+|all_ranks")
TIME = re.compile(r"\d{10}\.\d+")
"""The name of the folder that `add_hparams` makes."""


class StoredRun:
    """A trial, Train run or `log_to` block is the `owner` of its own folder and of its sub-runs."""

    def __init__(self, source: Source, path: str, folder: FolderReader) -> None:
        self.name = join(source.name, path) or "."
        self.source, self.path = source, path
        self.location = source.root.child(path)
        self.folder = folder
        self.parent: StoredRun | None = None  # the nearest above it
        self.owner = self
        self.members: dict[str, StoredRun] = {}  # of an owner, by sub-run. It is itself the first
        self.noted = [self]  # of an owner: itself, and the first rank of each Train run
        self.is_trial = False  # as Ray's own files show
        self._trouble = Trouble()
        self._params: tuple[int, dict[str, Any]] | None = None

    @property
    def sub_run(self) -> str:
        return below(self.owner.path, self.path) or ""

    def is_in_train_folder(self) -> bool:
        """Tell whether this is the folder `tensorboard` inside a Train run's own."""
        return "rank_0" in self.members and self.location.name() == "tensorboard"

    def notes(self, field: str) -> list[dict[str, Any]]:
        """Give the run's notes that have a field. A Train run's are in its first rank's folder."""
        return [note for run in self._noted() for _, note in run.folder.notes if field in note]

    def stored_status(self) -> str | None:
        """A trial's own status goes before that of a Train run inside it."""
        for run in self._noted():
            for _, note in reversed(run.folder.notes):
                if "status" in note:
                    return str(note["status"])
        return None

    def row_status(self) -> str | None:
        rows = (run.folder.row for run in self._noted())
        ends = (row[hparams.END] for row in rows if hparams.END in row)
        return next(map(parsing.row_status, ends), None)

    def alerts(self) -> list[dict[str, Any]]:
        """A Train run that is a sub-run of a trial has named its ranks from its own folder."""
        found = []
        for run in self._noted():
            for alert in (note["alert"] for _, note in run.folder.notes if "alert" in note):
                if alert["sub_run"] is not None:
                    alert = alert | {"sub_run": join(dirname(run.sub_run), alert["sub_run"])}
                found.append(alert)
        return sorted(found, key=lambda alert: alert["wall_time"])

    def alert_marks(self) -> list[tuple[str | None, int | None, float, str]]:
        """Give each alert's key if that is one of this folder's, its step, time and message."""
        return [
            (
                a["key"] if a["sub_run"] == self.sub_run else None,
                a["step"],
                a["wall_time"],
                a["message"],
            )
            for a in self.alerts()
        ]

    def restarts(self) -> list[float] | None:
        """Give their wall times. None means that they show only by what they have superseded."""
        starts = [note["at"] / 1e9 for note in self.notes("trial")]  # all that release 0.2 left
        noted = sorted(note["time"] for note in self.notes("restart"))
        return noted or (starts[1:] if starts else None)

    def lasts(self) -> Iterator[tuple[str, Last]]:
        """Give the last point of each curve of an owner. System metrics go on in a hang."""
        for member in self.members.values():
            yield from (pair for pair in member.folder.lasts.items() if not is_system(pair[0]))
            yield from (
                (k, last) for k, last in member.folder.item_lasts.items() if k not in _NO_CURVES
            )

    def span(self) -> tuple[float, float]:
        """Give the wall times at which an owner began and ended, as far as its files show."""
        times = [last.time for _, last in self.lasts()] + [n["time"] for n in self.notes("status")]
        times += [member.folder.began for member in self.members.values()]
        known = [at for at in times if 0 < at < 2**52] or [time.time()]
        return min(known), max(known)

    def raw_config(self) -> tuple[dict[str, Any], "StoredRun"]:
        """Give the config of the nearest folder from here up that has one, and that folder."""
        if self.source.config and self.parent:
            return self.parent.raw_config()
        if config := self.source.config or self._read_params():
            return config, self
        holders = [self] * (self is not self.owner.members.get("rank_0"))
        holders += [run for n, run in self.members.items() if n == "rank_0" or TIME.fullmatch(n)]
        for holder in holders:
            if hparams.START in holder.folder.row:
                return parsing.row_values(holder.folder.row[hparams.START]), self
        return self.parent.raw_config() if self.parent else ({}, self)

    def settings(self) -> list[hparams.Setting]:
        """Credentials are left out."""
        return hparams.settings_or_warn(self.raw_config()[0], self._trouble, hidden=[])

    def config(self) -> dict[str, hparams.Value]:
        return hparams.to_row(self.settings())

    def _noted(self) -> list["StoredRun"]:
        return self.owner.noted

    def _read_params(self) -> dict[str, Any]:
        """PBT changes the file as a trial starts again."""
        if self.is_trial and (not self._params or self._params[0] != len(self.notes("trial"))):
            with suppress(ValueError, TypeError, OSError):  # Ray may be writing it
                stored = dict(json.loads(self.location.child(CONFIG_FILE).read()))
                self._params = len(self.notes("trial")), stored
        return self._params[1] if self._params else {}


_NO_CURVES = {*hparams.ROW_TAGS, "_hparams_/experiment", "multistep/alerts"}
