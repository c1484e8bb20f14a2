"""What ranks pass to `ray.train.report`, and the count that it is plotted against."""

import json
import numbers
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .. import _limits
from .._batch import SCALAR, Column, pack_point
from .._recording import checks

_FILE = "multistep_reports.json"


def report_columns(metrics: Mapping[Any, Any], step: int) -> list[Column]:
    now = time.time()
    columns: list[Column] = []
    for name, value in _numbers(metrics, "ray/train", 0):
        with suppress(TypeError, ValueError):  # a report may hold anything
            key = checks.to_key(name)
            columns.append(("", key, SCALAR, pack_point(now, step, checks.to_value(key, value))))
    return columns


def _numbers(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping) and depth < _limits.NESTING:
        for child_name, child in value.items():
            yield from _numbers(child, f"{name}/{child_name}", depth + 1)
    elif isinstance(value, (numbers.Real, np.generic, np.ndarray)):
        yield name, value


class ReportCount:
    """Goes back with training: a restart continues from the count at the last checkpoint.

    Ray's own count does not, so that count is saved in the run's folder, for a resumed run.
    """

    def __init__(self, filesystem: Any, folder: str, snapshot: str) -> None:
        self.count = 0
        self._at_checkpoint = 0
        self._filesystem = filesystem
        self._path = f"{folder}/{_FILE}"
        with suppress(OSError, ValueError):
            self._load(snapshot)

    @property
    def has_checkpoint(self) -> bool:
        return self._at_checkpoint > 0

    def rewind(self) -> None:
        self.count = self._at_checkpoint

    def add(self, *, with_checkpoint: bool) -> None:
        self.count += 1
        if with_checkpoint:
            self._at_checkpoint = self.count
            # Ray has just written its own state to this folder, and fails if it cannot.
            self._save()

    def _load(self, snapshot: str) -> None:
        if self._filesystem.get_file_info(snapshot).is_file:
            with self._filesystem.open_input_stream(self._path) as source:
                self._at_checkpoint = int(json.loads(source.read())["reports_at_checkpoint"])

    def _save(self) -> None:
        with self._filesystem.open_output_stream(self._path) as sink:
            sink.write(json.dumps({"reports_at_checkpoint": self._at_checkpoint}).encode())
