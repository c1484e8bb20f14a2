"""The Ray task or actor call that this thread is in. Ray has no hook for the end of one.

So an object is left among the locals of the frame that Ray has called. It is freed as that frame
returns, which is before Ray sends the result on.
"""

import math
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from .._base.messages import Source
from . import transport

_NAME = "_ray_multistep_logger_call"
_WRAPPERS = ("ray._private.function_manager", "ray.util.tracing.tracing_helper")


class Call:
    def __init__(self) -> None:
        self.at_end: list[Callable[[], None]] = []
        self.execution = os.urandom(8).hex()
        self.missed_at = -math.inf  # when it last looked for a block in vain


class _Witness:
    def __init__(self) -> None:
        self.call = Call()

    def __del__(self) -> None:
        for job in self.call.at_end:
            job()


def current() -> Call | None:
    """Give None on a driver, or in a thread that the user has started."""
    frame: Any = sys._getframe()
    found = None
    while frame:
        if frame.f_globals.get("__name__") in _WRAPPERS or _is_rays_loop(frame.f_back):
            found = frame
        frame = frame.f_back
    return found and found.f_locals.setdefault(_NAME, _Witness()).call


def source(call: Call | None) -> Source:
    actor, task = transport.current.caller(in_call=call is not None)
    return Source(actor or task or os.urandom(8).hex(), task, call.execution if call else "")


def is_between_tasks() -> bool:
    return _is_rays_loop(sys._current_frames().get(threading.main_thread().ident or 0))


def _is_rays_loop(frame: Any) -> bool:
    is_rays = frame and frame.f_globals.get("__name__") == "ray._private.worker"
    return bool(is_rays and frame.f_code.co_name == "main_loop")
