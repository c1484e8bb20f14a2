"""Wall time and memory of real Tune trials."""

import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import psutil
import ray
from ray import tune

from measure import KEY, Row, medians
from ray_multistep_logger import MultiStepLoggerCallback, SummaryWriter, log, log_dict, read_scalars

DICT_KEYS = 50


def make_value(kind):
    if kind == "tensors":
        import torch

        return torch.tensor(0.5)
    return np.float32(0.5) if kind == "numpy values" else 0.5


def loop(config, add):
    size, value = config["per_result"], make_value(config.get("values"))
    add("warm-up", value, 0)
    tune.report({"score": 0})
    for result in range(config["results"]):
        for step in range(result * size, (result + 1) * size):
            add("train/loss", value, step)
        tune.report({"score": result})


def with_log(config):
    loop(config, log)


def with_our_writer(config):
    loop(config, SummaryWriter().add_scalar)


def with_a_writer(config):
    import tensorboardX

    with tensorboardX.SummaryWriter("events") as writer:
        loop(config, writer.add_scalar)


def dict_loop(config, add):
    values = dict.fromkeys([KEY, *(f"layer_{number}/norm" for number in range(1, DICT_KEYS))], 0.5)
    size = config["per_result"] // DICT_KEYS
    add({"warm-up": 0.5}, 0)
    tune.report({"score": 0})
    for result in range(config["results"]):
        for step in range(result * size, (result + 1) * size):
            add(values, step)
        tune.report({"score": result})


def with_log_dict(config):
    dict_loop(config, log_dict)


def with_a_writer_for_each_key(config):
    import tensorboardX

    def add(values, step):
        for key, value in values.items():
            writer.add_scalar(key, value, step)

    with tensorboardX.SummaryWriter("events") as writer:
        dict_loop(config, add)


def with_reports(config):
    tune.report({"score": 0})
    for result in range(config["results"]):
        tune.report({"score": result, KEY: 0.5})


class Clock(tune.Callback):
    """Comes after the logger, so its time includes that of the logger's hook."""

    def __init__(self):
        self.times = []

    def on_trial_result(self, **info):
        self.times.append(time.perf_counter())


def microseconds_a_point(trainable, results, per_result, *extra, values=None):
    """From the first result, which carries nothing, to the last."""
    clock = Clock()
    ours = [MultiStepLoggerCallback()] * (trainable in (with_log, with_our_writer, with_log_dict))
    config = {"results": results, "per_result": per_result, "values": values}
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [*ours, clock, *extra]
        tune.run(trainable, config=config, storage_path=folder, callbacks=callbacks, verbose=0)
        if ours and not extra:
            assert (
                len(read_scalars(folder, keys=[KEY, "layer_*"][: 1 + (trainable is with_log_dict)]))
                == results * per_result
            )
    return (clock.times[-1] - clock.times[0]) * 1e6 / (results * per_result)


def start_ray():
    ray.init(address="local", num_cpus=2, include_dashboard=False, logging_level="ERROR")
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


def speed_rows():
    start_ray()
    ours, writer, one_each, reports = medians(
        partial(microseconds_a_point, with_log, 100, 10_000),
        partial(microseconds_a_point, with_a_writer, 5, 10_000),
        partial(microseconds_a_point, with_log, 1000, 1),
        partial(microseconds_a_point, with_reports, 1000, 1),
    )
    work = "A trial: 1,000,000 points, 100 results"
    yield Row(work, "a tensorboardX writer in the worker", ours, writer, "us", 150)
    yield Row(work, "a tune.report for each point", ours, reports, "us", 2000)
    yield Row(
        "A trial: one point for each result", "Ray's logger", one_each, reports, "us", None, 1
    )
    for name, trainable, goal in [
        ("numpy values", with_log, 100),
        ("tensors", with_log, 100),
        ("floats, through our writer", with_our_writer, 60),
    ]:
        times = medians(
            partial(microseconds_a_point, trainable, 100, 10_000, values=name),
            partial(microseconds_a_point, with_a_writer, 3, 10_000, values=name),
            rounds=3,
        )
        yield Row(f"That trial on {name}", "tensorboardX, on the same", *times, "us", goal)
    times = medians(
        partial(microseconds_a_point, with_log_dict, 100, 10_000),
        partial(microseconds_a_point, with_a_writer_for_each_key, 3, 10_000),
        rounds=3,
    )
    yield Row("That trial with log_dict of 50 keys", "tensorboardX, on the same", *times, "us", 150)
    ray.shutdown()


def memory_rows():
    def peaks(results, per_result):
        command = [sys.executable, __file__, str(results), str(per_result)]
        runs = [subprocess.run(command, capture_output=True, check=True) for _ in range(3)]
        return np.median([[float(n) for n in run.stdout.split()[-2:]] for run in runs], axis=0)

    for shape, large, small in [
        ("100 results", (100, 100_000), (100, 10_000)),
        ("one result", (1, 10**7), (1, 10**6)),
    ]:
        for kind, *sizes in zip(["own", "resident"], peaks(*large), peaks(*small), strict=True):
            work = f"Driver's {kind} memory: 10,000,000 points, {shape}"
            yield Row(work, "ours, 1,000,000", *sizes, "MiB", None, 1.2)


class Peak(tune.Callback):
    """Resident memory also counts shared pages, such as those of Ray's object store."""

    own = resident = 0

    def on_step_end(self, **info):
        memory = psutil.Process().memory_info()
        self.own = max(self.own, memory.rss - memory.shared)
        self.resident = max(self.resident, memory.rss)

    on_experiment_end = on_trial_result = on_step_end


if __name__ == "__main__":
    start_ray()
    peak = Peak()
    microseconds_a_point(with_log, int(sys.argv[1]), int(sys.argv[2]), peak)
    print(peak.own / 2**20, peak.resident / 2**20)
