"""Which recorder this process logs to."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from . import _ray_compat
from ._recording.recorder import Nowhere, Recorder, Track

OUTSIDE = Nowhere(
    "a point was logged outside any Ray Tune trial or Ray Train worker, so nothing is kept. "
    "Without Ray, log inside `with log_to(directory):`. In a Ray task or actor, use a "
    "SummaryWriter that the trial passed to it."
)
MUTED = Nowhere()  # a rank that was left out on purpose
FORKED = Nowhere(
    "points logged in a forked child process, such as a data loader's worker, cannot be "
    "delivered and are dropped. Return the values to the parent process and log them there."
)
_NO_TRAIN_CALLBACK = Nowhere(
    "this Train worker logs points, but its run has no MultiStepTrainCallback, so nothing is "
    "kept. Pass callbacks=[MultiStepTrainCallback()] to ray.train.RunConfig."
)
_TRAIN_V1 = Nowhere(
    "points logged in a Ray Train v1 worker are not kept. Set RAY_TRAIN_V2_ENABLED=1, and pass "
    "callbacks=[MultiStepTrainCallback()] to ray.train.RunConfig."
)

open_tracks: dict[str, Track] = {}
"""Those of the current recorder, for `log()`."""

_run: Recorder = OUTSIDE  # the trial's or the Train worker's
_overrides: list[Recorder] = []  # from `log_to` and `capture`, innermost last


def recorder() -> Recorder:
    if _overrides:
        return _overrides[-1]
    if _run is OUTSIDE and "ray" in sys.modules:
        _discover()
    return _run


def _discover() -> None:
    """The callbacks set the recorder, unless they were forgotten or `setup()` is still running."""
    if multiprocessing.parent_process():
        return  # a forked child sees its parent's Trainable
    if trainable := _ray_compat.live_trainable():
        from ._tune.trial import discover

        discover(trainable)
    elif _ray_compat.train_rank() is not None:
        set_run(_NO_TRAIN_CALLBACK)
    elif _ray_compat.is_train_v1_worker():
        set_run(_TRAIN_V1)


def set_run(run: Recorder) -> None:
    global _run
    _run = run
    _refresh()


@contextmanager
def use(override: Recorder) -> Iterator[None]:
    """Send the calls of all threads to `override`."""
    _overrides.append(override)
    _refresh()
    try:
        yield
    finally:
        if override in _overrides:  # not so in a forked child
            _overrides.remove(override)
        _refresh()


def _refresh() -> None:
    global open_tracks
    open_tracks = (_overrides[-1] if _overrides else _run).open_tracks


def _leave_to_parent() -> None:
    """A forked child has a copy of the parent's points, and none of its threads or connections."""
    if _overrides or _run is not OUTSIDE:
        _overrides.clear()
        set_run(FORKED)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
