"""Makes a tracker's calls for one open run, whether its points are live or stored."""

from collections.abc import Callable
from typing import Any

from ..._base import summaries
from ..._base.messages import SCALAR
from .backlog import CONFIG, Call
from .names import Names
from .sent import Position, position
from .tracker import Tracker

RESTART = "multistep/restart"
THINNED = "multistep/points_only_in_event_files"


def make_call(
    tracker: Tracker, run: Any, call: Call, names: Names, warn: Callable[[str, str], None]
) -> dict[str, Position]:
    """Give how far it has brought each key."""
    if call.kind == CONFIG:
        tracker.log_config(run, tracker._to_config(call.data, names.of_setting))
        return {}
    if call.kind == SCALAR:
        points = [(key, value, step, at) for at, step, value, key in call.data.tolist()]
        tracker.log_scalars(run, points)
        latest = {key: (at, step) for at, step, key in sorted((p[3], p[2], p[0]) for p in points)}
        return {key: position(*last) for key, last in latest.items()}
    kind, (step, at, data) = call.kind, call.data
    try:
        if (value := summaries.decode(kind, data)) is None:
            kind = "video" if kind == "image" else kind
            raise NotImplementedError
        tracker._date_item(run, at)
        tracker.log_item(run, call.key, kind, value, step)
    except NotImplementedError:
        warn(kind, f"takes no {kind}, such as {call.key!r}. The event files have those.")
    return {call.key: position(at, step)}
