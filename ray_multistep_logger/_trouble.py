"""Warnings, and the count of lost points.

Warnings go through `logging` and not `warnings`, where a filter could turn a full disk into an
exception in somebody's training loop.
"""

import logging
from collections import Counter
from collections.abc import Hashable

LOGGER = logging.getLogger("ray_multistep_logger")


def warn(message: str) -> None:
    # Python's fallback handler prints the bare message, so it has to say who is speaking.
    LOGGER.warning("ray_multistep_logger: %s", message)


class Trouble:
    """What has gone wrong in one run."""

    def __init__(self) -> None:
        self._warned: set[Hashable] = set()
        self._lost: Counter[str] = Counter()

    def warn_once(self, topic: Hashable, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)

    def lose(self, points: int, cause: str) -> None:
        if points:
            self._lost[cause] += points

    def report(self) -> None:
        """Say how many points were dropped, if any."""
        if self._lost:
            causes = "; ".join(f"{count:,} {cause}" for cause, count in self._lost.items())
            warn(f"{self._lost.total():,} points were dropped: {causes}.")
            self._lost.clear()


warn_once = Trouble().warn_once
"""Warn once in this process."""
