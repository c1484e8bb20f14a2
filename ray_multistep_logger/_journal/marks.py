"""What a checkpoint leaves behind: where each curve stood, and what the senders had set."""

import base64
import json
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._batch import POINT, STEP, Resume

Curve = tuple[int, bytes | None, int, str]
"""A curve's last step and, for scalars, that point; then the attempt and sender that wrote it."""

Curves = dict[str, dict[str, Curve]]
"""By sub-run, then key."""


class Mark(NamedTuple):
    at: int  # nanoseconds, and greater than all earlier in its journal
    curves: Curves
    states: dict[str, Any]  # by the sub-run of their sender

    def select(self, wanted: Callable[[str, str], bool]) -> "Mark":
        """Keep the curves whose sub-run and key are wanted."""
        curves = {
            sub_run: {key: curve for key, curve in keys.items() if wanted(sub_run, key)}
            for sub_run, keys in self.curves.items()
        }
        return self._replace(curves=curves)

    def only(self, sub_run: str, keys: Iterable[str]) -> "Mark":
        """Keep a few curves, and no state."""
        curves = self.curves.get(sub_run, {})
        return Mark(self.at, {sub_run: {key: curves[key] for key in keys if key in curves}}, {})

    def updated(self, other: "Mark") -> "Mark":
        curves = {name: self.curves.get(name, {}) | keys for name, keys in other.curves.items()}
        return Mark(max(self.at, other.at), self.curves | curves, self.states | other.states)

    def for_senders(self, *, guessed: bool) -> Resume:
        seen: dict[Any, dict[str, int]] = {}  # ranks mostly agree, and then share one pickled dict
        steps = {}
        for sub_run, keys in self.curves.items():
            last = {key: curve[0] for key, curve in keys.items()}
            steps[sub_run] = seen.setdefault(tuple(last.items()), last)
        return {"steps": steps, "states": self.states, "guessed": guessed}

    def encode(self) -> bytes:
        """Give a checksum, a line break and JSON."""
        curves = {
            sub_run: {
                "keys": [key for key, curve in keys.items() if curve[1]],
                "points": base64.b64encode(b"".join([c[1] or b"" for c in keys.values()])).decode(),
                "steps": {key: curve[0] for key, curve in keys.items() if not curve[1]},
            }
            for sub_run, keys in self.curves.items()
        }
        text = json.dumps({"at": self.at, "curves": curves, "states": self.states}).encode()
        return b"%08x\n%s" % (zlib.crc32(text), text)

    @classmethod
    def decode(cls, data: bytes) -> "Mark | None":
        """Give None for one that is missing or damaged."""
        checksum, _, text = data.partition(b"\n")
        if checksum != b"%08x" % zlib.crc32(text) or not text:
            return None
        stored = json.loads(text)
        curves: Curves = {}
        for sub_run, part in stored["curves"].items():
            keys = curves[sub_run] = counts_only(part["steps"])
            points = base64.b64decode(part["points"])
            for index, key in enumerate(part["keys"]):
                point = points[index * POINT.size : (index + 1) * POINT.size]
                keys[key] = (STEP.unpack(point)[0], point, 0, "")
        return cls(stored["at"], curves, stored["states"])


def counts_only(steps: dict[str, int]) -> dict[str, Curve]:
    """Give curves that can be counted on from, but not cut back."""
    return {key: (step, None, 0, "") for key, step in steps.items()}
