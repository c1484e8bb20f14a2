"""A recorder's unsent points.

A point is added by one append, and taken by cutting off the head of what it was appended to. Each
is atomic, so logging needs no lock, and a signal handler may log in the middle of a call.
"""

from collections.abc import Iterable

from .. import _limits
from .._batch import SCALAR, Column
from .checks import STEP_LIMIT

NO_STEP = -STEP_LIMIT - 1


class Track(bytearray):
    """One key of one sub-run: its unsent scalars, packed, and what is known about it."""

    __slots__ = ("key", "kind", "last_step", "sub_run")

    def __init__(self, sub_run: str, key: str, kind: str) -> None:
        self.sub_run = sub_run
        self.key = key
        self.kind = kind
        self.last_step = NO_STEP


class Buffer:
    def __init__(self) -> None:
        self.tracks: dict[tuple[str, str], Track] = {}
        self.others: list[Column] = []

    def claim(self, sub_run: str, keys: Iterable[str], kind: str) -> list[Track]:
        """Give the track of every key, or raise and change nothing."""
        found = [(key, self.tracks.get((sub_run, key))) for key in keys]
        room = _limits.KEYS - len(self.tracks)
        for key, track in found:
            if track is None:
                room -= 1
                if room < 0:
                    raise ValueError(
                        f"key {key!r} is one more than the {_limits.KEYS:,} that a run can have. "
                        "Is the step part of the key? Pass it as the step instead"
                    )
            elif track.kind != kind:
                raise ValueError(
                    f"key {key!r} was logged as {track.kind} and now as {kind}, "
                    "and TensorBoard would show neither. Give each kind its own key"
                )
        add = self.tracks.setdefault
        return [add((sub_run, k), Track(sub_run, k, kind)) if t is None else t for k, t in found]

    def take(self, tracks: Iterable[Track] | None = None) -> list[Column]:
        """Empty some tracks, or all. One thread at a time, while any number go on logging."""
        columns: list[Column] = []
        for track in list(self.tracks.values()) if tracks is None else tracks:
            if track:
                data = bytes(track)
                del track[: len(data)]
                columns.append((track.sub_run, track.key, SCALAR, data))
        others = self.others[:]
        del self.others[: len(others)]
        return columns + others

    def scalar_bytes(self) -> int:
        return sum(map(len, list(self.tracks.values())))
