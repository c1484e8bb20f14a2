"""`SummaryWriter`, outside Ray, against the originals."""

import importlib.util
import inspect
import math
import pickle

import matplotlib.figure
import numpy as np
import pytest
import tensorboardX
import torch.utils.tensorboard

import readers
from helpers import run_script
from ray_multistep_logger import SummaryWriter, log_to, read_scalars
from readers import curves

METHODS = "scalar scalars histogram image images figure text audio video pr_curve hparams"


def use_everything(writer):
    rng = np.random.default_rng(0)
    when = {"walltime": 1234.5}
    with writer:
        writer.add_scalar("no_step", 1, **when)
        writer.add_scalar("scalar", torch.tensor(2.0), 3, **when)
        writer.add_scalars("lines", {"x": 1, "y": 2}, 4, **when)
        writer.add_histogram("histogram", rng.normal(size=100), 5, **when)
        writer.add_histogram("binned", rng.normal(size=100), 5, bins="auto", max_bins=4, **when)
        writer.add_image("image", rng.random((5, 6, 3), np.float32), 6, dataformats="HWC", **when)
        writer.add_images("images", torch.ones(2, 1, 4, 4), 7, **when)
        writer.add_images("listed", [torch.ones(3, 4, 4)] * 2, 7, dataformats="CHW", **when)
        writer.add_figure("figure", matplotlib.figure.Figure((1, 1)), 8, **when)
        writer.add_text("text", "**bold**", 9, **when)
        writer.add_audio("audio", rng.uniform(-1, 1, 100), 10, 8000, **when)
        writer.add_video("video", np.ones((1, 2, 3, 4, 4), np.uint8) * 255, 11, **when)
        writer.add_pr_curve("pr", rng.integers(2, size=9), rng.random(9), 12, **when)
        writer.flush()


def test_it_writes_what_tensorboardx_does(tmp_path):
    def written(kind):
        use_everything(kind(str(tmp_path / kind.__module__)))
        root = tmp_path / kind.__module__
        return {
            (str(folder.relative_to(root)), value.tag): (event.step, event.wall_time, value)
            for folder in {file.parent for file in root.rglob("*tfevents*")}
            for event in readers.events(folder)
            for value in event.summary.value
        }

    theirs = written(tensorboardX.SummaryWriter)
    assert len(theirs) == 14
    assert written(SummaryWriter) == theirs


@pytest.mark.parametrize("original", [tensorboardX, torch.utils.tensorboard])
def test_it_takes_every_argument_of_the_originals(original):
    for name in ["__init__", "flush", "close", *(f"add_{kind}" for kind in METHODS.split())]:
        theirs = inspect.signature(getattr(original.SummaryWriter, name)).parameters
        ours = inspect.signature(getattr(SummaryWriter, name)).parameters
        assert set(theirs) - {"kwargs"} <= set(ours), name
        if name not in ("__init__", "add_hparams", "add_scalar"):  # the two disagree on these
            assert list(theirs) == list(ours)[: len(theirs)], name


@pytest.mark.parametrize("rest", [("row", 7), (None, "row", 7)])  # tensorboardX's order, torch's
def test_add_hparams(tmp_path, warned, rest):
    with SummaryWriter(tmp_path) as writer:
        writer.add_hparams({"lr": 0.5, "opt": "sgd"}, {"accuracy": 1}, *rest)
    assert readers.hparams(tmp_path / "row") == {"lr": 0.5, "opt": "sgd"}
    assert readers.statuses(tmp_path / "row") == ["success"]
    assert curves(tmp_path / "row") == {"accuracy": [(7, 1)]}
    assert warned() == []


def test_it_pickles_while_open_and_reopens_after_close(tmp_path):
    writer = SummaryWriter(logdir=tmp_path)
    writer.add_scalar("a b", 0, 0)
    clone = pickle.loads(pickle.dumps(writer))
    writer.close()
    for step, one in enumerate([writer, clone], 1):
        one.add_scalar("a b", step, step)
        one.close()
    assert curves(tmp_path) == {"a b": [(0, 0), (1, 1), (2, 2)]}


def test_a_script_that_never_closes_it_writes_to_the_default_folder(tmp_path):
    source = """
        from ray_multistep_logger import SummaryWriter

        SummaryWriter("unused")
        SummaryWriter("off", write_to_disk=False).add_scalar("a", 1, 1)
        writer = SummaryWriter(comment="-mine")
        writer.add_scalar("a", 1, 1)
    """
    assert run_script(tmp_path, source) == ""
    assert [curves(folder) for folder in tmp_path.glob("runs/*-mine")] == [{"a": [(1, 1)]}]
    assert {path.name for path in tmp_path.iterdir()} == {"runs", "script.py"}


def test_sub_runs_stay_inside_the_run(tmp_path):
    with log_to(tmp_path / "run"):
        SummaryWriter("elsewhere/val").add_scalars("/abs", {"../../up": 1, "nul\0": 2}, 0)
        with pytest.raises(ValueError, match="255 bytes"):
            SummaryWriter().add_scalars("a", {"x" * 256: 1}, 0)
    runs = {"run/val/abs/%2E%2E/%2E%2E/up", "run/val/abs/nul%00"}
    assert set(read_scalars(tmp_path)["run"]) == runs


def test_what_cannot_be_carried_warns_once(tmp_path, warned):
    for _ in range(2):
        writer = SummaryWriter(tmp_path, purge_step=3)
        writer.add_graph(torch.nn.Linear(1, 1), torch.ones(1))
        writer.add_embedding(np.ones((2, 2)))
    assert [w.split()[5] for w in warned()] == ["purge_step,", "add_graph,", "add_embedding,"]
    with pytest.raises(AttributeError):
        writer.add_scaler("a", 1)


def test_a_missing_media_extra_warns_once(tmp_path, warned, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "moviepy" else find(n))
    with SummaryWriter(tmp_path) as writer:
        for step in range(2):
            writer.add_video("v", np.ones((1, 2, 3, 4, 4)), step)
    [warning] = warned()
    assert "`media` extra" in warning


@pytest.mark.parametrize(
    "call",
    [
        lambda writer: writer.add_scalar("tag", 1, walltime=math.nan),
        lambda writer: writer.add_image("tag", np.ones((4, 4))),
        lambda writer: writer.add_audio("tag", np.ones((4, 4))),
        lambda writer: writer.add_figure("tag", "not a figure"),
        lambda writer: writer.add_text("tag", 3),
    ],
)
def test_a_mistake_names_the_tag(tmp_path, call):
    with pytest.raises((TypeError, ValueError), match="'tag'"), SummaryWriter(tmp_path) as writer:
        call(writer)
