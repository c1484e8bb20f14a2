"""A recorder's unsent points."""

from collections.abc import Iterable

from .. import _limits
from .._batch import Column
from .track import Track


class KindError(ValueError):
    """A key that has one kind was given another."""


class Buffer:
    def __init__(self, *, exact: bool) -> None:
        self.tracks: dict[tuple[str, str], Track] = {}
        self.others: list[Column] = []
        self._exact = exact

    def claim(
        self,
        sub_run: str,
        keys: Iterable[str],
        kind: str,
        floors: dict[str, int],
        floor: int | None,
    ) -> list[Track]:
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
                raise KindError(
                    f"key {key!r} was logged as {track.kind} and now as {kind}, "
                    "and TensorBoard would show neither. Give each kind its own key"
                )

        def add(key: str) -> Track:
            track = Track(sub_run, key, kind, exact=self._exact)
            track.floor = floors.get(key, floor)
            return self.tracks.setdefault((sub_run, key), track)

        return [add(key) if track is None else track for key, track in found]

    def take(self, tracks: Iterable[Track] | None = None, *, closing: bool = False) -> list[Column]:
        """Empty some tracks, or all. `closing` ends their open windows."""
        columns: list[Column] = []
        for track in list(self.tracks.values()) if tracks is None else tracks:
            if track or track.window is not None:
                columns += track.take(closing)
        others = self.others[:]
        del self.others[: len(others)]
        return columns + others

    def scalar_bytes(self) -> int:
        return sum(len(track) + len(track.window or b"") for track in list(self.tracks.values()))
