"""Checkpoints, tasks and trackers, on a real cluster."""

import gc
import statistics
import sys
import tempfile
import threading
import time
from functools import partial

import psutil
import ray
from ray import tune

from measure import Row, medians
from ray_multistep_logger import MultiStepLoggerCallback, log, log_dict, sub_run
from real_trials import Clock, start_ray


def start():
    start_ray()
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


def run(trainable, *callbacks, **options):
    with tempfile.TemporaryDirectory() as folder:
        return tune.run(trainable, storage_path=folder, callbacks=callbacks, verbose=0, **options)


class Saving(tune.Trainable):
    def step(self):
        if self.config["logs"]:
            log_dict({f"layer_{number}/norm": 0.5 for number in range(1000)}, self.iteration)
        return {}

    def save_checkpoint(self, directory):
        return {"weights": 1}


class SaveClock(tune.Callback):
    """From a result to its checkpoint."""

    def __init__(self):
        self.times = []

    def on_trial_result(self, **info):
        self.began = time.perf_counter()

    def on_checkpoint(self, **info):
        self.times.append(time.perf_counter() - self.began)


class TimedMarks(MultiStepLoggerCallback):
    times = ()

    def on_checkpoint(self, **info):
        began = time.perf_counter()
        super().on_checkpoint(**info)
        self.times += (time.perf_counter() - began,)


def checkpoint_rows():
    start()
    every = {"checkpoint_config": tune.CheckpointConfig(checkpoint_frequency=1)}
    options = every | {"stop": {"training_iteration": 200}}
    run(Saving, rays := SaveClock(), config={"logs": False}, **options)
    run(Saving, ours := TimedMarks(), config={"logs": True}, **options)
    ray.shutdown()
    times = (statistics.median(clock.times) * 1000 for clock in (ours, rays))
    yield Row(
        "A mark of 1,000 keys, on the driver", "Ray's own checkpoint", *times, "ms", None, 0.1
    )


def time_of_log(points=100_000):
    began = time.process_time()
    for step in range(points):
        log("loss", 0.5, step)
    return (time.process_time() - began) * 1e6 / points


def with_tasks(config):
    @ray.remote(num_cpus=1)
    def task(place, work):
        if place is None:
            return None
        began = time.perf_counter()
        with place:
            found = work()
        return found or (time.perf_counter() - began) * 1000

    def empty():
        began = time.perf_counter()
        ray.get(task.remote(None, None))
        return (time.perf_counter() - began) * 1000

    def in_the_trial():
        with sub_run(str(time.time())):
            return time_of_log()

    evaluation, one_point = sub_run("evaluation"), partial(log, "accuracy", 0.5)
    visits = medians(lambda: ray.get(task.remote(evaluation, one_point)), empty, rounds=200)
    in_a_task = lambda: ray.get(task.remote(sub_run(str(time.time())), time_of_log))  # noqa: E731
    calls = medians(in_a_task, in_the_trial, rounds=9)
    for count in (1000, 9000):
        for _ in range(count // 100):
            ray.get([task.remote(evaluation, one_point) for _ in range(100)])
        tune.report({"visits": tuple(visits), "calls": tuple(calls)})


class Held(tune.Callback):
    """What the driver holds at each result."""

    def __init__(self, every=1):
        self.memory, self.threads, self.descriptors, self.every, self.count = [], [], [], every, 0

    def on_trial_result(self, **info):
        self.count += 1
        if self.count % self.every == 0:
            gc.collect()
            memory = psutil.Process().memory_info()
            self.memory.append((memory.rss - memory.shared) / 2**20)
            self.threads.append(threading.active_count())
            self.descriptors.append(psutil.Process().num_fds())


def task_rows():
    start()
    room = tune.PlacementGroupFactory([{"CPU": 1}, {"CPU": 1}])
    callbacks = MultiStepLoggerCallback(), (held := Held())
    [trial] = run(with_tasks, *callbacks, resources_per_trial=room).trials
    ray.shutdown()
    found = trial.last_result
    yield Row("log() in a task's sub_run", "in a trial's", *found["calls"], "us", None, 1.2)
    yield Row(
        "Entering a sub_run, a point, leaving", "an empty task", *found["visits"], "ms", None, 10
    )
    yield Row(
        "Driver's memory after 10,000 tasks", "after 1,000", *held.memory[::-1], "MiB", None, 1.05
    )


def for_a_minute(config):
    tune.report({"score": 0})
    for result in range(100):
        for step in range(result * 10_000, (result + 1) * 10_000):
            log("train/loss", sum(range(config["work"])) / (1 + step), step)
        tune.report({"score": result})


def twenty_numbers(config):
    tune.report({f"metric_{number}": 0.5 for number in range(20)})


def tracker_rows():
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    from ray_multistep_logger.integrations.mlflow import MLflowTracker
    from ray_multistep_logger.integrations.wandb import WandbTracker

    start()
    began = time.perf_counter()
    sum(range(10**7))
    work = int(60e-6 / (time.perf_counter() - began) * 10**7)  # 60 microseconds of "training"
    with tempfile.TemporaryDirectory() as folder:
        uri = f"sqlite:///{folder}/mlflow.db"
        both = [MLflowTracker(uri), WandbTracker(dir=folder)]
        run(twenty_numbers, MultiStepLoggerCallback(trackers=both))  # makes the database

        def minute(trackers):
            callbacks = MultiStepLoggerCallback(trackers=trackers), (clock := Clock())
            run(for_a_minute, *callbacks, config={"work": work})
            return clock.times[-1] - clock.times[0]

        def many(*callbacks):
            began = time.perf_counter()
            run(twenty_numbers, *callbacks, num_samples=200, reuse_actors=True)
            return time.perf_counter() - began

        times = medians(partial(minute, both), partial(minute, []), rounds=3)
        yield Row("A minute's trial with both trackers", "with none", *times, "s", None, 1.05)
        rays = MLflowLoggerCallback(uri, experiment_name="rays")
        times = many(MultiStepLoggerCallback(trackers=both[:1])), many(rays)
        yield Row("200 trials of 20 numbers, to MLflow", "Ray's callback", *times, "s", None, 1)
        many(MultiStepLoggerCallback(trackers=both), held := Held(every=100))
    ray.shutdown()
    for what, unit in [("memory", "MiB"), ("threads", ""), ("descriptors", "")]:
        work = f"Driver's {what} after 200 trials, both trackers"
        yield Row(work, "after 100", *getattr(held, what)[::-1], unit, None, 1.2)
