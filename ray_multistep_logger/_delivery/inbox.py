"""The receiver's half of exactly-once delivery: drop repeats, count gaps. No Ray."""

from .._batch import FORMAT, Batch, Packed
from .._trouble import Trouble


class Inbox:
    def __init__(self, trouble: Trouble) -> None:
        self._trouble = trouble
        self._positions: dict[str, int] = {}
        self._news: dict[str, int] = {}

    def unpack(self, packed: Packed) -> Batch | None:
        if packed[0] == FORMAT:
            return Batch(*packed[1:])
        self._trouble.warn_once(
            ("format", packed[0]),
            f"a worker sent points in format version {packed[0]}, but this process reads version "
            f"{FORMAT}, so they are dropped. Install the same ray-multistep-logger on every node.",
        )
        return None

    def admit(self, batch: Batch) -> bool:
        """Tell whether the batch is new. If so, the caller now has to write it."""
        position = self._positions.get(batch.sender, 0)
        self._news[batch.sender] = max(position, batch.end)
        if batch.end <= position:
            return False
        self._trouble.lose(batch.start - position, "overflowed a worker's buffer")
        self._positions[batch.sender] = batch.end
        return True

    def receipts(self) -> dict[str, int]:
        """The positions of the senders that were heard from since the last call."""
        news, self._news = self._news, {}
        return news
