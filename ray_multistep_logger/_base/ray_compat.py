"""Every private or developer-only name of Ray's that we use, each with its reason.

`require` checks them all when a callback is made. Nothing here imports Ray until it is called.
"""

import copy
import dataclasses
import functools
import importlib
import inspect
import os
import posixpath
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

from .._version import __version__

OLDEST_RAY = "2.50"

_TRAINABLE = "ray.tune:Trainable"
_TRIAL = "ray.tune.experiment.trial:Trial"
_TUNE_CONTROLLER = "ray.tune.execution.tune_controller:TuneController"
_ACTOR_MANAGER = "ray.air.execution._internal.actor_manager:RayActorManager"
_CHECKPOINTS = "ray.train._internal.checkpoint_manager:_CheckpointManager"
_STORAGE = "ray.train._internal.storage:StorageContext"
_TRAIN_HOOKS = "ray.train.v2._internal.execution.callback"
_TRAIN_CONTEXT = "ray.train.v2._internal.execution.context"
_TRAIN_CONTROLLER = "ray.train.v2._internal.execution.controller.controller:TrainController"
_TRAIN_REPORTS = "ray.train.v2._internal.execution.checkpoint.report_handler:ReportCallbackHandler"
_TRAIN_POLICY = "ray.train.v2._internal.execution.failure_handling.default:DefaultFailurePolicy"
_TRAIN_CHECKPOINTS = (
    "ray.train.v2._internal.execution.checkpoint.checkpoint_manager:CheckpointManager"
)
_TRAIN_STATES = "ray.train.v2._internal.execution.controller.state"

