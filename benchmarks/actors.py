"""`log_to(workers=True)` on a real cluster, and its driver with many processes played in memory."""

import sys
import tempfile
import time
import tracemalloc
from contextlib import contextmanager
from functools import partial

import pytest
import ray
import tensorboardX
from ray import tune

from in_memory import Network
from measure import KEY, Row, cpu_microseconds, medians
from ray_multistep_logger import MultiStepLoggerCallback, flush, log, log_to, mark_checkpoint
from ray_multistep_logger._base.messages import POINT, SCALAR, Points, Source
from ray_multistep_logger._delivery.outbox import Outbox
from ray_multistep_logger._delivery.roll import Process
from ray_multistep_logger._recording import router
from real_trials import start_ray


@ray.remote(num_cpus=0)
class Actor:
    def do(self, function, *args):
        return function(*args)


@ray.remote(num_cpus=0)
class Logger:
    def open(self, folder):
        self.writer = tensorboardX.SummaryWriter(folder)

    def log(self, key, value, step):
        self.writer.add_scalar(key, value, step)

    def close(self):
        self.writer.close()


def on_each(actors, function, *args):
    return ray.get([actor.do.remote(function, n, *args) for n, actor in enumerate(actors)])


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextmanager
def block(actors=()):
    with tempfile.TemporaryDirectory() as folder, log_to(folder, workers=True):
        if actors:  # `ray.get` of nothing would start a cluster
            on_each(actors, lambda number: log(f"warm-up/{number}", 0))
        yield


def logs(number, count, add=log):
    key = f"{KEY}/{number}"
    for step in range(count):
        add(key, 0.5, step)


def ours_to_the_file(actors, each=125_000):
    with block(actors):
        return (
            seconds(lambda: (on_each(actors, logs, each), mark_checkpoint("end"))) * 1e6 / each / 8
        )


def theirs_to_the_file(actors, logger, each=500):
    def send(number):
        calls = []
        logs(number, each, lambda *point: calls.append(logger.log.remote(*point)))
        ray.get(calls[-1])

    with tempfile.TemporaryDirectory() as folder:
        ray.get(logger.open.remote(folder))
        took = seconds(lambda: (on_each(actors, send), ray.get(logger.close.remote())))
    return took * 1e6 / each / 8


def cost_of_log(number):
    """Of the calling thread, as the least of some rounds."""
    times = []
    for _ in range(15):
        number, start = number + 1, time.thread_time()
        logs(number, 50_000)
        times.append((time.thread_time() - start) * 1e6 / 50_000)
    return min(times)


def in_an_actor(actor):
    with block([actor]):
        return on_each([actor], cost_of_log)[0]


def in_a_trial():
    with tempfile.TemporaryDirectory() as folder:
        options = {"storage_path": folder, "callbacks": [MultiStepLoggerCallback()], "verbose": 0}
        return tune.run(lambda _: {"us": cost_of_log(0)}, **options).trials[0].last_result["us"]


def tasks(function, count=300):
    task = ray.remote(function)
    ray.get(task.remote(-1))
    return seconds(lambda: [ray.get(task.remote(step)) for step in range(count)]) * 1000 / count


def many_processes(count):
    """Each enrols, and sends ten batches. Give the milliseconds and MiB of driver and mailbox."""

    def work():
        for batch in range(10):
            for number, outbox in enumerate(outboxes):
                point = POINT.pack(0, batch * count + number, 0.5)
                outbox.add([Points("", SCALAR, {KEY: point}, True, source=Source(str(number)))])
                outbox.send()
            flush()

    with pytest.MonkeyPatch.context() as patch:
        network = Network(patch)
        with block():
            [mailbox], address = network.mailboxes.values(), router.scope().recorder.address()
            processes = [Process(*network.process()) for _ in range(count)]
            outboxes = [mailbox.enrol(process) and Outbox(address) for process in processes]
            tracemalloc.start()
            took = cpu_microseconds(work) / 1000
            size = tracemalloc.get_traced_memory()[0] / 2**20
            tracemalloc.stop()
            for process in processes:
                mailbox.answer(process, None)
    return took, size


def actor_rows():
    start_ray()
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    actors, logger = [Actor.remote() for _ in range(8)], Logger.remote()
    times = medians(partial(ours_to_the_file, actors), partial(theirs_to_the_file, actors, logger))
    yield Row("8 actors log 1,000,000 points", "a call to a logger actor each", *times, "us", 100)
    times = medians(partial(in_an_actor, actors[0]), in_a_trial, rounds=3)
    yield Row("log() in an actor", "in a trial", *times, "us", None, 1.1)
    with block():
        times = medians(
            partial(tasks, lambda step: log(KEY, 0.5, step)), partial(tasks, lambda _: 0)
        )
    yield Row("A task that logs one point", "an empty task", *times, "ms", None, 1.5)
    actors += [Actor.remote() for _ in range(24)]
    with block(actors):
        steps = iter(range(10**6))

        def mark():
            on_each(actors, lambda number, step: log(f"{KEY}/{number}", 0.5, step), next(steps))
            return seconds(partial(mark_checkpoint, "saved")) * 1000

        times = medians(mark, lambda: seconds(partial(on_each, actors, int)) * 1000, rounds=25)
    yield Row(
        "mark_checkpoint with 32 actors", "a ray.get of a call to each", *times, "ms", None, 5
    )
    ray.shutdown()
    many, few = many_processes(2000), many_processes(200)
    yield Row("The driver's time with 2,000 processes", "with 200", many[0], few[0], "ms", None, 12)
    yield Row("Its memory", "with 200", many[1], few[1], "MiB", None, 12)
