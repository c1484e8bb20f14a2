"""Every private or developer-only name of Ray's that we use, each with its reason.

`require` checks them all when a callback is made. Nothing here imports Ray until it is called.
"""

import importlib
import sys
import threading
from collections.abc import Callable
from functools import reduce
from typing import Any

from ._version import __version__

OLDEST_RAY = "2.50"

_TRAINABLE = "ray.tune:Trainable"
_TRIAL = "ray.tune.experiment.trial:Trial"
_TRAIN_HOOKS = "ray.train.v2._internal.execution.callback"
_TRAIN_STATES = "ray.train.v2._internal.execution.controller.state"

# "module:attribute" must exist. With " uses name", that function's code must mention the name,
# which is how an instance's attribute can be checked with no instance at hand.
TUNE_NAMES = {
    "ray._private.worker:global_worker.actors": "finds the Trainable from inside `setup()`",
    "ray.actor:_modify_class uses __ray_call__": "tells a trial's actor that the callback is there",
    f"{_TRIAL}.set_ray_actor uses temporary_state": "holds the handle of a trial's actor",
    f"{_TRIAL}.set_ray_actor uses ray_actor": "is that handle",
    f"{_TRIAL}.latest_checkpoint_result": "tells a resume or a PBT exploit from a fresh start",
    f"{_TRIAL}.__init__ uses _Trial__unresolved_config": "shows which values are `sample_from`",
    "ray.tune.impl.placeholder:_FunctionResolver.TOKEN": "marks those values",
    f"{_TRAINABLE}.__init__ uses _storage": "gives the paths that name the mailbox and the run",
    f"{_TRAINABLE}.__init__ uses _monitor": "is set just after `setup()`, and so marks its end",
    f"{_TRAINABLE}.train uses log_result": "is called with each finished result",
    "ray.tune:ResultGrid.__init__ uses _experiment_analysis": "has the ids of failed trials too",
    "ray.train._internal.session:get_session": "gives a function trial's session",
    "ray.train._internal.session:_TrainSession.reset uses training_thread": (
        "is the function's thread, which Ray does not wait for"
    ),
}
TRAIN_NAMES = {
    f"{_TRAIN_HOOKS}:ControllerCallback.after_controller_start": "`UserCallback` has no start",
    f"{_TRAIN_HOOKS}:ControllerCallback.after_controller_finish": "`UserCallback` has no end",
    f"{_TRAIN_HOOKS}:ControllerCallback.after_controller_state_update": "tells of an abort",
    f"{_TRAIN_HOOKS}:WorkerGroupCallback.before_worker_group_start": "numbers the attempts",
    f"{_TRAIN_HOOKS}:WorkerGroupCallback.after_worker_group_poll_status": "empties the mailbox",
    f"{_TRAIN_HOOKS}:ReportCallback.after_report": "gives what the ranks reported",
    f"{_TRAIN_HOOKS}:WorkerCallback.after_init_train_context": "connects a worker",
    f"{_TRAIN_HOOKS}:WorkerCallback.before_worker_shutdown": "sends a worker's last points",
    f"{_TRAIN_HOOKS}:TrainContextCallback.on_report": "sends points ahead of a checkpoint",
    f"{_TRAIN_STATES}:AbortedState": "is the state after Ctrl-C",
    "ray.train.v2._internal.execution.context:get_train_context": "gives a worker's rank",
    "ray.train.v2.api.config:RunConfig.storage_context": "gives the run's folder",
    "ray.train.v2._internal.execution.storage:StorageContext.checkpoint_manager_snapshot_path": (
        "tells a resumed run from a new one"
    ),
}


def require(names: dict[str, str]) -> None:
    """Raise if this Ray lacks any of the names: better than losing points without a word."""
    if missing := [name for name in names if not _exists(name)]:
        import ray

        raise RuntimeError(
            f"ray_multistep_logger {__version__} cannot work with Ray {ray.__version__}, which "
            f"lacks {', '.join(missing)}. It is tested with Ray {OLDEST_RAY} to 2.61: install one "
            "of those, or a newer ray_multistep_logger."
        )


