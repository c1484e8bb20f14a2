"""`read_scalars`, on our files, other writers' and damaged ones."""

import io
import json
import logging.handlers
import struct
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorboardX
import torch.utils.tensorboard
from hypothesis import given
from hypothesis import strategies as st
from ray.tune.logger import TBXLoggerCallback
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.scalar import metadata
from tensorboard.summary import Writer
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto

import readers
from helpers import run_script
from ray_multistep_logger import (
    SummaryWriter,
    flush,
    log,
    log_dict,
    log_histogram,
    log_series,
    log_text,
    log_to,
    read_scalars,
)
from ray_multistep_logger._events import reader, records, scalars
from ray_multistep_logger._messages import POINT
from tuning import make_trials


def rows(frame):
    return list(frame.drop(columns="wall_time").itertuples(index=False, name=None))


def test_a_key_that_no_run_has_is_named(tmp_path, warned):
    for name in "ab":
        with log_to(tmp_path / name):
            log(name, 1, 1)
    assert len(read_scalars(tmp_path, keys=["a", "b"])) == 2
    assert warned() == []
    assert len(read_scalars(tmp_path, keys=["a", "c*"])) == 1
    [warning] = warned()
    assert "named 'c*'" in warning


def test_every_point_with_no_sampling(tmp_path):
    with log_to(tmp_path / "x/y"):
        log_series("b", np.arange(200_000), np.arange(200_000))
        log_histogram("h", [1], 0)
        log_text("t", "text", 0)
        log("a", 0, 5)
    with log_to(tmp_path):
        log("a", 1, 1)

    frame = read_scalars(tmp_path)
    assert list(frame) == ["run", "key", "step", "value", "wall_time"]
    assert rows(frame[:3]) == [(".", "a", 1, 1), ("x/y", "a", 5, 0), ("x/y", "b", 0, 0)]
    assert np.array_equal(frame[2:][["step", "value"]].T, [np.arange(200_000)] * 2)
    assert frame["wall_time"][0] == readers.events(tmp_path)[1].wall_time
    assert rows(read_scalars(tmp_path.as_uri(), keys="a")) == rows(frame[:2])
    assert rows(read_scalars(readers.event_files(tmp_path)[0])) == rows(frame[:1])
    nothing = read_scalars(tmp_path, keys=["missing"])
    assert nothing.empty
    assert nothing.dtypes.equals(frame.dtypes)


def test_patterns_and_a_key_that_exists_as_typed(tmp_path):
    with log_to(tmp_path):
        log_dict(dict.fromkeys(["t/a", "t/b[0]", "u*", "uv", "w"], 1))
    assert list(read_scalars(tmp_path, keys=["t/*", "u*"])["key"]) == ["t/a", "t/b[0]", "u*"]
    assert list(read_scalars(tmp_path, keys="*[0]")["key"]) == ["t/b[0]"]


def test_configs_from_the_folder_alone(tmp_path):
    for name, rate in [("a", 1), ("b", 2)]:
        with log_to(tmp_path / name):
            SummaryWriter("val").add_scalar("loss", 1)
            log("loss", 1)
        config = {"opt": {"lr": rate}, "seed": 7, "api_key": "x"}
        (tmp_path / name / "params.json").write_text(json.dumps(config))
    with log_to(tmp_path / "c"):
        SummaryWriter().add_hparams({"seed": 8}, {"loss": 1}, run_name=".")
    frame = read_scalars(tmp_path, config=True)
    assert list(frame)[5:] == ["config/opt/lr", "config/seed"]
    assert list(frame["config/seed"]) == [7, 7, 7, 7, 8]
    assert list(read_scalars(tmp_path, config=["opt"]).iloc[:4, -1]) == [1, 1, 2, 2]
    with pytest.raises(ValueError, match=r"no run's config has 'lr'\. They have 'opt/lr'"):
        read_scalars(tmp_path, config=["lr"])


def test_links_are_followed_and_each_folder_is_read_once(tmp_path):
    for name in ("logs/run", "elsewhere"):
        with log_to(tmp_path / name):
            log("a", 1)
    for name, target in [("latest", "."), ("best", "run"), ("other", "../elsewhere"), ("x", "x")]:
        (tmp_path / "logs" / name).symlink_to(target)
    assert list(read_scalars(tmp_path / "logs")["run"]) == ["other", "run"]


