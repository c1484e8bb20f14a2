"""The restart rule: a new sender's first point of a key supersedes its points from that step on."""

from .._backends.interface import Backend, Entry
from .._batch import IN_SETUP, POINT, ROW, SCALAR, STEP, Column, count_points
from .._trouble import Trouble

_LATE = "came late from an attempt that had been replaced"


class Journal:
    """Serves one run, with its sub-runs."""

    def __init__(self, backends: list[Backend], trouble: Trouble) -> None:
        self._backends = backends
        self._trouble = trouble
        # By sub-run and key: the attempt and sender that wrote it last, and at which step.
        self._latest: dict[tuple[str, str], tuple[int, str, int]] = {}

    def write(self, columns: list[Column], sender: str, attempt: int) -> None:
        entries: list[Entry] = []
        for column in columns:
            sub_run, key, kind, data = column
            if kind == ROW:
                entries.append((sub_run, key, kind, [data], None, False))
                continue
            if kind == SCALAR:
                new, last = data, STEP.unpack_from(data, -POINT.size)[0]
            else:
                new, last = [data], data[0]
            redraw = None
            before = self._latest.get((sub_run, key))
            if before is not None and before[1] != sender:
                if attempt < before[0]:
                    if attempt != IN_SETUP:  # or else it is a mere repeat
                        self._trouble.lose(count_points(column), _LATE)
                    continue
                if (STEP.unpack_from(data)[0] if kind == SCALAR else last) <= before[2]:
                    redraw = new
            self._latest[sub_run, key] = (attempt, sender, last)
            entries.append((sub_run, key, kind, new, redraw, before is None))
        for backend in self._backends:
            backend.write(entries)
