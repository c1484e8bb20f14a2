"""Lightning and transformers add `epoch` to every call, and may make several at one step."""

from collections.abc import Mapping
from typing import Any

from .._recording.calls import log_dict
from .._recording.checks import to_scalars


class WithoutRepeats:
    """`log_dict`, less the points that are the same as their key's last.

    A key that ends in one of `timings` never gives the same value twice, so only its step counts.
    """

    def __init__(self, timings: tuple[str, ...] = ()) -> None:
        self._timings = timings
        self._last: dict[str, tuple[int, float | None]] = {}

    def log(self, values: Mapping[str, Any], step: int) -> None:
        scalars = to_scalars(values)
        points = {k: (step, None if k.endswith(self._timings) else v) for k, v in scalars.items()}
        log_dict({k: v for k, v in scalars.items() if self._last.get(k) != points[k]}, step)
        self._last |= points
