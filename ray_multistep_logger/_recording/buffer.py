"""A run's unsent points, and the thread that keeps them moving."""

import math
import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._batch import POINT, POINTS, Column, pack_point
from .._trouble import Trouble
from .recorder import Recorder, Tracks, advance, advance_through

SEND_EARLY = 8 << 20
"""Bytes at which points leave without waiting for a result or the live interval."""

TICK = 0.2


class Buffer(Recorder):
    """Subclasses say where the points go, in `_send`.

    A scalar is added by one append to its key's track, and taken by cutting off the track's head.
    Each is atomic, so `log()` needs no lock.
    """

    def __init__(self, live_interval: float | None) -> None:
        super().__init__()
        self._live_interval = live_interval
        self._trouble = Trouble()
        self._tracks = Tracks()
        self._items: list[Column] = []
        self._added = 0  # bytes since the last take, less those that `log()` appended itself
        self._crowded = False
        self._sent_at = time.monotonic()  # everything logged before this has left
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="multistep-live", daemon=True)

    def scalars(self, sub_run: str, values: dict[str, float], step: int, now: float) -> None:
        tracks = self._tracks.claim(sub_run, list(values), "scalar")
        for (key, value), track in zip(values.items(), tracks, strict=True):
            advance(track, key, step)
            try:
                track += POINT.pack(now, step, value)
            except OverflowError:
                self._warn_too_large(key, value)
                track += pack_point(now, step, value)
            if not sub_run:
                self.open_tracks[key] = track
        self._after_call(len(tracks) * POINT.size)

    def series(self, key: str, values: NDArray[Any], steps: NDArray[np.int64], now: float) -> None:
        [track] = self._tracks.claim("", [key], "scalar")
        advance_through(track, key, steps)
        points = np.empty(len(steps), POINTS)
        points["time"], points["step"] = now, steps
        with np.errstate(over="ignore"):
            points["value"] = values
        infinite = values[np.isinf(points["value"])]
        for value in infinite[np.isfinite(infinite)][:1]:
            self._warn_too_large(key, value)
        track += points.view(np.uint8).data
        self._after_call(points.nbytes)

    def item(
        self, sub_run: str, key: str, kind: str, value: Any, summary: bytes, step: int, now: float
    ) -> None:
        [track] = self._tracks.claim(sub_run, [key], kind)
        advance(track, key, step)
        self._items.append((sub_run, key, (step, now, summary)))
        self._after_call(len(summary))

    def flush(self) -> None:
        self._send()

    def start(self) -> None:
        self._thread.start()

    def _stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout=1)

    def _take(self) -> list[Column]:
        """Empty the buffer. One thread at a time, while any number go on logging."""
        self._added = 0
        columns: list[Column] = []
        for (sub_run, key), track in self._tracks.by_name.copy().items():
            if track:
                data = bytes(track)
                del track[: len(data)]
                columns.append((sub_run, key, data))
        items = self._items[:]
        del self._items[: len(items)]
        return columns + items

    def _send(self) -> bool:
        """Pass on everything, and tell whether that worked."""
        raise NotImplementedError

    def _make_room(self) -> None:
        """Called in a logging thread when much is unsent, and may hold that thread back."""
        self._send()

    def _size(self) -> int:
        return max(self._added, sum(map(len, self._tracks.by_name.copy().values())))

    def _after_call(self, added: int) -> None:
        self._added += added
        if self._crowded or self._added > SEND_EARLY:
            self._crowded = False
            self._make_room()

    def _warn_too_large(self, key: str, value: float) -> None:
        self._trouble.warn_once(
            ("too large", key),
            f"key {key!r}: a value of {value:.3g} is too large for TensorBoard's float32, "
            "and is written as infinity.",
        )

    def _run(self) -> None:
        while not self._stopped.wait(min(TICK, (self._live_interval or math.inf) / 4)):
            self._tick()

    def _tick(self) -> None:
        now = time.monotonic()
        crowded = self._size() > SEND_EARLY
        if crowded:
            # `log()` counts no bytes. With no track open, its next call comes to `_after_call`.
            self._crowded = True
            self.open_tracks.clear()
        # Half of the interval is left for the rest of the way.
        if crowded or now - self._sent_at >= (self._live_interval or math.inf) / 2:
            self._sent_at = now
            self._send()
