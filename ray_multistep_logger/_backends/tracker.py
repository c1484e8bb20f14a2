"""The base class of destinations beside the event files."""

import uuid
from typing import Any, NamedTuple

from .. import _limits
from .._events.credentials import scrub

_whole_states: dict[str, dict[str, Any]] = {}  # of trackers that were pickled less credentials


class RunInfo(NamedTuple):
    id: str  # letters and digits, and the same after any restart
    name: str
    experiment: str | None  # Ray's name for it. None for `log_to`
    trial_id: str | None


class Tracker:
    """Subclass it to send a run's points somewhere else too, and pass it in `trackers=[...]`.

    Only `log_scalars` is needed. One thread calls the methods, on the driver or Train's controller.
    They may block and raise: a call that raised is made again later. A tracker is pickled with its
    callback, less attributes that look like credentials, so make connections in `open`.

    Args:
        points_per_minute: How many scalars each run may send. Denser keys are thinned to real
            points that keep their extremes. With None, all are sent.
    """

    __module__ = "ray_multistep_logger"

    points_per_minute: int | None = _limits.POINTS_PER_MINUTE
    replaces: str = ""
    """The class name of Ray's own callback for this destination, which users are told to remove."""
    environment: tuple[str, ...] = ()
    """Prefixes of the driver's environment variables that Train's controller needs too."""

    def __init__(self, *, points_per_minute: int | None = _limits.POINTS_PER_MINUTE) -> None:
        if isinstance(points_per_minute, bool) or not isinstance(points_per_minute, int | None):
            raise TypeError(
                f"points_per_minute must be a whole number or None, got {points_per_minute!r}"
            )
        if points_per_minute is not None and points_per_minute < 1:
            raise ValueError(f"points_per_minute must be above 0, or None; got {points_per_minute}")
        self.points_per_minute = points_per_minute

    def open(self, run: RunInfo) -> Any:
        """Find or make the run, by its `id`. What this gives is the `run` of the other methods."""
        return run

    def log_config(self, run: Any, config: dict[str, bool | int | float | str]) -> None:
        """Take the flattened config. It comes again if PBT changes it."""

    def log_scalars(self, run: Any, points: list[tuple[str, float, int, float]]) -> None:
        """Take up to 1,000 of (key, value, step, wall time), each key's in the order logged."""
        raise NotImplementedError

    def log_item(self, run: Any, key: str, kind: str, value: Any, step: int) -> None:
        """Take a "text", an "image" from PIL, or a "histogram" as (counts, edges).

        Raise `NotImplementedError` for a kind that has no place, and the user is told once.
        """
        raise NotImplementedError

    def close(self, run: Any, status: str) -> None:
        """End the run as "finished", "failed" or "interrupted". It may be opened again."""

    def rename(self, key: str) -> str:
        """Give a name that the destination takes. A changed one gets a suffix that is its own."""
        return key

    def __getstate__(self) -> dict[str, Any]:
        removed: list[str] = []
        state: dict[str, Any] = scrub(vars(self), removed)
        if removed:  # the same process gets them back
            token = vars(self).setdefault("_whole_state", uuid.uuid4().hex)
            _whole_states[token], state["_whole_state"] = dict(vars(self)), token
        return dict.fromkeys(vars(self)) | state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_whole_states.get(state.get("_whole_state", ""), state))


def check_trackers(trackers: Any) -> tuple[Tracker, ...]:
    if trackers is None:
        return ()
    given = trackers if isinstance(trackers, (list, tuple)) else [trackers]
    for tracker in given:
        if not isinstance(tracker, Tracker):
            raise TypeError(
                f"trackers must be a list of Tracker objects, got a {type(tracker).__name__}"
            )
        if type(tracker).log_scalars is Tracker.log_scalars:
            raise TypeError(f"trackers: {type(tracker).__name__} must have a `log_scalars` method")
    return tuple({id(tracker): tracker for tracker in given}.values())
