"""Reading, and other long work, with a progress bar on a terminal."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from ..._files.reader import Reading
from ..._reading.runs import StoredRuns
from ..._reading.sources import find_sources

T = TypeVar("T")


@contextmanager
def _bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    with bar if console.is_terminal else nullcontext():  # rich 13 ends even a hidden one's line
        yield bar


def read(paths: Sequence[str], reading: Reading) -> StoredRuns:
    with _bar() as bar:
        task = bar.add_task("Reading", total=None)
        stored = StoredRuns(find_sources(paths), reading)
        stored.expect = lambda size: bar.update(task, completed=0, total=size)
        reading.advance = lambda size: bar.advance(task, size)
        return stored.refresh()


@contextmanager
def tracking(label: str) -> Iterator[Callable[[Sequence[T]], Iterable[T]]]:
    with _bar() as bar:
        yield lambda items: bar.track(items, description=label)
