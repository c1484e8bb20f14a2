"""Where a checked call lands: one sub-run of one recorder."""

import struct
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _limits
from .._batch import POINT, POINTS, ROW, SCALAR, join, pack_point
from .buffer import Track

if TYPE_CHECKING:
    from .recorder import Recorder

EXACT_POINT = struct.Struct("<dqd")
EXACT_POINTS = np.dtype([("time", "<f8"), ("step", "<i8"), ("value", "<f8")])
"""As `POINT` and `POINTS`, with the value at full precision."""


class Scope:
    def __init__(self, recorder: "Recorder", sub_run: str) -> None:
        self.recorder = recorder
        self.sub_run = sub_run
        # The scalar keys that `log` may append to without calling us.
        self.open_tracks: dict[str, Track] = {}

    def child(self, name: str) -> "Scope":
        return self.recorder.scope(join(self.sub_run, name))

    def scalars(self, values: dict[str, float], step: int, now: float) -> None:
        recorder = self.recorder
        if recorder.refuses():
            return
        tracks = recorder.buffer.claim(self.sub_run, values, SCALAR)
        pack = (EXACT_POINT if recorder.exact else POINT).pack
        for (key, value), track in zip(values.items(), tracks, strict=True):
            self._advance(track, step)
            try:
                track += pack(now, step, value)
            except OverflowError:
                self._warn_too_large(key, value)
                track += pack_point(now, step, value)
            if not (recorder.exact or recorder.eager):
                self.open_tracks[key] = track
        recorder.after_call(tracks, len(tracks) * POINT.size)

    def series(self, key: str, values: NDArray[Any], steps: NDArray[np.int64], now: float) -> None:
        if self.recorder.refuses():
            return
        [track] = self.recorder.buffer.claim(self.sub_run, [key], SCALAR)
        self._advance(track, int(steps[0]))
        for index in np.flatnonzero(steps[1:] <= steps[:-1])[:1]:
            self._warn_not_growing(key, int(steps[index + 1]), int(steps[index]))
        track.last_step = int(steps[-1])
        points = np.empty(len(steps), EXACT_POINTS if self.recorder.exact else POINTS)
        points["time"], points["step"] = now, steps
        with np.errstate(over="ignore"):
            points["value"] = values
        infinite = values[np.isinf(points["value"])]
        for value in infinite[np.isfinite(infinite)][:1]:
            self._warn_too_large(key, value)
        track += points.view(np.uint8).data
        self.recorder.after_call([track], points.nbytes)

    def item(self, key: str, kind: str, value: Any, summary: bytes, step: int, now: float) -> None:
        if self.recorder.refuses():
            return
        [track] = self.recorder.buffer.claim(self.sub_run, [key], kind)
        if kind != ROW:
            self._advance(track, step)
        data = value if self.recorder.exact else summary
        self.recorder.buffer.others.append((self.sub_run, key, kind, (step, now, data)))
        self.recorder.after_call([], len(summary) + _limits.OVERHEAD)

    def _advance(self, track: Track, step: int) -> None:
        last_step, track.last_step = track.last_step, step
        if step <= last_step:
            self._warn_not_growing(track.key, step, last_step)

    def _warn_not_growing(self, key: str, step: int, last_step: int) -> None:
        self.recorder.trouble.warn_once(
            ("step", self.sub_run, key),
            f"key {key!r}: step {step} came after step {last_step}. The point is written, but "
            f"TensorBoard will hide this key's earlier points from step {step} on. Use a step "
            "that keeps growing, such as the number of batches since training began.",
        )

    def _warn_too_large(self, key: str, value: float) -> None:
        self.recorder.trouble.warn_once(
            ("too large", key),
            f"key {key!r}: a value of {value:.3g} is too large for TensorBoard's float32, "
            "and is written as infinity.",
        )
