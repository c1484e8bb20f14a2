"""Help for unit tests of code that logs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _current
from ._recording.recorder import Recorder, Tracks, advance, advance_through

__all__ = ["capture"]


class Point(NamedTuple):
    key: str
    value: Any
    step: int


@contextmanager
def capture() -> Iterator[list[Point]]:
    """Collect what any thread logs inside the block, as `(key, value, step)` named tuples.

    The list fills as the calls are made, in their order, and nothing is written anywhere. A
    scalar's value is a float at full precision, a text's is its string, and a histogram's or an
    image's is a numpy array. Wrong arguments raise as they would in a real run.
    """
    recorder = _Capture()
    with _current.use(recorder):
        yield recorder.points


class _Capture(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.points: list[Point] = []
        self._tracks = Tracks()

    def scalars(self, sub_run: str, values: dict[str, float], step: int, now: float) -> None:
        tracks = self._tracks.claim(sub_run, list(values), "scalar")
        for (key, value), track in zip(values.items(), tracks, strict=True):
            advance(track, key, step)
            self.points.append(Point(key, value, step))

    def series(self, key: str, values: NDArray[Any], steps: NDArray[np.int64], now: float) -> None:
        advance_through(self._tracks.claim("", [key], "scalar")[0], key, steps)
        pairs = zip(values.tolist(), steps.tolist(), strict=True)
        self.points += [Point(key, float(value), step) for value, step in pairs]

    def item(
        self, sub_run: str, key: str, kind: str, value: Any, summary: bytes, step: int, now: float
    ) -> None:
        advance(self._tracks.claim(sub_run, [key], kind)[0], key, step)
        self.points.append(Point(key, value.copy() if hasattr(value, "copy") else value, step))
