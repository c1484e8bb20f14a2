"""What a checkpoint leaves behind: where each curve stood, and what the senders had set."""

import base64
import json
import zlib
from typing import Any, NamedTuple

import numpy as np

from ..._base.messages import POINT, POINTS, STEP, Resume

_POINTS_BEFORE_0_4 = np.dtype("<f8,<i8,<f4")

FOUND_BY = "/checkpoint"
"""In the states of a block's mark: its name as typed, and its path from the run's folder."""

Curves = dict[str, dict[str, bytes | int]]
"""By sub-run and key: the last point of a curve that can be cut back, or else its last step."""


def step_of(last: bytes | int) -> int:
    return last if isinstance(last, int) else int(STEP.unpack(last)[0])


def steps_of(curves: Curves) -> dict[str, dict[str, Any]]:
    return {name: {k: step_of(last) for k, last in keys.items()} for name, keys in curves.items()}


def overlay(curves: Curves, newer: Curves) -> None:
    for sub_run, keys in newer.items():
        curves.setdefault(sub_run, {}).update(keys)


class Mark(NamedTuple):
    at: int  # nanoseconds, and greater than all earlier in its journal. 0 if it is only a guess
    curves: Curves
    states: dict[str, Any]  # by the sub-run of their sender
    count_from: int | None = None  # for other keys, if not 0
    steps: dict[str, int] | None = None  # that the checkpoint owns, as in `CheckpointReached`
    revision: int = 0  # grows as points of those steps come
    norms: dict[str, Any] | None = None  # the windows of `Spike` rules
    name: str = ""  # of its checkpoint, once it is stored

    def updated(self, *others: "Mark") -> "Mark":
        """Give a copy, in which later marks' curves and states win. It has only their steps."""
        mark, norms = self._replace(curves={}, states={}), {}
        for part in self, *others:
            overlay(mark.curves, part.curves)
            mark.states.update(part.states)
            norms.update(part.norms or {})
        steps = {name: step for one in others for name, step in (one.steps or {}).items()}
        return mark._replace(steps=steps, norms=norms)

    def for_senders(self) -> Resume:
        seen: dict[Any, dict[str, int]] = {}  # ranks mostly agree, and then share one pickled dict
        steps = {n: seen.setdefault(tuple(s.items()), s) for n, s in steps_of(self.curves).items()}
        return Resume(steps, self.states, not self.at, self.count_from)

    def encode(self) -> bytes:
        """Give a checksum, a line break and JSON."""
        curves = {}
        for sub_run, keys in self.curves.items():
            points = {key: last for key, last in keys.items() if isinstance(last, bytes)}
            curves[sub_run] = {
                "keys": list(points),
                "points": base64.b64encode(b"".join(points.values())).decode(),
                "steps": {key: last for key, last in keys.items() if key not in points},
            }
        text = json.dumps(self._replace(curves=curves)._asdict()).encode()  # type: ignore[arg-type]
        return b"%08x\n%s" % (zlib.crc32(text), text)

    @classmethod
    def decode(cls, data: bytes) -> "Mark | None":
        """Give None for one that is missing or damaged."""
        checksum, _, text = data.partition(b"\n")
        if checksum != b"%08x" % zlib.crc32(text) or not text:
            return None
        stored = json.loads(text)
        for sub_run, part in stored["curves"].items():
            points = base64.b64decode(part["points"])
            if len(points) < POINT.size * len(part["keys"]):
                points = np.frombuffer(points, _POINTS_BEFORE_0_4).astype(POINTS).tobytes()
            each = (points[at : at + POINT.size] for at in range(0, len(points), POINT.size))
            stored["curves"][sub_run] = part["steps"] | dict(zip(part["keys"], each, strict=True))
        return cls(**{name: stored[name] for name in cls._fields if name in stored})
