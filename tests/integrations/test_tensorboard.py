"""The real `tensorboard` command, with each loader, through its HTTP API."""

import json
from pathlib import Path

import numpy as np
import pytest
from ray import tune

from helpers import checkpoint_at, first_time, line, step_in, wait_for
from ray_multistep_logger import (
    MultiStepLoggerCallback,
    SummaryWriter,
    flush,
    log,
    log_text,
    log_to,
    read_scalars,
)
from ray_multistep_logger._files.location import Location
from servers import TensorBoard
from stores import mounted
from tuning import run

each_loader = pytest.mark.parametrize("load_fast", [True, False])


@pytest.fixture(scope="module")
def experiment(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")

    def train(config):
        if config["case"] == "other":
            log("only here", 1, 0)
            log_text("note", "__init__ <b> ![x](http://x/y.png)", 0)
            return
        attempt = 1 if first_time(folder / "attempt") else 2
        for step in range(step_in(tune.get_checkpoint()) + 1, 201):
            log("train/acc@5", attempt, step)
            if step % 50 == 0:
                log("损失", attempt, step // 50)
                saved = checkpoint_at(folder, step, tune.Checkpoint) if step == 100 else None
                tune.report({"score": attempt}, checkpoint=saved)
            if step == 154 and attempt == 1:
                raise RuntimeError("on purpose")

    config = {"extra": tune.sample_from(lambda c: {"x": 1} if c["case"] == "other" else {"y": 2})}
    callbacks = [MultiStepLoggerCallback()]
    cases = ["crashes", "other"]
    return run(train, folder, cases=cases, config=config, max_failures=1, callbacks=callbacks)


@each_loader
def test_a_crash_and_resume(experiment, load_fast):
    crashes, other = experiment["crashes"].name, experiment["other"].name
    by_batch = line(range(1, 201), lambda step: 1 if step <= 100 else 2)
    by_epoch = [(1, 1), (2, 1), (3, 2), (4, 2)]
    with TensorBoard(experiment["crashes"].parent, load_fast) as board:
        wait_for(lambda: board.curve(crashes, "train/acc@5") == by_batch)
        wait_for(lambda: board.curve(crashes, "损失") == by_epoch)
        wait_for(lambda: board.curve(crashes, "ray/tune/score") == by_epoch)
        wait_for(lambda: board.curve(other, "only here") == [(0, 1)])

        def rows():
            statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING"]
            request = json.dumps({"allowedStatuses": statuses, "sliceSize": 10})
            groups = board.get("plugin/hparams/session_groups", request=request)["sessionGroups"]
            return {g["name"]: (g["hparams"], g["sessions"][0]["status"]) for g in groups}

        expected = {
            crashes: ({"case": "crashes", "extra/y": 2}, "STATUS_SUCCESS"),
            other: ({"case": "other", "extra/x": 1}, "STATUS_SUCCESS"),
        }
        wait_for(lambda: rows() == expected)
        columns = board.get("plugin/hparams/experiment", request="{}")
        assert {info["name"] for info in columns["hparamInfos"]} == {"case", "extra/x", "extra/y"}
        assert {"only here", "损失"} < {info["name"]["tag"] for info in columns["metricInfos"]}

        [note] = board.get("plugin/text/text", run=other, tag="note")
        assert "<code>__init__ &lt;b&gt; ![x](http://x/y.png)\n</code>" in note["text"]

    frame = read_scalars(Path(experiment["crashes"]), keys="train/acc@5")
    assert list(zip(frame["step"], frame["value"], strict=True)) == by_batch


@each_loader
def test_a_running_server_follows_a_run_and_its_restart(tmp_path, load_fast):
    with TensorBoard(tmp_path, load_fast) as board:
        with log_to(tmp_path / "run"):
            for step in range(3):
                log("a", 1, step)
            wait_for(lambda: board.curve("run", "a") == [(0, 1), (1, 1), (2, 1)])
        with log_to(tmp_path / "run"):
            log("a", 2, 1)
            wait_for(lambda: board.curve("run", "a") == [(0, 1), (1, 2)])


def test_a_running_server_follows_an_object_that_is_put_again(s3, limits, monkeypatch):
    """Of TensorBoard's two loaders, only the Python one reads S3."""
    limits(REWRITE_BYTES=100)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "made-up")
    monkeypatch.setenv("S3_ENDPOINT", s3.url)
    with log_to(s3.uri("logs/run")), TensorBoard("s3://bucket/logs", load_fast=False) as board:
        for step in range(4):
            log("a", step, step)
            flush()
            wait_for(lambda step=step: board.curve("run", "a") == line(range(step + 1)))


@each_loader
def test_a_server_follows_a_run_on_a_store_that_cannot_append(
    tmp_path, load_fast, monkeypatch, limits
):
    limits(DRAFT_GROWTH=0.2)
    monkeypatch.setattr(Location, "_write", mounted(Location._write))
    with TensorBoard(tmp_path, load_fast) as board, log_to(tmp_path / "run"):
        for step in range(9):
            log("a", step, step)
            flush()
            if step % 3 == 2:
                wait_for(lambda step=step: board.curve("run", "a") == line(range(step + 1)))


@each_loader
def test_a_server_follows_a_file_that_is_replaced_and_finds_an_embedding(
    tmp_path, load_fast, monkeypatch
):
    monkeypatch.setattr(Location, "replaces_whole", lambda self: True)
    with TensorBoard(tmp_path, load_fast) as board, log_to(tmp_path / "run"):
        SummaryWriter().add_embedding(np.ones((5, 2)))
        for step in range(2):
            log("a", step, step)
            flush()
            wait_for(lambda step=step: board.curve("run", "a") == line(range(step + 1)))
        wait_for(lambda: board.get("plugin/projector/runs") == ["run"])
        [embedding] = board.get("plugin/projector/info", run="run")["embeddings"]
        assert embedding["tensorShape"] == [5, 2]
