"""Raises `RunFailed` in the main thread, even out of a call that blocks."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...alerts import Alert, RunFailed


class Failing:
    """SIGURG interrupts a sleep or a wait, and does nothing to a process that has no handler."""

    def __init__(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise ValueError(
                'action="fail" raises in the main thread, so enter log_to there, or use "warn"'
            )
        self._alert: Alert | None = None
        self._is_armed = False

    def fail(self, alert: Alert) -> None:
        self._alert = self._alert or alert
        if self._is_armed:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def check(self) -> None:
        if self._alert:
            raise RunFailed(self._alert)

    @contextmanager
    def armed(self) -> Iterator[None]:
        before, self._is_armed = signal.signal(signal.SIGURG, self._handle), True
        try:
            yield
        except KeyboardInterrupt as interrupt:
            if self._alert:
                raise RunFailed(self._alert).with_traceback(interrupt.__traceback__) from None
            raise
        finally:
            self._is_armed = False
            signal.signal(signal.SIGURG, before or signal.SIG_DFL)

    def _handle(self, number: int, frame: Any) -> None:
        if self._alert and self._is_armed:
            self._is_armed = False
            # Ray's native code ends its wait only for this, and would swallow any other.
            is_in_ray = frame.f_globals.get("__name__", "").startswith("ray._private")
            raise KeyboardInterrupt if is_in_ray else RunFailed(self._alert)
