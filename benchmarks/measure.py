"""Timing, and the rows of the table."""

import gc
import statistics
import time
from typing import NamedTuple

KEY = "train/loss"


class Row(NamedTuple):
    work: str
    peer: str
    ours: float
    theirs: float
    unit: str
    at_least: float | None = None  # times faster
    at_most: float | None = None  # times as much

    def cells(self):
        if self.at_least:
            ratio = self.theirs / self.ours
            verdict = f"{ratio:,.1f}x faster", f">= {self.at_least:,}", ratio >= self.at_least
        else:
            ratio = self.ours / self.theirs
            verdict = f"{ratio:.2f}x as much", f"<= {self.at_most}", ratio <= self.at_most
        amounts = (
            f"{float(f'{amount:.3g}'):,g} {self.unit}" for amount in (self.ours, self.theirs)
        )
        return self.work, self.peer, *amounts, *verdict[:2], "yes" if verdict[2] else "NO"


def medians(*measures, rounds=5):
    """Run the measures in turn, so that a noisy moment hits them alike."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def cpu_microseconds(work, per=1):
    """Of all the process's threads."""
    gc.collect()
    start = time.process_time()
    work()
    return (time.process_time() - start) * 1e6 / per
