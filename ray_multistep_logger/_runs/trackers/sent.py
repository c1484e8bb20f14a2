"""How far a tracker has each key of a run, so that an export sends only what is new."""

import hashlib
import json
import uuid
from contextlib import suppress

from ..._files.location import Location

FOLDER = "multistep_sent"
ANY_ITEM = ""
"""In place of a name, it stands for all texts, images and histograms."""

Position = tuple[int, int]
"""A point's wall time in milliseconds, which is what MLflow keeps, and its step."""


def position(wall_time: float, step: int) -> Position:
    return max(0, int(wall_time * 1000)), step


class Sent:
    """One process's record, in a run's folder. Two files alternate, so a torn write leaves one."""

    def __init__(self, run_folder: Location, destination: str, run_id: str) -> None:
        self.latest: dict[str, Position] = {}  # by the key's name in the tracker
        self.has_changed = False
        self.folder = run_folder.child(FOLDER)
        self._prefix = hashlib.sha256(repr((destination, run_id)).encode()).hexdigest()[:16]
        self._name, self._count = f"{self._prefix}.{uuid.uuid4().hex[:12]}", 0

    def add(self, latest: dict[str, Position]) -> None:
        self.latest |= {name: max(at, self.latest.get(name, at)) for name, at in latest.items()}
        self.has_changed = True

    def store(self) -> None:
        self.has_changed = False
        self.folder.child(f"{self._name}.{self._count % 2}").put(json.dumps(self.latest).encode())
        self._count += 1

    def load(self) -> dict[str, Position]:
        """Give what all earlier processes have recorded."""
        found: dict[str, Position] = {}
        for name in self.folder.names():
            with suppress(ValueError):
                stored = (
                    json.loads(self.folder.child(name).read())
                    if name.startswith(self._prefix)
                    else {}
                )
                found |= {
                    key: max(tuple(at), found.get(key, (-1, 0))) for key, at in stored.items()
                }
        return found
