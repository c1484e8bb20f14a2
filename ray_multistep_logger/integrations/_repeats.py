"""Lightning and transformers add `epoch` to every call, and may make several at one step."""

from collections.abc import Mapping
from typing import Any

from .._base.checks import to_scalars
from .._recording.scope import Scope


class WithoutRepeats:
    """Leaves out the points that are the same as their key's last. Pickled loggers name it.

    A key that ends in one of `timings` never gives the same value twice, so only its step counts.
    """

    def __init__(self, timings: tuple[str, ...] = ()) -> None:
        self._timings = timings

    def new(self, values: Mapping[str, Any], step: int, scope: Scope) -> dict[str, float]:
        scalars = to_scalars(values)
        points = {k: (step, None if k.endswith(self._timings) else v) for k, v in scalars.items()}
        new = {
            key: value
            for key, value in scalars.items()
            if scope.buffer.memo.get(key) != points[key]
        }
        scope.buffer.memo |= points
        return new
