"""The receiver's half of exactly-once delivery: drop repeats, count gaps. No Ray."""

from .._batch import Batch
from .._trouble import Trouble


class Inbox:
    def __init__(self, trouble: Trouble) -> None:
        self._trouble = trouble
        self._positions: dict[str, int] = {}
        self._news: dict[str, int] = {}

    def admit(self, batch: Batch) -> bool:
        """Tell whether the batch is new. If so, the caller now has to write it."""
        sender = batch.origin.sender
        position = self._positions.get(sender, 0)
        self._news[sender] = max(position, batch.end)
        if batch.end <= position:
            return False
        self._trouble.lose(batch.start - position, "overflowed a worker's buffer")
        self._positions[sender] = batch.end
        return True

    def receipts(self) -> dict[str, int]:
        """The positions of the senders that were heard from since the last call."""
        news, self._news = self._news, {}
        return news
