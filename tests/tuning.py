"""Tune and Train runs, and stand-alone trials for driving the callback without a cluster."""

from pathlib import Path

import ray.train
from ray import tune
from ray.train._internal.storage import StorageContext
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.tune.experiment import Trial

from ray_multistep_logger import MultiStepLoggerCallback


def run(trainable, storage, *, cases=None, **options):
    """Give each trial's folder in storage: by its `case` if there are cases, or else the one."""
    options = {"callbacks": [MultiStepLoggerCallback()], "verbose": 0, "name": "run"} | options
    if cases:
        options["config"] = options.get("config", {}) | {"case": tune.grid_search(list(cases))}
    analysis = tune.run(trainable, storage_path=str(storage), **options)
    folders = {trial.config.get("case"): Path(trial.path) for trial in analysis.trials}
    return folders if cases else folders[None]


def trainer(loop, storage, *callbacks, workers=2, max_failures=0, **options):
    return DataParallelTrainer(
        loop,
        **options,
        scaling_config=ray.train.ScalingConfig(num_workers=workers),
        run_config=ray.train.RunConfig(
            name="run",
            storage_path=str(storage),
            callbacks=list(callbacks),
            failure_config=ray.train.FailureConfig(max_failures=max_failures),
        ),
    )


def staging_folder():
    """From inside a function trial: where the driver writes its events."""
    from ray.train._internal.session import get_session

    return get_session().storage.trial_driver_staging_path


def make_trials(folder, count=1, **options):
    storage = StorageContext(str(folder / "storage"), "run")
    # The staging folder is normally in the cluster's, and there is no cluster.
    storage._get_session_path = lambda: str(folder / "session")
    trials = [Trial("model", storage=storage, stub=True, **options) for _ in range(count)]
    for trial in trials:
        trial.init_local_path()
    return trials
