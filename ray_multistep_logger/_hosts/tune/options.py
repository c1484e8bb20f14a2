"""The Tune callback's options."""

from dataclasses import dataclass

from ..._runs.options import Options


@dataclass(frozen=True)
class TuneOptions(Options):
    result_prefix: str = "ray/tune"
    result_step_key: str | None = None
