"""Closes this process's runs on SIGTERM, which is how Slurm and Kubernetes end a job.

Our handler only takes the place of one that ends the process: Python's default, or Ray's. It passes
the signal on to that one afterwards. A handler of the user's is left alone.
"""

import os
import signal
import threading
import traceback
from collections.abc import Callable
from typing import Any

from .._base import limits

_closers: dict[Callable[[], object], tuple[str, ...]] = {}
_previous: Any = signal.SIG_DFL
_process = 0  # that installed the handler. A forked child has it too


def watch(close: Callable[[], object], *, not_inside: tuple[str, ...] = ()) -> None:
    """Call `close` on SIGTERM, once the main thread is in none of the files `not_inside`."""
    global _previous, _process
    if threading.current_thread() is not threading.main_thread():
        return
    if _process != os.getpid():
        _closers.clear()
    _closers[close], _process = not_inside, os.getpid()
    handler = signal.getsignal(signal.SIGTERM)
    if handler == signal.SIG_DFL or getattr(handler, "__module__", "").startswith("ray."):
        _previous = signal.signal(signal.SIGTERM, _handle)


def unwatch(close: Callable[[], object]) -> None:
    _closers.pop(close, None)
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and not _closers and signal.getsignal(signal.SIGTERM) is _handle:
        signal.signal(signal.SIGTERM, _previous)


def _handle(number: int, frame: Any) -> None:
    if signal.getsignal(number) is not _handle:  # as Lightning's calls it, and then shuts down
        return
    closers = dict(_closers) if _process == os.getpid() else {}
    files = {one.f_code.co_filename for one, _ in traceback.walk_stack(frame)}
    if any(files.intersection(not_inside) for not_inside in closers.values()):
        threading.Timer(limits.SEND_PAUSE, os.kill, (os.getpid(), number)).start()
        return
    signal.signal(number, signal.SIG_IGN)  # a launcher may pass on the one that it has got too
    try:
        for close in reversed(closers):
            close()
    finally:
        signal.signal(number, _previous)
        signal.raise_signal(number)
