"""Where a logging call lands, and the checks that need to know a run's earlier calls."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._trouble import warn, warn_once
from .checks import STEP_LIMIT

MAX_KEYS = 100_000


class Track(bytearray):
    """One key of one run: its unsent scalars, packed, and what is known about it."""

    __slots__ = ("kind", "last_step", "warned")

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.last_step = -STEP_LIMIT - 1
        self.warned = kind == "hparams"  # these have no step


class Recorder:
    """Takes checked arguments. `sub_run` is "" except for a `SummaryWriter`'s points."""

    def __init__(self) -> None:
        # The scalar keys that `log()` may append to without calling us.
        self.open_tracks: dict[str, Track] = {}

    @property
    def address(self) -> Any:
        """How another process can log to this run, or None if it cannot."""
        return None

    def scalars(self, sub_run: str, values: dict[str, float], step: int, now: float) -> None:
        raise NotImplementedError

    def series(self, key: str, values: NDArray[Any], steps: NDArray[np.int64], now: float) -> None:
        raise NotImplementedError

    def item(
        self, sub_run: str, key: str, kind: str, value: Any, summary: bytes, step: int, now: float
    ) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Send what is buffered, waiting a bounded time."""


class Nowhere(Recorder):
    """Keeps nothing, and says why once, if given a reason."""

    def __init__(self, reason: str | None = None) -> None:
        super().__init__()
        self._reason = reason

    def discard(self, *_: Any) -> None:
        if self._reason:
            warn_once(self._reason, self._reason)

    scalars = series = item = discard  # type: ignore[assignment]


class Tracks:
    """The keys of one run. Each has one kind, and should have growing steps."""

    def __init__(self) -> None:
        self.by_name: dict[tuple[str, str], Track] = {}
        self._lock = threading.RLock()

    def claim(self, sub_run: str, keys: list[str], kind: str) -> list[Track]:
        """Give the track of every key, or raise and change nothing."""
        with self._lock:
            found = [self.by_name.get((sub_run, key)) for key in keys]
            room = MAX_KEYS - len(self.by_name)
            for key, track in zip(keys, found, strict=True):
                if track is None:
                    room -= 1
                    if room < 0:
                        raise ValueError(
                            f"key {key!r} is one more than the {MAX_KEYS:,} that a run can have. "
                            "Is the step part of the key? Pass it as the step instead"
                        )
                elif track.kind != kind:
                    raise ValueError(
                        f"key {key!r} was logged as {track.kind} and now as {kind}, "
                        "and TensorBoard would show neither. Give each kind its own key"
                    )
            return [
                self.by_name.setdefault((sub_run, key), Track(kind)) if track is None else track
                for key, track in zip(keys, found, strict=True)
            ]


def advance(track: Track, key: str, step: int) -> None:
    """Note a key's next step, and warn the first time that it fails to grow."""
    last_step, track.last_step = track.last_step, step
    if step <= last_step and not track.warned:
        track.warned = True
        warn(
            f"key {key!r}: step {step} came after step {last_step}. The point is written, but "
            f"TensorBoard will hide this key's earlier points from step {step} on. Use a step "
            "that keeps growing, such as the number of batches since training began."
        )


def advance_through(track: Track, key: str, steps: NDArray[np.int64]) -> None:
    advance(track, key, int(steps[0]))
    for index in np.flatnonzero(steps[1:] <= steps[:-1])[:1]:
        track.last_step = int(steps[index])
        advance(track, key, int(steps[index + 1]))
    track.last_step = int(steps[-1])
