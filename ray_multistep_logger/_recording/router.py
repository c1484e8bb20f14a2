"""Where does this call go? `scope()` is the one answer."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .recorder import FORKED, Recorder
from .scope import Scope

OUTSIDE = Recorder(
    None,
    reason="a point was logged outside any Ray Tune trial or Ray Train worker, so nothing is kept. "
    "Without Ray, log inside `with log_to(directory):`. In a Ray task or actor, use a "
    "SummaryWriter that the trial passed to it.",
)
MUTED = Recorder(None, reason=None)  # a rank that was left out on purpose

finders: list[Callable[[], None]] = []
"""Called while this process has no run, in case it is in one that has not said so."""

open_tracks = OUTSIDE.root.open_tracks
"""Those of `scope()`, for `log`, which has no time for a call."""

forked = False
"""Whether this process is a forked child, which may end with no exit handler."""

_run = OUTSIDE  # the trial's or the Train worker's
_blocks: list[Recorder] = []  # from `log_to` and `capture`, innermost last


def scope() -> Scope:
    if _blocks:
        return _blocks[-1].root
    if _run is OUTSIDE:
        for find in finders:
            find()
    return _run.root


def set_run(run: Recorder) -> None:
    global _run
    _run = run
    _refresh()


@contextmanager
def block(recorder: Recorder) -> Iterator[None]:
    """Send the calls of all threads to `recorder`, and close it at the end."""
    try:
        _blocks.append(recorder)
        _refresh()
        yield
    finally:
        if recorder in _blocks:  # not so in a forked child
            _blocks.remove(recorder)
        _refresh()
        recorder.close()


def _refresh() -> None:
    global open_tracks
    open_tracks = (_blocks[-1] if _blocks else _run).root.open_tracks


def _leave_to_parent() -> None:
    global forked
    forked = True
    if _blocks or _run is not OUTSIDE:
        _blocks.clear()
        set_run(Recorder(None, reason=FORKED))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