def test_memory_follows_what_is_returned(tmp_path):
    with log_to(tmp_path):
        log_series("dense", np.ones(1_000_000))
        log_series("sparse", np.ones(20))
    tracemalloc.start()
    assert len(read_scalars(tmp_path, keys="sparse")) == 20
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "b", "损", "k" * 120, "k" * 200]),
            st.sampled_from([-100, 0, 100, 16_300, 2**62]),
            st.integers(1, 700),
        ),
        max_size=5,
    ),
    st.lists(st.tuples(st.integers(0), st.integers(0, 255)), max_size=1),
)
def test_stretches_agree_with_the_general_path_on_damaged_files_too(columns, damage):
    packed = [
        (key, b"".join(POINT.pack(1e9 + n, first + n, n / 3) for n in range(count)))
        for key, first, count in columns
    ]
    data = bytearray(records.version_record(2) + scalars.encode_few(packed))
    for at, flip in damage:
        data[at * 7919 % len(data)] ^= flip

    def read(find_stretch):
        with (
            mock.patch.object(reader, "find_stretch", find_stretch),
            mock.patch.object(reader, "warn") as warn,
        ):
            found = reader.Scalars(lambda key: key != "b")
            found.read(io.BytesIO(data), "file")
        return {k: v for k, v in vars(found).items() if k[0] != "_"}, warn.call_args_list

    assert read(reader.find_stretch) == read(lambda *_: None)


def test_our_records_are_taken_as_stretches():
    [(data, _)] = scalars.encode(["a"], [b"".join(POINT.pack(1, 200 + n, n) for n in range(999))])
    assert reader.find_stretch(data, 0).size == len(data)


def test_superseded_points(tmp_path):
    with log_to(tmp_path):
        log_series("a", range(8), [0, 1, 2, 4, 5, 6, 3, 7])
    assert list(read_scalars(tmp_path)["step"]) == [0, 1, 2, 3, 7]
    everything = read_scalars(tmp_path, include_superseded=True)
    assert list(everything["value"]) == list(range(8))
    assert list(everything[everything["superseded"]]["step"]) == [4, 5, 6]


def test_other_writers(tmp_path):
    with tensorboardX.SummaryWriter(str(tmp_path / "tensorboardX")) as writer:
        writer.add_scalar("a", 0.5, 1)
    with torch.utils.tensorboard.SummaryWriter(tmp_path / "torch") as writer:
        writer.add_scalar("a", 0.5, 1)
        writer.add_scalar("b", 0.1, 1, new_style=True, double_precision=True)
        writer.add_pr_curve("not a scalar", np.ones(1), np.ones(1))

    writer = Writer(str(tmp_path / "tensorboard"))
    writer.add_scalar("a", 0.5, 1)
    writer.close()

    # The number as raw bytes, and the plugin named with a tag's first value only.
    writer = EventFileWriter(str(tmp_path / "tensors"))
    for step in (1, 2):
        tensor = make_tensor_proto(np.float32(0))
        tensor.ClearField("float_val")
        tensor.tensor_content = struct.pack("<f", step / 2)
        plugin = metadata.create_summary_metadata(None, None) if step == 1 else None
        value = {"tag": "a", "tensor": tensor, "metadata": plugin}
        writer.add_event(Event(step=step, summary={"value": [value]}))
    writer.close()

    assert rows(read_scalars(tmp_path)) == [
        ("tensorboard", "a", 1, 0.5),
        ("tensorboardX", "a", 1, 0.5),
        ("tensors", "a", 1, 0.5),
        ("tensors", "a", 2, 1),
        ("torch", "a", 1, 0.5),
        ("torch", "b", 1, 0.1),
    ]

    [trial] = make_trials(tmp_path)
    default = TBXLoggerCallback()
    default.log_trial_result(0, trial, {"training_iteration": 1, "score": 2})
    default.log_trial_end(trial)
    assert rows(read_scalars(trial.local_path)) == [(".", "ray/tune/score", 1, 2)]


def test_a_file_from_tensorflow_2():
    """Made with `tf.summary.scalar("loss", step / 2, step)`, a histogram and a text."""
    frame = read_scalars(Path(__file__).parents[1] / "data/tensorflow-2.22")
    assert rows(frame) == [(".", "loss", step, step / 2) for step in range(3)]


