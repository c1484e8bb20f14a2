"""Event files as training leaves them: many keys, interleaved, from several writers."""

import struct
import time
from pathlib import Path

import numpy as np
from tensorboard.compat.proto import event_pb2, types_pb2

from measure import KEY
from ray_multistep_logger import flush, log_dict, log_series, log_to
from ray_multistep_logger._files.records import record, version_record

KEYS = [KEY, *(f"layer_{number}/{('grad', 'weight_norm')[number % 2]}" for number in range(1, 50))]


def _steps(points):
    rows = np.random.default_rng(0).random((points // len(KEYS), len(KEYS))).tolist()
    return ((step, dict(zip(KEYS, row, strict=True))) for step, row in enumerate(rows))


def by_us(folder, points):
    with log_to(folder):
        for step, values in _steps(points):
            log_dict(values, step)
            if step % 20 == 19:
                flush()


def by_torch(folder, points):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder) as writer:
        for step, values in _steps(points):
            for key, value in values.items():
                writer.add_scalar(key, value, step)


def as_tensorflow(folder, points):
    """The events of `tf.summary.scalar`, without TensorFlow."""
    event = event_pb2.Event()
    summary = event.summary.value.add()
    summary.metadata.plugin_data.plugin_name = "scalars"
    summary.tensor.dtype = types_pb2.DT_FLOAT
    summary.tensor.tensor_shape.SetInParent()
    with Path(folder, "events.out.tfevents.1.host.1.0.v2").open("wb") as file:
        file.write(version_record(2))
        for event.step, values in _steps(points):
            for summary.tag, value in values.items():
                event.wall_time = time.time()
                summary.tensor.tensor_content = struct.pack("<f", value)
                file.write(record(event.SerializeToString()))


def in_many_runs(folder, points, runs=200):
    for run in range(runs):
        by_us(f"{folder}/run_{run}", points // runs)


def log_a_loss(points, seed=0, keys=(KEY,)):
    """Log a noisy curve that falls, in stretches of each key as a long run leaves them."""
    rng, each = np.random.default_rng(seed), points // len(keys)
    for first in range(0, each, 10_000):
        steps = np.arange(first, min(each, first + 10_000))
        for key in keys:
            log_series(key, np.exp(-3 * steps / each) + rng.normal(0, 0.05, len(steps)), steps)
        flush()
