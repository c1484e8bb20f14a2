"""The writing process's end of delivery: each batch once, by whichever route it came."""

from collections.abc import Callable

from .._batch import Batch, Column, Origin, Packed
from .._trouble import Trouble
from .._version import __version__
from .collector import Collector
from .inbox import Inbox
from .squeeze import expand

Write = Callable[[list[Column]], None]
Find = Callable[[Origin], Write | None]
"""Gives what takes an origin's columns, or None if they are not wanted."""


class Receiver:
    def __init__(self, place: str, find: Find, trouble: Trouble) -> None:
        self._find = find
        self._trouble = trouble
        self._inbox = Inbox(trouble)
        collector = Collector(place, self._inbox.receipts, self.receive, trouble)
        self.mailbox = collector.name
        self.poll, self.drain, self.close = collector.poll, collector.drain, collector.close

    def receive(self, packed: Packed, find: Find | None = None) -> None:
        if self.check_release("0.1.0" if packed[0] == 1 else packed[0]):
            batch = Batch.unpack(packed)
            if (write := (find or self._find)(batch.origin)) and self._inbox.admit(batch):
                write(list(map(expand, batch.columns)))

    def check_release(self, release: str | None) -> bool:
        """Tell whether a worker has our release. `release` is None if it has none."""
        if release != __version__:
            has = f"release {release}" if release else "no ray_multistep_logger"
            self._trouble.warn_once(
                ("release", release),
                f"a worker has {has}, and this process has release {__version__}, so nothing "
                "that the worker logs is kept. Install the same release on every node.",
            )
        return release == __version__
