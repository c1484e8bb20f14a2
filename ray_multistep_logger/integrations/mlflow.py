"""MLflow as a tracker."""

import importlib.util
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlparse

from .._backends.tracker import Tracker

__all__ = ["MLflowTracker"]

_STATUSES = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_LONGEST_NAME = 240  # MLflow takes 250, and a parameter's name may get a number


@dataclass
class _Run:
    client: Any
    id: str
    parameters: dict[str, str]


class MLflowTracker(Tracker):
    """Makes an MLflow run of each trial, Train run or `log_to` block, with points at true steps.

    Args:
        tracking_uri: By default, what MLflow itself would use.
        experiment_name: By default that of `MLFLOW_EXPERIMENT_NAME`, or else Ray's experiment's.
        tags: For every run.
        points_per_minute: How many scalars each run may send. With None, all are sent.
    """

    replaces = "MLflowLoggerCallback"
    environment = ("MLFLOW_", "DATABRICKS_")

    def __init__(
        self,
        tracking_uri: str | os.PathLike[str] | None = None,
        experiment_name: str | None = None,
        *,
        tags: Mapping[str, Any] | None = None,
        points_per_minute: int | None = 6000,
    ) -> None:
        super().__init__(points_per_minute=points_per_minute)
        try:
            import mlflow
        except ImportError as error:
            raise ImportError(
                f"MLflowTracker cannot import MLflow ({error}). "
                'Install the `mlflow` extra: in a clone, pip install ".[mlflow]"'
            ) from error
        if not isinstance(tracking_uri, str | os.PathLike | None):
            raise TypeError(f"tracking_uri must be a str, got a {type(tracking_uri).__name__}")
        if not isinstance(experiment_name, str | None) or experiment_name == "":
            raise TypeError(f"experiment_name must be a name or None, got {experiment_name!r}")
        if not isinstance(tags, Mapping | None):
            raise TypeError(f"tags must be a mapping, got a {type(tags).__name__}")
        self._tags = {str(name): str(value) for name, value in (tags or {}).items()}
        if refused := [name for name in self._tags if self.rename(name) != name]:
            raise ValueError(f"tags: MLflow takes no name such as {refused[0]!r}")
        self._experiment_name = experiment_name
        self._tracking_uri = _checked(os.fspath(tracking_uri or mlflow.get_tracking_uri()))
        if not tracking_uri and self._tracking_uri == os.environ.get("MLFLOW_TRACKING_URI"):
            self._tracking_uri = ""  # so that a restored run finds any password there again

    def open(self, run: Any) -> _Run:
        import mlflow

        client = mlflow.MlflowClient(self._tracking_uri or None)
        experiment = self._experiment_id(client, run.experiment)
        if found := client.search_runs([experiment], f"tags.multistep_id = '{run.id}'"):
            client.update_run(found[0].info.run_id, status="RUNNING")
            return _Run(client, found[0].info.run_id, dict(found[0].data.params))
        ours = {"multistep_id": run.id}
        if run.trial_id:
            ours |= {"trial_id": run.trial_id, "trial_name": run.name}
        made = client.create_run(experiment, tags=self._tags | ours, run_name=run.name)
        return _Run(client, made.info.run_id, {})

    def log_config(self, run: _Run, config: dict[str, Any]) -> None:
        """A parameter cannot change, so a later value is `name.2`, `name.3` and so on."""
        from mlflow.entities import Param

        new = {}
        for name, value in config.items():
            names = [name]
            while names[-1] in run.parameters:
                names.append(f"{name}.{len(names) + 1}")
            if len(names) == 1 or run.parameters[names[-2]] != str(value):
                new[names[-1]] = str(value)
        if new:
            run.client.log_batch(run.id, params=[Param(*p) for p in new.items()], synchronous=True)
            run.parameters |= new

    def log_scalars(self, run: _Run, points: list[tuple[str, float, int, float]]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(key, value, max(0, int(at * 1000)), step) for key, value, step, at in points
        ]
        run.client.log_batch(run.id, metrics, synchronous=True)

    def log_item(self, run: _Run, key: str, kind: str, value: Any, step: int) -> None:
        if kind == "text":
            run.client.log_text(run.id, value, f"text/{key}/{step}.txt")
        elif kind == "image":
            # An image's key is held to a stricter rule than a metric's.
            plain = re.sub(r"[^-/. \w]", lambda found: f"-{ord(found[0]):x}-", key, flags=re.ASCII)
            now = int(time.time() * 1000)
            run.client.log_image(
                run.id, value, key=plain, step=step, timestamp=now, synchronous=True
            )
        else:
            raise NotImplementedError

    def close(self, run: _Run, status: str) -> None:
        run.client.set_terminated(run.id, _STATUSES[status])

    def rename(self, key: str) -> str:
        """It must be a plain relative path too."""
        parts = re.sub(r"[^-/.: \w]", "_", key[:_LONGEST_NAME]).split("/")
        name = "/".join(part if part.strip(".") else "_" for part in parts)
        return f"_{name}" if name.startswith("..") else name

    def _experiment_id(self, client: Any, rays_name: str | None) -> str:
        name = self._experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (given := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return given
        name = name or rays_name or "Default"
        found = client.get_experiment_by_name(name)
        return str(found.experiment_id if found else client.create_experiment(name))


def _checked(uri: str) -> str:
    from mlflow import environment_variables
    from mlflow.tracking._tracking_service.utils import _tracking_store_registry

    if uri.startswith("sqlite:///"):
        if not all(map(importlib.util.find_spec, ("sqlalchemy", "alembic"))):
            raise ImportError(
                "mlflow-skinny cannot write to sqlite: pip install mlflow, or give the "
                "tracking_uri of a server"
            )
        return "sqlite:///" + os.path.abspath(uri.removeprefix("sqlite:///"))  # whatever the cwd
    try:
        _tracking_store_registry.get_store_builder(uri)
    except Exception:  # its message may hold a password
        raise ValueError(
            f"tracking_uri: MLflow knows no scheme {uri.partition(':')[0]!r}"
        ) from None
    is_path = urlparse(uri).scheme in ("", "file") and not uri.startswith("databricks")
    allowed = getattr(environment_variables, "MLFLOW_ALLOW_FILE_STORE", None)
    if is_path and allowed and not allowed.get():
        raise ValueError(
            f"tracking_uri: MLflow no longer writes to a plain path such as {uri!r}. Give "
            '"sqlite:///mlflow.db" or a server, or set MLFLOW_ALLOW_FILE_STORE=true'
        )
    return uri
