"""One curve's points, as an entry has them: packed scalars, or a list of items."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._batch import POINTS

Points = Any


def steps_of(points: Points) -> NDArray[np.int64]:
    if isinstance(points, bytes):
        return np.frombuffer(points, POINTS)["step"]
    return np.array([item[0] for item in points], np.int64)


def pick(points: Points, which: Any) -> Points:
    """`which` is anything that numpy takes as an index."""
    if isinstance(points, bytes):
        return np.frombuffer(points, POINTS)[which].tobytes()
    return [points[index] for index in np.arange(len(points))[which]]


def with_steps(points: Points, steps: NDArray[np.int64]) -> Points:
    if isinstance(points, bytes):
        array = np.frombuffer(points, POINTS).copy()
        array["step"] = steps
        return array.tobytes()
    return [(step, *item[1:]) for step, item in zip(steps.tolist(), points, strict=True)]
