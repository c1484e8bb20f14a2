"""The scalar encoder is held to protobuf's output and TensorBoard's framing, byte for byte."""

import io

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from ray_multistep_logger._base.messages import POINT
from ray_multistep_logger._files import records, scalars

STEPS = st.integers(-(2**63), 2**63 - 1) | st.sampled_from(
    [sign * 2 ** (7 * n) + d for n in range(9) for d in (-1, 0) for sign in (1, -1)]
)
TAGS = st.text(min_size=1, max_size=20) | st.integers(100, 1024).map("k".__mul__)
TIMES = st.floats(allow_nan=False, allow_infinity=False).filter(bool)
VALUES = st.floats(width=32)


def by_protobuf(columns):
    file = io.BytesIO()
    for tag, points in columns:
        for wall_time, step, value in points:
            summary = {"value": [{"tag": tag, "simple_value": value}]}
            event = Event(wall_time=wall_time, step=step, summary=summary)
            RecordWriter(file).write(event.SerializeToString())
    return file.getvalue()


def check(columns):
    packed = [(tag, b"".join(POINT.pack(*p) for p in points)) for tag, points in columns]
    chunks = list(scalars.encode([tag for tag, _ in packed], [data for _, data in packed]))
    unpacked = [(tag, list(POINT.iter_unpack(data))) for tag, data in packed]
    assert b"".join(data for data, _ in chunks) == by_protobuf(unpacked)
    assert sum(count for _, count in chunks) == sum(len(points) for _, points in columns)


@given(st.lists(st.tuples(TAGS, st.lists(st.tuples(TIMES, STEPS, VALUES), max_size=4)), max_size=4))
def test_small_batches(columns):
    check(columns)


@given(st.lists(st.tuples(TAGS, st.lists(st.tuples(TIMES, STEPS, VALUES), max_size=4)), max_size=3))
def test_many_short_curves(columns):
    check(columns * 100)


@given(TAGS, STEPS, st.integers(0, 3), st.lists(st.tuples(TIMES, VALUES), min_size=1, max_size=5))
@example("a", 100, 1, [(1.0, 1.0)])
@example("a", 0, 0, [(1.0, 1.0)])
def test_bulk_around_any_step(tag, middle, stride, samples):
    steps = [min(max(middle + stride * n, -(2**63)), 2**63 - 1) for n in range(-500, 500)]
    cycle = samples * len(steps)
    check([(tag, [(t, step, v) for step, (t, v) in zip(steps, cycle, strict=False)])])


def test_several_chunks_and_jumping_steps_between_small_columns():
    rng = np.random.default_rng(0)
    long = [(1e9 + rng.random(), step, rng.random()) for step in range(17_000)]
    jumping = [(1e9, 1 << int(bits), 1.0) for bits in rng.integers(63, size=1300)]
    check([("a", long[:2]), ("b", long), ("c", long[:2]), ("d", jumping)])


@given(TIMES, STEPS, TAGS)
def test_the_event_around_any_other_summary(wall_time, step, tag):
    summary = Event(summary={"value": [{"tag": tag, "simple_value": 1}]}).summary
    record = records.event_record(step, wall_time, summary.SerializeToString())
    assert record == by_protobuf([(tag, [(wall_time, step, 1)])])
