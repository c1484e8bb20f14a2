"""What the tools that measure a trial cost it."""

import multiprocessing
import os
import sys
import threading
import time
from functools import partial
from time import perf_counter

import numpy as np
import ray
from ray import tune

from calls import POINTS, ours, with_steps
from measure import KEY, Row, medians
from ray_multistep_logger import MultiStepLoggerCallback, aggregate, log, set_step, timed
from ray_multistep_logger._recording import router
from real_trials import start_ray
from wiring import run


def by_hand():
    for _ in range(POINTS):
        start = perf_counter()
        log(KEY, perf_counter() - start)


def by_hand_with_steps():
    for step in range(POINTS):
        set_step(step)
        start = perf_counter()
        log(KEY, perf_counter() - start)


def blocks():
    for _ in range(POINTS):
        with timed(KEY):
            pass


def items():
    for _ in timed(KEY, range(POINTS)):
        pass


def items_with_steps():
    for step in timed(KEY, range(POINTS)):
        set_step(step)


def in_windows(how):
    aggregate(KEY, how, every=100)
    with_steps(log)
    router.scope().recorder.then(lambda: None)  # the folding counts too


def timing_rows():
    for name, work, peer in [
        ("An empty timed block", blocks, by_hand),
        ("An item of a timed iterable", items, by_hand),
        ("The same, with set_step on both sides", items_with_steps, by_hand_with_steps),
    ]:
        times = medians(partial(ours, work), partial(ours, peer), rounds=25)
        yield Row(name, "perf_counter twice, and log", *times, "us", None, 2)
    both = (partial(ours, partial(in_windows, how)) for how in ("rate", "mean"))
    yield Row('log() into a "rate" window', '"mean"', *medians(*both, rounds=25), "us", None, 1.1)


def with_loaders(config):
    """Eight forked loaders share 500 MB of data, and the loop keeps the CPU busy."""
    import torch  # noqa: F401 (its libraries are part of the memory that is read)

    def load():
        for _ in range(1000):
            batches.put(np.sort(data[np.random.randint(len(data), size=100_000)]).sum())
            time.sleep(0.05)
        batches.put(None)

    data, context = np.random.rand(62_500_000), multiprocessing.get_context("fork")
    batches, before = context.SimpleQueue(), sum(os.times()[:4])
    loaders = [context.Process(target=load) for _ in range(8)]
    for loader in loaders:
        loader.start()
    for _ in loaders:
        for batch in iter(batches.get, None):
            log(KEY, batch + np.sort(data[:300_000])[0])
    threads = [t for t in threading.enumerate() if t.name == "multistep-system"]
    sampling = sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in threads)
    for loader in loaders:
        loader.join()
    tune.report({"seconds": sum(os.times()[:4]) - before, "sampling": sampling})


class LastResult(tune.Callback):
    def on_trial_result(self, result, **info):
        self.result = result


def system_rows():
    """Two trials differ by more than a hundredth anyway, so the readings' thread is timed too."""

    def cpu_seconds(is_on):
        run(with_loaders, MultiStepLoggerCallback(system_metrics=is_on), last := LastResult())
        return last.result["seconds"], last.result["sampling"]

    start_ray()
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    (seconds, sampling), (without, _) = cpu_seconds(True), cpu_seconds(False)
    work = "CPU time of a minute's trial with eight loaders and system_metrics"
    yield Row(work, "the same trial with none", seconds, without, "s", None, 1.01)
    yield Row(work, "itself, less the readings", seconds, seconds - sampling, "s", None, 1.01)
    ray.shutdown()
