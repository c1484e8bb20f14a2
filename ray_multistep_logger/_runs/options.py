"""The Tune callback's options, as the driver uses them."""

from typing import NamedTuple

from .._base import limits
from .alerts.monitor import OnAlert, Rule
from .trackers.tracker import Tracker


class Options(NamedTuple):
    """Each has a default, for callbacks that were saved before it existed."""

    log_dir: str | None = None
    live_interval: float | None = limits.LIVE_INTERVAL
    hparams: str = "searched"
    result_prefix: str = "ray/tune"
    result_step_key: str | None = None
    trackers: tuple[Tracker, ...] = ()
    alerts: tuple[Rule, ...] = ()
    on_alert: OnAlert | None = None
    system_every: float | None = None
