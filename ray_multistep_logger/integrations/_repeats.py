"""Lightning and transformers add `epoch` to every call, and may make several at one step."""

from collections.abc import Mapping
from typing import Any

from .._api import log_dict
from .._recording.checks import to_scalars


class WithoutRepeats:
    """`log_dict`, less the points that are the same as their key's last."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[int, float]] = {}

    def log(self, values: Mapping[str, Any], step: int) -> None:
        points = {key: (step, value) for key, value in to_scalars(values).items()}
        log_dict({key: p[1] for key, p in points.items() if self._last.get(key) != p}, step)
        self._last |= points