# "module:attribute" must exist. With " uses name", that function's code must mention the name,
# which is how an instance's attribute can be checked with no instance at hand.
TUNE_NAMES = {
    "ray._private.worker:global_worker.actors": "finds the Trainable from inside `setup()`",
    "ray.actor:_modify_class uses __ray_call__": "tells a trial's actor that the callback is there",
    f"{_TRIAL}.set_ray_actor uses temporary_state": "holds the handle of a trial's actor",
    f"{_TRIAL}.set_ray_actor uses ray_actor": "is that handle",
    "ray.actor:ActorHandle._actor_id": "tells what that actor logs in `setup()` from another's",
    f"{_TRIAL}.latest_checkpoint_result": "tells a resume or a PBT exploit from a fresh start",
    f"{_TRIAL}.__init__ uses _Trial__unresolved_config": "shows which values are `sample_from`",
    "ray.tune.impl.placeholder:_FunctionResolver.TOKEN": "marks those values",
    f"{_TRAINABLE}.__init__ uses _storage": "gives the paths that name the mailbox and the run",
    f"{_TRIAL}.init_local_path uses relative_logdir": "names a trial's folder",
    f"{_STORAGE}.experiment_driver_staging_path": "is where the live copy goes",
    f"{_STORAGE}._update_checkpoint_index": "tells a class trial the name of its next checkpoint",
    "ray.tune.trainable:FunctionTrainable.step uses _last_training_result": (
        "has the checkpoint that a function has just reported"
    ),
    f"{_TRAINABLE}.__init__ uses _monitor": "is set just after `setup()`, and so marks its end",
    f"{_TRAINABLE}.train uses log_result": "is called with each finished result",
    f"{_TUNE_CONTROLLER}.__init__ uses _scheduler_alg": ("knows which values PBT will change"),
    f"{_TUNE_CONTROLLER}.__init__ uses _storage": (
        "names the staging folder before there is a trial"
    ),
    f"{_TUNE_CONTROLLER}._process_trial_failure": "ends a trial in the middle of a step",
    f"{_TUNE_CONTROLLER}._maybe_execute_queued_decision uses _queued_trial_decisions": (
        "lets the rules judge a trial before Tune completes or pauses it"
    ),
    f"{_TUNE_CONTROLLER}.__init__ uses _trial_to_actor": "has the trials that hold resources",
    f"{_TUNE_CONTROLLER}.__init__ uses _started_actors": "tells which are still in `setup()`",
    f"{_ACTOR_MANAGER}.__init__ uses _live_actors_to_ray_actors_resources": "has their handles",
    f"{_ACTOR_MANAGER}.__init__ uses _tracked_actors_to_task_futures": "shows who waits for Tune",
    f"{_ACTOR_MANAGER}.__init__ uses _tracked_actors_to_state_futures": "shows that of a start",
    f"{_ACTOR_MANAGER}.__init__ uses _actor_task_events": "has the calls that Tune still awaits",
    "ray.tune.schedulers:PopulationBasedTraining.__init__ uses _next_perturbation_sync": (
        "lets synchronous PBT go on without a trial that was ended"
    ),
    f"{_CHECKPOINTS}.__init__ uses _checkpoint_results": "has the checkpoints that are kept",
    f"{_CHECKPOINTS}.__init__ uses _latest_checkpoint_result": "is what a retry resumes",
    "ray.tune.callback:CallbackList.__init__ uses _callbacks": "shows Ray's own tracker callbacks",
    "ray.train._internal.syncer:Syncer.sync_up": "can be told to leave our live copies out",
    f"{_TRIAL}.on_checkpoint uses checkpoint_manager": "knows which checkpoints are kept",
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
    f"{_TRAIN_CONTEXT}:TrainContext.report uses _sync_checkpoint_dir_name_across_ranks": (
        "is where the ranks meet in a report, and so can learn of a checkpoint"
    ),
    f"{_TRAIN_CONTROLLER}.__init__ uses _checkpoint_manager": "knows what a run resumes from",
    f"{_TRAIN_CONTROLLER}.__init__ uses _worker_group_callbacks_to_propagate": "has the next",
    f"{_TRAIN_REPORTS}.__init__ uses _report_callbacks": "orders us ahead of Ray's own saving",
    "ray.train.v2.api.data_parallel_trainer:DataParallelTrainer._initialize_and_run_controller": (
        "is the one caller that is given trackers' credentials"
    ),
    f"{_TRAIN_CONTROLLER}.__init__ uses _failure_policy": "decides whether a run is retried",
    f"{_TRAIN_CONTROLLER}.__init__ uses _health_check_interval_s": "is the time between polls",
    f"{_TRAIN_CONTROLLER}.get_worker_group": "has the ranks send their last points",
    "ray.train.v2._internal.execution.worker_group:WorkerGroup.get_worker_group_state": (
        "has the placement group, to be freed if the trial around the run is killed"
    ),
    f"{_TRAIN_POLICY}.make_decision uses _worker_group_failures": "counts the retries",
    f"{_TRAIN_CHECKPOINTS}._write_state_to_storage": "stores which checkpoint a retry resumes",
    f"{_TRAIN_STATES}:AbortedState": "is the state after Ctrl-C",
    f"{_TRAIN_CONTEXT}:get_train_context": "gives a worker's rank",
    "ray.train.v2.api.config:RunConfig.storage_context": "gives the run's folder",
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
        found: Any = functools.reduce(
            getattr, attribute.split("."), importlib.import_module(module)
        )
        return not used or _mentions(inspect.unwrap(found).__code__, used)
    except (ImportError, AttributeError):
        return False


def _mentions(code: Any, name: str) -> bool:
    inner = [constant for constant in code.co_consts if hasattr(constant, "co_names")]
    return name in code.co_names or any(_mentions(constant, name) for constant in inner)


def live_trainable() -> Any:
    """The Trainable that this process is the actor of, if any."""
    base = getattr(sys.modules.get("ray.tune"), "Trainable", ())
    return next(
        (a for a in _actors() if isinstance(a, base) and getattr(a, "_storage", False)), None
    )


def _actors() -> list[Any]:
    worker = getattr(sys.modules.get("ray._private.worker"), "global_worker", None)
    return list(getattr(worker, "actors", {}).values())


class Paths(NamedTuple):
    """Where a Tune trial is stored."""

    filesystem: Any
    experiment: str
    experiment_name: str
    trial_folder: str  # a name in `experiment`


def paths_of_trainable(trainable: Any) -> Paths:
    return _paths(trainable._storage, trainable._storage.trial_dir_name)


def paths_of_trial(trial: Any) -> Paths:
    return _paths(trial.storage, folder_of(trial))


def _paths(storage: Any, folder: str) -> Paths:
    experiment = storage.experiment_fs_path
    return Paths(storage.storage_filesystem, experiment, storage.experiment_dir_name, folder)


def folder_of(trial: Any) -> str:
    """Give "" for a trial that Tune has not begun to place."""
    return str(trial.relative_logdir or "")


class SavedCheckpoint(NamedTuple):
    trial_folder: str  # another trial's, after a PBT exploit
    name: str
    metrics: dict[str, Any]
    result: Any  # Ray's own


def _saved(result: Any) -> SavedCheckpoint:
    folder, name = posixpath.split(result.checkpoint.path.rstrip("/"))
    return SavedCheckpoint(posixpath.basename(folder), name, result.metrics, result)


def latest_checkpoint(trial: Any) -> SavedCheckpoint | None:
    """As an attempt starts, this is the checkpoint that it resumes."""
    return _saved(result) if (result := trial.latest_checkpoint_result) else None


def own_checkpoints(trial: Any) -> list[SavedCheckpoint]:
    results = [*trial.run_metadata.checkpoint_manager._checkpoint_results]
    found = map(_saved, filter(None, [*results, trial.latest_checkpoint_result]))
    return [saved for saved in found if saved.trial_folder == folder_of(trial)]


def is_stored(saved: SavedCheckpoint) -> bool:
    """A PBT donor may have deleted it since."""
    checkpoint = saved.result.checkpoint
    with suppress(OSError):
        return bool(checkpoint.filesystem.get_file_info(checkpoint.path).type.name != "NotFound")
    return False


def rewind_trial(trial: Any, good: list[SavedCheckpoint]) -> None:
    """Have it resume the last of `good`, and forget its later checkpoints. They stay stored."""
    _rewind(trial.run_metadata.checkpoint_manager, [saved.result for saved in good])


def _rewind(manager: Any, good: list[Any]) -> None:
    """Train must still find a checkpoint whose validation is under way."""
    kept = [
        *good,
        *(result for result, _ in getattr(manager, "_pending_training_results", {}).values()),
    ]
    paths = {result.checkpoint.path for result in kept}
    manager._checkpoint_results = [
        r for r in manager._checkpoint_results if r.checkpoint.path in paths
    ]
    manager._latest_checkpoint_result = good[-1]


def has_retries(trial: Any) -> bool:
    return bool(trial.max_failures < 0 or trial.num_failures < trial.max_failures)


def has_returned(result: Any) -> bool:
    """Tell whether a step's result only says that a function trial has returned."""
    return isinstance(result, dict) and "__duplicate__" in result


def is_function(trainable: Any) -> bool:
    return isinstance(trainable, importlib.import_module("ray.tune.trainable").FunctionTrainable)


def reported_checkpoint(trainable: Any) -> str | None:
    """Name the checkpoint of a function's last report, if it had one."""
    result = getattr(trainable, "_last_training_result", None)
    return _saved(result).name if result and result.checkpoint else None


def next_checkpoint(trainable: Any) -> str:
    """Name the checkpoint that a class is saving."""
    storage = copy.copy(trainable._storage)
    storage._update_checkpoint_index({})
    return str(storage.checkpoint_dir_name)


_left_out: dict[str, list[str]] = {}  # patterns, by staging folder


def staging_folder(trial: Any) -> str:
    return str(os.path.abspath(trial.storage.experiment_driver_staging_path))


def leave_out_of_sync(patterns: list[str]) -> None:
    """Have the Tune run that is calling us pass over some files in its staging folder.

    The syncer's class is changed, and not the object: that goes to workers, which may lack us.
    """
    if (storage := getattr(_tune_controller(), "_storage", None)) is None:
        return
    _left_out[os.path.abspath(storage.experiment_driver_staging_path)] = patterns
    kind = type(storage.syncer)
    original = kind.sync_up

    @functools.wraps(original)
    def sync_up(self: Any, local_dir: str, remote_dir: str, exclude: Any = None) -> Any:
        if ours := _left_out.get(os.path.abspath(local_dir)):
            exclude = [*(exclude or ()), *ours]
        return original(self, local_dir, remote_dir, exclude)

    if not getattr(original, "leaves_ours_out", False):
        vars(sync_up)["leaves_ours_out"] = True
        kind.sync_up = sync_up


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
    module: Any = sys.modules.get(_TRAIN_CONTEXT)
    try:
        return int(module.get_train_context().get_world_rank())
    except (AttributeError, RuntimeError):
        return None


def is_train_local_mode() -> bool:
    module = sys.modules.get("ray.train.v2._internal.execution.train_fn_utils")
    return type(getattr(module, "_train_fn_utils", None)).__name__ == "LocalTrainFnUtils"


def is_starting_train_controller() -> bool:
    """Tell whether what is being pickled now goes to a Train run's controller, and nowhere else."""
    names = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
    return "_initialize_and_run_controller" in names


def call_in_actor(trial: Any, function: Callable[..., Any], *args: Any) -> Any:
    """Run `function(trainable, *args)` ahead of the next call that Tune makes."""
    actor = trial.temporary_state.ray_actor
    return None if actor is None else actor.__ray_call__.remote(function, *args)


def actor_id_of(trial: Any) -> str | None:
    actor = trial.temporary_state.ray_actor
    return None if actor is None else str(actor._actor_id.hex())


def own_actor_id() -> str:
    return str(sys.modules["ray"].get_runtime_context().get_actor_id())


def own_gpus() -> list[str] | None:
    """Give the index or UUID of each GPU that Ray gave this actor, or None if it is no actor."""
    if not _actors():
        return None
    return [str(name) for name in sys.modules["ray"].get_gpu_ids()]


def kept_checkpoints(trial: Any) -> list[str] | None:
    """Name them, or give None if the trial keeps them all."""
    manager = trial.run_metadata.checkpoint_manager
    if not manager.checkpoint_config.num_to_keep:
        return None
    results = [*manager.best_checkpoint_results, trial.latest_checkpoint_result]
    return [_saved(result).name for result in results if result]


def _tune_controller() -> Any:
    """That of the Tune run which is calling us. It hands its callbacks nothing that leads to it."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next((f for f in frames if f.f_code.co_filename.endswith("tune_controller.py")), None)
    return frame and frame.f_locals.get("self")


class TuneController:
    """Ray's controller of the Tune run that is calling us."""

    # Its class is changed, and not the object, which Tune saves with the experiment.
    _intercepted: ClassVar[dict[int, "TuneController"]] = {}

    def __init__(self) -> None:
        self._ray = _tune_controller()
        self._killed: set[Any] = set()  # trials whose actor we have killed in its `setup()`

    def intercept(
        self,
        before_decision: Callable[[Any], bool],
        before_failure: Callable[[Any], tuple[str, bool] | None],
    ) -> None:
        """The first tells whether it has ended the trial. The second gives a cause, and a retry."""
        self._before_decision, self._before_failure = before_decision, before_failure
        self._intercepted[id(self._ray)] = self
        for name in ("_maybe_execute_queued_decision", "_process_trial_failure"):
            original = getattr(type(self._ray), name)
            if not hasattr(original, "is_intercepted"):
                setattr(type(self._ray), name, self._wrapped(name, original))

    def release(self) -> None:
        self._intercepted.pop(id(self._ray), None)

    def trials_with_actors(self) -> Iterator[tuple[Any, Any, bool]]:
        """Give those that run, or have their resources and are starting, and tell which."""
        for trial, actor in list(self._ray._trial_to_actor.items()):
            if trial.status == trial.RUNNING or self._starting_actor(trial):
                yield trial, actor, trial.status != trial.RUNNING

    def is_keeping_waiting(self, trial: Any) -> bool:
        """Tell whether the trial has nothing to do, or Tune has yet to look at its answer."""
        manager, actor = self._ray._actor_manager, self._ray._trial_to_actor.get(trial)
        ever = manager._tracked_actors_to_task_futures.get(actor, set())
        calls = list(ever.intersection(manager._actor_task_events.get_futures()))
        calls += manager._tracked_actors_to_state_futures.get(actor, ())
        return not calls or bool(sys.modules["ray"].wait(calls, timeout=0, fetch_local=False)[0])

    def end(self, trial: Any, placement_group: Any) -> bool:
        """Fail the trial's attempt, if it has one, even in the middle of a step."""
        actor = trial.temporary_state.ray_actor
        if trial.status == trial.RUNNING and actor is not None:
            self._ray._queued_trial_decisions.pop(trial.trial_id, None)
            self._ray._process_trial_failure(trial, exception=None)
        elif actor := self._starting_actor(trial):
            self._killed.add(trial)  # Tune will see it die
        else:
            return False
        sys.modules["ray"].kill(actor)
        if placement_group:
            sys.modules["ray"].util.remove_placement_group(placement_group)
        return True

    def _starting_actor(self, trial: Any) -> Any:
        actor = self._ray._trial_to_actor.get(trial)
        live = self._ray._actor_manager._live_actors_to_ray_actors_resources.get(actor)
        return live[0] if live and actor not in self._ray._started_actors else None

    @classmethod
    def _wrapped(cls, name: str, original: Any) -> Any:
        @functools.wraps(original)
        def method(ray_s: Any, *args: Any, **kwargs: Any) -> Any:
            call = functools.partial(original, ray_s)
            ours = cls._intercepted.get(id(ray_s))
            return getattr(ours, name)(call, *args, **kwargs) if ours else call(*args, **kwargs)

        vars(method)["is_intercepted"] = True
        return method

    def _maybe_execute_queued_decision(self, original: Any, trial: Any, **options: Any) -> None:
        decision = self._ray._queued_trial_decisions.get(trial.trial_id)
        matters = trial.is_saving or decision in ("STOP", "PAUSE")
        if not (matters and self._before_decision(trial)):
            original(trial, **options)

    def _process_trial_failure(self, original: Any, trial: Any, exception: Any) -> None:
        max_failures = trial.max_failures
        if ending := self._before_failure(trial):
            cause, may_retry = ending
            if exception is None or trial in self._killed:
                exception = importlib.import_module("ray.tune").TuneError(cause)
                trial.run_metadata.pickled_error_filename = None  # or an earlier error is shown
            trial.max_failures = max_failures if may_retry else 0
        self._killed.discard(trial)
        try:
            original(trial, exception=exception)
        finally:
            trial.max_failures = max_failures
        if ending and trial.is_finished():
            self._wake_population(trial)

    def _wake_population(self, ended: Any) -> None:
        """Synchronous PBT goes on only at its last trial's result, which now will never come."""
        pbt = self._ray._scheduler_alg
        if getattr(pbt, "_synch", False):
            # Tune counts a failed trial as live, and PBT would wait for it at every perturbation.
            (live := self._ray.get_live_trials()).discard(ended)
            states = [pbt._trial_state[trial] for trial in live]
            if states and all(s.last_train_time >= pbt._next_perturbation_sync for s in states):
                for state in states:
                    state.last_perturbation_time = state.last_train_time
                latest = max(state.last_train_time for state in states)
                pbt._next_perturbation_sync = latest + pbt._perturbation_interval


def mutations() -> dict[str, Any]:
    """What the scheduler may change in a trial's config."""
    scheduler = getattr(_tune_controller(), "_scheduler_alg", None)
    names = ("_hyperparam_mutations", "_hyperparam_bounds")  # PBT's, and PB2's
    return {k: v for name in names for k, v in (getattr(scheduler, name, None) or {}).items()}


def tune_callbacks() -> list[Any]:
    return list(getattr(getattr(_tune_controller(), "_callbacks", None), "_callbacks", ()))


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


def is_rllib_result(result: dict[str, Any]) -> bool:
    return "timers" in result and ("env_runners" in result or "learners" in result)


def is_train_result(result: Any) -> bool:
    return isinstance(result, getattr(sys.modules.get("ray.train.v2.api.result"), "Result", ()))


def train_callback_bases() -> tuple[type, ...]:
    """Ray calls the internal hooks only on a class that does not also inherit `UserCallback`."""
    require(TRAIN_NAMES)
    hooks = importlib.import_module(_TRAIN_HOOKS)
    kinds = ("Controller", "WorkerGroup", "Report", "Worker")
    return tuple(getattr(hooks, f"{kind}Callback") for kind in kinds)


def is_aborted(state: Any) -> bool:
    return isinstance(state, importlib.import_module(_TRAIN_STATES).AbortedState)


def train_folder(run_context: Any) -> tuple[Any, str]:
    storage = run_context.run_config.storage_context
    return storage.storage_filesystem, storage.experiment_fs_path


def has_validation(report: Any) -> bool:
    return bool(getattr(report, "validation", None) or getattr(report, "validation_spec", None))


class TrainController:
    """Ray's controller of a Train run, seen from inside its process."""

    def __init__(self) -> None:
        ray_s = next(actor for actor in _actors() if hasattr(actor, "_checkpoint_manager"))
        self._ray, self._checkpoints = ray_s, ray_s._checkpoint_manager
        self.poll_interval = float(ray_s._health_check_interval_s)
        hooks = ray_s._worker_group_callbacks_to_propagate
        self._reports = next(hook for hook in hooks if hasattr(hook, "_report_callbacks"))

    def put_first(self, kind: type) -> None:
        """Have callbacks of a kind hear of a report before Ray stores that it has a checkpoint."""
        self._reports._report_callbacks.sort(key=lambda callback: not isinstance(callback, kind))

    def reporting_ranks(self, count: int) -> list[int]:
        """Preempted ranks may be left out of a report."""
        return sorted(getattr(self._reports, "_required_ranks", None) or range(count))

    def latest_checkpoint(self) -> str | None:
        latest = self._checkpoints.latest_checkpoint_result
        return str(latest.checkpoint.path) if latest else None

    def kept_checkpoints(self) -> list[str]:
        return [result.checkpoint.path for result in self._checkpoints.best_checkpoint_results]

    def retries_left(self) -> float:
        policy = self._ray._failure_policy
        most = policy.failure_config.max_failures
        return float("inf" if most < 0 else most - policy._worker_group_failures)

    def rewind(self, good: list[str]) -> None:
        """Have the run resume the last of those paths, and forget its later checkpoints."""
        results = [
            *self._checkpoints._checkpoint_results,
            self._checkpoints.latest_checkpoint_result,
        ]
        by_path = {result.checkpoint.path: result for result in results}
        _rewind(self._checkpoints, [by_path[path] for path in good])
        self._checkpoints._write_state_to_storage()

    def placement_group(self) -> Any:
        state = self._ray.get_worker_group().get_worker_group_state()
        return getattr(state, "placement_group_handle", state).placement_group

    def on_every_rank(self, function: Callable[[], None], patience: float) -> None:
        calls = self._ray.get_worker_group().execute_async(function)
        sys.modules["ray"].wait(calls, num_returns=len(calls), timeout=patience)

    def fail(self, status: Any, cause: str, may_retry: bool) -> None:
        """Make the poll that Ray is about to act on say that the workers have failed."""
        if not status.errors:
            for worker in status.worker_statuses.values():
                worker.error = RuntimeError(cause)
        if not may_retry:
            policy = self._ray._failure_policy
            policy.failure_config = dataclasses.replace(policy.failure_config, max_failures=0)


def watch_reports(before: Callable[[bool], None], after_meeting: Callable[[], None]) -> None:
    """In a Train worker, call back as each report begins, and when all ranks have come to it.

    `before` is told whether this rank has a checkpoint.
    """
    context = importlib.import_module(_TRAIN_CONTEXT).get_train_context()
    report, meet = context.report, context._sync_checkpoint_dir_name_across_ranks

    def our_report(metrics: Any, checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        before(checkpoint is not None)
        return report(metrics, checkpoint, *args, **kwargs)

    def our_meeting(*args: Any, **kwargs: Any) -> Any:
        name = meet(*args, **kwargs)
        after_meeting()
        return name

    context.report, context._sync_checkpoint_dir_name_across_ranks = our_report, our_meeting
