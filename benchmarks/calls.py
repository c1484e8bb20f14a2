"""CPU time of the calls that training code makes, against a function that appends a tuple."""

import pickle
import tempfile
import time
import tracemalloc
from contextlib import contextmanager
from functools import partial

import numpy as np
import tensorboardX
import torch

from measure import KEY, Row, cpu_microseconds, medians
from ray_multistep_logger import (
    SummaryWriter,
    adopt_writers,
    aggregate,
    log,
    log_dict,
    set_step,
    sub_run,
)
from ray_multistep_logger._delivery.mailbox import Address
from ray_multistep_logger._delivery.sender import Sender
from ray_multistep_logger._hosts.tune import carrier
from ray_multistep_logger._recording import router

POINTS = 100_000
FLOOR = "appending a tuple"


@contextmanager
def in_a_trial():
    """The worker's side alone."""
    sender = Sender(Address("none", "run", 1, None))
    router.set_run(sender.recorder)
    yield sender
    sender.recorder.abandon()
    router.set_run(router.OUTSIDE)


def with_steps(function, value=0.5, steps=range(POINTS)):
    for step in steps:
        function(KEY, value, step)


def floor():
    rows = []

    def append(key, value, step):
        rows.append((key, value, step, time.time()))

    return cpu_microseconds(partial(with_steps, append), POINTS)


def floor_with_item(tensor):
    rows = []

    def append(key, value, step):
        rows.append((key, value.item(), step, time.time()))

    return cpu_microseconds(partial(with_steps, append, tensor), POINTS)


def ours(work, per=POINTS):
    with in_a_trial():
        return cpu_microseconds(work, per)


def counted():
    for _ in range(POINTS):
        log(KEY, 0.5)


def at_the_set_step(keys=tuple(f"layer_{number}/norm" for number in range(20))):
    for step in range(POINTS // len(keys)):
        set_step(step)
        for key in keys:
            log(key, 0.5)


def in_windows(steps=tuple(step // 4 for step in range(POINTS))):
    aggregate(KEY, "mean")
    with_steps(log, steps=steps)
    router.scope().recorder.empty_buffer()  # the folding counts too


def dicts():
    values = {f"layer_{number}/norm": 0.5 for number in range(20)}
    for step in range(POINTS // len(values)):
        log_dict(values, step)


def in_a_sub_run():
    with sub_run("fold"):
        with_steps(log)


def call_rows():
    numpy_steps = list(np.arange(POINTS))
    for name, work, most in [
        ("log() of a float", partial(with_steps, log), 2),
        ("log() with a counted step", counted, 2),
        ("log() with a set step, 20 keys", at_the_set_step, 2),
        ("log() into a window, 4 to a step", in_windows, 3),
        ("log() of a numpy float", partial(with_steps, log, np.float32(0.5)), 2.5),
        ("log() with a numpy step", partial(with_steps, log, steps=numpy_steps), 2.5),
        ("log_dict of 20 keys, for each", dicts, 1.5),
        ("SummaryWriter.add_scalar", lambda: with_steps(SummaryWriter().add_scalar), 4),
        ("log() in a sub_run", in_a_sub_run, 2),
    ]:
        yield Row(name, FLOOR, *medians(partial(ours, work), floor, rounds=15), "us", None, most)
    for name, gradient in [("a tensor", False), ("a tensor with a gradient", True)]:
        tensor = torch.ones((), requires_grad=gradient) * 0.5
        both = partial(ours, partial(with_steps, log, tensor)), partial(floor_with_item, tensor)
        yield Row(
            f"log() of {name}", "that, and .item()", *medians(*both, rounds=15), "us", None, 2.5
        )

    result = {}
    with in_a_trial() as sender:
        tracemalloc.start()
        with_steps(log)
        buffered = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        carrier.load(result, sender.ride())
    for where, size in [("buffer", buffered), ("result", len(pickle.dumps(result)))]:
        yield Row(f"A point in the {where}", "the limit", size / POINTS, 32, "B", None, 1)


def adoption_rows(points=10_000):
    """Adoption cannot be undone, so this group comes last."""

    def work(kind):
        with tempfile.TemporaryDirectory() as folder, kind(folder) as writer:
            with_steps(writer.add_scalar, steps=range(points))

    from torch.utils.tensorboard import SummaryWriter as TorchWriter

    kinds = {"tensorboardX": tensorboardX.SummaryWriter, "torch": TorchWriter}
    before = medians(*(partial(cpu_microseconds, partial(work, k), points) for k in kinds.values()))
    adopt_writers()
    after = medians(*(partial(ours, partial(work, kind), points) for kind in kinds.values()))
    for name, *times in zip(kinds, after, before, strict=True):
        yield Row(f"An adopted writer of {name}'s", "the original", *times, "us", None, 1)