def test_it_needs_neither_tensorboard_nor_ray_nor_torch(tmp_path):
    source = """
        import sys
        sys.modules.update(dict.fromkeys(["tensorboard", "tensorboardX", "ray", "torch"]))
        from ray_multistep_logger import log, log_to, read_scalars

        with log_to("run"):
            log("a", 1, 1)
        print(len(read_scalars("run")))
    """
    assert run_script(tmp_path, source) == "1\n"


def test_wrong_paths_name_themselves(tmp_path, warned):
    with pytest.raises(FileNotFoundError, match="no-such-run"):
        read_scalars(tmp_path / "no-such-run")
    with pytest.raises(TypeError, match=r"path must be .* got int"):
        read_scalars(3)
    with pytest.raises(TypeError, match="keys"):
        read_scalars(tmp_path, keys=[1])
    assert read_scalars(tmp_path).empty
    [warning] = warned()
    assert f"no event file in {tmp_path}" in warning


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """A file of 300 points, its bytes, and the offset at which each of its records ends."""
    folder = tmp_path_factory.mktemp("sample")
    with log_to(folder):
        log_series("a", range(300), range(300))
    [file] = readers.event_files(folder)
    ends = np.cumsum([event.ByteSize() + 16 for event in readers.events(folder)])
    return file, file.read_bytes(), [0, *ends]


def read_damaged(file, data):
    file.write_bytes(data)
    handler = logging.handlers.BufferingHandler(100)
    logging.getLogger("ray_multistep_logger").addHandler(handler)
    try:
        return list(read_scalars(file)["step"]), [record.getMessage() for record in handler.buffer]
    finally:
        logging.getLogger("ray_multistep_logger").removeHandler(handler)


@given(st.data())
def test_a_torn_end_is_normal(sample, data):
    file, whole, ends = sample
    cut = data.draw(st.integers(0, len(whole)))
    assert read_damaged(file, whole[:cut]) == (list(range(sum(e <= cut for e in ends[2:]))), [])


@given(st.data(), st.integers(1, 255))
def test_any_changed_byte_gives_the_good_part_and_its_offset(sample, data, flip):
    file, whole, ends = sample
    at = data.draw(st.integers(0, len(whole) - 1))
    steps, [warning] = read_damaged(file, whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :])
    assert steps == list(range(sum(end <= at for end in ends[2:])))
    assert f"{file} is corrupt at byte {max(end for end in ends if end <= at)}." in warning


@given(st.binary(max_size=60))
def test_any_bytes_with_right_checksums(sample, junk):
    file, whole, _ = sample
    steps, _ = read_damaged(file, whole + records.header(len(junk)) + junk + records.checksum(junk))
    assert steps[-300:] == list(range(300))


@pytest.mark.parametrize("length", [2**30, 2**40, 2**64 - 1])
def test_a_forged_length_allocates_nothing_large(sample, length):
    file, whole, _ = sample
    tracemalloc.start()
    steps, _ = read_damaged(file, whole + records.header(length) + b"short")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(steps) == 300
    assert peak < 20 << 20


def test_events_with_several_values_or_none_do_not_shift_the_columns(tmp_path):
    def event(step, *tags):
        summary = {"value": [{"tag": tag, "simple_value": step} for tag in tags]}
        return records.event_record(step, 1.0, Event(summary=summary).summary.SerializeToString())

    for name, middle in [("plain", [event(2, "a")]), ("mixed", [event(2), event(3, "a", "b")])]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "tfevents").write_bytes(
            b"".join([event(1, "b"), *middle, event(4, "b")])
        )
    frame = read_scalars(tmp_path)
    assert list(frame["step"]) == list(frame["value"]) == [3, 1, 3, 4, 2, 1, 4]


def test_damage_deep_in_a_long_file_after_a_large_record(tmp_path):
    with log_to(tmp_path):
        log_text("large", "x" * 300_000, 0)
        flush()
        log_series("a", range(10_000), range(10_000))
    [file] = readers.event_files(tmp_path)
    whole = file.read_bytes()
    steps, [warning] = read_damaged(file, whole[:-5] + b"?" + whole[-4:])
    assert steps == list(range(9_999))
    assert f"at byte {len(whole) - 40}." in warning
