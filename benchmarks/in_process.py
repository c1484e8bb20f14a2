"""CPU time of logging, writing and reading, with no cluster."""

import pickle
import tempfile
import time
import tracemalloc
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import tensorboardX
from tbparse import SummaryReader
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from measure import Row, cpu_microseconds, medians
from ray_multistep_logger import (
    MultiStepLoggerCallback,
    log,
    log_dict,
    log_series,
    log_to,
    read_scalars,
)
from ray_multistep_logger._batch import POINT, SCALAR
from ray_multistep_logger._delivery.mailbox import Address
from ray_multistep_logger._delivery.sender import Sender
from ray_multistep_logger._recording import router
from ray_multistep_logger._runs.outputs import Outputs
from ray_multistep_logger._storage.location import Location
from ray_multistep_logger._trouble import Trouble
from ray_multistep_logger._tune import carrier
from tuning import make_trials

KEY = "train/loss"


def in_a_folder(work, per=1):
    with tempfile.TemporaryDirectory() as folder:
        return cpu_microseconds(partial(work, folder), per)


@contextmanager
def in_a_trial():
    """The worker's side alone."""
    sender = Sender(Address("none", "run", 1, None))
    router.set_run(sender.recorder)
    yield sender
    sender.recorder.abandon()
    router.set_run(router.OUTSIDE)


def logging_rows(points=200_000):
    def calls(function):
        for step in range(points):
            function(KEY, 0.5, step)

    def ours():
        with in_a_trial():
            return cpu_microseconds(partial(calls, log), points)

    def bare():
        rows = []

        def append(key, value, step):
            rows.append((key, value, step, time.time()))

        return cpu_microseconds(partial(calls, append), points)

    yield Row(
        "log() of a float", "appending a tuple", *medians(ours, bare, rounds=15), "us", None, 2
    )

    result = {}
    with in_a_trial() as sender:
        tracemalloc.start()
        calls(log)
        buffered = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        carrier.load(result, sender.ride())
    yield Row("A point in the buffer", "the limit", buffered / points, 32, "B", None, 1)
    yield Row(
        "A point in the result", "the limit", len(pickle.dumps(result)) / points, 32, "B", None, 1
    )


def by_tensorboardx(keys, steps):
    def work(folder):
        with tensorboardX.SummaryWriter(folder) as writer:
            for step in range(steps):
                for key in keys:
                    writer.add_scalar(key, 0.5, step)

    return partial(in_a_folder, work, len(keys) * steps)


def by_our_writer(keys, steps, batches=20):
    """What the driver does with batches as they come, file and all."""
    now = time.time()

    def batch(first):
        points = range(first, first + steps)
        data = b"".join(POINT.pack(now + step / 1000, step, 1 / (1 + step)) for step in points)
        return [("", key, SCALAR, data) for key in keys]

    made = [batch(number * steps) for number in range(batches)]

    def work(folder):
        outputs = Outputs(Location(folder), Trouble())
        run = outputs.open(Location(folder))
        for columns in made:
            run.write(columns, "sender", 1)
        outputs.close()

    return partial(in_a_folder, work, len(keys) * steps * batches)


def series_to_file(points):
    values, steps = np.random.default_rng(0).random(points), np.arange(points)

    def work(folder):
        with log_to(folder):
            log_series(KEY, values, steps)

    return work


def writing_rows():
    keys = [f"layer_{number}/norm" for number in range(1000)]
    peer = by_tensorboardx([KEY], 10_000)
    times = medians(by_our_writer([KEY], 10_000), peer)
    yield Row("Writing 10,000 points of a key", "tensorboardX", *times, "us", 300)
    times = medians(by_our_writer(keys, 1), by_tensorboardx(keys, 10))
    yield Row("Writing 1,000 keys of one point", "tensorboardX", *times, "us", 25)
    times = medians(partial(in_a_folder, series_to_file(10**6), 10**6), peer)
    yield Row("log_series of 1,000,000, to the file", "tensorboardX", *times, "us", 400)


def reading_rows(points=10**6):
    with tempfile.TemporaryDirectory() as folder:
        series_to_file(points)(folder)

        def accumulate():
            assert len(EventAccumulator(folder, {"scalars": 0}).Reload().Scalars(KEY)) == points

        readers = partial(read_scalars, folder), lambda: SummaryReader(folder).scalars, accumulate
        ours, *peers = medians(*(partial(cpu_microseconds, r, points) for r in readers), rounds=3)
    for name, theirs in zip(["tbparse", "EventAccumulator"], peers, strict=True):
        yield Row("read_scalars of 1,000,000", name, ours, theirs, "us", 6)


def many_points(points, folder):
    with log_to(folder):
        for step in range(points):
            log(KEY, 0.5, step)


def many_keys(keys, folder):
    values = {f"layer_{number}/norm": 0.5 for number in range(keys)}
    with log_to(folder):
        for step in range(10):
            log_dict(values, step)


def many_trials(count):
    """Give the driver's CPU time for all the trials, and for one result and one poll."""
    with tempfile.TemporaryDirectory() as folder:
        trials, callback = make_trials(Path(folder), count), MultiStepLoggerCallback()

        def start():
            for trial in trials:
                callback.on_trial_start(0, trials, trial)

        def results():
            for iteration in range(1, 6):
                for trial in trials:
                    result = {"training_iteration": iteration, "score": 0.5}
                    callback.on_trial_result(0, trials, trial, result)
                    callback.on_step_end(0, trials)

        parts = [
            cpu_microseconds(p) for p in (start, results, partial(callback.on_experiment_end, []))
        ]
        return sum(parts) / 1000, parts[1] / (5 * count)


def scaling_rows():
    for what, work, usual in [("points", many_points, 200_000), ("keys", many_keys, 1000)]:
        sizes = (partial(in_a_folder, partial(work, size), 1000) for size in (10 * usual, usual))
        yield Row(f"{10 * usual:,} {what}", f"ours, {usual:,}", *medians(*sizes), "ms", None, 12)
    samples = [(*many_trials(1000), *many_trials(100)) for _ in range(5)]
    many, each_of_many, few, each_of_few = np.median(samples, axis=0)
    yield Row("1,000 trials, on the driver", "ours, 100", many, few, "ms", None, 12)
    yield Row(
        "A result and a poll, 1,000 trials", "ours, 100", each_of_many, each_of_few, "us", None, 1.2
    )
