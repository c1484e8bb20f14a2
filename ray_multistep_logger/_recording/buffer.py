"""A recorder's unsent points, and its steps, sub-run by sub-run."""

from collections.abc import Iterable
from typing import Any

from .. import _limits
from .._batch import Column
from .track import Track
from .windows import Rule


class KindError(ValueError):
    """A key that has one kind was given another."""


class SetStep:
    """The step from `set_step`. A sub-run shares its parent's until it sets its own."""

    __slots__ = ("step",)

    def __init__(self) -> None:
        self.step: int | None = None


class SubRunBuffer:
    def __init__(self, name: str, parent: "SubRunBuffer | None") -> None:
        self.name = name
        self.parent = parent
        self.children: list[SubRunBuffer] = []
        self.tracks: dict[str, Track] = {}
        self.open_tracks: dict[str, Track] = {}  # those that `log` may append to with no checks
        self.current: SetStep = parent.current if parent else SetStep()
        self.shared = False  # in a `sub_run`, to which other processes may log too
        self.resumed_steps: dict[str, int] = {}  # each key's last step at the resumed checkpoint
        self.writers: dict[str, str] = {}  # the sub-run that each writer's folder was given
        self.seen: dict[str, list[str]] = {}  # writers that go by their order, in this attempt
        self.memo: dict[str, Any] = {}  # what adapters remember of a key's earlier calls
        self._with_own_step: dict[SubRunBuffer, None] = {}  # those below that have set one since

    def set_step(self, step: int | None) -> None:
        """It holds for those below too, however many there are, with no visit to each."""
        if self.parent and self.current is self.parent.current:
            self._share(SetStep())
            above: SubRunBuffer | None = self
            while above := above and above.parent:
                above._with_own_step[self] = None
        self.current.step = step
        if self._with_own_step:
            below, self._with_own_step = self._with_own_step, {}
            for one in list(below):
                one._share(self.current)

    def _share(self, current: SetStep) -> None:
        self.current = current
        for child in self.children:
            child._share(current)


class Buffer:
    def __init__(self, *, exact: bool) -> None:
        self.sub_runs = {"": SubRunBuffer("", None)}  # parents first
        self.tracks: list[Track] = []
        self.others: list[Column] = []
        self.rules_in_use: dict[str, Rule] = {}  # of the keys that have a window
        self._exact = exact
        self._opened: set[SubRunBuffer] = set()  # those that have open tracks

    def sub_run(self, name: str) -> SubRunBuffer:
        if name not in self.sub_runs:
            parent = self.sub_run(name.rpartition("/")[0])
            parent.children.append(self.sub_runs.setdefault(name, SubRunBuffer(name, parent)))
        return self.sub_runs[name]

    def tracks_for(
        self, sub_run: SubRunBuffer, keys: Iterable[str], kind: str, count_from: int | None
    ) -> list[Track]:
        """Give the track of every key, or raise and change nothing."""
        found = [(key, sub_run.tracks.get(key)) for key in keys]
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
            track = Track(sub_run.name, key, kind, exact=self._exact)
            track.count_from = sub_run.resumed_steps.get(key, count_from)
            self.tracks.append(track)  # first, so that no interruption leaves one unlisted
            return sub_run.tracks.setdefault(key, track)

        return [add(key) if track is None else track for key, track in found]

    def open_track(self, sub_run: SubRunBuffer, track: Track) -> None:
        sub_run.open_tracks[track.key] = track
        self._opened.add(sub_run)

    def close_tracks(self) -> None:
        """Make the next `log` of each key come by way of the checks."""
        for sub_run in list(self._opened):
            self._opened.discard(sub_run)
            sub_run.open_tracks.clear()

    def take(self, tracks: Iterable[Track] | None = None, *, closing: bool = False) -> list[Column]:
        """Empty some tracks, or all. `closing` ends their open windows."""
        columns: list[Column] = []
        for track in self.tracks if tracks is None else tracks:
            if track or track.window is not None:
                columns += track.take(closing)
        others = self.others[:]
        del self.others[: len(others)]
        return columns + others

    def scalar_bytes(self) -> int:
        return sum(len(track) + len(track.window or b"") for track in self.tracks)

    def state(self) -> dict[str, Any]:
        """Give what a resume needs of each sub-run besides its curves, parents first."""
        return {
            name: (one.current.step, dict(one.writers))
            for name, one in list(self.sub_runs.items())
            if one.current.step != (one.parent and one.parent.current.step) or one.writers
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name, (step, writers) in state.items():
            self.sub_run(name).set_step(step)
            self.sub_run(name).writers |= writers
