"""The command `multistep`, which is also `python -m ray_multistep_logger`."""

import importlib
from typing import Any

from ._views.command.main import run

_TRACKERS = {"mlflow": "MLflowTracker", "wandb": "WandbTracker"}


def _make_tracker(name: str) -> Any:
    return getattr(importlib.import_module(f".integrations.{name}", __package__), _TRACKERS[name])()


def main() -> None:
    run(_make_tracker)


if __name__ == "__main__":
    main()
