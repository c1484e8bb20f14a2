"""Weights & Biases as a tracker."""

import inspect
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._backends.tracker import Tracker

__all__ = ["WandbTracker"]

_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 255}
_MOST_BINS = 512
_AXES = "step/"
# The driver's output and machine say nothing about any one run.
_SETTINGS = {"console": "off", "x_disable_stats": True, "silent": True}


@dataclass
class _Run:
    run: Any
    keys: set[str] = field(default_factory=set)

    def cells(self, key: str, value: Any, step: int) -> dict[str, Any]:
        """W&B's own step only grows, so each key has an axis of its own."""
        if key not in self.keys:
            self.run.define_metric(_AXES + key, hidden=True, summary="none")
            self.run.define_metric(key, step_metric=_AXES + key, step_sync=False)
            self.keys.add(key)
        return {key: value, _AXES + key: step}


class WandbTracker(Tracker):
    """Makes a W&B run of each trial, Train run or `log_to` block, with points at true steps.

    Args:
        project: By default, what W&B itself would use.
        points_per_minute: How many scalars each run may send. With None, all are sent.
        **init: For `wandb.init`. `group` is by default the name of Ray's experiment.
    """

    replaces = "WandbLoggerCallback"
    environment = ("WANDB_",)

    def __init__(
        self, project: str | None = None, *, points_per_minute: int | None = 6000, **init: Any
    ) -> None:
        super().__init__(points_per_minute=points_per_minute)
        try:
            import wandb
        except ImportError as error:
            raise ImportError(
                f"WandbTracker cannot import wandb ({error}). "
                'Install the `wandb` extra: in a clone, pip install ".[wandb]"'
            ) from error
        if unknown := set(init) - set(inspect.signature(wandb.init).parameters):
            raise TypeError(f"wandb.init takes no {min(unknown)!r}")
        if ours := set(init) & {"id", "reinit", "resume", "resume_from", "fork_from"}:
            raise TypeError(f"WandbTracker sets {min(ours)!r} itself, to give each trial one run")
        settings = init.pop("settings", None) or {}
        if not isinstance(settings, dict):  # as plain data, its credentials are never pickled
            settings = settings.model_dump(exclude_unset=True, exclude_computed_fields=True)
        if init.get("dir"):
            init["dir"] = os.path.abspath(init["dir"])
        self._init = {"project": project, **init, "settings": _SETTINGS | settings}
        try:
            wandb.Settings(**self._init["settings"])
            wandb.Settings(**{k: v for k in ("project", "mode") if (v := self._init.get(k))})
        except (ValueError, wandb.Error) as error:
            problems: list[Any] = getattr(error, "errors", list)()
            causes = [  # other kinds of message may show a credential
                f"{p['loc'][0]} ({p['msg'] if p['type'] == 'literal_error' else p['type']})"
                for p in problems
            ]
            raise ValueError(f"wandb refuses {', '.join(causes) or error}") from None

    def open(self, run: Any) -> _Run:
        import wandb

        defaults = {"name": run.name, "group": run.experiment}
        for name, variable in ("name", "WANDB_NAME"), ("group", "WANDB_RUN_GROUP"):
            defaults[name] = os.environ.get(variable) or defaults[name]
        made = wandb.init(**defaults | self._init, id=run.id, resume="allow", reinit="create_new")
        if run.trial_id:
            made.config.update({"trial_id": run.trial_id}, allow_val_change=True)
        return _Run(made)

    def log_config(self, run: _Run, config: dict[str, Any]) -> None:
        run.run.config.update(config, allow_val_change=True)

    def log_scalars(self, run: _Run, points: list[tuple[str, float, int, float]]) -> None:
        rows: list[dict[str, Any]] = []  # a row costs far more than a key in it
        for key, value, step, wall_time in sorted(points, key=lambda point: point[3]):
            if not rows or rows[-1]["_timestamp"] != wall_time or key in rows[-1]:
                rows.append({"_timestamp": wall_time})
            rows[-1] |= run.cells(key, value, step)
        for row in rows:
            run.run.log(row)

    def log_item(self, run: _Run, key: str, kind: str, value: Any, step: int) -> None:
        import wandb

        if kind == "image":
            value = wandb.Image(value)
        elif kind == "histogram":
            counts, edges = value
            starts = np.arange(0, len(counts), -(-len(counts) // _MOST_BINS))
            merged = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
            value = wandb.Histogram(np_histogram=merged)
        run.run.log(run.cells(key, value, step))

    def close(self, run: _Run, status: str) -> None:
        run.run.finish(exit_code=_EXIT_CODES[status])

    def rename(self, key: str) -> str:
        """A star is a pattern there, W&B's own keys start with "_", and images' keys are paths."""
        name = key.replace("*", "_").replace("..", "__")
        return f"logged_{name}" if name.startswith(("_", "/", _AXES)) else name
