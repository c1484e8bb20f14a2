"""One tracker's thread and bounded queue, so that it can slow and fail nothing else."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from typing import Any

from .. import _limits
from .._events.credentials import redact, scrub
from .._trouble import Trouble
from .tracker import Tracker


class QueuedRun(ABC):
    """What a feed knows of each run that it serves."""

    def __init__(self) -> None:
        self.queue: deque[tuple[Any, int]] = deque()  # what waits for `work`, with its size
        self.size = 0  # of what has left the queue, and has not been sent
        self.work_at = 0.0
        self.failures = 0

    @abstractmethod
    def work(self) -> bool:
        """Send what is due, and tell whether the run is closed. If this raises, nothing is lost."""

    @abstractmethod
    def end(self) -> None:
        """Have the next `work` send everything and close the run."""

    @abstractmethod
    def measure(self) -> int:
        """Work out `size` anew."""

    @abstractmethod
    def unsent(self) -> int:
        """Count the points that the tracker lacks."""


class Feed:
    def __init__(self, tracker: Tracker, trouble: Trouble) -> None:
        self.tracker = tracker
        self.size = 0
        self._name = type(tracker).__name__
        self._trouble = trouble
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._runs: dict[QueuedRun, None] = {}  # those that are open, or have something to send
        self._moved_at = 0.0
        self._stop_at: float | None = None  # set when the end has come
        self._thread = threading.Thread(target=self._run, name="multistep-tracker", daemon=True)
        self._thread.start()

    def put(self, run: QueuedRun, what: Any, size: int) -> bool:
        """Tell whether there was room."""
        with self._lock:
            if size and self.size + size > _limits.TRACKER_BYTES:
                self.warn("full", "cannot keep up. Newer points are left out until it has room.")
                return False
            self.size += size
            run.queue.append((what, size))
            self._runs[run] = None
        if self.size > _limits.TRACKER_BYTES // 4 and not run.failures:
            run.work_at = 0.0
        if not run.work_at:
            self._wake.set()
        return True

    def moved(self) -> None:
        self._moved_at = time.monotonic()

    def lose(self, points: int) -> None:
        self._trouble.lose(points, f"did not reach {self._name}, but are in the event files")

    def warn(self, topic: str, message: str) -> None:
        self._trouble.warn_once((self, topic), f"{self._name} {message}")

    def end(self) -> None:
        self.moved()
        self._stop_at = time.monotonic() + _limits.TRACKER_END
        for run in list(self._runs):
            run.end()
            run.work_at, run.failures = 0.0, 0
        self._wake.set()

    def wait(self) -> None:
        """After `end`, wait a bounded time, and count what is left."""
        while self._thread.is_alive() and not self._is_over():
            self._thread.join(_limits.TICK)
        if runs := list(self._runs):
            self.warn("trouble", "was given up on at the end, and its runs are left open.")
            self.lose(sum(run.unsent() for run in runs))

    def _is_over(self) -> bool:
        stalled_at = self._moved_at + _limits.TRACKER_STALL
        return self._stop_at is not None and time.monotonic() > min(self._stop_at, stalled_at)

    def _run(self) -> None:
        while not self._is_over() and (self._runs or self._stop_at is None):
            due = min((run.work_at for run in list(self._runs)), default=time.monotonic() + 1)
            self._wake.wait(max(0, due - time.monotonic()))
            self._wake.clear()
            for run in list(self._runs):
                if run.work_at <= time.monotonic() and not self._is_over():
                    self._work(run)

    def _work(self, run: QueuedRun) -> None:
        closed = False
        run.work_at = time.monotonic() + _limits.TRACK_EVERY
        try:
            closed, run.failures = run.work(), 0
            self.moved()
        except Exception as error:  # anybody's tracker
            pause = _limits.RETRY_AFTER * 2 ** min(run.failures, 30)
            run.work_at = time.monotonic() + min(pause, _limits.TRACKER_BACKOFF)
            run.failures += 1
            secrets: list[str] = []
            scrub(vars(self.tracker), secrets)
            cause = redact(f"{type(error).__name__}: {error}", secrets)[:500]
            self.warn("trouble", f"has failed, and will be tried again. Training goes on. {cause}")
        with self._lock:
            self.size -= run.size
            run.size = run.measure()
            self.size += run.size
            if closed and not run.queue:
                del self._runs[run]
            if closed:
                run.work_at = 0.0