def _exists(name: str) -> bool:
    path, _, used = name.partition(" uses ")
    module, _, attribute = path.partition(":")
    try:
        found: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
        return not used or _mentions(found.__code__, used)
    except (ImportError, AttributeError):
        return False


def _mentions(code: Any, name: str) -> bool:
    inner = [constant for constant in code.co_consts if hasattr(constant, "co_names")]
    return name in code.co_names or any(_mentions(constant, name) for constant in inner)


def live_trainable() -> Any:
    """The Trainable that this process is the actor of, if any."""
    worker = getattr(sys.modules.get("ray._private.worker"), "global_worker", None)
    base = getattr(sys.modules.get("ray.tune"), "Trainable", ())
    for actor in list(getattr(worker, "actors", {}).values()):
        if isinstance(actor, base) and storage_of(actor) is not None:
            return actor
    return None


def storage_of(trainable: Any) -> Any:
    return getattr(trainable, "_storage", None)


def is_in_setup(trainable: Any) -> bool:
    return not hasattr(trainable, "_monitor")


def _session() -> Any:
    module = sys.modules.get("ray.train._internal.session")
    return module.get_session() if hasattr(module, "get_session") and module else None


def function_thread() -> threading.Thread | None:
    thread: threading.Thread | None = getattr(_session(), "training_thread", None)
    return thread


def is_train_v1_worker() -> bool:
    return getattr(_session(), "world_rank", None) is not None


def train_rank() -> int | None:
    """The rank of this Train v2 worker, or None in any other process."""
    module: Any = sys.modules.get("ray.train.v2._internal.execution.context")
    try:
        return int(module.get_train_context().get_world_rank())
    except (AttributeError, RuntimeError):
        return None


def call_in_actor(trial: Any, function: Callable[..., Any], *args: Any) -> Any:
    """Run `function(trainable, *args)` ahead of the next call that Tune makes."""
    actor = trial.temporary_state.ray_actor
    return None if actor is None else actor.__ray_call__.remote(function, *args)


def resume_metrics(trial: Any) -> dict[str, Any]:
    """The result saved with the checkpoint that a trial starts from: its own, or a PBT donor's.

    Empty for a fresh start, also from a checkpoint given to `tune.run(restore=...)`.
    """
    checkpoint = trial.latest_checkpoint_result
    return checkpoint.metrics if checkpoint else {}


def sampled_paths(trial: Any) -> list[str]:
    """The paths of `sample_from` values, which `trial.evaluated_params` leaves out."""
    from ray.tune.impl.placeholder import _FunctionResolver

    def visit(value: Any, path: str) -> list[str]:
        if isinstance(value, (list, tuple)):
            if value and isinstance(value[0], str) and value[0] == _FunctionResolver.TOKEN:
                return [path[1:]]
            value = dict(enumerate(value))
        children = value.items() if isinstance(value, dict) else ()
        return [found for name, child in children for found in visit(child, f"{path}/{name}")]

    return visit(trial._Trial__unresolved_config, "")


def trials_of(results: Any) -> list[Any] | None:
    """The trials of a `ResultGrid` or an `ExperimentAnalysis`."""
    return getattr(getattr(results, "_experiment_analysis", results), "trials", None)


def train_callback_bases() -> tuple[type, ...]:
    """Ray calls the internal hooks only on a class that does not also inherit `UserCallback`."""
    require(TRAIN_NAMES)
    hooks = importlib.import_module(_TRAIN_HOOKS)
    kinds = ("Controller", "WorkerGroup", "Report", "Worker", "TrainContext")
    return tuple(getattr(hooks, f"{kind}Callback") for kind in kinds)


def is_aborted(state: Any) -> bool:
    return isinstance(state, importlib.import_module(_TRAIN_STATES).AbortedState)


def train_folder(run_context: Any) -> tuple[Any, str, str]:
    """The file system, a Train run's folder, and the file that exists if it has checkpoints."""
    storage = run_context.run_config.storage_context
    snapshot = storage.checkpoint_manager_snapshot_path
    return storage.storage_filesystem, storage.experiment_fs_path, snapshot
